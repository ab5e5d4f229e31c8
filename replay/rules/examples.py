"""What a rule's example is written with.

An example is a function of `bad`. Given true, it makes the smallest request that trips the rule; given false, a
near-identical one that trips none. It gives a body, a `Sending` if headers matter, or those of a conversation.
`messages-replay verify` sends examples to the real API, so a neighbour must be one that the API accepts.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from ..protocol.blocks import of_type
from ..protocol.models import OLD_VERSION
from ..protocol.values import Json, to_json

_T = TypeVar("_T")

CODE: Json = {"type": "code_execution_20260120", "name": "code_execution"}
SEARCH: Json = {"type": "web_search_20250305", "name": "web_search"}
WAIT: Json = {"type": "wait_20261101", "name": "wait"}
MARK = {"cache_control": {"type": "ephemeral"}}
HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
# Long enough for the model of the examples to cache.
LONG = "site " * 1000
# One transparent pixel.
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAAC0lEQVR4nGNgAAIAAAUAAXpeqz8AAAAASUVORK5CYII="
IMAGE: Json = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}


class Sending(NamedTuple):
    """One request of an example, and how it is sent."""

    # A function is given the first response of the conversation.
    body: Json | bytes | Callable[[Json], Json]
    # Beside a key and the usual version. `None` leaves a header out.
    headers: Mapping[str, str | None] = {}
    # The response that the example depends on, as in a scripted cassette. `None` if any will do.
    reply: Json | None = None
    # Seconds that pass before it is sent.
    wait: float = 0
    path: str = "/v1/messages"

    def payload(self, first_response: Json) -> bytes:
        request = self.body(first_response) if callable(self.body) else self.body
        return request if isinstance(request, bytes) else to_json(request)

    def all_headers(self, key: str) -> dict[str, str]:
        headers = {"content-type": "application/json", "anthropic-version": OLD_VERSION, "x-api-key": key}
        return {name: value for name, value in {**headers, **self.headers}.items() if value is not None}


Example = Callable[[bool], Json | Sending | Sequence[Sending]]


def steps_of(example: Example, *, bad: bool) -> list[Sending]:
    made = example(bad)
    if isinstance(made, dict):
        return [Sending(made)]
    return [made] if isinstance(made, Sending) else list(made)


def pick(bad: bool, wrong: _T, right: _T) -> _T:
    return wrong if bad else right


def body(*messages: str | Json, **fields: Any) -> Json:
    """A request's body with these messages and fields. A string is a user message."""
    history = [{"role": "user", "content": m} if isinstance(m, str) else m for m in messages or ["Hello"]]
    return {"model": "claude-sonnet-5", "max_tokens": 64, "messages": history, **fields}


def with_budget(*messages: str | Json, **fields: Any) -> Json:
    """A body with manual thinking, on a model that has it."""
    thinking = {"type": "enabled", "budget_tokens": 1024}
    return body(*messages, **{"model": "claude-haiku-4-5", "max_tokens": 1025, "thinking": thinking, **fields})


def sent(request: Json | bytes, *betas: str, **headers: str | None) -> Sending:
    """A request with betas or other headers, whose names have `_` for `-`."""
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return Sending(request, {"anthropic-beta": ",".join(betas), **named} if betas else named)


def counting(request: Json) -> Sending:
    """The request to `count_tokens` for a body."""
    return Sending({key: request[key] for key in request if key != "max_tokens"}, path="/v1/messages/count_tokens")


def text(words: str, **fields: Any) -> Json:
    return {"type": "text", "text": words, **fields}


def attached(kind: str, **source: Any) -> Json:
    """An image or a document with this source."""
    return {"type": kind, "source": source}


def user(*content: str | Json) -> Json:
    return {"role": "user", "content": [text(block) if isinstance(block, str) else block for block in content]}


def assistant(*content: str | Json) -> Json:
    return user(*content) | {"role": "assistant"}


def tool(name: str = "lookup", **fields: Any) -> Json:
    return {"name": name, "input_schema": {"type": "object"}, **fields}


def closed_object(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def formatted_as(**properties: Json) -> Json:
    """The field that asks for an object with these properties."""
    return {"output_config": {"format": {"type": "json_schema", "schema": closed_object(**properties)}}}


def editing(kind: str, **fields: Any) -> Json:
    """The field that asks for one edit of the context."""
    return {"context_management": {"edits": [{"type": kind, **fields}]}}


def tool_use(id: str = "toolu_1", name: str = "lookup", **fields: Any) -> Json:
    return {"type": "tool_use", "id": id, "name": name, "input": {}, **fields}


def tool_result(id: str = "toolu_1", content: Any = "fine", **fields: Any) -> Json:
    return {"type": "tool_result", "tool_use_id": id, "content": content, **fields}


def answered(*reply: str | Json, calls: Sequence[str | Json] = (), **fields: Any) -> Json:
    """A prompt, an assistant turn of `calls`, and the user's `reply` to it."""
    return body("Hi", assistant(*(calls or [tool_use()])), user(*reply), **fields)


def round_trip(
    *blocks: str | Json,
    prompts: Sequence[str | Json] = ("Hi", "Hi"),
    change: Callable[[list[Json]], list[Json]] = list,
    result: Json | None = None,
    after_results: Sequence[str] = (),
    first: Json | None = None,
    second: Json | None = None,
    betas: Sequence[str] = (),
    wait: float = 0,
    **reply: Any,
) -> list[Sending]:
    """The model answers with `blocks`, and the client sends them back, after `change`, with any results.

    Each result has the fields of `result`. Both requests have the fields of `first`, and the second has those of
    `second` too. `prompts` has the first message of each.
    """
    fields = {"tools": [tool()], **(first or {})}

    def continuation(response: Json) -> Json:
        container = {"container": response["container"]["id"]} if response.get("container") else {}
        calls = of_type(response["content"], "tool_use")
        results = user(*(tool_result(call["id"], **result or {}) for call in calls), *after_results)
        history = [assistant(*change(response["content"])), *([results] if results["content"] else [])]
        return body(prompts[1], *history, **container | fields | (second or {}))

    opening = sent(body(prompts[0], **fields), *betas)._replace(reply={"content": list(blocks), **reply})
    return [opening, Sending(continuation, opening.headers, wait=wait)]


def edit(index: int, **fields: Any) -> Callable[[list[Json]], list[Json]]:
    """A `change` that sets fields of one block."""
    return lambda content: [block | fields if n == index else block for n, block in enumerate(content)]
