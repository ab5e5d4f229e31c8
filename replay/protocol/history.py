"""Histories as a tree of shared prefixes, and the parser that skips the messages which the tree holds.

A loop sends its whole history with every request. Each distinct message is examined once and kept once,
so a request costs one pass of comparisons, and memory is linear in what is new.
"""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import orjson

from . import tokens
from .blocks import SERVER_CALL_TYPES, THINKING_TYPES, blocks_of, calling_code_id, is_server_result, is_summary, type_of
from .tools import TOOL_CHANGE_TYPES, ToolChange, defined_by, tool_changes_in
from .traffic import parse_body
from .values import MAX_BODY_BYTES, Json, as_dict, as_list, as_text, require_shallow, to_json

_NOT_IN_PROMPT = ("cache_control", "caller")
_LONGEST_REMEMBERED = 16 * 1024
_MESSAGES_OPENING = b'"messages":['
_STAND_IN = os.urandom(16).hex()


def _as_prompted(block: Json) -> Json:
    kept = {key: block[key] for key in sorted(block) if block[key] is not None and key not in _NOT_IN_PROMPT}
    if type_of(block) == "tool_result":
        kept["content"] = [_as_prompted(inner) for inner in blocks_of(kept.pop("content", None))]
        if kept.get("is_error") is False:
            del kept["is_error"]
    return kept


def block_digest(block: Json) -> int:
    """A number that is equal for blocks that the model sees alike. Key order counts inside `input` and schemas."""
    return hash(to_json(_as_prompted(block)))


def with_inner_blocks(block: Json) -> list[Json]:
    return [*blocks_of(block.get("content")), block] if block.get("type") == "tool_result" else [block]


def _features(block: Json) -> Iterator[str]:
    kind = type_of(block)
    if kind in ("image", "document", "search_result"):
        yield "media"
    elif kind == "text" and block.get("citations"):
        yield "cited"
    elif kind == "tool_search_tool_result":
        yield "tool_reference"
    if kind in SERVER_CALL_TYPES or is_server_result(block):
        yield from ("server_tools", "code")
    elif calling_code_id(block):
        yield "code"
    elif kind in THINKING_TYPES:
        yield "thinking"
    elif kind in ("image", "compaction", "tool_reference", "browser_state", "mcp_tool_listing"):
        yield kind
    elif kind == "document" and as_dict(block.get("citations")).get("enabled"):
        yield "citations"
    if kind in TOOL_CHANGE_TYPES or block.get("tool_changes"):
        yield "tool_changes"
    yield from block.keys() & {"is_error", "toolset_name"}
    if block.get("status") == "running":
        yield "running"
    if block.get("cache_control") is not None or (kind == "tool_addition" and defined_by(block).get("cache_control")):
        yield "markers"


class _Facts(NamedTuple):
    digests: tuple[int, ...]
    weights: tuple[float, ...]
    call_ids: tuple[str, ...]
    images: int
    features: frozenset[str]


def _facts_of(data: Any) -> _Facts:
    require_shallow(data)
    message = as_dict(data)
    blocks = blocks_of(message.get("content"))
    call_ids, images = [], 0
    features = {"system_role"} if message.get("role") == "system" else set()
    for block in blocks:
        if block.get("type") == "tool_use":
            call_ids.append(as_text(block.get("id")))
        for each in with_inner_blocks(block):
            images += each.get("type") == "image"
            features.update(_features(each))
    digests, weights = tuple(map(block_digest, blocks)), tuple(map(tokens.block_weight, blocks))
    return _Facts(digests, weights, tuple(call_ids), images, frozenset(features))


# Tests that share a cassette, and the runs of a drill, send the same messages.
@lru_cache(maxsize=1024)
def remembered_facts(encoded: bytes) -> list[_Facts]:
    """A slot for the facts of a message, which the first `Message` with these bytes fills from its parsed form."""
    return []


class Message:
    """One entry of `messages`, with what is worth working out only once."""

    def __init__(self, data: Any, encoded: bytes) -> None:
        self.data = data
        self.encoded = encoded
        self.role = as_text(as_dict(data).get("role"))
        self.blocks = blocks_of(as_dict(data).get("content"))
        facts = remembered_facts(encoded) if 0 < len(encoded) <= _LONGEST_REMEMBERED else []
        if not facts:
            facts.append(_facts_of(data))
        self.digests, self.weights, self.call_ids, self.images, self.features = facts[0]


_NO_MESSAGE = Message(None, b"")


class Prefix:
    """A history up to and including one message. The same messages always give the same object."""

    def __init__(self) -> None:
        self.parent: Prefix | None = None
        self.message = _NO_MESSAGE
        self.length = 0
        # The API merges consecutive messages of one role; this is the index of the merged turn.
        self.merged_index = -1
        self.merged_start = 0
        self.merged_role = ""
        # The history up to the latest message that adds or removes a tool.
        self.last_tool_change: Prefix | None = None
        self.features: frozenset[str] = frozenset()
        self.digest = 0
        # The rest describes what the model reads, which begins at the latest compaction block: at this message
        # and block, counted from 0.
        self.prompt_start = (0, 0)
        self.prompt_digest = 0
        self.images = 0
        self.weight = 0.0
        self.result_weight = 0.0
        # The digest and weight of the prompt at the end of each block of the last message.
        self.block_ends: list[tuple[int, float]] = []
        self.children: dict[Message, Prefix] = {}
        self.latest_child: Prefix | None = None
        # Its last merged turn, once a `Conversation` has made that.
        self.last_turn: Any = None

    def extended(self, message: Message, programmatic_call_ids: set[str]) -> Prefix:
        child = Prefix()
        child.parent, child.message, child.length = self, message, self.length + 1
        merges = self.length > 0 and message.role == self.message.role
        # A system message with only settings renders nothing, and so does not part the turns around it.
        only_settings = message.role == "system" and not message.blocks
        if self.length > 0 and (only_settings or message.role == self.merged_role):
            child.merged_index, child.merged_start, child.merged_role = (
                self.merged_index,
                self.merged_start,
                self.merged_role,
            )
        else:
            child.merged_index, child.merged_start, child.merged_role = self.merged_index + 1, self.length, message.role
        child.last_tool_change = child if "tool_changes" in message.features else self.last_tool_change
        child.features = self.features | message.features if message.features else self.features
        child.images = self.images + message.images
        child.digest = self.digest if merges else hash((self.digest, message.role))
        child.prompt_start = self.prompt_start
        digest = self.prompt_digest if merges else hash((self.prompt_digest, message.role))
        weight, child.result_weight = self.weight, self.result_weight
        overhead = tokens.PER_MESSAGE
        for block, own_digest, own_weight in zip(message.blocks, message.digests, message.weights, strict=True):
            if "compaction" in message.features and is_summary(block):
                child.prompt_start, child.images = (self.length, len(child.block_ends)), 0
                digest, weight, child.result_weight, overhead = 0, 0.0, 0.0, tokens.PER_MESSAGE
            child.digest, digest = hash((child.digest, own_digest)), hash((digest, own_digest))
            if calling_code_id(block):
                programmatic_call_ids.add(as_text(block.get("id")))
            # What passes between a script and its tools never enters the model's context.
            if as_text(block.get("id") or block.get("tool_use_id")) not in programmatic_call_ids:
                weight += own_weight + overhead
                overhead = 0.0
                child.result_weight += own_weight if type_of(block) == "tool_result" else 0.0
            child.block_ends.append((digest, weight))
        child.prompt_digest, child.weight = digest, weight
        return child

    def backwards(self) -> Iterator[Prefix]:
        """This prefix, then each shorter one, down to the first message."""
        prefix = self
        while prefix.parent is not None:
            yield prefix
            prefix = prefix.parent

    def truncated(self, length: int) -> Prefix:
        prefix = self
        while prefix.parent is not None and prefix.length > length:
            prefix = prefix.parent
        return prefix

    def tail(self, start: int = 0) -> list[Prefix]:
        """One prefix for each message from index `start` on."""
        return [*islice(self.backwards(), max(0, self.length - start))][::-1]

    def tool_changes(self) -> list[ToolChange]:
        """Every addition and removal of a tool so far, in order."""
        changes: list[ToolChange] = []
        prefix = self.last_tool_change
        while prefix is not None and prefix.parent is not None:
            changes[:0] = tool_changes_in(prefix.message.blocks, f"messages.{prefix.length - 1}.content")
            prefix = prefix.parent.last_tool_change
        return changes

    def messages(self, start: int = 0) -> list[Any]:
        return [prefix.message.data for prefix in self.tail(start)]

    def extends(self, earlier: Prefix) -> bool:
        """Whether `earlier` is still the start of this history. Moved cache markers don't count."""
        return self.truncated(earlier.length).digest == earlier.digest


class Histories:
    """The tree of every history in a run."""

    def __init__(self) -> None:
        self.empty = Prefix()
        self.programmatic_call_ids: set[str] = set()
        self._messages: dict[bytes, Message] = {}
        self._call_ids: set[str] = set()
        self._latest: tuple[list[Any], Prefix] = [], self.empty

    def of(self, messages: list[Any]) -> Prefix:
        """A request's whole history, which most often begins with the very objects of the one before."""
        known, prefix = self._latest
        if len(messages) < len(known) or not all(map(operator.is_, known, messages)):
            known, prefix = [], self.empty
        prefix = self.extend(prefix, messages[len(known) :])
        self._latest = list(messages), prefix
        return prefix

    def extend(self, prefix: Prefix, messages: Iterable[Any]) -> Prefix:
        for data in messages:
            child = prefix.latest_child
            # `BodyParser` hands back the very objects that the tree holds.
            if child is None or child.message.data is not data:
                encoded = to_json(data)
                if child is None or child.message.encoded != encoded:
                    child = prefix.latest_child = self._child(prefix, data, encoded)
            prefix = child
        return prefix

    def _child(self, prefix: Prefix, data: Any, encoded: bytes) -> Prefix:
        message = self._messages.get(encoded)
        if message is None:
            # orjson's result keeps its whole buffer, some kilobytes however short the text. A copy does not.
            encoded = bytes(memoryview(encoded))
            message = self._messages[encoded] = Message(data, encoded)
        if message not in prefix.children:
            child = prefix.children[message] = prefix.extended(message, self.programmatic_call_ids)
            expected = len(self._call_ids) + len(message.call_ids)
            self._call_ids.update(message.call_ids)
            # The id may be in another history only. Where this feature is absent, no id comes twice.
            if len(self._call_ids) < expected:
                child.features |= {"known_call_id"}
        return prefix.children[message]


class _Parsed(NamedTuple):
    body: bytes
    value: Json
    # The position of the bracket that closes its `messages`.
    messages_end: int


class BodyParser:
    """Parses bodies as `parse_body` does, but only their new bytes. The values share parts, so none may be changed."""

    def __init__(self, histories: Histories) -> None:
        self._histories = histories
        self._latest: _Parsed | None = None

    def parse(self, body: bytes) -> Any:
        if len(body) > MAX_BODY_BYTES:
            return parse_body(body)
        return self._with_added_messages(body) or self._after_known_messages(body) or parse_body(body)

    def _with_added_messages(self, body: bytes) -> Json | None:
        """The value of a body that is the latest one again, byte for byte, but with more messages."""
        if (latest := self._latest) is None or body[latest.messages_end : latest.messages_end + 1] != b",":
            return None
        before, after = memoryview(latest.body)[: latest.messages_end], memoryview(latest.body)[latest.messages_end :]
        end = len(body) - len(after)
        if not (body.startswith(before) and body.endswith(after)):
            return None
        added = as_list(parse_body(b"[%b]" % body[len(before) + 1 : end]))
        if not added:
            return None
        value = latest.value | {"messages": latest.value["messages"] + added}
        self._latest = _Parsed(body, value, end)
        return value

    def _after_known_messages(self, body: bytes) -> Json | None:
        """The value of a body whose first messages are those of the latest history, whatever else has changed."""
        start = position = body.find(_MESSAGES_OPENING) + len(_MESSAGES_OPENING)
        known = []
        child = self._histories.empty.latest_child
        while child is not None and body.startswith(child.message.encoded, position):
            end = position + len(child.message.encoded)
            if body[end : end + 1] != b",":
                break
            known.append(child.message.data)
            position, child = end + 1, child.latest_child
        if not known:
            return None
        value = as_dict(parse_body(b'%b"%b",%b' % (body[:start], _STAND_IN.encode(), body[position:])))
        first, *others = as_list(value.get("messages")) or [None]
        # The stand-in proves that the bytes left out were the start of the request's own `messages`.
        if first != _STAND_IN:
            return None
        value["messages"] = known + others
        with suppress(orjson.JSONEncodeError):
            if body.startswith(ending := to_json(others)[1:], position):
                self._latest = _Parsed(body, value, position + len(ending) - 1)
        return value
