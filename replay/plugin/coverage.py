"""`--messages-coverage`: what no test of the suite tried."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from .keys import COVERAGE, FAKE

if TYPE_CHECKING:
    from ..report.coverage import Coverage, Fact

_ATTRIBUTE = "messages_coverage"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("messages-replay").addoption(
        "--messages-coverage", action="store_true", help="list the tools, stop reasons and errors that no test met"
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("messages_coverage") and not config.getoption("collectonly"):
        config.pluginmanager.register(_Collector(), COVERAGE)


class _Collector:
    def __init__(self) -> None:
        # What the test that is running has met in fakes other than its own, as a test that explores does.
        self._explored: set[Fact] = set()
        self._by_test: dict[str, set[Fact]] = defaultdict(set)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        from ..report.coverage import facts_of

        report = yield
        fake = item.stash.get(FAKE, None)
        if report.when == "setup":
            self._explored.clear()
            getattr(fake, "watchers", []).append(lambda sequence: self._explored.update(facts_of(sequence)))
        elif report.when == "call" and fake:
            # An attribute of the report reaches the controller under xdist, if it holds only built-in types.
            vars(report)[_ATTRIBUTE] = [list(fact) for fact in facts_of(fake) | self._explored]
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._by_test[report.nodeid].update(map(tuple, getattr(report, _ATTRIBUTE, ())))

    def result(self) -> Coverage:
        from ..report.coverage import Coverage

        return Coverage.of(Counter(fact for facts in self._by_test.values() for fact in facts))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("messages-replay coverage")
        for line in self.result().lines():
            terminalreporter.line(line)
