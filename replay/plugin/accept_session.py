"""A pytest run with `--messages-accept`. Files are written at its end, when all their tests have had a say."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator

import pytest

from ..cassette.bundled import bundled_cassettes
from ..protocol.values import Json, compact, from_json
from ..recording.accepting import accept, proposal_of
from ..words import counted
from .keys import FAKE, MARKER, NEVER, fail_session
from .recording_session import print_summary

_ATTRIBUTE = "messages_proposal"


class AcceptSession:
    def __init__(self, config: pytest.Config) -> None:
        if config.getoption("messages_record") != NEVER:
            raise pytest.UsageError("--messages-accept keeps the replies and --messages-record replaces them; use one")
        # By test: the name of its cassette, and what it would change there.
        self._proposals: dict[str, tuple[str, Json]] = {}
        self._failed: set[str] = set()
        self._summary: list[list[str]] = []

    # Outermost, to see the outcome as `xfail` leaves it.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        fake = item.stash.get(FAKE, None) if item.get_closest_marker(MARKER) else None
        if fake and report.when == "call" and (proposal := proposal_of(fake) if report.passed else {}) is not None:
            # An attribute of the report reaches the controller under xdist.
            vars(report)[_ATTRIBUTE] = compact([fake.name, proposal])
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if text := getattr(report, _ATTRIBUTE, None):
            self._proposals[report.nodeid] = from_json(text)
        if not report.passed:
            self._failed.add(report.nodeid)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(session.config, "workerinput") or session.config.getoption("collectonly"):
            return
        by_cassette: dict[str, list[Json]] = defaultdict(list)
        for test, (name, proposal) in sorted(self._proposals.items()):
            by_cassette[name] += [] if test in self._failed else [proposal]
        for name, proposals in by_cassette.items():
            outcome = accept(bundled_cassettes().get(name) or session.config.rootpath / name, name, proposals)
            self._summary += filter(None, [outcome.lines])
            if not outcome.adopted:
                fail_session(session, "\n".join(outcome.lines))
        if failed := self._failed & self._proposals.keys():
            self._summary.append([f"nothing was accepted from {counted(len(failed), 'test')} that did not pass"])
        self._summary = self._summary or [["there was nothing to accept"]]

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        print_summary(terminalreporter, "accept", self._summary)
