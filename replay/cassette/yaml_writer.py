"""Plain data as YAML or JSON that a reviewer can read. The same data always gives the same bytes."""

from __future__ import annotations

import base64
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import orjson
import yaml

from ..protocol.values import to_json
from ..words import INVISIBLE, printable

# Below this size an alias saves too little to be worth looking up.
_LEAST_SHARED_BYTES = 200
_MOST_FLOW_BYTES = 100
# A literal block reads best, but indents every line.
_MOST_LITERAL_GROWTH = 1.15
_ALWAYS_LITERAL_BELOW = 600
# YAML needs a `?` before a longer key.
_LONGEST_SIMPLE_KEY = 1000
_NEEDS_ESCAPE = re.compile(f"[\x7f-\x9f\u2028\u2029{INVISIBLE}]")
# What some reader takes for a number, a time, a constant or a symbol: YAML 1.1 and 1.2, and Ruby's and Go's own ways.
_NOT_TEXT_EVERYWHERE = re.compile(
    r"[-+]?(?:[._]*[0-9][0-9_.,:]*(?:e[-+]?[0-9_]+)?|0[xob][-+0-9a-f_,]+|\.inf|\.nan|\.[._]*(?:e[-+]?[0-9]+)?)"
    r"|[-+]_*|-?[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}(?:[t\s].*)?|y|n|yes|no|on|off|true|false|null|~|=|<<|:.*|",
    re.IGNORECASE,
)
_BINARY = "tag:yaml.org,2002:binary"


def _constant(value: object) -> str:
    """A number, a boolean or null. YAML 1.1 readers take `1e-7` for text."""
    text = re.sub(r"^(-?\d+)e", r"\1.0e", to_json(value).decode())
    return re.sub(r"e(\d)", r"e+\1", text)


def _scalar(value: object, anchor: str | None, depth: int) -> yaml.ScalarEvent:
    if isinstance(value, bytes):
        return yaml.ScalarEvent(anchor, _BINARY, (False, False), base64.encodebytes(value).decode(), style="|")
    if not isinstance(value, str):
        return yaml.ScalarEvent(anchor, None, (True, False), _constant(value))
    style = None
    if _NEEDS_ESCAPE.search(value):
        style = '"'
    elif "\n" in value:
        literal_size = len(value) + value.count("\n") * 2 * depth
        affordable = literal_size < max(_ALWAYS_LITERAL_BELOW, len(to_json(value)) * _MOST_LITERAL_GROWTH)
        # Empty lines at the end of a block would count, as would one that someone adds after it.
        style = "|" if affordable and not f"\n{value}".endswith("\n\n") else '"'
    reads_as_text = not _NOT_TEXT_EVERYWHERE.fullmatch(value)
    return yaml.ScalarEvent(anchor, None, (reads_as_text, True), value, style=style)


def may_stand_unescaped(text: str, *, is_plain: bool) -> bool:
    """Whether a reviewer sees all of the text outside double quotes, and every reader takes it for text."""
    return not _NEEDS_ESCAPE.search(text) and not (is_plain and _NOT_TEXT_EVERYWHERE.fullmatch(text))


def _is_numbers(value: Any) -> bool:
    return isinstance(value, list) and all(type(item) is int for item in value)


def _children(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, dict):
        return list(value.items())
    return [("", item) for item in value] if isinstance(value, list) else []


class _Writer:
    """Makes the events of a YAML document. A large value that comes again is written once, and then as an alias."""

    def __init__(self, shared_from_depth: int) -> None:
        self.shared_from_depth = shared_from_depth
        self.uses: Counter[bytes] = Counter()
        self.anchors: dict[bytes, str] = {}
        self.names: Counter[str] = Counter()

    def count(self, value: Any, depth: int) -> None:
        if depth >= self.shared_from_depth:
            encoded = to_json(value)
            if len(encoded) < _LEAST_SHARED_BYTES:
                return
            self.uses[encoded] += 1
            if self.uses[encoded] > 1:
                return
        for _, child in _children(value):
            self.count(child, depth + 1)

    def events(self, value: Any, name: str, depth: int, indent: int) -> Iterator[yaml.Event]:
        encoded = to_json(value) if depth >= self.shared_from_depth else b""
        if encoded in self.anchors:
            yield yaml.AliasEvent(self.anchors[encoded])
            return
        anchor = None
        if self.uses[encoded] > 1:
            stem = re.sub("[^a-z_]", "", name)[:20] or "item"
            self.names[stem] += 1
            anchor = self.anchors[encoded] = f"{stem}{self.names[stem]}"
        is_leaf = not any(isinstance(child, dict | list) and child for _, child in _children(value))
        flow = is_leaf and 0 < len(encoded) <= _MOST_FLOW_BYTES and b"\\n" not in encoded
        if isinstance(value, dict):
            yield yaml.MappingStartEvent(anchor, None, True, flow_style=flow or name == "usage")
            for key, child in value.items():
                yield _scalar(key, None, 0)
                yield from self.events(child, key, depth + 1, indent + 1)
            yield yaml.MappingEndEvent()
        elif isinstance(value, list):
            yield yaml.SequenceStartEvent(anchor, None, True, flow_style=flow or (depth == 1 and _is_numbers(value)))
            for child in value:
                yield from self.events(child, name, depth + 1, indent)
            yield yaml.SequenceEndEvent()
        else:
            yield _scalar(value, anchor, indent)


def to_yaml(document: Any, *, shared_from_depth: int, aliases: bool = True) -> str:
    writer = _Writer(shared_from_depth)
    if aliases:
        writer.count(document, 0)
    events = [
        yaml.StreamStartEvent(),
        yaml.DocumentStartEvent(),
        *writer.events(document, "", 0, 0),
        yaml.DocumentEndEvent(),
        yaml.StreamEndEvent(),
    ]
    # The emitter written in Python keeps emoji as they are, and is the same on every machine.
    text: str = yaml.emit(events, Dumper=yaml.SafeDumper, allow_unicode=True, width=2**30)
    # It leaves marks of direction as they are, even in double quotes, where they would reorder what a reviewer reads.
    return _NEEDS_ESCAPE.sub(lambda match: printable(match[0]), text)


def to_yaml_line(value: Any) -> str:
    """A value as YAML on one line, in ASCII alone, and nearly JSON."""
    if isinstance(value, dict):
        pairs = ((to_yaml_line(key), to_yaml_line(child)) for key, child in value.items())
        return "{" + ", ".join(f"{'? ' * (len(key) > _LONGEST_SIMPLE_KEY)}{key}: {child}" for key, child in pairs) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(to_yaml_line, value))}]"
    if isinstance(value, str):
        # Python's escapes for what is not ASCII are YAML's too.
        return to_json(value).decode().encode("ascii", "backslashreplace").decode().replace("\x7f", r"\x7f")
    return _constant(value)


def _visible(encoded: bytes) -> str:
    return _NEEDS_ESCAPE.sub(lambda match: json.dumps(match[0])[1:-1], encoded.decode())


def to_json_line(value: Any) -> str:
    return _visible(to_json(value))


def to_json_text(document: Any) -> str:
    """A value as JSON, which is indented unless it is only a list of numbers."""
    indent = 0 if _is_numbers(document) else orjson.OPT_INDENT_2
    return _visible(to_json(document, option=indent | orjson.OPT_APPEND_NEWLINE))
