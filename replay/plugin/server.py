"""The `messages_server` fixture."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .server_fixture import MessagesServer

_RUNNING: pytest.StashKey[pytest.Item] = pytest.StashKey()
_SERVER: pytest.StashKey[MessagesServer] = pytest.StashKey()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    item.config.stash[_RUNNING] = item


@pytest.fixture(scope="session")
def messages_server(pytestconfig: pytest.Config) -> Iterator[MessagesServer]:
    """One `url` for a service that is started once. It leads to the fake of whichever test is running."""
    from .server_fixture import MessagesServer

    with closing(MessagesServer(lambda: pytestconfig.stash[_RUNNING])) as server:
        pytestconfig.stash[_SERVER] = server
        yield server


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    if _SERVER not in item.config.stash:
        return (yield)
    with item.config.stash[_SERVER]._failing_for_refusals():
        return (yield)
