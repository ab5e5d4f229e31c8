"""The secrets that headers carried, so that they can be found wherever else they turn up."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

_SECRET_HEADER = re.compile(
    "auth|key|secret|password|credential|cookie|signature|token(?!s)|organization-id|workspace-id"
)
# A key such as `test` is a placeholder, and taking it for a secret would ruin ordinary text.
_SHORTEST_SECRET = 8


def credentials_in(headers: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Names are in lower case."""
    for name, value in headers:
        if not _SECRET_HEADER.search(name):
            continue
        if "cookie" in name:
            pairs = value.split(";")[: 1 if name == "set-cookie" else None]
            parts = [pair.partition("=")[2] for pair in pairs]
        else:
            # The word before the space is a scheme, such as `Bearer`.
            parts = [value.strip().split(" ", 1)[-1]]
        yield from (part.strip() for part in parts if len(part.strip()) >= _SHORTEST_SECRET)
