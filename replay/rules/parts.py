"""The objects that make up a request, each with its kind and place, for rules about shape."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from ..protocol.blocks import type_of
from ..protocol.exchange import Exchange
from ..protocol.params import is_custom
from ..protocol.values import as_dict, as_list


class Part(NamedTuple):
    # Such as "request", "message", "tool" or "text block"; a block without a type is just "block".
    kind: str
    data: Any
    path: str
    # The API's paths name the variant too, as in `tools.0.custom`.
    wire_path: str

    def at(self, key: str) -> tuple[str, str]:
        return f"{self.path}.{key}".lstrip("."), f"{self.wire_path}.{key}".lstrip(".")


# Each shape rule asks for the parts of the request that is being judged.
@lru_cache(maxsize=1)
def fresh_parts(exchange: Exchange) -> list[Part]:
    return list(_fresh_parts(exchange))


def _fresh_parts(exchange: Exchange) -> Iterator[Part]:
    if exchange.fresh_params:
        data = exchange.params.data
        for index, tool in enumerate(as_list(data.get("tools"))):
            path = f"tools.{index}"
            if isinstance(tool, dict) and is_custom(tool):
                yield Part("tool", tool, path, f"{path}.custom")
            else:
                yield Part("server tool", tool, path, path)
        for index, block in enumerate(as_list(data.get("system"))):
            yield Part(_block_kind(block), block, f"system.{index}", f"system.{index}")
        for key, kind in (("tool_choice", "tool_choice"), ("thinking", "thinking config")):
            if isinstance(data.get(key), dict):
                yield Part(kind, data[key], key, f"{key}.{type_of(data[key])}".rstrip("."))
        messages: dict[str, Any] = {"messages": []} if "messages" in exchange.sent_keys else {}
        yield Part("request", messages | data, "", "")
    for prefix in exchange.conversation.fresh_messages:
        path = f"messages.{prefix.length - 1}"
        yield Part("message", prefix.message.data, path, path)
        yield from _content(as_dict(prefix.message.data), path, path)


def _block_kind(block: object) -> str:
    kind = type_of(as_dict(block))
    return f"{kind} block" if kind else "block"


def _content(holder: dict[str, Any], path: str, wire_path: str) -> Iterator[Part]:
    for index, block in enumerate(as_list(holder.get("content"))):
        kind = type_of(as_dict(block))
        part = Part(
            _block_kind(block),
            block,
            f"{path}.content.{index}",
            f"{wire_path}.content.{index}.{kind}".rstrip("."),
        )
        # Items of a result that are no blocks at all have a rule of their own.
        if kind or type_of(holder) != "tool_result":
            yield part
        if kind == "tool_result":
            yield from _content(block, part.path, part.wire_path)
