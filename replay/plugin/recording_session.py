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

from ..cassette.model import SCRIPTED
from ..errors import FileError, ReplayError
from ..fake.core import Fake
from ..recording.attempt import Outcome, RecordingAttempt
from ..recording.saving import replaceable_cassette
from ..rules.replaying import no_matching_turn, request_drift, turns_unplayed
from ..settings import Settings
from ..words import printable
from .claims import Claim
from .keys import ALL, DRIFTED, FAKE, MARKER, MISSING, NEVER
from .locating import shown_path
from .pytest_internals import forget_instance, runtestprotocol

_MISMATCHES = {rule.name for rule in (request_drift, no_matching_turn, turns_unplayed)}
_CLAIMS = "messages_claims"
_SDK_HAS_NO_KEY = "Could not resolve authentication method"
_NEEDS_KEY = "messages-replay: recording reaches the real API, so it needs your key in ANTHROPIC_API_KEY"


@dataclass
class _TestRun:
    """One run of one test."""

    mode: str
    recording: RecordingAttempt | None = None
    claim: Claim | None = None
    is_replaceable: bool = False
    is_optional: bool = False
    passed: bool = False
    failed: bool = False
    # The run that takes this one's place, if the test has to run again.
    again: _TestRun | None = None
    lines: list[str] = field(default_factory=list)
    left_over: list[str] = field(default_factory=list)

    def settle(self, failure: str | None) -> Outcome | None:
        outcome = None
        try:
            outcome = self.recording.settle(failure) if self.recording else None
            # After an interruption it stays, to say where the traffic is.
            self.recording = None
            return outcome
        finally:
            if self.claim is not None:
                self.claim.release(recorded=outcome is not None and outcome.adopted)


def _no_longer_matches(fake: Fake) -> bool:
    """A loop that breaks a rule would break it upstream too, for money."""
    findings = [finding for finding in fake.judge.findings if finding.rule not in fake.judge.rulebook.expected]
    is_broken = any(finding.failing and finding.rule not in _MISMATCHES for finding in findings)
    return not is_broken and any(finding.rule in _MISMATCHES for finding in findings)


class RecordingSession:
    def __init__(self, config: pytest.Config) -> None:
        self._mode: str = config.getoption("messages_record")
        self._test_run = _TestRun(NEVER)
        self._summary: list[list[str]] = []
        if folder := getattr(config, "workerinput", {}).get(_CLAIMS):
            self._claims = Path(folder)
        else:
            self._claims = Path(tempfile.mkdtemp(prefix="messages-replay-"))
            config.add_cleanup(lambda: shutil.rmtree(self._claims, ignore_errors=True))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_CLAIMS] = str(self._claims)

    def fake_for(
        self, item: pytest.Item, file: Path, settings: Settings, *, is_shared: bool, is_optional: bool
    ) -> Fake | None:
        """One that records, or `None` when the test is to replay. `is_optional` says that it may send nothing."""
        test_run, name = self._test_run, shown_path(item, file)
        if test_run.mode == NEVER or (test_run.mode == MISSING and file.exists()):
            return None
        test_run.is_replaceable = self._may_replace(file, name, breaks_shared=is_shared and bool(settings.expect))
        if test_run.mode == DRIFTED or not test_run.is_replaceable:
            return None
        test_run.claim = Claim(self._claims, file)
        if test_run.claim.was_recorded:
            test_run.claim.release()
            return None
        test_run.recording = RecordingAttempt(file, name, settings, refreshes_vcrpy=True)
        test_run.is_optional, test_run.left_over = is_optional, test_run.recording.left_over
        return test_run.recording.fake

    def _may_replace(self, file: Path, name: str, *, breaks_shared: bool) -> bool:
        try:
            old = replaceable_cassette(file, or_vcrpy=True)
        except FileError as error:
            reason = error.problem.partition(",")[0]
        else:
            if old is None or (old.origin != SCRIPTED and not breaks_shared):
                return True
            reason = "it is scripted" if old.origin == SCRIPTED else "its test expects a finding"
        self._test_run.lines = [f"{name} was only replayed: {reason}"]
        return False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        self._test_run = _TestRun(NEVER)
        if item.get_closest_marker(MARKER) is None:
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        reports = self._run(item, nextitem, _TestRun(self._mode))
        if self._test_run.again is not None:
            forget_instance(item)
            reports = self._run(item, nextitem, self._test_run.again)
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _run(self, item: pytest.Item, nextitem: pytest.Item | None, test_run: _TestRun) -> list[pytest.TestReport]:
        self._test_run = test_run
        with ExitStack() as stack:
            is_main = threading.current_thread() is threading.main_thread()
            if is_main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
                signal.signal(signal.SIGTERM, signal.default_int_handler)
                stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
            try:
                return runtestprotocol(item, log=False, nextitem=nextitem)
            finally:
                if outcome := self._test_run.settle("the run was interrupted"):
                    self._summary.append(outcome.lines)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        """A test cannot pass with nothing to show for it, whatever its client swallowed."""
        __tracebackhide__ = True
        try:
            yield
        except Exception as error:
            recording = self._test_run.recording
            # The test scripts faults or replies, which needs a cassette to play.
            if isinstance(error, ReplayError) and recording and recording.replaces and not recording.fake.exchanges:
                note = f"{recording.recorder.name} was only replayed: its test scripts faults or replies"
                self._test_run.again = _TestRun(NEVER, lines=[note])
            if recording and isinstance(error, TypeError) and _SDK_HAS_NO_KEY in str(error):
                raise pytest.fail.Exception(_NEEDS_KEY, pytrace=False) from None
            raise
        recording = self._test_run.recording
        if recording and self._test_run.is_optional and not recording.fake.exchanges:
            self._test_run.settle("its test sent nothing")
        elif recording and (obstacle := recording.obstacle()):
            pytest.fail(f"messages-replay: nothing was recorded: {printable(obstacle)}", pytrace=False)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        test_run = self._test_run
        test_run.failed |= report.failed
        if report.when == "call":
            test_run.passed = report.passed
            if test_run.mode == DRIFTED and not report.skipped:
                self._look_for_drift(item.stash.get(FAKE, None))
        elif report.when == "teardown":
            is_clean = test_run.passed and not test_run.failed
            outcome = test_run.settle(None if is_clean else "its test did not pass")
            if outcome is not None and is_clean and not outcome.adopted:
                report.outcome, report.longrepr = "failed", printable(f"messages-replay: {outcome.lines[0]}")
            # An attribute of the report reaches the controller under xdist.
            vars(report)["messages_recording"] = [*(outcome.lines if outcome else test_run.lines), *test_run.left_over]
        return report

    def _look_for_drift(self, fake: Fake | None) -> None:
        test_run = self._test_run
        if fake is None or (cassette := fake.responder.cassette) is None or not _no_longer_matches(fake):
            test_run.lines = []
        elif test_run.is_replaceable and any(turn.faults or turn.scripted for turn in cassette.turns):
            test_run.lines = [f"{fake.name} was only replayed: it has scripted faults or replies"]
        elif test_run.is_replaceable:
            test_run.again = _TestRun(ALL)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if lines := getattr(report, "messages_recording", None):
            self._summary.append(list(lines))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._summary:
            terminalreporter.section("messages-replay recordings")
        for headline, *details in sorted(set(map(tuple, self._summary))):
            for line in [headline, *(f"  {detail}" for detail in details)]:
                terminalreporter.line(printable(line))
