"""A response on its way from the upstream to the client."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator
from contextlib import closing
from queue import SimpleQueue

import httpx2

from ..protocol.answers import read_answer
from ..protocol.dialects import API
from ..protocol.dialects.api import Dialect
from ..protocol.http import BrokenStream
from ..protocol.traffic import Answer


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

    def __init__(
        self, response: httpx2.Response, deliver: Callable[[Answer | None], None], dialect: Dialect = API
    ) -> None:
        self._response = response
        self._deliver = deliver
        self._received = bytearray()
        self._dialect, self._searched = dialect, 0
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

    def _take(self, chunk: bytes) -> None:
        self._received += chunk
        has_last_event, self._searched = self._dialect.find_ending(self._received, self._searched)
        self.is_ending |= has_last_event
        if self.is_ending and (has_last_event or b"}" in chunk):
            answer = self.answer_so_far()
            if answer is not None and answer.status and answer.stream.get("end") != "cut":
                self._deliver(answer)
        self._outbox.put(chunk)

    def chunks(self) -> Generator[bytes, None, None]:
        while isinstance(item := self._outbox.get(), bytes):
            yield item
        if item is not None:
            raise item
