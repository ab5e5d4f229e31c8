"""The bytes of a response as an `Answer`."""

from __future__ import annotations

from collections.abc import Mapping

from .dialects import parse_answer
from .traffic import Answer
from .values import as_dict, require_shallow

# The headers that change what a client does. No other is ever stored.
KEPT_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry")
# The `retry-after-ms` that spares an SDK's own retry the wait that a test gave, in process. Other errors have 1.
MILLISECONDS_FOR_SDK = "2"


def read_answer(status: int, headers: Mapping[str, str], body: bytes) -> Answer | None:
    """A response in any dialect. `None` is a success whose body cannot be read; an error keeps such a body as text."""
    try:
        answer = parse_answer(status, headers, body)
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
