"""Scripted traces, in the forms that Claude Code and OpenTelemetry's instrumentations write."""

import json
from pathlib import Path

from support import text

MODEL = "claude-sonnet-5"
USAGE = {"input_tokens": 3, "cache_read_input_tokens": 9000, "cache_creation_input_tokens": 1000, "output_tokens": 50}


def write_lines(name, rows):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


class Rows:
    """The rows of a transcript. Each follows the one before, unless `after` names another."""

    def __init__(self, name="main", second=0, **common):
        self.name, self.second, self.common, self.rows, self.last = name, second, common, [], None

    def add(self, kind, after=..., **fields):
        parent, self.last = self.last if after is ... else after, f"{self.name}-{len(self.rows)}"
        self.second += 1
        stamp = f"2026-12-01T10:00:{self.second:02}.000Z"
        start = {"parentUuid": parent, "isSidechain": False, "sessionId": "run", "type": kind, "uuid": self.last}
        self.rows.append({**start, "timestamp": stamp, **self.common, **fields})
        return self.last

    def user(self, content, **fields):
        return self.add("user", message={"role": "user", "content": content}, **fields)

    def assistant(self, message_id, *blocks, **fields):
        message = {"id": message_id, "role": "assistant", "model": MODEL, "stop_reason": None, "usage": USAGE}
        contents = ([text(block) if isinstance(block, str) else block] for block in blocks)
        return [self.add("assistant", message=message | {"content": each}, **fields) for each in contents]

    def error(self, words, **fields):
        message = {"id": f"error-{len(self.rows)}", "model": "<synthetic>", "content": [text(words)]}
        return self.add("assistant", message=message, isApiErrorMessage=True, **fields)

    def request(self, tools):
        shape = {"system": [text("You run a shop.")], "tools": tools}
        params = {"model": MODEL, "max_tokens": 4000, "betas": ["claude-code-20250219"]}
        self.rows.append({"type": "api-request-shape", "shapeHash": "s", "shape": shape})
        self.rows.append({"type": "api-request-blob", "hash": "b", "message": {"role": "user", "content": "A copy"}})
        self.rows.append({"type": "api-request", "id": "r", "shapeHash": "s", "params": params})


def any_value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(any_value, value))}}
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}


def pairs(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items()]


def _part(block):
    if block["type"] == "tool_use":
        return {"type": "tool_call", "id": block["id"], "name": block["name"], "arguments": block["input"]}
    if block["type"] == "tool_result":
        return {"type": "tool_call_response", "id": block["tool_use_id"], "response": block["content"]}
    return {"type": {"thinking": "reasoning"}.get(block["type"], "text"), "content": block[block["type"]]}


def _blocks(message):
    return [text(message["content"])] if isinstance(message["content"], str) else message["content"]


def _with_parts(messages):
    return [{"role": message["role"], "parts": list(map(_part, _blocks(message)))} for message in messages]


def _as_chat(messages):
    for message in messages:
        blocks = _blocks(message)
        for result in (block for block in blocks if block["type"] == "tool_result"):
            yield {"role": "tool", "tool_call_id": result["tool_use_id"], "content": result["content"]}
        words = "".join(block.get("text", "") for block in blocks)
        calls = [block for block in blocks if block["type"] == "tool_use"]
        calls = [{"id": call["id"], "name": call["name"], "arguments": json.dumps(call["input"])} for call in calls]
        if words or calls:
            yield {"role": message["role"], "content": words, "tool_calls": calls}


def _flat(prefix, value):
    if not isinstance(value, dict | list):
        return {prefix: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for step, item in items for key, leaf in _flat(f"{prefix}.{step}", item).items()}


def _content(form, messages, replies):
    """The attributes and the events that hold the messages."""
    if form == "indexed":
        sides = {"prompt": list(_as_chat(messages)), "completion": list(_as_chat(replies))}
        return _flat("gen_ai", sides), []
    if form == "events":
        events = [(f"gen_ai.{each['role']}.message", each) for each in _as_chat(messages)]
        return {}, events + [("gen_ai.choice", {"message": each}) for each in _as_chat(replies)]
    sides = {"gen_ai.input.messages": _with_parts(messages), "gen_ai.output.messages": _with_parts(replies)}
    if form == "details":
        return {}, [("gen_ai.client.inference.operation.details", sides)]
    return {key: json.dumps(value) for key, value in sides.items() if form == "current"}, []


def span(number, messages, reply=None, error=None, form="current", attributes=(), **fields):
    content, events = _content(form, messages, [reply] if reply else [])
    common = {"gen_ai.provider.name": "anthropic", "gen_ai.operation.name": "chat", "gen_ai.request.model": MODEL}
    usage = {"input_tokens": 10_003, "cache_read.input_tokens": 9000, "output_tokens": 50} if reply else {}
    return {
        "traceId": f"trace{number}",
        "spanId": f"span{number}",
        "startTimeUnixNano": str((1_796_000_000 + number) * 10**9),
        "attributes": pairs(common | _flat("gen_ai.usage", usage) | content | dict(attributes)),
        "events": [{"name": name, "attributes": pairs(each)} for name, each in events],
        "status": {"code": 2, "message": error} if error else {},
        **fields,
    }


def otlp(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}
