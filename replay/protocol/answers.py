"""The bytes of a response as an `Answer`."""

from __future__ import annotations

import re
from collections.abc import Mapping

from . import event_stream
from .assemble import assemble, parse_events
from .cloud_errors import in_api_envelope
from .traffic import Answer
from .values import as_dict, from_json, require_shallow

# The headers that change what a client does. No other is ever stored.
KEPT_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry")
# The `retry-after-ms` that spares an SDK's own retry the wait that a test gave. Any other error has 1.
MILLISECONDS_FOR_SDK = "2"

_SSE_START = re.compile(rb"\s*(?:event|data)?:")


def _parse(status: int, headers: Mapping[str, str], body: bytes) -> Answer:
    if status != 200:
        return Answer(in_api_envelope(status, headers, from_json(body)), status)
    if _SSE_START.match(body):
        return assemble(parse_events(body))
    if event_stream.is_event_stream(body):
        return assemble(event_stream.parse_events(body))
    value = from_json(body)
    return Answer({"input_tokens": value["inputTokens"]} if "inputTokens" in as_dict(value) else value)


def read_answer(status: int, headers: Mapping[str, str], body: bytes) -> Answer | None:
    """`None` for a success whose body cannot be read. An error keeps such a body as text."""
    try:
        answer = _parse(status, headers, body)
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
