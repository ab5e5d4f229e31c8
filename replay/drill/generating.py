"""Sequences of model behaviour, made up from a seed.

They depend on no run's result, so they can be played in parallel, and a seed repeats them exactly.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import combinations, count, product
from random import Random
from typing import TypeVar

from .steps import (
    BROKEN_STREAMS,
    EARLY_STOPS,
    ERRORS,
    FINISHED_CALLS,
    ODD_INPUTS,
    ONE_CALL,
    SPLIT,
    THOUGHTS,
    WRONG_CALLS,
    End,
    Kind,
    Part,
    Step,
    Steps,
    behaviours_of,
)

T = TypeVar("T")

LONGEST = 32
# How many rounds a sequence has, with the weight of each range. Short ones are cheap, and get furthest.
_ROUNDS = {(1, 2): 30, (3, 4): 42, (5, 8): 19, (9, 16): 6, (17, LONGEST): 3}
_CALLS = {(1, 1): 45, (2, 3): 38, (4, 6): 12, (7, 12): 5}
# Of this many drafts, the one with the most new combinations is played.
_DRAFTS = 4
# A client really waits after these, so only every 50th sequence has one.
_SLOW = (End.DROPPED, End.RETRY_AFTER)
_SLOW_EVERY = 50
# Behaviours that a sequence has all of or none of. A bug that one of them trips would otherwise hide the others.
_FAMILIES: list[tuple[str, ...]] = [
    THOUGHTS,
    (Kind.REDACTED,),
    (Kind.BLANK_TEXT, Kind.AWKWARD_TEXT, Kind.LONG_TEXT),
    (Kind.REPEATED_CALL,),
    ODD_INPUTS,
    WRONG_CALLS,
    (*FINISHED_CALLS, Kind.CITED_TEXT),
    (Kind.OPEN_CALL, End.PAUSE),
    (Kind.SCRIPT_CALL,),
    (End.COMPACTION,),
    (Kind.HIGH_USAGE, End.TOO_LONG),
    ERRORS,
    (*EARLY_STOPS, *BROKEN_STREAMS),
    (SPLIT,),
]
_FAMILY_ODDS = 0.6


class _Draft:
    def __init__(self, random: Random, impossible: Collection[str]) -> None:
        self.random = random
        self.absent = {*impossible, *(name for each in _FAMILIES if not self.chance(_FAMILY_ODDS) for name in each)}

    def chance(self, odds: float) -> bool:
        return self.random.random() < odds

    def pick(self, weights: Mapping[T, float]) -> T | None:
        present = {choice: weight for choice, weight in weights.items() if choice not in self.absent}
        return self.random.choices(list(present), list(present.values()))[0] if present else None

    def some(self, odds: float, weights: Mapping[Kind, float]) -> list[Part]:
        kind = self.pick(weights) if self.chance(odds) else None
        return [Part(kind, self.random.randrange(60))] if kind else []

    def thoughts(self, odds: float) -> list[Part]:
        weights = {Kind.THINKING: 3, Kind.REDACTED: 2}
        first = self.some(odds, weights)
        return first + self.some(0.35, weights) if first else []

    def text(self, odds: float) -> list[Part]:
        return self.some(odds, {Kind.TEXT: 3, Kind.BLANK_TEXT: 1, Kind.AWKWARD_TEXT: 1, Kind.LONG_TEXT: 1})

    def opening(self) -> list[Part]:
        """What comes before a response's calls."""
        parts = self.thoughts(0.6) + self.text(0.45)
        while search := self.some(0.3, {Kind.SERVER_CALL: 3, Kind.SERVER_FAILURE: 1}):
            parts += search + self.thoughts(0.3) + self.text(0.3) + self.some(0.3, {Kind.CITED_TEXT: 1})
        return parts

    def calls(self) -> list[Part]:
        weights = {Kind.CALL: 8, Kind.REPEATED_CALL: 2, Kind.UNKNOWN_TOOL: 1.5, Kind.INVALID_INPUT: 1}
        parts: list[Part] = []
        for _ in range(_in_range(self.random, _CALLS)):
            between = self.thoughts(0.08) + self.text(0.15) if parts else []
            parts += between + self.some(1, weights | dict.fromkeys(ODD_INPUTS, 1.5))
        return parts

    def open_calls(self) -> list[Part]:
        return self.some(1, {Kind.OPEN_CALL: 1}) + self.some(0.15, {Kind.OPEN_CALL: 1})

    def round(self, before: Step) -> Step:
        """A response that waits for the client."""
        shapes: dict[str, float] = {
            Kind.CALL: 6,
            Kind.OPEN_CALL: 4,
            Kind.SCRIPT_CALL: 6 if before.count_of(Kind.SCRIPT_CALL) else 3,
            End.PAUSE: 2 if before.count_of(Kind.OPEN_CALL) else 1e-9,
            End.COMPACTION: 1,
        }
        match self.pick(shapes):
            case Kind.OPEN_CALL:
                halves = [self.open_calls(), self.calls() if self.chance(0.4) else []]
                first, second = halves[::-1] if self.chance(0.3) else halves
                return self.step(self.opening() + first + second)
            case Kind.SCRIPT_CALL:
                calls = [self.some(1, {Kind.SCRIPT_CALL: 1})[0] for _ in range(_in_range(self.random, _CALLS))]
                return self.step(self.opening() + calls)
            case End.PAUSE:
                return self.step([*self.thoughts(0.3), Part(Kind.TEXT)], End.PAUSE)
            case End.COMPACTION:
                return self.step([], End.COMPACTION)
        return self.step(self.opening() + self.calls() + self.some(0.1, {Kind.HIGH_USAGE: 1}))

    def errors(self, odds: float) -> list[Step]:
        """At most two in a row, since the SDKs then give up."""
        weights = dict.fromkeys(ERRORS, 1.0) | {End.OVERLOADED: 3, End.TOO_LONG: 0.7, End.CONTAINER_EXPIRED: 0.3}
        ends = [self.pick(weights | dict.fromkeys(_SLOW, 20)) for _ in range(1 + self.chance(0.25))]
        return [Step(end=end) for end in ends if end] if self.chance(odds) else []

    def unfinished(self, odds: float) -> list[Step]:
        end = self.pick(dict.fromkeys((*EARLY_STOPS, *BROKEN_STREAMS), 1) | {End.MAX_TOKENS: 3})
        parts = self.opening() + (self.calls() if self.chance(0.65) else self.text(0.7))
        return [self.step(parts, end)] if end and self.chance(odds) else []

    def answer(self) -> Step:
        end = self.pick({End.USUAL: 4, End.STOP_SEQUENCE: 1}) or End.USUAL
        if self.chance(0.12):
            return self.step(self.thoughts(0.5), end)
        parts = self.opening() + self.some(1, {Kind.TEXT: 3, Kind.AWKWARD_TEXT: 1})
        more = self.thoughts(0.15)
        return self.step([*parts, *more, Part(Kind.TEXT)] if more else parts, end)

    def step(self, parts: list[Part], end: End = End.USUAL) -> Step:
        return Step(tuple(parts), end, SPLIT not in self.absent and self.chance(0.25))

    def sequence(self, rounds: int, questions: int) -> Steps:
        steps: list[Step] = []
        before = Step()
        # Most loops give up at some fault or other, so a long sequence has them less often in each round.
        calm = min(1, 4 / rounds)
        answered_at = self.random.sample(range(rounds), min(rounds, questions - 1))
        for number in range(rounds):
            steps += self.errors(0.25 * calm) + self.unfinished(0.1 * calm)
            if number in answered_at:
                steps += self.unfinished(0.4) or [self.answer()]
            steps.append(before := self.round(before) if self.chance(calm**0.5) else ONE_CALL)
        return (*steps, *self.errors(0.35), *self.unfinished(0.4), self.answer())


def _in_range(random: Random, weights: Mapping[tuple[int, int], float]) -> int:
    return random.randint(*random.choices(list(weights), list(weights.values()))[0])


def _combinations(steps: Steps) -> set[tuple[str, ...]]:
    """Pairs of behaviours: in one response, in neighbouring ones, and further apart."""
    found: set[tuple[str, ...]] = set()
    earlier: set[str] = set()
    before = ["start"]
    for step in steps:
        names = sorted(behaviours_of(step))
        found.update(combinations(names, 2), product(before, ["then"], names), product(earlier, ["later"], names))
        if step.end in (*EARLY_STOPS, *BROKEN_STREAMS):
            break
        earlier.update(before)
        before = names
    return found


def sequences(seed: int, impossible: Collection[str], *, questions: int = 1, longest: int = LONGEST) -> Iterator[Steps]:
    """Without end. `impossible` names behaviours to leave out; `questions` are asked in one conversation."""
    # This one shows the loop's limit on rounds, and what it does to a long history.
    yield (ONE_CALL,) * longest
    random = Random(seed)
    seen: Counter[tuple[str, ...]] = Counter()
    for number in count(2):
        absent = [*impossible, *(() if number % _SLOW_EVERY == 0 else _SLOW)]
        rounds = _in_range(random, _ROUNDS)
        drafts = [_Draft(random, absent).sequence(rounds, questions)[:longest] for _ in range(_DRAFTS)]
        combined = {draft: _combinations(draft) for draft in drafts}
        # Whole numbers, since a sum of floats would depend on the order of a set.
        best = max(drafts, key=lambda draft: sum(4096 >> 2 * seen[each] for each in combined[draft]))
        seen.update(combined[best])
        yield best
