"""Peak resident memory of one loop, each in a new process."""

import multiprocessing
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path

import contenders
from contenders import Session
from measuring import OURS, Result, Target
from recordings import our_cassette
from workload import Conversation

_SIZES = (105, 210, 420)
_JUDGED_SIZE = 420
_MOST_MEGABYTES = 100
# Each size is twice the one before, so linear growth is at most 2 and quadratic growth nears 4.
_MOST_GROWTH = 2.0


def _play_and_measure(session: Callable[[], Session], requests: int) -> float:
    conversation = Conversation.of(requests)
    with session() as client:
        conversation.verify(conversation.play(client), str(session))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def _peak_megabytes(session: Callable[[], Session], requests: int) -> float:
    # A process that this one started itself would inherit this one's peak.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        return process.submit(_play_and_measure, session, requests).result()


def _floor(requests: int) -> Session:
    return contenders.floor(contenders.encoded(Conversation.of(requests).responses))


def measure(folder: Path) -> Result:
    floor = {size: _peak_megabytes(partial(_floor, size), size) for size in _SIZES}
    ours = {size: _peak_megabytes(partial(contenders.ours, our_cassette(folder, size)), size) for size in _SIZES}
    above = {size: ours[size] - floor[size] for size in _SIZES}
    growth = max(later / earlier for earlier, later in pairwise(above.values()))
    target = Target(
        f"Memory at {_JUDGED_SIZE} requests",
        f"linear in the history; under {_MOST_MEGABYTES} MB above the floor",
        f"{above[_JUDGED_SIZE]:.0f} MB above; twice the history takes at most {growth:.2f}x that",
        above[_JUDGED_SIZE] < _MOST_MEGABYTES and growth <= _MOST_GROWTH,
    )
    peaks = {"floor": floor, f"{OURS}, in process": ours}
    rows = [[name, *(f"{peak[size]:,.0f} MB" for size in _SIZES)] for name, peak in peaks.items()]
    return Result("Peak memory", ["", *(f"{size} requests" for size in _SIZES)], rows, [target])
