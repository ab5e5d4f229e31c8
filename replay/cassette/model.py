"""A cassette in memory. Files, other tools' recordings and scripts all become this."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ..protocol.blocks import blocks_of, container_id, of_type, open_server_calls
from ..protocol.delivery import Hold
from ..protocol.dialects import dialect_that_gave
from ..protocol.dialects.bedrock import is_on_bedrock
from ..protocol.exchange import Exchange
from ..protocol.traffic import ABSENT, MESSAGES, Answer, Envelope, Interaction, Target
from ..protocol.values import Json, as_dict, without_nulls
from .conditions import Condition
from .faults import Fault as Fault
from .other import OTHER, OtherExchange
from .scripted import complete

RECORDED = "recorded"
SCRIPTED = "scripted"

# What stands in for the parts of a request that a script leaves open.
_ANY_REQUEST: Json = {"model": "claude-sonnet-5", "max_tokens": 1024}
_ANY_PROMPT: Json = {"role": "user", "content": "(any prompt)"}
_ANY_RESULT = "(any result)"


@dataclass(eq=False)
class Turn:
    # `None` for a turn that has only faults, or whose reply is computed.
    answer: Answer | None = None
    # The turn whose response this request sends back.
    parent: Turn | None = None
    # Which conversations its script is for. `None` is the plain script.
    when: Condition | None = None
    endpoint: str = MESSAGES
    # All that a turn holds whose endpoint is `OTHER`.
    other: OtherExchange | None = None
    # The whole request but for its messages; `None` when any request will do.
    fields: Json | None = None
    # What follows the first `keep` messages of the parent's history and response. `None` keeps them all.
    messages: list[Any] | None = None
    keep: int | None = None
    # The request is not written down: it follows from the parent's request, response and `results`.
    implied: bool = False
    scripted: bool = True
    # Its request was accepted later, so its answer was recorded for an earlier one.
    is_stale: bool = False
    results: list[Any] | None = None
    faults: list[Fault] = field(default_factory=list)
    holds: list[Hold] = field(default_factory=list)
    compute: Callable[[Exchange], Any] | None = None
    repeats: bool = False
    # A script that the model writes, and that really runs. Only what a test passes is trusted; no file can say so.
    code: str | None = None
    code_is_trusted: bool = False
    envelope: Envelope = field(default_factory=Envelope)
    at: float | None = None
    # How many of the requests after this one came before its answer ended.
    overlaps: int = 0
    number: int = 0
    # What the responses up to this one leave open, for completing the next.
    open_calls: list[Json] = field(default_factory=list)
    container: str = ""

    @property
    def content(self) -> list[Json]:
        return self.answer.content if self.answer else []

    @property
    def opening(self) -> Turn:
        """The first turn of its conversation."""
        turn = self
        while turn.parent is not None:
            turn = turn.parent
        return turn

    @property
    def is_waiting(self) -> bool:
        return self.answer is not None and self.answer.is_waiting

    @property
    def may_be_translated(self) -> bool:
        """Whether it was recorded through a dialect that translates, or is an error from Bedrock, which may be."""
        if self.answer is None or self.fields is None or self.endpoint != MESSAGES:
            return False
        is_error = self.answer.status != 200 and is_on_bedrock(str(self.fields.get("model")))
        return is_error or dialect_that_gave([self.answer]).translates

    @property
    def echo(self) -> Json:
        return {"role": "assistant", "content": [without_nulls(block) for block in self.content]}

    @property
    def sent_blocks(self) -> list[Json]:
        """The blocks of the messages that its request adds to the history."""
        return [block for message in self.messages or () for block in blocks_of(as_dict(message).get("content"))]

    def result_blocks(self, placeholder: str | None = None) -> list[Json] | None:
        """`results` as blocks; `None` if any is unknown and there is no placeholder."""
        blocks = []
        for index, call in enumerate(of_type(self.content, "tool_use")):
            result = next(iter((self.results or [])[index:]), None)
            result = placeholder if result is None else result
            if result is None:
                return None
            fields = result if isinstance(result, dict) else {"content": result}
            blocks.append({"type": "tool_result", "tool_use_id": call.get("id"), **fields})
        return blocks

    def reply_messages(self, placeholder: str | None = None) -> list[Json] | None:
        """What a correct loop adds after this turn's response."""
        results = self.result_blocks(placeholder)
        return None if results is None else [{"role": "user", "content": results}] if results else []


@dataclass
class Cassette:
    name: str = "script"
    origin: str = SCRIPTED
    description: str = ""
    recorded_at: float | None = None
    envelope: Envelope = field(default_factory=Envelope)
    turns: list[Turn] = field(default_factory=list)
    # The `rule` that exploring saw broken, where no other cassette is judged by it, and the `answer` to be printed.
    drill: Json = field(default_factory=dict)
    # The turn that was added last to each script.
    last_turns: dict[Condition | None, Turn] = field(default_factory=dict, compare=False, repr=False)

    def add(self, turn: Turn, draft: Any = None) -> Turn:
        """`draft` is a scripted response, which is completed as the API would.

        A turn that so far has only faults is added again when it gets its response, and keeps its place.
        """
        is_new = not turn.number
        turn.number = turn.number or len(self.turns) + 1
        parent = turn.parent or Turn()
        if turn.code is not None:
            draft = [{"type": "server_tool_use", "name": "code_execution", "input": {"code": turn.code}}]
        if draft is not None:
            seed = f"{self.name}/{turn.number}"
            stream = turn.answer.stream if turn.answer else {}
            message = complete(draft, seed, parent.open_calls, parent.container)
            turn.answer = Answer(message, stream=stream)
        turn.open_calls = open_server_calls(parent.open_calls + turn.content)
        turn.container = container_id(as_dict(turn.answer and turn.answer.message).get("container")) or parent.container
        if turn.fields is None and parent.fields is not None and parent.is_waiting and parent.code is None:
            turn.messages = parent.reply_messages()
            turn.implied = turn.messages is not None
            turn.fields = _with_container(parent.fields, parent) if turn.implied else None
        if is_new:
            self.turns.append(turn)
            self.last_turns |= {} if turn.other else {turn.when: turn}
        return turn

    def add_other(self, other: OtherExchange, at: float | None = None) -> Turn:
        other = replace(other, place=("turns", len(self.turns), "request"), is_scripted=self.origin == SCRIPTED)
        return self.add(Turn(endpoint=OTHER, other=other, scripted=other.is_scripted, envelope=other.envelope, at=at))

    @property
    def lacks_headers(self) -> bool:
        """Whether it is a recording from which the `anthropic-*` headers were dropped."""
        return self.origin == RECORDED and self.envelope.version is None and self.envelope.betas is None

    @property
    def has_translated_turns(self) -> bool:
        return any(turn.may_be_translated for turn in self.turns)

    @property
    def others(self) -> list[OtherExchange]:
        return [turn.other for turn in self.turns if turn.other]

    @property
    def last_of_messages(self) -> Turn | None:
        """The last turn of the Messages API. An exchange with another endpoint interrupts no conversation."""
        return next((turn for turn in reversed(self.turns) if turn.other is None), None)

    def interactions(self, *, fill_in: bool = False) -> Iterator[Interaction]:
        return (item for item in self.traffic(fill_in=fill_in) if isinstance(item, Interaction))

    def traffic(self, *, fill_in: bool = False) -> Iterator[Interaction | OtherExchange]:
        """The turns with their whole requests. With `fill_in`, placeholders stand where any request will do."""
        bodies: dict[Turn, Json] = {}
        last_children = {turn.parent: turn for turn in self.turns}
        for turn in self.turns:
            time = None if turn.at is None else (self.recorded_at or 0.0) + turn.at
            if turn.other:
                yield replace(turn.other, time=time)
                continue
            body = _whole_request(turn, bodies.get(turn.parent) if turn.parent else None, fill_in)
            if body is not None and turn in last_children:
                bodies[turn] = body
            if turn.parent is not None and last_children[turn.parent] is turn:
                bodies.pop(turn.parent, None)
            place = ("turns", turn.number - 1, "request")
            yield Interaction(
                ABSENT if body is None else body,
                Target(turn.endpoint),
                turn.envelope,
                time,
                turn.answer,
                place,
                turn.scripted,
            )


def _with_container(fields: Json, parent: Turn) -> Json:
    return {**fields, "container": parent.container} if parent.container else fields


def _whole_request(turn: Turn, parent_body: Json | None, fill_in: bool) -> Json | None:
    fields, new, parent = turn.fields, turn.messages, turn.parent
    if (fields is None and not fill_in) or (parent is not None and parent_body is None):
        return None
    if parent is None or parent_body is None:
        history = [_ANY_PROMPT] if new is None and turn.scripted else []
    else:
        history = [*parent_body.get("messages", []), parent.echo][: turn.keep]
        if fields is None:
            fields = _with_container({k: v for k, v in parent_body.items() if k != "messages"}, parent)
            new = parent.reply_messages(_ANY_RESULT) if parent.is_waiting else [_ANY_PROMPT]
    body = dict(fields or {})
    if (turn.scripted or fields is None) and turn.endpoint == MESSAGES:
        body = _ANY_REQUEST | body
    if new is not None or history or fields is None:
        body["messages"] = history + (new or []) or ([_ANY_PROMPT] if fields is None else [])
    return body
