"""A real HTTP server for a handler, with a thread for each connection so that no client can stall another."""

from __future__ import annotations

import socket
import struct
import threading
from collections.abc import Generator
from contextlib import closing, suppress
from http import HTTPStatus

import httptools

from ..errors import ReplayError
from ..protocol.http import BrokenStream, ConnectionReset, Handler, HttpReply, HttpRequest, Sender, Wait
from ..protocol.values import MAX_BODY_BYTES
from .sockets import accept, connect_to, listen

# How soon a held stream notices that its client has gone. Its release is noticed at once.
_POLL_SECONDS = 0.05
# A socket's timeout has an upper limit, and a delay has none.
_LONGEST_SLEEP = 3600.0
_READ_BYTES = 1 << 18
_MAX_HEAD_BYTES = 1 << 18
_PHRASES = {status.value: status.phrase for status in HTTPStatus} | {529: "Overloaded"}
_NOT_HTTP = HttpReply(
    400, {"content-type": "text/plain", "connection": "close"}, b"messages-replay speaks plain HTTP/1.1\n"
)

# The origins of the servers that are up in this process. A redirect leaves requests to them alone.
live_origins: set[str] = set()


class _Reader:
    """Collects requests from httptools' callbacks."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection, self.sender = connection, Sender(key=object())
        self.parser = httptools.HttpRequestParser(self)
        self.complete: list[tuple[HttpRequest, bool]] = []
        self.on_message_begin()

    def on_message_begin(self) -> None:
        self.target = b""
        self.headers: dict[str, str] = {}
        self.chunks: list[bytes] = []
        self.size = 0
        self.refused = False
        # What has arrived while the head was unfinished; `None` once it is.
        self.head_bytes: int | None = 0

    def on_url(self, url: bytes) -> None:
        self.target += url

    def on_header(self, name: bytes, value: bytes) -> None:
        key, text = name.decode("latin-1").lower(), value.decode("latin-1")
        self.headers[key] = f"{self.headers[key]}, {text}" if key in self.headers else text

    def on_headers_complete(self) -> None:
        self.head_bytes = None
        if (declared := int(self.headers.get("content-length", 0))) > MAX_BODY_BYTES:
            self._refuse(declared)
        elif self.headers.get("expect", "").lower() == "100-continue":
            self.connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if not self.refused:
            self.chunks.append(chunk)
            if self.size > MAX_BODY_BYTES:
                self._refuse(self.size)

    def on_message_complete(self) -> None:
        if not self.refused:
            self.complete.append((self._request(b"".join(self.chunks)), self.parser.should_keep_alive()))
        self.on_message_begin()

    def _request(self, body: bytes, oversize: int | None = None) -> HttpRequest:
        method, target = self.parser.get_method().decode(), self.target.decode("latin-1")
        return HttpRequest(method, target, self.headers, body, oversize, self.sender)

    def _refuse(self, size: int) -> None:
        """Answer at once, but read on: a client that is still sending would see a reset and not the 413."""
        self.refused, self.chunks = True, []
        self.complete.append((self._request(b"", size), True))

    def _feed(self, data: memoryview) -> None:
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            # Java offers HTTP/2 on every plain connection, and httptools then stops before the body.
            # Reading the head again without the offer declines it.
            request, _ = self.complete.pop()
            kept = [f"{name}: {value}" for name, value in request.headers.items() if name not in ("upgrade", "expect")]
            head = "\r\n".join([f"{request.method} {request.target} HTTP/1.1", *kept, "\r\n"])
            self.parser = httptools.HttpRequestParser(self)
            self.parser.feed_data(head.encode("latin-1") + data[upgrade.args[0] :])

    def requests(self) -> Generator[tuple[HttpRequest, bool], None, None]:
        """The connection's requests, each with whether the connection may stay open after it."""
        # One buffer for the connection: `recv` would allocate a large one for every read.
        buffer = memoryview(bytearray(_READ_BYTES))
        while data := buffer[: self.connection.recv_into(buffer)]:
            self._feed(data)
            if self.head_bytes is not None and not self.complete:
                self.head_bytes += len(data)
                if self.head_bytes > _MAX_HEAD_BYTES:
                    raise httptools.HttpParserError
            while self.complete:
                yield self.complete.pop(0)


def _sent_within(connection: socket.socket, seconds: float) -> bytes | None:
    """The next byte from the client, left unread. Raises if the client hangs up or the server closes."""
    connection.settimeout(seconds)
    try:
        if not (byte := connection.recv(1, socket.MSG_PEEK)):
            raise BrokenStream("the client hung up")
    except (TimeoutError, BlockingIOError):
        return None
    finally:
        connection.settimeout(None)
    return byte


def _sit_out(connection: socket.socket, wait: Wait) -> None:
    """Sleep through a wait, or until the client hangs up. No clock is read, since a test may have frozen it."""
    left, released = wait
    while left > 0 and released is None:
        if _sent_within(connection, min(left, _LONGEST_SLEEP)):
            # The client's next request is there already, so the socket cannot be slept on.
            released = threading.Event()
        else:
            left -= _LONGEST_SLEEP
    while left > 0 and released is not None and not released.wait(min(left, _POLL_SECONDS)):
        _sent_within(connection, 0)
        left -= _POLL_SECONDS


def _send(connection: socket.socket, reply: HttpReply, *, head_only: bool = False) -> None:
    framing = f"content-length: {len(reply.body)}" if isinstance(reply.body, bytes) else "transfer-encoding: chunked"
    lines = [f"HTTP/1.1 {reply.status} {_PHRASES.get(reply.status, '')}", framing]
    head = "\r\n".join([*lines, *(f"{name}: {value}" for name, value in reply.headers.items()), "\r\n"]).encode(
        "latin-1"
    )
    if isinstance(reply.body, bytes):
        connection.sendall(head if head_only else head + reply.body)
        return
    with closing(reply.body) as chunks:
        connection.sendall(head if reply.status else b"")
        for chunk in filter(None, chunks):
            if isinstance(chunk, Wait):
                _sit_out(connection, chunk)
            else:
                connection.sendall(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        connection.sendall(b"0\r\n\r\n")


class Server:
    def __init__(self, handler: Handler, host: str = "127.0.0.1", port: int = 0) -> None:
        try:
            self._listener = listen(host, port)
        except OSError as error:
            raise ReplayError(f"cannot listen on {host}:{port}: {error.strerror or error}") from None
        self._handler = handler
        reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        port = self._listener.getsockname()[1]
        self.url = f"http://{f'[{reachable}]' if ':' in reachable else reachable}:{port}"
        self._closing = threading.Event()
        self._connections: dict[socket.socket, threading.Thread] = {}
        self._acceptor = threading.Thread(target=self._accept, name="messages-replay server", daemon=True)
        self._acceptor.start()
        live_origins.add(self.url)

    def _accept(self) -> None:
        while not self._closing.is_set():
            try:
                connection = accept(self._listener)
            except OSError:
                # Out of descriptors, or a client that was gone already: the next one may do better.
                self._closing.wait(0.01)
                continue
            thread = threading.Thread(target=self._serve, args=[connection], name="messages-replay client", daemon=True)
            self._connections[connection] = thread
            thread.start()

    def _serve(self, connection: socket.socket) -> None:
        try:
            # Without this, each small response waits 40 ms for an acknowledgement.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for request, keep_alive in _Reader(connection).requests():
                reply = self._handler(request)
                if reply.delay:
                    with reply.delaying():
                        _sit_out(connection, Wait(reply.delay))
                if not (reply.status or reply.body):
                    break
                _send(connection, reply, head_only=request.method == "HEAD")
                if not keep_alive:
                    break
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            with suppress(OSError):
                _send(connection, _NOT_HTTP)
        except ConnectionReset:
            # A socket that may not linger closes with a reset.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        except (OSError, BrokenStream):
            pass  # The client hung up, or is meant to see the connection break.
        finally:
            connection.close()
            del self._connections[connection]

    def close(self) -> None:
        if self._closing.is_set():
            return
        self._closing.set()
        live_origins.discard(self.url)
        try:
            self._listener.shutdown(socket.SHUT_RDWR)
        except OSError:
            # Only Linux wakes `accept` on a shutdown; elsewhere it takes a connection.
            with suppress(OSError):
                connect_to(self.url, timeout=1).close()
        self._acceptor.join()
        self._listener.close()
        connections = self._connections.copy()
        for connection in connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        for thread in connections.values():
            # A handler may be waiting for an upstream, which must not hold up the end of a test.
            thread.join(timeout=1)
