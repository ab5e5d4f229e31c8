"""Interleaved timing, and the rows in which results are printed."""

import gc
import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

OURS = "messages-replay"


class Target(NamedTuple):
    work: str
    target: str
    measured: str
    met: bool


@dataclass
class Result:
    """What one part found: its targets, and a table of the figures behind them."""

    title: str
    header: list[str]
    rows: list[list[str]]
    targets: list[Target]
    notes: list[str] = field(default_factory=list)


def interleaved(
    trials: Mapping[str, Callable[[], float]], rounds: int, fewer: Mapping[str, int] | None = None
) -> dict[str, list[float]]:
    """Each trial gives its own seconds. The order rotates, so that no trial always runs in the wake of another."""
    samples: dict[str, list[float]] = {name: [] for name in trials}
    names = list(trials)
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            if number < (fewer or {}).get(name, rounds):
                gc.collect()
                samples[name].append(trials[name]())
    return samples


def medians(samples: Mapping[str, list[float]]) -> dict[str, float]:
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def timing_table(samples: Mapping[str, list[float]], base: str) -> tuple[list[str], list[list[str]]]:
    median = medians(samples)
    rows = [
        [name, duration(median[name]), f"{median[name] / median[base]:.2f}x", duration(min(times)), str(len(times))]
        for name, times in samples.items()
    ]
    return ["", "Median", "Ratio", "Fastest", "Runs"], rows


def markdown(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
