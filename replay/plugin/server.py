"""The `messages_server` fixture. This module loads in every pytest run, so it imports the rest only when used."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import TYPE_CHECKING

import pytest

from .failing import failing_for
from .keys import FAKE

if TYPE_CHECKING:
    from ..protocol.http import HttpReply, HttpRequest

_NO_FAKE = "`messages_server` got a request while no test had a fake; give the test `messages_api` or a cassette"
_RUNNING: pytest.StashKey[pytest.Item] = pytest.StashKey()
_SERVER: pytest.StashKey[MessagesServer] = pytest.StashKey()


class MessagesServer:
    def __init__(self, running_test: Callable[[], pytest.Item]) -> None:
        from ..transport.server import Server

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
        from ..control.fakes import needs_a_fake, without_a_fake
        from ..words import printable

        if needs_a_fake(request):
            self._refused.append(printable(f"{request.method} {request.target.partition('?')[0][:200]}"))
        return without_a_fake(request, _NO_FAKE)

    def _failure(self) -> str | None:
        return f"messages-replay: {_NO_FAKE}\n  --> {self._refused[0]}" if self._refused else None

    def close(self) -> None:
        self._server.close()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    item.config.stash[_RUNNING] = item


@pytest.fixture(scope="session")
def messages_server(pytestconfig: pytest.Config) -> Iterator[MessagesServer]:
    """One `url` for a service that is started once. It leads to the fake of whichever test is running."""
    with closing(MessagesServer(lambda: pytestconfig.stash[_RUNNING])) as server:
        pytestconfig.stash[_SERVER] = server
        yield server


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """A refusal during the test's body fails the test, since the service may have caught the error."""
    __tracebackhide__ = True
    if (server := item.config.stash.get(_SERVER, None)) is None:
        return (yield)
    server._refused.clear()
    with failing_for(server._failure):
        return (yield)
