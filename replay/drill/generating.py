"""Sequences of steps: generated from a seed, and shrunk once one of them fails."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, combinations, count, pairwise, product, repeat
from random import Random
from typing import TypeVar

from .steps import (
    BROKEN_STREAMS,
    CLIENT_CALLS,
    DIRECT_CALLS,
    EARLY_STOPS,
    ERRORS,
    FINISHED_CALLS,
    ODD_INPUTS,
    ONE_CALL,
    SPLIT,
    TEXTS,
    THOUGHTS,
    WRONG_CALLS,
    Act,
    End,
    Step,
    StepPart,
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
    (Act.REDACTED,),
    (Act.BLANK_TEXT, Act.AWKWARD_TEXT, Act.LONG_TEXT),
    (Act.REPEATED_CALL,),
    ODD_INPUTS,
    WRONG_CALLS,
    (*FINISHED_CALLS, Act.CITED_TEXT),
    (Act.OPEN_CALL, End.PAUSE),
    (Act.SCRIPT_CALL,),
    (End.COMPACTION,),
    (Act.HIGH_USAGE, End.TOO_LONG),
    ERRORS,
    (*EARLY_STOPS, *BROKEN_STREAMS),
    (SPLIT,),
]
_FAMILY_ODDS = 0.6


# What each kind of part can give way to, simplest first.
_SIMPLER_KINDS: dict[Act, tuple[Act, ...]] = {
    **dict.fromkeys(TEXTS[1:], (Act.TEXT,)),
    **dict.fromkeys(CLIENT_CALLS[1:], (Act.CALL,)),
    Act.THINKING: (Act.TEXT,),
    Act.REDACTED: (Act.TEXT, Act.THINKING),
    Act.INVALID_INPUT: (Act.CALL, Act.UNKNOWN_TOOL),
    Act.SERVER_CALL: (Act.TEXT, Act.THINKING),
    Act.SERVER_FAILURE: (Act.TEXT, Act.THINKING, Act.SERVER_CALL),
    Act.OPEN_CALL: (Act.CALL, Act.SERVER_CALL),
    Act.SCRIPT_CALL: (Act.CALL, Act.OPEN_CALL),
}
_SIMPLER_ENDS: dict[End, tuple[End, ...]] = {
    **dict.fromkeys(tuple(End)[1:], (End.USUAL,)),
    **dict.fromkeys(ERRORS, (End.OVERLOADED,)),
    **dict.fromkeys((End.REFUSAL, End.CUT_STREAM), (End.USUAL, End.MAX_TOKENS)),
    **dict.fromkeys(
        (End.CONTEXT_WINDOW, End.SCHEMA_FAILED, End.SERVER_TIMEOUT), (End.USUAL, End.MAX_TOKENS, End.REFUSAL)
    ),
    End.STREAM_ERROR: (End.USUAL, End.MAX_TOKENS, End.CUT_STREAM),
    End.RETRY_AFTER: (End.OVERLOADED, End.RATE_LIMITED),
}
_RANKS = {each: rank for group in (Act, End) for rank, each in enumerate(group)}


class _Draft:
    def __init__(self, random: Random, impossible: Collection[str]) -> None:
        self.random = random
        self.absent = {*impossible, *(name for each in _FAMILIES if not self.chance(_FAMILY_ODDS) for name in each)}

    def chance(self, odds: float) -> bool:
        return self.random.random() < odds

    def pick(self, weights: Mapping[T, float]) -> T | None:
        present = {choice: weight for choice, weight in weights.items() if choice not in self.absent}
        return self.random.choices(list(present), list(present.values()))[0] if present else None

    def some(self, odds: float, weights: Mapping[Act, float]) -> list[StepPart]:
        kind = self.pick(weights) if self.chance(odds) else None
        return [StepPart(kind, self.random.randrange(60))] if kind else []

    def thoughts(self, odds: float) -> list[StepPart]:
        weights = {Act.THINKING: 3, Act.REDACTED: 2}
        first = self.some(odds, weights)
        return first + self.some(0.35, weights) if first else []

    def text(self, odds: float) -> list[StepPart]:
        return self.some(odds, {Act.TEXT: 3, Act.BLANK_TEXT: 1, Act.AWKWARD_TEXT: 1, Act.LONG_TEXT: 1})

    def opening(self) -> list[StepPart]:
        """What comes before a response's calls."""
        parts = self.thoughts(0.6) + self.text(0.45)
        while search := self.some(0.3, {Act.SERVER_CALL: 3, Act.SERVER_FAILURE: 1}):
            parts += search + self.thoughts(0.3) + self.text(0.3) + self.some(0.3, {Act.CITED_TEXT: 1})
        return parts

    def calls(self) -> list[StepPart]:
        weights = {Act.CALL: 8, Act.REPEATED_CALL: 2, Act.UNKNOWN_TOOL: 1.5, Act.INVALID_INPUT: 1}
        parts: list[StepPart] = []
        for _ in range(_in_range(self.random, _CALLS)):
            between = self.thoughts(0.08) + self.text(0.15) if parts else []
            parts += between + self.some(1, weights | dict.fromkeys(ODD_INPUTS, 1.5))
        return parts

    def open_calls(self) -> list[StepPart]:
        return self.some(1, {Act.OPEN_CALL: 1}) + self.some(0.15, {Act.OPEN_CALL: 1})

    def round(self, before: Step) -> Step:
        """A response that waits for the client."""
        shapes: dict[str, float] = {
            Act.CALL: 6,
            Act.OPEN_CALL: 4,
            Act.SCRIPT_CALL: 6 if before.count_of(Act.SCRIPT_CALL) else 3,
            End.PAUSE: 2 if before.count_of(Act.OPEN_CALL) else 1e-9,
            End.COMPACTION: 1,
        }
        match self.pick(shapes):
            case Act.OPEN_CALL:
                halves = [self.open_calls(), self.calls() if self.chance(0.4) else []]
                first, second = halves[::-1] if self.chance(0.3) else halves
                return self.step(self.opening() + first + second)
            case Act.SCRIPT_CALL:
                calls = [self.some(1, {Act.SCRIPT_CALL: 1})[0] for _ in range(_in_range(self.random, _CALLS))]
                return self.step(self.opening() + calls)
            case End.PAUSE:
                return self.step([*self.thoughts(0.3), StepPart(Act.TEXT)], End.PAUSE)
            case End.COMPACTION:
                return self.step([], End.COMPACTION)
        return self.step(self.opening() + self.calls() + self.some(0.1, {Act.HIGH_USAGE: 1}))

    def errors(self, odds: float) -> list[Step]:
        """Errors of the API: at most two in a row, since the SDKs then give up."""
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
        parts = self.opening() + self.some(1, {Act.TEXT: 3, Act.AWKWARD_TEXT: 1})
        more = self.thoughts(0.15)
        return self.step([*parts, *more, StepPart(Act.TEXT)] if more else parts, end)

    def step(self, parts: list[StepPart], end: End = End.USUAL) -> Step:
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
    """A seed's endless sequences, without the `impossible` behaviours, each for up to so many `questions`."""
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


def _place_of(part: StepPart) -> tuple[bool, int]:
    """Where the order of parts does not matter, calls come last."""
    return part.kind in CLIENT_CALLS, _RANKS[part.kind]


def size_of(steps: Steps) -> tuple[object, ...]:
    """A key that orders sequences: fewer responses, then fewer parts, then simpler ones, and then any order."""
    parts = [part for step in steps for part in step.parts]
    oddness = sum(_RANKS[step.end] + step.split for step in steps) + sum(_RANKS[part.kind] for part in parts)
    repeats = sum(step.repeats_a_tool for step in steps)
    order = [(_RANKS[step.end], list(map(_place_of, step.parts))) for step in steps]
    return len(steps), sum(step.is_fault for step in steps), len(parts), oddness, repeats, order


def _without_runs(items: tuple[T, ...]) -> Iterator[tuple[T, ...]]:
    """The items without a run of half of them, then of a quarter, down to each pair and each one."""
    length = len(items)
    while length > 1:
        length = (length + 1) // 2
        for start in reversed(range(0, len(items), length if length > 2 else 1)):
            yield items[:start] + items[start + length :]


def _simpler_steps(step: Step) -> Iterator[Step]:
    if step.split:
        yield step._replace(split=False)
    yield from (step._replace(end=end) for end in _SIMPLER_ENDS.get(step.end, ()))
    for parts in [(), step.parts[-1:], *_without_runs(step.parts)]:
        yield step._replace(parts=parts)
    plain = tuple(part._replace(kind=Act.CALL) if part.kind in DIRECT_CALLS else part for part in step.parts)
    yield step._replace(parts=plain)
    yield step._replace(parts=tuple(StepPart(part.kind, number) for number, part in enumerate(step.parts)))
    for index, part in enumerate(step.parts):
        for kind in _SIMPLER_KINDS.get(part.kind, ()):
            yield step._replace(parts=(*step.parts[:index], part._replace(kind=kind), *step.parts[index + 1 :]))
    for index, (first, second) in enumerate(pairwise(step.parts)):
        if _place_of(second) < _place_of(first):
            yield step._replace(parts=(*step.parts[:index], second, first, *step.parts[index + 2 :]))


def _as_one_repeated_call(steps: Steps) -> Iterator[Steps]:
    """Two odd inputs may only matter because they are equal. A wrong call never equals a right one."""
    calls = [part.kind for step in steps for part in step.parts if part.kind in DIRECT_CALLS]
    if len({kind in WRONG_CALLS for kind in calls}) == 1:
        kinds = chain([Act.CALL], repeat(Act.REPEATED_CALL))
        yield tuple(
            step._replace(
                parts=tuple(StepPart(next(kinds)) if part.kind in DIRECT_CALLS else part for part in step.parts)
            )
            for step in steps
        )


def _whole_changes(steps: Steps) -> Iterator[Steps]:
    yield from ((), steps[-1:], steps[-2:], (ONE_CALL,) * len(steps), (ONE_CALL,) * (len(steps) - 1) + steps[-1:])
    yield from _without_runs(steps)


def _step_changes(steps: Steps) -> Iterator[Steps]:
    for index, step in enumerate(steps):
        for simpler in (ONE_CALL, *_simpler_steps(step)):
            yield (*steps[:index], simpler, *steps[index + 1 :])


def _pair_changes(steps: Steps) -> Iterator[Steps]:
    """Two responses as one, for a bug that counts calls or messages; or the other way round."""
    for index, (first, second) in enumerate(pairwise(steps)):
        before = tuple(part for part in first.parts if part.kind not in CLIENT_CALLS)
        merged = [second._replace(parts=parts + second.parts) for parts in (first.parts, before)]
        for replacement in [*([each] for each in (*merged, ONE_CALL)), [second, first]]:
            yield (*steps[:index], *replacement, *steps[index + 2 :])


def shrink(steps: Steps, first_failing: Callable[[list[Steps]], tuple[int, Steps] | None]) -> Steps:
    """The smallest failing sequence. `first_failing` gives the first candidate that fails alike: index and steps."""
    while True:
        at_start = steps
        for changes in (_whole_changes, _step_changes, _pair_changes, _as_one_repeated_call):
            # What was tried before the last success is unlikely to work now, so it waits for the next sweep.
            done = 0
            while found := first_failing([each for each in changes(steps) if size_of(each) < size_of(steps)][done:]):
                done, steps = done + found[0], found[1]
        if steps == at_start:
            return steps


def _has_in_order(whole: Iterable[T], wanted: Sequence[T], stands_for: Callable[[T, T], bool]) -> bool:
    rest = iter(whole)
    return all(any(stands_for(candidate, each) for candidate in rest) for each in wanted)


def _part_covers(part: StepPart, simpler: StepPart) -> bool:
    return simpler.kind in (part.kind, *_SIMPLER_KINDS.get(part.kind, ()))


def _step_covers(step: Step, simpler: Step) -> bool:
    return (
        (simpler.end is step.end or simpler.end in set(_SIMPLER_ENDS.get(step.end, ())) - {End.USUAL})
        and step.split >= simpler.split
        and step.repeats_a_tool >= simpler.repeats_a_tool
        and step.is_answer == simpler.is_answer
        and bool(step.parts) == bool(simpler.parts)
        and _has_in_order(step.parts, simpler.parts, _part_covers)
    )


def contains(steps: Steps, smaller: Steps) -> bool:
    """Whether shrinking could lead from `steps` to `smaller`."""
    return _has_in_order(steps, smaller, _step_covers)
