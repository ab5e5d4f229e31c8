"""Built-in tools, MCP servers, and references to tools"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from ..errors import did_you_mean
from ..protocol.blocks import blocks_of, of_type, type_of
from ..protocol.conversation import Block
from ..protocol.exchange import Exchange
from ..protocol.models import model_for
from ..protocol.params import Params, is_callable_from_code, is_web_tool
from ..protocol.values import Json, as_count, as_dict, as_list, as_text
from .examples import CODE, SEARCH, answered, body, pick, sent, tool, tool_result
from .finding import Level
from .registry import DOCS, Phase, Violation, rule

_TOOL_PAGES = f"{DOCS}/agents-and-tools/tool-use"
_SYSTEM_MESSAGES_PAGE = f"{DOCS}/build-with-claude/mid-conversation-system-messages"
_DOMAIN_LISTS = ("allowed_domains", "blocked_domains")
_OLD_CODE_TOOLS = ("code_execution_20250522", "code_execution_20250825")
_MCP_WITHOUT_TOOLSETS = "mcp-client-2025-04-04"
_MOST_DEFERRED_TOOLS = 10_000


def _tools_of_type(params: Params, prefix: str | tuple[str, ...]) -> list[tuple[int, Json]]:
    return [(index, tool) for index, tool in enumerate(params.tools) if type_of(tool).startswith(prefix)]


@rule(
    "tool-version-unsupported",
    Level.REJECTED,
    Phase.PARAMS,
    help="use the version of the tool that this model has; its `name` and its inputs may differ too",
    evidence="B: the errors page and the page of each tool; old versions of the editor C",
    link=f"{_TOOL_PAGES}/tool-reference",
    example=lambda bad: body(
        tools=[
            {"type": pick(bad, "text_editor_20250429", "text_editor_20250728"), "name": "str_replace_based_edit_tool"}
        ]
    ),
)
def tool_version_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """The model does not have this version of a built-in tool."""
    params = exchange.params
    excused = params.model.tools_on_bedrock if "anthropic." in params.model_id else ()
    kinds = [type_of(tool) for tool in params.tools]
    if refused := [kind for kind in kinds if kind in params.model.refused_tools and kind not in excused]:
        message = f"'{params.model_id}' does not support tool types: {', '.join(refused)}."
        yield Violation(message, f"tools.{kinds.index(refused[0])}.type")


@rule(
    "domain-lists-conflict",
    Level.REJECTED,
    Phase.PARAMS,
    help="keep one of the two lists; `allowed_domains` already blocks every other domain",
    evidence="A: the SDK's types for the web tools; wording unknown",
    link=f"{_TOOL_PAGES}/server-tools",
    example=lambda bad: body(
        tools=[SEARCH | {"allowed_domains": ["example.com"], "blocked_domains": pick(bad, ["example.org"], None)}]
    ),
)
def domain_lists_conflict(exchange: Exchange) -> Iterator[Violation]:
    """A web tool has both `allowed_domains` and `blocked_domains`."""
    for index, entry in enumerate(exchange.params.tools):
        if is_web_tool(entry) and all(map(entry.get, _DOMAIN_LISTS)):
            problem = "`allowed_domains` and `blocked_domains` cannot be used together"
            yield Violation(f"tools.{index}.{type_of(entry)}: {problem}", f"tools.{index}.blocked_domains")


def _domain_problem(domain: str) -> str:
    host = domain.partition("/")[0]
    if host.lower() in ("http:", "https:"):
        return "must not have a scheme"
    if "*" in host:
        return "may have a wildcard only in its path"
    return "" if host.strip() else "names no domain"


@rule(
    "domain-invalid",
    Level.REJECTED,
    Phase.PARAMS,
    help="write a bare domain such as `example.com` or `example.com/blog/*`; its subdomains are included",
    evidence="B: the page on server tools; wording unknown",
    link=f"{_TOOL_PAGES}/server-tools",
    example=lambda bad: body(tools=[SEARCH | {"allowed_domains": [pick(bad, "*.example.com", "example.com")]}]),
)
def domain_invalid(exchange: Exchange) -> Iterator[Violation]:
    """An entry of a web tool's domain list is empty, has a scheme, or has a wildcard in the domain itself."""
    for index, entry in enumerate(exchange.params.tools):
        for key in _DOMAIN_LISTS if is_web_tool(entry) else ():
            for position, domain in enumerate(map(as_text, as_list(entry.get(key)))):
                if problem := _domain_problem(domain):
                    path = f"tools.{index}.{key}.{position}"
                    yield Violation(f"{path}: '{domain}' {problem}", path)


@rule(
    "code-tool-conflict",
    Level.REJECTED,
    Phase.PARAMS,
    help='use `code_execution_20260120` or later, or give the web tools `allowed_callers: ["direct"]`',
    evidence="B: the page on server tools; wording C",
    link=f"{_TOOL_PAGES}/server-tools",
    example=lambda bad: body(
        tools=[SEARCH | {"type": "web_search_20260209"}, CODE | pick(bad, {"type": "code_execution_20250825"}, {})]
    ),
)
def code_tool_conflict(exchange: Exchange) -> Iterator[Violation]:
    """A web tool from 20260209 on brings its own code execution, and `tools` has an older version of that."""
    if any(is_web_tool(entry) and is_callable_from_code(entry) for entry in exchange.params.tools):
        for index, _ in _tools_of_type(exchange.params, _OLD_CODE_TOOLS):
            message = "Auto-injecting tools would conflict with existing tool names: ['code_execution']."
            yield Violation(f"{message} Each tool name must be unique.", f"tools.{index}.type")


@rule(
    "skills-without-code-tool",
    Level.REJECTED,
    Phase.PARAMS,
    help="add the code execution tool to `tools`, since skills run in it",
    evidence="B: the guide to skills; wording unknown",
    link=f"{DOCS}/build-with-claude/skills-guide",
    example=lambda bad: body(
        container={"skills": [{"type": "anthropic", "skill_id": "xlsx"}]}, tools=[pick(bad, tool(), CODE)]
    ),
)
def skills_without_code_tool(exchange: Exchange) -> Iterator[Violation]:
    """`container` has skills, and nothing in `tools` brings code execution."""
    params = exchange.params
    if not as_dict(params.data.get("container")).get("skills") or exchange.is_partial:
        return
    if not (params.declares("code_execution") or params.tools_callable_from_code):
        yield Violation("container: skills can only be used when a code execution tool is enabled", "container.skills")


@rule(
    "advisor-invalid",
    Level.REJECTED,
    Phase.PARAMS,
    help="choose an advisor that is at least as capable as the model it advises, and stay within its output limit",
    evidence="B: the page on the advisor tool; wording unknown",
    link=f"{_TOOL_PAGES}/advisor-tool",
    example=lambda bad: sent(
        body(
            tools=[
                {"type": "advisor_20260301", "name": "advisor", "model": f"claude-{pick(bad, 'haiku-4-5', 'opus-5')}"}
            ]
        ),
        "advisor-tool-2026-03-01",
    ),
)
def advisor_invalid(exchange: Exchange) -> Iterator[Violation]:
    """The advisor tool names a model that may not advise this one, or asks for more tokens than it can write."""
    params = exchange.params
    for index, entry in _tools_of_type(params, "advisor_"):
        advisor, path = model_for(as_text(entry.get("model")), params.models), f"tools.{index}"
        if advisor.name in params.model.refused_advisors:
            problem = f"'{entry['model']}' cannot be used as an advisor when the request model is '{params.model_id}'"
            yield Violation(f"{path}.model: {problem}.", f"{path}.model")
        if (asked := as_count(entry.get("max_tokens"))) and asked > (limit := advisor.max_output_tokens or asked):
            problem = f"{asked} > {limit}, which is the maximum allowed number of output tokens for {entry['model']}"
            yield Violation(f"{path}.max_tokens: {problem}", f"{path}.max_tokens")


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


def _tool_changes(blocks: list[Block]) -> Iterator[tuple[Block, Json]]:
    """The `tool` of each addition and removal, in order. A compaction block holds those that it replaced."""
    for block in blocks:
        changes = blocks_of(block.data.get("tool_changes")) if block.type == "compaction" else [block.data]
        for change in of_type(changes, "tool_addition", "tool_removal"):
            yield block, as_dict(change.get("tool"))


def _all_blocks(exchange: Exchange) -> list[Block]:
    return [block for turn in exchange.conversation.merged for block in turn.blocks]


def _defined_in_messages(exchange: Exchange) -> list[Json]:
    changes = _tool_changes(_all_blocks(exchange)) if exchange.features & {"system_role", "compaction"} else ()
    return [as_dict(changed["definition"]) for _, changed in changes if "definition" in changed]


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
    for index, toolset in _tools_of_type(params, "mcp_toolset"):
        name, path = as_text(toolset.get("mcp_server_name")), f"tools.{index}.mcp_server_name"
        used[name] += 1
        if name not in servers:
            notes = [f"no server has that name{did_you_mean(name, servers)}"]
            yield Violation(f"{path}: MCP server '{name}' is not defined in `mcp_servers`", path, notes)
        elif used[name] > 1:
            yield Violation(f"{path}: MCP server '{name}' is referenced by more than one `mcp_toolset`", path)
    needs_toolsets = _MCP_WITHOUT_TOOLSETS not in betas and (used or any(b.startswith("mcp-client-") for b in betas))
    if servers and needs_toolsets and not exchange.is_partial:
        used.update(as_text(defined.get("mcp_server_name")) for defined in _defined_in_messages(exchange))
        for index, name in enumerate(servers):
            if not used[name]:
                problem = f"MCP server '{name}' is defined but not referenced by any `mcp_toolset` in `tools`"
                yield Violation(f"mcp_servers.{index}: {problem}", f"mcp_servers.{index}")


@rule(
    "too-many-deferred-tools",
    Level.REJECTED,
    Phase.PARAMS,
    help="send fewer tools, and find the rest with a search tool of your own",
    evidence="B: the page on tool search; wording unknown",
    link=f"{_TOOL_PAGES}/tool-search-tool",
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


def _lists_every_tool(exchange: Exchange, tools: list[Json]) -> bool:
    """Toolsets and MCP servers bring tools whose names the request does not show."""
    return not (exchange.is_partial or exchange.params.data.get("mcp_servers") or any("name" not in t for t in tools))


@rule(
    "tool-reference-unknown",
    Level.REJECTED,
    needs="tool_reference",
    help="keep every tool that a search has found in `tools`, for as long as the result is in the history",
    evidence="B: the page on tool search",
    link=f"{_TOOL_PAGES}/tool-search-tool",
    example=lambda bad: answered(
        tool_result(content=[{"type": "tool_reference", "tool_name": pick(bad, "get_wind", "get_tide")}]),
        tools=[tool(), tool("get_tide", defer_loading=True)],
    ),
)
def tool_reference_unknown(exchange: Exchange) -> Iterator[Violation]:
    """A `tool_reference` in the result of a tool search names a tool that the request does not define."""
    tools = exchange.params.tools + _defined_in_messages(exchange)
    if not _lists_every_tool(exchange, tools):
        return
    names = _names_of(tools)
    # Old references break when `tools` changes.
    for block in _all_blocks(exchange) if exchange.fresh_params else exchange.conversation.fresh_blocks:
        content = block.data.get("content") if block.type.endswith("tool_result") else None
        found = content.get("tool_references") if isinstance(content, dict) else content
        for reference in of_type(blocks_of(found), "tool_reference"):
            yield from _not_found(reference.get("tool_name"), block.path, names)


@rule(
    "url-source-unknown",
    Level.REJECTED,
    Phase.PARAMS,
    help="name only tools that are in this request's `tools`",
    evidence="A: the SDK's type for `url_sources`; wording unknown",
    link=f"{_TOOL_PAGES}/web-fetch-tool",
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
    for index, entry in _tools_of_type(exchange.params, "web_fetch_") if _lists_every_tool(exchange, tools) else ():
        for key, source in as_dict(entry.get("url_sources")).items():
            for named in blocks_of(as_dict(source).get("tools")):
                yield from _not_found(named.get("name"), f"tools.{index}.url_sources.{key}", _names_of(tools))


@rule(
    "tool-change-invalid",
    Level.REJECTED,
    needs="system_role",
    help="declare every tool in `tools` from the start, and change tools only on a model that can",
    evidence="B: the page on mid-conversation system messages; wording unknown",
    link=_SYSTEM_MESSAGES_PAGE,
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
    for block, changed in () if exchange.is_partial else _tool_changes(_all_blocks(exchange)):
        names |= _names_of([as_dict(changed.get("definition"))])
        if block.type == "compaction":
            continue
        if not params.model.tool_changes:
            yield Violation(f"{block.wire_path}: `{block.type}` is not supported on this model", block.path)
        elif type_of(changed) == "tool_reference":
            yield from _not_found(changed.get("name"), block.path, names)
        elif (server := as_text(changed.get("server_name"))) and server not in servers:
            yield Violation(f"{block.wire_path}: MCP server '{server}' is not defined in `mcp_servers`", block.path)
