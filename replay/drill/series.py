"""A command taken through the scenarios, one run of it for each."""

from __future__ import annotations

import subprocess
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from ..errors import ReplayError
from ..fake.core import Fake
from ..protocol.params import Params
from ..rules.finding import Level
from ..rules.registry import Violation
from ..rules.replaying import loop_crashed, loop_timed_out
from ..settings import Settings
from ..transport.server import Server
from .choices import AllowedTools, Choices, NotApplicable
from .outcome import Grade, Outcome, error_is_fair, outcome_of
from .process import Ending, supervise
from .responder import Drill
from .scenarios import FIRST_LOOK, Scenario


class NoRequest(ReplayError):
    def __init__(self, ending: Ending, timeout: float) -> None:
        super().__init__(
            f"the command {_how_it_ended(ending, timeout)}, and no request of its reached the fake; "
            "its client must take its address from ANTHROPIC_BASE_URL"
        )
        self.ending = ending


def _how_it_ended(ending: Ending, timeout: float) -> str:
    return f"was killed after {timeout:g} s" if ending.status is None else f"exited with {ending.status}"


@dataclass
class Series:
    # Takes the fake, its server and `Popen`'s options.
    start: Callable[..., subprocess.Popen[bytes]]
    allowed: AllowedTools
    settings: Settings
    timeout: float

    def _run(self, scenario: Scenario) -> tuple[Fake, Drill, Ending]:
        drill = Drill(scenario, self.allowed)
        fake = drill.fake(self.settings)
        with closing(Server(fake.handle)) as server:
            ending = supervise(partial(self.start, fake, server), self.timeout)
            verdict = fake.finish(cut_short=ending.status != 0)
        if error := drill.bad_input or verdict.error:
            raise error
        if not drill.requests and not drill.judge.failures:
            raise NoRequest(ending, self.timeout)
        return fake, drill, ending

    def _outcome(self, fake: Fake, drill: Drill, ending: Ending) -> Outcome:
        is_wrong = ending.status is None or (ending.status != 0 and not error_is_fair(drill))
        # After a broken rule, the command's error is only a consequence.
        if is_wrong and not drill.judge.failures:
            last = f"after request {len(drill.exchanges)}"
            violation = Violation(f"the command {_how_it_ended(ending, self.timeout)}, {last}")
            if drill.judge.report(loop_timed_out if ending.status is None else loop_crashed, violation):
                return outcome_of(fake, drill, ended_in_error=True, output=ending.output)
        return outcome_of(fake, drill, ended_in_error=ending.status != 0)

    def first_look(self) -> tuple[Drill, Outcome | None]:
        """Also gives a failure that every scenario would only repeat: a refused request, or a hang."""
        fake, drill, ending = self._run(FIRST_LOOK)
        if ending.status is None or any(finding.level is Level.REJECTED for finding in drill.judge.failures):
            outcome = self._outcome(fake, drill, ending)
            return drill, outcome if outcome.grade is Grade.FAILED else None
        return drill, None

    def play(self, scenario: Scenario, seen: list[Params]) -> Outcome:
        """`seen` are the requests of the first look, which can save a run."""
        if reason := self._ruled_out(scenario, seen):
            return Outcome(scenario.name, Grade.NOT_APPLICABLE, reason)
        return self._outcome(*self._run(scenario))

    def _ruled_out(self, scenario: Scenario, seen: list[Params]) -> str:
        # What follows a forced call was not seen.
        if any(params.forces_tool for params in seen):
            return ""
        reasons = []
        for params in dict.fromkeys(seen):
            choices = Choices(params, self.allowed, Counter())
            try:
                scenario.steps[0](choices)
            except NotApplicable as reason:
                reasons.append((choices.is_the_loop, str(reason)))
            else:
                return ""
        return max(reasons, default=(False, ""))[1]
