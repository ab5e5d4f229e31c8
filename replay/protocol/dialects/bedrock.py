"""Bedrock's `InvokeModel`: the model and the choice of a stream are in the path, and errors are AWS exceptions."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from typing import Any

from ..assemble import assemble
from ..blocks import type_of
from ..clouds import Platform
from ..delivery import Frame
from ..events import events_of
from ..traffic import COUNT_TOKENS, ERROR_STATUSES, ERROR_TYPES, MESSAGES, Answer, Target, Unreadable, parse_body
from ..values import Json, as_dict, to_json
from . import event_stream
from .api import LAST_EVENTS, Dialect, Headers, ReplyContext, api_error, type_and_message

# An ARN has slashes of its own.
MODEL_PATH = "/model/(arn:[^/]+/[^/]+|[^/]+)"
# The ARN of an application's profile or of provisioned throughput hides which model is behind it.
_CLAUDE = re.compile("anthropic|claude|:application-inference-profile/|:provisioned-model/", re.IGNORECASE)
# Bedrock counts the tokens of a whole request. The API takes only what makes up the prompt.
_NOT_COUNTED = ("max_tokens", "temperature", "top_p", "top_k", "stop_sequences", "metadata")
# Each count of `usage`, with Bedrock's names for it in a header and at the end of a stream.
_COUNTS = {
    "input_tokens": ("input", "inputTokenCount"),
    "output_tokens": ("output", "outputTokenCount"),
    "cache_read_input_tokens": ("cache-read-input", "cacheReadInputTokenCount"),
    "cache_creation_input_tokens": ("cache-write-input", "cacheWriteInputTokenCount"),
}
# From the service model of `bedrock-runtime`.
_EXCEPTIONS = {
    400: "ValidationException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    424: "ModelErrorException",
    429: "ThrottlingException",
    500: "InternalServerException",
    503: "ServiceUnavailableException",
}
# For the API's statuses that the service model does not have, the nearest that it does.
_NEAREST_STATUSES = {401: 403, 402: 403, 413: 400, 504: 408, 529: 503}


def is_on_bedrock(model_id: str) -> bool:
    return "anthropic." in model_id or model_id.startswith("arn:")


def _counts(answer: Answer) -> dict[tuple[str, str], int]:
    usage = as_dict(answer.message.get("usage"))
    return {names: usage[key] for key, names in _COUNTS.items() if isinstance(usage.get(key), int)}


class Bedrock(Dialect):
    """The latencies that it reports are zero, except where a recorded stream has its own."""

    name = "bedrock"
    platform = Platform.BEDROCK
    stream_type = event_stream.CONTENT_TYPE
    paths = re.compile(f"{MODEL_PATH}/(invoke(?:-with-response-stream)?|count-tokens)$")

    def target(self, path: str) -> Target | None:
        [(model, action)] = self.paths.findall(path)
        if not _CLAUDE.search(model):
            return None
        endpoint = COUNT_TOKENS if action == "count-tokens" else MESSAGES
        return Target(endpoint, model, self.name, stream=action.endswith("stream"))

    def unwrapped(self, target: Target, body: Any) -> Any:
        """The request whose tokens are to be counted, which Bedrock takes in base64, inside another."""
        if target.endpoint != COUNT_TOKENS or not isinstance(body, dict) or "messages" in body:
            return body
        if "converse" in as_dict(body.get("input")):
            return body
        encoded = as_dict(as_dict(body.get("input")).get("invokeModel")).get("body")
        try:
            return parse_body(base64.b64decode(encoded, validate=True))  # type: ignore[arg-type]
        except (TypeError, ValueError):
            return Unreadable("wrapping")

    def fields(self, target: Target, body: Json) -> Json:
        fields = super().fields(target, body)
        for key in ("stream", *(_NOT_COUNTED if target.endpoint == COUNT_TOKENS else ())):
            fields.pop(key, None)
        return fields | {"stream": True} if target.stream else fields

    def headers(self, answer: Answer, context: ReplyContext) -> Headers:
        return {"x-amzn-requestid": context.cloud_request_id}

    def whole(self, answer: Answer) -> tuple[Headers, Any]:
        if answer.message:
            counts = {f"x-amzn-bedrock-{name}-token-count": str(count) for (name, _), count in _counts(answer).items()}
            return counts | {"x-amzn-bedrock-invocation-latency": "0"}, answer.body
        is_count = "input_tokens" in as_dict(answer.body)
        return {}, {"inputTokens": answer.body["input_tokens"]} if is_count else answer.body

    def stream(self, answer: Answer) -> tuple[Headers, list[Frame]]:
        metrics = {name: count for (_, name), count in _counts(answer).items()}
        metrics |= {"invocationLatency": 0, "firstByteLatency": 0}
        events = [event for event in events_of(answer) if type_of(event) != "ping"]
        if type_of(events[-1]) == "message_stop":
            events[-1].setdefault("amazon-bedrock-invocationMetrics", metrics)
        headers = {"content-type": self.stream_type, "x-amzn-bedrock-content-type": "application/json"}
        return headers, [(event, event_stream.encode(event)) for event in events]

    def error(self, answer: Answer, context: ReplyContext) -> tuple[int, Headers, bytes]:
        status, (kind, message) = answer.status, type_and_message(answer.body)
        if event_stream.EXCEPTION_NAME.fullmatch(kind):
            name = kind[0].upper() + kind[1:]
        else:
            # A stream that failed before its first event is stored as a 529, whatever its error.
            status = ERROR_STATUSES.get(kind, 529) if status == 529 else status
            status = _NEAREST_STATUSES.get(status, status)
            name = _EXCEPTIONS.get(status) or _EXCEPTIONS[500 if status > 500 else 400]
        return status, {"x-amzn-errortype": name}, to_json({"message": message})

    def read_stream(self, body: bytes) -> Answer | None:
        return assemble(event_stream.parse_events(body)) if event_stream.is_event_stream(body) else None

    def read_value(self, status: int, headers: Mapping[str, str], value: Any) -> Answer | None:
        fields = as_dict(value)
        if status == 200:
            return Answer({"input_tokens": fields["inputTokens"]}) if "inputTokens" in fields else None
        if "x-amzn-errortype" not in headers or as_dict(fields.get("error")):
            return None
        name = headers["x-amzn-errortype"].partition(":")[0]
        kind = ERROR_TYPES.get(status, "api_error") if name == _EXCEPTIONS.get(status) else name
        return Answer(api_error(kind, fields.get("message") or fields.get("Message")), status)

    def find_ending(self, received: bytearray, start: int) -> tuple[bool, int]:
        end = event_stream.whole_frames(received, start)
        events = event_stream.parse_events(bytes(received[start:end]))
        try:
            return any(type_of(event) in LAST_EVENTS for event in events), end
        except ValueError:
            # That the answer cannot be read is said when it has ended.
            return False, end
