"""Explores the buggy loops of tests/drill, with the drill's generator and shrinker and with Hypothesis's.

    python scripts/measure_exploring.py [--seed S] [--hypothesis] [LOOP ...]

Hypothesis gets plain strategies for the same steps. A run of the loop is the cost, and equal sequences count once
for both.
"""

from __future__ import annotations

import argparse
import os
import sys
from contextlib import suppress
from pathlib import Path

import hypothesis
from hypothesis import strategies as st

from replay.drill.exploring import Exploration
from replay.drill.generating import LONGEST
from replay.drill.steps import PROBED, Act, End, Step, StepPart, Steps

SEQUENCES = 200


def with_the_drill(exploration: Exploration) -> list[Steps]:
    exploration.explore(SEQUENCES)
    return [cause.steps for cause in exploration.failures]


def sequences(impossible: dict[str, str]) -> st.SearchStrategy[list[Step]]:
    """Most parts are calls and most responses end as usual, or few sequences would get past their first round."""
    kinds = [Act.CALL] * 6 + [kind for kind in Act if kind not in (*impossible, *PROBED)]
    ends = [End.USUAL] * 20 + [end for end in End if end not in impossible]
    parts = st.lists(st.builds(StepPart, st.sampled_from(kinds), st.integers(0, 2)), max_size=14).map(tuple)
    return st.lists(st.builds(Step, parts, st.sampled_from(ends), st.just(False)), max_size=LONGEST)


def with_hypothesis(exploration: Exploration) -> list[Steps]:
    failing: list[Steps] = []

    @hypothesis.seed(exploration.seed)
    @hypothesis.settings(
        max_examples=SEQUENCES,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(sequences(exploration.obstacles))
    def survives(steps: list[Step]) -> None:
        trial = exploration.trial_of(tuple(steps)).result()
        if trial.symptom:
            failing.append(trial.steps)
            raise AssertionError

    with suppress(AssertionError):
        survives()
    return failing[-1:]


def main() -> None:
    for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
        del os.environ[name]
    tests = Path(__file__).parent.parent / "tests"
    sys.path[:0] = [str(tests), str(tests / "drill")]
    from test_explore import BUGS, series_of

    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--hypothesis", action="store_true")
    parser.add_argument("loops", nargs="*")
    options = parser.parse_args()
    for loop, (_, fewest) in BUGS.items():
        if not options.loops or loop.__name__ in options.loops:
            series = series_of(loop)
            exploration = Exploration(series, series.run(), options.seed)
            found = (with_hypothesis if options.hypothesis else with_the_drill)(exploration)
            sizes = [(len(steps), sum(len(step.parts) for step in steps)) for steps in found]
            print(f"{loop.__name__}: {exploration.runs} runs, (responses, parts) {sizes}, fewest responses {fewest}")


if __name__ == "__main__":
    main()
