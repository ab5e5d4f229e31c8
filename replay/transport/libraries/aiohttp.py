"""aiohttp, and so aiobotocore. It is led to a loopback server, below every mock."""

from __future__ import annotations

from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ..destination import Outgoing, destination_of
from ..patching import Patch


def patches(aiohttp: ModuleType) -> Iterator[Patch]:
    async def connect(original: Any, connector: Any, request: Any, *arguments: Any, **options: Any) -> Any:
        destination = destination_of(Outgoing(request.method, str(request.url), request.headers))
        if destination is not None and not destination.lets_through():
            request.url, request.proxy = type(request.url)(destination.server.url).join(request.url.relative()), None
        return await original(connector, request, *arguments, **options)

    yield aiohttp.BaseConnector, "connect", connect
