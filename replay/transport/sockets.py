"""Sockets for our own loopback servers, which work where a test plugin blocks the network."""

from __future__ import annotations

import _socket
import os
import socket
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
