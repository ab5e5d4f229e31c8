"""A handler that httpx2 and httpx call in process, and that gets a loopback server once another client needs one."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import closing, suppress
from functools import cache
from math import ceil, fsum
from types import ModuleType
from typing import Any, TypeVar
from weakref import WeakSet

from ..fake.core import Fake
from ..protocol.answers import MILLISECONDS_FOR_SDK
from ..protocol.http import BrokenStream, Chunks, ConnectionReset, Handler, HttpReply, HttpRequest, Sender, Wait
from .server import Server

# The base URL of in-process clients. `.invalid` never resolves, so nothing can go there by mistake.
IN_PROCESS_HOST = "messages-replay.invalid"
_NAP_SECONDS = 0.005

Result = TypeVar("Result")

_open: WeakSet[LazyServer] = WeakSet()


def _request_of(request: Any, body: bytes) -> HttpRequest:
    target, headers = request.url.raw_path.decode(), dict(request.headers.items())
    return HttpRequest(request.method, target, headers, body, sender=Sender.running())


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


@cache
def _class_of_headers_for_sdk(httpx: ModuleType) -> Any:
    class Headers(httpx.Headers):  # type: ignore[misc,name-defined]
        """Headers in which only the SDK finds a short wait. A loop that retries must see the wait it is held to."""

        def get(self, key: str, default: Any = None) -> Any:
            is_for_sdk = key == "retry-after-ms" and sys._getframe(1).f_globals["__name__"].startswith("anthropic.")
            return MILLISECONDS_FOR_SDK if is_for_sdk else super().get(key, default)

    return Headers


class _RefusedTask:
    """A task that was told to wait. A loop may retry in a new one, as `wait_for` does before Python 3.12."""

    def __init__(self) -> None:
        self._sender: Sender | None = None
        self._older: set[str] = set()

    def note(self, sender: Sender) -> None:
        self._older = {task.get_name() for task in asyncio.all_tasks()}
        # Beside the task and the one that awaits it, any other may be a worker, whose requests are its own.
        self._sender = sender if len(self._older) <= 2 else None

    def sender_for(self, running: Sender) -> Sender:
        """The sender of the next request: the refused one, if a new task has taken its place."""
        refused, self._sender = self._sender, None
        return refused if refused and running.key not in self._older else running


def in_the_loop(function: Callable[..., Result], *arguments: Any) -> Result:
    """Calls a function of ours while an event loop may be running.

    BlockBuster fails a file's read or a late import while a loop is running, so it is shown none.
    """
    if "blockbuster" not in sys.modules:
        return function(*arguments)
    loop = asyncio._get_running_loop()
    asyncio._set_running_loop(None)
    try:
        return function(*arguments)
    finally:
        asyncio._set_running_loop(loop)


class InProcessTransport:
    """A transport for sync and async clients alike."""

    def __init__(self, httpx: ModuleType, server: LazyServer) -> None:
        # A handler that forwards waits for a network, which an event loop must not.
        self._httpx, self._server, self._handler, self._blocks = httpx, server, server.handle, server.forwards

    def _to_the_server(self, transport_class: type, request: Any) -> Any:
        """A child process must reach the parent's handler, and not its own copy."""
        address = self._httpx.URL(self._server.url)
        request.url = request.url.copy_with(scheme=address.scheme, host=address.host, port=address.port)
        # Nothing will close this transport, so it keeps no connection. Plain HTTP needs no certificates loaded.
        return transport_class(limits=self._httpx.Limits(max_keepalive_connections=0), verify=False)

    def handle_request(self, request: Any) -> Any:
        if self._server.is_elsewhere:
            return self._to_the_server(self._httpx.HTTPTransport, request).handle_request(request)
        reply = self._handler(_request_of(request, request.read()))
        if reply.delay:
            with reply.delaying():
                time.sleep(fsum(_naps(self._httpx, request, Wait(reply.delay))))
        return self._response_of(request, reply)

    async def handle_async_request(self, request: Any) -> Any:
        if self._server.is_elsewhere:
            return await self._to_the_server(self._httpx.AsyncHTTPTransport, request).handle_async_request(request)
        plain = _request_of(request, await request.aread())
        plain.sender = self._server.refused_task.sender_for(plain.sender)
        reply = await asyncio.to_thread(self._handler, plain) if self._blocks else in_the_loop(self._handler, plain)
        if "retry-after" in reply.headers:
            # Under Trio there is no loop to ask.
            with suppress(RuntimeError):
                self._server.refused_task.note(plain.sender)
        if reply.delay:
            with reply.delaying():
                await asyncio.sleep(fsum(_naps(self._httpx, request, Wait(reply.delay))))
        return self._response_of(request, reply)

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
        response = httpx.Response(reply.status, headers=reply.headers, stream=stream, request=request)
        if reply.headers.get("retry-after-ms") == MILLISECONDS_FOR_SDK and not self._server.forwards:
            del response.headers["retry-after-ms"]
            response.headers = _class_of_headers_for_sdk(httpx)(response.headers)
        return response

    def close(self) -> None:
        """There is nothing to release."""

    async def aclose(self) -> None:
        """There is nothing to release."""


class LazyServer:
    def __init__(self, handle: Handler, *, forwards: bool = False, elsewhere: str | None = None) -> None:
        """`forwards` says that the handler sends requests upstream. `elsewhere` is the URL of a parent's server."""
        self.handle, self.forwards = handle, forwards
        self.refused_task = _RefusedTask()
        self._server: Server | None = None
        self._url = elsewhere
        self._starting = threading.Lock()
        self._process = None if elsewhere else os.getpid()
        _open.add(self)

    @classmethod
    def of(cls, fake: Fake) -> LazyServer:
        return cls(fake.handle, forwards=fake.forwards)

    @property
    def url(self) -> str:
        with self._starting:
            if self._url is None:
                self._server = Server(self.handle)
                self._url = self._server.url
                if self not in _open:
                    self._server.close()
            return self._url

    @property
    def is_elsewhere(self) -> bool:
        """Whether the handler that counts is in another process, of which this one is a child."""
        return os.getpid() != self._process

    def listens_at(self, origin: str) -> bool:
        return origin == self._url

    def close(self) -> None:
        _open.discard(self)
        if self._server is not None and not self.is_elsewhere:
            self._server.close()

    def close_for_good(self) -> None:
        """Close with a URL at hand, so that no later request has to start a thread to find the port closed."""
        self.url  # noqa: B018 - this starts it
        self.close()


def _start_before_fork() -> None:
    for server in list(_open):
        server.url  # noqa: B018 - this starts it


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_start_before_fork)
