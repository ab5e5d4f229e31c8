"""How a response reaches the client: at once, slowly, in odd pieces, or only up to a point."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from threading import Event
from time import monotonic
from typing import Any

from ..errors import ReplayError, did_you_mean
from .blocks import type_of
from .http import BrokenStream, Chunks, ConnectionReset, Wait
from .values import Json, as_dict

# An event, and its bytes in whichever format the client reads. A response that is no stream is one frame.
Frame = tuple[Json, bytes]

_POLL_SECONDS = 0.002
# A test that forgets to release a stream must still end.
_LONGEST_HOLD = 60.0
STALL_SECONDS = 3600.0
# At most seven bytes, which end early at the first byte of a character that has several.
_PIECE = re.compile(rb"[\x00-\xbf]{0,6}.", re.DOTALL)


def _after_first(*delta_keys: str) -> Callable[[list[Frame]], int | None]:
    def position(frames: list[Frame]) -> int | None:
        deltas = (as_dict(event.get("delta")) for event, _ in frames)
        return next((index + 1 for index, delta in enumerate(deltas) if any(map(delta.get, delta_keys))), None)

    return position


def _before_the_end(frames: list[Frame]) -> int:
    return next(
        (index for index, (event, _) in enumerate(frames) if type_of(event) == "message_delta"), len(frames) - 1
    )


# How many frames the client gets before the stream stops.
_POINTS: dict[str, Callable[[list[Frame]], int | None]] = {
    "start": lambda frames: min(1, len(frames) - 1),
    "thinking": _after_first("thinking"),
    "text": _after_first("text"),
    "input": _after_first("partial_json"),
    "end": _before_the_end,
}


class Signal:
    """Something that happens once. It is true from then on, and a test can `wait()` for it, or `await` it."""

    def __init__(self, missing: str) -> None:
        self._missing, self._event = missing, Event()

    def __bool__(self) -> bool:
        return self._event.is_set()

    def wait(self, timeout: float = 10) -> None:
        __tracebackhide__ = True
        if not self._event.wait(timeout):
            raise AssertionError(self._missing)

    def __await__(self) -> Generator[Any, None, None]:
        import asyncio

        deadline = monotonic() + 10
        while not self and monotonic() < deadline:
            yield from asyncio.sleep(_POLL_SECONDS).__await__()
        self.wait(0)


class Hold:
    """A stream that stops at one point until the test releases it, or the client hangs up.

    `reached` and `hung_up` are true once that has happened. A test can `wait()` for either, or `await` it.
    """

    def __init__(self, at: str) -> None:
        if at not in _POINTS:
            hint = did_you_mean(str(at), _POINTS) or f"; the points are {', '.join(_POINTS)}"
            raise ReplayError(f"a stream cannot be held at `{at}`{hint}")
        self._at = at
        self.reached = Signal(f"no stream reached the point `{at}`")
        self.hung_up = Signal("the client did not hang up")
        self._released = Event()

    def release(self) -> None:
        """Send the rest of the stream."""
        self._released.set()

    def _position(self, frames: list[Frame]) -> int:
        """The number of frames that the client gets first. A response that lacks the point is held before its end."""
        position = _POINTS[self._at](frames)
        return _before_the_end(frames) if position is None else position


@dataclass
class Delivery:
    seconds_between_events: float = 0.0
    splits: bool = False
    holds: list[Hold] = field(default_factory=list)
    # Gives the waits that come before the first frame.
    gate: Callable[[], Iterable[Wait]] = tuple
    # What follows the last frame: `stall`, `reset`, `lost` for a connection that closes, or a proper end.
    ending: str = ""
    # The response is on its way, and the client has not been given the last of it.
    is_unfinished: bool = False
    hung_up: Event = field(default_factory=Event, compare=False)

    def chunks(self, frames: list[Frame]) -> Chunks:
        chunks = self._watched(self._chunks(frames, [(hold._position(frames), hold) for hold in self.holds]))
        # A generator that has not begun would not notice that it is closed.
        next(chunks)
        self.is_unfinished = True
        return chunks

    def _watched(self, chunks: Iterator[bytes | Wait]) -> Chunks:
        try:
            yield b""
            yield from chunks
        except GeneratorExit:
            self.hung_up.set()
            for hold in self.holds:
                hold.hung_up._event.set()
            raise

    def _chunks(self, frames: list[Frame], stops: list[tuple[int, Hold]]) -> Iterator[bytes | Wait]:
        yield from self.gate()
        for index, (_, data) in enumerate(frames):
            for position, hold in stops:
                # Before its last frame goes, since a client may hang up as soon as it has that.
                if position <= index + 1:
                    hold.reached._event.set()
                if position == index:
                    yield Wait(_LONGEST_HOLD, until=hold._released)
                    if not hold._released.is_set():
                        raise BrokenStream(f"messages-replay: the stream was held for {_LONGEST_HOLD:g} seconds")
            if index and self.seconds_between_events:
                yield Wait(self.seconds_between_events)
            self.is_unfinished = index + 1 < len(frames)
            yield from _PIECE.findall(data) if self.splits else [data]
        if self.ending == "stall":
            yield Wait(STALL_SECONDS)
        if self.ending == "reset":
            raise ConnectionReset("[Errno 104] Connection reset by peer")
        if self.ending:
            raise BrokenStream("peer closed connection without sending complete message body")
