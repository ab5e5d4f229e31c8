"""Tool definitions and `tool_choice`"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from ..protocol.exchange import Exchange
from ..protocol.values import Json, as_text
from .examples import body, pick, tool
from .finding import Level
from .registry import DOCS, Phase, Violation, rule

_NAME_PATTERN = "^[a-zA-Z0-9_-]{1,128}$"
_TOOL_SEARCH: Json = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}


@rule(
    "tool-name-pattern",
    Level.REJECTED,
    Phase.PARAMS,
    help="use 1 to 128 letters, digits, `_` and `-`",
    evidence="B: the tool definition page; wording D",
    link=f"{DOCS}/agents-and-tools/tool-use/define-tools",
    example=lambda bad: body(tools=[tool(pick(bad, "files.read", "files_read"))]),
)
def tool_name_pattern(exchange: Exchange) -> Iterator[Violation]:
    """A tool's name has a dot, a space or another character outside the pattern, or is too long."""
    for index, declared in exchange.params.custom_tools:
        if isinstance(name := declared.get("name"), str) and not re.fullmatch(_NAME_PATTERN, name):
            message = f"tools.{index}.custom.name: String should match pattern '{_NAME_PATTERN}'"
            yield Violation(message, f"tools.{index}.name")


@rule(
    "tool-name-duplicate",
    Level.REJECTED,
    Phase.PARAMS,
    help="rename one of the tools, or declare it once",
    evidence="C: logs of live calls",
    example=lambda bad: body(tools=[tool("a"), tool(pick(bad, "a", "b"))]),
)
def tool_name_duplicate(exchange: Exchange) -> Iterator[Violation]:
    """Two tools share a name."""
    seen: Counter[str] = Counter()
    for index, declared in enumerate(exchange.params.tools):
        seen[name := as_text(declared.get("name"))] += 1
        if name and seen[name] == 2:
            yield Violation("tools: Tool names must be unique.", f"tools.{index}.name", [f"`{name}` comes twice"])


@rule(
    "all-tools-deferred",
    Level.REJECTED,
    Phase.PARAMS,
    help="keep the tool search tool, at least, out of `defer_loading`",
    evidence="B: the tool troubleshooting page; wording C",
    link=f"{DOCS}/agents-and-tools/tool-use/troubleshooting-tool-use",
    example=lambda bad: body(tools=[_TOOL_SEARCH | {"defer_loading": bad}, tool(defer_loading=True)]),
)
def all_tools_deferred(exchange: Exchange) -> Iterator[Violation]:
    """Every tool has `defer_loading: true`."""
    tools = exchange.params.tools
    if tools and all(declared.get("defer_loading") is True for declared in tools):
        yield Violation("At least one tool must have defer_loading=false.", "tools")


def _tools_are_all_known(exchange: Exchange) -> bool:
    """Toolsets and MCP servers bring tools whose names the request does not list."""
    params = exchange.params
    return not (exchange.is_partial or params.data.get("mcp_servers") or any("name" not in t for t in params.tools))


@rule(
    "tool-choice-unknown-tool",
    Level.REJECTED,
    help="name a tool that is in `tools`",
    evidence="C: logs of live calls",
    link=f"{DOCS}/agents-and-tools/tool-use/define-tools#forcing-tool-use",
    example=lambda bad: body(tools=[tool("a")], tool_choice={"type": "tool", "name": pick(bad, "b", "a")}),
)
def tool_choice_unknown_tool(exchange: Exchange) -> Iterator[Violation]:
    """`tool_choice` forces a tool that is not declared."""
    choice = exchange.params.tool_choice
    if choice.get("type") != "tool" or "name" not in choice or exchange.params.tool_named(choice["name"]) is not None:
        return
    added_later = any(block.type == "tool_addition" for turn in exchange.conversation.merged for block in turn.blocks)
    if _tools_are_all_known(exchange) and not added_later:
        yield Violation(f"Tool '{choice['name']}' not found in provided tools", "tool_choice.name")


@rule(
    "tool-choice-without-tools",
    Level.REJECTED,
    Phase.PARAMS,
    help="leave `tool_choice` out when there are no tools",
    evidence="C: quoted errors",
    link=f"{DOCS}/agents-and-tools/tool-use/define-tools#forcing-tool-use",
    example=lambda bad: body(tool_choice={"type": "any"}, tools=pick(bad, [], [tool()])),
)
def tool_choice_without_tools(exchange: Exchange) -> Iterator[Violation]:
    """`tool_choice` is `any`, and there are no tools."""
    params = exchange.params
    if params.tool_choice.get("type") == "any" and not params.tools and _tools_are_all_known(exchange):
        yield Violation("tool_choice.any may only be specified while providing tools", "tool_choice")


@rule(
    "tool-choice-forced-with-thinking",
    Level.REJECTED,
    Phase.PARAMS,
    help="use `tool_choice` `auto`, or turn manual thinking off",
    evidence="B: the thinking page; wording C",
    link=f"{DOCS}/agents-and-tools/tool-use/define-tools#forcing-tool-use",
    example=lambda bad: body(
        model="claude-haiku-4-5",
        max_tokens=1025,
        tools=[tool()],
        thinking={"type": "enabled", "budget_tokens": 1024},
        tool_choice={"type": pick(bad, "any", "auto")},
    ),
)
def tool_choice_forced_with_thinking(exchange: Exchange) -> Iterator[Violation]:
    """A tool is forced while `thinking.type` is `enabled`."""
    if exchange.params.forces_tool and exchange.params.thinking.get("type") == "enabled":
        yield Violation("Thinking may not be enabled when tool_choice forces tool use.", "tool_choice")
