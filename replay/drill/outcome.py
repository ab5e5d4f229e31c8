"""What a finished drill comes to."""

from __future__ import annotations

from dataclasses import dataclass

from ..fake.core import Fake
from ..protocol.exchange import Exchange
from ..rules.finding import Finding, Level
from ..words import TextEnum
from .responder import Drill


class Grade(TextEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_APPLICABLE = "not applicable"


@dataclass(frozen=True)
class Outcome:
    scenario: str
    grade: Grade
    # The failing rules, the reason why the scenario does not apply, or how the client dealt with a fault.
    detail: str = ""
    # `None` where the first look showed that the scenario does not apply.
    fake: Fake | None = None
    # The end of the command's output, where it explains the failure.
    output: str = ""

    @property
    def findings(self) -> list[Finding]:
        return self.fake.judge.findings if self.fake else []

    @property
    def exchanges(self) -> list[Exchange]:
        return self.fake.exchanges if self.fake else []


def error_is_fair(drill: Drill) -> bool:
    """Whether the drill gave the client a reason to end with an error, or never put it to the test."""
    was_refused = any(finding.level is Level.REJECTED for finding in drill.judge.findings)
    return bool(drill.fault_struck or was_refused or drill.dead_end or drill.obstacle)


def _conduct(drill: Drill, *, ended_in_error: bool) -> str:
    if drill.dead_end:
        return f"ended by the drill, as {drill.dead_end}"
    if not drill.fault_struck:
        return ""
    if ended_in_error:
        return "gave up with an error"
    return "went on" if drill.exchanges[-1] is not drill.played[-1] else "stopped with no error"


def outcome_of(fake: Fake, drill: Drill, *, ended_in_error: bool, output: str = "") -> Outcome:
    if failures := drill.judge.failures:
        grade, detail = Grade.FAILED, ", ".join(dict.fromkeys(finding.rule for finding in failures))
    elif drill.obstacle or not drill.played:
        grade, detail = Grade.NOT_APPLICABLE, drill.obstacle or "no request could take the scenario"
    else:
        grade, detail = Grade.PASSED, _conduct(drill, ended_in_error=ended_in_error)
    return Outcome(drill.name, grade, fake.judge.mask(detail), fake, fake.judge.mask(output))
