"""A pytest run that records cassettes, with `--messages-record`."""

from __future__ import annotations

import hashlib
import os
import shutil
import signal
import sqlite3
import tempfile
import threading
from collections import defaultdict
from collections.abc import Collection, Generator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pytest

from ..cassette.build import cassette_from
from ..cassette.model import SCRIPTED
from ..cassette.scrubbing import scrubbed
from ..errors import FileError, ReplayError
from ..fake.core import Fake
from ..protocol.traffic import MESSAGES
from ..recording.attempt import RecordingAttempt, Settlement
from ..recording.revision import Conversations, conversations
from ..recording.saving import drop_replaced, replaceable
from ..responders.cassette import CassetteResponder
from ..rules.replaying import no_matching_turn, request_drift, turns_unplayed
from ..settings import Settings
from .activation import SHARED_TIME
from .failing import worded
from .inventory import users_of
from .keys import ALL, DRIFTED, FAKE, MARKER, MISSING, NEVER, SDK_HAS_NO_KEY
from .notes import Note, print_entries
from .options import shown_path
from .pytest_internals import forget_instance, runtestprotocol

_MISMATCHES = {rule.name for rule in (request_drift, no_matching_turn, turns_unplayed)}
_CLAIMS = "messages_claims"
_POLL_SECONDS = 0.2
_NEEDS_KEY = "messages-replay: recording reaches the real API, so it needs your key in ANTHROPIC_API_KEY"
_LINES = Note[list[str]]("recording")
# What a test that passed says of a cassette that it shares. It is empty if the cassette is the test's own.
_SHARING = Note[dict[str, Any]]("sharing")


class Claim:
    """Lets one test at a time record into a cassette, in whichever process, and remembers what the run has recorded.

    SQLite's lock works on every system, and ends with a worker that crashes.
    """

    def __init__(self, folder: Path, cassette: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        name = hashlib.sha256(os.fsencode(os.path.realpath(cassette))).hexdigest()
        self._recorded = folder / f"{name}.recorded"
        self._owned = folder / f"{name}.owned"
        # Where a copy of a shared cassette waits, as it was before the run.
        self.original = folder / f"{name}.original"
        self._lock = sqlite3.connect(folder / name, timeout=_POLL_SECONDS, isolation_level=None)
        # Short waits leave room for Ctrl-C.
        while not self._try_lock():
            pass
        # The keys of the conversations that the run has recorded so far.
        self.recorded = set(self._recorded.read_text().split()) if self._recorded.exists() else set()

    def _try_lock(self) -> bool:
        try:
            self._lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if "locked" not in str(error):
                raise
            return False
        return True

    def add_owned(self, keys: Collection[str]) -> set[str]:
        """Notes the conversations that a test has opened with their recorded prompts, and gives all such so far."""
        with self._owned.open("a") as file:
            file.writelines(f"{key}\n" for key in keys)
        return set(self._owned.read_text().split())

    def release(self, recorded: Collection[str] = ()) -> None:
        if recorded:
            self._recorded.write_text("\n".join([*self.recorded, *recorded]))
        self._lock.close()


@dataclass
class _TestRun:
    """One run of one test."""

    mode: str
    # What other tests had recorded into a shared cassette when this test replayed it, in this run or the one before.
    tried: set[str] = field(default_factory=set)
    recording: RecordingAttempt | None = None
    # Of a cassette that is shared: its file and name, all its tests, and the conversations that this test replayed.
    sharing: dict[str, Any] = field(default_factory=dict)
    claim: Claim | None = None
    is_replaceable: bool = False
    is_optional: bool = False
    # Under `missing`: the cassette was there before the run.
    is_old: bool = False
    # Under `missing`: only the tests that are yet to run can tell whether this one is new.
    is_undecided: bool = False
    passed: bool = False
    failed: bool = False
    # The run that takes this one's place, if the test has to run again.
    again: _TestRun | None = None
    lines: list[str] = field(default_factory=list)
    left_over: list[str] = field(default_factory=list)

    def settle(self, failure: str | None) -> Settlement | None:
        recording = self.recording
        try:
            outcome = recording.settle(failure) if recording else None
            # After an interruption it stays, to say where the traffic is.
            self.recording = None
            return outcome
        finally:
            if self.claim is not None:
                self.claim.release(recording.adopted if recording else ())


def _mismatches(fake: Fake) -> set[str]:
    return ({finding.rule for finding in fake.judge.findings} & _MISMATCHES).difference(fake.judge.rulebook.expected)


def _with_other_prompts(fake: Fake) -> set[int]:
    """The numbers of the requests that open a conversation with other messages than the recorded ones."""
    drift = (finding for finding in fake.judge.findings if finding.rule == request_drift.name)
    numbers = {finding.request for finding in drift if finding.path.startswith("messages")}
    return {exchange.number for exchange in fake.exchanges if exchange.opener == exchange.number} & numbers


def _conversations_of_messages(responder: CassetteResponder) -> Conversations:
    found = conversations(responder.cassette.turns).items()
    return {key: turns for key, turns in found if turns[0].endpoint == MESSAGES}


def _opened(responder: CassetteResponder, other_prompts: set[int]) -> set[str]:
    """The keys of the conversations that were opened with their recorded prompts."""
    served = {turn for each, turn in responder.served.items() if not turn.parent and each.number not in other_prompts}
    return {key for key, turns in _conversations_of_messages(responder).items() if not served.isdisjoint(turns)}


def _played(responder: CassetteResponder) -> set[str]:
    """The keys of the conversations that were replayed. Exchanges with other endpoints all count as replayed."""
    served = set(responder.served.values())
    found = conversations(responder.cassette.turns).items()
    return {key for key, turns in found if turns[0].other or not served.isdisjoint(turns)}


def _is_out_of_date(fake: Fake, responder: CassetteResponder) -> bool:
    """Whether `drifted` records it. A loop that breaks a rule would break it upstream too, for money."""
    excused = _MISMATCHES.union(fake.judge.rulebook.expected)
    is_broken = any(finding.failing and finding.rule not in excused for finding in fake.judge.findings)
    return not is_broken and bool(_mismatches(fake) or any(turn.is_stale for turn in responder.served.values()))


def _has_own_conversation(fake: Fake, responder: CassetteResponder, recorded: set[str]) -> bool:
    """Whether the test needs more than the conversations that other tests have just `recorded`."""
    sent = scrubbed(cassette_from(fake.exchanges, fake.name), fake.settings.scrub, fake.judge.credentials)
    if sent.turns and conversations(sent.turns).keys() <= recorded:
        return no_matching_turn.name in _mismatches(fake)
    return bool(_mismatches(fake) or fake.judge.failures) or not _played(responder) <= recorded


class RecordingSession:
    def __init__(self, config: pytest.Config) -> None:
        self._mode: str = config.getoption("messages_record")
        self._test_run = _TestRun(NEVER)
        self._summary: list[list[str]] = []
        # The tests that are to run again after all the others. `None` where no test can, as in an xdist worker.
        self._postponed: list[pytest.Item] | None = None if hasattr(config, "workerinput") else []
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
        """A fake that records, or `None` if the test is to replay. `is_optional` says that it may send nothing."""
        test_run, name = self._test_run, shown_path(item, file)
        if test_run.mode == NEVER:
            return None
        claim = test_run.claim = Claim(self._claims, file)
        test_run.is_old = test_run.mode == MISSING and (claim.original if claim.recorded else file).exists()
        users = users_of(file, item)
        if users != {item.nodeid} or claim.recorded:
            test_run.sharing = {"file": os.path.realpath(file), "name": name, "users": users and sorted(users)}
        if test_run.sharing or not test_run.is_old:
            test_run.is_replaceable = self._may_replace(file, name, breaks_shared=is_shared and bool(settings.expect))
        replays_first = test_run.mode == DRIFTED or test_run.is_old
        # What another test has just recorded may be all that this one needs.
        if replays_first or not test_run.is_replaceable or claim.recorded != test_run.tried:
            test_run.tried = claim.recorded
            claim.release()
            return None
        recording = RecordingAttempt(file, name, settings, refreshes_vcrpy=True, is_shared=bool(test_run.sharing))
        if test_run.sharing and recording.old:
            item.stash[SHARED_TIME] = recording.old.recorded_at
            if not claim.recorded:
                shutil.copyfile(file, claim.original)
        test_run.recording, test_run.is_optional, test_run.left_over = recording, is_optional, recording.left_over
        return recording.fake

    def _may_replace(self, file: Path, name: str, *, breaks_shared: bool) -> bool:
        try:
            held = replaceable(file, or_vcrpy=True)
        except FileError as error:
            reason = error.problem.partition(",")[0]
        else:
            old = held.as_cassette() if held else None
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
        while self._test_run.again is not None:
            forget_instance(item)
            reports = self._run(item, nextitem, self._test_run.again)
        if self._test_run.is_undecided and self._postponed is not None and nextitem is not None:
            forget_instance(item)
            self._postponed.append(item)
            return True
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """Runs the postponed tests, which have not been reported yet."""
        result = yield
        postponed, self._postponed = self._postponed or [], None
        for item, nextitem in zip_longest(postponed, postponed[1:]):
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=nextitem)
            if session.shouldfail:
                raise session.Failed(session.shouldfail)
        return result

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
        """Fails a test that recorded nothing fit to keep, whatever its client swallowed."""
        __tracebackhide__ = True
        try:
            yield
        except Exception as error:
            recording = self._test_run.recording
            # The test scripts faults or replies, which needs a cassette to play.
            if isinstance(error, ReplayError) and recording and recording.old and not recording.fake.exchanges:
                note = f"{recording.recorder.name} was only replayed: its test scripts faults or replies"
                self._test_run.again = _TestRun(NEVER, lines=[note])
            if recording and isinstance(error, TypeError) and SDK_HAS_NO_KEY in str(error):
                raise pytest.fail.Exception(_NEEDS_KEY, pytrace=False) from None
            raise
        recording = self._test_run.recording
        if recording and self._test_run.is_optional and not recording.fake.exchanges:
            self._test_run.settle("its test sent nothing")
        elif recording and (obstacle := recording.obstacle()):
            pytest.fail(worded(f"nothing was recorded: {obstacle}"), pytrace=False)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        test_run = self._test_run
        test_run.failed |= report.failed
        if report.when == "call":
            test_run.passed = report.passed
            if not report.skipped:
                self._review_replay(item)
        elif report.when == "teardown":
            is_clean = test_run.passed and not test_run.failed
            outcome = test_run.settle(None if is_clean else "its test did not pass")
            if outcome is not None and is_clean and not outcome.adopted:
                report.outcome, report.longrepr = "failed", worded(outcome.lines[0])
            lines = [*(outcome.lines if outcome else test_run.lines), *test_run.left_over]
            if outcome and test_run.sharing:
                lines.insert(1, f"for {item.nodeid}, whose own turns are counted here")
            _LINES.put(report, lines or None)
            _SHARING.put(report, test_run.sharing if is_clean and not report.failed else None)
        return report

    def _review_replay(self, item: pytest.Item) -> None:
        """Decides whether a test that has replayed its cassette is to run again, and record."""
        test_run, fake = self._test_run, item.stash.get(FAKE, None)
        if fake is None or not isinstance(responder := fake.responder, CassetteResponder):
            return
        if test_run.sharing:
            test_run.sharing["played"] = sorted(_played(responder))
        if test_run.is_old:
            is_due = self._is_new_to_cassette(item, fake, responder)
        elif test_run.mode != DRIFTED:
            is_due = bool(test_run.tried) and _has_own_conversation(fake, responder, test_run.tried)
        elif not (is_due := _is_out_of_date(fake, responder)):
            test_run.lines = []
        if not (is_due and test_run.is_replaceable):
            return
        if any(turn.faults or turn.scripted for turn in responder.cassette.turns):
            test_run.lines = [f"{fake.name} was only replayed: it has scripted faults or replies"]
        else:
            test_run.again = _TestRun(ALL, test_run.tried)

    def _is_new_to_cassette(self, item: pytest.Item, fake: Fake, responder: CassetteResponder) -> bool:
        """Whether a test is new to a cassette that exists, and is therefore to be recorded.

        A cassette does not name its tests, and a new prompt looks just like a reworded one. But rewording leaves a
        conversation behind that no test opens with its prompt, so a test is new only if no such one is left.
        """
        test_run, other_prompts = self._test_run, _with_other_prompts(fake)
        if not other_prompts:
            test_run.lines = []
        elif not test_run.lines:
            remedy = "`--messages-record=drifted` records it"
            test_run.lines = [f"{fake.name} was only replayed, but lacks the prompt of {item.nodeid}; {remedy}"]
        if not test_run.is_replaceable:
            return False
        held, own = _conversations_of_messages(responder), _opened(responder, other_prompts)
        claim = Claim(self._claims, Path(test_run.sharing["file"]))
        try:
            left_behind = held.keys() - claim.add_owned(own) - claim.recorded
        finally:
            claim.release()
        if own or not other_prompts:
            return False
        test_run.is_undecided = bool(left_behind)
        return not left_behind

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Drops the conversations that no test plays, which is known only once all tests of a cassette have passed."""
        if self._mode == MISSING or hasattr(session.config, "workerinput"):
            return
        passed, by_cassette = _SHARING.by_test(session.config), defaultdict(list)
        for sharing in filter(None, passed.values()):
            by_cassette[sharing["file"]].append(sharing)
        for file, tests in by_cassette.items():
            claim, name = Claim(self._claims, Path(file)), tests[0]["name"]
            claim.release()
            if not (claim.recorded and claim.original.exists()):
                continue
            played = {key for test in tests for key in test.get("played", ())}
            is_known = all(test["users"] and passed.keys() >= set(test["users"]) for test in tests)
            try:
                words = drop_replaced(Path(file), claim.original, claim.recorded, played if is_known else None)
            except ReplayError as error:
                words = f"keeps its old conversations: {error}"
            self._summary += [[f"{name} {words}"]] if words else []

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
        entries = [*self._summary, *_LINES.by_test(config).values()]
        print_entries(terminalreporter, "messages-replay recordings", entries)
