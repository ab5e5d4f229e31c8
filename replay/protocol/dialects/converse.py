"""Bedrock's `Converse` and `ConverseStream`, which have shapes of their own for requests, responses and events.

What a response has beside its message, such as `metrics` or a guardrail's `trace`, is among the answer's notes.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from hashlib import sha256
from typing import Any
from urllib.parse import quote

from ..assemble import assemble
from ..blocks import KEPT, blocks_of, type_of
from ..clouds import path_of
from ..delivery import Frame
from ..events import events_of
from ..http import HttpReply
from ..traffic import COUNT_TOKENS, MESSAGES, Answer, Envelope, Target
from ..values import Json, as_count, as_dict, as_list, as_text, to_json, without_nulls
from . import converse_shapes as shapes
from . import event_stream
from .api import Headers, ReplyContext
from .bedrock import MODEL_PATH, Bedrock
from .converse_shapes import anonymous, merged, read, value_at, write

_MODEL_FIELDS = "additionalModelRequestFields"
_BETAS = f"{_MODEL_FIELDS}.anthropic_beta"
# Where the two differ. Both have the API's other reasons.
_STOP_REASONS = {"content_filtered": "refusal", "guardrail_intervened": "refusal"}
# What a response has beside its message, and a script may give as a further field of a reply.
_SCRIPTABLE = ("trace", "metrics", "performanceConfig", "serviceTier")
_LAST_FRAMES = re.compile("messageStop|metadata|.*Exception")


def _path(model_id: str, *, stream: bool = False) -> str:
    return f"/model/{quote(model_id, safe='')}/converse{'-stream' * stream}"


def _is_own_body(body: Json) -> bool:
    """Whether a body has Converse's fields or its blocks, which have no `type`, and none of what the API requires."""
    messages = map(as_dict, as_list(body.get("messages")))
    blocks = [block for message in messages for block in blocks_of(message.get("content"))]
    has_own_blocks = bool(blocks) and all(block and "type" not in block for block in blocks)
    has_own_fields = not body.keys().isdisjoint(("toolConfig", "inferenceConfig", _MODEL_FIELDS))
    return (has_own_blocks or has_own_fields) and body.keys().isdisjoint(("model", "max_tokens", "anthropic_version"))


def own_stop_reason(answer: Answer) -> str:
    """The answer's `stopReason`."""
    recorded = as_text(value_at(answer.stream, f"{KEPT}.stopReason"))
    if _STOP_REASONS.get(recorded) == answer.stop_reason:
        return recorded
    return "content_filtered" if answer.stop_reason == "refusal" else answer.stop_reason


def _beside_message(answer: Answer) -> Json:
    """All that a response has but its `output`."""
    usage = write(answer.message.get("usage"), shapes.USAGE) or {}
    total = sum(as_count(usage.get(count.converse)) for count in shapes.COUNTS)
    usage = {key: value for key, value in usage.items() if value != []} | {"totalTokens": total}
    notes = {key: note for key, note in as_dict(answer.stream.get(KEPT)).items() if key != "toolUse"}
    notes |= {key: answer.message[key] for key in _SCRIPTABLE if key in answer.message}
    return merged({"usage": usage, "metrics": {"latencyMs": 0}}, notes) | {"stopReason": own_stop_reason(answer)}  # type: ignore[no-any-return]


def _written_block(block: Json, answer: Answer) -> Json | None:
    written: Json | None = write(block, shapes.BLOCKS)
    if written and "toolUse" in written:
        written["toolUse"] |= as_dict(value_at(answer.stream, f"{KEPT}.toolUse"))
    return written


def _completed(answer: Answer, beside: Json, blocks: Iterable[Any]) -> Answer:
    """The answer, whose message has only `content`, with what the response had `beside` that and in its calls."""
    notes = anonymous({key: value for key, value in beside.items() if key not in ("output", "p")})
    usage = read(as_dict(notes.pop("usage", None)), shapes.USAGE)
    if unknown := {key: value for key, value in usage.pop(KEPT, {}).items() if value}:
        notes["usage"] = unknown
    reason = as_text(notes.pop("stopReason", None))
    notes |= {"stopReason": reason} if reason in _STOP_REASONS else {}
    # Bedrock has not always given its calls a `type`.
    if kind := next(filter(None, (value_at(block, "toolUse.type") for block in blocks)), None):
        notes["toolUse"] = {"type": kind}
    # Converse has no id for a message, and the API's clients need one.
    id = f"msg_bdrk_{sha256(to_json([answer.content, usage])).hexdigest()[:24]}"
    ending = {"stop_reason": _STOP_REASONS.get(reason, reason) or None, "stop_sequence": None, "usage": usage}
    message = {"id": id, "type": "message", "role": "assistant", "content": answer.content, **ending}
    return Answer(message, stream=answer.stream | {KEPT: notes})


def _read_delta(delta: Json) -> tuple[Json, Json | None]:
    """The block that this delta would open, and the API's delta. Only a call has an event for its start."""
    thinking = {"type": "thinking", "thinking": "", "signature": ""}
    if (text := delta.get("text")) is not None:
        return {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
    if citation := delta.get("citation"):
        return {"type": "text", "text": ""}, {"type": "citations_delta", "citation": read(citation, shapes.CITATIONS)}
    if (text := value_at(delta, "reasoningContent.text")) is not None:
        return thinking, {"type": "thinking_delta", "thinking": text}
    if signature := value_at(delta, "reasoningContent.signature"):
        return thinking, {"type": "signature_delta", "signature": signature}
    if (text := value_at(delta, "toolUse.input")) is not None:
        return {}, {"type": "input_json_delta", "partial_json": text}
    if "reasoningContent" in delta:
        return read(delta, shapes.BLOCKS), None
    return {"type": KEPT}, {"type": KEPT, KEPT: delta}


def _written_delta(delta: Json) -> Json | None:
    return {
        "text_delta": {"text": delta.get("text")},
        "citations_delta": {"citation": write(delta.get("citation"), shapes.CITATIONS)},
        "thinking_delta": {"reasoningContent": {"text": delta.get("thinking")}},
        "signature_delta": {"reasoningContent": {"signature": delta.get("signature")}},
        "input_json_delta": {"toolUse": {"input": delta.get("partial_json")}},
        KEPT: delta.get(KEPT),
    }.get(type_of(delta))


def _read_events(frames: list[tuple[str, Json]]) -> Iterator[Json]:
    opened: list[object] = []
    for name, payload in frames:
        index = payload.get("contentBlockIndex")
        if name == "messageStart":
            yield {"type": "message_start", "message": {"role": "assistant"}}
        elif name == "contentBlockStart":
            opened.append(index)
            block = read(as_dict(payload.get("start")), shapes.BLOCKS)
            start = block | {"input": {}} if type_of(block) == "tool_use" else block
            yield {"type": "content_block_start", "index": index, "content_block": start}
        elif name == "contentBlockDelta":
            start, delta = _read_delta(as_dict(payload.get("delta")))
            if index not in opened[-1:]:
                opened.append(index)
                yield {"type": "content_block_start", "index": index, "content_block": start}
            yield from [{"type": "content_block_delta", "index": index, "delta": delta}] if delta else ()
        elif name in ("contentBlockStop", "metadata"):
            yield {"type": "message_stop" if name == "metadata" else "content_block_stop"}
        elif event_stream.EXCEPTION_NAME.fullmatch(name):
            yield event_stream.error_event(name, payload)


def _written_events(answer: Answer) -> Iterator[tuple[Json, str, Json]]:
    """The name and the payload of each frame, after the API's event that it stands for."""
    metadata = _beside_message(answer)
    stop: Json = {key: metadata.pop(key) for key in ("stopReason", "additionalModelResponseFields") if key in metadata}
    # A cut stream may lack the last of these events, so `events_of` decides whether each is sent.
    endings: dict[str, tuple[str, Json]] = {
        "message_delta": ("messageStop", stop),
        "message_stop": ("metadata", metadata),
    }
    index, block = -1, None
    for event in events_of(answer):
        kind = type_of(event)
        if kind == "message_start":
            yield event, "messageStart", {"role": "assistant"}
        elif kind in endings:
            yield event, *endings[kind]
        elif kind == "content_block_start" and (block := _written_block(event["content_block"], answer)) is not None:
            index += 1
            if value_at(block, "reasoningContent.redactedContent"):
                yield event, "contentBlockDelta", {"contentBlockIndex": index, "delta": block}
            elif block and type_of(event["content_block"]) not in ("text", "thinking"):
                as_dict(block.get("toolUse")).pop("input", None)
                yield event, "contentBlockStart", {"contentBlockIndex": index, "start": block}
        elif kind == "content_block_delta" and block is not None and (delta := _written_delta(event["delta"])):
            yield event, "contentBlockDelta", {"contentBlockIndex": index, "delta": delta}
        elif kind == "content_block_stop" and block is not None:
            yield event, "contentBlockStop", {"contentBlockIndex": index}
        elif kind == "error":
            yield event, "", {}


class Converse(Bedrock):
    """Bedrock's Converse. Blocks that it has no form for, such as those of server tools, are left out of responses."""

    name = "converse"
    paths = re.compile(f"{MODEL_PATH}/(converse(?:-stream)?)$")
    origin = "https://bedrock-runtime.us-east-1.amazonaws.com"
    translates = True

    def takes_over(self, target: Target, body: Any) -> bool:
        return target.dialect == Bedrock.name and value_at(body, "input.converse") is not None

    def is_text_completion(self, target: Target, body: Any) -> bool:
        return False

    def unwrapped(self, target: Target, body: Any) -> Any:
        return value_at(body, "input.converse", body) if target.endpoint == COUNT_TOKENS else body

    def message(self, written: Any) -> Any:
        return read(written, shapes.MESSAGE) if isinstance(written, dict) else written

    def fields(self, target: Target, body: Json) -> Json:
        # Clients send an empty `system` and `inferenceConfig`.
        own = {key: value for key, value in body.items() if value not in (None, [], {}) and key != "messages"}
        passed_on = dict(as_dict(own.pop(_MODEL_FIELDS, None)))
        if "reasoning_config" in passed_on:
            passed_on["thinking"] = passed_on.pop("reasoning_config")
        fields = merged(read(own, shapes.REQUEST), passed_on)
        messages = {"messages": body["messages"]} if "messages" in body else {}
        return super().fields(target, fields | messages | without_nulls({"model": target.model}))

    def revised(self, written: Json, fields: Json) -> Json:
        """What has not changed keeps its spelling, such as a result's `json`, which the API's form does not show."""
        passed_on = {key: value for key, value in fields.items() if key not in ("model", "stream", KEPT)}
        for field in shapes.REQUEST_FIELDS:
            passed_on = shapes.without(passed_on, field.api)
        built_in = [tool for tool in as_list(fields.get("tools")) if not write(tool, shapes.TOOLS)]
        passed_on |= without_nulls({"tools": built_in or None, "anthropic_beta": value_at(written, _BETAS)})
        body: Json = write(fields, shapes.REQUEST) | ({_MODEL_FIELDS: passed_on} if passed_on else {})
        spellings = {to_json(write(self.message(each), shapes.MESSAGE)): each for each in written["messages"]}
        body["messages"] = [spellings.get(to_json(each), each) for each in body.get("messages", [])]
        return {key: value for key, value in written.items() if key in body or not value} | body

    def path_and_body(self, endpoint: str, fields: Json, betas: tuple[str, ...] | None) -> tuple[str, Json]:
        body = self.revised({"messages": []} | (shapes.with_value({}, _BETAS, betas) if betas else {}), fields)
        return _path(str(fields.get("model")), stream=fields.get("stream") is True), body

    def logged_request(self, arguments: Json) -> tuple[Target, Json] | None:
        """boto3's `converse` is given the model too. On the wire that is in the path, so a body alone names none."""
        if "modelId" not in arguments:
            return (Target(MESSAGES, None, self.name), arguments) if _is_own_body(arguments) else None
        path = path_of(_path(as_text(arguments["modelId"])))
        target = self.target(path) if self.paths.search(path) else None
        return target and (target, shapes.without(arguments, "modelId"))

    def envelope(self, body: Json, headers: Envelope) -> Envelope:
        betas = value_at(body, _BETAS)
        implied = {"anthropic_version": "bedrock-2023-05-31", "anthropic_beta": [betas] if as_text(betas) else betas}
        return super().envelope(implied, headers)

    def finding_path(self, path: str, written: Json) -> str:
        steps = path.split(".")
        if steps[0] in ("", "model", "response"):
            return "modelId" if path == "model" else path
        # Converse has no marker at the top level.
        if path == "cache_control" and value_at(written, f"{_MODEL_FIELDS}.{path}") is None:
            return "messages"
        if steps[0] == KEPT:
            return ".".join(steps[1:])
        if steps[0] == "thinking" and value_at(written, f"{_MODEL_FIELDS}.reasoning_config"):
            steps[0] = "reasoning_config"
        place = shapes.place_of(steps, written, shapes.REQUEST)
        declared = len(as_list(read(value_at(written, "toolConfig.tools"), shapes.TOOLS)))
        if steps[0] == "tools" and value_at(written, f"{_MODEL_FIELDS}.tools") and steps[1:] and steps[1].isdecimal():
            # The tools that are passed on follow those of `toolConfig`.
            steps[1] = str(int(steps[1]) - declared)
            return ".".join(place if steps[1].startswith("-") else [_MODEL_FIELDS, *steps])
        is_passed_on = not place or value_at(written, ".".join([_MODEL_FIELDS, *steps[:2]])) is not None
        return ".".join([_MODEL_FIELDS, *steps] if is_passed_on else place)

    def encode(self, answer: Answer, context: ReplyContext) -> HttpReply:
        """A request may ask for fields of the API's own message. A recorded answer has those that it was sent with."""
        asked: Json = {}
        pointers = as_list(as_dict(context.written).get("additionalModelResponseFieldPaths"))
        for path in (as_text(pointer).strip("/").replace("/", ".") for pointer in pointers):
            if (value := value_at(answer.message, path, answer)) is not answer:
                asked = shapes.with_value(asked, path, value)
        if asked and not self.gave(answer):
            answer = replace(answer, stream=answer.stream | {KEPT: {"additionalModelResponseFields": asked}})
        return super().encode(answer, context)

    def whole(self, answer: Answer) -> tuple[Headers, Any]:
        content = list(filter(None, (_written_block(block, answer) for block in answer.content)))
        return {}, {"output": {"message": {"role": "assistant", "content": content}}} | _beside_message(answer)

    def stream(self, answer: Answer) -> tuple[Headers, list[Frame]]:
        return {"content-type": self.stream_type}, [
            (event, event_stream.frame(name, payload) if name else event_stream.encode(event))
            for event, name, payload in _written_events(answer)
        ]

    def gave(self, answer: Answer) -> bool:
        return KEPT in answer.stream

    def read_stream(self, body: bytes) -> Answer | None:
        if not event_stream.is_event_stream(body) or b"messageStart" not in body[:200]:
            return None
        frames = list(event_stream.payloads(body))
        answer = assemble(_read_events(frames))
        beside = {k: v for name, payload in frames if name in ("messageStop", "metadata") for k, v in payload.items()}
        return _completed(answer, beside, (payload.get("start") for _, payload in frames)) if answer.message else answer

    def read_value(self, status: int, headers: Mapping[str, str], value: Any) -> Answer | None:
        if status != 200 or not isinstance(blocks := value_at(value, "output.message.content"), list):
            return None
        return _completed(Answer({"content": read(blocks, shapes.BLOCKS)}), value, blocks)

    def find_ending(self, received: bytearray, start: int) -> tuple[bool, int]:
        end = event_stream.whole_frames(received, start)
        return any(map(_LAST_FRAMES.fullmatch, event_stream.frame_names(bytes(received[start:end])))), end
