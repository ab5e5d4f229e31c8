"""What `messages_server` gives a suite. Imported only when a test uses the fixture."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pytest

from ..control.fakes import needs_a_fake, without_a_fake
from ..protocol.http import HttpReply, HttpRequest
from ..transport.server import Server
from ..words import printable
from .keys import FAKE

_NO_FAKE = "`messages_server` got a request while no test had a fake; give the test `messages_api` or a cassette"


class MessagesServer:
    def __init__(self, running_test: Callable[[], pytest.Item]) -> None:
        self._running_test = running_test
        self._refused: list[str] = []
        self._server = Server(self._handle)

    @property
    def url(self) -> str:
        """The base URL for a client. It is the same for the whole session, and each xdist worker has its own."""
        return self._server.url

    def _handle(self, request: HttpRequest) -> HttpReply:
        if fake := self._running_test().stash.get(FAKE, None):
            return fake.handle(request)
        if needs_a_fake(request):
            self._refused.append(f"{request.method} {request.target.partition('?')[0][:200]}")
        return without_a_fake(request, _NO_FAKE)

    @contextmanager
    def _failing_for_refusals(self) -> Iterator[None]:
        """Around a test's body, since the service may have caught the error."""
        __tracebackhide__ = True
        self._refused.clear()
        try:
            yield
        except (Exception, pytest.fail.Exception):
            self._fail_if_refused()
            raise
        self._fail_if_refused()

    def _fail_if_refused(self) -> None:
        __tracebackhide__ = True
        if self._refused:
            message = f"messages-replay: {_NO_FAKE}\n  --> {printable(self._refused[0])}"
            raise pytest.fail.Exception(message, pytrace=False) from None

    def close(self) -> None:
        self._server.close()
