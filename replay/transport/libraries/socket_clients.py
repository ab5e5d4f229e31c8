"""The clients that are led to a loopback server: `http.client`, urllib, urllib3, aiohttp, and what is built on them."""

from __future__ import annotations

import http.client
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from ..destination import Outgoing, destination_of
from ..patching import Patch
from ..sockets import connect_to
from .vcrpy import count_as_played, without_stub


def _connections_to(url: str, connection_class: Any) -> type:
    def connect(connection: Any) -> None:
        connection.sock = connect_to(url, connection.timeout)

    return type("LoopbackConnection", (without_stub(connection_class),), {"connect": connect, "is_redirected": True})


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def outgoing(method: str, url: str, headers: Mapping[Any, Any], body: object = None) -> Outgoing:
    return Outgoing(method, url, {_text(name).lower(): _text(value) for name, value in headers.items()}, body)


def _whole_url(scheme: str, authority: str, target: str) -> str:
    """The target of a request to a proxy is a whole URL already."""
    return f"{scheme}://{authority}{target}" if target.startswith("/") else target


def http_client_patches(_: ModuleType) -> Iterator[Patch]:
    """`endheaders` is the last step before the network, below every mock."""

    def endheaders(original: Any, connection: Any, *arguments: Any, **options: Any) -> None:
        if connection._buffer and not getattr(connection, "is_redirected", False):
            first, *lines = map(_text, connection._buffer)
            method, target, *_ = first.split(" ")
            headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
            scheme = "https" if connection.default_port == http.client.HTTPS_PORT else "http"
            url = _whole_url(scheme, headers.get("host", connection.host), target)
            body = arguments[0] if arguments else None
            destination = destination_of(Outgoing(method, url, headers, body))
            if destination is not None and not destination.lets_through():
                if connection.sock is not None:
                    connection.sock.close()
                connection.sock = connect_to(destination.server.url, connection.timeout)
        original(connection, *arguments, **options)

    yield without_stub(http.client.HTTPConnection), "endheaders", endheaders


def urllib_patches(urllib_request: ModuleType) -> Iterator[Patch]:
    def do_open(original: Any, handler: Any, connection_class: Any, sent: Any, **options: Any) -> Any:
        request = outgoing(sent.get_method(), sent.full_url, dict(sent.header_items()), sent.data)
        if (destination := destination_of(request)) is None or not destination.comes_first(request):
            return original(handler, connection_class, sent, **options)
        count_as_played(request.method, request.path)
        return original(handler, _connections_to(destination.server.url, http.client.HTTPConnection), sent)

    yield urllib_request.AbstractHTTPHandler, "do_open", do_open


def urllib3_patches(urllib3: ModuleType) -> Iterator[Patch]:
    """`urlopen` is above vcrpy, and before urllib3 connects, which for HTTPS it does ahead of the request."""

    def urlopen(
        original: Any,
        pool: Any,
        method: str,
        url: str,
        body: Any = None,
        headers: Any = None,
        *more: Any,
        **options: Any,
    ) -> Any:
        whole = _whole_url(pool.scheme, f"{pool.host}:{pool.port or pool.ConnectionCls.default_port}", url)
        request = outgoing(method, whole, pool.headers if headers is None else headers, body)
        destination = None if hasattr(pool.ConnectionCls, "is_redirected") else destination_of(request)
        is_stubbed = without_stub(pool.ConnectionCls) is not pool.ConnectionCls
        if destination is None or (is_stubbed and not destination.comes_first(request)):
            return original(pool, method, url, body, headers, *more, **options)
        count_as_played(method, request.path)
        target = urlsplit(whole)._replace(scheme="", netloc="").geturl()
        same = {"timeout": pool.timeout, "retries": pool.retries, "headers": pool.headers}
        with urllib3.HTTPConnectionPool(pool.host, pool.port, **same) as stand_in:
            stand_in.ConnectionCls = _connections_to(destination.server.url, urllib3.connection.HTTPConnection)
            return original(stand_in, method, target, body, headers, *more, **options)

    yield urllib3.HTTPConnectionPool, "urlopen", urlopen


def aiohttp_patches(aiohttp: ModuleType) -> Iterator[Patch]:
    """`connect` is below every mock."""

    async def connect(original: Any, connector: Any, request: Any, *arguments: Any, **options: Any) -> Any:
        destination = destination_of(Outgoing(request.method, str(request.url), request.headers))
        if destination is not None and not destination.lets_through():
            request.url, request.proxy = type(request.url)(destination.server.url).join(request.url.relative()), None
        return await original(connector, request, *arguments, **options)

    yield aiohttp.BaseConnector, "connect", connect
