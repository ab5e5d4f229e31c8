"""Request bodies that the client compressed."""

from __future__ import annotations

import zlib
from dataclasses import replace

from .http import HttpRequest
from .values import MAX_BODY_BYTES

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


def decompressed(request: HttpRequest) -> HttpRequest:
    """A body that cannot be inflated stays as it is, and is then no JSON."""
    if request.headers.get("content-encoding", "").lower() not in ("gzip", "x-gzip", "deflate"):
        return request
    try:
        # One byte past the limit is enough to be too large.
        return replace(request, body=zlib.decompressobj(_GZIP_OR_ZLIB).decompress(request.body, MAX_BODY_BYTES + 1))
    except zlib.error:
        return request
