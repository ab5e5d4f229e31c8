"""The one server to which a recorder sends requests and the client's credentials, and the streams that come back."""

from __future__ import annotations

import hmac
import os
import re
import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import replace
from hashlib import sha256
from queue import SimpleQueue
from urllib.parse import quote

import httpx2

from ..errors import ReplayError
from ..protocol.answers import read_answer
from ..protocol.clouds import API_HOST, API_URL, Platform, platform_of_headers, platform_of_host
from ..protocol.dialects import API, dialect_at
from ..protocol.dialects.api import Dialect
from ..protocol.http import GOES_UPSTREAM, BrokenStream, HttpRequest
from ..protocol.traffic import Answer

# As patient as the SDK is with a long answer.
_TIMEOUT = httpx2.Timeout(600, connect=10)
_HOP_BY_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "content-length"}
_NOT_SENT_ON = _HOP_BY_HOP | {"host", "expect", "accept-encoding", "proxy-authorization", "proxy-connection"}
# The client gets the body decoded, and no other address to turn to.
_NOT_SENT_BACK = _HOP_BY_HOP | {"content-encoding", "location", "alt-svc"}
_TLS_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR")
_ALGORITHM = "AWS4-HMAC-SHA256"
_AUTHORIZATION = re.compile(
    rf"{_ALGORITHM} Credential=[^/]+/(?P<scope>[^,]+), ?SignedHeaders=(?P<names>[^,]+), ?Signature=(?P<signature>\w+)",
    re.ASCII,
)


def _parse(text: str) -> httpx2.URL:
    try:
        url = httpx2.URL(text)
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 1) < 2**16:
        raise ReplayError(f"the upstream must be a URL such as {API_URL}")
    if url.userinfo or url.query or url.fragment:
        raise ReplayError("the upstream URL cannot have a user, a password or a query; the client sends the key")
    return url


def _client(*, trust_env: bool) -> httpx2.Client:
    # No error quotes a proxy's URL, which may hold a password.
    proxy = "the proxy that `HTTPS_PROXY`, `HTTP_PROXY` or `ALL_PROXY` names"
    try:
        return httpx2.Client(trust_env=trust_env, limits=httpx2.Limits(max_connections=None))
    except ImportError:
        raise ReplayError(f"{proxy} is a SOCKS proxy, which needs `pip install 'httpx2[socks]'`") from None
    except (ValueError, httpx2.InvalidURL):
        raise ReplayError(f"{proxy} must be an http, https or socks5 URL, and `NO_PROXY` a list of hosts") from None
    except OSError as error:
        named = ", ".join(f"{name}={os.environ[name]}" for name in _TLS_VARIABLES if os.environ.get(name))
        raise ReplayError(f"cannot set up HTTPS with {named or 'the usual certificates'}: {error.strerror}") from None


def _without(headers: Iterable[tuple[str, str]], names: set[str]) -> dict[str, str]:
    return {name: value for name, value in headers if name not in names}


def reply_headers(response: httpx2.Response) -> dict[str, str]:
    return _without(httpx2.Headers(response.headers.raw, encoding="latin-1").items(), _NOT_SENT_BACK)


def _signed_headers(request: HttpRequest) -> list[str]:
    match = _AUTHORIZATION.fullmatch(request.headers.get("authorization", ""))
    return match["names"].split(";") if match else []


def _signature(request: HttpRequest, scope: str, secret: str) -> str:
    """The request's signature, by AWS Signature Version 4."""
    path, _, query = request.target.partition("?")
    pairs = sorted(pair.partition("=")[::2] for pair in query.split("&") if pair)
    names = _signed_headers(request)
    canonical = [
        request.method,
        quote(path),
        "&".join(f"{name}={value}" for name, value in pairs),
        "".join(f"{name}:{' '.join(request.headers.get(name, '').split())}\n" for name in names),
        ";".join(names),
        request.headers.get("x-amz-content-sha256") or sha256(request.body).hexdigest(),
    ]
    digest = sha256("\n".join(canonical).encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for part in (*scope.split("/"), "\n".join([_ALGORITHM, request.headers.get("x-amz-date", ""), scope, digest])):
        key = hmac.digest(key, part.encode(), sha256)
    return key.hex()


def _signed_again(request: HttpRequest, host: str, target: str) -> str | None:
    """The `Authorization` for the upstream, since an AWS signature covers the host.

    `None` unless the request was signed with the environment's secret key. Nobody else gets a signature from us.
    """
    authorization, secret = request.headers.get("authorization", ""), os.environ.get("AWS_SECRET_ACCESS_KEY")
    match = _AUTHORIZATION.fullmatch(authorization)
    if not (match and secret and hmac.compare_digest(match["signature"], _signature(request, match["scope"], secret))):
        return None
    moved = replace(request, target=target, headers=request.headers | {"host": host})
    return authorization[: match.start("signature")] + _signature(moved, match["scope"], secret)


class Upstream:
    def __init__(self, url: str | None) -> None:
        self.url = _parse(API_URL if url is None else url)
        self._prefix = self.url.raw_path.decode().rstrip("/").removesuffix("/v1")
        # A proxy that the environment names only tunnels HTTPS, but would read the key in plain HTTP.
        self._client = _client(trust_env=self.url.scheme == "https")

    def is_wrong_for(self, request: HttpRequest) -> bool:
        """Whether the request, and its credentials, are for another provider. A gateway may stand in front of any."""
        served = platform_of_host(self.url.host)
        if served is None:
            return False
        # A client that was redirected in process still names the host that it meant.
        host = request.headers.get("host", "").partition(":")[0]
        if platform_of_host(host) and host not in (self.url.host, API_HOST):
            return True
        meant = {dialect_at(request.target).platform, platform_of_headers(request.headers)} - {Platform.API}
        is_for_api = not meant and bool(request.headers.keys() & {"anthropic-version", "x-api-key"})
        return bool(meant - {served}) or (is_for_api and served in (Platform.BEDROCK, Platform.VERTEX))

    def _url_for(self, target: str) -> httpx2.URL:
        """The upstream's URL for a request. Only the path and the query are the client's to choose."""
        if target.startswith(f"{self._prefix}/"):
            target = target.removeprefix(self._prefix)
        # Vercel's SDK and the clients for Vertex expect the base URL to end in `/v1`.
        version = "/v1" if target.startswith(("/messages", "/models", "/projects/")) else ""
        return self.url.copy_with(raw_path=f"{self._prefix}{version}{target}".encode("latin-1"))

    def send(self, request: HttpRequest) -> httpx2.Response:
        """The upstream's response, as soon as its headers have come. The target must start with a slash."""
        url = self._url_for(request.target)
        headers = _without(request.headers.items(), _NOT_SENT_ON) | {"accept-encoding": "gzip, deflate"}
        # A signature holds only while the headers that it covers stay as they are.
        headers |= {name: request.headers.get(name, "") for name in _signed_headers(request) if name != "host"}
        if authorization := _signed_again(request, url.netloc.decode(), url.raw_path.decode()):
            headers["authorization"] = authorization
        outgoing = httpx2.Request(
            request.method,
            url,
            headers=[(name.encode(), value.encode("latin-1", "replace")) for name, value in headers.items()],
            content=request.body,
            extensions={GOES_UPSTREAM: True, "timeout": _TIMEOUT.as_dict()},
        )
        return self._client.send(outgoing, stream=True, follow_redirects=False)

    def close(self) -> None:
        self._client.close()


def passed_through(response: httpx2.Response) -> Generator[bytes, None, None]:
    with closing(response):
        try:
            yield from response.iter_bytes()
        except httpx2.RequestError as error:
            raise BrokenStream(str(error)) from None


class StreamRelay:
    """Reads a stream to its end on a thread of its own, so that a client that hangs up loses no answer.

    `deliver` gets the answer before the client gets the last event, and again when the body ends.
    """

    def __init__(
        self, response: httpx2.Response, deliver: Callable[[Answer | None], None], dialect: Dialect = API
    ) -> None:
        self._response = response
        self._deliver = deliver
        self._received = bytearray()
        self._dialect, self._searched = dialect, 0
        self._outbox: SimpleQueue[bytes | BrokenStream | None] = SimpleQueue()
        # The stop reason has gone by, and a hasty client may act on it.
        self.is_ending = False

    def start(self) -> None:
        threading.Thread(target=self._pump, name="messages-replay relay", daemon=True).start()

    def answer_so_far(self) -> Answer | None:
        body = bytes(self._received)
        return read_answer(200, {}, body) if body.strip() else Answer(None, 0)

    def _pump(self) -> None:
        ending: BrokenStream | None = None
        try:
            try:
                for chunk in passed_through(self._response):
                    self._take(chunk)
            except BrokenStream as error:
                ending = error
            answer = self.answer_so_far()
            if ending and answer and answer.stream.get("end") == "cut":
                answer.stream["connection_lost"] = True
            self._deliver(answer)
        finally:
            self._outbox.put(ending)

    def _take(self, chunk: bytes) -> None:
        self._received += chunk
        has_last_event, self._searched = self._dialect.find_ending(self._received, self._searched)
        self.is_ending |= has_last_event
        if self.is_ending and (has_last_event or b"}" in chunk):
            answer = self.answer_so_far()
            if answer is not None and answer.status and answer.stream.get("end") != "cut":
                self._deliver(answer)
        self._outbox.put(chunk)

    def chunks(self) -> Generator[bytes, None, None]:
        while isinstance(item := self._outbox.get(), bytes):
            yield item
        if item is not None:
            raise item
