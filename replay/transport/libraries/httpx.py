"""httpx and httpx2, and so the SDK and most frameworks. They are answered in process."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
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


def patches(httpx: ModuleType) -> Iterator[Patch]:
    """Between the client and its transport: hooks and auth still apply, and any transport is covered."""

    def stand_in(client_class: type, destination: Destination, request: Any) -> Any:
        # A client that was built before the fixture set the environment may have found no key.
        if destination.supplies_key and not Envelope.of(request.headers, complete=True).has_key:
            request.headers["x-api-key"] = DUMMY_KEY
        transport = destination.server.transport(httpx)
        client = client_class(transport=transport, trust_env=False)
        # respx can replace this method for every client.
        client._transport_for_url = lambda url: transport
        return client

    def send(original: Any, client: Any, request: Any) -> Any:
        if request.extensions.get(GOES_UPSTREAM):
            with vcrpy.looking_away():
                return original(client, request)
        if (destination := destination_of(outgoing(request))) is None:
            return original(client, request)
        if not destination.comes_first(outgoing(request)):
            with _up_to_the_network(request, destination, is_async=False):
                return original(client, request)
        return original(stand_in(httpx.Client, destination, request), request)

    async def send_async(original: Any, client: Any, request: Any) -> Any:
        if (destination := destination_of(outgoing(request))) is None:
            return await original(client, request)
        if not destination.comes_first(outgoing(request)):
            with _up_to_the_network(request, destination, is_async=True):
                return await original(client, request)
        return await original(stand_in(httpx.AsyncClient, destination, request), request)

    yield httpx.Client, "_send_single_request", send
    yield httpx.AsyncClient, "_send_single_request", send_async
