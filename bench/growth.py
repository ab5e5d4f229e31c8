"""Whether ten times the work takes ten times as long."""

import gc
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import growth_cases as cases
from measuring import Result, Target, duration, interleaved, medians

_MOST_GROWTH = 12


class Case(NamedTuple):
    work: str
    size: int
    # Writes what the case needs into a folder, and gives the function to be timed. That raises on a wrong result.
    prepare: Callable[[Path, int], Callable[[], None]]


CASES = [
    Case("Reworded one-shot prompts", 60, cases.reworded_prompts),
    Case("Prompts that share no word with the cassette's", 60, cases.unrelated_prompts),
    Case("One prompt under different system prompts, in reverse order", 60, cases.one_prompt),
    Case("Conversations at once, all with the same first answer", 30, cases.chats_at_once),
    Case("`when` scripts", 60, cases.when_scripts),
    Case("Turns of one thread", 60, cases.thread_turns),
    Case("Parallel calls in one response", 100, cases.parallel_calls),
    Case("Entries of one batch", 60, cases.batch_entries),
    Case("Recording: tool results that each hold a secret", 40, cases.recorded_secrets),
    Case('Recording: streamed blocks that hold `"type":"error"`', 100, cases.streamed_errors),
    Case("`cost`: rounds of 64 parallel calls", 4, cases.cost_of_rounds),
    Case("`cost`: parallel calls in each of 4 rounds", 64, cases.cost_of_parallel_calls),
    Case("`check`: turns of one conversation", 100, cases.checked_turns),
]


def _cpu_seconds(run: Callable[[], None]) -> float:
    start = time.process_time()
    run()
    return time.process_time() - start


def measure(folder: Path) -> Result:
    # Only a large run would set off a full collection, and so pay for all that the other parts have imported.
    gc.collect()
    gc.freeze()
    rows, growths = [], []
    for case in CASES:
        runs = {size: case.prepare(folder, size) for size in (case.size, case.size * 10)}
        # This pays for the imports.
        runs[case.size]()
        samples = interleaved({str(size): partial(_cpu_seconds, run) for size, run in runs.items()}, rounds=5)
        small, large = medians(samples).values()
        growths.append(large / small)
        sizes = f"{case.size:,} and {case.size * 10:,}"
        rows.append([case.work, sizes, duration(small), duration(large), f"{large / small:.1f}x"])
    gc.unfreeze()
    target = Target(
        f"Ten times the size, in {len(CASES)} cases",
        f"at most {_MOST_GROWTH}x as long",
        f"{min(growths):.1f}x to {max(growths):.1f}x",
        max(growths) <= _MOST_GROWTH,
    )
    return Result("Growth", ["What is counted", "Sizes", "Small", "Large", "Ratio"], rows, [target])
