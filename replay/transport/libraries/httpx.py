"""httpx and httpx2, and so the SDK and most frameworks. They are answered in process."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import ModuleType
from typing import Any

from ...protocol.http import GOES_UPSTREAM
from ...protocol.traffic import Envelope
from ..destination import Destination, Outgoing, destination_of
from ..environment import DUMMY_KEY
from ..patching import Patch
from . import vcrpy


class _ReachedTheNetwork(BaseException):
    """No `Exception`, so that it passes the transports that retry."""


@contextmanager
def _up_to_the_network(request: Any, destination: Destination, *, is_async: bool) -> Iterator[None]:
    """httpcore calls the `trace` extension before it connects or sends, which is below every mock and recorder."""

    def stop(event: str, details: object) -> None:
        is_leaving = event.endswith(".started") and (".connect_" in event or ".send_" in event)
        if is_leaving and not destination.lets_through():
            raise _ReachedTheNetwork

    async def stop_async(event: str, details: object) -> None:
        stop(event, details)

    extensions = request.extensions
    request.extensions = {**extensions, "trace": stop_async if is_async else stop}
    try:
        with suppress(_ReachedTheNetwork):
            yield
    finally:
        request.extensions = extensions


def outgoing(request: Any) -> Outgoing:
    return Outgoing(request.method, str(request.url), request.headers, getattr(request, "_content", None))


def _stand_in(httpx: ModuleType, client_class: Any, destination: Destination, request: Any) -> Any:
    """Sends `request` through a client that no mock has a hold on."""
    # A client that was built before the fixture set the environment may have found no key.
    if destination.supplies_key and not Envelope.of(request.headers, complete=True).has_key:
        request.headers["x-api-key"] = DUMMY_KEY
    vcrpy.count_as_played(request.method, request.url.path)
    transport = destination.server.transport(httpx)
    client = client_class(transport=transport, trust_env=False)
    # respx can replace the first of these methods for every client, and vcrpy before version 8 the second.
    client._transport_for_url = lambda url: transport
    return inspect.unwrap(client_class._send_single_request)(client, request)


class _Diverted:
    """A client whose single requests go through `send`, even where another tool has patched that step."""

    def __init__(self, client: Any, send: Callable[[Any, Any], Any]) -> None:
        self._client, self._send_single_request = client, partial(send, client)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)


def patches(httpx: ModuleType) -> Iterator[Patch]:
    """Between the client and its transport: hooks and auth still apply, and any transport is covered."""

    def send(client: Any, request: Any) -> Any:
        if request.extensions.get(GOES_UPSTREAM):
            with vcrpy.looking_away():
                return client._send_single_request(request)
        if (destination := destination_of(sent := outgoing(request))) is None:
            return client._send_single_request(request)
        if not destination.comes_first(sent):
            with _up_to_the_network(request, destination, is_async=False):
                return client._send_single_request(request)
        return _stand_in(httpx, httpx._client.Client, destination, request)

    async def send_async(client: Any, request: Any) -> Any:
        if (destination := destination_of(sent := outgoing(request))) is None:
            return await client._send_single_request(request)
        if not destination.comes_first(sent):
            with _up_to_the_network(request, destination, is_async=True):
                return await client._send_single_request(request)
        return await _stand_in(httpx, httpx._client.AsyncClient, destination, request)

    def diverting(send: Any, original: Any, client: Any, *arguments: Any, **options: Any) -> Any:
        return original(_Diverted(client, send), *arguments, **options)

    yield httpx._client.Client, "_send_handling_redirects", partial(diverting, send)
    yield httpx._client.AsyncClient, "_send_handling_redirects", partial(diverting, send_async)
