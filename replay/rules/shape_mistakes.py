"""Mistakes that the API is known to refuse, each with its usual cause. The SDK's types cannot tell them from news."""

from __future__ import annotations


def _caused_by(cause: str, words: str) -> dict[str, str]:
    return dict.fromkeys(words.split(), cause)


_OTHER_API = "this key belongs to another vendor's API"
_FROM_A_STREAM = "left over from assembling a stream"

# By the kind of the object, or by the key that it stands under.
MISTAKEN_KEYS = {
    "request": {"disable_parallel_tool_use": "it belongs inside `tool_choice`"}
    | _caused_by("this is an option of the SDK, not a field of the body", "betas extra_headers extra_body")
    | _caused_by(
        _OTHER_API,
        "max_completion_tokens response_format stop n functions function_call frequency_penalty"
        " presence_penalty parallel_tool_calls logit_bias stream_options reasoning_effort",
    ),
    "messages": _caused_by(
        "the whole response was appended; send only its `role` and `content`",
        "id model stop_reason stop_sequence stop_details usage container",
    )
    | _caused_by(_OTHER_API, "tool_calls tool_call_id function_call name")
    | {"cache_control": "it belongs on a content block"},
    "content:text": _caused_by(
        "`model_dump()` of a streamed block adds it; append `response.content` itself", "parsed_output parsed"
    )
    | _caused_by("an MCP server or a framework adds it; keep only `type` and `text`", "annotations id"),
    "content:tool_use": _caused_by(_FROM_A_STREAM, "partial_json index") | {"arguments": _OTHER_API},
    "content:tool_result": _caused_by(_OTHER_API, "tool_call_id name")
    | _caused_by("the key is `is_error`", "isError error"),
    "tools:custom": _caused_by("the key is `input_schema`", "parameters inputSchema"),
}

_NOT_A_BLOCK = _caused_by(
    "turn it into a `text` block", "json object string input_text output_text resource resource_link"
)
_IMAGE_URL = {"image_url": "send an `image` block with a `source`"}
# By the key that the object stands under; `result` is the content of a `tool_result`.
MISTAKEN_TAGS = {
    "tools": {"function": "send `name`, `description` and `input_schema` at the top of the tool"},
    "tool_choice": {"required": "the API calls this `any`", "function": "the API calls this `tool`"},
    "content": _IMAGE_URL,
    "result": _IMAGE_URL | _NOT_A_BLOCK,
}

# For a key that is usually missing or null for one reason.
HELP = {
    ("content:thinking", "signature"): "a stream sends the signature in a `signature_delta` event of its own; "
    "keep it with the block, and store it with the history",
}

# For any fault in a message that has one of these keys, since its other keys are then OpenAI's too.
OPENAI_KEYS = ("tool_calls", "tool_call_id", "function_call")
OPENAI_HELP = (
    "this history is in OpenAI's format: turn each of `tool_calls` into a `tool_use` block of the assistant's "
    "`content`, and each `tool` message into a `tool_result` block of the next `user` message"
)

# The API takes null for some optional keys whose type has none, so only those seen to be refused are.
NEVER_NULL = {
    "request": (
        *("tools", "tool_choice", "system", "thinking", "output_config", "service_tier", "stream"),
        *("temperature", "top_p", "top_k"),
    ),
    "messages:system": ("content",),
    "tools:custom": ("description",),
    "content:tool_use": ("caller",),
    "content:server_tool_use": ("caller",),
}
NOT_FOR_COUNTING = (
    *("max_tokens", "stream", "metadata", "service_tier", "stop_sequences", "inference_geo", "thread"),
    *("temperature", "top_p", "top_k"),
)
