"""A loop taken through scenarios, one run of it for each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import ReplayError
from ..fake.core import Fake
from ..rules.finding import Level
from ..settings import Settings
from .allowed import AllowedTools
from .ending import Ending
from .outcome import Grade, Outcome, outcome_of
from .responder import Drill
from .scenarios import FIRST_LOOK, Scenario


class NoRequest(ReplayError):
    def __init__(self, ending: Ending) -> None:
        super().__init__(
            f"{ending.how}, and no request of its reached the fake; "
            "its client must take its address from ANTHROPIC_BASE_URL"
        )
        self.ending = ending


class Run(NamedTuple):
    drill: Drill
    ending: Ending
    outcome: Outcome

    @property
    def fails_every_scenario(self) -> bool:
        """Said of a first look: a request was refused, or the loop hung."""
        is_refused = any(finding.level is Level.REJECTED for finding in self.outcome.failures)
        return self.outcome.grade is Grade.FAILED and (is_refused or self.ending.status is None)


@dataclass
class Series:
    # Runs the loop once against a fake.
    run_loop: Callable[[Fake], Ending]
    allowed: AllowedTools
    settings: Settings
    expect_answer: bool = False

    def run(self, scenario: Scenario = FIRST_LOOK) -> Run:
        drill = Drill(scenario, self.allowed)
        fake = drill.fake(self.settings, Fake)
        ending = self.run_loop(fake)
        if error := drill.bad_input or fake.verdict.error:
            raise error
        if not drill.requests and not drill.judge.failures:
            raise NoRequest(ending._replace(output=fake.judge.mask(ending.output)))
        return Run(drill, ending, outcome_of(fake, drill, ending, expect_answer=self.expect_answer))

    def play(self, scenario: Scenario, look: Drill) -> Outcome:
        """The first look can save a run."""
        drill = Drill(scenario, self.allowed)
        drill.fake(self.settings, Fake)
        if reason := drill.obstacle_among(look.exchanges):
            return Outcome(scenario.name, Grade.NOT_APPLICABLE, reason)
        return self.run(scenario).outcome
