"""A YAML or JSON file as plain data, within stated limits."""

from __future__ import annotations

import base64
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from ..errors import FileError
from ..protocol.values import MAX_DEPTH

MAX_FILE_BYTES = 1024**3
MAX_DECOMPRESSED_BYTES = 256 * 1024**2
# Beyond what the file itself holds, counting a value or 100 characters of text as one.
MAX_ALIAS_EXPANSION = 10_000_000
# A file wraps each request in a few levels of its own.
MAX_FILE_DEPTH = MAX_DEPTH + 16

Place = Sequence[str | int]

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_GZIP = b"\x1f\x8b"
_CONSTANTS: dict[str, object] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
# YAML 1.2, under which `NO`, `on`, `2026-06-01` and `1:30` are text. So is `007`, which is rarely a number.
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,17})")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|(?:0|[1-9][0-9]*)(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]{1,3})?")
_NO_KEY: Any = object()


class LimitError(ValueError):
    """Input is past a stated limit."""


def gunzip(data: bytes) -> bytes:
    """Data that is not gzip comes back as it is: recorders leave stale `content-encoding` headers."""
    if not data.startswith(_GZIP):
        return data
    inflated = zlib.decompressobj(wbits=31).decompress(data, MAX_DECOMPRESSED_BYTES + 1)
    if len(inflated) > MAX_DECOMPRESSED_BYTES:
        raise LimitError(f"it decompresses to more than {MAX_DECOMPRESSED_BYTES // 1024**2} MB")
    return inflated


def plain_scalar(text: str) -> object:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if text[0] in "0123456789+-.":
        if _INTEGER.fullmatch(text):
            return int(text)
        if _FLOAT.fullmatch(text):
            return int(text) if text.lstrip("+-").isdecimal() and -(2**63) <= float(text) < 2**63 else float(text)
    return text


def _scalar(event: yaml.ScalarEvent) -> object:
    if event.tag in ("tag:yaml.org,2002:binary", "!binary"):
        return base64.b64decode(event.value)
    is_plain = event.implicit[0] or event.tag in ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
    return plain_scalar(event.value) if is_plain else event.value


class _Open:
    """A mapping or sequence whose end has not come yet."""

    __slots__ = ("anchor", "depth", "key", "merged", "size_before", "value")

    def __init__(self, value: Any, anchor: str | None, size_before: int) -> None:
        self.value, self.anchor, self.size_before = value, anchor, size_before
        self.key = _NO_KEY
        self.merged: dict[str, Any] = {}
        self.depth = 1

    def add(self, item: Any) -> None:
        if type(self.value) is list:
            self.value.append(item)
        elif self.key is _NO_KEY:
            # aiohttp's header names are saved as a Python tag on a list of one string.
            self.key = item if type(item) is str else str(item[0] if type(item) is list and item else item)
            if self.key in self.value:
                raise ValueError(f"the key `{self.key[:60]}` comes twice")
        else:
            if self.key == "<<" and type(item) is dict:
                self.merged = item
            else:
                self.value[self.key] = item
            self.key = _NO_KEY


def _compose(events: Iterator[yaml.Event], file: object) -> Any:
    """Builds from events, without recursion. No tag is ever run, and limits apply before memory is spent."""
    stack = [_Open([], None, 0)]
    anchors: dict[str, tuple[Any, int, int]] = {}
    size = expanded = 0
    for event in events:
        top = stack[-1]
        try:
            if isinstance(event, yaml.ScalarEvent):
                is_key = top.key is _NO_KEY and type(top.value) is dict
                value = event.value if is_key else _scalar(event)
                size += 1
                if event.anchor:
                    anchors[event.anchor] = (value, 1 + len(event.value) // 100, 0)
                size += len(event.value) // 100
                top.add(value)
            elif isinstance(event, yaml.CollectionStartEvent):
                stack.append(_Open({} if isinstance(event, yaml.MappingStartEvent) else [], event.anchor, size))
                size += 1
                if len(stack) > MAX_FILE_DEPTH:
                    raise LimitError(f"it nests more than {MAX_FILE_DEPTH} levels deep")
            elif isinstance(event, yaml.CollectionEndEvent):
                stack.pop()
                value = top.merged | top.value if top.merged else top.value
                if top.anchor:
                    anchors[top.anchor] = (value, size - top.size_before, top.depth)
                stack[-1].depth = max(stack[-1].depth, top.depth + 1)
                stack[-1].add(value)
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor not in anchors:
                    raise ValueError(f"the alias `*{event.anchor}` has no finished anchor before it")
                value, weight, depth = anchors[event.anchor]
                size, expanded, top.depth = size + weight, expanded + weight, max(top.depth, depth + 1)
                if expanded > MAX_ALIAS_EXPANSION:
                    raise LimitError(f"its aliases expand to more than {MAX_ALIAS_EXPANSION:,} values")
                if len(stack) + depth > MAX_FILE_DEPTH:
                    raise LimitError(f"it nests more than {MAX_FILE_DEPTH} levels deep")
                top.add(value)
        except ValueError as error:
            raise FileError(file, str(error), _line(event)) from None
    documents = [document for document in stack[0].value if document is not None]
    if len(documents) > 1:
        raise FileError(file, "it holds several YAML documents; remove the `---` between them")
    return documents[0] if documents else None


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


class Document:
    def __init__(self, file: Path, source: bytes) -> None:
        self.file = file
        self.source = source

    @classmethod
    def open(cls, file: Path) -> Document:
        try:
            if file.stat().st_size > MAX_FILE_BYTES:
                raise LimitError(f"it is larger than {MAX_FILE_BYTES // 1024**3} GB")
            return cls(file, gunzip(file.read_bytes()))
        except OSError as error:
            raise FileError(file, error.strerror or str(error)) from None
        except (zlib.error, LimitError) as error:
            raise FileError(file, str(error)) from None

    @property
    def is_json(self) -> bool:
        suffixes = {suffix.lower() for suffix in self.file.suffixes}
        return not suffixes & {".yaml", ".yml"} and (bool(suffixes & {".json", ".har"}) or self.source[:1] == b"{")

    def parse(self) -> Any:
        try:
            return json.loads(self.source) if self.is_json else _compose(yaml.parse(self.source, _LOADER), self.file)
        except json.JSONDecodeError as error:
            raise FileError(self.file, f"not valid JSON: {error.msg} (column {error.colno})", error.lineno) from None
        except RecursionError:
            raise FileError(self.file, f"it nests more than {MAX_FILE_DEPTH} levels deep") from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else None
            problem = " ".join(filter(None, (error.problem, error.context)))
            raise FileError(self.file, f"not valid YAML: {problem}", line) from None
        except (yaml.YAMLError, ValueError) as error:
            raise FileError(self.file, f"not UTF-8 text, or not readable: {str(error).splitlines()[0]}") from None

    @cached_property
    def _lines(self) -> dict[tuple[str | int, ...], int]:
        return _index_lines(self.source)

    def known_depth(self, place: Place) -> int:
        """How many steps of `place` the file spells out."""
        return next((length for length in range(len(place), 0, -1) if tuple(place[:length]) in self._lines), 0)

    def line_of(self, place: Place) -> int:
        return self._lines.get(tuple(place[: self.known_depth(place)]), 1)

    def error(self, problem: str, place: Place = ()) -> FileError:
        return FileError(self.file, problem, self.line_of(place) if place else None)


def _index_lines(source: bytes) -> dict[tuple[str | int, ...], int]:
    """A second pass, made only for a file about which there is something to say. JSON is YAML too."""
    lines: dict[tuple[str | int, ...], int] = {}
    # For each open collection: its path, whether it is a mapping, how many items it has, and its last key.
    stack: list[list[Any]] = []
    # YAML refuses two things that JSON allows; neither replacement moves a line.
    source = source.replace(b"\t", b" ").replace(b"\\ud", b"\\u0").replace(b"\\uD", b"\\u0")
    try:
        for event in yaml.parse(source, _LOADER):
            if isinstance(event, yaml.CollectionEndEvent):
                stack.pop()
            elif isinstance(event, yaml.NodeEvent):
                path: tuple[str | int, ...] = ()
                if stack:
                    parent, is_mapping, count, key = stack[-1]
                    key = getattr(event, "value", "") if is_mapping and count % 2 == 0 else key
                    path = (*parent, key if is_mapping else count)
                    stack[-1][2:] = count + 1, key
                    lines.setdefault(path, _line(event))
                if isinstance(event, yaml.CollectionStartEvent):
                    if len(stack) > MAX_FILE_DEPTH:
                        break
                    stack.append([path, isinstance(event, yaml.MappingStartEvent), 0, ""])
    except yaml.YAMLError:
        pass  # The lines up to there are still right.
    return lines
