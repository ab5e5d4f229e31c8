"""The end of a run lists how its requests differ from their cassettes."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from .keys import FAKE

_ATTRIBUTE = "messages_changes"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.when == "call" and FAKE in item.stash and (judge := item.stash[FAKE].judge).findings:
        from ..report.changes import sightings

        unexpected = (finding for finding in judge.findings if finding.rule not in judge.rulebook.expected)
        seen = sightings(unexpected, report.nodeid, in_full=item.config.get_verbosity() > 0)
        # An attribute of the report reaches the controller under xdist, if it holds only built-in types.
        vars(report)[_ATTRIBUTE] = [list(sighting) for sighting in seen]
    return report


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    reports = (report for outcome in ("failed", "passed") for report in terminalreporter.stats.get(outcome, ()))
    if seen := [sighting for report in reports for sighting in getattr(report, _ATTRIBUTE, ())]:
        from ..report.changes import Sighting, change_rows

        terminalreporter.section("messages-replay: requests that differ from their cassettes")
        for line in change_rows((Sighting(*sighting) for sighting in seen), "test"):
            terminalreporter.line(line)
