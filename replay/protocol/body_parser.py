"""Parsing only what is new in a request. A loop sends its whole history each time, and mostly the same bytes."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from .history import Histories
from .traffic import parse_body
from .values import MAX_BODY_BYTES, Json, as_dict, as_list, to_json

_MESSAGES_OPENING = b'"messages":['
_STAND_IN = os.urandom(16).hex()


class _Parsed(NamedTuple):
    body: bytes
    value: Json
    # The position of the bracket that closes its `messages`.
    messages_end: int


class BodyParser:
    """Gives what `parse_body` would. The values share their parts, so nobody may change one."""

    def __init__(self, histories: Histories) -> None:
        self._histories = histories
        self._latest: _Parsed | None = None

    def parse(self, body: bytes) -> Any:
        if len(body) > MAX_BODY_BYTES:
            return parse_body(body)
        return self._with_added_messages(body) or self._after_known_messages(body) or parse_body(body)

    def _with_added_messages(self, body: bytes) -> Json | None:
        """For the latest body again, byte for byte, but with more messages."""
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
        """For a body whose first messages are those of the latest history, whatever else has changed."""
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
