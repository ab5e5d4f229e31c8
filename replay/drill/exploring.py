"""Plays generated sequences, shrinks those that fail, and tells their causes apart."""

from __future__ import annotations

import math
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from ..rules.models import prompt_too_long
from ..rules.registry import Rule
from ..rules.replaying import interrupt_ignored, loop_timed_out, loop_unbounded, request_cap
from .allowed import Choices
from .causes import RootCause, Symptom, distinct
from .generating import LONGEST, contains, sequences, shrink, size_of
from .responder import REQUESTS_PER_STEP, Drill
from .runs import EXPLORED, Baseline, Grade, Results, Run, Series
from .scenarios import ENDLESS_CALLS, INTERRUPTED_CALL, SIDE_RESPONSES, Scenario
from .steps import ENDLESS, ENDLESS_ROUNDS, LONG, PROBED, Act, StepPart, Steps, behaviours_of

_MOST_CANDIDATES = 600
_MOST_CANDIDATES_FOR_ADVICE = 40
_MOST_PURPOSES = 3
# Any loop may meet these when the model never stops.
_ENDS_OF_ENDLESS_CALLS = (loop_timed_out.name, prompt_too_long.name, request_cap.name)
# Once this many runs have shrunk failures of one sort to nothing new, the others of that sort are taken for known.
_MOST_IDLE_RUNS = 120
_MOST_QUESTIONS = 3


class SequenceTrial(NamedTuple):
    # As they were played, which can be less than was asked for.
    steps: Steps
    symptom: Symptom | None = None
    # Kept only for a failure, or for advice that no shorter sequence has shown.
    run: Run | None = None
    requests: int = 0
    # Of a run that did not fail: its advice, and the sorts of side request that it sent.
    advice: tuple[Symptom, ...] = ()
    purposes: tuple[tuple[tuple[str, str], Steps], ...] = ()


@dataclass(frozen=True)
class Discoveries(Results):
    """What one exploration found. Its runs show the causes, and several pieces of advice may share one."""

    seed: int
    sequences: int
    # A cause's run has the name of its sequence, and is graded against the baseline.
    failures: list[RootCause]
    advice: list[RootCause]
    # Sequences that ended as a correct loop may end.
    excused: list[RootCause]
    # For each behaviour, the sequences in which the loop met it, or else why it could not.
    reached: Counter[str]
    obstacles: dict[str, str]


def _obstacles(look: Drill) -> dict[str, str]:
    """The behaviours that none of the loop's requests allowed."""
    each = [Choices(exchange, look.allowed).obstacles() for exchange in look.conversation]
    return {name: why for name, why in each[0].items() if all(name in other for other in each)} if each else {}


class Exploration:
    """One search for a loop's faults, which begins with the first `look` at it.

    With an `executor`, up to `jobs` runs go on at once. Results are read in order, so they do not depend on it.
    """

    def __init__(self, series: Series, look: Run, seed: int, executor: Executor | None = None, jobs: int = 1) -> None:
        self.series, self.look, self.seed = series, look.drill, seed
        self.obstacles = _obstacles(self.look)
        self.causes: list[RootCause] = []
        # For each behaviour, the sequences in which the loop met it.
        self.reached: Counter[str] = Counter()
        self.played = 0
        self._executor, self._jobs = executor, jobs
        self._trials: dict[Steps, Future[SequenceTrial]] = {}
        # The trials whose result was looked at. How many others were started depends on `jobs`.
        self._read: set[Future[SequenceTrial]] = set()
        self._idle_runs: Counter[Symptom] = Counter()
        self._advice: dict[Symptom, RootCause] = {}
        # For each sort of side request, the shortest sequence that led to it, and its place among the sorts there.
        self._purposes: dict[tuple[str, str], tuple[Steps, int]] = {}
        if look.grade is not Grade.FAILED:
            self._note_passing(self._trial_from(look), 0)

    @property
    def failures(self) -> list[RootCause]:
        return distinct(cause for cause in self.causes if not cause.excuse)

    @property
    def runs(self) -> int:
        return len(self._trials)

    def search(self, count: int, baseline: Baseline, on_run: Callable[[], None] = lambda: None) -> Discoveries:
        """Explores and gives what was found, which after Ctrl-C is what was found so far."""
        try:
            self.explore(count, on_run)
        except KeyboardInterrupt:
            return self.discoveries(baseline, is_whole=False)
        return self.discoveries(baseline)

    def explore(self, count: int, on_run: Callable[[], None] = lambda: None) -> None:
        self._on_run = on_run
        # What follows a forced call was not seen.
        is_forced = any(exchange.params.forces_tool for exchange in self.look.conversation)
        cap = self.series.settings.max_requests
        generated = sequences(
            self.seed,
            () if is_forced else self.obstacles,
            questions=min(len(self.look.conversation) or 1, _MOST_QUESTIONS),
            longest=max(1, min(LONGEST, cap // REQUESTS_PER_STEP)) if cap else LONGEST,
        )
        for trial in self._in_order(islice(generated, count)):
            self.played += 1
            self.reached.update({name for step in trial.steps for name in behaviours_of(step)})
            self.reached.update([LONG] * (len(trial.steps) > 8))
            self._note(trial, 1)
        if self.reached:
            self._probe()

    def _probe(self) -> None:
        """Plays what no sequence holds: faults in side requests, a model that never stops, and Ctrl-C."""
        for steps, place in list(self._purposes.values())[:_MOST_PURPOSES]:
            mark = StepPart(Act.SIDE_REQUEST, place)
            for trial in self._in_order((*steps, each._replace(parts=(mark, *each.parts))) for each in SIDE_RESPONSES):
                self._note(trial)
                # A loop that trusts one unusable response trusts the others too, and each would cost a shrinking.
                if trial.symptom:
                    break
        if not self._purposes:
            self.obstacles[Act.SIDE_REQUEST] = "the loop sent none"
        if (self.series.settings.max_requests or math.inf) < REQUESTS_PER_STEP * ENDLESS_ROUNDS:
            self.obstacles[ENDLESS] = f"`max-requests` is below {REQUESTS_PER_STEP * ENDLESS_ROUNDS}"
        elif self._is_wanted(ENDLESS, loop_unbounded):
            (trial,) = self._in_order([ENDLESS_CALLS])
            self.reached.update([ENDLESS] * bool(trial.steps))
            if not (trial.symptom and (trial.symptom.is_a_stop or trial.symptom.rule in _ENDS_OF_ENDLESS_CALLS)):
                self._note(trial)
        for cause in list(self._advice.values()):
            if not cause.is_shrunk and len(cause.steps) <= LONGEST:
                self._shrink(cause, _MOST_CANDIDATES_FOR_ADVICE)
        # Last, since a loop in this process may remember that it was stopped.
        if sys.platform == "win32":  # pragma: no cover
            self.obstacles[Act.INTERRUPT] = "Windows has no such signal"
        elif self._is_wanted(Act.INTERRUPT, interrupt_ignored):
            self.obstacles[Act.INTERRUPT] = "no tool was seen to run"
            (trial,) = self._in_order([INTERRUPTED_CALL])
            self._note(trial)

    def _is_wanted(self, behaviour: str, rule: Rule) -> bool:
        """Whether to play a behaviour that really runs or stops the user's tools: not if its rule is turned off."""
        if is_off := self.look.judge.rulebook.level_of(rule) is None:
            self.obstacles[behaviour] = f"`{rule.name}` is turned off"
        return not is_off

    def _note(self, trial: SequenceTrial, count: int = 0) -> None:
        self.reached.update({str(part.kind) for step in trial.steps for part in step.parts if part.kind in PROBED})
        if trial.symptom:
            self._note_failure(trial, count)
        else:
            self._note_passing(trial, count)

    def _shows_best(self, steps: Steps, advice: Symptom) -> bool:
        """Whether these steps would show the advice better than those that are known to."""
        known = self._advice.get(advice)
        return known is None or (not known.is_shrunk and size_of(steps) < size_of(known.steps))

    def _note_passing(self, trial: SequenceTrial, count: int) -> None:
        for symptom in trial.advice:
            if trial.run and self._shows_best(trial.steps, symptom):
                seen = self._advice[symptom].count if symptom in self._advice else 0
                self._advice[symptom] = RootCause(trial.steps, symptom, trial.run, seen, symptom.is_about_size)
            self._advice[symptom].count += count
        for place, (purpose, steps) in enumerate(trial.purposes):
            if purpose not in self._purposes or size_of(steps) < size_of(self._purposes[purpose][0]):
                self._purposes[purpose] = steps, place

    def discoveries(self, baseline: Baseline, *, is_whole: bool = True) -> Discoveries:
        failures = self.failures
        failing = {cause.symptom.rule for cause in failures}
        advice = [replace(cause) for cause in self._advice.values() if cause.symptom.rule not in failing]
        for cause in (*failures, *advice):
            cause.run = baseline.graded(replace(cause.run, name=f"{EXPLORED}{cause.name}"))
        runs = [cause.run for cause in failures]
        for cause in advice:
            if all(run.name != cause.run.name for run in runs):
                runs.append(cause.run)
        findings = [finding for run in runs for finding in run.findings if finding.failing]
        return Discoveries(
            runs,
            requests=len(self.look.exchanges) + sum(trial.result().requests for trial in self._read),
            findings=findings + [replace(cause.finding, file=cause.run.name) for cause in advice],
            gone=baseline.gone(runs, explored=True) if is_whole else [],
            was_played=bool(self.reached),
            is_whole=is_whole,
            seed=self.seed,
            sequences=self.played,
            failures=failures,
            advice=advice,
            excused=[cause for cause in self.causes if cause.excuse],
            reached=self.reached,
            obstacles=self.obstacles,
        )

    def _play(self, steps: Steps) -> SequenceTrial:
        # Each hang costs a whole timeout.
        for cause in self.causes:
            if cause.is_shrunk and cause.run.ending.status is None and contains(steps, cause.steps):
                return SequenceTrial(cause.steps, cause.symptom, cause.run)
        return self._trial_from(self.series.run(Scenario("explore", steps=steps, is_generated=True)))

    def _trial_from(self, run: Run) -> SequenceTrial:
        steps, requests = run.drill.steps_played, len(run.drill.exchanges)
        if run.grade is Grade.FAILED:
            return SequenceTrial(steps, Symptom.of(run), run, requests)
        advice = tuple(dict.fromkeys(map(Symptom.of_advice, run.advice)))
        is_kept = any(self._shows_best(steps, symptom) for symptom in advice)
        return SequenceTrial(steps, None, run if is_kept else None, requests, advice, tuple(run.drill.purposes.items()))

    def trial_of(self, steps: Steps) -> Future[SequenceTrial]:
        if steps not in self._trials and self._executor:
            self._trials[steps] = self._executor.submit(self._play, steps)
        elif steps not in self._trials:
            trial = self._play(steps)
            self._trials[steps] = Future()
            self._trials[steps].set_result(trial)
        return self._trials[steps]

    def _in_order(self, many: Iterable[Steps]) -> Iterator[SequenceTrial]:
        started = map(self.trial_of, many)
        ahead = deque(islice(started, self._jobs))
        while ahead:
            trial = ahead[0].result()
            self._read.add(ahead.popleft())
            yield trial
            self._on_run()
            ahead.extend(islice(started, 1))

    def _known(self, steps: Steps, symptom: Symptom) -> RootCause | None:
        return next((cause for cause in self.causes if cause.is_shrunk and cause.explains(steps, symptom)), None)

    def _note_failure(self, trial: SequenceTrial, count: int) -> None:
        steps, symptom, run = trial.steps, trial.symptom, trial.run
        assert symptom is not None and run is not None
        known = self._known(steps, symptom)
        if not known and self._idle_runs[symptom] >= _MOST_IDLE_RUNS:
            known = next((cause for cause in self.causes if cause.symptom == symptom), None)
        if known:
            known.count += count
            return
        runs_before, found_before = len(self._read), len(self.failures)
        # It is listed at once, so that an interruption reports it as far as it was shrunk.
        self.causes.append(cause := RootCause(steps, symptom, run, count))
        others = self._shrink(cause, _MOST_CANDIDATES)
        if known := self._known(cause.steps, symptom):
            known.count += count
            self.causes.remove(cause)
        cause.is_shrunk = True
        if len(self.failures) <= found_before:
            self._idle_runs[symptom] += len(self._read) - runs_before
        for other in others:
            if all(each.symptom != other.symptom for each in self.causes):
                self._note_failure(other, 0)

    def _shrink(self, cause: RootCause, most_candidates: int) -> list[SequenceTrial]:
        """Shortens the cause's sequence, and gives the failures of other sorts that were met on the way."""
        others: list[SequenceTrial] = []
        budget = iter(range(most_candidates))
        # The step for a side request comes last, and stays as it is: a simpler one would be a less likely one.
        aside = tuple(step for step in cause.steps[-1:] if step.count_of(Act.SIDE_REQUEST))

        def own(steps: Steps) -> Steps:
            return tuple(step for step in steps if not step.count_of(Act.SIDE_REQUEST))

        def first_failing(candidates: list[Steps]) -> tuple[int, Steps] | None:
            trials = self._in_order(steps + aside for steps in candidates)
            for index, (_, trial) in enumerate(zip(budget, trials, strict=False)):
                is_alike = cause.symptom in (trial.symptom, *trial.advice)
                if is_alike and trial.run and size_of(trial.steps) < size_of(cause.steps):
                    cause.steps, cause.run = trial.steps, trial.run
                    return index, own(trial.steps)
                others.extend([trial] if trial.symptom else [])
            return None

        shrink(own(cause.steps), first_failing)
        return others
