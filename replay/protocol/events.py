"""A message as the events of a stream, in the API's grammar."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise

from .blocks import CALL_TYPES, calling_code_id, is_programmatic_round, type_of
from .traffic import Answer
from .values import Json, as_dict, as_list, as_text, to_json, without_nulls

DELTA_KEYS = ("stop_reason", "stop_sequence", "stop_details", "container")
USAGE_DELTA_KEYS = (
    "input_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
    "output_tokens",
    "server_tool_use",
    "output_tokens_details",
    "iterations",
)
APPENDED = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_MOST_DELTAS = 12
_KEY_OR_SCALAR = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[^\s{}\[\],:"]+')
# Sent once. Notes hold only their unknown fields.
_FRAMING = ("message_start", "content_block_start", "message_stop")


def _pieces(text: str, size: int, recorded: list[int]) -> list[str]:
    """A text in the pieces of its deltas. The last recorded one takes the rest, as an edit may change the length."""
    size = max(size, -(-len(text) // _MOST_DELTAS))
    starts = [0, *accumulate(recorded[:-1])] if recorded else range(0, len(text), size)
    return [text[start:end] for start, end in pairwise([*starts, len(text)])]


def layout_of(json_text: str) -> str:
    """The brackets and spacing of a JSON text, with `_` for each key and value, so that no secret is kept."""
    return _KEY_OR_SCALAR.sub("_", json_text)


def input_text(block: Json, notes: Json, position: str) -> str:
    """A call's input as it is streamed. A recorded layout is used while it still fits the input."""
    if position in as_dict(notes.get("partial_json")):
        return as_text(notes["partial_json"][position])
    layout = as_text(as_dict(notes.get("input_layout")).get(position))
    text = json.dumps(block.get("input"), ensure_ascii=False) if block.get("input") or layout else ""
    if not layout or "".join(layout.split()) != "".join(layout_of(text).split()):
        return text
    tokens = iter(_KEY_OR_SCALAR.findall(text))
    return re.sub("_", lambda _: next(tokens), layout)


def delta_sizes(block: Json, partial_json: str, recorded: list[int]) -> list[int]:
    """The lengths of the pieces in which a block's text, thinking or input is sent."""
    deltas = _split(block, partial_json, recorded)[1]
    return [len(delta[APPENDED[delta["type"]]]) for delta in deltas if delta["type"] in APPENDED]


def _split(block: Json, partial_json: str, sizes: list[int]) -> tuple[Json, list[Json]]:
    """A block as it starts, and the deltas that complete it."""
    kind = type_of(block)
    if kind == "text":
        citations = as_list(block.get("citations"))
        deltas = [{"type": "citations_delta", "citation": citation} for citation in citations]
        deltas += [{"type": "text_delta", "text": piece} for piece in _pieces(as_text(block.get("text")), 16, sizes)]
        return {**block, "text": "", **({"citations": []} if citations else {})}, deltas
    if kind == "thinking":
        pieces = _pieces(as_text(block.get("thinking")), 32, sizes)
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces]
        if signature := block.get("signature"):
            deltas.append({"type": "signature_delta", "signature": signature})
        return {**block, "thinking": "", "signature": ""}, deltas
    if kind in CALL_TYPES and not calling_code_id(block):
        # Seven characters at a time splits keys, strings and escapes, as the API does.
        pieces = ([] if sizes else [""]) + _pieces(partial_json, 7, sizes)
        return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in pieces]
    if kind == "compaction":
        carried: Json = {key: block[key] for key in ("content", "encrypted_content") if key in block}
        return {**block, **dict.fromkeys(carried)}, [{"type": "compaction_delta", **carried}]
    return block, []


def _start(message: Json, closing: Json) -> Json:
    late = {*closing, *as_dict(closing.get("delta")), "container", "context_management"} - {"usage"}
    start = {key: None if key in DELTA_KEYS else value for key, value in message.items() if key not in late}
    late_usage = {"server_tool_use", "iterations", *as_dict(closing.get("usage"))}
    usage = {key: value for key, value in as_dict(message.get("usage")).items() if key not in late_usage}
    usage["output_tokens"] = min(1, usage.get("output_tokens") or 0)
    return {"type": "message_start", "message": {**start, "content": [], "usage": usage}}


def _closing(message: Json, closing: Json) -> Json:
    usage = as_dict(message.get("usage"))
    return {
        "type": "message_delta",
        **without_nulls({"context_management": message.get("context_management")}),
        **closing,
        "delta": {key: message[key] for key in DELTA_KEYS if key in message} | as_dict(closing.get("delta")),
        "usage": {key: usage[key] for key in USAGE_DELTA_KEYS if key in usage} | as_dict(closing.get("usage")),
    }


def events_of(answer: Answer) -> Iterator[Json]:
    message, notes = answer.message, answer.stream
    end = notes.get("end")
    if is_programmatic_round(answer.content) and not notes:
        yield {"type": "message_start", "message": message}
        yield {"type": "message_stop"}
        return
    closing = as_dict(notes.get("message_delta"))

    extras: dict[int, list[Json]] = defaultdict(list)
    unknown_fields: dict[tuple[str, str], Json] = {}
    for extra in as_list(notes.get("events")):
        event = extra["event"]
        if type_of(event) in _FRAMING:
            unknown_fields.setdefault((type_of(event), str(event.get("index"))), event)
        else:
            extras[extra["block"]].append(event)

    def framing(own: Json) -> Json:
        return unknown_fields.get((own["type"], str(own.get("index"))), {}) | own

    start = _start(message, closing)
    if end is not None:
        start["message"]["usage"] = message.get("usage")
    yield framing(start)
    yield from extras[-1]
    content = answer.content
    for index, block in enumerate(content):
        sizes = as_text(as_dict(notes.get("delta_sizes")).get(str(index)))
        opening, deltas = _split(block, input_text(block, notes, str(index)), list(map(int, sizes.split())))
        yield framing({"type": "content_block_start", "index": index, "content_block": opening})
        if index == 0:
            yield {"type": "ping"}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        unusual = extras[index]
        yield from unusual
        cut_here = end is not None and index == len(content) - 1 and not notes.get("block_closed")
        if not cut_here and not any(type_of(event) == "content_block_stop" for event in unusual):
            yield {"type": "content_block_stop", "index": index}
    if end is None or message.get("stop_reason"):
        yield _closing(message, closing)
    if end is None:
        yield framing({"type": "message_stop"})
    elif isinstance(end, dict):
        yield end


def encode(events: Iterable[Json]) -> bytes:
    return b"".join(
        b"event: %b\ndata: %b\n\n" % ("".join(type_of(event).split()).encode(), to_json(event)) for event in events
    )
