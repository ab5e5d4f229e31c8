"""A response on its way from the upstream to the client."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Generator
from contextlib import closing
from queue import SimpleQueue

import httpx2

from ..protocol import event_stream
from ..protocol.answers import read_answer
from ..protocol.blocks import type_of
from ..protocol.http import BrokenStream
from ..protocol.traffic import Answer

_LAST_EVENTS = ("message_delta", "message_stop", "error")
# Only at the start of a line: a tool's input or result may hold an object whose `type` is `error` too.
_LAST_SSE = re.compile(rf'(?<![^\r\n])(?:event: ?|data: ?\{{\s*"type"\s*:\s*")(?:{"|".join(_LAST_EVENTS)})'.encode())
_OVERLAP = 64


def passed_through(response: httpx2.Response) -> Generator[bytes, None, None]:
    with closing(response):
        try:
            yield from response.iter_bytes()
        except httpx2.RequestError as error:
            raise BrokenStream(str(error)) from None


class StreamRelay:
    """Reads a stream to its end on a thread of its own, so that a client that hangs up loses no answer.

    `deliver` gets the answer before the client gets the last event, and again when the body ends.
    """

    def __init__(self, response: httpx2.Response, deliver: Callable[[Answer | None], None]) -> None:
        self._response = response
        self._deliver = deliver
        self._received = bytearray()
        self._is_binary = response.headers.get("content-type", "").startswith(event_stream.CONTENT_TYPE)
        self._frames_end = 0
        self._outbox: SimpleQueue[bytes | BrokenStream | None] = SimpleQueue()
        # The stop reason has gone by, and a hasty client may act on it.
        self.is_ending = False

    def start(self) -> None:
        threading.Thread(target=self._pump, name="messages-replay relay", daemon=True).start()

    def answer_so_far(self) -> Answer | None:
        body = bytes(self._received)
        return read_answer(200, {}, body) if body.strip() else Answer(None, 0)

    def _pump(self) -> None:
        ending: BrokenStream | None = None
        try:
            try:
                for chunk in passed_through(self._response):
                    self._take(chunk)
            except BrokenStream as error:
                ending = error
            answer = self.answer_so_far()
            if ending and answer and answer.stream.get("end") == "cut":
                answer.stream["connection_lost"] = True
            self._deliver(answer)
        finally:
            self._outbox.put(ending)

    def _holds_last_event(self, chunk: bytes) -> bool:
        """Looks only at what the chunk has added or completed."""
        if not self._is_binary:
            return _LAST_SSE.search(self._received, max(0, len(self._received) - len(chunk) - _OVERLAP)) is not None
        start, self._frames_end = self._frames_end, event_stream.whole_frames(self._received, self._frames_end)
        events = event_stream.parse_events(bytes(self._received[start : self._frames_end]))
        try:
            return any(type_of(event) in _LAST_EVENTS for event in events)
        except ValueError:
            # That the answer cannot be read is said when it has ended.
            return False

    def _take(self, chunk: bytes) -> None:
        self._received += chunk
        self.is_ending = self.is_ending or self._holds_last_event(chunk)
        if self.is_ending and (self._is_binary or b"}" in chunk):
            answer = self.answer_so_far()
            if answer is not None and answer.status and answer.stream.get("end") != "cut":
                self._deliver(answer)
        self._outbox.put(chunk)

    def chunks(self) -> Generator[bytes, None, None]:
        while isinstance(item := self._outbox.get(), bytes):
            yield item
        if item is not None:
            raise item
