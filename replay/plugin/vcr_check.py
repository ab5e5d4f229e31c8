"""The rules for tests that stay on `@pytest.mark.vcr`."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

from .keys import uses_a_fake
from .notes import from_each_fake

if TYPE_CHECKING:
    from ..fake.core import Fake

MARKER = "messages_vcr"
_WATCH: pytest.StashKey[ExitStack] = pytest.StashKey()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{MARKER}(*, ignore, levels, expect): how `check-vcr` judges this `@pytest.mark.vcr` test"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """Starts to watch vcrpy before the fixtures, since they may open the conversation that the test goes on with."""
    if item.get_closest_marker("vcr"):
        from .vcr_watch import watched, watched_beside_fake

        item.stash[_WATCH] = stack = ExitStack()
        stack.enter_context(watched_beside_fake(item) if uses_a_fake(item) else watched(item, MARKER))


def pytest_runtest_teardown(item: pytest.Item) -> None:
    if _WATCH in item.stash:
        item.stash[_WATCH].close()
        del item.stash[_WATCH]


@from_each_fake
def _requests_checked(item: pytest.Item, report: pytest.TestReport, fake: Fake) -> int | None:
    return len(fake.exchanges) if _WATCH in item.stash and not uses_a_fake(item) else None


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    """Says how much was judged, since a clean run would otherwise look like one in which nothing was."""
    if counts := list(_requests_checked.by_test(config).values()):
        from ..words import counted

        line = f"messages-replay: check-vcr checked {counted(sum(counts), 'request')} in {counted(len(counts), 'test')}"
        terminalreporter.line(line + (f", {counts.count(0)} of which sent none" if 0 in counts else ""))
