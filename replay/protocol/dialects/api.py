"""The Claude API's own wire format. Every other dialect overrides what it does otherwise."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from ..assemble import assemble, parse_events
from ..clouds import API_URL, Platform, without_ids
from ..delivery import Delivery, Frame
from ..events import encode, events_of
from ..http import Chunks, HttpReply
from ..times import timestamp
from ..traffic import COUNT_TOKENS, MESSAGES, Answer, Envelope, Target
from ..values import Json, as_dict, as_list, as_text, to_json

Headers = dict[str, str]

LAST_EVENTS = ("message_delta", "message_stop", "error")

_RATE_LIMITS = {"requests": 4000, "tokens": 2_400_000, "input-tokens": 2_000_000, "output-tokens": 400_000}
_ACCOUNT = {
    "anthropic-organization-id": "00000000-0000-0000-0000-000000000000",
    "anthropic-workspace-id": "wrkspc_messages_replay",
}
# These platforms have the API's format, with a request id of their own in place of its account and limits.
_CLOUD_ID_HEADERS = {Platform.FOUNDRY: "apim-request-id", Platform.MANTLE: "x-amzn-requestid"}
# The keys that Bedrock and Vertex add to a body, or take from the URL instead.
_CLOUD_KEYS = ("anthropic_version", "anthropic_beta", "model", "stream")

_SSE_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:event|data|id|retry)?:")
# Only at the start of a line: a tool's input or result may hold an object whose `type` is `error` too.
_LAST_SSE = re.compile(rf'(?<![^\r\n])(?:event: ?|data: ?\{{\s*"type"\s*:\s*")(?:{"|".join(LAST_EVENTS)})'.encode())
_OVERLAP = 64


class ReplyContext(NamedTuple):
    """What a reply takes from its request."""

    number: int = 0
    time: float = 0.0
    stream: bool = False
    platform: Platform = Platform.API
    # The body of a request that was translated.
    written: Json | None = None

    @property
    def request_id(self) -> str:
        return f"req_011Replay{self.number:015d}"

    @property
    def cloud_request_id(self) -> str:
        return f"00000000-0000-4000-8000-{self.number:012d}"


@lru_cache(maxsize=1)
def _rate_limit_headers(now: int) -> Headers:
    reset = timestamp(now)
    return {
        f"anthropic-ratelimit-{name}-{part}": str(value)
        for name, limit in _RATE_LIMITS.items()
        for part, value in (("limit", limit), ("remaining", limit - 1), ("reset", reset))
    }


def _exhausted_limit_headers(answer: Answer, now: float) -> Headers:
    """The headers of a 429: the limit on requests is used up, until the time that `retry-after` gives."""
    wait = answer.headers.get("retry-after", "")
    reset = timestamp(int(now) + (int(wait) if re.fullmatch("[0-9]{1,8}", wait) else 1))
    exhausted = {"anthropic-ratelimit-requests-remaining": "0", "anthropic-ratelimit-requests-reset": reset}
    return _rate_limit_headers(int(now)) | exhausted


def _printable(headers: Mapping[str, str]) -> Headers:
    return {name: re.sub("[^ -~]", "", value).strip() for name, value in headers.items()}


def _retry_headers(answer: Answer) -> Headers:
    headers = {"x-should-retry": "true" if answer.may_be_retried else "false"}
    headers |= {"retry-after": "1"} if answer.status == 429 else {}
    headers |= _printable(answer.headers)
    # Clients ignore a zero, and prefer this header to `retry-after`.
    return headers | {"retry-after-ms": "1"} if answer.may_be_retried and answer.retry_after is None else headers


def _delivered(answer: Answer, frames: list[Frame]) -> bytes | Chunks:
    if answer.delivery is None and not answer.stream.get("connection_lost"):
        return b"".join([data for _, data in frames])
    delivery = answer.delivery or Delivery()
    delivery.ending = "lost" if answer.stream.get("connection_lost") else delivery.ending
    return delivery.chunks(frames)


def type_and_message(body: object) -> tuple[str, str]:
    """The type and the message of an error in the API's envelope."""
    error = as_dict(as_dict(body).get("error"))
    return as_text(error.get("type")), as_text(error.get("message") or as_dict(body).get("message") or body)


def api_error(kind: str, message: object) -> Json:
    """A cloud's error in the API's envelope, which is the one that cassettes hold, so that they play anywhere.

    Where the cloud's name for the error does not follow from the status, `kind` is that name.
    """
    return {"type": "error", "error": {"type": kind, "message": without_ids(as_text(message))}}


class Dialect:
    """One wire format for Messages. The rest of the program knows only the API's form of a request and an answer."""

    name = "api"
    platform = Platform.API
    stream_type = "text/event-stream"
    # The start of its URLs in a file of vcrpy.
    origin = API_URL
    # The paths that are this dialect's, whether or not they are served. Gateways add prefixes of their own.
    paths = re.compile("")
    # Its requests have another shape than the API's. An exchange then keeps the request as it was written too.
    translates = False

    # Requests

    def target(self, path: str) -> Target | None:
        """Where a POST to one of the dialect's paths goes, if to Messages."""
        if path.endswith("/messages/count_tokens"):
            return Target(COUNT_TOKENS)
        return Target(MESSAGES) if path.endswith("/messages") else None

    def takes_over(self, target: Target, body: Any) -> bool:
        """Whether a body at a path of another dialect is in this one."""
        return False

    def is_text_completion(self, target: Target, body: Any) -> bool:
        """Whether a body at a path of Messages is for the legacy completions, which the clouds serve there too."""
        return target.model is not None and "prompt" in as_dict(body) and "messages" not in body

    def unwrapped(self, target: Target, body: Any) -> Any:
        """The request itself, where the body only carries it."""
        return body

    def message(self, written: Any) -> Any:
        """The API's form of one of the `messages`. A dialect that `translates` is asked once for each."""
        return written

    def fields(self, target: Target, body: Json) -> Json:
        """A new body in the API's form, from one whose messages have that form. An ARN loses its account."""
        fields = {"model": target.model, **body} if target.model else dict(body)
        if as_text(fields.get("model")).startswith("arn:"):
            fields["model"] = without_ids(fields["model"])
        fields.pop("anthropic_version", None)
        fields.pop("anthropic_beta", None)
        return fields

    def envelope(self, body: Json, headers: Envelope) -> Envelope:
        """The clouds carry the version and the betas in the body. A file may hold such a body without its path."""
        version, has_own_path = as_text(body.get("anthropic_version")), self.platform is not Platform.API
        if not version and not has_own_path:
            return headers
        betas = [*(headers.betas or ()), *map(as_text, as_list(body.get("anthropic_beta")))]
        return headers._replace(
            # `vertex-2023-10-16` and the like are the clouds' names for the old version.
            version=version if version[:1].isdigit() else None,
            # Without a request's headers, it may have had betas there.
            betas=tuple(betas) or headers.betas,
            is_cloud=True,
            platform=self.platform if has_own_path else headers.platform,
            cloud_version=version,
            cloud_keys=tuple(key for key in _CLOUD_KEYS if key in body),
        )

    def revised(self, written: Json, fields: Json) -> Json:
        """A request in the API's form as a body of this dialect, which is to replace `written`."""
        return fields

    def path_and_body(self, endpoint: str, fields: Json, betas: tuple[str, ...] | None) -> tuple[str, Json]:
        """The path and the body with which a client sends a request that has the API's form."""
        return "/v1/messages" if endpoint == MESSAGES else "/v1/messages/count_tokens", fields

    def logged_request(self, arguments: Json) -> tuple[Target, Json] | None:
        """The target and the body of a request, if `arguments` are this dialect's own, as a log has them."""
        return None

    def finding_path(self, path: str, written: Json) -> str:
        """A path into the API's form of a request, as the client wrote it."""
        return path

    # Writing answers

    def encode(self, answer: Answer, context: ReplyContext) -> HttpReply:
        """The answer whole or, where the request asks for it, as a stream. A body of bytes is sent as it is."""
        if answer.status == 0:
            return HttpReply(0, {}, _delivered(answer, []), answer.delay)
        headers = {"content-type": "application/json"} | self.headers(answer, context)
        if isinstance(answer.body, bytes):
            retry = {} if answer.status == 200 else _retry_headers(answer)
            return HttpReply(answer.status, headers | retry | _printable(answer.headers), answer.body)
        if answer.status != 200:
            status, own, body = self.error(answer, context)
            return HttpReply(status, headers | _retry_headers(answer) | own, body, answer.delay)
        if context.stream and answer.message:
            own, frames = self.stream(answer)
        elif answer.was_interrupted:
            # Without a stream to break, the client gets the error alone, or nothing.
            end = answer.stream["end"]
            return self.encode(Answer(end, 529 if isinstance(end, dict) else 0, delay=answer.delay), context)
        else:
            own, value = self.whole(answer)
            frames = [({}, to_json(value))]
        return HttpReply(200, headers | own, _delivered(answer, frames), answer.delay)

    def headers(self, answer: Answer, context: ReplyContext) -> Headers:
        """The headers of every reply."""
        if name := _CLOUD_ID_HEADERS.get(context.platform):
            return {"request-id": context.request_id, name: context.cloud_request_id}
        limits = _rate_limit_headers(int(context.time)) if answer.message else {}
        limits = _exhausted_limit_headers(answer, context.time) if answer.status == 429 else limits
        return _ACCOUNT | {"request-id": context.request_id} | limits

    def whole(self, answer: Answer) -> tuple[Headers, Any]:
        return {}, answer.body

    def stream(self, answer: Answer) -> tuple[Headers, list[Frame]]:
        headers = {"content-type": f"{self.stream_type}; charset=utf-8", "cache-control": "no-cache"}
        return headers, [(event, encode([event])) for event in events_of(answer)]

    def error(self, answer: Answer, context: ReplyContext) -> tuple[int, Headers, bytes]:
        if isinstance(answer.body, str):
            return answer.status, {"content-type": "text/plain; charset=utf-8"}, answer.body.encode()
        body = {"request_id": context.request_id} | answer.body if "error" in as_dict(answer.body) else answer.body
        return answer.status, {}, to_json(body)

    # Reading answers. Recorders drop headers and gateways mix formats, so each dialect knows its own by their content.

    def gave(self, answer: Answer) -> bool:
        """Whether a stored answer shows that it was translated from this dialect."""
        return False

    def read_stream(self, body: bytes) -> Answer | None:
        """The answer, if the body is a stream of this dialect."""
        return assemble(parse_events(body)) if _SSE_START.match(body) else None

    def read_value(self, status: int, headers: Mapping[str, str], value: Any) -> Answer | None:
        """The answer in a JSON body, if that is an error or a result in this dialect's own form."""
        return None

    def find_ending(self, received: bytearray, start: int) -> tuple[bool, int]:
        """Whether a stream in progress has one of `LAST_EVENTS` from `start` on, and where to look next time."""
        return _LAST_SSE.search(received, max(0, start - _OVERLAP)) is not None, len(received)
