"""The keys of each kind of object in a request. Keys and kinds that are not listed pass untouched."""

from __future__ import annotations

from typing import NamedTuple


class Expected(NamedTuple):
    description: str
    types: tuple[type, ...]

    def or_null(self) -> Expected:
        return self._replace(types=(*self.types, type(None)))


STRING = Expected("a valid string", (str,))
INTEGER = Expected("a valid integer", (int,))
NUMBER = Expected("a valid number", (int, float))
BOOLEAN = Expected("a valid boolean", (bool,))
ARRAY = Expected("a valid array", (list,))
OBJECT = Expected("an object", (dict,))
CONTENT = Expected("a valid array", (list, str))


class Shape(NamedTuple):
    required: tuple[str, ...] = ()
    types: dict[str, Expected] = {}  # noqa: RUF012 - never changed
    # Keys that clients are known to send by mistake, each with its usual cause.
    mistakes: dict[str, str] = {}  # noqa: RUF012


def _caused_by(cause: str, keys: str) -> dict[str, str]:
    return dict.fromkeys(keys.split(), cause)


_OTHER_API = "this key belongs to another vendor's API"
_CALL = {"id": STRING, "name": STRING, "caller": OBJECT}

SHAPES = {
    "request": Shape(
        ("model", "messages", "max_tokens"),
        {
            "model": STRING,
            "messages": ARRAY,
            "max_tokens": INTEGER,
            "system": CONTENT,
            "tools": ARRAY,
            "tool_choice": OBJECT.or_null(),
            "thinking": OBJECT.or_null(),
            "stream": BOOLEAN.or_null(),
            "stop_sequences": ARRAY.or_null(),
            "metadata": OBJECT.or_null(),
            "output_config": OBJECT.or_null(),
            "container": Expected("a valid string or an object", (str, dict)).or_null(),
            "temperature": NUMBER.or_null(),
            "top_p": NUMBER.or_null(),
            "top_k": INTEGER.or_null(),
        },
        {"disable_parallel_tool_use": "it belongs inside `tool_choice`"}
        | _caused_by("this is an option of the SDK, not a field of the body", "betas extra_headers extra_body")
        | _caused_by(
            _OTHER_API,
            "max_completion_tokens response_format stop n functions function_call frequency_penalty"
            " presence_penalty parallel_tool_calls logit_bias stream_options reasoning_effort",
        ),
    ),
    "message": Shape(
        ("role", "content"),
        {"role": STRING, "content": CONTENT},
        _caused_by(
            "the whole response was appended; send only its `role` and `content`",
            "id model stop_reason stop_sequence stop_details usage container",
        )
        | _caused_by(_OTHER_API, "tool_calls tool_call_id")
        | {"cache_control": "it belongs on a content block"},
    ),
    "block": Shape(("type",)),
    "text block": Shape(
        ("text",),
        {"text": STRING, "citations": ARRAY.or_null()},
        {"parsed_output": "`model_dump()` of a streamed block adds it; append `response.content` itself"},
    ),
    "image block": Shape(("source",), {"source": OBJECT}),
    "document block": Shape(("source",), {"source": OBJECT}),
    "thinking block": Shape(("thinking", "signature"), {"thinking": STRING, "signature": STRING}),
    "redacted_thinking block": Shape(("data",), {"data": STRING}),
    "tool_use block": Shape(
        ("id", "name", "input"),
        _CALL,
        _caused_by("left over from assembling a stream", "partial_json index") | {"arguments": _OTHER_API},
    ),
    "server_tool_use block": Shape(("id", "name", "input"), _CALL),
    "tool_result block": Shape(
        ("tool_use_id",),
        {"tool_use_id": STRING},
        _caused_by(_OTHER_API, "tool_call_id name") | _caused_by("the key is `is_error`", "isError error"),
    ),
    "tool": Shape(
        ("name", "input_schema"),
        {
            "name": STRING,
            "description": STRING.or_null(),
            "input_schema": Expected("", (dict,)),
            "allowed_callers": ARRAY.or_null(),
        },
        _caused_by("the key is `input_schema`", "parameters inputSchema"),
    ),
    "tool_choice": Shape(("type",), {"type": STRING, "disable_parallel_tool_use": BOOLEAN.or_null()}),
    "thinking config": Shape(("type",), {"type": STRING, "budget_tokens": INTEGER.or_null()}),
}

# Keys that only one variant of an object requires.
REQUIRED_BY_VARIANT = {("tool_choice", "tool"): "name", ("thinking config", "enabled"): "budget_tokens"}
NOT_FOR_COUNTING = ("max_tokens", "stream", "metadata")
BETA_KEYS = ("thread", "context_management", "mcp_servers")
