"""What a test sees of the requests that were sent."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from . import agent_sdk
from .blocks import blocks_of, reports_failure, text_of
from .conversation import paired
from .exchange import Exchange
from .history import Prefix
from .params import Params
from .usage import simulated_usage
from .values import Json, as_dict, as_text


def last_turn(history: Prefix, *, unwrapped: bool) -> list[list[Json]]:
    """The blocks of each message of the last turn before any `system` message; `unwrapped` of the Agent SDK's words."""
    end = next((part for part in history.backwards() if part.message.role != "system"), history)
    messages = (message for message in end.messages(end.merged_start) if as_dict(message).get("role") != "system")
    return [
        blocks_of(as_dict(agent_sdk.users_message(each) if unwrapped else each).get("content")) for each in messages
    ]


def last_text(history: Prefix, params: Params) -> str:
    return "\n".join(map(text_of, last_turn(history, unwrapped=params.is_from_agent_sdk)))


@dataclass(frozen=True)
class ToolResult:
    """A `tool_result` that the client sent, with the `name` and `input` of the call that it answers."""

    tool_use_id: str
    name: str
    input: Json
    # As it was sent: a string, a list of blocks, or `None`.
    content: Any
    text: str
    # Also true for `status: "failed"`.
    is_error: bool


class Request:
    """One request. A thread's stored history, system and tools are put back, so that all clients look alike."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    def __repr__(self) -> str:
        return f"<Request {self.number}: {self._exchange.prefix.length} messages, status {self.status}>"

    @property
    def number(self) -> int:
        """The request's place in the run. It counts from 1, as `Finding.request` does."""
        return self._exchange.number

    @property
    def endpoint(self) -> str:
        """`messages` or `count_tokens`."""
        return self._exchange.endpoint

    @property
    def body(self) -> Json:
        """The whole request body."""
        return self._exchange.body

    @property
    def messages(self) -> list[Json]:
        """The history, as a list of messages."""
        return self._exchange.prefix.messages()

    @property
    def tools(self) -> list[Json]:
        """The tools that the request declares."""
        return list(self._exchange.params.tools)

    @property
    def container(self) -> str | None:
        """The id of the container that the request names, if it names one."""
        return self._exchange.params.container_id or None

    @property
    def text(self) -> str:
        """The text of the last turn, without a `system` message after it, or the Claude Agent SDK's reminders."""
        return last_text(self._exchange.prefix, self._exchange.params)

    @property
    def tool_results(self) -> list[ToolResult]:
        """The results that follow the latest assistant turn, in the order sent."""
        prefix = self._exchange.prefix
        assistant = next((p for p in prefix.backwards() if p.message.role == "assistant"), None)
        blocks = [block for p in prefix.tail(assistant.merged_start if assistant else 0) for block in p.message.blocks]
        return [
            ToolResult(
                as_text(result.get("tool_use_id")),
                as_text(call.get("name")),
                as_dict(call.get("input")),
                result.get("content"),
                text_of(result.get("content")),
                reports_failure(result),
            )
            for call, result in paired(blocks)
        ]

    @property
    def status(self) -> int | None:
        """The HTTP status of the answer, which is 0 for a dropped connection."""
        return self._exchange.answer.status if self._exchange.answer else None

    @property
    def response(self) -> Json | None:
        """The message or the error that answered it."""
        return as_dict(self._exchange.answer.body) if self._exchange.answer else None

    @property
    def simulated_usage(self) -> Json | None:
        """An estimate of what this request would use today, from the cache model."""
        exchange = self._exchange
        return simulated_usage(exchange, exchange.answer) if exchange.cache_use and exchange.answer else None
