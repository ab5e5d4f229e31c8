"""An answer as an HTTP reply, in the format of the platform that was asked."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache, partial

from ..protocol import event_stream
from ..protocol.blocks import type_of
from ..protocol.cloud_errors import bedrock_error, google_error
from ..protocol.clouds import Platform, platform_of_path
from ..protocol.delivery import Delivery, Frame
from ..protocol.events import encode, events_of
from ..protocol.exchange import Exchange
from ..protocol.http import Chunks, HttpReply
from ..protocol.times import timestamp
from ..protocol.traffic import Answer
from ..protocol.values import as_dict, to_json

Headers = dict[str, str]

_RATE_LIMITS = {"requests": 4000, "tokens": 2_400_000, "input-tokens": 2_000_000, "output-tokens": 400_000}
_ACCOUNT = {
    "anthropic-organization-id": "00000000-0000-0000-0000-000000000000",
    "anthropic-workspace-id": "wrkspc_messages_replay",
}
# Each count of `usage`, with Bedrock's names for it in a header and at the end of a stream.
_BEDROCK_COUNTS = {
    "input_tokens": ("input", "inputTokenCount"),
    "output_tokens": ("output", "outputTokenCount"),
    "cache_read_input_tokens": ("cache-read-input", "cacheReadInputTokenCount"),
    "cache_creation_input_tokens": ("cache-write-input", "cacheWriteInputTokenCount"),
}


@lru_cache(maxsize=1)
def _rate_limit_headers(now: int) -> Headers:
    reset = timestamp(now)
    return {
        f"anthropic-ratelimit-{name}-{part}": str(value)
        for name, limit in _RATE_LIMITS.items()
        for part, value in (("limit", limit), ("remaining", limit - 1), ("reset", reset))
    }


def _body(answer: Answer, frames: list[Frame]) -> bytes | Chunks:
    if answer.delivery is None and not answer.stream.get("connection_lost"):
        return b"".join([data for _, data in frames])
    delivery = answer.delivery or Delivery()
    delivery.ending = "lost" if answer.stream.get("connection_lost") else delivery.ending
    return delivery.chunks(frames)


def _retry_headers(answer: Answer) -> Headers:
    headers = {"x-should-retry": "true" if answer.may_be_retried else "false"}
    headers |= {"retry-after": "1"} if answer.status == 429 else {}
    headers |= {name: re.sub("[^ -~]", "", value).strip() for name, value in answer.headers.items()}
    # Clients ignore a zero, and prefer this header to `retry-after`.
    return headers | {"retry-after-ms": "1"} if answer.may_be_retried and answer.retry_after is None else headers


class _Api:
    """Writes the reply to one request as the Claude API does. Each cloud overrides what it does otherwise."""

    def __init__(self, number: int, now: float) -> None:
        self.now = now
        self.request_id = f"req_011Replay{number:015d}"
        self.cloud_request_id = f"00000000-0000-4000-8000-{number:012d}"

    def reply(self, answer: Answer, *, stream: bool) -> HttpReply:
        if answer.status == 0:
            return HttpReply(0, {}, _body(answer, []))
        headers = {"content-type": "application/json"} | self.headers(answer)
        if answer.status != 200:
            return self.error(answer, headers | _retry_headers(answer))
        if stream and answer.message:
            return self.stream(answer, headers)
        if answer.was_interrupted:
            # Without a stream to break, the client gets the error alone, or nothing.
            end = answer.stream["end"]
            return self.reply(Answer(end, 529 if isinstance(end, dict) else 0), stream=False)
        return self.whole(answer, headers)

    def headers(self, answer: Answer) -> Headers:
        limits = _rate_limit_headers(int(self.now)) if answer.message else {}
        return _ACCOUNT | {"request-id": self.request_id} | limits

    def whole(self, answer: Answer, headers: Headers) -> HttpReply:
        return HttpReply(200, headers, _body(answer, [({}, to_json(answer.body))]))

    def stream(self, answer: Answer, headers: Headers) -> HttpReply:
        headers |= {"content-type": "text/event-stream; charset=utf-8", "cache-control": "no-cache"}
        return HttpReply(200, headers, _body(answer, [(event, encode([event])) for event in events_of(answer)]))

    def error(self, answer: Answer, headers: Headers) -> HttpReply:
        if isinstance(answer.body, str):
            headers |= {"content-type": "text/plain; charset=utf-8"}
            return HttpReply(answer.status, headers, answer.body.encode())
        body = {"request_id": self.request_id} | answer.body if "error" in as_dict(answer.body) else answer.body
        return HttpReply(answer.status, headers, to_json(body))


class _Foundry(_Api):
    def headers(self, answer: Answer) -> Headers:
        return {"request-id": self.request_id, "apim-request-id": self.cloud_request_id}


class _Mantle(_Api):
    def headers(self, answer: Answer) -> Headers:
        return {"request-id": self.request_id, "x-amzn-requestid": self.cloud_request_id}


class _Vertex(_Api):
    def headers(self, answer: Answer) -> Headers:
        return {"request-id": self.request_id}

    def error(self, answer: Answer, headers: Headers) -> HttpReply:
        body = google_error(answer)
        return HttpReply(answer.status, headers, to_json(body)) if body else super().error(answer, headers)


class _Bedrock(_Api):
    """Its latencies are zero, except where a recorded stream has its own."""

    def headers(self, answer: Answer) -> Headers:
        return {"x-amzn-requestid": self.cloud_request_id}

    @staticmethod
    def _counts(answer: Answer) -> dict[tuple[str, str], int]:
        usage = as_dict(answer.message.get("usage"))
        return {names: usage[key] for key, names in _BEDROCK_COUNTS.items() if isinstance(usage.get(key), int)}

    def whole(self, answer: Answer, headers: Headers) -> HttpReply:
        if answer.message:
            counts = self._counts(answer).items()
            headers |= {f"x-amzn-bedrock-{name}-token-count": str(count) for (name, _), count in counts}
            headers |= {"x-amzn-bedrock-invocation-latency": "0"}
        elif "input_tokens" in as_dict(answer.body):
            return HttpReply(200, headers, _body(answer, [({}, to_json({"inputTokens": answer.body["input_tokens"]}))]))
        return super().whole(answer, headers)

    def stream(self, answer: Answer, headers: Headers) -> HttpReply:
        metrics = {name: count for (_, name), count in self._counts(answer).items()}
        metrics |= {"invocationLatency": 0, "firstByteLatency": 0}
        events = [event for event in events_of(answer) if type_of(event) != "ping"]
        if type_of(events[-1]) == "message_stop":
            events[-1].setdefault("amazon-bedrock-invocationMetrics", metrics)
        headers |= {"content-type": event_stream.CONTENT_TYPE, "x-amzn-bedrock-content-type": "application/json"}
        return HttpReply(200, headers, _body(answer, [(event, event_stream.encode(event)) for event in events]))

    def error(self, answer: Answer, headers: Headers) -> HttpReply:
        status, exception, body = bedrock_error(answer)
        return HttpReply(status, headers | {"x-amzn-errortype": exception}, to_json(body))


_CODECS = {
    Platform.API: _Api,
    Platform.BEDROCK: _Bedrock,
    Platform.MANTLE: _Mantle,
    Platform.VERTEX: _Vertex,
    Platform.FOUNDRY: _Foundry,
}


def reply_of(answer: Answer, exchange: Exchange | None = None, platform: Platform = Platform.API) -> HttpReply:
    """Whole or, where the request asks for it, as a stream. An exchange knows its platform."""
    if exchange is None:
        reply = _CODECS[platform](0, 0.0).reply(answer, stream=False)
    else:
        codec = _CODECS[exchange.envelope.platform](exchange.number, exchange.time or 0.0)
        reply = codec.reply(answer, stream=exchange.params.stream)
    reply.delay = answer.delay
    return reply


def codec_for(target: str) -> Callable[[Answer, Exchange | None], HttpReply]:
    """For the answers to a request with this path."""
    return partial(reply_of, platform=platform_of_path(target))


def json_or_events(answer: Answer, *, stream: bool = False, number: int) -> HttpReply:
    return _Api(number, 0.0).reply(answer, stream=stream)
