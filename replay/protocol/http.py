"""HTTP as plain data. A transport turns bytes into a request, and a reply back into bytes."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Generator
from dataclasses import dataclass
from threading import Event
from typing import NamedTuple

from .values import MAX_BODY_BYTES

# A request with this httpx extension is the recorder's own, on its way upstream.
GOES_UPSTREAM = "messages_replay_upstream"

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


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
    """Among a body's chunks: nothing is sent for so long, or until the event is set."""

    seconds: float
    until: Event | None = None


Chunks = Generator[bytes | Wait, None, None]


@dataclass
class HttpReply:
    """Status 0 ends the connection without a response, in the way that the body ends."""

    status: int
    headers: dict[str, str]
    # A generator is sent chunk by chunk, and closed early if the client hangs up. If it raises `BrokenStream`, the
    # connection breaks there.
    body: bytes | Chunks = b""
    delay: float = 0.0


class BrokenStream(Exception):
    """The body cannot be finished."""


class ConnectionReset(BrokenStream):
    """The connection ends with a TCP reset."""


Handler = Callable[[HttpRequest], HttpReply]
