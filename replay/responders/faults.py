"""What can go wrong between a client and the API, on demand."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from math import ceil

from ..cassette.model import Fault, Turn
from ..fake.responder import Incoming, Relay, Responder, Wrapper
from ..protocol.answers import MILLISECONDS_FOR_SDK
from ..protocol.assemble import parse_partial
from ..protocol.blocks import of_type, type_of
from ..protocol.delivery import STALL_SECONDS, Delivery
from ..protocol.traffic import Answer
from ..protocol.values import Json, as_dict, as_list, as_text
from .script import answer_for


def error(
    status: int,
    message: str | None = None,
    *,
    type: str | None = None,
    code: str | None = None,
    retry_after: float | None = None,
    times: int = 1,
) -> Fault:
    """Any error of the API. Its `type` is by default the one that goes with `status`; `code` is its `error_code`."""
    return Fault(
        "error", times, retry_after=retry_after, status=status, message=message, error_type=type, error_code=code
    )


def rate_limited(times: int = 1, *, retry_after: float | None = None) -> Fault:
    """A 429. Clients are told to retry after a millisecond, or are held to a wait of `retry_after` seconds."""
    return Fault("rate_limited", times, retry_after=retry_after)


def overloaded(times: int = 1, *, retry_after: float | None = None) -> Fault:
    """A 529. Clients are told to retry after a millisecond, or are held to a wait of `retry_after` seconds."""
    return Fault("overloaded", times, retry_after=retry_after)


def server_error(times: int = 1) -> Fault:
    """A 500. Clients are told to retry after a millisecond."""
    return Fault("server_error", times)


def dropped_connection(times: int = 1) -> Fault:
    """The connection closes with no response."""
    return Fault("dropped_connection", times)


def delay(seconds: float) -> Fault:
    """The response comes late. In process, a delay past the client's timeout is that timeout, at once."""
    return Fault("delay", seconds=seconds)


def stream_error(times: int = 1) -> Fault:
    """An `overloaded_error` event in the middle of a stream; a 529 for a request that does not stream."""
    return Fault("stream_error", times)


def cut_stream(tool: str | None = None, input: Json | None = None) -> Fault:
    """The stream ends cleanly in the middle of the response, or of a call to `tool`. The SDK raises nothing.

    A request that does not stream loses its connection.
    """
    return Fault("cut_stream", tool=tool, input=input)


def stalled_stream(tool: str | None = None, input: Json | None = None) -> Fault:
    """The stream falls silent in the middle, and stays open. In process, that is the client's read timeout, at once."""
    return Fault("stalled_stream", tool=tool, input=input)


def paced_stream(seconds: float) -> Fault:
    """The response is the turn's own, with a wait of `seconds` between one event and the next."""
    return Fault("paced_stream", seconds=seconds)


def split_stream() -> Fault:
    """The response is the turn's own, in chunks that end inside events and inside UTF-8 characters."""
    return Fault("split_stream")


def connection_reset(times: int = 1) -> Fault:
    """A TCP reset in the middle of a stream, or in place of a response that does not stream."""
    return Fault("connection_reset", times)


def max_tokens_mid_call(tool: str | None = None, input: Json | None = None) -> Fault:
    """`max_tokens` strikes inside a call: by default the turn's own, or else the latest one.

    An `input` that is given arrives whole but for its closing brace, so that it looks fit to run.
    """
    return Fault("max_tokens_mid_call", tool=tool, input=input)


def unknown_tool(name: str = "no_such_tool") -> Fault:
    """The model calls a tool that is not declared."""
    return Fault("unknown_tool", tool=name)


def invalid_input(tool: str | None = None, input: Json | None = None) -> Fault:
    """The model calls a tool with input that breaks its schema."""
    return Fault("invalid_input", tool=tool, input=input)


def refusal(tool: str | None = None, input: Json | None = None) -> Fault:
    """The response stops on `refusal`; with `tool`, after a call that must not be run."""
    return Fault("refusal", tool=tool, input=input)


def thread_lost() -> Fault:
    """The server has forgotten the thread. Nothing happens to a request that continues none."""
    return Fault("thread_lost")


def thread_unsupported() -> Fault:
    """The server cannot hold this request on a thread. Nothing happens to a request that uses none."""
    return Fault("thread_unsupported")


def container_expired() -> Fault:
    """The container is gone. Nothing happens to a request that names none."""
    return Fault("container_expired")


def broken_input(given: Json, schema: Json) -> Json:
    """The input with a value of the wrong type in its first property."""
    properties = as_dict(schema.get("properties"))
    name = as_text(next(iter([*as_list(schema.get("required")), *properties]), "unexpected"))
    is_object = as_dict(properties.get(name)).get("type") == "object"
    return given | {name: ["wrong type"] if is_object else {"wrong": "type"}}


class _FaultedRequest:
    """One fault meeting one request."""

    def __init__(self, fault: Fault, turn: Turn, incoming: Incoming) -> None:
        self.fault, self.turn, self.exchange, self.http = fault, turn, incoming.exchange, incoming.http

    def call(self) -> Json:
        earlier = self.exchange.echoed.content if self.exchange.echoed else []
        declared = [{"name": tool["name"]} for _, tool in self.exchange.params.custom_tools[:1] if "name" in tool]
        calls = [*declared, *of_type(earlier, "tool_use"), *of_type(self.turn.content, "tool_use")]
        fitting = [call for call in calls if self.fault.tool in (None, call.get("name"))]
        call = fitting[-1] if fitting else {"name": self.fault.tool or "no_such_tool"}
        return {
            "name": call["name"],
            "input": as_dict(call.get("input")) if self.fault.input is None else self.fault.input,
        }

    def message(self, content: list[Json], stop_reason: str | None) -> Answer:
        answer = answer_for(
            {"content": content, "stop_reason": stop_reason}, self.exchange, f"fault/{self.exchange.number}"
        )
        answer.body["stop_reason"] = stop_reason
        return answer

    def given_response(self) -> Answer:
        draft, stream = self.fault.response or {"content": []}, self.fault.stream or {}
        answer = answer_for(draft, self.exchange, f"fault/{self.exchange.number}")
        if "end" in stream:
            answer.body["stop_reason"] = None
        return replace(answer, stream=stream)

    def unfinished_call(self, stop_reason: str | None) -> Answer:
        call = self.call()
        text = json.dumps(call["input"], ensure_ascii=False)
        partial = text[: -1 if self.fault.input is not None else len(text) * 2 // 3]
        answer = self.message([call | {"input": parse_partial(partial)}], stop_reason)
        answer.stream = {"partial_json": {str(len(answer.content) - 1): partial}}
        return answer

    def broken_stream(self, end: object) -> Answer:
        last = self.turn.content[-1] if self.turn.content else {}
        if self.fault.tool or type_of(last) == "tool_use":
            answer = self.unfinished_call(None)
        else:
            text = as_text(last.get("text")) or "Let me"
            answer = self.message([{"text": text[: (len(text) + 1) // 2]}], None)
        answer.stream["end"] = end
        return answer

    def broken_connection(self, ending: str) -> Answer:
        answer = self.broken_stream("cut") if self.exchange.params.stream else _DROPPED
        if ending == "stall" and not answer.status:
            return replace(answer, delay=STALL_SECONDS)
        return replace(answer, delivery=Delivery(ending=ending))

    def error(self, status: int | None = None) -> Answer:
        fault, status = self.fault, status or int(self.fault.status or 500)
        answer = Answer.error(status, fault.message or _MESSAGES.get(status, "A scripted error"), fault.error_code)
        answer.body["error"]["type"] = fault.error_type or answer.body["error"]["type"]
        if fault.retry_after is not None:
            answer.retry_after, answer.headers["retry-after"] = fault.retry_after, str(ceil(fault.retry_after))
            # An SDK is known to obey, so the test need not sit out its wait.
            if "x-stainless-retry-count" in self.http.headers:
                answer.headers["retry-after-ms"] = MILLISECONDS_FOR_SDK
        return answer

    def invalid_call(self) -> Answer:
        call = self.call()
        if self.fault.input is None:
            schema = as_dict(as_dict(self.exchange.params.tool_named(call["name"])).get("input_schema"))
            call["input"] = broken_input(call["input"], schema)
        return self.message([call], "tool_use")


def _if(applies: object, answer: Answer) -> Answer | None:
    return answer if applies else None


_MESSAGES = {
    401: "invalid x-api-key",
    403: "Your API key does not have permission to use the specified resource.",
    429: "This request would exceed your organization's rate limit.",
    500: "Internal server error",
    529: "Overloaded",
}
_DROPPED = Answer(None, 0)
_ANSWERS: dict[str, Callable[[_FaultedRequest], Answer | None]] = {
    "error": _FaultedRequest.error,
    "rate_limited": lambda s: s.error(429),
    "overloaded": lambda s: s.error(529),
    "server_error": lambda s: s.error(500),
    "stalled_stream": lambda s: s.broken_connection("stall"),
    "connection_reset": lambda s: s.broken_connection("reset"),
    "dropped_connection": lambda _: _DROPPED,
    "stream_error": lambda s: s.broken_stream(s.error(529).body) if s.exchange.params.stream else s.error(529),
    "cut_stream": lambda s: s.broken_stream("cut") if s.exchange.params.stream else _DROPPED,
    "max_tokens_mid_call": lambda s: s.unfinished_call("max_tokens"),
    "unknown_tool": lambda s: s.message(
        [{"name": s.fault.tool or "no_such_tool", "input": s.fault.input or {}}], "tool_use"
    ),
    "invalid_input": _FaultedRequest.invalid_call,
    "response": _FaultedRequest.given_response,
    "refusal": lambda s: s.message([s.call()] if s.fault.tool else [], "refusal"),
    "thread_lost": lambda s: _if(
        s.exchange.continues_thread, Answer.error(404, "Thread not found", "thread_not_found")
    ),
    "thread_unsupported": lambda s: _if(
        s.exchange.thread, Answer.error(400, "This request cannot use a thread", "thread_unsupported_request")
    ),
    "container_expired": lambda s: _if(
        s.exchange.params.container_id,
        Answer.error(404, f"Container not found: {s.exchange.params.container_id}"),
    ),
}


class WithFaults(Wrapper):
    """Plays the faults of the turn that another responder has chosen, before that one answers."""

    def __init__(self, inner: Responder) -> None:
        super().__init__(inner)
        self._played: Counter[Turn] = Counter()

    def respond(self, incoming: Incoming) -> Answer | Relay | None:
        turn = None if incoming.refusal else incoming.turn
        if turn is None or not (turn.faults or turn.holds):
            return self.inner.respond(incoming)
        seconds, delivery = 0.0, Delivery()
        in_order = [fault for fault in turn.faults for _ in range(int(fault.times))]
        for fault in in_order[self._played[turn] :]:
            self._played[turn] += 1
            if fault.type == "delay":
                seconds += fault.seconds or 0.0
            elif fault.type == "paced_stream":
                delivery.seconds_between_events = fault.seconds or 0.0
            elif fault.type == "split_stream":
                delivery.splits = True
            elif answer := _ANSWERS[fault.type](_FaultedRequest(fault, turn, incoming)):
                return _delivered(replace(answer, fault=fault.type), seconds, delivery)
        response = self.inner.respond(incoming)
        if not isinstance(response, Answer):
            return response
        if response.message:
            delivery.holds, turn.holds = turn.holds, []
        return _delivered(response, seconds, delivery)


def _delivered(answer: Answer, seconds: float, delivery: Delivery) -> Answer:
    delivery.ending = answer.delivery.ending if answer.delivery else ""
    return replace(answer, delay=answer.delay + seconds, delivery=None if delivery == Delivery() else delivery)
