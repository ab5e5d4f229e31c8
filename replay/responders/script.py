"""The pieces of a scripted reply, and copies of a script that repeats."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, replace
from typing import Any

from ..cassette.model import Turn
from ..cassette.scripted import scripted_id
from ..errors import ReplayError, did_you_mean, hides_our_frames
from ..protocol.values import Json, compact, from_json

__tracebackhide__ = hides_our_frames
_SERVER_TOOLS = (
    "web_search",
    "web_fetch",
    "code_execution",
    "bash_code_execution",
    "text_editor_code_execution",
    "tool_search_tool_regex",
    "tool_search_tool_bm25",
    "advisor",
)
_ID = re.compile(r'(?<=")((?:srv|mcp)?toolu|msg|container)_\w+(?=")')


@dataclass(frozen=True)
class Call:
    """A scripted call, which the client gets as a `tool_use` block. Make one with `call`."""

    name: str
    input: Json
    from_code: bool = False
    result: Any = None

    def returns(self, result: object) -> Call:
        """What this call's tool double returns. Anything but a string is sent as JSON text."""
        return replace(self, result=result if isinstance(result, str) else json.dumps(result))

    def fails(self, message: str) -> Call:
        """This call's tool double raises `ToolFailure(message)`."""
        return replace(self, result={"content": message, "is_error": True})


Block = str | Call | Json


def call(name: str, input: Json | None = None, /, *, from_code: bool = False, **arguments: Any) -> Call:
    """A call to one of the client's tools; with `from_code`, made by a script in a container."""
    return Call(name, {**(input or {}), **arguments}, from_code)


def thinking(text: str = "") -> Json:
    """A signed thinking block. Current models leave its text empty by default."""
    return {"type": "thinking", "thinking": text}


def server_call(name: str = "web_search", /, **arguments: Any) -> Json:
    """A call to a server tool. If text follows it in the reply, its result is filled in and the turn goes on.

    At the end of a reply, or beside a `call`, it stays open, and its result opens the next reply.
    """
    if name not in _SERVER_TOOLS:
        hint = did_you_mean(str(name), _SERVER_TOOLS) or "; a tool of your own is called with `call`"
        raise ReplayError(f"there is no server tool `{name}`{hint} (a newer one can be scripted as a raw block)")
    return {"type": "server_tool_use", "name": name, "input": arguments}


def content_of(blocks: tuple[Block, ...]) -> list[Any]:
    return [
        {"name": block.name, "input": block.input, "from_code": block.from_code} if isinstance(block, Call) else block
        for block in blocks
    ]


def results_of(blocks: tuple[Block, ...]) -> list[Any] | None:
    calls = [b for b in blocks if isinstance(b, Call) or (isinstance(b, dict) and b.get("type") == "tool_use")]
    results = [call.result if isinstance(call, Call) else None for call in calls]
    return results if any(result is not None for result in results) else None


def copies_of(turns: list[Turn], seed: str) -> list[Turn]:
    """A script's turns with new ids, since no two responses of the API share one."""
    issued = {match[0] for turn in turns if turn.answer for match in _ID.finditer(compact(turn.answer.body))}

    def new_id(match: re.Match[str]) -> str:
        return scripted_id(f"{match[1]}_01", seed + match[0]) if match[0] in issued else match[0]

    def renewed(value: Any) -> Any:
        return from_json(_ID.sub(new_id, compact(value)))

    copies: dict[Turn | None, Turn] = {}
    for turn in turns:
        copies[turn] = replace(
            turn,
            parent=copies.get(turn.parent),
            answer=turn.answer and replace(turn.answer, body=renewed(turn.answer.body)),
            messages=renewed(turn.messages),
            holds=[],
        )
    return list(copies.values())
