"""The secrets that headers carried, so that they can be found wherever else they turn up."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

_SECRET_HEADER = re.compile(
    "auth|key|secret|password|credential|cookie|signature|token(?!s)|organization-id|workspace-id"
    "|account-id|project-id|user-project"
)
_AWS_ACCESS_KEY = re.compile(r"AWS4-\S+ Credential=([^/]+)/")


def credentials_in(headers: Iterable[tuple[str, str]]) -> Iterator[str]:
    """The secret values in headers, whose names must be in lower case."""
    for name, value in headers:
        if not _SECRET_HEADER.search(name):
            continue
        if "cookie" in name:
            pairs = value.split(";")[: 1 if name == "set-cookie" else None]
            parts = [pair.partition("=")[2] for pair in pairs]
        elif signed := _AWS_ACCESS_KEY.match(value):
            # The signature beside it is good for one request only.
            parts = [signed[1]]
        else:
            # The word before the space is a scheme, such as `Bearer`.
            parts = [value.strip().split(" ", 1)[-1]]
        yield from map(str.strip, parts)
