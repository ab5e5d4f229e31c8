"""What the readers of traces share, and how a trace becomes a cassette.

A trace tells of requests in its own terms, and leaves parts of them out. Its cassette plays up to the failure, and then
answers whatever a mended client sends.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, takewhile
from typing import Any, NamedTuple

from ..protocol.blocks import (
    blocks_of,
    calling_code_id,
    container_id,
    of_type,
    open_server_calls,
    reports_failure,
    type_of,
)
from ..protocol.dialects import DIALECTS
from ..protocol.differ import unmarked
from ..protocol.exchange import Exchange
from ..protocol.traffic import ABSENT, ERROR_TYPES, Answer, Envelope, Interaction
from ..protocol.values import Json, as_dict, as_list, as_text, from_json, with_texts
from .build import cassette_from, exchanges_of
from .documents import Document
from .faults import Fault
from .model import RECORDED, SCRIPTED, Cassette, Turn
from .scripted import scripted_id

_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_STATUS = re.compile(r"(?:^|Error code: |API Error: |API Error \(|status_code: )([45]\d\d)\b[ ,:-]*")
_NO_CONNECTION = re.compile("connection|timed out|timeout", re.IGNORECASE)
# Clients quote the API's error as JSON, or as Python prints a dict.
_QUOTED_MESSAGE = re.compile(r"""["']message["']: ?(["'])((?:\\.|(?!\1).)*)\1""")
_ENDING = "(The trace ends before this reply.)"
# These blame the request. The rules refuse it again for as long as it is wrong, so the error itself is not kept.
_REFUSALS = (400, 404, 413, 422)
# The SDKs try three times before they report an error.
_TRIES = 3


class Trace(NamedTuple):
    """The requests that a file tells of (`found`), and those that a test plays (`run`), implied ones included."""

    found: list[Interaction]
    run: list[Interaction]


def records_in(data: object) -> list[Json]:
    """The objects of a file that holds one, a list of them, or one to a line."""
    return [as_dict(record) for record in as_list(data) or [data]]


def sendable(records: list[Json], document: Document) -> list[Json]:
    """The records with `?` for half a surrogate pair, which is left where a program cut a text short."""
    if not _SURROGATE.search(document.source):
        return records
    return as_list(with_texts(records, lambda text: text.encode(errors="replace").decode()))


def parsed(value: object) -> Any:
    """A value that a trace may hold as JSON text. Any other text stays as it is."""
    with suppress(ValueError):
        return from_json(value) if isinstance(value, str) and value.lstrip()[:1] in ("[", "{") else value
    return value


def reply_of(content: list[Json], **known: Any) -> Answer:
    """A response, of which `known` gives the fields that the trace holds."""
    implied = "tool_use" if of_type(content, "tool_use") else "pause_turn" if open_server_calls(content) else "end_turn"
    message = {"type": "message", "role": "assistant", "stop_reason": implied}
    return Answer(message | {key: value for key, value in known.items() if value} | {"content": content})


def failure_of(text: str, status: object = None) -> Answer:
    """The error that a client reported in these words. One that names no other cause counts as a refusal."""
    said, quoted = _STATUS.search(text), _QUOTED_MESSAGE.search(text)
    codes = [status] if isinstance(status, int) and status in range(400, 600) else [int(said[1])] if said else []
    codes += [code for code, kind in ERROR_TYPES.items() if kind in text]
    code = codes[0] if codes else 0 if _NO_CONNECTION.search(text) else 400
    return Answer.error(code, quoted[2] if quoted else text[said.end() if said else 0 :].partition("\n")[0])


def _replies_in(messages: list[Any]) -> Iterator[tuple[int, list[Json]]]:
    """The replies in a history, each after its first index. A client may spread one over several messages."""
    start, content = 0, list[Json]()
    for index, message in enumerate(map(as_dict, messages)):
        is_reply = message.get("role") == "assistant"
        if content and (not is_reply or (open_server_calls(content) and not of_type(content, "tool_use"))):
            yield start, content
            content = []
        if is_reply:
            start = start if content else index
            content += map(unmarked, blocks_of(message.get("content")))
    # Text at the very end is a prefill, which the client wrote.
    if of_type(content, "tool_use"):
        yield start, content


def _trimmed_reply(messages: list[Json]) -> tuple[int, list[Json]]:
    """Calls for the results that come before any reply, after the index of those. They copy the first call there is.

    A client that trimmed a reply away does so again only when its history has grown as long.
    """
    opening = list(takewhile(lambda message: message.get("role") != "assistant", messages))
    results = [of_type(blocks_of(message.get("content")), "tool_result") for message in opening]
    calls = (call for message in messages for call in of_type(blocks_of(message.get("content")), "tool_use"))
    start = next((index for index, found in enumerate(results) if found), 0)
    ids = [result.get("tool_use_id") for found in results for result in found]
    return start, [unmarked(call) | {"id": call_id} for call in islice(calls, 1) for call_id in ids]


def run_up_to(last: Interaction) -> list[Interaction]:
    """The requests that led to one whose history holds their replies, and then that one. With no reply, none."""
    dialect, run = DIALECTS[last.target.dialect], []
    body = dialect.fields(last.target, as_dict(last.body))
    messages = [dialect.message(message) for message in as_list(body.get("messages"))]
    place, lost = _trimmed_reply([as_dict(message) for message in messages])
    messages[place:place] = [{"role": "assistant", "content": lost}] if lost else []
    envelope = Envelope(unknown=("cache_control", "fields", *(["added_text"] if lost else [])))
    fields = {key: value for key, value in body.items() if key != "container"}
    known = container_id(body.get("container"))
    for start, content in _replies_in(messages):
        # The client may have sent a call's input back as text, which the API never gives.
        blocks = [each | {"input": as_dict(parsed(each["input"]))} if "input" in each else each for each in content]
        container = any(map(calling_code_id, blocks)) and ({"id": known} if known else True)
        answer = reply_of(blocks, model=as_text(body.get("model")), container=container)
        request = fields | {"messages": messages[:start]}
        run.append(Interaction(request, envelope=envelope, answer=answer, is_scripted=bool(lost) and start == place))
    return [*run, Interaction(body | {"messages": messages}, envelope=envelope)] if run else []


def _signed(answer: Answer, seed: str) -> Answer:
    """The answer with made-up values for what a client has to send back, where the trace has none."""

    def block(given: Json, index: int) -> Json:
        unsigned = type_of(given) == "thinking" and not given.get("signature")
        return given | {"signature": scripted_id("Eq", f"{seed}/{index}", 78)} if unsigned else given

    content = [block(given, index) for index, given in enumerate(answer.content)]
    return Answer({"id": scripted_id("msg_01", seed), **answer.message, "content": content})


def _failure(exchanges: list[Exchange]) -> Exchange | None:
    """The first request that got no reply, and that the client never got past."""
    last_replies = {each.echoed or each.prefix.digest: each.number for each in exchanges if each.response}
    failed = (each for each in exchanges if not each.response)
    return next((each for each in failed if last_replies.get(each.echoed or each.prefix.digest, 0) < each.number), None)


def _faults(answer: Answer | None) -> list[Fault]:
    if answer is None or answer.status in _REFUSALS:
        return []
    if not answer.status:
        return [Fault("dropped_connection", _TRIES)]
    tries = _TRIES if answer.may_be_retried else 1
    return [Fault("error", tries, status=answer.status, message=answer.error_message or None)]


def _outcome(failure: Exchange | None, is_waiting: bool) -> str:
    if failure is None:
        return "The run ended while the model was waiting for the client." if is_waiting else ""
    if failure.answer is None:
        return "The answer to the logged request is not known."
    return f"Request {failure.number} failed: {failure.answer.error_message or 'the trace gives no reason'}"


def incident(run: Sequence[Interaction], name: str, source: str) -> Cassette:
    """The cassette for a trace's `run`. `source` names the trace, for the cassette's description."""
    exchanges = exchanges_of(run)
    failure = _failure(exchanges)
    played = [each for each in exchanges[: failure.number - 1 if failure else None] if each.response]
    cassette = cassette_from(played, name)
    turns = dict(zip(played, cassette.turns, strict=True))
    starts = [each.time or 0.0 for each in played]
    for exchange, turn in turns.items():
        turn.answer = turn.answer and _signed(turn.answer, f"{name}/{turn.number}")
        # Sub-agents that ran side by side are answered in the order in which they were.
        answered = run[exchange.number - 1].answered_at or 0.0
        turn.overlaps = bisect_left(starts, answered, turn.number) - turn.number
    continued = {turn.parent for turn in cassette.turns}
    waiting = [turn for turn in cassette.turns if turn.is_waiting and turn not in continued]
    parents: list[Turn | None] = [*waiting]
    # A client that lost a reply seems to go on from an earlier one, or from none. Once mended, it does not.
    if failure and (not waiting or _opens_conversation(failure)):
        parents.append(turns.get(failure.echoed) if failure.echoed else None)
    failed = turns.get(failure.echoed) if failure and failure.echoed else None
    for parent in parents:
        is_failure = failure is not None and parent is (failed if failed in parents else parents[-1])
        faults = _faults(failure.answer) if failure and is_failure else []
        cassette.add(Turn(parent=parent, faults=faults, envelope=cassette.envelope), _ENDING)
    # Where the messages are unknown, the turn has no request at all.
    unknown = tuple(sorted({part for each in exchanges for part in each.envelope.unknown} - {"messages"}))
    cassette.envelope = cassette.envelope._replace(unknown=unknown)
    added = f"The replies from turn {len(played) + 1} on are scripted." if parents else ""
    lost = "The first reply is scripted, in place of one that the client had dropped." * run[0].is_scripted
    description = " ".join(filter(None, [f"Converted from {source}.", lost, added, _outcome(failure, bool(waiting))]))
    return replace(cassette, description=description, origin=RECORDED if played else SCRIPTED)


def _opens_conversation(exchange: Exchange) -> bool:
    blocks = [block for part in exchange.prefix.tail() for block in part.message.blocks]
    return exchange.unreadable is not ABSENT and exchange.echoed is None and not of_type(blocks, "tool_result")


def last_failed_tool(cassette: Cassette) -> str | None:
    """The tool that failed just before the model's last word, in a run that ended by itself and so broke no rule."""
    last = cassette.turns[-1]
    if last.fields is None or last.parent is None:
        return None
    results = of_type(last.sent_blocks, "tool_result")
    failed = [result.get("tool_use_id") for result in results if reports_failure(result)]
    return next((as_text(call.get("name")) for call in last.parent.content if call.get("id") in failed), None)
