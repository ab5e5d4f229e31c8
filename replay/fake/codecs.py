"""An answer as an HTTP reply, with the API's headers."""

from __future__ import annotations

import re
from functools import lru_cache

from ..protocol.delivery import Delivery, Frame
from ..protocol.events import encode, events_of
from ..protocol.exchange import Exchange
from ..protocol.http import Chunks, HttpReply
from ..protocol.times import timestamp
from ..protocol.traffic import Answer
from ..protocol.values import as_dict, to_json

_RATE_LIMITS = {"requests": 4000, "tokens": 2_400_000, "input-tokens": 2_000_000, "output-tokens": 400_000}
_ALWAYS = {
    "content-type": "application/json",
    "anthropic-organization-id": "00000000-0000-0000-0000-000000000000",
    "anthropic-workspace-id": "wrkspc_messages_replay",
}


@lru_cache(maxsize=1)
def _rate_limit_headers(now: int) -> dict[str, str]:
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


def _retry_headers(answer: Answer) -> dict[str, str]:
    headers = {"x-should-retry": "true" if answer.may_be_retried else "false"}
    headers |= {"retry-after": "1"} if answer.status == 429 else {}
    headers |= {name: re.sub("[^ -~]", "", value).strip() for name, value in answer.headers.items()}
    # Clients ignore a zero, and prefer this header to `retry-after`.
    return headers | {"retry-after-ms": "1"} if answer.may_be_retried and answer.retry_after is None else headers


def reply_of(answer: Answer, exchange: Exchange | None = None) -> HttpReply:
    """As JSON or, where the request asks for it, as server-sent events."""
    stream, number, now = (exchange.params.stream, exchange.number, exchange.time) if exchange else (False, 0, None)
    reply = json_or_events(answer, stream=stream, number=number, now=now or 0.0)
    reply.delay = answer.delay
    return reply


def json_or_events(answer: Answer, *, stream: bool = False, number: int, now: float = 0.0) -> HttpReply:
    request_id = f"req_011Replay{number:015d}"
    headers = _ALWAYS | {"request-id": request_id}
    if answer.status == 200:
        headers |= _rate_limit_headers(int(now)) if answer.message else {}
        if stream and answer.message:
            headers |= {"content-type": "text/event-stream; charset=utf-8", "cache-control": "no-cache"}
            return HttpReply(200, headers, _body(answer, [(event, encode([event])) for event in events_of(answer)]))
        if answer.was_interrupted:
            # Without a stream to break, the client gets the error alone, or nothing.
            end = answer.stream["end"]
            return json_or_events(Answer(end, 529 if isinstance(end, dict) else 0), number=number)
        return HttpReply(200, headers, _body(answer, [({}, to_json(answer.body))]))
    if answer.status == 0:
        return HttpReply(0, {}, _body(answer, []))
    headers |= _retry_headers(answer)
    if isinstance(answer.body, str):
        return HttpReply(answer.status, headers | {"content-type": "text/plain; charset=utf-8"}, answer.body.encode())
    body = {"request_id": request_id} | answer.body if "error" in as_dict(answer.body) else answer.body
    return HttpReply(answer.status, headers, to_json(body))
