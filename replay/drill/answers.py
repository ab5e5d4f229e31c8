"""Whether a loop's output holds the model's answer, however it is laid out."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress

_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ESCAPED_BREAKS = re.compile(r"\\[nrt]")
_FAILURE_WORDS = re.compile(
    "error|overload|fail|sorry|wrong|problem|again|unavailable"
    "|interrupt|incomplete|unfinished|truncat|cut (?:off|short)",
    re.IGNORECASE,
)


def _letters(text: str) -> str:
    """Programs wrap, colour, frame and quote what they print."""
    return re.sub(r"\W+", "", _ESCAPED_BREAKS.sub("", _COLOURS.sub("", text))).casefold()


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)


def is_shown(answer: str, output: str) -> bool:
    """Of an answer in JSON only the strings count, since a program prints the rest in its own way."""
    texts = [answer]
    with suppress(ValueError):
        if isinstance(parsed := json.loads(answer), dict | list):
            texts = list(_strings(parsed))
    shown = _letters(output)
    return all(_letters(text) in shown or _letters(json.dumps(text)) in shown for text in texts)


def mentions_failure(output: str) -> bool:
    return bool(_FAILURE_WORDS.search(output))
