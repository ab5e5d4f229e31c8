"""The ways in which the plugin fails a test or a run for something other than a fake's verdict."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pytest

from ..errors import ReplayError

# Why the run fails, apart from its tests.
SESSION_FAILURES: pytest.StashKey[list[str]] = pytest.StashKey()


def worded(problem: object) -> str:
    from ..words import printable

    return f"messages-replay: {printable(str(problem))}"


@contextmanager
def as_failure() -> Iterator[None]:
    """Bad usage fails the test with no traceback."""
    try:
        yield
    except ReplayError as error:
        raise pytest.fail.Exception(worded(error), pytrace=False) from None


@contextmanager
def as_usage_error() -> Iterator[None]:
    """Bad usage stops the run, for what no test may go without: the guard, or the page that is to show it."""
    try:
        yield
    except ReplayError as error:
        raise pytest.UsageError(worded(error)) from None


@contextmanager
def failing_for(take_failure: Callable[[], str | None]) -> Iterator[None]:
    """Fail a phase of a test for what was refused in it, whatever the test caught, raised or skipped."""
    __tracebackhide__ = True
    try:
        yield
    except (Exception, pytest.fail.Exception, pytest.skip.Exception):
        if not (failure := take_failure()):
            raise
    else:
        failure = take_failure()
    if failure:
        raise pytest.fail.Exception(failure, pytrace=False) from None


def fail_session(session: pytest.Session, reason: str) -> None:
    """Fails a run for what is no test's failure. The caller prints `reason`, and the report page repeats it."""
    session.stash.setdefault(SESSION_FAILURES, []).append(reason)
    session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
