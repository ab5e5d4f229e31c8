"""The one server to which a recorder sends requests, and with them the client's credentials."""

from __future__ import annotations

from collections.abc import Iterable

import httpx2

from ..errors import ReplayError
from ..protocol.http import GOES_UPSTREAM, HttpRequest

API_URL = "https://api.anthropic.com"

# As patient as the SDK is with a long answer.
_TIMEOUT = httpx2.Timeout(600, connect=10)
_HOP_BY_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "content-length"}
_NOT_SENT_ON = _HOP_BY_HOP | {"host", "expect", "accept-encoding", "proxy-authorization", "proxy-connection"}
# The client gets the body decoded, and no other address to turn to.
_NOT_SENT_BACK = _HOP_BY_HOP | {"content-encoding", "location", "alt-svc"}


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


def _without(headers: Iterable[tuple[str, str]], names: set[str]) -> dict[str, str]:
    return {name: value for name, value in headers if name not in names}


def reply_headers(response: httpx2.Response) -> dict[str, str]:
    return _without(httpx2.Headers(response.headers.raw, encoding="latin-1").items(), _NOT_SENT_BACK)


class Upstream:
    def __init__(self, url: str | None) -> None:
        self.url = _parse(API_URL if url is None else url)
        self._prefix = self.url.raw_path.decode().rstrip("/").removesuffix("/v1")
        self._client = httpx2.Client(
            # A proxy that the environment names only tunnels HTTPS, but would read the key in plain HTTP.
            trust_env=self.url.scheme == "https",
            limits=httpx2.Limits(max_connections=None),
        )

    def _url_for(self, target: str) -> httpx2.URL:
        """Only the path and the query are the client's to choose."""
        if target.startswith(f"{self._prefix}/"):
            target = target.removeprefix(self._prefix)
        # Vercel's SDK expects the base URL to end in `/v1`.
        version = "/v1" if target.startswith(("/messages", "/models")) else ""
        return self.url.copy_with(raw_path=f"{self._prefix}{version}{target}".encode("latin-1"))

    def send(self, request: HttpRequest) -> httpx2.Response:
        """Returns when the headers have come. The target must start with a slash."""
        headers = _without(request.headers.items(), _NOT_SENT_ON) | {"accept-encoding": "gzip, deflate"}
        outgoing = httpx2.Request(
            request.method,
            self._url_for(request.target),
            headers=[(name.encode(), value.encode("latin-1", "replace")) for name, value in headers.items()],
            content=request.body,
            extensions={GOES_UPSTREAM: True, "timeout": _TIMEOUT.as_dict()},
        )
        return self._client.send(outgoing, stream=True, follow_redirects=False)

    def close(self) -> None:
        self._client.close()
