"""An AWS signature covers the host, so a request that was signed for the recorder is signed again for the upstream."""

from __future__ import annotations

import hmac
import os
import re
from dataclasses import replace
from hashlib import sha256
from urllib.parse import quote

from ..protocol.http import HttpRequest

_ALGORITHM = "AWS4-HMAC-SHA256"
_AUTHORIZATION = re.compile(
    rf"{_ALGORITHM} Credential=[^/]+/(?P<scope>[^,]+), ?SignedHeaders=(?P<names>[^,]+), ?Signature=(?P<signature>\w+)",
    re.ASCII,
)


def signed_headers(request: HttpRequest) -> list[str]:
    match = _AUTHORIZATION.fullmatch(request.headers.get("authorization", ""))
    return match["names"].split(";") if match else []


def _signature(request: HttpRequest, scope: str, secret: str) -> str:
    """Signature Version 4."""
    path, _, query = request.target.partition("?")
    pairs = sorted(pair.partition("=")[::2] for pair in query.split("&") if pair)
    names = signed_headers(request)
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


def authorization_for(request: HttpRequest, host: str, target: str) -> str | None:
    """`None` unless the request was signed with the environment's secret key. Nobody else gets a signature from us."""
    authorization, secret = request.headers.get("authorization", ""), os.environ.get("AWS_SECRET_ACCESS_KEY")
    match = _AUTHORIZATION.fullmatch(authorization)
    if not (match and secret and hmac.compare_digest(match["signature"], _signature(request, match["scope"], secret))):
        return None
    moved = replace(request, target=target, headers=request.headers | {"host": host})
    return authorization[: match.start("signature")] + _signature(moved, match["scope"], secret)
