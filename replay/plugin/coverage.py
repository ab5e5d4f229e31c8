"""`--messages-coverage`: what no test of the suite tried."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import pytest

from .keys import FAKE
from .notes import from_each_fake, print_section

if TYPE_CHECKING:
    from ..fake.core import Fake
    from ..report.coverage import Coverage, Fact

# What a test has met in fakes other than its own, as a test that explores does.
_EXPLORED: pytest.StashKey[set[Fact]] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("messages-replay").addoption(
        "--messages-coverage", action="store_true", help="list the tools, stop reasons and errors that no test met"
    )


def _is_wanted(config: pytest.Config) -> bool:
    return config.getoption("messages_coverage") and not config.getoption("collectonly")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    if _is_wanted(item.config) and FAKE in item.stash:
        from ..report.coverage import facts_of

        explored = item.stash[_EXPLORED] = set()
        getattr(item.stash[FAKE], "watchers", []).append(lambda sequence: explored.update(facts_of(sequence)))


@from_each_fake
def _facts(item: pytest.Item, report: pytest.TestReport, fake: Fake) -> list[Fact] | None:
    if not _is_wanted(item.config):
        return None
    from ..report.coverage import facts_of

    return list(facts_of(fake) | item.stash.get(_EXPLORED, set()))


def coverage_of(config: pytest.Config) -> Coverage | None:
    """What the tests have met so far. `None` if the run has not asked for it."""
    if not _is_wanted(config):
        return None
    from ..report.coverage import Coverage

    return Coverage.of(Counter(tuple(fact) for facts in _facts.by_test(config).values() for fact in facts))


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    if coverage := coverage_of(config):
        print_section(terminalreporter, "messages-replay coverage", coverage.lines())
