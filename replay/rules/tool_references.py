"""MCP servers, deferred tools and references to tools"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator

from ..errors import did_you_mean
from ..protocol.blocks import blocks_of, type_of
from ..protocol.exchange import Exchange
from ..protocol.values import Json, as_dict, as_list, as_text
from .examples import answered, assistant, body, pick, sent, text, tool, tool_result
from .finding import Level
from .registry import DOCS, TOOL_PAGES, Phase, Violation, rule
from .request_facts import all_blocks, found_tools, lists_every_tool, results_that_mix

_MCP_WITHOUT_TOOLSETS = "mcp-client-2025-04-04"
_MOST_DEFERRED_TOOLS = 10_000
_TOOL_SEARCH: Json = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}


def _listing(server: str) -> Json:
    return {"type": "mcp_tool_listing", "mcp_server_name": server, "tools": []}


def _with_mcp(*toolsets: str, url: str = "https://mcp.deepwiki.com/mcp") -> Json:
    servers = [{"type": "url", "name": "wiki", "url": url}]
    return body(mcp_servers=servers, tools=[{"type": "mcp_toolset", "mcp_server_name": name} for name in toolsets])


@rule(
    "mcp-server-invalid",
    Level.REJECTED,
    Phase.PARAMS,
    help="give each server a name of its own and a public `https://` URL",
    evidence="B: the page on the MCP connector; wording unknown",
    link=f"{DOCS}/agents-and-tools/mcp-connector",
    example=lambda bad: sent(
        _with_mcp("wiki", **pick(bad, {"url": "http://mcp.example.com"}, {})), "mcp-client-2025-11-20"
    ),
)
def mcp_server_invalid(exchange: Exchange) -> Iterator[Violation]:
    """Two MCP servers share a name, or a server's URL does not start with `https://`."""
    names: set[str] = set()
    for index, server in enumerate(as_list(exchange.params.data.get("mcp_servers"))):
        name, path = as_text(server.get("name")), f"mcp_servers.{index}"
        if type_of(server) == "url" and not server["url"].lower().startswith("https://"):
            yield Violation(f"{path}.url: must start with https://", f"{path}.url")
        if name in names:
            yield Violation(f"{path}.name: MCP server names must be unique, and '{name}' is repeated", f"{path}.name")
        names.add(name)


@rule(
    "mcp-toolset-mismatch",
    Level.REJECTED,
    Phase.PARAMS,
    help="give each entry of `mcp_servers` exactly one `mcp_toolset` in `tools`, with the server's name",
    evidence="B: the page on the MCP connector; wording unknown",
    link=f"{DOCS}/agents-and-tools/mcp-connector",
    example=lambda bad: sent(_with_mcp(pick(bad, "wikki", "wiki")), "mcp-client-2025-11-20"),
)
def mcp_toolset_mismatch(exchange: Exchange) -> Iterator[Violation]:
    """An `mcp_toolset` names no server, or a server has no toolset or several. The beta `mcp-client-2025-04-04`
    has no toolsets, so a request with none is refused only if its headers show a later beta.
    """
    params, betas = exchange.params, exchange.envelope.betas or ()
    servers = [as_text(server.get("name")) for server in as_list(params.data.get("mcp_servers"))]
    used: Counter[str] = Counter()
    for place, toolset in exchange.tools.of_type("mcp_toolset"):
        name, path = as_text(toolset.get("mcp_server_name")), f"{place}.mcp_server_name"
        used[name] += 1
        if name not in servers:
            notes = [f"no server has that name{did_you_mean(name, servers)}"]
            yield Violation(f"{path}: MCP server '{name}' is not defined in `mcp_servers`", path, notes)
        # A toolset that a message defines replaces the earlier one.
        elif used[name] > 1 and place.startswith("tools."):
            yield Violation(f"{path}: MCP server '{name}' is referenced by more than one `mcp_toolset`", path)
    needs_toolsets = _MCP_WITHOUT_TOOLSETS not in betas and (used or any(b.startswith("mcp-client-") for b in betas))
    if servers and needs_toolsets and not exchange.is_partial:
        for index, name in enumerate(servers):
            if not used[name]:
                problem = f"MCP server '{name}' is defined but not referenced by any `mcp_toolset` in `tools`"
                yield Violation(f"mcp_servers.{index}: {problem}", f"mcp_servers.{index}")


@rule(
    "mcp-listing-unresolved",
    Level.REJECTED,
    needs="mcp_tool_listing",
    error_code="tool_reference_unresolved",
    unless_accepted=True,
    help="keep a server in `mcp_servers` for as long as the history has its `mcp_tool_listing`",
    evidence="A: the SDK's type for this error code; wording unknown",
    link=f"{DOCS}/agents-and-tools/mcp-connector",
    example=lambda bad: sent(
        _with_mcp("wiki") | body("Hi", assistant(_listing(pick(bad, "gone", "wiki")), "Hello"), "More"),
        "mcp-client-2026-09-15",
    ),
)
def mcp_listing_unresolved(exchange: Exchange) -> Iterator[Violation]:
    """An `mcp_tool_listing` block in the history names a server that `mcp_servers` lacks."""
    servers = [server.get("name") for server in blocks_of(exchange.params.data.get("mcp_servers"))]
    # Old listings break when `mcp_servers` changes.
    for block in all_blocks(exchange) if exchange.fresh_params else exchange.conversation.fresh_blocks:
        if block.type == "mcp_tool_listing" and (name := block.data.get("mcp_server_name")) not in servers:
            yield Violation(f"{block.wire_path}: MCP server '{name}' is not defined in `mcp_servers`", block.path)


@rule(
    "all-tools-deferred",
    Level.REJECTED,
    Phase.PARAMS,
    help="keep the tool search tool, at least, out of `defer_loading`",
    evidence="B: the page on tool search; against it, the page on system messages",
    link=f"{TOOL_PAGES}/tool-search-tool",
    example=lambda bad: body(tools=[_TOOL_SEARCH | {"defer_loading": bad}, tool(defer_loading=True)]),
)
def all_tools_deferred(exchange: Exchange) -> Iterator[Violation]:
    """Every tool has `defer_loading: true`. It is only advice for a request that may change tools in its messages,
    where the documentation both allows this and warns of a 400.
    """
    tools = exchange.params.tools
    if tools and all(declared.get("defer_loading") is True for declared in tools):
        has_beta = any(beta.startswith("inline-tools-") for beta in exchange.envelope.betas or ())
        level = Level.ADVICE if has_beta or exchange.tools.changes else None
        message = "At least one tool must have defer_loading=false. All tools cannot be deferred."
        yield Violation(message, "tools", level=level)


@rule(
    "too-many-deferred-tools",
    Level.REJECTED,
    Phase.PARAMS,
    error_code="available_tools_limit_exceeded",
    help="send fewer tools, and find the rest with a search tool of your own",
    evidence="B: the page on tool search; wording unknown",
    link=f"{TOOL_PAGES}/tool-search-tool",
    example=lambda bad: body(
        tools=[tool(), *(tool(f"t{n}", defer_loading=True) for n in range(pick(bad, _MOST_DEFERRED_TOOLS + 1, 1)))]
    ),
)
def too_many_deferred_tools(exchange: Exchange) -> Iterator[Violation]:
    """More than 10,000 tools have `defer_loading: true`."""
    count = sum(entry.get("defer_loading") is True for _, entry in exchange.tools.available)
    if count > _MOST_DEFERRED_TOOLS:
        yield Violation(f"tools: too many deferred tools: {count} > {_MOST_DEFERRED_TOOLS}", "tools")


def reference_not_found(name: object, path: str, names: Collection[str]) -> Iterator[Violation]:
    if isinstance(name, str) and name not in names:
        notes = [f"`tools` has no `{name}`{did_you_mean(name, names)}"]
        yield Violation(f"Tool reference '{name}' not found in available tools", path, notes)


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
    if not lists_every_tool(exchange):
        return
    names = exchange.tools.latest
    # Old references break when `tools` changes.
    for block in all_blocks(exchange) if exchange.fresh_params else exchange.conversation.fresh_blocks:
        for name in found_tools(block.data):
            yield from reference_not_found(name, block.path, names)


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


def _fetching_urls_from(name: str) -> Json:
    only = {"type": "only", "tools": [{"type": "tool_reference", "name": name}]}
    return {"type": "web_fetch_20250910", "name": "web_fetch", "url_sources": {"client_tool_results": only}}


@rule(
    "url-source-unknown",
    Level.REJECTED,
    Phase.PARAMS,
    help="name only tools that are in this request's `tools`",
    evidence="A: the SDK's type for `url_sources`; wording unknown",
    link=f"{TOOL_PAGES}/web-fetch-tool",
    example=lambda bad: body(tools=[tool(), _fetching_urls_from(pick(bad, "look_up", "lookup"))]),
)
def url_source_unknown(exchange: Exchange) -> Iterator[Violation]:
    """A filter in the `url_sources` of web fetch names a tool that the request does not define."""
    tools = exchange.tools
    for path, entry in tools.of_type("web_fetch_") if lists_every_tool(exchange) else ():
        for key, source in as_dict(entry.get("url_sources")).items():
            for named in blocks_of(as_dict(source).get("tools")):
                yield from reference_not_found(named.get("name"), f"{path}.url_sources.{key}", tools.latest)
