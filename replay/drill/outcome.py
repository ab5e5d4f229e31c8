"""What a finished drill comes to."""

from __future__ import annotations

from dataclasses import dataclass

from ..fake.core import Fake
from ..protocol.exchange import Exchange
from ..rules.drilling import loop_crashed, loop_timed_out
from ..rules.finding import Finding, Level
from ..rules.registry import Rule, Violation
from ..words import TextEnum
from .answers import wrong_output
from .ending import Ending
from .responder import Drill


class Grade(TextEnum):
    PASSED = "passed"
    FAILED = "failed"
    # It failed, and only as the baseline says.
    KNOWN = "known"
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
    def failures(self) -> list[Finding]:
        return self.fake.judge.failures if self.fake else []

    @property
    def exchanges(self) -> list[Exchange]:
        return self.fake.exchanges if self.fake else []


def error_is_fair(drill: Drill, ending: Ending) -> bool:
    """Whether the drill gave the client a reason to end with an error, or never put it to the test."""
    if ending.failed_assertion:
        return False
    if drill.dead_end or drill.obstacle or any(finding.level is Level.REJECTED for finding in drill.judge.findings):
        return True
    last = drill.last_reply
    if last is None or not (last.step.is_fault or last.step.is_empty_answer):
        return False
    # Exploring wants to see whether the loop trips over the fault, or over what came with it.
    return not ending.is_mistake or (last.step.is_fault and not drill.scenario.is_generated)


def _wrong_ending(drill: Drill, ending: Ending, *, expect_answer: bool) -> tuple[Rule, str] | None:
    if ending.status is None or (ending.status and not error_is_fair(drill, ending)):
        rule = loop_timed_out if ending.status is None else loop_crashed
        return rule, f"{ending.how}, after request {len(drill.exchanges)}"
    last = drill.last_reply
    if ending.status or ending.printed is None or last is None or drill.dead_end or drill.obstacle:
        return None
    final = drill.conversation[-1]
    if last.step.is_fault and final is not drill.exchanges[-1]:
        return None
    return wrong_output(final, last.answer if expect_answer else "", ending)


def _conduct(drill: Drill, ending: Ending) -> str:
    if drill.dead_end:
        return f"ended by the drill, as {drill.dead_end}"
    has_fault = any(drill.replies[exchange].step.is_fault for exchange in drill.played)
    if ending.status and error_is_fair(drill, ending):
        return "gave up with an error"
    if not has_fault:
        return ""
    return "went on" if drill.exchanges[-1] is not drill.played[-1] else "stopped with no error"


def outcome_of(fake: Fake, drill: Drill, ending: Ending, *, expect_answer: bool = False) -> Outcome:
    """Finishes the fake, and judges the way in which the loop ended."""
    fake.finish(cut_short=ending.status != 0)
    # After a broken rule, a wrong ending is only a consequence.
    wrong = None if drill.judge.failures else _wrong_ending(drill, ending, expect_answer=expect_answer)
    output = ending.output if wrong and drill.judge.report(wrong[0], Violation(wrong[1])) else ""
    if failures := drill.judge.failures:
        grade, detail = Grade.FAILED, ", ".join(dict.fromkeys(finding.rule for finding in failures))
    elif drill.obstacle or not drill.played:
        grade, detail = Grade.NOT_APPLICABLE, drill.obstacle or "no request could take the scenario"
    else:
        grade, detail = Grade.PASSED, _conduct(drill, ending)
    return Outcome(drill.name, grade, fake.judge.mask(detail), fake, fake.judge.mask(output))
