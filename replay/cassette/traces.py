"""What the readers of traces share. A trace tells of requests in its own terms, and leaves parts of them out."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any, NamedTuple

from ..protocol.blocks import blocks_of, calling_code_id, container_id, of_type, open_server_calls
from ..protocol.dialects import DIALECTS
from ..protocol.differ import unmarked
from ..protocol.traffic import ERROR_TYPES, Answer, Envelope, Interaction
from ..protocol.values import Json, as_dict, as_list, as_text, from_json, with_texts
from .documents import Document

_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_STATUS = re.compile(r"(?:^|Error code: |API Error: |API Error \(|status_code: )([45]\d\d)\b[ ,:-]*")
_NO_CONNECTION = re.compile("connection|timed out|timeout", re.IGNORECASE)
# Clients quote the API's error as JSON, or as Python prints a dict.
_QUOTED_MESSAGE = re.compile(r"""["']message["']: ?(["'])((?:\\.|(?!\1).)*)\1""")


class Trace(NamedTuple):
    """`found` is what the file tells of. `run` is what a test has to play, with the requests that are only implied."""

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
    """Each reply in a history, after the index at which it begins. A client may spread one over several messages."""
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
