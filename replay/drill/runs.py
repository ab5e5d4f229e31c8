"""One run of a loop through a scenario: how it is made, how it is graded, and which failures a baseline accepts."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..checking.files import read_entries, write_entries
from ..errors import ReplayError
from ..fake.core import Fake
from ..rules.finding import Finding, Level
from ..rules.registry import Rule, Violation
from ..rules.replaying import loop_crashed, loop_timed_out
from ..settings import Settings
from ..words import TextEnum
from .allowed import AllowedTools
from .conduct import misconduct
from .ending import Ending, wrong_output
from .responder import Drill, drill_rulebook
from .scenarios import FIRST_LOOK, Scenario

# It starts the name of a sequence that exploring found, where a scenario's name would stand.
EXPLORED = "explore: "


class Grade(TextEnum):
    PASSED = "passed"
    FAILED = "failed"
    # It failed, and only as the baseline says.
    KNOWN = "known"
    NOT_APPLICABLE = "not applicable"


@dataclass(frozen=True)
class Run:
    """A finished run. Its fake has no request if the first look showed that the scenario does not apply."""

    name: str
    grade: Grade
    # The failing rules, the reason why the scenario does not apply, or how the client dealt with a fault.
    detail: str
    fake: Fake
    drill: Drill
    ending: Ending
    # The end of the command's output, where it explains the failure.
    output: str = ""

    @property
    def failures(self) -> list[Finding]:
        return self.fake.judge.failures

    @property
    def advice(self) -> list[Finding]:
        return [finding for finding in self.fake.judge.findings if not finding.failing]

    @property
    def findings(self) -> list[Finding]:
        """The findings under the run's name, without the failures that a baseline accepts."""
        new = (each for each in self.fake.judge.findings if not (each.failing and self.grade is Grade.KNOWN))
        return [replace(finding, file=self.name) for finding in new]

    @property
    def fails_every_scenario(self) -> bool:
        """Whether a first look was refused, or hung."""
        is_refused = any(finding.level is Level.REJECTED for finding in self.failures)
        return self.grade is Grade.FAILED and (is_refused or self.ending.status is None)


def error_is_fair(drill: Drill, ending: Ending) -> bool:
    """Whether the drill gave the client a reason to end with an error, or never put it to the test."""
    if ending.failed_assertion:
        return False
    if drill.dead_end or drill.obstacle or any(finding.level is Level.REJECTED for finding in drill.judge.findings):
        return True
    if drill.may_end_early:
        return drill.interrupted_after is not None or not ending.is_mistake
    last = drill.last_reply
    if last is None or not (last.step.is_fault or last.step.is_empty_answer):
        return False
    # Exploring wants to see whether the loop trips over the fault, or over what came with it.
    return not ending.is_mistake or (last.step.is_fault and not drill.scenario.is_generated)


def _wrong_ending(drill: Drill, ending: Ending, *, expect_answer: bool) -> tuple[Rule, Violation] | None:
    # After Ctrl-C, a program may well wait for its user.
    has_hung = ending.status is None and drill.interrupted_after is None
    if has_hung or (ending.status and not error_is_fair(drill, ending)):
        rule = loop_timed_out if has_hung else loop_crashed
        return rule, Violation(f"{ending.how}, after request {len(drill.exchanges)}")
    last = drill.last_reply
    if ending.status or ending.printed is None or last is None or drill.dead_end or drill.obstacle:
        return None
    final = drill.conversation[-1]
    # A loop may end on a summary of its work, and show that in place of the answer.
    ends_in_summary = any(each.number > final.number and each.opener == final.opener for each in drill.summaries)
    if drill.may_end_early or ends_in_summary or (last.step.is_fault and final is not drill.exchanges[-1]):
        return None
    return wrong_output(final, last.answer if expect_answer else None, ending)


def _reaction(drill: Drill, ending: Ending) -> str:
    if drill.dead_end:
        return f"ended by the drill, as {drill.dead_end}"
    has_fault = any(drill.replies[exchange].step.is_fault for exchange in drill.played)
    if ending.status and error_is_fair(drill, ending):
        return "gave up with an error"
    if not has_fault:
        return ""
    return "went on" if drill.exchanges[-1] is not drill.played[-1] else "stopped with no error"


def graded_run(fake: Fake, drill: Drill, ending: Ending, *, expect_answer: bool = False) -> Run:
    """Finishes the fake, and judges the way in which the loop ended."""
    fake.finish(cut_short=ending.status != 0)
    # After a broken rule, whatever else went wrong may be only a consequence.
    for rule, violation, exchange in misconduct(drill, ending):
        if not drill.judge.failures:
            drill.judge.report(rule, violation, exchange)
    wrong = None if drill.judge.failures else _wrong_ending(drill, ending, expect_answer=expect_answer)
    finding = drill.judge.report(*wrong) if wrong else None
    output = ending.output if finding and finding.failing else ""
    if failures := drill.judge.failures:
        grade, detail = Grade.FAILED, ", ".join(dict.fromkeys(finding.rule for finding in failures))
    elif drill.obstacle or not drill.played:
        grade, detail = Grade.NOT_APPLICABLE, drill.obstacle or "no request could take the scenario"
    else:
        grade, detail = Grade.PASSED, _reaction(drill, ending)
    return Run(drill.name, grade, fake.judge.mask(detail), fake, drill, ending, fake.judge.mask(output))


class NoRequest(ReplayError):
    def __init__(self, ending: Ending) -> None:
        super().__init__(
            f"{ending.how}, and no request of its reached the fake; "
            "its client must take its address from ANTHROPIC_BASE_URL"
        )
        self.ending = ending


@dataclass
class Series:
    """A loop that is taken through scenarios, one run of it for each."""

    # Runs the loop once against a fake.
    run_loop: Callable[[Fake, Drill], Ending]
    allowed: AllowedTools
    settings: Settings
    expect_answer: bool = False

    def run(self, scenario: Scenario = FIRST_LOOK, look: Drill | None = None) -> Run:
        """With the first `look`, a scenario that none of its requests could take costs no run."""
        drill = Drill(scenario, self.allowed)
        fake = Fake(drill, drill_rulebook(self.settings))
        if look:
            # The trial uses up this drill's first step.
            reason = drill.obstacle_among(look.requests)
            return (
                Run(scenario.name, Grade.NOT_APPLICABLE, reason, fake, drill, Ending(0))
                if reason
                else self.run(scenario)
            )
        ending = self.run_loop(fake, drill)
        if error := drill.bad_input or fake.verdict.error:
            raise error
        if not drill.requests and not drill.judge.failures:
            raise NoRequest(ending._replace(output=fake.judge.mask(ending.output)))
        return graded_run(fake, drill, ending, expect_answer=self.expect_answer)


@dataclass(frozen=True)
class Results:
    """All that a drill found, with scenarios or by exploring. Every output is made from this value."""

    # Graded against the baseline.
    runs: list[Run]
    # The requests of every run that counted, which in exploring are those of the first look and of shrinking too.
    requests: int
    # The failures that the baseline does not accept, and the advice.
    findings: list[Finding]
    # The baseline's entries that did not come up, as the name of a scenario or sequence and a rule.
    gone: list[tuple[str, str]]
    # False if nothing that the drill can play applied to the loop.
    was_played: bool
    # False if Ctrl-C ended it early.
    is_whole: bool

    @classmethod
    def of_scenarios(cls, runs: list[Run], baseline: Baseline) -> Results:
        requests = sum(len(run.fake.exchanges) for run in runs)
        findings = [finding for run in runs for finding in run.findings]
        was_played = any(run.grade is not Grade.NOT_APPLICABLE for run in runs)
        return cls(runs, requests, findings, baseline.gone(runs, explored=False), was_played, is_whole=True)

    @property
    def passed(self) -> bool:
        return all(run.grade is not Grade.FAILED for run in self.runs)

    def require_played(self) -> None:
        if self.is_whole and not self.was_played:
            raise ReplayError("nothing was drilled: no scenario applies to this loop")


def _keys(*runs: Run) -> set[tuple[str, str]]:
    """The runs' failures as a baseline holds them: with no request number or path, which a longer prompt changes."""
    return {(run.name, finding.rule) for run in runs for finding in run.failures}


class Baseline:
    """The known failures of a loop. With `update`, every failure counts as known, and `save` writes them down."""

    def __init__(self, file: Path | None, *, update: bool = False, force: bool = False) -> None:
        self._file, self._update = file, update
        is_new = update and file is not None and not (file.is_file() and file.stat().st_size)
        self._entries = []
        # A file that cannot be read holds the other scenarios' entries, so only `force` writes over it.
        with suppress(ReplayError) if update and force else nullcontext():
            self._entries = sorted(read_entries(file)) if file and not is_new else []
        self._known = {(name, rule) for name, rule, _ in self._entries}

    def graded(self, run: Run) -> Run:
        is_known = run.grade is Grade.FAILED and (self._update or _keys(run) <= self._known)
        return replace(run, grade=Grade.KNOWN) if is_known else run

    def gone(self, runs: list[Run], *, explored: bool) -> list[tuple[str, str]]:
        """The known failures that this drill could have shown, and did not."""
        tried, unseen = {run.name for run in runs}, sorted(self._known - _keys(*runs))
        return [(name, rule) for name, rule in unseen if (name.startswith(EXPLORED) if explored else name in tried)]

    def save(self, results: Results) -> None:
        """Writes the failures of a drill that ran to its end, and keeps what the file knows of other scenarios."""
        if self._file and self._update and results.is_whole:
            kept = [entry for entry in self._entries if entry[:2] not in results.gone]
            new = [(*key, "") for key in _keys(*results.runs) - self._known]
            write_entries([*kept, *new], self._file)
