"""Where a request puts `cache_control`, in the order of the prompt: tools, system, messages."""

from __future__ import annotations

from typing import Any, NamedTuple

from .blocks import THINKING_TYPES, blocks_of, type_of
from .history import Prefix
from .params import Params
from .tools import defined_by
from .values import Json, as_dict

LIFETIMES = {"5m": 300.0, "1h": 3600.0}


class Marker(NamedTuple):
    value: Any
    path: str
    section: str
    # The index of the tool, system block or content block.
    block: int
    # For a marker in `messages`, the history up to its message.
    prefix: Prefix | None = None
    automatic: bool = False

    @property
    def ttl(self) -> str:
        return "1h" if as_dict(self.value).get("ttl") == "1h" else "5m"


def _listed(section: str, blocks: list[Json]) -> list[Marker]:
    return [
        Marker(block["cache_control"], f"{section}.{index}", section, index)
        for index, block in enumerate(blocks)
        if block.get("cache_control") is not None
    ]


def _in_message(prefix: Prefix) -> list[Marker]:
    markers = []
    for index, block in enumerate(prefix.message.blocks):
        path = f"messages.{prefix.length - 1}.content.{index}"
        inner = blocks_of(block.get("content")) if type_of(block) == "tool_result" else []
        holders = [*((f"{path}.content.{n}", item) for n, item in enumerate(inner)), (path, block)]
        holders.append((f"{path}.tool.definition", defined_by(block)))
        markers += [
            Marker(holder["cache_control"], place, "messages", index, prefix)
            for place, holder in holders
            if holder.get("cache_control") is not None
        ]
    return markers


def can_be_marked(block: Json) -> bool:
    is_empty_text = type_of(block) == "text" and not block.get("text")
    return not (is_empty_text or type_of(block) in THINKING_TYPES or block.get("defer_loading"))


def automatic_marker(value: object, last: Prefix) -> list[Marker]:
    """Where a top-level `cache_control` falls, if anywhere. It passes over messages that last for one turn."""
    for prefix in last.backwards():
        if as_dict(prefix.message.data).get("clear_at") == "next_user_message":
            continue
        for index, block in reversed(list(enumerate(prefix.message.blocks))):
            if can_be_marked(block):
                path = f"messages.{prefix.length - 1}.content.{index}"
                return [Marker(value, path, "messages", index, prefix, automatic=True)]
    return []


def markers_of(params: Params, last: Prefix) -> list[Marker]:
    marked = []
    for prefix in last.backwards():
        if "markers" not in prefix.features:
            break
        if "markers" in prefix.message.features:
            marked.append(prefix)
    markers = _listed("tools", params.tools) + _listed("system", params.system)
    markers += [marker for prefix in reversed(marked) for marker in _in_message(prefix)]
    if (automatic := params.data.get("cache_control")) is not None:
        markers += automatic_marker(automatic, last)
    return markers
