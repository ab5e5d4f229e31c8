"""Sends a fake the requests of clients that were built at import time, or that have a URL of their own."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, wraps
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from ..fake.core import Fake, too_late
from ..protocol.http import GOES_UPSTREAM
from ..protocol.traffic import Envelope
from .environment import DUMMY_KEY
from .in_process import IN_PROCESS_HOST, InProcessTransport
from .leftover_threads import is_left_over, watching_threads
from .sdk import key_checks
from .server import live_origins


@cache
def http_libraries() -> list[ModuleType]:
    return [importlib.import_module(name) for name in ("httpx2", "httpx") if find_spec(name)]


def _is_for_the_api(request: Any) -> bool:
    """Other traffic goes its way, and so does a request that already names a fake."""
    if "anthropic-version" not in request.headers or request.extensions.get(GOES_UPSTREAM):
        return False
    url = request.url
    return url.host != IN_PROCESS_HOST and f"{url.scheme}://{url.netloc.decode()}" not in live_origins


@contextmanager
def _replaced(owner: type, name: str, replacement: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _patches(httpx: ModuleType, fake: Fake) -> Iterator[tuple[type, str, object]]:
    """Patching `send`, and not the transport, catches the aiohttp backend and proxied clients too."""
    sync_send, async_send = httpx.Client.send, httpx.AsyncClient.send

    def stand_in(client: Any, client_class: type, request: Any) -> Any:
        # A client that was built before the fixture set the environment may have found no key.
        if not fake.forwards and not Envelope.of(request.headers, complete=True).has_key:
            request.headers["x-api-key"] = DUMMY_KEY
        # The client's own hooks, auth and timeout still apply.
        options = {"event_hooks": client.event_hooks, "auth": client.auth, "timeout": client.timeout}
        transport = InProcessTransport(httpx, too_late if is_left_over() else fake.handle, blocks=fake.forwards)
        return client_class(transport=transport, trust_env=False, **options)

    @wraps(sync_send)
    def send(client: Any, request: Any, **options: Any) -> Any:
        return sync_send(
            stand_in(client, httpx.Client, request) if _is_for_the_api(request) else client, request, **options
        )

    @wraps(async_send)
    async def send_async(client: Any, request: Any, **options: Any) -> Any:
        client = stand_in(client, httpx.AsyncClient, request) if _is_for_the_api(request) else client
        return await async_send(client, request, **options)

    yield httpx.Client, "send", send
    yield httpx.AsyncClient, "send", send_async


@contextmanager
def redirected(fake: Fake) -> Iterator[None]:
    patches = [patch for httpx in http_libraries() for patch in _patches(httpx, fake)]
    with watching_threads(), ExitStack() as stack:
        for owner, name, replacement in [*patches, *(() if fake.forwards else key_checks())]:
            stack.enter_context(_replaced(owner, name, replacement))
        yield
