"""The time of one whole loop, from loading the recording to the verdict."""

import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import contenders
import servers
from contenders import Session
from measuring import OURS, Result, Target, interleaved, medians, timing_table
from recordings import aimock_fixtures, our_cassette, recorded_by
from workload import Conversation

FLOOR = "floor"
IN_PROCESS = f"{OURS}, in process"
LOOPBACK = f"{OURS}, over loopback"
AIMOCK = "aimock, over loopback"
VCRPY_BODY = "vcrpy, body matching"

_MOST_IN_PROCESS = 1.5
_MOST_OVER_LOOPBACK = 2.3

Sessions = dict[str, Callable[[], Session]]


def _seconds(name: str, session: Callable[[], Session], conversation: Conversation) -> float:
    start = time.perf_counter()
    with session() as client:
        history = conversation.play(client)
    seconds = time.perf_counter() - start
    conversation.verify(history, name)
    return seconds


def _targets(work: str, median: dict[str, float]) -> list[Target]:
    in_process, loopback, aimock = (median[name] / median[FLOOR] for name in (IN_PROCESS, LOOPBACK, AIMOCK))
    return [
        Target(
            f"{work}, in process",
            f"at most {_MOST_IN_PROCESS}x the floor",
            f"{in_process:.2f}x",
            in_process <= _MOST_IN_PROCESS,
        ),
        Target(
            f"{work}, over loopback",
            f"at most {_MOST_OVER_LOOPBACK}x the floor, and ahead of aimock",
            f"{loopback:.2f}x; aimock {aimock:.2f}x",
            loopback <= _MOST_OVER_LOOPBACK and loopback < aimock,
        ),
    ]


def _race(folder: Path, requests: int, recorders: Sessions, rounds: int) -> Result:
    conversation, cassette = Conversation.of(requests), our_cassette(folder, requests)
    with servers.running(servers.aimock(aimock_fixtures(folder, requests)), folder) as port:
        sessions = {
            FLOOR: partial(contenders.floor, contenders.encoded(conversation.responses)),
            IN_PROCESS: partial(contenders.ours, cassette),
            LOOPBACK: partial(contenders.ours, cassette, loopback=True),
            AIMOCK: partial(contenders.client_for, f"http://{servers.HOST}:{port}"),
        }
        trials = {name: partial(_seconds, name, each, conversation) for name, each in (sessions | recorders).items()}
        # Imports, the SDK's models and Node's compiler. Recording has warmed the recorders already.
        interleaved({name: trials[name] for name in sessions}, rounds=1)
        samples = interleaved(trials, rounds, fewer={VCRPY_BODY: 3})
    with sessions[FLOOR]() as client:
        work = f"{requests} requests, {len(json.dumps(conversation.play(client))) / 1000:,.0f} KB of history"
    return Result(work, *timing_table(samples, FLOOR), _targets(work, medians(samples)))


def short(folder: Path) -> Result:
    vcrpy = partial(contenders.vcrpy, *recorded_by(contenders.vcrpy, folder, 42))
    cassetter = partial(contenders.cassetter, *recorded_by(contenders.cassetter, folder, 42))
    recorders = {
        "vcrpy, default matching": vcrpy,
        VCRPY_BODY: partial(vcrpy, body=True),
        "cassetter, default matching": cassetter,
        "cassetter, body matching": partial(cassetter, body=True),
        "cassetter, default matching, TOML": partial(
            contenders.cassetter, *recorded_by(contenders.cassetter, folder, 42, "toml")
        ),
    }
    return _race(folder, 42, recorders, rounds=21)


def long(folder: Path) -> Result:
    recorders = {"vcrpy, default matching": partial(contenders.vcrpy, *recorded_by(contenders.vcrpy, folder, 420))}
    return _race(folder, 420, recorders, rounds=3)
