"""Plays generated sequences, shrinks those that fail, and tells their causes apart."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from .causes import Cause, Symptom, distinct
from .choices import Choices
from .generating import LONGEST, sequences
from .responder import Drill
from .runs import EXPLORED, Baseline, Grade, Run, Series
from .scenarios import Scenario
from .shrinking import contains, shrink, size_of
from .steps import LONG, PLAIN_ANSWER, Steps, behaviours_of

_MOST_CANDIDATES = 600
# Once this many runs have shrunk failures of one sort to nothing new, the others of that sort are taken for known.
_MOST_IDLE_RUNS = 120
_MOST_QUESTIONS = 3


class Trial(NamedTuple):
    # As they were played, which can be less than was asked for.
    steps: Steps
    symptom: Symptom | None = None
    # Only a failure's is kept.
    run: Run | None = None
    requests: int = 0


@dataclass(frozen=True)
class Discoveries:
    """All that one exploration found. Every output is made from this value."""

    seed: int
    sequences: int
    # The requests of every run that counted, those of the first look and of shrinking among them.
    requests: int
    # Each has its run under the name of its sequence, graded against the baseline.
    failures: list[Cause]
    # Sequences that ended as a correct loop may end.
    excused: list[Cause]
    # For each behaviour, the sequences in which the loop met it, or else why it could not.
    reached: Counter[str]
    obstacles: dict[str, str]
    # The baseline's entries that did not come up, as the name of a sequence and a rule.
    gone: list[tuple[str, str]]
    # False if Ctrl-C ended it early.
    is_whole: bool

    @property
    def runs(self) -> list[Run]:
        return [cause.run for cause in self.failures]

    @property
    def passed(self) -> bool:
        return all(cause.run.grade is Grade.KNOWN for cause in self.failures)


def _obstacles(look: Drill) -> dict[str, str]:
    """The behaviours that none of the loop's requests allowed."""
    each = [Choices(exchange, look.allowed).obstacles() for exchange in look.conversation]
    return {name: why for name, why in each[0].items() if all(name in other for other in each)} if each else {}


class Exploration:
    """With an `executor`, up to `jobs` runs go on at once. Results are read in order, so they do not depend on it."""

    def __init__(self, series: Series, look: Drill, seed: int, executor: Executor | None = None, jobs: int = 1) -> None:
        self.series, self.look, self.seed = series, look, seed
        self.obstacles = _obstacles(look)
        self.causes: list[Cause] = []
        # For each behaviour, the sequences in which the loop met it.
        self.reached: Counter[str] = Counter()
        self.played = 0
        self._executor, self._jobs = executor, jobs
        self._trials: dict[Steps, Future[Trial]] = {}
        # The trials whose result was looked at. How many others were started depends on `jobs`.
        self._read: set[Future[Trial]] = set()
        self._idle_runs: Counter[Symptom] = Counter()

    @property
    def failures(self) -> list[Cause]:
        return distinct(cause for cause in self.causes if not cause.excuse)

    @property
    def runs(self) -> int:
        return len(self._trials)

    def explore(self, count: int, on_run: Callable[[], None] = lambda: None) -> None:
        self._on_run = on_run
        # What follows a forced call was not seen.
        is_forced = any(exchange.params.forces_tool for exchange in self.look.conversation)
        generated = sequences(
            self.seed,
            () if is_forced else self.obstacles,
            questions=min(len(self.look.conversation) or 1, _MOST_QUESTIONS),
            longest=max(1, min(LONGEST, (self.series.settings.max_requests or LONGEST * 3) // 3)),
        )
        for trial in self._in_order(islice(generated, count)):
            self.played += 1
            self.reached.update({name for step in trial.steps for name in behaviours_of(step)})
            self.reached.update([LONG] * (len(trial.steps) > 8))
            if trial.symptom:
                self._note_failure(trial, 1)

    def discoveries(self, baseline: Baseline, *, is_whole: bool = True) -> Discoveries:
        failures = self.failures
        for cause in failures:
            cause.run = baseline.graded(replace(cause.run, name=f"{EXPLORED}{cause.name}"))
        gone = baseline.gone([cause.run for cause in failures], explored=True) if is_whole else []
        requests = len(self.look.exchanges) + sum(trial.result().requests for trial in self._read)
        excused = [cause for cause in self.causes if cause.excuse]
        return Discoveries(
            self.seed, self.played, requests, failures, excused, self.reached, self.obstacles, gone, is_whole
        )

    def _play(self, steps: Steps) -> Trial:
        # Each hang costs a whole timeout.
        for cause in self.causes:
            if cause.is_shrunk and cause.run.ending.status is None and contains(steps, cause.steps):
                return Trial(cause.steps, cause.symptom, cause.run)
        run = self.series.run(Scenario("explore", steps=steps, is_generated=True))
        played = tuple(run.drill.replies[exchange].step for exchange in run.drill.played)
        if run.grade is not Grade.FAILED:
            return Trial(played, requests=len(run.drill.exchanges))
        played = played[:-1] if played[-1:] == (PLAIN_ANSWER,) else played
        return Trial(played, Symptom.of(run), run, len(run.drill.exchanges))

    def trial_of(self, steps: Steps) -> Future[Trial]:
        if steps not in self._trials and self._executor:
            self._trials[steps] = self._executor.submit(self._play, steps)
        elif steps not in self._trials:
            trial = self._play(steps)
            self._trials[steps] = Future()
            self._trials[steps].set_result(trial)
        return self._trials[steps]

    def _in_order(self, many: Iterable[Steps]) -> Iterator[Trial]:
        started = map(self.trial_of, many)
        ahead = deque(islice(started, self._jobs))
        while ahead:
            trial = ahead[0].result()
            self._read.add(ahead.popleft())
            yield trial
            self._on_run()
            ahead.extend(islice(started, 1))

    def _known(self, steps: Steps, symptom: Symptom) -> Cause | None:
        return next((cause for cause in self.causes if cause.is_shrunk and cause.explains(steps, symptom)), None)

    def _note_failure(self, trial: Trial, count: int) -> None:
        steps, symptom, run, _ = trial
        assert symptom is not None and run is not None
        known = self._known(steps, symptom)
        if not known and self._idle_runs[symptom] >= _MOST_IDLE_RUNS:
            known = next((cause for cause in self.causes if cause.symptom == symptom), None)
        if known:
            known.count += count
            return
        runs_before, found_before = len(self._read), len(self.failures)
        # It is listed at once, so that an interruption reports it as far as it was shrunk.
        self.causes.append(cause := Cause(steps, symptom, run, count))
        others = self._shrink(cause)
        if known := self._known(cause.steps, symptom):
            known.count += count
            self.causes.remove(cause)
        cause.is_shrunk = True
        if len(self.failures) <= found_before:
            self._idle_runs[symptom] += len(self._read) - runs_before
        for other in others:
            if all(each.symptom != other.symptom for each in self.causes):
                self._note_failure(other, 0)

    def _shrink(self, cause: Cause) -> list[Trial]:
        """Gives the failures of other sorts that were met on the way."""
        others: list[Trial] = []
        budget = iter(range(_MOST_CANDIDATES))

        def first_failing(candidates: list[Steps]) -> tuple[int, Steps] | None:
            for index, (_, trial) in enumerate(zip(budget, self._in_order(candidates), strict=False)):
                if trial.symptom == cause.symptom and trial.run and size_of(trial.steps) < size_of(cause.steps):
                    cause.steps, cause.run = trial.steps, trial.run
                    return index, trial.steps
                others.extend([trial] if trial.symptom else [])
            return None

        shrink(cause.steps, first_failing)
        return others
