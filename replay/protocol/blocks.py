"""Facts about single content blocks and responses."""

from __future__ import annotations

from .values import Json, as_dict, as_text

SERVER_CALL_TYPES = ("server_tool_use", "mcp_tool_use")
CALL_TYPES = ("tool_use", *SERVER_CALL_TYPES)
THINKING_TYPES = ("thinking", "redacted_thinking")
# After these the client has to send the turn back for the work to go on.
WAITING_STOP_REASONS = ("tool_use", "pause_turn", "compaction")
# The key, or the `type`, under which stands what Bedrock's Converse can say and the API cannot, such as guardrails.
KEPT = "converse"


def blocks_of(content: object) -> list[Json]:
    """Content as a list of blocks. A string is one text block, and a malformed item is `{}`, so that indexes hold."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return [item if isinstance(item, dict) else {} for item in content] if isinstance(content, list) else []


def type_of(block: Json) -> str:
    # `as_text`, written out: this is the most called function of all.
    kind = block.get("type")
    return kind if isinstance(kind, str) else ""


def of_type(blocks: list[Json], *types: str) -> list[Json]:
    return [block for block in blocks if block.get("type") in types]


def text_of(content: object) -> str:
    return "".join(as_text(block.get("text")) for block in of_type(blocks_of(content), "text"))


def is_server_result(block: Json) -> bool:
    return type_of(block).endswith("_tool_result")


def is_summary(block: Json) -> bool:
    """Whether a block is a summary that replaces all before it. A compaction block without content failed."""
    return block.get("type") == "compaction" and bool(block.get("content"))


def calling_code_id(block: Json) -> str:
    """The id of the code execution that made this call, or "" for a direct call."""
    if "caller" not in block:
        return ""
    caller = as_dict(block["caller"])
    return as_text(caller.get("tool_id")) if type_of(caller).startswith("code_execution") else ""


def is_programmatic_round(content: list[Json]) -> bool:
    """Whether a response is a later round of programmatic calling: the script spoke, and the model did not."""
    return bool(content) and all(type_of(block) == "tool_use" and calling_code_id(block) for block in content)


def signature_of(block: Json) -> str:
    return as_text(block.get("data" if type_of(block) == "redacted_thinking" else "signature"))


def signatures_of(blocks: list[Json]) -> list[str]:
    return [signature_of(block) for block in of_type(blocks, *THINKING_TYPES)]


def reports_failure(result: Json) -> bool:
    return result.get("is_error") is True or result.get("status") == "failed"


def container_id(value: object) -> str:
    """The id of a container, which a request gives as a string or an object, and a response as an object."""
    return as_text(value) or as_text(as_dict(value).get("id"))


def open_server_calls(blocks: list[Json]) -> list[Json]:
    """The server calls among `blocks` that have no result among them."""
    if not (calls := of_type(blocks, *SERVER_CALL_TYPES)):
        return []
    answered = {as_text(block.get("tool_use_id")) for block in blocks if is_server_result(block)}
    return [call for call in calls if as_text(call.get("id")) not in answered]
