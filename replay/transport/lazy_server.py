"""A handler that is called in process, and gets a loopback server once a client needs one."""

from __future__ import annotations

import os
import threading
from types import ModuleType
from typing import Any
from weakref import WeakSet

from ..fake.core import Fake
from ..protocol.http import Handler
from .in_process import InProcessTransport
from .server import Server

_open: WeakSet[LazyServer] = WeakSet()


class LazyServer:
    def __init__(self, handle: Handler, *, forwards: bool = False, elsewhere: str | None = None) -> None:
        """`forwards` says that the handler sends requests upstream. `elsewhere` is the URL of a parent's server."""
        self.handle, self.forwards = handle, forwards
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
        """A child process has at most a copy of the handler, and must use the server for its requests to count."""
        return os.getpid() != self._process

    def listens_at(self, origin: str) -> bool:
        return origin == self._url

    def transport(self, httpx: ModuleType) -> InProcessTransport:
        return _Transport(httpx, self)

    def close(self) -> None:
        _open.discard(self)
        if self._server is not None and not self.is_elsewhere:
            self._server.close()

    def close_for_good(self) -> None:
        """Close with a URL at hand, so that no later request has to start a thread to find the port closed."""
        self.url  # noqa: B018 - this starts it
        self.close()


class _Transport(InProcessTransport):
    """The in-process transport, which in a child process goes by the parent's server."""

    def __init__(self, httpx: ModuleType, server: LazyServer) -> None:
        super().__init__(httpx, server.handle, blocks=server.forwards)
        self._server = server

    def _to_the_server(self, transport_class: type, request: Any) -> Any:
        address = self._httpx.URL(self._server.url)
        request.url = request.url.copy_with(scheme=address.scheme, host=address.host, port=address.port)
        # Nothing will close this transport, so it keeps no connection. Plain HTTP needs no certificates loaded.
        return transport_class(limits=self._httpx.Limits(max_keepalive_connections=0), verify=False)

    def handle_request(self, request: Any) -> Any:
        if self._server.is_elsewhere:
            return self._to_the_server(self._httpx.HTTPTransport, request).handle_request(request)
        return super().handle_request(request)

    async def handle_async_request(self, request: Any) -> Any:
        if self._server.is_elsewhere:
            return await self._to_the_server(self._httpx.AsyncHTTPTransport, request).handle_async_request(request)
        return await super().handle_async_request(request)


def _start_before_fork() -> None:
    for server in list(_open):
        server.url  # noqa: B018 - this starts it


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_start_before_fork)
