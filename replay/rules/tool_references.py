"""Deferred tools, and references to tools"""

from __future__ import annotations

from collections.abc import Iterator

from ..errors import did_you_mean
from ..protocol.blocks import blocks_of, of_type, type_of
from ..protocol.exchange import Exchange
from ..protocol.values import Json, as_dict, as_list, as_text
from .evidence import SYSTEM_MESSAGES_PAGE, TOOL_PAGES
from .examples import answered, body, pick, sent, text, tool, tool_result
from .finding import Level
from .registry import Phase, Violation, rule
from .request_facts import (
    all_blocks,
    lists_every_tool,
    results_that_mix,
    tool_changes,
    tools_defined_in_messages,
    tools_of_type,
)

_MOST_DEFERRED_TOOLS = 10_000
_TOOL_SEARCH: Json = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}


@rule(
    "all-tools-deferred",
    Level.REJECTED,
    Phase.PARAMS,
    help="keep the tool search tool, at least, out of `defer_loading`",
    evidence="B: the tool troubleshooting page; wording C",
    link=f"{TOOL_PAGES}/troubleshooting-tool-use",
    example=lambda bad: body(tools=[_TOOL_SEARCH | {"defer_loading": bad}, tool(defer_loading=True)]),
)
def all_tools_deferred(exchange: Exchange) -> Iterator[Violation]:
    """Every tool has `defer_loading: true`."""
    tools = exchange.params.tools
    if tools and all(declared.get("defer_loading") is True for declared in tools):
        yield Violation("At least one tool must have defer_loading=false.", "tools")


@rule(
    "too-many-deferred-tools",
    Level.REJECTED,
    Phase.PARAMS,
    help="send fewer tools, and find the rest with a search tool of your own",
    evidence="B: the page on tool search; wording unknown",
    link=f"{TOOL_PAGES}/tool-search-tool",
    example=lambda bad: body(
        tools=[tool(), *(tool(f"t{n}", defer_loading=True) for n in range(pick(bad, _MOST_DEFERRED_TOOLS + 1, 1)))]
    ),
)
def too_many_deferred_tools(exchange: Exchange) -> Iterator[Violation]:
    """More than 10,000 tools have `defer_loading: true`."""
    if (count := sum(entry.get("defer_loading") is True for entry in exchange.params.tools)) > _MOST_DEFERRED_TOOLS:
        yield Violation(f"tools: too many deferred tools: {count} > {_MOST_DEFERRED_TOOLS}", "tools")


def _not_found(name: object, path: str, names: set[str]) -> Iterator[Violation]:
    if isinstance(name, str) and name not in names:
        notes = [f"`tools` has no `{name}`{did_you_mean(name, names)}"]
        yield Violation(f"Tool reference '{name}' not found in available tools", path, notes)


def _names_of(tools: list[Json]) -> set[str]:
    return {entry["name"] for entry in tools if isinstance(entry.get("name"), str)}


@rule(
    "tool-reference-unknown",
    Level.REJECTED,
    needs="tool_reference",
    help="keep every tool that a search has found in `tools`, for as long as the result is in the history",
    evidence="B: the page on tool search",
    link=f"{TOOL_PAGES}/tool-search-tool",
    example=lambda bad: answered(
        tool_result(content=[{"type": "tool_reference", "tool_name": pick(bad, "get_wind", "get_tide")}]),
        tools=[tool(), tool("get_tide", defer_loading=True)],
    ),
)
def tool_reference_unknown(exchange: Exchange) -> Iterator[Violation]:
    """A `tool_reference` in the result of a tool search names a tool that the request does not define."""
    tools = exchange.params.tools + tools_defined_in_messages(exchange)
    if not lists_every_tool(exchange, tools):
        return
    names = _names_of(tools)
    # Old references break when `tools` changes.
    for block in all_blocks(exchange) if exchange.fresh_params else exchange.conversation.fresh_blocks:
        content = block.data.get("content") if block.type.endswith("tool_result") else None
        found = content.get("tool_references") if isinstance(content, dict) else content
        for reference in of_type(blocks_of(found), "tool_reference"):
            yield from _not_found(reference.get("tool_name"), block.path, names)


@rule(
    "tool-reference-not-alone",
    Level.REJECTED,
    needs="tool_reference",
    unless_accepted=True,
    help="return the references alone, and put any text after the `tool_result`",
    evidence="C: quoted errors",
    link=f"{TOOL_PAGES}/tool-search-tool",
    example=lambda bad: answered(
        tool_result(content=[{"type": "tool_reference", "tool_name": "get_tide"}, *pick(bad, [text("Loaded.")], [])]),
        tools=[tool(), tool("get_tide", defer_loading=True)],
    ),
)
def tool_reference_not_alone(exchange: Exchange) -> Iterator[Violation]:
    """A tool result has `tool_reference` blocks beside blocks of another type."""
    for result in results_that_mix(exchange, "tool_reference"):
        message = "Tool definitions/code execution functions cannot be mixed with other content"
        yield Violation(message, f"{result.path}.content")


@rule(
    "url-source-unknown",
    Level.REJECTED,
    Phase.PARAMS,
    help="name only tools that are in this request's `tools`",
    evidence="A: the SDK's type for `url_sources`; wording unknown",
    link=f"{TOOL_PAGES}/web-fetch-tool",
    example=lambda bad: body(
        tools=[
            tool(),
            {
                "type": "web_fetch_20250910",
                "name": "web_fetch",
                "url_sources": {
                    "client_tool_results": {
                        "type": "only",
                        "tools": [{"type": "tool_reference", "name": pick(bad, "look_up", "lookup")}],
                    }
                },
            },
        ]
    ),
)
def url_source_unknown(exchange: Exchange) -> Iterator[Violation]:
    """A filter in the `url_sources` of web fetch names a tool that the request does not define."""
    tools = exchange.params.tools
    for index, entry in tools_of_type(exchange.params, "web_fetch_") if lists_every_tool(exchange, tools) else ():
        for key, source in as_dict(entry.get("url_sources")).items():
            for named in blocks_of(as_dict(source).get("tools")):
                yield from _not_found(named.get("name"), f"tools.{index}.url_sources.{key}", _names_of(tools))


@rule(
    "tool-change-invalid",
    Level.REJECTED,
    needs="system_role",
    help="declare every tool in `tools` from the start, and change tools only on a model that can",
    evidence="B: the page on mid-conversation system messages; wording unknown",
    link=SYSTEM_MESSAGES_PAGE,
    example=lambda bad: sent(
        body(
            "Hi",
            {
                "role": "system",
                "content": [{"type": "tool_removal", "tool": {"type": "tool_reference", "name": pick(bad, "b", "a")}}],
            },
            model="claude-opus-5",
            tools=[tool("a"), tool("c")],
        ),
        "mid-conversation-tool-changes-2026-07-01",
    ),
)
def tool_change_invalid(exchange: Exchange) -> Iterator[Violation]:
    """A `tool_addition` or `tool_removal` names a tool or an MCP server that is not declared, or the model cannot
    change tools in a conversation.
    """
    params = exchange.params
    names = _names_of(params.tools)
    servers = _names_of(as_list(params.data.get("mcp_servers")))
    for block, changed in () if exchange.is_partial else tool_changes(all_blocks(exchange)):
        names |= _names_of([as_dict(changed.get("definition"))])
        if block.type == "compaction":
            continue
        if not params.model.tool_changes:
            yield Violation("tool_addition/tool_removal is not supported on this model", block.path)
        elif type_of(changed) == "tool_reference":
            yield from _not_found(changed.get("name"), block.path, names)
        elif (server := as_text(changed.get("server_name"))) and server not in servers:
            yield Violation(f"{block.wire_path}: MCP server '{server}' is not defined in `mcp_servers`", block.path)
