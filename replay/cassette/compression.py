"""Compressed files and bodies, within a limit."""

from __future__ import annotations

import gzip
import io
import zlib
from collections.abc import Iterable
from contextlib import suppress

# For a file and all the bodies in it together.
MAX_DECOMPRESSED_BYTES = 256 * 1024**2

GZIP_START = b"\x1f\x8b"
_CHUNK_BYTES = 64 * 1024


class LimitError(ValueError):
    """Input is past a stated limit."""


class Decompressor:
    """One for each file. It raises `ValueError` for data that is damaged or too large."""

    def __init__(self) -> None:
        self._left = MAX_DECOMPRESSED_BYTES

    def _gather(self, chunks: Iterable[bytes]) -> bytes:
        whole = io.BytesIO()
        for chunk in chunks:
            self._left -= whole.write(chunk)
            if self._left < 0:
                raise LimitError(f"it decompresses to more than {MAX_DECOMPRESSED_BYTES // 1024**2} MB")
        return whole.getvalue()

    def decompress(self, data: bytes, encoding: str = "") -> bytes:
        """Data that is not compressed comes back as it is: recorders leave stale `content-encoding` headers."""
        if data.startswith(GZIP_START):
            try:
                with gzip.open(io.BytesIO(data)) as opened:
                    return self._gather(iter(lambda: opened.read(_CHUNK_BYTES), b""))
            except (OSError, EOFError, zlib.error) as error:
                raise ValueError(f"damaged gzip: {error}") from None
        if encoding in ("deflate", "br", "zstd"):
            import httpx2

            response = httpx2.Response(200, headers={"content-encoding": encoding}, stream=httpx2.ByteStream(data))
            with suppress(httpx2.DecodingError):
                return self._gather(response.iter_bytes()) or data
        return data
