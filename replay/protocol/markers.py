"""Where a request puts `cache_control`, in the order of the prompt, and what those markers read and wrote."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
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
    # How many turns of the request follow the marker, and so are not cached by it.
    turns_after: int = 0

    @property
    def steps(self) -> tuple[str | int, ...]:
        """The keys and indexes that lead to its `cache_control` in the request."""
        holder = () if self.automatic else self.path.split(".")
        return (*(int(step) if step.isdecimal() else step for step in holder), "cache_control")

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
    return [m._replace(turns_after=last.merged_index - (m.prefix.merged_index if m.prefix else -1)) for m in markers]


class Pass(NamedTuple):
    """One reading of the prompt. After each server tool's result the model reads all of it again."""

    tokens: int
    weight: float
    # The server tool's result at which this pass ends, and which the API marks if the request has any marker.
    result: Marker | None = None
    # What the API cached of this very prompt when it was recorded.
    known_cached: int = 0


@dataclass
class CacheUse:
    """One request's input, split as `usage` splits it."""

    # Empty for a round in which only a script ran.
    passes: Sequence[Pass] = ()
    markers: list[Marker] = field(default_factory=list)
    # The tokens up to each marker.
    marked_tokens: list[int] = field(default_factory=list)
    read: int = 0
    # Of `read`, the part of the first pass.
    prompt_read: int = 0
    written_5m: int = 0
    written_1h: int = 0
    # An entry that this request could have read lies further back than the API looks.
    beyond_lookback: bool = False
    # For a response that compacts, the rest describes the summarising, and this the answer from the summary.
    after_compaction: CacheUse | None = None

    @property
    def total(self) -> int:
        return sum(each.tokens for each in self.passes)

    @property
    def cached(self) -> int:
        return self.read + self.written_5m + self.written_1h

    def usage(self, output_tokens: int) -> Json:
        return {
            "input_tokens": self.total - self.cached,
            "cache_creation_input_tokens": self.written_5m + self.written_1h,
            "cache_read_input_tokens": self.read,
            "cache_creation": {
                "ephemeral_5m_input_tokens": self.written_5m,
                "ephemeral_1h_input_tokens": self.written_1h,
            },
            "output_tokens": output_tokens,
        }
