"""Gives a YAML or JSON file new data by changing only the values that differ. Comments and layout stay."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import accumulate, zip_longest
from os.path import commonprefix
from pathlib import Path
from typing import Any, NamedTuple

import orjson
import yaml

from ..errors import FileError
from .documents import MAX_FILE_DEPTH, Document
from .lines import events_of
from .yaml_writer import may_stand_unescaped, to_json_line, to_json_text, to_yaml, to_yaml_line

_COMMENT = re.compile(r"(?<!\S)#.*")
_PROPERTIES = re.compile(r"(?:[&!]\S*|\s|#.*)*")
_TO_NEXT_ITEM = re.compile(r"(?:\s|#.*)*")
_REST_OF_LINE = re.compile(".*")
_LINE_END = re.compile("\r\n?|\n")
_LINE_BREAK = re.compile("\n(?!\n)")
_WORDS = re.compile(r"\w+|\W")
# Aligning words takes quadratic time at worst.
_MOST_ALIGNED_WORDS = 20_000
# What stands for one character of a text, or for a line break that is folded, in each style of scalar.
_SPELLINGS = {
    "": r"\n\s*|.",
    "'": r"\n\s*|''|.",
    '"': r"\\?\n\s*|\\u[dD][89abAB]..\\u....|\\x..|\\u....|\\U........|\\.|.",
}


@dataclass
class _Node:
    event: Any
    start: int
    end: int
    # Of a mapping, keys and values in turn.
    children: list[_Node] = field(default_factory=list)


class _Entry(NamedTuple):
    """An item of a list, or a key with its value. In block style it runs from its dash or key to the end of a line."""

    start: int
    end: int
    value: _Node


def _pairs(old: list[Any], new: list[Any]) -> Iterator[tuple[int | None, int | None]]:
    """The indexes of the items that become each other, with `None` for the partner of one that goes or comes."""
    for _, *bounds in SequenceMatcher(None, list(map(repr, old)), list(map(repr, new)), autojunk=False).get_opcodes():
        yield from zip_longest(range(*bounds[:2]), range(*bounds[2:]))


def _key_pairs(old: list[str], new: list[str]) -> list[tuple[int | None, int | None]]:
    """The indexes of the keys that become each other, in the old order. A new key follows its neighbour in `new`."""
    indexes = {key: index for index, key in enumerate(new)}
    pairs: list[tuple[int | None, int | None]] = [(index, indexes.pop(key, None)) for index, key in enumerate(old)]
    for index in indexes.values():
        pairs.insert([after for _, after in pairs].index(index - 1) + 1 if index else 0, (None, index))
    return pairs


def _changed_passages(old: str, new: str) -> Iterator[tuple[int, int, str]]:
    """Where each passage of `old` that changes starts and ends, and the words that take its place."""
    before, after = _WORDS.findall(old), _WORDS.findall(new)
    head = len(commonprefix([before, after]))  # noqa: RUF071 - not paths
    tail = len(commonprefix([before[head:][::-1], after[head:][::-1]]))  # noqa: RUF071
    offsets = [0, *accumulate(map(len, before))][head:]
    before, after = before[head : len(before) - tail], after[head : len(after) - tail]
    if len(before) > _MOST_ALIGNED_WORDS:
        yield offsets[0], offsets[len(before)], "".join(after)
        return
    for kind, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        if kind != "equal":
            yield offsets[start], offsets[end], "".join(after[new_start:new_end])


class _Source:
    """A file's text, with the place of every value and comment in it."""

    def __init__(self, document: Document) -> None:
        self.is_json = document.is_json
        self.text = _LINE_END.sub("\n", document.source.decode())
        # Character for character, so that the parser's positions are the text's, and JSON is valid as YAML.
        plain = re.sub(r"[^\0-~]", "x", self.text)
        plain = plain.replace("\t", " ").replace("\\u", "\\n") if self.is_json else plain
        self.comments: dict[int, str] = {}
        stack, scanned = [_Node(None, 0, 0)], 0
        for event in events_of(plain.encode()):
            marks: Any = event
            node = _Node(event, marks.start_mark.index, marks.end_mark.index)
            if isinstance(event, yaml.NodeEvent):
                stack[-1].children.append(node)
            if isinstance(event, yaml.CollectionStartEvent):
                stack.append(node)
            elif isinstance(event, yaml.CollectionEndEvent):
                ended = stack.pop()
                ended.end = node.end if ended.event.flow_style else ended.children[-1].end
            elif isinstance(event, yaml.ScalarEvent):
                self._note_comments(scanned, self._trim(node))
                scanned = node.end
        self._note_comments(scanned, len(self.text))
        self.root = next(node for node in stack[0].children if node.children)

    def _trim(self, scalar: _Node) -> int:
        """Ends a block scalar with its last line, and gives the place where the scalar's own words begin."""
        start = self.after(_PROPERTIES, scalar.start) if scalar.event.anchor or scalar.event.tag else scalar.start
        if scalar.event.style not in ("|", ">"):
            return min(start, scalar.end)
        written = self.text[scalar.start : scalar.end]
        keeps_empty_lines = "+" in self.text[start : start + 3]
        scalar.end = scalar.start + len(written.removesuffix("\n") if keeps_empty_lines else written.rstrip())
        return self.after(_REST_OF_LINE, start)

    def _note_comments(self, start: int, end: int) -> None:
        self.comments |= {match.start(): match[0] for match in _COMMENT.finditer(self.text, start, end)}

    def after(self, pattern: re.Pattern[str], start: int) -> int:
        match = pattern.match(self.text, start)
        return match.end() if match else start

    def comments_between(self, start: int, end: int) -> list[str]:
        return [comment for place, comment in self.comments.items() if start <= place < end]

    def line_before(self, place: int) -> str:
        return self.text[self.text.rfind("\n", 0, place) + 1 : place]

    def entries(self, node: _Node) -> list[_Entry]:
        is_mapping, is_flow = isinstance(node.event, yaml.MappingStartEvent), node.event.flow_style
        entries: list[_Entry] = []
        for first, value in (
            zip(*[iter(node.children)] * 2, strict=True) if is_mapping else ((n, n) for n in node.children)
        ):
            start = first.start - 2 * self.text.endswith("? ", 0, first.start)
            if not (is_mapping or is_flow):
                start = self.after(_TO_NEXT_ITEM, entries[-1].end) if entries else self.after(_PROPERTIES, node.start)
            entries.append(_Entry(start, value.end if is_flow else self.after(_REST_OF_LINE, value.end), value))
        return entries


class _Editor(_Source):
    """Works in the order of the text, so that it knows what each anchor has become when it meets an alias."""

    def __init__(self, document: Document, flow_from_depth: int) -> None:
        super().__init__(document)
        self._flow_from_depth = flow_from_depth
        self._anchors: dict[str, Any] = {}

    def edited(self, node: _Node, old: Any, new: Any, depth: int, *, in_flow: bool) -> tuple[str, int] | None:
        """The node's new text, and where the text that it replaces ends. `None` if it has to be written anew."""
        event, text = node.event, self.text[node.start : node.end]
        is_same = old == new and type(old) is type(new)
        result: tuple[str, int] | None = None
        if isinstance(event, yaml.AliasEvent):
            return (text, node.end) if event.anchor in self._anchors and self._anchors[event.anchor] == new else None
        if node.children and new and type(old) is type(new):
            result = self._collection(node, old, new, depth)
        elif is_same:
            result = text, node.end
        elif isinstance(old, str) and isinstance(new, str) and (spliced := self._spliced(node, old, new, in_flow)):
            result = spliced, node.end
        elif {type(old), type(new)} <= {int, float, bool} and not (event.anchor or event.tag):
            result = to_yaml_line(new), node.end
        if result and event.anchor:
            self._anchors[event.anchor] = new
        return result

    def _spliced(self, node: _Node, old: str, new: str, in_flow: bool) -> str | None:
        """A text with only its changed words replaced, so that a long one is not wrapped again."""
        style, start = node.event.style or "", self.after(_PROPERTIES, node.start)
        if style != '"' and not may_stand_unescaped(new, is_plain=not style):
            return None
        indent = ""
        if style in ("|", ">"):
            indent = next(iter(re.findall(r"\n( +)\S", self.text[start : node.end])), "")
            start = self.after(_REST_OF_LINE, start) + len(indent)
        offsets: list[int] = []
        spelling = re.compile(_SPELLINGS.get(style) or rf"\n(?:{indent})?|.")
        for match in spelling.finditer(self.text, start + len(style), node.end):
            offsets += [match.start()] * (0 if match[0][:2] == "\\\n" else max(1, match[0].count("\n") - 1))
        offsets += [node.end] * (len(old) + 1 - len(offsets))
        text, copied = "", node.start
        for begin, end, words in _changed_passages(*(side.rstrip("\n") if indent else side for side in (old, new))):
            words = {'"': to_json_line(words)[1:-1], "'": words.replace("'", "''")}.get(style, words)
            text, copied = text + self.text[copied : offsets[begin]] + words.replace("\n", f"\n{indent}"), offsets[end]
        text += self.text[copied : node.end]
        trial = Document(
            Path("a.json" if self.is_json else "a.yaml"), f"[{text}]".encode() if in_flow else f"- {text}\n".encode()
        )
        # Some words cannot stand in some styles, or next to a folded line.
        with suppress(FileError):
            return text if trial.parse() == [new] else None
        return None

    def _own_fields(self, node: _Node, old: Any, new: Any) -> tuple[Any, Any] | None:
        """A mapping before and after, as it is written: without what `<<` merges in. `None` if `<<` has to go."""
        keys = [getattr(key.event, "value", "") for key in node.children[::2]]
        if "<<" not in keys or "<<" in old:
            return old, new
        merged = node.children[2 * keys.index("<<") + 1]
        parts = [self._anchors.get(part.event.anchor) for part in merged.children or [merged]]
        if not all(isinstance(part, dict) and part.keys() <= new.keys() for part in parts):
            return None
        given = {key: value for part in reversed(parts) for key, value in (part or {}).items()}
        own = {key: value for key, value in new.items() if key in keys or key not in given or given[key] != value}
        merge = {"<<": parts if merged.children else parts[0]}
        return {key: (old | merge).get(key) for key in keys}, merge | own

    def _collection(self, node: _Node, old: Any, new: Any, depth: int) -> tuple[str, int] | None:
        keys: list[Any] = [None] * len(new)
        if isinstance(old, dict):
            if (fields := self._own_fields(node, old, new)) is None:
                return None
            keys, pairs = list(fields[1]), _key_pairs(*map(list, fields))
            old, new = (list(side.values()) for side in fields)
        else:
            pairs = list(_pairs(old, new))
        entries, is_flow = self.entries(node), bool(node.event.flow_style)
        head = self.text[node.start : entries[0].start]
        gaps = [self.text[a.end : b.start] for a, b in zip(entries, entries[1:], strict=False)]  # noqa: RUF007
        margin = self.line_before(entries[0].start)
        next_line = "\n" + (margin if margin.isspace() else " " * len(margin))
        separator = next_line if not is_flow else f",{next_line}" if "\n" in head else "," if "," in gaps[:1] else ", "
        parts: list[str] = []
        # The comments of what has gone, which stay above what follows.
        orphans: list[str] = []
        for before, after in pairs:
            gap = gaps[before - 1] if before and parts else separator if parts else ""
            if before is not None and (after is None or not parts):
                end = entries[before].end if after is None else entries[before].start
                orphans += self.comments_between(entries[before - 1].end if before else entries[0].start, end)
            if after is None:
                continue
            text = (
                None if before is None else self._edited_entry(entries[before], old[before], new[after], depth, is_flow)
            )
            if text is None:
                text = _LINE_BREAK.sub(
                    next_line, self._written(keys[after], new[after], depth, is_flow, "\n" in separator)
                )
                text, inner = (text, []) if before is None else self._in_place_of(entries[before], text, is_flow)
                orphans += inner
            parts.append(gap + "".join(f"{' ' * is_flow}{comment}{next_line}" for comment in orphans) + text)
            orphans = []
        last_comments = "".join(next_line + comment for comment in orphans) + next_line * (is_flow and bool(orphans))
        end = max(node.end, entries[-1].end)
        return head + "".join(parts) + last_comments + self.text[entries[-1].end : end], end

    def _edited_entry(self, entry: _Entry, old: Any, new: Any, depth: int, in_flow: bool) -> str | None:
        result = self.edited(entry.value, old, new, depth + 1, in_flow=in_flow)
        return result and self.text[entry.start : entry.value.start] + result[0] + self.text[result[1] : entry.end]

    def _in_place_of(self, entry: _Entry, text: str, in_flow: bool) -> tuple[str, list[str]]:
        """An entry's new text, and the comments of the old one that have to go above it."""
        if "\n" in text or in_flow:
            return text, self.comments_between(entry.start, entry.end)
        return text + self.text[entry.value.end : entry.end], self.comments_between(entry.start, entry.value.end)

    def _written(self, key: str | None, value: Any, depth: int, in_flow: bool, has_own_lines: bool) -> str:
        if in_flow:
            text = to_json_text(value).rstrip() if has_own_lines else to_json_line(value)
            return text if key is None else f"{to_json_line(key)}: {text}"
        entry = [value] if key is None else {key: value}
        return to_yaml(entry, shared_from_depth=max(1, self._flow_from_depth - depth), aliases=False)[:-1]


def edited_text(document: Document, old: Any, new: Any, *, flow_from_depth: int = MAX_FILE_DEPTH) -> str:
    """The text of `document`, which holds `old`, changed to hold `new`.

    From `flow_from_depth` on, a small new collection is written on one line.
    """
    try:
        editor = _Editor(document, flow_from_depth)
        result = editor.edited(editor.root, old, new, 0, in_flow=False)
    except orjson.JSONEncodeError:
        raise FileError(document.file, "JSON cannot hold a binary body; use a YAML file") from None
    except yaml.YAMLError:
        result = None
    if result is not None:
        text = editor.text[: editor.root.start] + result[0] + editor.text[result[1] :]
        text = text.replace("\n", line_end[0]) if (line_end := _LINE_END.search(document.source.decode())) else text
        with suppress(FileError):
            if Document(document.file, text.encode()).parse() == new:
                return text
    raise FileError(document.file, "its layout cannot be kept; `convert` gives it the usual one")


def comments_in(document: Document) -> list[tuple[int, str]]:
    """A YAML file's comments, each with the number of its line."""
    if document.is_json or b"#" not in document.source:
        return []
    source = _Source(document)
    return [(source.text.count("\n", 0, place) + 1, comment) for place, comment in source.comments.items()]
