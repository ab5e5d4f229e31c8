"""The conversation in each contender's own file format, written once for a run."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path

from contenders import Session
from workload import FIELDS, PROMPT, Conversation


@cache
def our_cassette(folder: Path, requests: int, variant: int = 0) -> str:
    """With every request and tool output, as a recording has them, and as YAML in our own layout."""
    import replay

    conversation = Conversation.of(requests, variant)
    turns = [{"response": response} for response in conversation.responses]
    turns[0]["request"] = FIELDS | {"messages": [{"role": "user", "content": PROMPT}]}
    for turn, before, page in zip(turns[1:], conversation.responses, conversation.pages, strict=False):
        result = {"type": "tool_result", "tool_use_id": before["content"][-1]["id"], "content": page}
        turn["request"] = {"messages": [{"role": "user", "content": [result]}]}
    draft, file = folder / f"draft-{requests}.json", folder / f"ours-{requests}-{variant}.yaml"
    draft.write_text(json.dumps({"version": 1, "origin": "scripted", "turns": turns}))
    replay.MessagesAPI(draft).save(file)
    return str(file)


@cache
def recorded_by(recorder: Callable[..., Session], folder: Path, requests: int, suffix: str) -> tuple[str, str]:
    """The file that a peer records from our loopback server, and the URL in it, where nothing listens afterwards."""
    import replay

    file = str(folder / f"{recorder.__name__}-{requests}.{suffix}")
    with replay.MessagesAPI(our_cassette(folder, requests)) as api, recorder(file, api.url, mode="all") as client:
        Conversation.of(requests).play(client)
    return file, api.url


def aimock_fixtures(folder: Path, requests: int) -> str:
    """Matched by tool call id, as aimock advises for a loop."""
    fixtures, match = [], {"userMessage": PROMPT, "hasToolResult": False}
    for response in Conversation.of(requests).responses:
        words, *calls = response["content"]
        reply = {"content": words["text"]}
        fixtures.append({"match": match, "response": reply})
        for call in calls:
            reply["toolCalls"] = [{"id": call["id"], "name": call["name"], "arguments": json.dumps(call["input"])}]
            match = {"toolCallId": call["id"]}
    file = folder / f"aimock-{requests}.json"
    file.write_text(json.dumps({"fixtures": fixtures}))
    return str(file)
