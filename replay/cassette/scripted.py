"""Fills in what a scripted response leaves out, as the API would: ids, callers, server results, the container.

The model, the usage, the container's expiry and the like depend on the request, so the fake adds those when it serves.
"""

from __future__ import annotations

import base64
import hashlib
from typing import Any

from ..protocol.blocks import SERVER_CALL_TYPES, calling_code_id, is_server_result, of_type, open_server_calls, type_of
from ..protocol.values import Json, as_dict, as_list, as_text

CODE_EXECUTION = "code_execution_20260120"

_ID_PREFIXES = {"tool_use": "toolu_01", "server_tool_use": "srvtoolu_01", "mcp_tool_use": "mcptoolu_01"}
_TYPE_BY_KEY = {"name": "tool_use", "thinking": "thinking", "text": "text"}
_CONTAINER_TOOLS = ("code_execution", "bash_code_execution", "text_editor_code_execution")
_RUN_RESULTS = ("code_execution_result", "bash_code_execution_result")
_URL = "https://example.com/"
_TEXT = "A scripted result"


def scripted_id(prefix: str, seed: str, length: int = 22) -> str:
    """An id that looks like the API's, and is the same in every run."""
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
        origin = {"server_name": "scripted"} if kind == "mcp_tool_use" else {"caller": {"type": "direct"}}
        start: Json = {
            "type": kind,
            "id": block.get("id") or scripted_id(_ID_PREFIXES[kind], seed),
            "name": "",
            "input": {},
        }
        return start | origin | block
    if kind == "thinking":
        return {"type": kind, "thinking": "", "signature": scripted_id("Eq", seed, 78)} | block
    if kind == "redacted_thinking":
        return {"type": kind, "data": scripted_id("Em", seed, 78)} | block
    if kind == "compaction":
        return {"type": kind, "content": "A scripted summary."} | block
    return block


def _editor_outcome(command: object) -> Json:
    if command == "create":
        return {"type": "text_editor_code_execution_create_result", "is_file_update": False}
    if command == "str_replace":
        return {"type": "text_editor_code_execution_str_replace_result"}
    lines = {"num_lines": 1, "start_line": 1, "total_lines": 1}
    return {"type": "text_editor_code_execution_view_result", "file_type": "text", "content": _TEXT, **lines}


def _outcome(tool: str, call: Json) -> Json | list[Json]:
    arguments = as_dict(call.get("input"))
    if tool == "web_search":
        encrypted = scripted_id("Ev", call["id"], 78)
        found = {"url": _URL, "title": _TEXT, "page_age": None}
        return [{"type": "web_search_result", **found, "encrypted_content": encrypted}]
    if tool in ("code_execution", "bash_code_execution"):
        return {"type": f"{tool}_result", "stdout": "", "stderr": "", "return_code": 0, "content": []}
    if tool == "tool_search":
        return {"type": "tool_search_tool_search_result", "tool_references": []}
    page = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": _TEXT}}
    successes: dict[str, Json] = {
        "web_fetch": {"type": "web_fetch_result", "url": as_text(arguments.get("url")) or _URL, "content": page},
        "text_editor_code_execution": _editor_outcome(arguments.get("command")),
        "advisor": {"type": "advisor_result", "text": _TEXT, "stop_reason": "end_turn"},
    }
    if tool in successes:
        return successes[tool]
    return {"type": f"{tool}_tool_result_error", "error_code": "unavailable"}


def _server_result(call: Json) -> Json:
    if call["type"] == "mcp_tool_use":
        return {"type": "mcp_tool_result", "tool_use_id": call["id"], "is_error": False, "content": []}
    # Both kinds of tool search, `tool_search_tool_regex` and `tool_search_tool_bm25`, have one type of result.
    tool = as_text(call.get("name")).partition("_tool_")[0]
    result = {"type": f"{tool}_tool_result", "tool_use_id": call["id"], "content": _outcome(tool, call)}
    return result | {"caller": call["caller"]} if tool in ("web_search", "web_fetch") and "caller" in call else result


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
            results = [_server_result(call) for call in waiting]
            unfitting = {"type": block["type"], "tool_use_id": waiting[0]["id"] if waiting else ""}
            block = next(iter(of_type(results, block["type"])), unfitting) | block
        content.append(block)
    # A server call that an earlier response left open is answered first, unless it is a script that goes on.
    running = {calling_code_id(block) for block in content}
    unanswered = open_server_calls(earlier_calls + [block for block in content if is_server_result(block)])
    return [_server_result(call) for call in unanswered if call.get("id") not in running] + content


def _with_calls_finished(content: list[Json], stop_reason: object) -> list[Json]:
    """The model writes on only once it has a server call's result, and a turn that ends leaves no call open."""
    if stop_reason == "pause_turn" or of_type(content, "tool_use"):
        return content
    unanswered = open_server_calls(content)
    finished: list[Json] = []
    results: list[Json] = []
    for block in content:
        if block in unanswered:
            results.append(_server_result(block))
        elif type_of(block) not in SERVER_CALL_TYPES and not is_server_result(block):
            finished, results = finished + results, []
        finished.append(block)
    return finished + results if stop_reason == "end_turn" else finished


def file_content(content: str | bytes) -> str | Json:
    """A file's content as it stands in a scripted response's `files`."""
    return {"base64": base64.b64encode(content).decode()} if isinstance(content, bytes) else content


def made_file_id(name: str, content: str | Json) -> str:
    """The id for an item of a scripted response's `files`."""
    return scripted_id("file_011", f"{name}/{content}", 21)


def file_outputs(result_type: str, files: Json) -> list[Json]:
    kind = result_type.removesuffix("_result") + "_output"
    return [{"type": kind, "file_id": made_file_id(name, content)} for name, content in files.items()]


def _with_files(content: list[Json], files: Json, seed: str) -> list[Json]:
    """`content` with `files` as the outputs of its last code execution. Where there is none, one opens the response."""
    runs = [block for block in content if type_of(as_dict(block.get("content"))) in _RUN_RESULTS]
    if not runs:
        command = {"type": "server_tool_use", "name": "bash_code_execution", "input": {"command": "# scripted"}}
        call = _with_defaults(command, f"{seed}/files")
        runs = [_server_result(call)]
        start = next((n for n, block in enumerate(content) if "thinking" not in type_of(block)), len(content))
        content = [*content[:start], call, *runs, *content[start:]]
    outcome = runs[-1]["content"]
    outputs = as_list(outcome.get("content"))
    outputs = outputs + [each for each in file_outputs(outcome["type"], files) if each not in outputs]
    return [block | {"content": outcome | {"content": outputs}} if block is runs[-1] else block for block in content]


def _uses_container(block: Json) -> bool:
    tool = block.get("name") if type_of(block) == "server_tool_use" else type_of(block).removesuffix("_tool_result")
    return tool in _CONTAINER_TOOLS or bool(calling_code_id(block))


def complete(draft: Any, seed: str, earlier_calls: list[Json], earlier_container: str) -> Json:
    """A whole message from `draft`, which is a message with parts missing, or only its content."""
    given = dict(draft) if isinstance(draft, dict) else {"content": draft}
    items = given.pop("content")
    if not items and given.get("stop_reason") == "compaction":
        items = [{"type": "compaction"}]
    content = _content(items, seed, earlier_calls)
    content = _with_calls_finished(content, given.get("stop_reason"))
    if files := as_dict(given.get("files")):
        content = _with_files(content, files, seed)
    pauses = "pause_turn" if open_server_calls(content) else "end_turn"
    stop_reason = given.get("stop_reason") or ("tool_use" if of_type(content, "tool_use") else pauses)
    container = given.pop("container", None)
    # Whoever writes `caller` by hand writes the container too, and `check` says when it is missing.
    by_hand = any(calling_code_id(as_dict(item)) for item in as_list(items))
    runs_code = any(map(_uses_container, content))
    goes_on = bool(earlier_container) and stop_reason in ("tool_use", "pause_turn")
    if container is True or (container is None and (runs_code or goes_on) and not by_hand):
        container = {"id": earlier_container or scripted_id("container_011", seed, 21)}
    message_id = given.get("id") or scripted_id("msg_01", seed)
    message: Json = {"id": message_id, "type": "message", "role": "assistant", "content": content}
    message |= {"stop_reason": None, "stop_sequence": None, **given} | {"stop_reason": stop_reason}
    if stop_reason == "refusal":
        unexplained = {"type": "refusal", "category": None, "explanation": None}
        message["stop_details"] = unexplained | as_dict(given.get("stop_details"))
    return message | {"container": container} if container else message
