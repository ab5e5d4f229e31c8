"""A pytest run that writes its page, with `--messages-report`."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from hashlib import sha256
from pathlib import Path

import pytest

from ..errors import ReplayError
from ..report.page import Fragment, Section, render_section, write_fragments
from ..report.text import Outcome, describe_all
from ..rules.judge import TrafficMask
from ..settings import Settings, find_settings
from .activation import own_line
from .coverage import coverage_of
from .failing import SESSION_FAILURES, worded
from .keys import FAKE
from .notes import Note, Report

_FRAGMENT, _REASON = Note[str]("fragment"), Note[str]("reason")
# It outlasts the test's fake, for an error at teardown.
_MASK: pytest.StashKey[TrafficMask] = pytest.StashKey()


def _outcome_of(reports: Sequence[Report], reason: str = "") -> Outcome:
    """How a test ended, in the word that pytest has for the first of its reports that failed, or else for the last."""
    report = next((report for report in reports if report.failed), reports[-1])
    if report.failed:
        words: dict[str | None, str] = {
            "call": "failed",
            "teardown": "error at teardown",
            "collect": "error at collection",
        }
        return Outcome(words.get(report.when, "error"), 1, reason=reason)
    if hasattr(report, "wasxfail"):
        return Outcome("xpassed" if report.passed else "xfailed", facts=report.wasxfail, reason=reason)
    return Outcome(report.outcome, reason=reason)


def _reason_of(item: pytest.Item, report: pytest.TestReport, error: BaseException | None) -> str:
    """Why a test failed and where, without the findings, which the page has already."""
    crash, fake = getattr(report.longrepr, "reprcrash", None), item.stash.get(FAKE, None)
    mask: Callable[[str], str] = item.stash.get(_MASK, None) or str
    text = crash.message if crash else report.longreprtext
    if fake and (findings := describe_all(fake.verdict.failures)) and findings in text:
        return text.partition(findings)[2].strip()
    file, line, _ = report.location
    place = own_line(item, error, mask) if error else []
    return "\n".join([mask(text), *(place or [f"  --> {file}:{(line or 0) + 1}"])])


def _settings_of(config: pytest.Config) -> Settings:
    try:
        return find_settings(config.rootpath)
    except ReplayError:
        # The tests have failed for that, and the page is to say so.
        return Settings()


def _anchor_of(test: str) -> str:
    """An anchor made from the test's name, so that a link to it holds from one run to the next."""
    return f"t{sha256(ascii(test).encode()).hexdigest()[:12]}"


class Renderer:
    """Runs where the test does, since a fake cannot leave its process and is dropped after its test."""

    # Outermost, to see the outcome as `xfail` leaves it.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if fake := item.stash.get(FAKE, None):
            item.stash[_MASK] = fake.judge.mask
        if report.failed:
            _REASON.put(report, _reason_of(item, report, call.excinfo.value if call.excinfo else None))
        if fake and (report.when == "call" or (report.when == "setup" and report.failed)):
            # A test that explores sends nothing to its own fake, which has an account of the sequences instead.
            section = Section.of_run(item.nodeid, fake, _outcome_of([report], getattr(fake, "account", "")))
            fragment = render_section(section, _anchor_of(item.nodeid), fake.settings.prices, fake.settings.scrub)
            _FRAGMENT.put(report, fragment.as_json())
        if report.when == "teardown" and _MASK in item.stash:
            del item.stash[_MASK]
        return report


class Writer:
    """Makes the page from the reports and the exit status that the terminal shows."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._fragments: dict[str, Fragment] = {}
        # For each test or module, its reports that say how it ended, each with the reason why it failed.
        self._reports: dict[str, list[tuple[Report, str]]] = {}
        self._interruptions: list[str] = []

    # First, so that plugins which log whole reports never see the fragment.
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: Report) -> None:
        if text := _FRAGMENT.take(report):
            self._fragments[report.nodeid] = Fragment.from_json(text)
        reason = _REASON.take(report)
        if text or report.failed:
            # A module that cannot be imported and a worker that died have only pytest's own words.
            reason = report.longreprtext if reason is None and report.failed else reason
            self._reports.setdefault(report.nodeid, []).append((report, reason or ""))

    pytest_collectreport = pytest_runtest_logreport

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._interruptions.append(excinfo.exconly().rpartition("Interrupted: ")[2])

    def pytest_internalerror(self, excrepr: object) -> None:
        self._interruptions.append(str(excrepr))

    def _fragment_of(self, test: str, settings: Settings) -> Fragment:
        reports = self._reports[test]
        # Under xdist, every worker reports a module that cannot be imported.
        reasons = dict.fromkeys(reason for report, reason in reports if report.failed and reason)
        outcome = _outcome_of([report for report, _ in reports], "\n\n".join(reasons))
        bare = render_section(Section(test or "the test session", outcome), _anchor_of(test), {}, settings.scrub)
        fragment = self._fragments.get(test, bare)
        return fragment._replace(outcome=bare.outcome) if outcome.status else fragment

    def _write(self, session: pytest.Session) -> None:
        config, status = session.config, int(session.exitstatus)
        settings = _settings_of(config)
        fragments = [self._fragment_of(test, settings) for test in self._reports]
        # Workers finish in any order.
        fragments.sort(key=lambda fragment: (not fragment.outcome.status, fragment.title))
        reasons = [*self._interruptions, *session.stash.get(SESSION_FAILURES, [])]
        if status and not reasons and not any(fragment.outcome.status for fragment in fragments):
            reasons.append(f"No test failed, but pytest exited with {status}. Its own output says why.")
        reasons += [] if self._fragments else ["Nothing ran against the fake."]
        terminal = config.pluginmanager.get_plugin("terminalreporter")
        counts = ", ".join(text for text, _ in terminal.build_summary_stats_line()[0]) if terminal else ""
        outcome, title = Outcome.of(status, counts, "\n".join(reasons)), f"pytest: {config.rootpath.name}"
        write_fragments(self._file, title, outcome, fragments, settings.scrub, coverage_of(config))

    # Outermost, since other plugins may still change the exit status.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        yield
        try:
            self._write(session)
        except ReplayError as error:
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR
            if terminal := session.config.pluginmanager.get_plugin("terminalreporter"):
                terminal.line(worded(f"error: {error}"), red=True)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.line(f"messages-replay report: {self._file}")
