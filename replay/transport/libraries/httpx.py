"""httpx and httpx2, and so the SDK and most frameworks. Their requests are answered in process."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import MethodType, ModuleType
from typing import Any

from ...protocol.http import GOES_UPSTREAM
from ...protocol.traffic import Envelope
from ..destination import Destination, Outgoing, destination_of
from ..environment import DUMMY_KEY
from ..lazy_server import IN_PROCESS_HOST, InProcessTransport
from ..patching import Patch, cannot_redirect, definer_of
from . import vcrpy


class _ReachedTheNetwork(BaseException):
    """Ends a request that no mock has answered. It is no `Exception`, so that it passes the transports that retry."""


@contextmanager
def _up_to_the_network(request: Any, destination: Destination, *, is_async: bool) -> Iterator[None]:
    """httpcore calls the `trace` extension before it connects or sends, which is below every mock and recorder."""
    is_first = True

    def stop(event: str, details: object) -> None:
        nonlocal is_first
        if is_first and not destination.lets_through():
            raise _ReachedTheNetwork
        is_first = False

    async def stop_async(event: str, details: object) -> None:
        stop(event, details)

    extensions = request.extensions
    request.extensions = {**extensions, "trace": stop_async if is_async else stop}
    try:
        with suppress(_ReachedTheNetwork):
            yield
    finally:
        request.extensions = extensions


def _outgoing(request: Any) -> Outgoing:
    # A body that is streamed has not been read yet.
    with suppress(RuntimeError):
        return Outgoing(request.method, str(request.url), request.headers, request.content)
    return Outgoing(request.method, str(request.url), request.headers)


class _Switch:
    """A transport that stands before a client's own, and so sees each request as auth and hooks have left it."""

    def __init__(self, httpx: ModuleType, own: Any) -> None:
        self._httpx, self._own = httpx, own

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def _ours(self, destination: Destination, request: Any) -> InProcessTransport:
        # A client that was built before the fixture set the environment may have found no key.
        if destination.supplies_key and not Envelope.of(request.headers, complete=True).has_key:
            request.headers["x-api-key"] = DUMMY_KEY
        vcrpy.count_as_played(request.method, request.url.path)
        return InProcessTransport(self._httpx, destination.server)

    def handle_request(self, request: Any) -> Any:
        if (destination := destination_of(sent := _outgoing(request))) is None:
            return self._own.handle_request(request)
        if not destination.comes_first(sent):
            with _up_to_the_network(request, destination, is_async=False):
                return self._own.handle_request(request)
        return self._ours(destination, request).handle_request(request)

    async def handle_async_request(self, request: Any) -> Any:
        if (destination := destination_of(sent := _outgoing(request))) is None:
            return await self._own.handle_async_request(request)
        if not destination.comes_first(sent):
            with _up_to_the_network(request, destination, is_async=True):
                return await self._own.handle_async_request(request)
        return await self._ours(destination, request).handle_async_request(request)


@cache
def _class_of_twins(client_class: type) -> type:
    """The SDK's HTTP client closes its transport when it is collected, which a twin must not."""
    return type(client_class.__name__, (client_class,), {"__del__": lambda twin: None})


def _is_transport(value: object) -> bool:
    return hasattr(value, "handle_request") or hasattr(value, "handle_async_request")


def _with_switches(httpx: ModuleType, client: Any) -> dict[str, Any]:
    """A client's attributes, with a switch before its transport and before those in its table of proxies and mounts."""

    def switched(value: Any) -> Any:
        if type(value) is dict and any(map(_is_transport, value.values())):
            return {key: switched(each) for key, each in value.items()}
        return _Switch(httpx, value) if _is_transport(value) and not isinstance(value, _Switch) else value

    return {name: switched(value) for name, value in vars(client).items()}


def _twin(httpx: ModuleType, client: Any, request: Any) -> Any:
    """A copy of the client that has switches, for one request. The user's client is not changed."""
    if request.url.host == IN_PROCESS_HOST:
        return client
    client_class: type = type(client)
    twin: Any = object.__new__(_class_of_twins(client_class))
    twin.__dict__ = _with_switches(httpx, client)
    if _Switch not in map(type, vars(twin).values()) and destination_of(_outgoing(request)):
        raise cannot_redirect(httpx.__name__, "its client holds no transport")
    # respx, and vcrpy before version 8, can answer in the client, above its transports.
    unstubbed = vcrpy.unstubbed_methods(twin)
    if unstubbed or "respx" in sys.modules:
        destination = destination_of(sent := _outgoing(request))
        if destination is not None and destination.comes_first(sent):
            vars(twin).update(unstubbed, _transport_for_url=lambda url: _Switch(httpx, client._transport_for_url(url)))
    return twin


def patches(httpx: ModuleType) -> Iterator[Patch]:
    def send(original: Any, client: Any, request: Any, **options: Any) -> Any:
        if request.extensions.get(GOES_UPSTREAM):
            with vcrpy.looking_away():
                return original(client, request, **options)
        return original(_twin(httpx, client, request), request, **options)

    async def send_async(original: Any, client: Any, request: Any, **options: Any) -> Any:
        return await original(_twin(httpx, client, request), request, **options)

    classes = definer_of("send", httpx.Client), definer_of("send", httpx.AsyncClient)
    # Code such as `client.send = retry(client.send)` holds the method as it was, so that client itself gets switches.
    for held in gc.get_referrers(*(getattr(each, "send", each) for each in classes)):
        if type(held) is MethodType and not isinstance(held.__self__, type):
            vars(held.__self__).update(_with_switches(httpx, held.__self__))
    yield classes[0], "send", send
    yield classes[1], "send", send_async
