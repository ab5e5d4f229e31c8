"""Converse through boto3: requests, a stream put together as a response, and the loop of the loop matrix."""

import json
from contextlib import closing

from cloud_clients import BEDROCK_MODEL, boto3_client
from loops import SITE_TOOLS


def spec(name="lookup", **fields):
    return {"toolSpec": {"name": name, "inputSchema": {"json": {"type": "object"}}, **fields}}


def turn(role, *blocks):
    return {"role": role, "content": [{"text": block} if isinstance(block, str) else block for block in blocks]}


def use(id="a", **fields):
    return {"toolUse": {"toolUseId": id, "name": "lookup", "input": {}, **fields}}


def result(id="a", *content, **fields):
    return {"toolResult": {"toolUseId": id, "content": list(content or [{"text": "fine"}]), **fields}}


def document(name="notes", format="txt", **fields):
    return {"document": {"name": name, "format": format, "source": {"text": "Some notes."}, **fields}}


TOOL_CONFIG = {"tools": [spec()]}
CACHE_POINT = {"cachePoint": {"type": "default"}}


def answered(*reply, calls=None, **fields):
    messages = [turn("user", "Hi"), turn("assistant", *(calls or [use()])), turn("user", *reply)]
    return {"messages": messages, "toolConfig": TOOL_CONFIG, **fields}


def _block_of(pieces):
    def joined(*path):
        values = pieces
        for key in path:
            values = [value[key] for value in values if key in value]
        return values

    if started := [piece["toolUse"] for piece in pieces if "name" in piece.get("toolUse", {})]:
        return {"toolUse": started[0] | {"input": json.loads("".join(joined("toolUse", "input")) or "{}")}}
    if joined("reasoningContent", "redactedContent"):
        return pieces[0]
    if joined("reasoningContent"):
        thought = {key: "".join(joined("reasoningContent", key)) for key in ("text", "signature")}
        return {"reasoningContent": {"reasoningText": thought}}
    text = {"text": "".join(joined("text"))}
    return {"citationsContent": {"content": [text], "citations": joined("citation")}} if joined("citation") else text


def assembled(events):
    response, pieces = {}, {}
    for event in events:
        [(name, payload)] = event.items()
        if name in ("contentBlockStart", "contentBlockDelta"):
            pieces.setdefault(payload["contentBlockIndex"], []).append(payload.get("start") or payload["delta"])
        elif name in ("messageStop", "metadata"):
            response |= payload
    return response | {"output": {"message": {"role": "assistant", "content": [*map(_block_of, pieces.values())]}}}


def converse(url, stream=False, **request):
    request = {"modelId": BEDROCK_MODEL, "messages": [turn("user", "Hi")]} | request
    with closing(boto3_client(url)) as client:
        if stream:
            return assembled(client.converse_stream(**request)["stream"])
        return {key: value for key, value in client.converse(**request).items() if key != "ResponseMetadata"}


def content_of(response):
    return response["output"]["message"]["content"]


def _result(call, change):
    changes = {
        "wrong-id": {"toolUseId": f"{call['toolUseId']}x"},
        "is-error-string": {"status": "true"},
        "is-error-empty": {"status": "error", "content": []},
        "dict-content": {"content": [{"json": {"state": "fine"}}]},
        "list-content": {"content": [{"json": ["fine"]}]},
        "other-output": {"content": [{"text": "something else entirely"}]},
    }
    return result(call["toolUseId"], {"text": f"{call['name']} is fine"})["toolResult"] | changes.get(change, {})


def run(url, change=None, stream=False, **fields):
    """Gives every response. The changes are those of `loops`, as they look in Converse."""
    prompt = "Is tomorrow all right?" if change == "reworded-prompt" else "Can we pour concrete tomorrow?"
    messages, responses = [turn("user", prompt)], []
    # Long enough to be cached.
    tools = [spec(name, description="It looks up one fact about a site. " * 60) for name in SITE_TOOLS]
    while True:
        config = {"toolConfig": {"tools": tools}}
        if change == "reorders-cached-tools":
            tools = tools[::-1]
            config = {"toolConfig": {"tools": [*tools, CACHE_POINT]}}
        if change == "drops-tool-config" and responses:
            config = {}
        responses.append(converse(url, stream, messages=messages, **config, **fields))
        if responses[-1]["stopReason"] != "tool_use":
            return responses
        content = [b for b in content_of(responses[-1]) if not ("reasoningContent" in b and change == "drops-thinking")]
        results = [{"toolResult": _result(block["toolUse"], change)} for block in content if "toolUse" in block]
        replies = {
            "first-call-only": [results[:1]],
            "message-per-result": [[each] for each in results],
            "duplicate-result": [[*results, results[0]]],
            "text-before-results": [["Here you are.", *results]],
            "reversed-results": [results[::-1]],
        }
        messages += [] if change == "no-echo" else [turn("assistant", *content)]
        messages += [turn("user", *reply) for reply in replies.get(change, [results])]
