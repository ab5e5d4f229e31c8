"""The summary of unused cassettes.

It is worked out from what pytest collected, and not from what ran, so no skip, `-k` or failure can change it.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from .keys import MARKER

_MOST_SHOWN = 20
_OUTPUT = "messages_unused"


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_UnusedCassettes(), "messages-replay unused cassettes")


class _UnusedCassettes:
    def __init__(self) -> None:
        self._children: dict[pytest.Collector, list[pytest.Item | pytest.Collector]] = {}
        self._has_marker = False
        self._unused: set[str] = set()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """As the innermost wrapper this sees every child, before `--lf` or a node id takes some away."""
        report = yield
        # `--lf` answers for a module with no failures without looking into it.
        if report.passed and (report.result or not collector.config.getoption("lf", False)):
            self._children[collector] = list(report.result)
        return report

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._has_marker = self._has_marker or item.get_closest_marker(MARKER) is not None

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._has_marker:
            from .inventory import unused_cassettes

            self._unused.update(unused_cassettes(session.config, self._children))
            getattr(session.config, "workeroutput", {})[_OUTPUT] = sorted(self._unused)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._unused.update(getattr(node, "workeroutput", {}).get(_OUTPUT, ()))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not self._unused:
            return
        terminalreporter.section("messages-replay unused cassettes")
        shown = sorted(self._unused)[: None if terminalreporter.verbosity > 0 else _MOST_SHOWN]
        for line in shown:
            terminalreporter.line(line)
        if more := len(self._unused) - len(shown):
            terminalreporter.line(f"and {more} more, which -v lists")
