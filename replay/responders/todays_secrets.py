"""Gives a replayed call today's secret where the model had passed one on, such as the token of a login.

A cassette holds `<scrubbed>` for every secret, so only the words beside each one tell them apart. Where they do not,
the call keeps `<scrubbed>`: a tool that really runs must not be handed a secret that was meant for another.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from ..protocol.blocks import blocks_of, of_type, text_of, type_of
from ..protocol.history import Prefix
from ..protocol.params import Params
from ..protocol.traffic import Answer
from ..protocol.values import as_dict, as_text, from_json
from ..secrets.patterns import SCRUBBED

_NAME_PART = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}")
_SAME_AS = {"bearer": "token", "authorization": "token"}
_WORDS_BEFORE = 2
# The last word before a secret, with the punctuation between them.
_LEAD_IN = re.compile(r"\w{0,40}\W{0,10}$")
_LONGEST_LEAD_IN = 50

_Request = tuple[Params, Prefix]


class _Secret(NamedTuple):
    label: set[str]
    value: str


def _label(key: str, before: str) -> set[str]:
    """The words that say what a secret is: those of its key, and the last ones before it."""
    words = _NAME_PART.findall(key) + _NAME_PART.findall(before[-_LONGEST_LEAD_IN:])[-_WORDS_BEFORE:]
    return {_SAME_AS.get(word.lower(), word.lower()) for word in words}


def _secrets(old: Any, new: Any, key: str = "") -> Iterator[_Secret]:
    """What `new` has in each place where `old` was scrubbed."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old:
            yield from _secrets(old[name], new.get(name), name)
    elif isinstance(old, list) and isinstance(new, list):
        for was, now in zip(old, new, strict=False):
            yield from _secrets(was, now, key)
    elif isinstance(old, str) and isinstance(new, str) and SCRUBBED in old:
        with suppress(ValueError):
            yield from _secrets(from_json(old), from_json(new), key)
            return
        yield from _secrets_in_text(old, new, key)


def _secrets_in_text(old: str, new: str, key: str) -> Iterator[_Secret]:
    position = 0
    for before, after in pairwise(old.split(SCRUBBED)):
        # The text before a secret may hold a value that is new at every run.
        lead_in = before if new.startswith(before, position) else _LEAD_IN.findall(before[-_LONGEST_LEAD_IN:])[0]
        start = new.find(lead_in, position) + len(lead_in)
        # One character would not do: a full stop may end a secret, or be a part of it.
        position = new.find(after[:2], start + 1) if len(after) > 1 else new.rfind(after)
        if start < len(lead_in) or position <= start:
            return
        yield _Secret(_label(key, before), new[start:position])


def _texts(request: _Request) -> list[dict[str, str]]:
    """The client's texts in the system prompt and in each of its messages, with results under their calls' ids."""
    params, history = request
    messages = map(as_dict, history.messages())
    contents = [params.data.get("system"), *(each.get("content") for each in messages if each.get("role") == "user")]
    return [
        {as_text(each.get("tool_use_id")): text_of(each.get("content")) for each in of_type(blocks, "tool_result")}
        | {"": text_of(blocks)}
        for blocks in map(blocks_of, contents)
    ]


def _chosen(label: set[str], by_message: list[list[_Secret]]) -> str:
    """The secret whose label fits best. A later message wins, since a token may have been renewed."""
    ranked = [
        ((len(label & secret.label), index), secret.value)
        for index, secrets in enumerate(by_message)
        for secret in secrets
        if label & secret.label
    ]
    best = max((rank for rank, _ in ranked), default=None)
    values = {value for rank, value in ranked if rank == best}
    return values.pop() if len(values) == 1 else SCRUBBED


def with_todays_secrets(answer: Answer, recorded: _Request, sent: _Request) -> Answer:
    """The answer with the secrets of the `sent` request in its calls of the client's tools."""
    if SCRUBBED not in str(of_type(answer.content, "tool_use")):
        return answer
    by_message = [
        [secret for place, text in old.items() for secret in _secrets(text, new.get(place))]
        for old, new in zip(_texts(recorded), _texts(sent), strict=False)
    ]

    def filled(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {name: filled(each, name) for name, each in value.items()}
        if isinstance(value, list):
            return [filled(each, key) for each in value]
        if not isinstance(value, str):
            return value
        *pieces, last = value.split(SCRUBBED)
        return "".join(before + _chosen(_label(key, before), by_message) for before in pieces) + last

    content = [
        block | {"input": filled(block.get("input"), "")} if type_of(block) == "tool_use" else block
        for block in answer.content
    ]
    return replace(answer, body=answer.message | {"content": content})
