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
VCRPY = "vcrpy, default matching"
VCRPY_BODY = "vcrpy, body matching"
CASSETTER_TOML = "cassetter, default matching, TOML"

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


def _race(folder: Path, requests: int, recorders: Sessions, rounds: int, fewer: dict[str, int]) -> Result:
    """Recording has imported every contender already, and the median leaves out a cold first round."""
    conversation, cassette = Conversation.of(requests), our_cassette(folder, requests)
    floor = partial(contenders.floor, contenders.encoded(conversation.responses))
    with floor() as client:
        work = f"{requests} requests, {len(json.dumps(conversation.play(client))) / 1000:,.0f} KB of history"
    with servers.running(servers.aimock(aimock_fixtures(folder, requests)), folder) as port:
        sessions = {
            FLOOR: floor,
            IN_PROCESS: partial(contenders.ours, cassette),
            LOOPBACK: partial(contenders.ours, cassette, loopback=True),
            AIMOCK: partial(contenders.client_for, f"http://{servers.HOST}:{port}"),
        }
        trials = {name: partial(_seconds, name, each, conversation) for name, each in (sessions | recorders).items()}
        samples = interleaved(trials, rounds, fewer)
    return Result(work, *timing_table(samples, FLOOR), _targets(work, medians(samples)))


def _replaying(recorder: Callable[..., Session], folder: Path, requests: int, suffix: str = "yaml") -> partial[Session]:
    return partial(recorder, *recorded_by(recorder, folder, requests, suffix))


def short(folder: Path) -> Result:
    vcrpy, cassetter = _replaying(contenders.vcrpy, folder, 42), _replaying(contenders.cassetter, folder, 42)
    recorders = {
        VCRPY: vcrpy,
        VCRPY_BODY: partial(vcrpy, body=True),
        "cassetter, default matching": cassetter,
        "cassetter, body matching": partial(cassetter, body=True),
        CASSETTER_TOML: _replaying(contenders.cassetter, folder, 42, "toml"),
    }
    return _race(folder, 42, recorders, rounds=15, fewer={VCRPY_BODY: 3})


def long(folder: Path) -> Result:
    recorders = {
        VCRPY: _replaying(contenders.vcrpy, folder, 420),
        CASSETTER_TOML: _replaying(contenders.cassetter, folder, 420, "toml"),
    }
    result = _race(folder, 420, recorders, rounds=3, fewer=dict.fromkeys(recorders, 1))
    result.notes.append(
        "Not run: body matching, which is too slow, and cassetter with YAML, whose file is past its limit."
    )
    return result
