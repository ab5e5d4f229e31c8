"""The rules for tests that stay on `@pytest.mark.vcr`."""

from __future__ import annotations

from contextlib import ExitStack

import pytest

MARKER = "messages_vcr"
_WATCH: pytest.StashKey[ExitStack] = pytest.StashKey()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{MARKER}(*, ignore, levels, expect): how `check-vcr` judges this `@pytest.mark.vcr` test"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """Before the fixtures, since those may open the conversation that the test goes on with."""
    # With `messages_api` the fake answers, and judges by itself.
    if item.get_closest_marker("vcr") and "messages_api" not in getattr(item, "fixturenames", ()):
        from .vcr_watch import watched

        item.stash[_WATCH] = stack = ExitStack()
        stack.enter_context(watched(item, MARKER))


def pytest_runtest_teardown(item: pytest.Item) -> None:
    if _WATCH in item.stash:
        item.stash[_WATCH].close()
        del item.stash[_WATCH]
