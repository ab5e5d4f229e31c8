"""Which conversations a script is for."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from typing import NamedTuple

from ..errors import ReplayError, calling_back
from ..protocol.blocks import text_of
from ..protocol.exchange import Exchange
from ..protocol.models import alias_of
from ..protocol.values import Json, as_text
from ..protocol.views import Request, last_text

Wanted = str | re.Pattern[str] | None

_FLAG_LETTERS = {re.ASCII: "a", re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}
_SUBJECTS = {
    "system": "the system prompt",
    "text": "the opening prompt",
    "tool": "the list of tools",
    "model": "the model",
}
_LONGEST_SHOWN = 80


class Mismatch(NamedTuple):
    subject: str
    wanted: str
    found: str

    def __str__(self) -> str:
        found = self.found[:_LONGEST_SHOWN] + "…" * (len(self.found) > _LONGEST_SHOWN)
        return f"{self.subject} lacks {self.wanted!r}, and is {found!r}" if self.wanted else self.subject

    @property
    def distance(self) -> float:
        """From 1 for the same letters in another case, to 2 for nothing in common."""
        common = SequenceMatcher(None, self.wanted.lower(), self.found[:10_000].lower(), autojunk=False)
        return 2 - common.find_longest_match().size / max(1, len(self.wanted))


def _opening_prompt(exchange: Exchange) -> str:
    first = next((prefix for prefix in exchange.prefix.backwards() if prefix.merged_index == 0), exchange.prefix)
    return last_text(first, exchange.params)


def _candidates(key: str, exchange: Exchange) -> list[str]:
    params = exchange.params
    if key == "tool":
        declared = [as_text(tool.get("name")) for _, tool in exchange.tools.available]
        return declared + params.deferred_names(exchange.prefix)
    if key == "model":
        return [params.model_id, alias_of(params.model_id)]
    return [text_of(params.system) if key == "system" else _opening_prompt(exchange)]


@dataclass(frozen=True)
class Condition:
    """Turns with equal conditions are one script. All the parts that are given must hold."""

    function: Callable[[Request], object] | None = None
    system: Wanted = None
    text: Wanted = None
    tool: Wanted = None
    model: Wanted = None
    optional: bool = False
    repeat: bool = False

    def __post_init__(self) -> None:
        for key, wanted in self._parts():
            if not isinstance(wanted.pattern if isinstance(wanted, re.Pattern) else wanted, str):
                raise ReplayError(f"`when` takes a string or a compiled pattern for `{key}`, and not {wanted!r}")
        if not (callable(self.function) or (self.function is None and self._parts())):
            raise ReplayError("`when` takes `system`, `text`, `tool` or `model` by name, or in Python a function")

    def __str__(self) -> str:
        parts = [getattr(self.function, "__name__", "a function")] if self.function else []
        return f"when({', '.join([*parts, *(f'{key}={wanted!r}' for key, wanted in self._parts())])})"

    def _parts(self) -> list[tuple[str, str | re.Pattern[str]]]:
        return [(key, wanted) for key in _SUBJECTS if (wanted := getattr(self, key)) is not None]

    @cached_property
    def substring(self) -> tuple[str, str]:
        """A subject, and text without which the condition cannot hold."""
        return next(((key, wanted) for key, wanted in self._parts() if isinstance(wanted, str)), ("model", ""))

    def mismatches(self, exchange: Exchange) -> Iterator[Mismatch]:
        for key, wanted in self._parts():
            found = _candidates(key, exchange)
            if isinstance(wanted, re.Pattern):
                holds = any(map(wanted.search, found))
            else:
                # Part of one tool's name can be the whole of another's.
                holds = wanted in found if key == "tool" else any(wanted in each for each in found)
            if not holds:
                shown = wanted if isinstance(wanted, str) else wanted.pattern
                yield Mismatch(_SUBJECTS[key], shown, ", ".join(dict.fromkeys(found)))
        if self.function is not None:
            with calling_back(f"the function of `{self}`"):
                holds = bool(self.function(Request(exchange)))
            if not holds:
                yield Mismatch("its function said no", "", "")

    def holds_for(self, exchange: Exchange) -> bool:
        return next(self.mismatches(exchange), None) is None

    @classmethod
    def from_data(cls, data: Json) -> Condition:
        try:
            return cls(**{k: re.compile(v["pattern"]) if isinstance(v, dict) else v for k, v in data.items()})  # type: ignore[arg-type]
        except (re.error, OverflowError, RecursionError) as error:
            raise ReplayError(f"a `pattern` of `when` is not a regular expression: {error}") from None

    def as_data(self) -> Json:
        if self.function is not None:
            raise ReplayError(f"`{self}` asks a function, which a cassette cannot hold")
        data: Json = {
            key: wanted if isinstance(wanted, str) else _pattern_data(wanted) for key, wanted in self._parts()
        }
        return data | {key: True for key in ("optional", "repeat") if getattr(self, key)}


def holding_for(exchange: Exchange, conditions: Iterable[Condition]) -> list[Condition]:
    """There may be hundreds, and a look for one substring rules out most."""
    texts = {key: "\n".join(_candidates(key, exchange)) for key in _SUBJECTS}
    return [each for each in conditions if each.substring[1] in texts[each.substring[0]] and each.holds_for(exchange)]


def _pattern_data(pattern: re.Pattern[str]) -> Json:
    letters = "".join(letter for flag, letter in _FLAG_LETTERS.items() if pattern.flags & flag)
    return {"pattern": f"(?{letters}){pattern.pattern}" if letters else pattern.pattern}
