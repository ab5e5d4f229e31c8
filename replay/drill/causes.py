"""Why a sequence failed: what tells one cause from another, and which are no fault of the loop."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from ..rules.cache_use import cache_not_used
from ..rules.finding import Finding, Level
from .runs import Run
from .shrinking import contains, size_of
from .steps import (
    BROKEN_STREAMS,
    CLIENT_CALLS,
    EARLY_STOPS,
    ENDLESS_ROUNDS,
    LONG,
    End,
    Kind,
    Step,
    Steps,
    behaviours_of,
    name_of,
)
from .story import exchanges_around, is_cut, story_of

LIMIT = "the loop stops, which is taken for a limit of its own"
GIVES_UP = "the loop ends in an error, which counts as giving up"

# What a loop is found guilty of when it merely stops.
_STOPS = ("turns-unplayed", "pause-turn-abandoned", "loop-crashed")
# A loop may stop after this many pauses, equal rounds or calls.
_FEWEST_REPEATS = 3
_FEWEST_CALLS = 8
# A failure that needs this many responses comes from the length of the history.
_MANY_RESPONSES = 6
# Nearly every sequence has these, so sharing one says nothing.
_COMMON = {Kind.CALL, Kind.TEXT, "answer", "parallel-calls", "same-tool-twice"}
# To most loops these are one thing.
_ALIKE: dict[str, str] = {
    Kind.SCRIPT_CALL: Kind.OPEN_CALL,
    Kind.REDACTED: Kind.THINKING,
    Kind.INVALID_INPUT: Kind.UNKNOWN_TOOL,
    **dict.fromkeys((*EARLY_STOPS, *BROKEN_STREAMS), End.MAX_TOKENS),
}


class Symptom(NamedTuple):
    rule: str
    # For a crash: whether nobody meant it, the error's name, and the line that raised it.
    is_mistake: bool = False
    error: str = ""
    place: str = ""
    # For advice: its remedy, which parts the causes that share a rule.
    remedy: str = ""

    @classmethod
    def of_advice(cls, finding: Finding) -> Symptom:
        return cls(finding.rule, remedy=finding.help)

    @classmethod
    def of(cls, run: Run) -> Symptom:
        rule, ending = run.failures[0].rule, run.ending
        # A loop that trips at a pause abandons it too, but only as a consequence.
        if rule == "loop-crashed" or (rule in _STOPS and ending.is_mistake):
            return cls("loop-crashed", ending.is_mistake, ending.error_name, ending.error_place)
        return cls(rule)

    @property
    def is_about_size(self) -> bool:
        """Whether any history that is long enough shows it, so that no one sequence is its cause."""
        return bool(self.remedy) and self.rule == cache_not_used.name

    @property
    def is_a_stop(self) -> bool:
        return self.rule in _STOPS and not self.is_mistake


def _is_one_call(step: Step) -> bool:
    return name_of((step,)) == Kind.CALL


@dataclass(eq=False)
class Cause:
    """One thing that is wrong with a loop, with the shortest sequence known to show it and the run that did."""

    steps: Steps
    symptom: Symptom
    run: Run
    # How many of the generated sequences it failed.
    count: int = 0
    is_shrunk: bool = False
    # Other short sequences that seem to show the same bug.
    variants: tuple[Cause, ...] = ()
    saved: Path | None = None

    @property
    def name(self) -> str:
        return LONG if self.symptom.is_about_size and self.steps else name_of(self.steps)

    @property
    def finding(self) -> Finding:
        if self.symptom.remedy:
            return next(each for each in self.run.advice if Symptom.of_advice(each) == self.symptom)
        return self.run.failures[0]

    @property
    def story(self) -> list[str]:
        is_told = not self.symptom.is_about_size and len(self.steps) < ENDLESS_ROUNDS
        return story_of(self.finding, self.run) if is_told else []

    @property
    def excuse(self) -> str:
        """Why this is no failure, if it is none. A correct loop may have limits, and may give up at a fault."""
        if self.run.ending.failed_assertion or not self.steps:
            return ""
        *before, last = self.steps
        if self.symptom.is_mistake:
            is_bare = len(last.parts) <= 1 and len(before) <= 1 and all(map(_is_one_call, before))
            # Such a response is well formed, and holds nothing that a loop has to refuse.
            is_readable = last.end in EARLY_STOPS and not last.count_of(*CLIENT_CALLS)
            return GIVES_UP if last.is_fault and is_bare and not is_readable else ""
        is_at_a_limit = (
            sum(End.PAUSE in behaviours_of(step) for step in self.steps) >= _FEWEST_REPEATS
            or (len(self.steps) >= _FEWEST_REPEATS and name_of((last,)) == name_of((before[-1],)))
            or sum(step.count_of(*CLIENT_CALLS) for step in self.steps) >= _FEWEST_CALLS
        )
        return LIMIT if self.symptom.is_a_stop and is_at_a_limit else ""

    def explains(self, steps: Steps, symptom: Symptom) -> bool:
        """Whether a failure can be put down to this cause without shrinking it."""
        if self.excuse == LIMIT and symptom.is_a_stop:
            counts_rounds = all(map(_is_one_call, self.steps))
            return (counts_rounds and len(steps) >= len(self.steps)) or contains(steps, self.steps)
        return symptom == self.symptom and contains(steps, self.steps)

    @property
    def _traits(self) -> set[str]:
        return {_ALIKE.get(name, name) for step in self.steps for name in behaviours_of(step)} - _COMMON

    @property
    def _comes_from_length(self) -> bool:
        """Whether the history had grown or been cut. A wrong cut breaks one rule or another, by what stood there."""
        pairs = pairwise(exchanges_around(self.finding, self.run))
        is_after_a_cut = any(is_cut(*pair) for pair in pairs if pair[1].number == self.finding.request)
        return is_after_a_cut or len(self.steps) >= _MANY_RESPONSES

    def resembles(self, other: Cause) -> bool:
        if self._comes_from_length and other._comes_from_length:
            return True
        if self.symptom.is_mistake and self.symptom.place and not self.run.ending.failed_assertion:
            return self.symptom.place == other.symptom.place
        shares_a_trait, is_special_case = bool(self._traits & other._traits), contains(other.steps, self.steps)
        mine, theirs = self.finding, other.finding
        # The API names one fault in a request, and which one depends on what the response held.
        is_same_refusal = mine.level is theirs.level is Level.REJECTED and mine.request == theirs.request
        if is_same_refusal and shares_a_trait and is_special_case:
            return True
        is_alike = mine.help == theirs.help and self.symptom.error == other.symptom.error
        return is_alike and (shares_a_trait or is_special_case)


def distinct(causes: Iterable[Cause]) -> list[Cause]:
    """One cause for each group of causes that resemble one another: the smallest, with the others as its variants."""
    groups: list[list[Cause]] = []
    for cause in sorted(causes, key=lambda cause: size_of(cause.steps)):
        related = [group for group in groups if any(each.resembles(cause) for each in group)]
        first, *others = related or [[]]
        first += [*(each for group in others for each in group), cause]
        groups = [group for group in groups if group not in others] + [first] * (not related)
    return [
        replace(first, count=sum(each.count for each in (first, *rest)), variants=tuple(rest))
        for first, *rest in groups
    ]
