"""What can go wrong between a client and the API, on demand. Each fault is declared once, with its effect."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import ceil
from typing import Any, TypeVar

from ..errors import ReplayError, did_you_mean
from ..protocol import agent_sdk
from ..protocol.answers import MILLISECONDS_FOR_SDK
from ..protocol.assemble import parse_partial
from ..protocol.blocks import of_type, type_of
from ..protocol.delivery import STALL_SECONDS, Delivery
from ..protocol.exchange import Exchange
from ..protocol.http import Via
from ..protocol.traffic import Answer
from ..protocol.values import Json, as_dict, as_list, as_text

_MESSAGES = {
    401: "invalid x-api-key",
    403: "Your API key does not have permission to use the specified resource.",
    429: "This request would exceed your organization's rate limit.",
    500: "Internal server error",
    529: "Overloaded",
}
_DROPPED = Answer(None, 0)
# In seconds. It is long enough to tell from no wait at all, and from a first step of backoff.
_LONGEST_WAIT_OF_SDK = 1.0
_FAULT_FIELDS = (
    ("times", int | float, "a number from 0 up"),
    ("seconds", int | float | None, "a number from 0 up"),
    ("tool", str | None, "a name"),
    ("input", dict | None, "a dict"),
    ("response", dict | None, "a dict"),
    ("stream", dict | None, "a dict"),
    ("retry_after", int | float | None, "a number from 0 up"),
    ("message", str | None, "a string"),
)


@dataclass(frozen=True)
class Fault:
    """Something that goes wrong before a turn's response. Make one with `overloaded()` and the like."""

    type: str
    times: int = 1
    seconds: float | None = None
    tool: str | None = None
    input: Json | None = None
    # For the type `response`: a scripted response that comes in place of the turn's own, and what its stream holds.
    response: Json | None = None
    stream: Json | None = None
    # For an error.
    retry_after: float | None = None
    status: int | None = None
    message: str | None = None
    error_type: str | None = None
    error_code: str | None = None

    def __post_init__(self) -> None:
        if self.type not in FAULT_TYPES:
            raise ReplayError(f"there is no fault `{self.type}`{did_you_mean(str(self.type), FAULT_TYPES)}")
        if self.type == "error" and self.status not in range(400, 600):
            raise ReplayError(f"an error's `status` must be from 400 to 599, and not {self.status!r}")
        for name, kind, wanted in _FAULT_FIELDS:
            value = getattr(self, name)
            if not isinstance(value, kind) or (isinstance(value, int | float) and not value >= 0):
                raise ReplayError(f"a fault's `{name}` must be {wanted}, and not {value!r}")


def broken_input(given: Json, schema: Json) -> Json:
    """The input with a value of the wrong type in its first property."""
    properties = as_dict(schema.get("properties"))
    name = as_text(next(iter([*as_list(schema.get("required")), *properties]), "unexpected"))
    is_object = as_dict(properties.get(name)).get("type") == "object"
    return given | {name: ["wrong type"] if is_object else {"wrong": "type"}}


@dataclass
class Strike:
    """The faults of a turn meeting one request."""

    exchange: Exchange
    # The content of the turn's own response.
    content: list[Json]
    # Fills in a made-up response, as the API would.
    complete: Callable[[Any], Answer]
    is_from_sdk: bool
    # How the faults so far have changed the way in which the answer is sent.
    seconds: float = 0.0
    delivery: Delivery = field(default_factory=Delivery)
    fault: Fault = field(init=False)

    def meet(self, fault: Fault) -> Answer | None:
        """The answer that comes in place of the turn's own. `None` if the fault only slows that, or does not apply."""
        self.fault = fault
        answer = FAULT_TYPES[fault.type](self)
        return answer and replace(answer, fault=fault.type)

    def delivered(self, answer: Answer) -> Answer:
        delivery = None if self.delivery == Delivery() and not self.seconds else self.delivery
        return replace(answer, delay=answer.delay + self.seconds, delivery=delivery)

    def delay(self) -> None:
        self.seconds += self.fault.seconds or 0.0

    def pace(self) -> None:
        self.delivery.seconds_between_events = self.fault.seconds or 0.0

    def split(self) -> None:
        self.delivery.splits = True

    def call(self) -> Json:
        earlier = self.exchange.echoed.content if self.exchange.echoed else []
        params = self.exchange.params
        names = [tool["name"] for _, tool in self.exchange.tools.custom if "name" in tool]
        # A built-in tool would really run, in the user's folder.
        if params.is_from_agent_sdk:
            names = list(filter(agent_sdk.is_users_tool, names + params.deferred_names(self.exchange.prefix)))
        declared = [{"name": name} for name in names[:1]]
        calls = [*declared, *of_type(earlier, "tool_use"), *of_type(self.content, "tool_use")]
        fitting = [call for call in calls if self.fault.tool in (None, call.get("name"))]
        call = fitting[-1] if fitting else {"name": self.fault.tool or "no_such_tool"}
        return {
            "name": call["name"],
            "input": as_dict(call.get("input")) if self.fault.input is None else self.fault.input,
        }

    def message(self, content: list[Json], stop_reason: str | None) -> Answer:
        answer = self.complete({"content": content, "stop_reason": stop_reason})
        answer.body["stop_reason"] = stop_reason
        return answer

    def given_response(self) -> Answer:
        draft, stream = self.fault.response or {"content": []}, self.fault.stream or {}
        answer = self.complete(draft)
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

    def broken_stream(self, end: object) -> Answer | None:
        if not self.exchange.params.stream:
            return None
        last = self.content[-1] if self.content else {}
        if self.fault.tool or type_of(last) == "tool_use":
            answer = self.unfinished_call(None)
        else:
            text = as_text(last.get("text")) or "Let me"
            answer = self.message([{"text": text[: (len(text) + 1) // 2]}], None)
        answer.stream["end"] = end
        return answer

    def broken_connection(self, ending: str) -> Answer:
        answer = self.broken_stream("cut") or _DROPPED
        if ending == "stall" and not answer.status:
            return replace(answer, delay=STALL_SECONDS)
        self.delivery.ending = ending
        return answer

    def error(self, status: int | None = None) -> Answer:
        fault, status = self.fault, status or int(self.fault.status or 500)
        answer = Answer.error(status, fault.message or _MESSAGES.get(status, "A scripted error"), fault.error_code)
        answer.body["error"]["type"] = fault.error_type or answer.body["error"]["type"]
        if fault.retry_after is not None:
            answer.retry_after, answer.headers["retry-after"] = fault.retry_after, str(ceil(fault.retry_after))
            if self.is_from_sdk:
                self._shorten_wait(answer, fault.retry_after)
        return answer

    def _shorten_wait(self, answer: Answer, seconds: float) -> None:
        """An SDK is known to obey, so the test need not sit out its wait.

        In process only the SDK is shown the header. Over a socket a loop around it sees it too, and may go by it.
        """
        if self.exchange.sender.via is not Via.SOCKET:
            answer.headers["retry-after-ms"] = MILLISECONDS_FOR_SDK
        else:
            answer.retry_after = min(seconds, _LONGEST_WAIT_OF_SDK)
            answer.headers["retry-after-ms"] = str(max(1, ceil(answer.retry_after * 1000)))

    def invalid_call(self) -> Answer:
        call = self.call()
        if self.fault.input is None:
            schema = as_dict(as_dict(self.exchange.tools.named(call["name"])).get("input_schema"))
            call["input"] = broken_input(call["input"], schema)
        return self.message([call], "tool_use")

    def unknown_call(self) -> Answer:
        return self.message([{"name": self.fault.tool or "no_such_tool", "input": self.fault.input or {}}], "tool_use")

    def missing_thread(self) -> Answer | None:
        return Answer.error(404, "Thread not found", "thread_not_found") if self.exchange.continues_thread else None

    def refused_thread(self) -> Answer | None:
        refused = Answer.error(400, "This request cannot use a thread", "thread_unsupported_request")
        return refused if self.exchange.thread else None

    def missing_container(self) -> Answer | None:
        id = self.exchange.params.container_id
        return Answer.error(404, f"Container not found: {id}") if id else None


_Effect = Callable[[Strike], Answer | None]
_Maker = TypeVar("_Maker", bound=Callable[..., Fault])

# `response` has no function of its own: the drill makes it, and cassettes hold it.
FAULT_TYPES: dict[str, _Effect] = {"response": Strike.given_response}


def _fault(effect: _Effect) -> Callable[[_Maker], _Maker]:
    """Declares the type of fault that has the function's name."""

    def declare(maker: _Maker) -> _Maker:
        FAULT_TYPES[maker.__name__] = effect
        return maker

    return declare


@_fault(Strike.error)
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


@_fault(lambda strike: strike.error(429))
def rate_limited(times: int = 1, *, retry_after: float | None = None) -> Fault:
    """A 429. Clients are told to retry after a millisecond, or are held to a wait of `retry_after` seconds."""
    return Fault("rate_limited", times, retry_after=retry_after)


@_fault(lambda strike: strike.error(529))
def overloaded(times: int = 1, *, retry_after: float | None = None) -> Fault:
    """A 529. Clients are told to retry after a millisecond, or are held to a wait of `retry_after` seconds."""
    return Fault("overloaded", times, retry_after=retry_after)


@_fault(lambda strike: strike.error(500))
def server_error(times: int = 1) -> Fault:
    """A 500. Clients are told to retry after a millisecond."""
    return Fault("server_error", times)


@_fault(lambda _: _DROPPED)
def dropped_connection(times: int = 1) -> Fault:
    """The connection closes with no response."""
    return Fault("dropped_connection", times)


@_fault(Strike.delay)
def delay(seconds: float) -> Fault:
    """The response comes late. In process, a delay past the client's timeout is that timeout, at once."""
    return Fault("delay", seconds=seconds)


@_fault(lambda strike: strike.broken_stream(strike.error(529).body) or strike.error(529))
def stream_error(times: int = 1) -> Fault:
    """An `overloaded_error` event in the middle of a stream; a 529 for a request that does not stream."""
    return Fault("stream_error", times)


@_fault(lambda strike: strike.broken_stream("cut") or _DROPPED)
def cut_stream(tool: str | None = None, input: Json | None = None) -> Fault:
    """The stream ends cleanly in the middle of the response, or of a call to `tool`. The SDK raises nothing.

    A request that does not stream loses its connection.
    """
    return Fault("cut_stream", tool=tool, input=input)


@_fault(lambda strike: strike.broken_connection("stall"))
def stalled_stream(tool: str | None = None, input: Json | None = None) -> Fault:
    """The stream falls silent in the middle, and stays open. In process, that is the client's read timeout, at once."""
    return Fault("stalled_stream", tool=tool, input=input)


@_fault(Strike.pace)
def paced_stream(seconds: float) -> Fault:
    """The response is the turn's own, with a wait of `seconds` between one event and the next."""
    return Fault("paced_stream", seconds=seconds)


@_fault(Strike.split)
def split_stream() -> Fault:
    """The response is the turn's own, in chunks that end inside events and inside UTF-8 characters."""
    return Fault("split_stream")


@_fault(lambda strike: strike.broken_connection("reset"))
def connection_reset(times: int = 1) -> Fault:
    """A TCP reset in the middle of a stream, or in place of a response that does not stream."""
    return Fault("connection_reset", times)


@_fault(lambda strike: strike.unfinished_call("max_tokens"))
def max_tokens_mid_call(tool: str | None = None, input: Json | None = None) -> Fault:
    """`max_tokens` strikes inside a call: by default the turn's own, or else the latest one.

    An `input` that is given arrives whole but for its closing brace, so that it looks fit to run.
    """
    return Fault("max_tokens_mid_call", tool=tool, input=input)


@_fault(Strike.unknown_call)
def unknown_tool(name: str = "no_such_tool") -> Fault:
    """The model calls a tool that is not declared."""
    return Fault("unknown_tool", tool=name)


@_fault(Strike.invalid_call)
def invalid_input(tool: str | None = None, input: Json | None = None) -> Fault:
    """The model calls a tool with input that breaks its schema."""
    return Fault("invalid_input", tool=tool, input=input)


@_fault(lambda strike: strike.message([strike.call()] if strike.fault.tool else [], "refusal"))
def refusal(tool: str | None = None, input: Json | None = None) -> Fault:
    """The response stops on `refusal`; with `tool`, after a call that must not be run."""
    return Fault("refusal", tool=tool, input=input)


@_fault(Strike.missing_thread)
def thread_lost() -> Fault:
    """The server has forgotten the thread. Nothing happens to a request that continues none."""
    return Fault("thread_lost")


@_fault(Strike.refused_thread)
def thread_unsupported() -> Fault:
    """The server cannot hold this request on a thread. Nothing happens to a request that uses none."""
    return Fault("thread_unsupported")


@_fault(Strike.missing_container)
def container_expired() -> Fault:
    """The container is gone. Nothing happens to a request that names none."""
    return Fault("container_expired")
