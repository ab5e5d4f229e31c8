"""`--messages-report`: one HTML page for every test that used the fake."""

from __future__ import annotations

from collections.abc import Generator
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from .keys import FAKE

if TYPE_CHECKING:
    from ..report.page import Fragment

_ATTRIBUTE = "messages_report_fragment"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("messages-replay").addoption(
        "--messages-report", metavar="FILE", help="write the conversations, findings and tokens as an HTML page"
    )


def pytest_configure(config: pytest.Config) -> None:
    if not (name := config.getoption("messages_report")):
        return
    # A test may change the working directory.
    file = config.invocation_params.dir / Path(name).expanduser()
    # With the name forgotten, the option takes the test file that follows it.
    if file.is_dir() or file.suffix == ".py":
        raise pytest.UsageError(f"--messages-report needs the name of an HTML file, and `{name}` is not one")
    config.pluginmanager.register(_Renderer())
    if not (hasattr(config, "workerinput") or config.getoption("collectonly")):
        from ..cassette.files import require_replaceable
        from ..errors import ReplayError

        try:
            require_replaceable(file)
        except ReplayError as error:
            raise pytest.UsageError(f"--messages-report: {error}") from None
        config.pluginmanager.register(_Writer(file))


def _outcome_of(report: pytest.TestReport) -> str:
    if hasattr(report, "wasxfail"):
        return "xpassed" if report.passed else "xfailed"
    return report.outcome if report.when == "call" else "error"


def _failure_of(report: pytest.TestReport) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    return "" if not report.failed else crash.message if crash else report.longreprtext


class _Renderer:
    """Runs where the test does, since a fake cannot leave its process and is dropped after its test."""

    # Outermost, to see the outcome as `xfail` leaves it.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        fake = item.stash.get(FAKE, None)
        uses_fake = fake is not None or "messages_api" in getattr(item, "fixturenames", ())
        if uses_fake and (report.when == "call" or (report.when == "setup" and report.failed)):
            from ..report.page import Section, render_section
            from ..settings import Settings

            outcome, detail = _outcome_of(report), _failure_of(report)
            if fake is None:
                section, settings = Section(item.nodeid, [], [], outcome, detail), Settings()
            else:
                section = Section.of_run(item.nodeid, fake, outcome, "" if fake.verdict.failures else detail)
                settings = fake.settings
            # From the test's name, so that a link to it holds from one run to the next.
            anchor = f"t{sha256(ascii(item.nodeid).encode()).hexdigest()[:12]}"
            # An attribute of the report reaches the controller under xdist.
            vars(report)[_ATTRIBUTE] = render_section(section, anchor, settings.prices, settings.scrub).as_json()
        return report


class _Writer:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._fragments: dict[str, Fragment] = {}
        self._summary = ""

    # First, so that plugins which log whole reports never see the fragment.
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        from ..report.page import Fragment

        if text := vars(report).pop(_ATTRIBUTE, None):
            self._fragments[report.nodeid] = Fragment.from_json(text)
        elif report.failed and (fragment := self._fragments.get(report.nodeid)) and not fragment.failed:
            self._fragments[report.nodeid] = fragment._replace(outcome="error at teardown")

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        from ..errors import ReplayError
        from ..report.page import write_fragments
        from ..words import printable

        # Workers finish in any order.
        fragments = sorted(self._fragments.values(), key=lambda fragment: (not fragment.failed, fragment.title))
        try:
            write_fragments(self._file, printable(f"pytest: {session.config.rootpath.name}"), fragments)
            self._summary = f"messages-replay report: {self._file}"
        except ReplayError as error:
            self._summary = f"messages-replay: error: {error}"
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._summary:
            terminalreporter.line(self._summary)
