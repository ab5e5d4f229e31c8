"""`offline`, `messages_live`, and the guard around the fixtures that outlive a test with a fake."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import AbstractContextManager, nullcontext, suppress

import pytest

from .keys import GUARD, LIVE_MARKER, uses_a_fake


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("messages-replay").addoption(
        "--messages-offline",
        action="store_true",
        help=f"fail any request for Claude that no fake or recorder takes, but in tests marked {LIVE_MARKER}",
    )


def _may_be_offline(config: pytest.Config) -> bool:
    """Reading the settings would slow the start of every run, so the word is looked for first."""
    for folder in (config.rootpath, *config.rootpath.parents):
        with suppress(OSError):
            text = (folder / "pyproject.toml").read_bytes()
            return b"offline" in text and b"messages" in text
    return False


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Importing a conftest or a test module can send a request too."""
    if (flag := early_config.known_args_namespace.messages_offline) or _may_be_offline(early_config):
        from .guard import start_if_offline

        start_if_offline(early_config, flag=flag)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{LIVE_MARKER}: this test may reach the real API, even when `offline` is set")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if GUARD in collector.config.stash and (failure := collector.config.stash[GUARD].take_failure()):
        report.outcome, report.longrepr = "failed", failure
    return report


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    """An interrupted run tears its fixtures down only now, outside any test."""
    if GUARD in session.config.stash and (failure := session.config.stash[GUARD].take_failure()):
        session.config.get_terminal_writer().line(f"\n{failure}")
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


def _guarded(item: pytest.Item) -> AbstractContextManager[None]:
    if GUARD not in item.config.stash and not uses_a_fake(item):
        return nullcontext()
    from .guard import guard_of

    return guard_of(item.config).around(item)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    with _guarded(item):
        yield


pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup
