"""Tool definitions, their schemas and `tool_choice`"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from ..protocol.exchange import Exchange
from ..protocol.validation import input_problem, where_invalid
from ..protocol.values import Json, as_dict, as_list, as_text, compact
from .examples import body, closed_object, pick, tool, with_budget
from .finding import Level
from .registry import DEFINING_TOOLS_PAGE, LOGS, Phase, Violation, rule
from .request_facts import lists_every_tool

_NAME_PATTERN = "^[a-zA-Z0-9_-]{1,128}$"
_PROPERTY_KEY = "^[a-zA-Z0-9_.-]{1,64}$"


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
    for path, declared in exchange.tools.custom:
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
    if exchange.tools.named(choice["name"]) is None and lists_every_tool(exchange):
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
    has_tools = exchange.tools.definitions or not lists_every_tool(exchange)
    if exchange.params.tool_choice.get("type") == "any" and not has_tools:
        yield Violation("tool_choice.any may only be specified while providing tools", "tool_choice")


@rule(
    "tool-choice-forced-with-thinking",
    Level.REJECTED,
    Phase.PARAMS,
    help="use `tool_choice` `auto`, or turn manual thinking off",
    evidence="B: the thinking page; wording C",
    link=f"{DEFINING_TOOLS_PAGE}#forcing-tool-use",
    example=lambda bad: with_budget(tools=[tool()], tool_choice={"type": pick(bad, "any", "auto")}),
)
def tool_choice_forced_with_thinking(exchange: Exchange) -> Iterator[Violation]:
    """A tool is forced while `thinking.type` is `enabled`."""
    if exchange.params.forces_tool and exchange.params.thinking.get("type") == "enabled":
        yield Violation("Thinking may not be enabled when tool_choice forces tool use.", "tool_choice")


def input_schemas(exchange: Exchange) -> Iterator[tuple[str, Json, Json]]:
    """The path, the tool and the schema of each custom tool."""
    for path, declared in exchange.tools.custom:
        if isinstance(schema := declared.get("input_schema"), dict):
            yield path, declared, schema


@rule(
    "input-schema-invalid",
    Level.REJECTED,
    Phase.PARAMS,
    help='give the root of the schema `"type": "object"`',
    evidence="A: recorded 400s",
    link=DEFINING_TOOLS_PAGE,
    example=lambda bad: body(tools=[tool(input_schema=pick(bad, {}, {"type": "object"}))]),
)
def input_schema_invalid(exchange: Exchange) -> Iterator[Violation]:
    """The root of an `input_schema` has no `type`, or is not an object."""
    for path, _, schema in input_schemas(exchange):
        if schema.get("type") != "object":
            problem = "Input should be 'object'" if "type" in schema else "Field required"
            yield Violation(f"{path}.custom.input_schema.type: {problem}", f"{path}.input_schema.type")


@rule(
    "input-schema-unsupported",
    Level.REJECTED,
    Phase.PARAMS,
    help="write draft 2020-12, and move a union from the root into a property",
    evidence="C: bug reports",
    link="https://github.com/anthropics/claude-code/issues/86664",
    example=lambda bad: body(tools=[tool(input_schema=closed_object(city={"type": pick(bad, "str", "string")}))]),
)
def input_schema_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """An `input_schema` has `oneOf`, `allOf` or `anyOf` at its root, or is not valid JSON Schema."""
    for path, _, schema in input_schemas(exchange):
        wire_path, place = f"{path}.custom.input_schema", f"{path}.input_schema"
        if schema.keys() & {"oneOf", "allOf", "anyOf"}:
            problem = "input_schema does not support oneOf, allOf, or anyOf at the top level"
            yield Violation(f"{wire_path}: {problem}", place, help="move the union from the root into a property")
        elif where := where_invalid(schema):
            problem = "JSON schema is invalid. It must match JSON Schema draft 2020-12"
            yield Violation(f"{wire_path}: {problem}", place, help=f"correct `{where}` in the schema to draft 2020-12")


@rule(
    "property-key-pattern",
    Level.REJECTED,
    Phase.PARAMS,
    unless_accepted=True,
    help="name each parameter with 1 to 64 ASCII letters, digits, `_`, `.` and `-`",
    evidence="C: bug reports",
    link="https://github.com/beautyfree/appstore-connect-mcp/issues/2",
    example=lambda bad: body(
        tools=[tool(input_schema=closed_object(**{pick(bad, "tags[]", "tags"): {"type": "string"}}))]
    ),
)
def property_key_pattern(exchange: Exchange) -> Iterator[Violation]:
    """A parameter of a tool has a bracket, a space, a `$` or another character outside the pattern in its name,
    or the name is too long. Only the top level of the schema counts.
    """
    for path, _, schema in input_schemas(exchange):
        if keys := [key for key in as_dict(schema.get("properties")) if not re.fullmatch(_PROPERTY_KEY, key)]:
            yield Violation(
                f"{path}.custom.input_schema.properties: Property keys should match pattern '{_PROPERTY_KEY}'",
                f"{path}.input_schema.properties",
                [f"the key is {compact(keys[0][:100])}"],
            )


@rule(
    "input-example-invalid",
    Level.REJECTED,
    Phase.PARAMS,
    unless_accepted=True,
    help="correct the example, or the schema",
    evidence="B: the tool definition page; wording unknown",
    link=f"{DEFINING_TOOLS_PAGE}#providing-tool-use-examples",
    example=lambda bad: body(
        tools=[tool(input_schema=closed_object(day={"type": "integer"}), input_examples=[{"day": "1" if bad else 1}])]
    ),
)
def input_example_invalid(exchange: Exchange) -> Iterator[Violation]:
    """One of a tool's `input_examples` does not fit its `input_schema`."""
    for path, declared, schema in input_schemas(exchange):
        for number, example in enumerate(as_list(declared.get("input_examples"))):
            if problem := input_problem(example, schema):
                message = f"{path}.custom: Example at index {number} is invalid: {problem}"
                yield Violation(message, f"{path}.input_examples.{number}")
