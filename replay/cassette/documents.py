"""A YAML, JSON or JSON Lines file as plain data, decompressed and parsed within stated limits."""

from __future__ import annotations

import base64
import gzip
import io
import json
import math
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import yaml

from ..errors import FileError
from ..protocol.values import MAX_DEPTH, TooDeep, require_shallow
from ..secrets.patterns import mask
from .lines import LineIndex, events_of, filled_lines, first_line

# For a file and all the bodies in it together.
MAX_DECOMPRESSED_BYTES = 256 * 1024**2

GZIP_START = b"\x1f\x8b"
_CHUNK_BYTES = 64 * 1024
MAX_FILE_BYTES = 1024**3
# Beyond what the file itself holds, counting a value or 100 characters of text as one.
MAX_ALIAS_EXPANSION = 10_000_000
# A file wraps each request in a few levels of its own.
MAX_FILE_DEPTH = MAX_DEPTH + 16

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")

Place = Sequence[str | int]

_CONSTANTS: dict[str, object] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
# YAML 1.2, under which `NO`, `on`, `2026-06-01` and `1:30` are text. So is `007`, which is rarely a number.
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|(?:0|[1-9][0-9]*)(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]{1,3})?")
_MAY_BE_NO_TEXT = frozenset(["", *"~nNtTfF0123456789+-."])
_FENCE = (rb"^```", "remove the Markdown fence")
_YAML_SLIPS = (_FENCE, (rb"^ *\t", "indent with spaces, not tabs"), (rb"[:-]\xc2\xa0", "replace the no-break space"))
_JSON_SLIPS = (_FENCE, (rb"^[ \t]*(?://|#|/\*)", "JSON has no comments"), (rb",\s*[\]}]", "remove the last comma"))
LFS_POINTER = (b"version https://git-lfs.", b"version https://hawser.")
_CONTENT = re.compile(rb"(?:^|[\r\n])[ \t]*(?!---\s)[^\s#\0]")
_CONFLICT = re.compile(rb"^<{7}(?: .*)?\r?$", re.MULTILINE)
_FIRST_LINE = re.compile(rb"\s*(\{[^\r\n]*\})[ \t]*[\r\n]\s*\S")
# OpenTelemetry's console exporter prints one indented object after the other.
_PRINTED_SPAN = re.compile(rb'^(?=\{\s+"name": .*\s+"context": )', re.MULTILINE)
_NO_KEY: Any = object()
_MERGE_KEY: Any = object()


class LimitError(ValueError):
    """Input is past a stated limit."""


class Decompressor:
    """Decompresses one file and its bodies. Raises `ValueError` for data that is damaged or, in all, too large."""

    def __init__(self) -> None:
        self._left = MAX_DECOMPRESSED_BYTES

    def _gather(self, chunks: Iterable[bytes]) -> bytes:
        whole = io.BytesIO()
        for chunk in chunks:
            self._left -= whole.write(chunk)
            if self._left < 0:
                raise LimitError(f"it decompresses to more than {MAX_DECOMPRESSED_BYTES // 1024**2} MB")
        return whole.getvalue()

    def decompress(self, data: bytes, encoding: str = "") -> bytes:
        """Data that is not compressed comes back as it is: recorders leave stale `content-encoding` headers."""
        if data.startswith(GZIP_START):
            try:
                with gzip.open(io.BytesIO(data)) as opened:
                    return self._gather(iter(lambda: opened.read(_CHUNK_BYTES), b""))
            except (OSError, EOFError, zlib.error) as error:
                raise ValueError(f"damaged gzip: {error}") from None
        if encoding in ("deflate", "br", "zstd"):
            import httpx2

            response = httpx2.Response(200, headers={"content-encoding": encoding}, stream=httpx2.ByteStream(data))
            with suppress(httpx2.DecodingError):
                return self._gather(response.iter_bytes()) or data
        return data


class _UnclearValue(ValueError):
    """A value, or a repeated key, on whose meaning JSON and YAML readers differ."""


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise _UnclearValue(f"JSON has no number `{text[:60]}`; write `null`, or put it in quotes")
    return number


def _repeated(key: str) -> ValueError:
    return _UnclearValue(f"the key `{mask(key)[:60]}` comes twice")


def plain_scalar(text: str) -> object:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if text[0] in "0123456789+-.":
        if _INTEGER.fullmatch(text):
            return int(text)
        if _FLOAT.fullmatch(text):
            return _finite(text)
    return text


def _scalar(event: yaml.ScalarEvent) -> object:
    if event.tag in ("tag:yaml.org,2002:binary", "!binary"):
        return base64.b64decode(event.value)
    is_plain = event.implicit[0] or event.tag in ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
    return plain_scalar(event.value) if is_plain else event.value


class _Open:
    """A mapping or sequence whose end has not come yet."""

    __slots__ = ("anchor", "depth", "is_mapping", "key", "merged", "size_before", "value")

    def __init__(self, value: Any, anchor: str | None, size_before: int) -> None:
        self.value, self.anchor, self.size_before = value, anchor, size_before
        self.is_mapping = type(value) is dict
        self.key = _NO_KEY
        self.merged: dict[str, Any] = {}
        self.depth = 1

    def add(self, item: Any) -> None:
        if not self.is_mapping:
            self.value.append(item)
        elif self.key is _NO_KEY:
            # aiohttp's header names are saved as a Python tag on a list of one string.
            self.key = item if type(item) is str else str(item[0] if type(item) is list and item else item)
            if self.key in self.value:
                raise _repeated(self.key)
        elif self.key is _MERGE_KEY:
            # Of several mappings that are merged, the first wins.
            for part in item if type(item) is list else [item]:
                if type(part) is not dict:
                    raise ValueError("`<<` merges mappings only; to use it as a key, put it in quotes")
                self.merged = part | self.merged
            self.key = _NO_KEY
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
            if type(event) is yaml.ScalarEvent:
                value: Any = event.value
                weight = 1 + len(value) // 100
                size += weight
                is_key = top.key is _NO_KEY and top.is_mapping
                # Nearly every scalar is plainly text, and this loop is most of the time of `check`.
                if not is_key and (event.tag or value[:1] in _MAY_BE_NO_TEXT):
                    value = _scalar(event)
                if event.anchor:
                    anchors[event.anchor] = (value, weight, 0)
                if is_key and value not in top.value:
                    top.key = _MERGE_KEY if value == "<<" and event.implicit[0] else value
                else:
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
            raise FileError(file, str(error), first_line(event)) from None
    documents = [document for document in stack[0].value if document is not None]
    if len(documents) > 1:
        raise FileError(file, "it holds several YAML documents; remove the `---` between them")
    return documents[0] if documents else None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise _repeated(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return fields


def _line_of_unclear_value(source: bytes) -> int | None:
    """The line of an `_UnclearValue` in JSON. Python's parser tells its hooks no position, and jiter's error does."""
    import jiter

    try:
        jiter.from_json(source, allow_inf_nan=False, catch_duplicate_keys=True)
    except ValueError as error:
        if place := re.search(r"line (\d+) column \d+$", str(error)):
            return int(place[1])
    return None


def _load_json(source: bytes) -> Any:
    data = json.loads(source, object_pairs_hook=_object, parse_constant=_finite, parse_float=_finite)
    if source.count(b"{") + source.count(b"[") >= MAX_FILE_DEPTH:
        require_shallow(data, MAX_FILE_DEPTH)
    return data


def as_utf8(content: bytes, errors: str = "strict") -> bytes:
    encoding = json.detect_encoding(content)
    return content if encoding == "utf-8" else content.decode(encoding, errors).encode()


def why_no_content(source: bytes) -> str | None:
    if source.startswith(LFS_POINTER):
        return "it is a Git LFS pointer, and not the file itself; run `git lfs pull`, or check out with LFS in CI"
    remedy = "restore it from version control, or delete it"
    if not source or source.isspace():
        return f"it is empty; {remedy}"
    if not _CONTENT.search(source):
        held = "comments" if any(source) else "zero bytes, as after a crash"
        return f"it is not a cassette, and holds only {held}; {remedy}"
    return None


class Document:
    def __init__(self, file: Path, content: bytes) -> None:
        self.file = file
        self.decompressor = Decompressor()
        self.source = as_utf8(self.decompressor.decompress(content))

    @classmethod
    def open(cls, file: Path) -> Document:
        try:
            if file.stat().st_size > MAX_FILE_BYTES:
                raise LimitError(f"it is larger than {MAX_FILE_BYTES // 1024**3} GB")
            return cls(file, file.read_bytes())
        except OSError as error:
            raise FileError(file, error.strerror or str(error)) from None
        except UnicodeError as error:
            raise FileError(file, f"not UTF-8 text: {error}") from None
        except ValueError as error:
            raise FileError(file, str(error)) from None

    @cached_property
    def _suffixes(self) -> set[str]:
        return {suffix.lower() for suffix in self.file.suffixes}

    @property
    def is_json(self) -> bool:
        looks_so = bool(self._suffixes & {".json", ".har", *JSON_LINES_SUFFIXES}) or self.source[:1] == b"{"
        return looks_so and not self._suffixes & {".yaml", ".yml"}

    @cached_property
    def is_json_lines(self) -> bool:
        """Whether the first line is a whole object, and more follows. Such a file is parsed as a list of values."""
        first = _FIRST_LINE.match(self.source) if self.is_json else None
        try:
            return first is not None and isinstance(json.loads(first[1]), dict)
        except (ValueError, RecursionError):
            return False

    @cached_property
    def _printed_spans(self) -> list[tuple[int, bytes]]:
        """The first line and the text of each span, in a file that is nothing but several of them."""
        texts = _PRINTED_SPAN.split(self.source)[1:] if _PRINTED_SPAN.match(self.source) else []
        lines = accumulate((text.count(b"\n") for text in texts), initial=1)
        return list(zip(lines, texts, strict=False)) if texts[1:] else []

    @cached_property
    def conflict_line(self) -> int | None:
        start = _CONFLICT.search(self.source) if b"\n>>>>>>>" in self.source else None
        return start and self.source.count(b"\n", 0, start.start()) + 1

    def _json(self, source: bytes, first: int = 1) -> Any:
        """Parses `source`, which begins at line `first` of the file."""
        try:
            return _load_json(source)
        except json.JSONDecodeError as error:
            problem = f"not valid JSON: {error.msg} (column {error.colno})"
            raise self._syntax_error(problem, first + error.lineno - 1) from None
        except _UnclearValue as error:
            raise FileError(self.file, str(error), first + (_line_of_unclear_value(source) or 1) - 1) from None

    def parse(self) -> Any:
        if problem := why_no_content(self.source):
            raise FileError(self.file, problem)
        if self.conflict_line:
            problem = "it has the markers of a merge conflict; keep one side, as with `git checkout --ours`"
            raise FileError(self.file, problem, self.conflict_line)
        try:
            if parts := filled_lines(self.source) if self.is_json_lines else self._printed_spans:
                return [self._json(text, line) for line, text in parts]
            return self._json(self.source) if self.is_json else _compose(events_of(self.source), self.file)
        except (RecursionError, TooDeep):
            raise FileError(self.file, f"it nests more than {MAX_FILE_DEPTH} levels deep") from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else None
            problem = " ".join(filter(None, (error.problem, error.context)))
            raise self._syntax_error(f"not valid YAML: {problem}", line) from None
        except (yaml.YAMLError, ValueError) as error:
            raise FileError(self.file, f"not UTF-8 text, or not readable: {str(error).splitlines()[0]}") from None

    def _syntax_error(self, problem: str, line: int | None) -> FileError:
        """An error with the likely cause added, since a parser only says what it expected."""
        nearby = b"\n".join(self.source.splitlines()[max(0, (line or 1) - 2) : line or 1])
        causes = _JSON_SLIPS if self.is_json else _YAML_SLIPS
        cause = next((f"; {cause}" for pattern, cause in causes if re.search(pattern, nearby, re.MULTILINE)), "")
        return FileError(self.file, problem + cause, line)

    @cached_property
    def _index(self) -> LineIndex:
        return LineIndex(self.source, json_lines=self.is_json_lines)

    def known_depth(self, place: Place) -> int:
        """How many steps of `place` the file spells out."""
        return self._index.find(place)[0]

    def line_of(self, place: Place) -> int:
        if place and self._printed_spans:
            return self._printed_spans[int(place[0])][0]
        return self._index.find(place)[1].first

    def line_of_text(self, place: Place, *texts: str) -> int:
        """The line under `place` that shows one of `texts`: a body can take hundreds of lines."""
        node = self._index.find(place)[1]
        lines = self._index.text(node)
        found = (n for text in texts for n, line in enumerate(lines) if text.encode(errors="replace") in line)
        return node.first + next(found, 0)

    def error(self, problem: str, place: Place = ()) -> FileError:
        return FileError(self.file, problem, self.line_of(place) if place else None)
