"""A pytest run that writes today's requests into its cassettes, with `--messages-accept`."""

from __future__ import annotations

import os
import tempfile
from collections import defaultdict
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from ..cassette.files import bundled_cassettes
from ..fake.core import Fake
from ..protocol.values import Json, compact, from_json
from ..recording.accepting import accept, proposal_of
from ..words import counted
from .failing import fail_session
from .keys import FAKE, MARKER, NEVER
from .notes import Note, print_entries
from .options import flags_of_run, shown_path
from .replaying import PytestRun

# As JSON, for each fake that has ended: its file, the tests that ran beside it, and what it would change there.
_PROPOSALS = Note[str]("proposals")


class _Playing(NamedTuple):
    fake: Fake
    file: Path
    # The tests that have run while it was open. A fixture with a wide scope keeps it open for many.
    tests: list[str]


class AcceptSession(PytestRun):
    """Writes the accepted requests at the end of the run, when all the tests of each file have had a say."""

    def __init__(self, config: pytest.Config) -> None:
        if config.getoption("messages_record") != NEVER:
            raise pytest.UsageError("--messages-accept keeps the replies and --messages-record replaces them; use one")
        super().__init__(config)
        self._playing: list[_Playing] = []
        self._failed: set[str] = set()
        self._summary: list[list[str]] = []

    def _lasts(self, file: Path | None) -> bool:
        """Whether a file outlives the run. A test that plays a temporary one may well be about its drift."""
        folders = file.resolve().parents if file else ()
        is_temporary = Path(tempfile.gettempdir()).resolve() in folders
        return file is not None and (self.config.rootpath.resolve() in folders or not is_temporary)

    def flags(self, file: Path | None) -> Mapping[str, Any]:
        return flags_of_run(self.config) if self._lasts(file) else super().flags(file)

    def opened(self, fake: Fake, file: Path) -> None:
        if self._lasts(file):
            self._playing.append(_Playing(fake, file, []))

    def _proposals_of_ended_fakes(self) -> list[Any]:
        proposals = []
        for playing in [each for each in self._playing if each.fake.finished]:
            self._playing.remove(playing)
            # A test may pass because it expects the fake to fail.
            if (proposal := proposal_of(playing.fake) if playing.fake.verdict.passed else {}) is not None:
                proposals.append([os.path.realpath(playing.file), playing.tests, proposal])
        return proposals

    # Outermost, to see the outcome as `xfail` leaves it.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "call" and FAKE in item.stash and item.get_closest_marker(MARKER):
            name = item.stash[FAKE].name
            file = bundled_cassettes().get(name) or self.config.rootpath / name
            self._playing.append(_Playing(item.stash[FAKE], file, []))
        if report.when == "call" or report.failed:
            for playing in self._playing:
                playing.tests.append(report.nodeid)
        if report.when == "teardown" and (proposals := self._proposals_of_ended_fakes()):
            _PROPOSALS.put(report, compact(proposals))
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.passed:
            self._failed.add(report.nodeid)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(self.config, "workerinput") or self.config.getoption("collectonly"):
            return
        by_cassette: dict[Path, list[Json]] = defaultdict(list)
        left_out: set[str] = set()
        for _, text in sorted(_PROPOSALS.by_test(self.config).items()):
            for file, tests, proposal in from_json(text):
                if failed := self._failed.intersection(tests):
                    left_out |= failed
                elif proposal:
                    by_cassette[Path(file)].append(proposal)
        for file, proposals in by_cassette.items():
            outcome = accept(file, shown_path(session, file), proposals)
            self._summary += filter(None, [outcome.lines])
            if not outcome.adopted:
                fail_session(session, "\n".join(outcome.lines))
        if left_out:
            self._summary.append([f"nothing was accepted from {counted(len(left_out), 'test')} that did not pass"])
        self._summary = self._summary or [["there was nothing to accept"]]

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        print_entries(terminalreporter, "messages-replay accept", self._summary)
