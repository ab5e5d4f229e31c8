"""What can go wrong between a client and the API, on demand."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from ..cassette.model import Fault, Turn
from ..fake.responder import Incoming, Relay, Responder, Wrapper
from ..protocol.assemble import parse_partial
from ..protocol.blocks import of_type, type_of
from ..protocol.exchange import Exchange
from ..protocol.traffic import Answer
from ..protocol.values import Json, as_dict, as_list, as_text
from .script import answer_for


def rate_limited(times: int = 1) -> Fault:
    """A 429. Clients are told to retry after a millisecond."""
    return Fault("rate_limited", times)


def overloaded(times: int = 1) -> Fault:
    """A 529. Clients are told to retry after a millisecond."""
    return Fault("overloaded", times)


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


class _FaultedRequest:
    """One fault meeting one request."""

    def __init__(self, fault: Fault, turn: Turn, exchange: Exchange) -> None:
        self.fault, self.turn, self.exchange = fault, turn, exchange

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

    def invalid_call(self) -> Answer:
        call = self.call()
        if self.fault.input is None:
            schema = as_dict(as_dict(self.exchange.params.tool_named(call["name"])).get("input_schema"))
            properties = as_dict(schema.get("properties"))
            name = as_text(next(iter([*as_list(schema.get("required")), *properties]), "unexpected"))
            is_object = as_dict(properties.get(name)).get("type") == "object"
            call["input"] = call["input"] | {name: ["wrong type"] if is_object else {"wrong": "type"}}
        return self.message([call], "tool_use")


def _overloaded() -> Answer:
    return Answer.error(529, "Overloaded")


def _if(applies: object, answer: Answer) -> Answer | None:
    return answer if applies else None


_DROPPED = Answer(None, 0)
_ANSWERS: dict[str, Callable[[_FaultedRequest], Answer | None]] = {
    "rate_limited": lambda _: Answer.error(429, "This request would exceed your organization's rate limit."),
    "overloaded": lambda _: _overloaded(),
    "server_error": lambda _: Answer.error(500, "Internal server error"),
    "dropped_connection": lambda _: _DROPPED,
    "stream_error": lambda s: s.broken_stream(_overloaded().body) if s.exchange.params.stream else _overloaded(),
    "cut_stream": lambda s: s.broken_stream("cut") if s.exchange.params.stream else _DROPPED,
    "max_tokens_mid_call": lambda s: s.unfinished_call("max_tokens"),
    "unknown_tool": lambda s: s.message(
        [{"name": s.fault.tool or "no_such_tool", "input": s.fault.input or {}}], "tool_use"
    ),
    "invalid_input": _FaultedRequest.invalid_call,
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
        if turn is None or not turn.faults:
            return self.inner.respond(incoming)
        seconds = 0.0
        in_order = [fault for fault in turn.faults for _ in range(int(fault.times))]
        for fault in in_order[self._played[turn] :]:
            self._played[turn] += 1
            if fault.type == "delay":
                seconds += fault.seconds or 0.0
            elif answer := _ANSWERS[fault.type](_FaultedRequest(fault, turn, incoming.exchange)):
                return replace(answer, fault=fault.type, delay=seconds)
        response = self.inner.respond(incoming)
        return replace(response, delay=seconds) if isinstance(response, Answer) else response
