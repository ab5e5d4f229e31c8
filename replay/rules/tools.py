"""Tool definitions and `tool_choice`"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from ..protocol.exchange import Exchange
from ..protocol.values import Json, as_dict, as_list, as_text
from .finding import Level
from .registry import Phase, Violation, rule
from .schema_facts import is_valid_schema, reference_cycle, subschemas

_NAME_PATTERN = "^[a-zA-Z0-9_-]{1,128}$"
_MOST_STRICT_TOOLS, _MOST_OPTIONAL, _MOST_UNIONS = 20, 24, 16


@rule(
    "tool-name-pattern",
    Level.REJECTED,
    Phase.PARAMS,
    help="use 1 to 128 letters, digits, `_` and `-`",
    evidence="B: the tool definition page; wording D",
)
def tool_name_pattern(exchange: Exchange) -> Iterator[Violation]:
    """A tool's name has a dot, a space or another character outside the pattern, or is too long."""
    for index, tool in exchange.params.custom_tools:
        if not re.fullmatch(_NAME_PATTERN, tool["name"]):
            message = f"tools.{index}.custom.name: String should match pattern '{_NAME_PATTERN}'"
            yield Violation(message, f"tools.{index}.name")


@rule(
    "tool-name-duplicate",
    Level.REJECTED,
    Phase.PARAMS,
    help="rename one of the tools, or declare it once",
    evidence="C: logs of live calls",
)
def tool_name_duplicate(exchange: Exchange) -> Iterator[Violation]:
    """Two tools share a name."""
    seen: Counter[str] = Counter()
    for index, tool in enumerate(exchange.params.tools):
        seen[name := as_text(tool.get("name"))] += 1
        if name and seen[name] == 2:
            yield Violation("tools: Tool names must be unique.", f"tools.{index}.name", [f"`{name}` comes twice"])


@rule(
    "input-schema-invalid",
    Level.REJECTED,
    Phase.PARAMS,
    help='give the root of the schema `"type": "object"`',
    evidence="A: recorded 400s",
)
def input_schema_invalid(exchange: Exchange) -> Iterator[Violation]:
    """The root of an `input_schema` has no `type`, or is not an object."""
    for index, tool in exchange.params.custom_tools:
        if tool["input_schema"].get("type") != "object":
            problem = "Input should be 'object'" if "type" in tool["input_schema"] else "Field required"
            yield Violation(f"tools.{index}.custom.input_schema.type: {problem}", f"tools.{index}.input_schema.type")


@rule(
    "input-schema-unsupported",
    Level.REJECTED,
    Phase.PARAMS,
    help="write draft 2020-12, and move a union from the root into a property",
    evidence="C: bug reports",
)
def input_schema_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """An `input_schema` has `oneOf`, `allOf` or `anyOf` at its root, or is not valid JSON Schema."""
    for index, tool in exchange.params.custom_tools:
        if tool["input_schema"].keys() & {"oneOf", "allOf", "anyOf"}:
            problem = "input_schema does not support oneOf, allOf, or anyOf at the top level"
        elif not is_valid_schema(tool["input_schema"]):
            problem = "JSON schema is invalid. It must match JSON Schema draft 2020-12"
        else:
            continue
        yield Violation(f"tools.{index}.custom.input_schema: {problem}", f"tools.{index}.input_schema")


def _strict_schema_problems(schema: Json) -> Iterator[str]:
    if cycle := reference_cycle(schema):
        yield (
            f"Invalid schema: Circular reference detected in schema definitions: {cycle}. "
            "Self-referencing or mutually-referencing definitions are not supported."
        )
    for part in subschemas(schema):
        if any(isinstance(child, bool) for child in as_dict(part.get("properties")).values()):
            yield "For 'object' type, property 'properties' is not supported"
        if part.get("type") == "object" and part.get("additionalProperties") is not False:
            yield "For 'object' type, 'additionalProperties' must be explicitly set to false"


@rule(
    "strict-limits",
    Level.REJECTED,
    Phase.PARAMS,
    help="simplify the schemas, or take `strict` off the tools that need it least",
    evidence="A: recorded 400s; `additionalProperties` C",
)
def strict_limits(exchange: Exchange) -> Iterator[Violation]:
    """Strict tools go past a limit: 20 tools, 24 optional parameters or 16 unions in all. Or a strict schema
    is recursive, has a boolean for a property, or leaves an object open.
    """
    strict = [(index, tool) for index, tool in exchange.params.custom_tools if tool.get("strict") is True]
    for index, tool in strict:
        for problem in _strict_schema_problems(tool["input_schema"]):
            yield Violation(f"tools.{index}.custom: {problem}", f"tools.{index}.input_schema")
    loaded = [tool for _, tool in strict if not tool.get("defer_loading")]
    parameters = [
        (name in as_list(schema.get("required")), as_dict(parameter))
        for tool in loaded
        for schema in subschemas(tool["input_schema"])
        for name, parameter in as_dict(schema.get("properties")).items()
    ]
    optional = sum(not required for required, _ in parameters)
    unions = sum("anyOf" in schema or isinstance(schema.get("type"), list) for _, schema in parameters)
    if len(loaded) > _MOST_STRICT_TOOLS:
        yield Violation(
            f"Too many strict tools ({len(loaded)}). The maximum number of strict tools supported is "
            f"{_MOST_STRICT_TOOLS}. Try reducing the number of tools marked as strict.",
            "tools",
        )
    if optional > _MOST_OPTIONAL:
        yield Violation(
            f"Schemas contains too many optional parameters ({optional}), which would make grammar compilation "
            f"inefficient. Reduce the number of optional parameters in your tool schemas (limit: {_MOST_OPTIONAL}).",
            "tools",
        )
    if unions > _MOST_UNIONS:
        yield Violation(
            f"Schemas contains too many parameters with union types ({unions} parameters with type arrays or "
            "anyOf). This causes exponential compilation cost. Reduce the number of nullable or union-typed "
            f"parameters (limit: {_MOST_UNIONS} parameters with unions).",
            "tools",
        )


@rule(
    "all-tools-deferred",
    Level.REJECTED,
    Phase.PARAMS,
    help="keep the tool search tool, at least, out of `defer_loading`",
    evidence="B: the tool troubleshooting page; wording C",
)
def all_tools_deferred(exchange: Exchange) -> Iterator[Violation]:
    """Every tool has `defer_loading: true`."""
    tools = exchange.params.tools
    if tools and all(tool.get("defer_loading") is True for tool in tools):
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
)
def tool_choice_unknown_tool(exchange: Exchange) -> Iterator[Violation]:
    """`tool_choice` forces a tool that is not declared."""
    choice = exchange.params.tool_choice
    if choice.get("type") != "tool" or exchange.params.tool_named(choice["name"]) is not None:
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
)
def tool_choice_forced_with_thinking(exchange: Exchange) -> Iterator[Violation]:
    """A tool is forced while `thinking.type` is `enabled`."""
    if exchange.params.forces_tool and exchange.params.thinking.get("type") == "enabled":
        yield Violation("Thinking may not be enabled when tool_choice forces tool use.", "tool_choice")
