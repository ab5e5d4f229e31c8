"""A request without its messages. A loop repeats this part, so one object serves all its requests."""

from __future__ import annotations

from functools import cached_property

from . import agent_sdk, tokens
from .blocks import blocks_of, container_id, type_of
from .history import Prefix, block_digest
from .models import MODELS, Catalogue, model_for
from .tools import Tools, is_web_tool
from .values import Json, as_dict, as_list, as_text, require_shallow


class Params:
    def __init__(self, data: Json, models: Catalogue = MODELS) -> None:
        require_shallow(data)
        self.data = data
        self.model_id = as_text(data.get("model"))
        self.models = models
        self.model = model_for(self.model_id, models)
        self.tools = [as_dict(tool) for tool in as_list(data.get("tools"))]
        self.system = blocks_of(data.get("system"))
        self.is_from_agent_sdk = agent_sdk.has_sent(self.system)
        self.tool_choice = as_dict(data.get("tool_choice"))
        self.forces_tool = self.tool_choice.get("type") in ("any", "tool")
        self.thinking = as_dict(data.get("thinking"))
        self.output_config = as_dict(data.get("output_config"))
        # Older clients send the format at the top level.
        self.output_format_path = "output_format" if data.get("output_format") else "output_config.format"
        self.output_format = as_dict(data.get("output_format") or self.output_config.get("format"))
        self.container_id = container_id(data.get("container"))
        self.stream = data.get("stream") is True
        self.token_scale = tokens.scale_for(self.model_id)
        self._tools_at: dict[Prefix | None, Tools] = {}

    def tools_at(self, history: Prefix) -> Tools:
        """The tools in force at the end of `history`. `self.tools` lacks those that its messages define."""
        if history.last_tool_change not in self._tools_at:
            self._tools_at[history.last_tool_change] = Tools(self.tools, history.tool_changes())
        return self._tools_at[history.last_tool_change]

    def deferred_names(self, history: Prefix) -> list[str]:
        """The tools that the client runs although it has only named them in `history`, to declare them at need."""
        return agent_sdk.deferred_tools(history) if self.is_from_agent_sdk else []

    @cached_property
    def context_edits(self) -> list[str]:
        """The types of the edits in `context_management`."""
        return [type_of(as_dict(edit)) for edit in as_list(as_dict(self.data.get("context_management")).get("edits"))]

    @cached_property
    def tool_ends(self) -> list[tuple[int, float]]:
        """The digest and weight of the prompt at the end of each tool."""
        digest = 0
        weight = tokens.TOOL_PROMPT_OPENING
        ends = []
        for tool in self.tools:
            # A deferred tool is not in the prompt, and the web tools belong to the system part of it.
            if not tool.get("defer_loading"):
                digest = digest if is_web_tool(tool) else hash((digest, block_digest(tool)))
                weight += tokens.tool_weight(tool)
            ends.append((digest, weight))
        return ends

    @cached_property
    def tools_end(self) -> tuple[int, float]:
        return self.tool_ends[-1] if self.tools else (0, 0.0)

    @cached_property
    def system_ends(self) -> list[tuple[int, float]]:
        """The digest of `system` alone, and the weight of the prompt, at the end of each of its blocks."""
        digest, weight = 0, self.tools_end[1]
        ends = []
        for block in self.system:
            # The API takes this block out of the prompt, so it parts no cache entries.
            if not as_text(block.get("text")).startswith(agent_sdk.BILLING_HEADER):
                digest = hash((digest, block_digest(block)))
            weight += tokens.block_weight(block)
            ends.append((digest, weight))
        return ends

    @cached_property
    def system_end(self) -> tuple[int, float]:
        return self.system_ends[-1] if self.system else (0, self.tools_end[1])

    @cached_property
    def messages_start(self) -> float:
        """The weight of the prompt before its first message."""
        return self.system_end[1] + tokens.settings_weight(self.data)
