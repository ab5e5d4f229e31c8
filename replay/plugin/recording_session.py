"""A pytest run with `--messages-record`: which tests record, and what becomes of their recordings."""

from __future__ import annotations

import shutil
import signal
import tempfile
import threading
from collections.abc import Generator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from ..cassette.model import SCRIPTED
from ..errors import FileError, ReplayError
from ..fake.core import Fake
from ..recording.attempt import Outcome, RecordingAttempt
from ..recording.saving import replaceable_cassette
from ..responders.upstream import Recorder
from ..rules.replaying import no_matching_turn, request_drift, turns_unplayed
from ..settings import Settings
from ..words import printable
from .claims import Claim
from .locating import shown_path
from .recording import ALL, DRIFTED, MISSING, NEVER
from .replaying import MARKER, RUN

_MISMATCHES = {rule.name for rule in (request_drift, no_matching_turn, turns_unplayed)}
_CLAIMS = "messages_claims"


@dataclass
class _Attempt:
    """One run of one test."""

    mode: str
    take: RecordingAttempt | None = None
    claim: Claim | None = None
    is_replaceable: bool = False
    passed: bool = False
    failed: bool = False
    # The run that takes this one's place, if the test has to run again.
    again: _Attempt | None = None
    lines: list[str] = field(default_factory=list)

    def settle(self, failure: str | None) -> Outcome | None:
        take, self.take, outcome = self.take, None, None
        try:
            outcome = take.settle(failure) if take else None
            return outcome
        finally:
            if self.claim is not None:
                self.claim.release(recorded=outcome is not None and outcome.adopted)


def _no_longer_matches(fake: Fake) -> bool:
    """A loop that breaks a rule would break it upstream too, for money."""
    findings = [finding for finding in fake.judge.findings if finding.rule not in fake.judge.policy.expected]
    is_broken = any(finding.failing and finding.rule not in _MISMATCHES for finding in findings)
    return not is_broken and any(finding.rule in _MISMATCHES for finding in findings)


class RecordingSession:
    def __init__(self, config: pytest.Config) -> None:
        self._mode: str = config.getoption("messages_record")
        self._attempt = _Attempt(NEVER)
        self._summary: list[list[str]] = []
        if folder := getattr(config, "workerinput", {}).get(_CLAIMS):
            self._claims = Path(folder)
        else:
            self._claims = Path(tempfile.mkdtemp(prefix="messages-replay-"))
            config.add_cleanup(lambda: shutil.rmtree(self._claims, ignore_errors=True))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_CLAIMS] = str(self._claims)

    def recorder_for(
        self, item: pytest.Item, file: Path, settings: Settings, options: dict[str, Any]
    ) -> Recorder | None:
        """`None` when the test is to replay."""
        attempt, name, expect = self._attempt, shown_path(item, file), options.get("expect", ())
        if attempt.mode == NEVER or (attempt.mode == MISSING and file.exists()):
            return None
        attempt.is_replaceable = self._may_replace(file, name, breaks_shared=bool(expect and options.get("name")))
        if attempt.mode == DRIFTED or not attempt.is_replaceable:
            return None
        attempt.claim = Claim(self._claims, file)
        if attempt.claim.was_recorded:
            attempt.claim.release()
            return None
        attempt.take = RecordingAttempt(file, name, settings, expect)
        return attempt.take.recorder

    def _may_replace(self, file: Path, name: str, *, breaks_shared: bool) -> bool:
        try:
            old = replaceable_cassette(file)
        except FileError as error:
            reason = error.problem.partition(",")[0]
        else:
            if old is None or (old.origin != SCRIPTED and not breaks_shared):
                return True
            reason = "it is scripted" if old.origin == SCRIPTED else "its test expects a finding"
        self._attempt.lines = [f"{name} was only replayed: {reason}"]
        return False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        self._attempt = _Attempt(NEVER)
        if item.get_closest_marker(MARKER) is None:
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        reports = self._run(item, nextitem, _Attempt(self._mode))
        if self._attempt.again is not None:
            # A method must not find what its first run left on `self`.
            if vars(item).pop("_instance", None) is not None:
                vars(item)["_obj"] = None
            reports = self._run(item, nextitem, self._attempt.again)
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _run(self, item: pytest.Item, nextitem: pytest.Item | None, attempt: _Attempt) -> list[pytest.TestReport]:
        self._attempt = attempt
        with ExitStack() as stack:
            is_main = threading.current_thread() is threading.main_thread()
            if is_main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
                signal.signal(signal.SIGTERM, signal.default_int_handler)
                stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
            try:
                return runtestprotocol(item, log=False, nextitem=nextitem)
            finally:
                if outcome := self._attempt.settle("the run was interrupted"):
                    self._summary.append(outcome.lines)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        """A test cannot pass with nothing to show for it, whatever its client swallowed."""
        __tracebackhide__ = True
        try:
            yield
        except Exception as error:
            take = self._attempt.take
            # The test scripts faults or replies, which needs a cassette to play.
            if isinstance(error, ReplayError) and take and take.replaces and not take.recorder.exchanges:
                note = f"{take.recorder.name} was only replayed: its test scripts faults or replies"
                self._attempt.again = _Attempt(NEVER, lines=[note])
            raise
        if self._attempt.take and (obstacle := self._attempt.take.obstacle()):
            pytest.fail(f"messages-replay: nothing was recorded: {printable(obstacle)}", pytrace=False)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        attempt = self._attempt
        attempt.failed |= report.failed
        if report.when == "call":
            attempt.passed = report.passed
            if attempt.mode == DRIFTED and not report.skipped:
                self._look_for_drift(item.stash.get(RUN, None))
        elif report.when == "teardown":
            is_clean = attempt.passed and not attempt.failed
            outcome = attempt.settle(None if is_clean else "its test did not pass")
            if outcome is not None and is_clean and not outcome.adopted:
                report.outcome, report.longrepr = "failed", printable(f"messages-replay: {outcome.lines[0]}")
            # An attribute of the report reaches the controller under xdist.
            vars(report)["messages_recording"] = outcome.lines if outcome else attempt.lines
        return report

    def _look_for_drift(self, run: object) -> None:
        attempt = self._attempt
        if not isinstance(run, Fake) or not _no_longer_matches(run):
            attempt.lines = []
        elif attempt.is_replaceable and any(turn.faults or turn.scripted for turn in run.cassette.turns):
            attempt.lines = [f"{run.name} was only replayed: it has scripted faults or replies"]
        elif attempt.is_replaceable:
            attempt.again = _Attempt(ALL)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if lines := getattr(report, "messages_recording", None):
            self._summary.append(list(lines))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._summary:
            terminalreporter.section("messages-replay recordings")
        for headline, *details in sorted(set(map(tuple, self._summary))):
            for line in [headline, *(f"  {detail}" for detail in details)]:
                terminalreporter.line(printable(line))
