"""Keeping a suite's cassettes current: the options to record or accept, and the finding `cassette-unused`."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import suppress
from typing import Any

import pytest

from ..errors import ReplayError
from .failing import fail_session
from .keys import COLLECTED, MARKER, NEVER, RECORD_MODES, RECORDING_SESSION
from .notes import print_section

_MOST_SHOWN = 20
_OUTPUT = "messages_unused"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("messages-replay")
    group.addoption(
        "--messages-record",
        choices=RECORD_MODES,
        default=NEVER,
        help="which cassettes to record from the upstream, with your own key (default: never)",
    )
    group.addoption("--messages-upstream", metavar="URL", help="where recordings come from (default: the real API)")
    group.addoption(
        "--messages-accept",
        action="append",
        default=[],
        metavar="WHAT",
        help="write today's requests into the cassettes, with no key: `all`, or paths such as `model,system`",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.stash[COLLECTED] = {}
    config.pluginmanager.register(_UnusedCassettes(), "messages-replay unused cassettes")
    if config.getoption("messages_accept"):
        from .accept_session import AcceptSession

        config.pluginmanager.register(accepting := AcceptSession(config))
        accepting.take_over()
    elif config.getoption("messages_record") != NEVER:
        from .recording_session import RecordingSession

        config.pluginmanager.register(RecordingSession(config), RECORDING_SESSION)


class _UnusedCassettes:
    """Finds unused cassettes from what pytest collected, so no skip, `-k` or failure can change the result."""

    def __init__(self) -> None:
        self._label = ""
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
            collector.config.stash[COLLECTED][collector] = list(report.result)
        return report

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._has_marker = self._has_marker or item.get_closest_marker(MARKER) is not None

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not (self._has_marker or self._unused):
            return
        from ..rules.finding import Level
        from ..rules.replaying import cassette_unused
        from ..rules.rulebook import Rulebook
        from .inventory import unused_cassettes
        from .options import settings_of_run

        # A bad setting has failed the tests already.
        with suppress(ReplayError, OSError):
            level = Rulebook(settings_of_run(session.config)).level_of(cassette_unused)
            self._unused.update(unused_cassettes(session) if level and self._has_marker else ())
            getattr(session.config, "workeroutput", {})[_OUTPUT] = sorted(self._unused)
            if level and self._unused:
                self._label = f"{level}[{cassette_unused.name}]"
                if level is not Level.ADVICE:
                    fail_session(session, "\n  ".join([self._label, *sorted(self._unused)]))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._unused.update(getattr(node, "workeroutput", {}).get(_OUTPUT, ()))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not self._label:
            return
        shown = sorted(self._unused)[: None if terminalreporter.verbosity > 0 else _MOST_SHOWN]
        if more := len(self._unused) - len(shown):
            shown.append(f"and {more} more, which -v lists")
        print_section(terminalreporter, f"messages-replay unused cassettes: {self._label}", shown)
