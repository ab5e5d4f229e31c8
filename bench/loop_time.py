"""The time of one whole loop, from loading the recording to the verdict."""

import gc
import json
import time
from collections.abc import Callable
from functools import partial
from itertools import count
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
# A process parses a cassette, and measures each message, once however many tests use it.
AGAIN = ", cassette used before"
AIMOCK = "aimock, over loopback"
VCRPY = "vcrpy, default matching"
VCRPY_BODY = "vcrpy, body matching"
CASSETTER_TOML = "cassetter, default matching, TOML"

_MOST = {IN_PROCESS: 1.5, LOOPBACK: 2.0}
_VARIANTS = count(1)

Sessions = dict[str, Callable[[], Session]]


def _seconds(name: str, session: Callable[[], Session], conversation: Conversation) -> float:
    start = time.perf_counter()
    with session() as client:
        history = conversation.play(client)
    seconds = time.perf_counter() - start
    conversation.verify(history, name)
    return seconds


def _targets(work: str, median: dict[str, float]) -> list[Target]:
    ratios = {name: seconds / median[FLOOR] for name, seconds in median.items()}
    peers = [name for name in ratios if name != FLOOR and not name.startswith(OURS)]
    targets = []
    for name in (name for name in ratios if name.startswith(OURS)):
        way = name.removesuffix(AGAIN)
        # Only aimock is a server too.
        peer = min(peers, key=ratios.get) if way == IN_PROCESS else AIMOCK
        label, ours = f"{work}{name.removeprefix(OURS)}", ratios[name]
        targets.append(
            Target(
                label,
                f"at most {_MOST[way]}x the floor, and ahead of {'the peers run' if way == IN_PROCESS else 'aimock'}",
                f"{ours:.2f}x; {peer.partition(',')[0]} {ratios[peer]:.2f}x",
                ours <= _MOST[way] and ours < ratios[peer],
            )
        )
    return targets


def _first_use_seconds(name: str, folder: Path, requests: int) -> float:
    """With a cassette, and with calls and results, that this process has never seen."""
    variant = next(_VARIANTS)
    session = partial(contenders.ours, our_cassette(folder, requests, variant), loopback=name == LOOPBACK)
    conversation = Conversation.of(requests, variant)
    gc.collect()
    return _seconds(name, session, conversation)


def _race(folder: Path, requests: int, others: Sessions, rounds: int, fewer: dict[str, int]) -> Result:
    """The median leaves out a first round that pays for imports."""
    conversation = Conversation.of(requests)
    floor = partial(contenders.floor, contenders.encoded(conversation.responses))
    with floor() as client:
        title = f"{requests} requests, {len(json.dumps(conversation.play(client))) / 1000:,.0f} KB of history"
    with servers.running(servers.aimock(aimock_fixtures(folder, requests)), folder) as port:
        sessions = {FLOOR: floor, AIMOCK: partial(contenders.client_for, f"http://{servers.HOST}:{port}")} | others
        trials = {name: partial(_seconds, name, each, conversation) for name, each in sessions.items()}
        trials |= {name: partial(_first_use_seconds, name, folder, requests) for name in _MOST}
        samples = interleaved(trials, rounds, fewer)
    samples = dict(sorted(samples.items(), key=lambda item: (item[0] != FLOOR, not item[0].startswith(OURS), item[0])))
    return Result(title, *timing_table(samples, FLOOR), _targets(f"{requests} requests", medians(samples)))


def _replaying(recorder: Callable[..., Session], folder: Path, requests: int, suffix: str = "yaml") -> partial[Session]:
    return partial(recorder, *recorded_by(recorder, folder, requests, suffix))


def short(folder: Path) -> Result:
    vcrpy, cassetter = _replaying(contenders.vcrpy, folder, 42), _replaying(contenders.cassetter, folder, 42)
    cassette = our_cassette(folder, 42)
    others = {
        IN_PROCESS + AGAIN: partial(contenders.ours, cassette),
        LOOPBACK + AGAIN: partial(contenders.ours, cassette, loopback=True),
        VCRPY: vcrpy,
        VCRPY_BODY: partial(vcrpy, body=True),
        "cassetter, default matching": cassetter,
        "cassetter, body matching": partial(cassetter, body=True),
        CASSETTER_TOML: _replaying(contenders.cassetter, folder, 42, "toml"),
    }
    return _race(folder, 42, others, rounds=21, fewer={VCRPY_BODY: 1})


def long(folder: Path) -> Result:
    return _race(folder, 420, {}, rounds=3, fewer={})


def long_with_recorders(folder: Path) -> Result:
    """Body matching is too slow for this, and cassetter's YAML file would be past its limit."""
    recorders = {
        VCRPY: _replaying(contenders.vcrpy, folder, 420),
        CASSETTER_TOML: _replaying(contenders.cassetter, folder, 420, "toml"),
    }
    return _race(folder, 420, recorders, rounds=3, fewer=dict.fromkeys(recorders, 1))
