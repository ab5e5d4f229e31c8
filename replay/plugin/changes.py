"""The end of a run lists how its requests differ from their cassettes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pytest

from .notes import from_each_fake, print_section

if TYPE_CHECKING:
    from ..fake.core import Fake


@from_each_fake
def _sightings(item: pytest.Item, report: pytest.TestReport, fake: Fake) -> list[list[Any]] | None:
    if report.skipped or not fake.judge.findings:
        return None
    from ..report.changes import sightings

    unexpected = (finding for finding in fake.judge.findings if finding.rule not in fake.judge.rulebook.expected)
    return [list(each) for each in sightings(unexpected, report.nodeid, in_full=item.config.get_verbosity() > 0)]


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    if seen := [sighting for of_test in _sightings.by_test(config).values() for sighting in of_test]:
        from ..report.changes import Sighting, change_rows

        rows = change_rows((Sighting(*sighting) for sighting in seen), "test")
        print_section(terminalreporter, "messages-replay: requests that differ from their cassettes", rows)
