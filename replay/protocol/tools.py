"""The tools in force at a message: those of `tools`, after the additions and removals in the history so far."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from .blocks import blocks_of, type_of
from .values import Json, as_dict, as_list, as_text

TOOL_CHANGE_TYPES = ("tool_addition", "tool_removal")
_WEB_TOOLS = ("web_search_", "web_fetch_")
_FIRST_PROGRAMMATIC_WEB_TOOLS = "20260209"


def is_custom(tool: Json) -> bool:
    return tool.get("type") in (None, "custom")


def is_run_by_client(tool: Json) -> bool:
    """Whether the client runs the tool: one of its own, or one that Anthropic only defines."""
    return is_custom(tool) or type_of(tool).startswith(("bash_", "text_editor_", "computer_", "memory_"))


def is_web_tool(tool: Json) -> bool:
    return type_of(tool).startswith(_WEB_TOOLS)


def is_callable_from_code(tool: Json) -> bool:
    callers = tool.get("allowed_callers")
    if callers is None:
        return is_web_tool(tool) and type_of(tool).rpartition("_")[2] >= _FIRST_PROGRAMMATIC_WEB_TOOLS
    return any(as_text(caller).startswith("code_execution") for caller in as_list(callers))


def key_of(tool: Json) -> str:
    """What tells a tool, or the tool that a reference means, from all others. A toolset has no `name` to go by."""
    if server := as_text(tool.get("mcp_server_name") or tool.get("server_name")):
        return f"the MCP server {server}"
    return as_text(tool.get("name")) or type_of(tool).partition("_toolset_")[0]


def defined_by(change: Json) -> Json:
    """The tool that a `tool_addition` block defines, or `{}` if it has only a reference."""
    return as_dict(as_dict(change.get("tool")).get("definition"))


class Definition(NamedTuple):
    """An entry of `tools`, or the definition in a `tool_addition` block."""

    # Such as `tools.0` or `messages.1.content.0.tool.definition`.
    path: str
    tool: Json


class ToolChange(NamedTuple):
    """A `tool_addition` or `tool_removal` block."""

    path: str
    block: Json

    @property
    def target(self) -> Json:
        """The reference, or the object that wraps a definition."""
        return as_dict(self.block.get("tool"))

    @property
    def definition(self) -> Definition | None:
        tool = defined_by(self.block)
        return Definition(f"{self.path}.tool.definition", tool) if tool else None


def tool_changes_in(blocks: list[Json], path: str) -> Iterator[ToolChange]:
    """The changes among the blocks at `path`. A compaction block holds those of the messages that it replaced."""
    for index, block in enumerate(blocks):
        if type_of(block) in TOOL_CHANGE_TYPES:
            yield ToolChange(f"{path}.{index}", block)
        elif type_of(block) == "compaction":
            yield from tool_changes_in(blocks_of(block.get("tool_changes")), f"{path}.{index}.tool_changes")


class Tools:
    """What a request has defined up to some message, and which of those tools it has withdrawn."""

    def __init__(self, declared: list[Json], changes: Iterable[ToolChange] = ()) -> None:
        self.changes = list(changes)
        # Every definition, even one that a later one replaced: the API validates them all.
        self.definitions = [Definition(f"tools.{index}", tool) for index, tool in enumerate(declared)]
        # The definition that holds for each `key_of`.
        self.latest = {key_of(definition.tool): definition for definition in self.definitions}
        self.withdrawn: set[str] = set()
        for change in self.changes:
            if (definition := change.definition) is not None:
                self.definitions.append(definition)
                self.latest[key_of(definition.tool)] = definition
            key = key_of(definition.tool if definition else change.target)
            if type_of(change.block) == "tool_addition":
                self.withdrawn.discard(key)
            # The rest of a server's toolset stays when one of its tools goes.
            elif type_of(change.target) != "mcp_tool_reference":
                self.withdrawn.add(key)

    def named(self, name: object) -> Json | None:
        """The tool with this `name`, even if it was withdrawn: its earlier calls are still to be answered."""
        definition = self.latest.get(as_text(name))
        return definition.tool if definition and "name" in definition.tool else None

    def of_type(self, prefix: str | tuple[str, ...]) -> list[Definition]:
        return [definition for definition in self.definitions if type_of(definition.tool).startswith(prefix)]

    def declares(self, type_prefix: str) -> bool:
        return bool(self.of_type(type_prefix))

    @cached_property
    def custom(self) -> list[Definition]:
        return [definition for definition in self.definitions if is_custom(definition.tool)]

    @cached_property
    def available(self) -> list[Definition]:
        """The definitions that are neither replaced nor withdrawn. Deferred tools are among them."""
        return [definition for key, definition in self.latest.items() if key not in self.withdrawn]

    @cached_property
    def callable_from_code(self) -> list[Definition]:
        return [definition for definition in self.available if is_callable_from_code(definition.tool)]

    @cached_property
    def can_run_code(self) -> bool:
        """Whether code execution is on offer. Newer web tools bring it, and in a recording `allowed_callers` does."""
        return self.declares("code_execution") or any(is_callable_from_code(tool) for _, tool in self.definitions)
