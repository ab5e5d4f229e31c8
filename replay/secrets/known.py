"""Secrets whose values are known, as from a header, and where they come again in a text."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from .shapes import SCRUBBED

_SECRET_HEADER = re.compile(
    "auth|key|secret|password|credential|cookie|signature|token(?!s)|organization-id|workspace-id"
    "|account-id|project-id|user-project"
)
_AWS_ACCESS_KEY = re.compile(r"AWS4-\S+ Credential=([^/]+)/")
# A shorter one would turn up in ordinary text.
SHORTEST = 8
# Beyond this many beginnings, one pass over a text costs less than a search for each.
_MOST_SEARCHES = 64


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


def _spellings(secret: str) -> set[str]:
    """A secret as it is, as it stands in JSON text, and as it stands in a URL."""
    in_json = json.dumps(secret)[1:-1]
    return {secret, in_json, in_json.replace("/", "\\/"), quote(secret, safe="", errors="replace")}


class KnownSecrets:
    """The time to search a text does not grow with their number."""

    def __init__(self) -> None:
        self._values: set[str] = set()
        self._lengths_by_beginning: dict[str, set[int]] = defaultdict(set)

    def __bool__(self) -> bool:
        return bool(self._values)

    def add(self, secrets: Iterable[str]) -> set[str]:
        """Gives the spellings of those that were new."""
        new = {s for s in secrets if len(s) >= SHORTEST and s not in self._values and s not in SCRUBBED}
        spellings = {spelling for secret in new for spelling in _spellings(secret)}
        self._values |= spellings
        for spelling in spellings:
            self._lengths_by_beginning[spelling[:SHORTEST]].add(len(spelling))
        return spellings

    def _starts(self, text: str) -> Iterator[int]:
        beginnings = self._lengths_by_beginning
        if len(beginnings) > _MOST_SEARCHES:
            yield from (n for n in range(len(text) - SHORTEST + 1) if text[n : n + SHORTEST] in beginnings)
            return
        for beginning in list(beginnings):
            start = -1
            while (start := text.find(beginning, start + 1)) >= 0:
                yield start

    def spans_in(self, text: str) -> Iterator[tuple[int, int]]:
        for start in self._starts(text):
            for length in list(self._lengths_by_beginning[text[start : start + SHORTEST]]):
                if start + length <= len(text) and text[start : start + length] in self._values:
                    yield start, start + length
