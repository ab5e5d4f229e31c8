"""Which lines of a YAML or JSON file a value takes. Only a file about which there is something to say pays for this."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import yaml

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

# JSON is YAML but for these, which YAML refuses or, unlike an editor, takes for the end of a line.
_NOT_YAML = re.compile(rb"\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]|\xef\xbf[\xbe\xbf]")


def events_of(source: bytes) -> Iterator[yaml.Event]:
    """`yaml.parse`, with no Python frame for each event."""
    return iter(_LOADER(source).get_event, None)


def filled_lines(source: bytes) -> Iterator[tuple[int, bytes]]:
    return ((number, line) for number, line in enumerate(source.splitlines(), 1) if line.strip())


def first_line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


def _last_line(event: yaml.Event) -> int:
    """The line on which a value ends. One that ends with its line has its mark at the start of the next."""
    return event.end_mark.line + bool(event.end_mark.column) if event.end_mark else 1


class Node:
    __slots__ = ("_entry", "children", "first", "is_mapping", "last")

    def __init__(self, first: int) -> None:
        # An entry of a mapping begins at its key.
        self.first = first
        # `None` while its end has not been read.
        self.last: int | None = None
        self.children: dict[str | int, Node] = {}
        self.is_mapping = False
        # The entry whose key has come, and whose value has not.
        self._entry: Node | None = None

    def place_for(self, event: yaml.NodeEvent) -> Node:
        """The node for the next item, key or value of this collection."""
        if self._entry is not None:
            entry, self._entry = self._entry, None
            return entry
        node = Node(first_line(event))
        if not self.is_mapping:
            self.children[len(self.children)] = node
            return node
        self._entry = self.children[getattr(event, "value", "")] = node
        return Node(node.first)


class LineIndex:
    """Reads the file only as far as it is asked about."""

    def __init__(self, source: bytes, *, json_lines: bool = False) -> None:
        self._source = source
        self._root = Node(1)
        self._reading = self._read_json_lines() if json_lines else self._read()

    def _read_json_lines(self) -> Iterator[bool]:
        for index, (number, _) in enumerate(filled_lines(self._source)):
            node = self._root.children[index] = Node(number)
            node.last = number
            yield True

    def _events(self) -> Iterator[yaml.Event]:
        source = self._source.replace(b"\t", b" ").replace(b"\x7f", b" ")
        source = source.replace(b"\\ud", b"\\u0").replace(b"\\uD", b"\\u0")
        # The lines before an error are still right.
        with suppress(yaml.YAMLError):
            yield from events_of(source if source.isascii() else _NOT_YAML.sub(b"?", source))

    def _read(self) -> Iterator[bool]:
        """Builds the index, and pauses after each collection."""
        stack: list[Node] = []
        for event in self._events():
            if isinstance(event, yaml.CollectionEndEvent):
                stack.pop().last = _last_line(event)
                yield True
            elif isinstance(event, yaml.NodeEvent):
                node = stack[-1].place_for(event) if stack else self._root
                if isinstance(event, yaml.CollectionStartEvent):
                    node.is_mapping = isinstance(event, yaml.MappingStartEvent)
                    stack.append(node)
                else:
                    node.last = _last_line(event)

    def find(self, place: Sequence[str | int]) -> tuple[int, Node]:
        """The deepest node on the way to `place`, and how many steps lead to it."""
        node = self._root
        for depth, step in enumerate(place):
            while step not in node.children and node.last is None and next(self._reading, False):
                pass
            if step not in node.children:
                return depth, node
            node = node.children[step]
        return len(place), node

    @cached_property
    def _lines(self) -> list[bytes]:
        return self._source.splitlines()

    def text(self, node: Node) -> list[bytes]:
        while node.last is None and next(self._reading, False):
            pass
        # Comments may follow the root's last value.
        return self._lines[node.first - 1 : None if node is self._root else node.last]
