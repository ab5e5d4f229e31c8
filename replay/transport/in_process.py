"""A handler behind an HTTP client, with no socket. Works with httpx2 and with httpx, which older SDKs use."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Generator, Iterator
from functools import cache
from types import ModuleType
from typing import Any

from ..protocol.http import BrokenStream, Handler, HttpReply, HttpRequest

# The base URL of in-process clients. `.invalid` never resolves, so nothing can go there by mistake.
IN_PROCESS_HOST = "messages-replay.invalid"


def _request_of(request: Any, body: bytes) -> HttpRequest:
    return HttpRequest(request.method, request.url.raw_path.decode(), dict(request.headers.items()), body)


def _checked_delay(httpx: ModuleType, request: Any, reply: HttpReply) -> float:
    """A delay that the client would not sit out is its timeout, at once."""
    timeout = request.extensions.get("timeout", {}).get("read")
    if timeout is not None and reply.delay > timeout:
        raise httpx.ReadTimeout("The read operation timed out", request=request)
    return reply.delay


@cache
def _stream_class(httpx: ModuleType) -> Any:
    class Stream(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[misc,name-defined]
        def __init__(self, chunks: Generator[bytes, None, None]) -> None:
            self.chunks = chunks

        def __iter__(self) -> Iterator[bytes]:
            try:
                yield from self.chunks
            except BrokenStream as error:
                raise httpx.RemoteProtocolError(str(error)) from None

        async def __aiter__(self) -> AsyncIterator[bytes]:
            chunks = iter(self)
            while (chunk := await asyncio.to_thread(next, chunks, None)) is not None:
                yield chunk

        def close(self) -> None:
            self.chunks.close()

        async def aclose(self) -> None:
            self.close()

    return Stream


def _response_of(httpx: ModuleType, request: Any, reply: HttpReply) -> Any:
    if reply.status == 0:
        raise httpx.RemoteProtocolError("Server disconnected without sending a response.", request=request)
    stream = httpx.ByteStream(reply.body) if isinstance(reply.body, bytes) else _stream_class(httpx)(reply.body)
    return httpx.Response(reply.status, headers=reply.headers, stream=stream, request=request)


class InProcessTransport:
    """Serves as both a sync and an async transport. `blocks` says that the handler waits for a network."""

    def __init__(self, httpx: ModuleType, handler: Handler, *, blocks: bool = False) -> None:
        self._httpx, self._handler, self._blocks = httpx, handler, blocks

    def handle_request(self, request: Any) -> Any:
        reply = self._handler(_request_of(request, request.read()))
        if delay := _checked_delay(self._httpx, request, reply):
            time.sleep(delay)
        return _response_of(self._httpx, request, reply)

    async def handle_async_request(self, request: Any) -> Any:
        plain = _request_of(request, await request.aread())
        reply = await asyncio.to_thread(self._handler, plain) if self._blocks else self._handler(plain)
        if delay := _checked_delay(self._httpx, request, reply):
            await asyncio.sleep(delay)
        return _response_of(self._httpx, request, reply)

    def close(self) -> None:
        """There is nothing to release."""

    async def aclose(self) -> None:
        """There is nothing to release."""
