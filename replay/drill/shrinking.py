"""The smaller sequences that a failing one could be, boldest first."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, pairwise, repeat
from typing import TypeVar

from .steps import (
    CLIENT_CALLS,
    DIRECT_CALLS,
    ERRORS,
    ONE_CALL,
    TEXTS,
    WRONG_CALLS,
    End,
    Kind,
    Part,
    Step,
    Steps,
)

T = TypeVar("T")

# What each can give way to, simplest first.
_SIMPLER_KINDS: dict[Kind, tuple[Kind, ...]] = {
    **dict.fromkeys(TEXTS[1:], (Kind.TEXT,)),
    **dict.fromkeys(CLIENT_CALLS[1:], (Kind.CALL,)),
    Kind.THINKING: (Kind.TEXT,),
    Kind.REDACTED: (Kind.TEXT, Kind.THINKING),
    Kind.INVALID_INPUT: (Kind.CALL, Kind.UNKNOWN_TOOL),
    Kind.SERVER_CALL: (Kind.TEXT, Kind.THINKING),
    Kind.SERVER_FAILURE: (Kind.TEXT, Kind.THINKING, Kind.SERVER_CALL),
    Kind.OPEN_CALL: (Kind.CALL, Kind.SERVER_CALL),
    Kind.SCRIPT_CALL: (Kind.CALL, Kind.OPEN_CALL),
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
_RANKS = {each: rank for group in (Kind, End) for rank, each in enumerate(group)}


def _place_of(part: Part) -> tuple[bool, int]:
    """Where the order of parts does not matter, calls come last."""
    return part.kind in CLIENT_CALLS, _RANKS[part.kind]


def size_of(steps: Steps) -> tuple[object, ...]:
    """Fewer responses, then fewer parts, then simpler ones. The rest only makes the order total."""
    parts = [part for step in steps for part in step.parts]
    oddness = sum(_RANKS[step.end] + step.split for step in steps) + sum(_RANKS[part.kind] for part in parts)
    repeats = sum(step.repeats_a_tool for step in steps)
    order = [(_RANKS[step.end], list(map(_place_of, step.parts))) for step in steps]
    return len(steps), sum(step.is_fault for step in steps), len(parts), oddness, repeats, order


def _without_runs(items: tuple[T, ...]) -> Iterator[tuple[T, ...]]:
    """Runs of half the items, then of a quarter, down to each pair and each one."""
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
    plain = tuple(part._replace(kind=Kind.CALL) if part.kind in DIRECT_CALLS else part for part in step.parts)
    yield step._replace(parts=plain)
    yield step._replace(parts=tuple(Part(part.kind, number) for number, part in enumerate(step.parts)))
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
        kinds = chain([Kind.CALL], repeat(Kind.REPEATED_CALL))
        yield tuple(
            step._replace(parts=tuple(Part(next(kinds)) if part.kind in DIRECT_CALLS else part for part in step.parts))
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
    """`first_failing` gives the index of the first candidate that fails alike, and what was played of it."""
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


def _part_covers(part: Part, simpler: Part) -> bool:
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
