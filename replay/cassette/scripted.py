"""Fills in what a scripted response leaves out, as the API would: ids, callers, server results, the container.

The model, the usage and the container's expiry depend on the request, so the fake adds those when it serves.
"""

from __future__ import annotations

import base64
import hashlib
from typing import Any

from ..protocol.blocks import calling_code_id, is_server_result, of_type, open_server_calls, type_of
from ..protocol.values import Json, as_dict, as_list

CODE_EXECUTION = "code_execution_20260120"

_ID_PREFIXES = {"tool_use": "toolu_01", "server_tool_use": "srvtoolu_01", "mcp_tool_use": "mcptoolu_01"}
_TYPE_BY_KEY = {"name": "tool_use", "thinking": "thinking", "text": "text"}


def scripted_id(prefix: str, seed: str, length: int = 22) -> str:
    """Looks like the API's, and is the same in every run."""
    digest = base64.b64encode(hashlib.sha512(f"{prefix}{seed}".encode()).digest(), b"Aa")
    return prefix + digest[:length].decode()


def _typed(block: str | Json) -> Json:
    if isinstance(block, str):
        return {"type": "text", "text": block}
    if "type" in block:
        return {"type": ""} | block
    return {"type": next((kind for key, kind in _TYPE_BY_KEY.items() if key in block), "")} | block


def _with_defaults(block: Json, seed: str) -> Json:
    kind = type_of(block)
    if kind in _ID_PREFIXES:
        caller = {} if kind == "mcp_tool_use" else {"caller": {"type": "direct"}}
        start: Json = {
            "type": kind,
            "id": block.get("id") or scripted_id(_ID_PREFIXES[kind], seed),
            "name": "",
            "input": {},
        }
        return start | caller | block
    if kind == "thinking":
        return {"type": kind, "thinking": "", "signature": scripted_id("Eq", seed, 78)} | block
    if kind == "redacted_thinking":
        return {"type": kind, "data": scripted_id("Em", seed, 78)} | block
    return block


def _server_result(call: Json) -> Json:
    name = call.get("name")
    content: Any
    if call["type"] == "mcp_tool_use":
        return {"type": "mcp_tool_result", "tool_use_id": call["id"], "is_error": False, "content": []}
    if name == "web_search":
        encrypted = scripted_id("Ev", call["id"], 78)
        page = {"url": "https://example.com/", "title": "A scripted result", "page_age": None}
        content = [{"type": "web_search_result", **page, "encrypted_content": encrypted}]
    elif name in ("code_execution", "bash_code_execution"):
        content = {"type": f"{name}_result", "stdout": "", "stderr": "", "return_code": 0, "content": []}
    else:
        content = {"type": f"{name}_tool_result_error", "error_code": "unavailable"}
    return {"type": f"{name}_tool_result", "tool_use_id": call["id"], "content": content}


def _content(draft: Any, seed: str, earlier_calls: list[Json]) -> list[Json]:
    content: list[Json] = []
    for index, item in enumerate(as_list(draft) or ([draft] if draft else [])):
        block = _with_defaults(_typed(item), f"{seed}/{index}").copy()
        if block.pop("from_code", False):
            scripts = [c for c in open_server_calls(earlier_calls + content) if c.get("name") == "code_execution"]
            if not scripts:
                code = {"type": "server_tool_use", "name": "code_execution", "input": {"code": "# scripted"}}
                scripts = [_with_defaults(code, f"{seed}/{index}")]
                content += scripts
            block["caller"] = {"type": CODE_EXECUTION, "tool_id": scripts[-1]["id"]}
        elif is_server_result(block) and "tool_use_id" not in block:
            waiting = open_server_calls(earlier_calls + content)
            block = {"type": block["type"], "tool_use_id": waiting[0]["id"] if waiting else ""} | block
        content.append(block)
    # A server call that an earlier response left open is answered first, unless it is a script that goes on.
    running = {calling_code_id(block) for block in content}
    unanswered = open_server_calls(earlier_calls + [block for block in content if is_server_result(block)])
    return [_server_result(call) for call in unanswered if call.get("id") not in running] + content


def complete(draft: Any, seed: str, earlier_calls: list[Json], earlier_container: str) -> Json:
    """`draft` is a message with parts missing, or only its content."""
    given = dict(draft) if isinstance(draft, dict) else {"content": draft}
    items = given.pop("content")
    content = _content(items, seed, earlier_calls)
    pauses = "pause_turn" if open_server_calls(content) else "end_turn"
    stop_reason = given.get("stop_reason") or ("tool_use" if of_type(content, "tool_use") else pauses)
    container = given.pop("container", None)
    # Whoever writes `caller` by hand writes the container too, and `check` says when it is missing.
    by_hand = any(calling_code_id(as_dict(item)) for item in as_list(items))
    runs_code = any(calling_code_id(block) or block.get("name") == "code_execution" for block in content)
    goes_on = bool(earlier_container) and stop_reason in ("tool_use", "pause_turn")
    if container is True or (container is None and (runs_code or goes_on) and not by_hand):
        container = {"id": earlier_container or scripted_id("container_011", seed, 21)}
    message_id = given.get("id") or scripted_id("msg_01", seed)
    message: Json = {"id": message_id, "type": "message", "role": "assistant", "content": content}
    message |= {"stop_reason": None, "stop_sequence": None, **given} | {"stop_reason": stop_reason}
    if stop_reason == "refusal":
        message.setdefault("stop_details", {"type": "refusal", "category": None, "explanation": None})
    return message | {"container": container} if container else message
