"""A plain string that a regular expression matches."""

from __future__ import annotations

import re
import string
import sys
from importlib import import_module
from typing import Any

# The standard library's own parser, which has no public name.
_parser = import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")

_ALPHABET = string.ascii_lowercase + string.digits[1:] + "0" + string.ascii_uppercase + "_- " + string.punctuation
_CATEGORIES = {"DIGIT": r"\d", "NOT_DIGIT": r"\D", "WORD": r"\w", "NOT_WORD": r"\W", "SPACE": r"\s", "NOT_SPACE": r"\S"}
_LONGEST = 10_000


def _set_source(items: list[tuple[Any, Any]]) -> tuple[str, str]:
    """A parsed character set as a pattern again, and the characters that it names."""
    source = named = ""
    for kind, value in items:
        if kind.name == "NEGATE":
            source += "^"
        elif kind.name == "CATEGORY":
            source += _CATEGORIES[value.name.removeprefix("CATEGORY_")]
        else:
            ends = [chr(code) for code in (value if kind.name == "RANGE" else [value])]
            source += "-".join(map(re.escape, ends))
            named += ends[0]
    return f"[{source}]", named


class _Writer:
    def __init__(self, variant: int, repeats: int) -> None:
        self.variant, self.repeats = variant, repeats
        self.groups: dict[int, str] = {}

    def text(self, nodes: Any) -> str:
        return "".join(self.part(kind.name, value) for kind, value in nodes)

    def one_of(self, source: str, named: str = "") -> str:
        fitting = re.findall(source, _ALPHABET) or re.findall(source, named) or [""]
        return str(fitting[self.variant % len(fitting)])

    def part(self, kind: str, value: Any) -> str:
        match kind:
            case "LITERAL":
                return chr(value)
            case "NOT_LITERAL":
                return self.one_of(f"[^{re.escape(chr(value))}]")
            case "ANY":
                return self.one_of(".")
            case "IN":
                return self.one_of(*_set_source(value))
            case "BRANCH":
                return self.text(value[1][self.variant % len(value[1])])
            case "SUBPATTERN":
                self.groups[value[0]] = self.text(value[-1])
                return self.groups[value[0]]
            case "GROUPREF":
                return self.groups.get(value, "")
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                least, most, nodes = value
                once = self.text(nodes)
                return once * int(min(max(least, min(self.repeats, most)), _LONGEST // (len(once) or 1)))
        # Anchors and lookarounds take up no text.
        return ""


def text_for(pattern: str, variant: int = 0, repeats: int = 1) -> str | None:
    """Open quantifiers are taken `repeats` times. A lookaround is not followed, so the caller checks the result."""
    try:
        return _Writer(variant, repeats).text(_parser.parse(pattern))
    except (re.error, OverflowError, RecursionError):
        return None
