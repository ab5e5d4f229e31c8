"""OpenTelemetry's GenAI spans, as OTLP JSON or as Python's console exporter prints them.

The conventions have had three forms of messages: attributes that hold them as JSON, attributes with an index for each,
and an event for each. Every form is first read as chat messages, which are then turned into the API's.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ..protocol.blocks import of_type, type_of
from ..protocol.differ import unmarked
from ..protocol.traffic import ABSENT, ERROR_TYPES, Answer, Envelope, Interaction
from ..protocol.values import Json, as_dict, as_list, as_text, compact, without_nulls
from ..secrets.scanner import Steps
from .documents import Document
from .foreign import time_of
from .traces import Trace, failure_of, parsed, records_in, reply_of, sendable

_UNKNOWN = ("cache_control", "fields", "is_error", "signature", "tool_options")
_FIELDS = ("model", "max_tokens", "temperature", "top_p", "top_k", "stop_sequences")
_STOP_REASONS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "content_filter": "refusal",
    **dict.fromkeys(("tool_call", "tool_calls"), "tool_use"),
}
# The names under `gen_ai.usage` that each count has had.
_USAGE = {
    "input_tokens": ("input_tokens", "prompt_tokens"),
    "output_tokens": ("output_tokens", "completion_tokens"),
    "cache_read_input_tokens": ("cache_read.input_tokens", "cache_read_input_tokens"),
    "cache_creation_input_tokens": ("cache_creation.input_tokens", "cache_creation_input_tokens"),
}
_BLOCK_TYPES = {"text", "image", "document", "thinking", "redacted_thinking", "compaction", "search_result"}


def _plain(value: object) -> Any:
    """OTLP's `AnyValue` without its wrapping."""
    kind, inner = next(iter(as_dict(value).items()), ("", None))
    if kind == "arrayValue":
        return [_plain(item) for item in as_list(as_dict(inner).get("values"))]
    if kind == "kvlistValue":
        return _attributes(as_dict(inner).get("values"))
    return int(str(inner)) if kind == "intValue" and as_text(inner).isdecimal() else inner


def _attributes(raw: object) -> Json:
    return as_dict(raw) or {as_text(pair.get("key")): _plain(pair.get("value")) for pair in map(as_dict, as_list(raw))}


def _first(fields: Json, *keys: str) -> Any:
    return next((fields[key] for key in keys if fields.get(key) is not None), None)


@dataclass
class _Span:
    raw: Json
    place: Steps
    attributes: Json
    # The name and the fields of each event, and of each log record that refers to the span.
    events: list[tuple[str, Json]] = field(default_factory=list)

    def __post_init__(self) -> None:
        context = as_dict(self.raw.get("context"))
        self.trace = as_text(self.raw.get("traceId") or context.get("trace_id"))
        self.id = as_text(self.raw.get("spanId") or context.get("span_id"))
        self.parent = as_text(_first(self.raw, "parentSpanId", "parent_id"))
        nanoseconds = str(self.raw.get("startTimeUnixNano"))[:19]
        self.time = int(nanoseconds) / 1e9 if nanoseconds.isdecimal() else time_of(self.raw.get("start_time"))
        for event in map(as_dict, as_list(self.raw.get("events"))):
            self.add_event(event)

    def add_event(self, event: Json) -> None:
        fields = _attributes(event.get("attributes")) | as_dict(parsed(_plain(event.get("body"))))
        self.events.append((as_text(event.get("eventName") or event.get("name") or fields.get("event.name")), fields))
        self.attributes = {key: value for key, value in fields.items() if "." in key} | self.attributes

    def get(self, *names: str) -> Any:
        return _first(self.attributes, *(f"gen_ai.{name}" for name in names))

    @property
    def asks_claude(self) -> bool:
        model, provider = as_text(self.get("request.model", "response.model")), str(self.get("provider.name", "system"))
        is_request = self.get("operation.name") in (None, "chat", "text_completion", "generate_content")
        return is_request and bool(model) and ("claude" in model or "anthropic" in provider.lower())


def _nested(holder: Json, place: Steps, *keys: str) -> Iterator[tuple[Json, Steps]]:
    for index, item in enumerate(map(as_dict, as_list(holder.get(keys[0])))):
        inner = (*place, keys[0], index)
        yield from _nested(item, inner, *keys[1:]) if keys[1:] else [(item, inner)]


def _spans(records: list[Json], *, is_list: bool) -> list[_Span]:
    raw: list[tuple[Json, Steps]] = []
    logs: list[tuple[Json, Steps]] = []
    for index, record in enumerate(records):
        place = (index,) if is_list else ()
        raw += [(record, place)] if _is_span(record) else _nested(record, place, "resourceSpans", "scopeSpans", "spans")
        logs += _nested(record, place, "resourceLogs", "scopeLogs", "logRecords")
    spans = [_Span(span, place, _attributes(span.get("attributes"))) for span, place in raw]
    by_id = {span.id: span for span in spans}
    for log, _ in logs:
        if span := by_id.get(as_text(log.get("spanId"))):
            span.add_event(log)
    return spans


def _is_span(record: Json) -> bool:
    return "attributes" in record and ("spanId" in record or "span_id" in as_dict(record.get("context")))


def _indexed(attributes: Json, prefix: str) -> list[Json]:
    """The items that attributes such as `gen_ai.prompt.0.role` spell out. With some missing, there are none."""
    items: dict[str, Json] = defaultdict(dict)
    for key, value in attributes.items():
        index, _, name = key.removeprefix(prefix).partition(".")
        if key.startswith(prefix) and index.isdecimal():
            items[index][name] = value
    # A span keeps only so many attributes, and drops the oldest.
    return [items[str(index)] for index in range(len(items))] if all(str(n) in items for n in range(len(items))) else []


def _chat(span: _Span, side: str, older_name: str, event_names: tuple[str, ...]) -> list[Json]:
    """The messages of the input or of the output, in whichever form the span has them."""
    whole = as_list(parsed(span.get(f"{side}.messages", older_name)))
    from_events = [
        {"role": name.split(".")[1], **fields, **as_dict(parsed(fields.get("message")))}
        for name, fields in span.events
        if name in event_names
    ]
    return [as_dict(message) for message in whole] or _indexed(span.attributes, f"gen_ai.{older_name}.") or from_events


def _call(call: Json) -> Json:
    call = call | as_dict(call.get("function"))
    arguments = as_dict(parsed(call.get("arguments")))
    return {"type": "tool_use", "id": call.get("id"), "name": call.get("name"), "input": arguments}


def _is_content(value: object) -> bool:
    """Whether the value is a list of the API's blocks, and not some other JSON that a text may hold."""
    kinds = [type_of(as_dict(item)) for item in as_list(value)]
    return bool(kinds) and all(kind in _BLOCK_TYPES or kind.endswith(("tool_use", "tool_result")) for kind in kinds)


def _result(call_id: object, output: object) -> Json:
    content = parsed(output) if _is_content(parsed(output)) else output if isinstance(output, str) else compact(output)
    return {"type": "tool_result", "tool_use_id": call_id, **({} if output is None else {"content": content})}


def _blocks_of_part(part: Json) -> list[Json]:
    kind = type_of(part)
    if kind in ("text", "reasoning") and "content" in part:
        name = "text" if kind == "text" else "thinking"
        return [{"type": name, name: as_text(part["content"])}] if part["content"] or kind != "text" else []
    if kind == "tool_call":
        return [_call(part)]
    if kind == "tool_call_response":
        return [_result(part.get("id"), _first(part, "response", "result"))]
    # Instrumentations pass on the blocks for which the conventions have no part. Of media they keep too little.
    return [part] if _is_content([part]) else []


def _blocks(message: Json) -> list[Json]:
    content, role = message.get("content"), message.get("role")
    if role == "tool" and "parts" not in message:
        return [_result(_first(message, "tool_call_id", "id"), content)]
    plain = [{"type": "reasoning" if role == "thinking" else "text", "content": content}] if content else []
    is_list = isinstance(content, list) or _is_content(parsed(content))
    parts = as_list(message.get("parts")) or (parsed(content) if is_list else plain)
    blocks = [block for part in parts for block in _blocks_of_part(as_dict(part))]
    calls = as_list(parsed(message.get("tool_calls"))) or _indexed(message, "tool_calls.")
    ids = [block.get("id") for block in blocks]
    return blocks + [_call(call) for call in map(as_dict, calls) if call.get("id") not in ids]


def _prompt(span: _Span) -> Json:
    """The `system` and `messages` of the request."""
    instructions = parsed(span.get("system_instructions"))
    system = _blocks({"content": instructions}) if instructions else []
    messages: list[Json] = []
    role_before = None
    events = tuple(f"gen_ai.{role}.message" for role in ("system", "user", "assistant", "tool"))
    for message in _chat(span, "input", "prompt", events):
        role, blocks = message.get("role"), _blocks(message)
        if role == "system" and not messages:
            system += blocks
        elif role == role_before == "tool":
            messages[-1]["content"] += blocks
        elif blocks:
            messages.append({"role": role if role in ("assistant", "system") else "user", "content": blocks})
        role_before = role if blocks else role_before
    return without_nulls({"system": system or None, "messages": messages})


def _tools(span: _Span) -> Iterator[Json]:
    listed = as_list(parsed(span.get("tool.definitions"))) or _indexed(span.attributes, "llm.request.functions.")
    for tool in (as_dict(each) | as_dict(as_dict(each).get("function")) for each in listed):
        schema = parsed(_first(tool, "input_schema", "parameters"))
        yield without_nulls({"name": tool.get("name"), "description": tool.get("description"), "input_schema": schema})


def _usage(span: _Span) -> Json:
    counts = {key: span.get(*(f"usage.{name}" for name in names)) for key, names in _USAGE.items()}
    usage = {key: int(str(count)) for key, count in counts.items() if str(count).isdecimal()}
    cached = sum(count for key, count in usage.items() if key.startswith("cache_"))
    # The conventions count cached tokens as input, and the API does not.
    if usage.get("input_tokens", -1) >= cached:
        usage["input_tokens"] -= cached
    return usage


def _answer(span: _Span) -> Answer:
    status, output = as_dict(span.raw.get("status")), _chat(span, "output", "completion", ("gen_ai.choice",))
    has_failed = str(_first(status, "code", "status_code")) in ("2", "STATUS_CODE_ERROR", "ERROR")
    if has_failed or "error.type" in span.attributes:
        text = as_text(_first(status, "message", "description") or span.attributes.get("exception.message"))
        # The SDK's exceptions are named after the API's types of error, but for this one.
        name = str(span.attributes.get("error.type")).lower().replace("bad", "invalid")
        named = (code for code, kind in ERROR_TYPES.items() if name in (str(code), kind.replace("_", "")))
        return failure_of(text, next(named, None))
    reasons = [*(message.get("finish_reason") for message in output), *as_list(span.get("response.finish_reasons"))]
    reason = next(filter(None, map(as_text, reasons)), "")
    content = [block for message in output for block in _blocks(message)]
    known = {"id": as_text(span.get("response.id")), "model": as_text(span.get("response.model", "request.model"))}
    return reply_of(content, **known, stop_reason=_STOP_REASONS.get(reason, reason), usage=_usage(span))


def _interaction(span: _Span) -> Interaction:
    fields = {key: span.get(f"request.{key}", f"response.{key}") for key in _FIELDS}
    body = without_nulls(fields | {"tools": list(_tools(span)) or None}) | _prompt(span)
    absent = [key for key in ("messages", "system", "tools") if not body.get(key)]
    envelope = Envelope(unknown=(*_UNKNOWN, *absent))
    return Interaction(body, envelope=envelope, time=span.time, answer=_answer(span), place=span.place)


def _restore_replies(found: list[Interaction]) -> None:
    """Gives each reply the blocks, even calls, that its span left out and that the next request shows it had."""
    histories = (each.body["messages"] for each in found)
    echoes = (message["content"] for history in histories for message in history[-2:] if message["role"] == "assistant")
    by_call: dict[str | None, list[Json]] = {
        as_text(call.get("id")): echo for echo in echoes for call in of_type(echo, "tool_use")
    }
    for answer in filter(None, (each.answer for each in found)):
        ids = filter(None, (as_text(call.get("id")) for call in of_type(answer.content, "tool_use")))
        if len(echo := by_call.get(next(ids, None), [])) > len(answer.content):
            answer.body["content"] = [unmarked(block) for block in echo]


def _failed_run(made: list[tuple[_Span, Interaction]]) -> list[Interaction]:
    """Of the runs in a file, the last that had an error. A span with no parent may be part of any run."""
    failed = [(span, each) for span, each in made if each.answer and each.answer.status != 200 and span.parent]
    if not failed:
        return [each for _, each in made]
    last, failure = failed[-1]
    history = failure.body["messages"]
    # Each question of a chat may have a trace of its own.
    earlier = ((span, each) for span, each in made if each.answer and each.answer.content)
    traces = {last.trace, *(span.trace for span, each in earlier if _leads_to(each, history))}
    return [each for span, each in made if span.trace in traces or not span.parent]


def _leads_to(earlier: Interaction, history: list[Json]) -> bool:
    echo = {"role": "assistant", "content": earlier.answer and earlier.answer.content}
    return history[: len(earlier.body["messages"]) + 1] == [*earlier.body["messages"], echo]


def read_spans(data: object, document: Document, *, named: bool) -> Trace | None:
    records = records_in(data)
    if not any("resourceSpans" in record or _is_span(record) for record in records):
        return None
    spans = [span for span in _spans(sendable(records, document), is_list=isinstance(data, list)) if span.asks_claude]
    # A framework's span may wrap the SDK's own, and tell of the same request.
    wrapping = {(span.trace, span.parent) for span in spans if span.parent}
    spans = sorted((span for span in spans if (span.trace, span.id) not in wrapping), key=lambda span: span.time or 0)
    made = [(span, _interaction(span)) for span in spans]
    _restore_replies([each for _, each in made])
    run = [each if each.body["messages"] else replace(each, body=ABSENT) for each in _failed_run(made)]
    return Trace([each for _, each in made], run)
