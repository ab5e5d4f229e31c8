"""Sockets for our own servers, which work where a plugin blocks the network, and the ports that this process has."""

from __future__ import annotations

import _socket
import gc
import os
import socket
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

# pytest-socket puts a subclass that cannot be made in the place of this class.
Socket: type[socket.socket] = next(each for each in socket.socket.__mro__ if each.__module__ == "socket")


def connect_to(url: str, timeout: object = None) -> socket.socket:
    """`timeout` counts if it is a number; HTTP libraries each have a value of their own for the default."""
    parts = urlsplit(url)
    connection = Socket(socket.AF_INET6 if "[" in parts.netloc else socket.AF_INET)
    try:
        connection.settimeout(timeout if isinstance(timeout, int | float) else None)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # pytest-recording and pytest-socket guard `connect` of the class that is written in Python.
        _socket.socket.connect(connection, (parts.hostname, parts.port))
    except OSError:
        connection.close()
        raise
    return connection


def listen(host: str, port: int) -> socket.socket:
    listener = Socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        # On Windows this option would let two servers share a port.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        listener.bind((host, port))
        listener.listen(512)
    except OSError:
        listener.close()
        raise
    return listener


def accept(listener: socket.socket) -> socket.socket:
    descriptor, _ = listener._accept()  # type: ignore[attr-defined]
    connection = Socket(fileno=descriptor)
    connection.setblocking(True)
    return connection


def is_loopback(host: str) -> bool:
    """No name is looked up: whoever owns a name decides where it leads."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _descriptors() -> list[int]:
    """The system's list includes the sockets of uvloop and the like. Windows has no such list."""
    if os.name == "nt":
        return [each.fileno() for each in gc.get_objects() if issubclass(type(each), Socket)]
    return [int(name) for name in os.listdir("/dev/fd")]  # noqa: PTH208 - only the names are needed


def own_ports() -> set[int]:
    """The TCP ports that this process has bound for servers, whenever and with whichever library it did."""
    ports = set()
    # Without the flag, a default timeout would make Python change the mode of the socket that it looks at.
    kind = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
    for descriptor in _descriptors():
        with suppress(OSError, ValueError):
            view = _socket.socket(type=kind, fileno=descriptor)
            try:
                is_tcp = view.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE) == socket.SOCK_STREAM
                if is_tcp and view.family in (socket.AF_INET, socket.AF_INET6) and not _has_peer(view):
                    ports.add(view.getsockname()[1])
            finally:
                view.detach()
    return ports


def _has_peer(view: _socket.socket) -> bool:
    with suppress(OSError):
        return bool(view.getpeername())
    return False
