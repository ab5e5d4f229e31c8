"""The bytes of a response as an `Answer`."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator, Mapping

from .assemble import assemble, parse_events
from .traffic import Answer
from .values import Json, as_dict, from_json, require_shallow

# The headers that change what a client does. No other is ever stored.
KEPT_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry")

_SSE_START = re.compile(rb"\s*(?:event|data)?:")
# Recorders often store Bedrock's binary frames as text, which ruins the framing and spares the payloads.
_BEDROCK_PAYLOAD = re.compile(rb'\{"bytes":"([A-Za-z0-9+/=]+)"')


def _bedrock_events(body: bytes) -> Iterator[Json]:
    return (as_dict(from_json(base64.b64decode(payload))) for payload in _BEDROCK_PAYLOAD.findall(body))


def _parse(status: int, body: bytes) -> Answer:
    if status == 200 and _SSE_START.match(body):
        return assemble(parse_events(body))
    if status == 200 and b":event-type" in body[:200]:
        return assemble(_bedrock_events(body))
    return Answer(from_json(body), status)


def read_answer(status: int, headers: Mapping[str, str], body: bytes) -> Answer | None:
    """`None` for a success whose body cannot be read. An error keeps such a body as text."""
    try:
        answer = _parse(status, body)
        require_shallow(answer.body)
    except ValueError:
        if status == 200:
            return None
        answer = Answer(body.decode(errors="replace"), status)
    if answer.status != 200:
        answer.headers = {name: headers[name] for name in KEPT_HEADERS if name in headers}
    elif not answer.message and "input_tokens" not in as_dict(answer.body):
        return None
    return answer
