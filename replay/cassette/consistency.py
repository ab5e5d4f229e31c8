"""Whether a cassette's responses are ones that the API could have sent."""

from __future__ import annotations

from collections.abc import Iterator

from ..protocol.blocks import CALL_TYPES, calling_code_id, container_id, is_server_result, of_type
from ..protocol.params import Params
from ..protocol.tools import Tools
from ..protocol.validation import input_problem as input_problem
from ..protocol.values import Json, as_text
from .documents import Place
from .model import Cassette, Turn

Problem = tuple[str, Place]


def _stop_reason(turn: Turn) -> Iterator[Problem]:
    reason = turn.answer.stop_reason if turn.answer else ""
    has_calls = bool(of_type(turn.content, "tool_use"))
    if reason == "tool_use" and not has_calls:
        yield "`stop_reason` is `tool_use`, but the response has no `tool_use` block", ["stop_reason"]
    elif reason in ("end_turn", "pause_turn") and has_calls:
        yield (
            f"`stop_reason` is `{reason}`, but the response has a call that the client must answer",
            ["stop_reason"],
        )


def _blocks(turn: Turn, fields: Json, seen: set[str]) -> Iterator[Problem]:
    message = turn.answer.message if turn.answer else {}
    server_calls = {call.get("id") for call in (turn.parent.open_calls if turn.parent else [])}
    params = Params(fields)
    for index, block in enumerate(turn.content):
        place: Place = ["content", index]
        if of_type([block], *CALL_TYPES):
            if (call_id := as_text(block.get("id"))) in seen:
                yield f"the id `{call_id}` comes twice", place
            seen.add(call_id)
            server_calls.add(call_id)
        if turn.scripted and is_server_result(block) and as_text(block.get("tool_use_id")) not in server_calls:
            yield f"this `{block['type']}` answers no open server call", place
        if block.get("type") != "tool_use":
            continue
        if calling_code_id(block) and not container_id(message.get("container")):
            yield f"a script calls `{block.get('name')}`, but the response has no `container`", place
        schema = (Tools(params.tools).named(block.get("name")) or {}).get("input_schema")
        if turn.scripted and turn.is_waiting and schema and (problem := input_problem(block.get("input"), schema)):
            yield f"the input of `{block['name']}` breaks its `input_schema`: {problem}", place


def inconsistencies(cassette: Cassette) -> Iterator[tuple[Turn, str, Place]]:
    message_ids: set[str] = set()
    # An upstream may repeat ids from one conversation to the next; within one, nothing may.
    conversations: dict[Turn | None, tuple[Json, set[str]]] = {}
    for turn in cassette.turns:
        fields, seen = conversations.get(turn.parent, ({}, set()))
        conversations[turn] = fields, seen = turn.fields or fields, seen
        problems = [*_stop_reason(turn), *_blocks(turn, fields, seen if turn.scripted else set())]
        message_id = as_text(turn.answer.message.get("id")) if turn.answer else ""
        if turn.scripted and message_id and message_id in message_ids:
            problems.append((f"the id `{message_id}` comes twice", ["id"]))
        message_ids.add(message_id)
        yield from ((turn, problem, ("turns", turn.number - 1, "response", *place)) for problem, place in problems)
        if turn.results and len(turn.results) > (calls := len(of_type(turn.content, "tool_use"))):
            yield (
                turn,
                f"there are {len(turn.results)} `results` for {calls} calls",
                ("turns", turn.number - 1, "results"),
            )
