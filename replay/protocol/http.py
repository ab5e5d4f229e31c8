"""HTTP as plain data. A transport turns bytes into a request, and a reply back into bytes."""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass

# A request with this httpx extension is the recorder's own, on its way upstream.
GOES_UPSTREAM = "messages_replay_upstream"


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


@dataclass
class HttpReply:
    """Status 0 closes the connection without a response."""

    status: int
    headers: dict[str, str]
    # A generator is sent chunk by chunk. If it raises `BrokenStream`, the connection breaks there.
    body: bytes | Generator[bytes, None, None] = b""
    delay: float = 0.0


class BrokenStream(Exception):
    """The body cannot be finished."""


Handler = Callable[[HttpRequest], HttpReply]
