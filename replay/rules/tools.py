"""Tool definitions and `tool_choice`"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from ..protocol.exchange import Exchange
from ..protocol.values import as_text
from .evidence import DEFINING_TOOLS_PAGE, LOGS
from .examples import body, pick, tool
from .finding import Level
from .registry import Phase, Violation, rule
from .request_facts import lists_every_tool, tools_in_force

_NAME_PATTERN = "^[a-zA-Z0-9_-]{1,128}$"


@rule(
    "tool-name-pattern",
    Level.REJECTED,
    Phase.PARAMS,
    help="use 1 to 128 letters, digits, `_` and `-`",
    evidence="B: the tool definition page; wording D",
    link=DEFINING_TOOLS_PAGE,
    example=lambda bad: body(tools=[tool(pick(bad, "files.read", "files_read"))]),
)
def tool_name_pattern(exchange: Exchange) -> Iterator[Violation]:
    """A tool's name has a dot, a space or another character outside the pattern, or is too long."""
    for path, declared in tools_in_force(exchange).custom:
        if isinstance(name := declared.get("name"), str) and not re.fullmatch(_NAME_PATTERN, name):
            yield Violation(f"{path}.custom.name: String should match pattern '{_NAME_PATTERN}'", f"{path}.name")


@rule(
    "tool-name-duplicate",
    Level.REJECTED,
    Phase.PARAMS,
    help="rename one of the tools, or declare it once",
    evidence=LOGS,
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
    "tool-choice-unknown-tool",
    Level.REJECTED,
    help="name a tool that is in `tools`",
    evidence=LOGS,
    link=f"{DEFINING_TOOLS_PAGE}#forcing-tool-use",
    example=lambda bad: body(tools=[tool("a")], tool_choice={"type": "tool", "name": pick(bad, "b", "a")}),
)
def tool_choice_unknown_tool(exchange: Exchange) -> Iterator[Violation]:
    """`tool_choice` forces a tool that is not declared."""
    choice = exchange.params.tool_choice
    if choice.get("type") != "tool" or "name" not in choice:
        return
    if tools_in_force(exchange).named(choice["name"]) is None and lists_every_tool(exchange):
        yield Violation(f"Tool '{choice['name']}' not found in provided tools", "tool_choice.name")


@rule(
    "tool-choice-without-tools",
    Level.REJECTED,
    Phase.PARAMS,
    help="leave `tool_choice` out when there are no tools",
    evidence="C: quoted errors",
    link=f"{DEFINING_TOOLS_PAGE}#forcing-tool-use",
    example=lambda bad: body(tool_choice={"type": "any"}, tools=pick(bad, [], [tool()])),
)
def tool_choice_without_tools(exchange: Exchange) -> Iterator[Violation]:
    """`tool_choice` is `any`, and there are no tools."""
    has_tools = tools_in_force(exchange).definitions or not lists_every_tool(exchange)
    if exchange.params.tool_choice.get("type") == "any" and not has_tools:
        yield Violation("tool_choice.any may only be specified while providing tools", "tool_choice")


@rule(
    "tool-choice-forced-with-thinking",
    Level.REJECTED,
    Phase.PARAMS,
    help="use `tool_choice` `auto`, or turn manual thinking off",
    evidence="B: the thinking page; wording C",
    link=f"{DEFINING_TOOLS_PAGE}#forcing-tool-use",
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
