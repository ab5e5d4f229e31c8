"""HTTP as plain data. A transport turns bytes into a request, and a reply back into bytes."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from threading import Event, current_thread, get_native_id, main_thread
from typing import NamedTuple

from .values import MAX_BODY_BYTES

# A request with this httpx extension is the recorder's own, on its way upstream.
GOES_UPSTREAM = "messages_replay_upstream"

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Via(Enum):
    """How a request came, which decides what the fake can see of a client that stops waiting."""

    # In process, from the main thread or a task. A timeout or a cancellation passes through the transport.
    CALL = auto()
    # In process, from another thread. Its caller can stop waiting for it unseen.
    THREAD = auto()
    # A hang-up shows a moment later. Workers take turns on the connections of a pool.
    SOCKET = auto()


class Sender(NamedTuple):
    """The thread, task or connection that a request came from. A sender makes its requests one after another."""

    via: Via = Via.SOCKET
    key: object = None

    @classmethod
    def running(cls) -> Sender:
        """The task or thread that calls this."""
        with suppress(KeyError, RuntimeError):
            if task := sys.modules["asyncio"].current_task():
                return cls(Via.CALL, task.get_name())
        return cls(Via.CALL if current_thread() is main_thread() else Via.THREAD, get_native_id())


@dataclass
class HttpRequest:
    method: str
    # The path, with its query.
    target: str
    # Names are in lower case.
    headers: dict[str, str]
    body: bytes
    # Set instead of `body` when that was too large to keep.
    oversize: int | None = None
    sender: Sender = field(default_factory=Sender)

    @property
    def decompressed(self) -> bytes:
        """The body, inflated. One that cannot be inflated stays as it is, and is then no JSON."""
        if self.headers.get("content-encoding", "").lower() not in ("gzip", "x-gzip", "deflate"):
            return self.body
        try:
            # One byte past the limit is enough to be too large.
            return zlib.decompressobj(_GZIP_OR_ZLIB).decompress(self.body, MAX_BODY_BYTES + 1)
        except zlib.error:
            return self.body


class Wait(NamedTuple):
    """A pause among the chunks of a body: nothing is sent for so long, or until the event is set."""

    seconds: float
    until: Event | None = None


Chunks = Generator[bytes | Wait, None, None]


@dataclass
class HttpReply:
    """A response for a transport to send. Status 0 sends none, and ends the connection as the body ends."""

    status: int
    headers: dict[str, str]
    # A generator is sent chunk by chunk, and closed early if the client hangs up. If it raises `BrokenStream`, the
    # connection breaks there.
    body: bytes | Chunks = b""
    delay: float = 0.0

    @contextmanager
    def delaying(self) -> Iterator[None]:
        """Surrounds a transport's wait for `delay`. An exception there is the client hanging up."""
        try:
            yield
        except BaseException:
            if not isinstance(self.body, bytes):
                self.body.close()
            raise


class BrokenStream(Exception):
    """The body cannot be finished."""


class ConnectionReset(BrokenStream):
    """The connection ends with a TCP reset."""


Handler = Callable[[HttpRequest], HttpReply]
