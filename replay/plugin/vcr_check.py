"""The rules for tests that stay on `@pytest.mark.vcr`."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack

import pytest

from .keys import FAKE, uses_a_fake

MARKER = "messages_vcr"
_COUNT = "messages_vcr_requests"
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


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.when == "call" and _WATCH in item.stash and FAKE in item.stash and not uses_a_fake(item):
        # An attribute of the report reaches the controller under xdist.
        vars(report)[_COUNT] = len(item.stash[FAKE].exchanges)
    return report


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """Says how much was judged, since a clean run would otherwise look like one in which nothing was."""
    reports = (report for reports in terminalreporter.stats.values() for report in reports)
    if counts := [getattr(report, _COUNT) for report in reports if hasattr(report, _COUNT)]:
        from ..words import counted

        line = f"messages-replay: check-vcr checked {counted(sum(counts), 'request')} in {counted(len(counts), 'test')}"
        terminalreporter.line(line + (f", {counts.count(0)} of which sent none" if 0 in counts else ""))
