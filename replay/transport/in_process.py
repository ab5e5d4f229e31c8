"""A handler behind an HTTP client, with no socket. Works with httpx2 and with httpx, which older SDKs use."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import closing, suppress
from functools import cache
from math import ceil, fsum
from types import ModuleType
from typing import Any

from ..protocol.http import BrokenStream, Chunks, ConnectionReset, Handler, HttpReply, HttpRequest, Wait

# The base URL of in-process clients. `.invalid` never resolves, so nothing can go there by mistake.
IN_PROCESS_HOST = "messages-replay.invalid"
_NAP_SECONDS = 0.005


def _request_of(request: Any, body: bytes) -> HttpRequest:
    return HttpRequest(request.method, request.url.raw_path.decode(), dict(request.headers.items()), body)


def _naps(httpx: ModuleType, request: Any, wait: Wait) -> Iterator[float]:
    """The sleeps that make up a wait. One that the client would not sit out is its timeout, at once."""
    timeout = request.extensions.get("timeout", {}).get("read")
    times_out = timeout is not None and wait.seconds > timeout
    if wait.until is not None or not times_out:
        for _ in range(naps := ceil((seconds := timeout if times_out else wait.seconds) / _NAP_SECONDS)):
            if wait.until is not None and wait.until.is_set():
                return
            yield seconds / naps
    if times_out:
        raise httpx.ReadTimeout("The read operation timed out", request=request)


@cache
def _stream_class(httpx: ModuleType) -> Any:
    class Stream(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[misc,name-defined]
        def __init__(self, request: Any, chunks: Chunks, *, blocks: bool) -> None:
            self.request, self.chunks, self.blocks, self.closed = request, chunks, blocks, False

        def _steps(self) -> Iterator[bytes | float]:
            """Chunks, and seconds to sleep. Another thread may close the stream during a sleep."""
            try:
                for chunk in self.chunks:
                    for step in _naps(httpx, self.request, chunk) if isinstance(chunk, Wait) else [chunk]:
                        yield step
                        if self.closed:
                            raise httpx.ReadError("The stream was closed", request=self.request)
            except BrokenStream as error:
                kind = httpx.ReadError if isinstance(error, ConnectionReset) else httpx.RemoteProtocolError
                raise kind(str(error), request=self.request) from None

        def __iter__(self) -> Iterator[bytes]:
            with closing(self):
                for step in self._steps():
                    if isinstance(step, bytes):
                        yield step
                    else:
                        time.sleep(step)

        async def __aiter__(self) -> AsyncIterator[bytes]:
            steps = self._steps()
            with closing(self):
                while (
                    step := await asyncio.to_thread(next, steps, None) if self.blocks else next(steps, None)
                ) is not None:
                    if isinstance(step, bytes):
                        yield step
                    else:
                        await asyncio.sleep(step)

        def close(self) -> None:
            self.closed = True
            # It cannot be closed while another thread waits in it, and then ends by itself.
            with suppress(ValueError):
                self.chunks.close()

        async def aclose(self) -> None:
            self.close()

    return Stream


class InProcessTransport:
    """A transport for sync and async clients alike. `blocks` says that the handler waits for a network."""

    def __init__(self, httpx: ModuleType, handler: Handler, *, blocks: bool = False) -> None:
        self._httpx, self._handler, self._blocks = httpx, handler, blocks

    def handle_request(self, request: Any) -> Any:
        reply = self._handler(_request_of(request, request.read()))
        if reply.delay:
            time.sleep(fsum(_naps(self._httpx, request, Wait(reply.delay))))
        return self._response_of(request, reply)

    async def handle_async_request(self, request: Any) -> Any:
        plain = _request_of(request, await request.aread())
        reply = await asyncio.to_thread(self._handler, plain) if self._blocks else self._handle_in_the_loop(plain)
        if reply.delay:
            await asyncio.sleep(fsum(_naps(self._httpx, request, Wait(reply.delay))))
        return self._response_of(request, reply)

    def _handle_in_the_loop(self, request: HttpRequest) -> HttpReply:
        """BlockBuster fails a file's read or a late import while a loop is running, so it is shown none."""
        if "blockbuster" not in sys.modules:
            return self._handler(request)
        loop = asyncio._get_running_loop()
        asyncio._set_running_loop(None)
        try:
            return self._handler(request)
        finally:
            asyncio._set_running_loop(loop)

    def _response_of(self, request: Any, reply: HttpReply) -> Any:
        httpx, body = self._httpx, reply.body
        stream = (
            httpx.ByteStream(body)
            if isinstance(body, bytes)
            else _stream_class(httpx)(request, body, blocks=self._blocks)
        )
        if reply.status == 0:
            # Its body has no chunks, and may say how the connection ends.
            list(stream)
            raise httpx.RemoteProtocolError("Server disconnected without sending a response.", request=request)
        return httpx.Response(reply.status, headers=reply.headers, stream=stream, request=request)

    def close(self) -> None:
        """There is nothing to release."""

    async def aclose(self) -> None:
        """There is nothing to release."""
