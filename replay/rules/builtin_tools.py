"""Built-in tools"""

from __future__ import annotations

from collections.abc import Iterator

from ..protocol.blocks import type_of
from ..protocol.clouds import Platform
from ..protocol.exchange import Exchange
from ..protocol.models import model_for
from ..protocol.tools import is_callable_from_code, is_web_tool
from ..protocol.values import as_count, as_dict, as_list, as_text, without_nulls
from .evidence import SERVER_TOOLS_PAGE, TOOL_PAGES
from .examples import CODE, SEARCH, body, counting, pick, sent, tool
from .finding import Level
from .registry import DOCS, Phase, Violation, rule
from .request_facts import tools_in_force

_DOMAIN_LISTS = ("allowed_domains", "blocked_domains")
_NOT_COUNTED = ("web_search_", "web_fetch_", "code_execution_", "tool_search_tool_")
_OLD_CODE_TOOLS = ("code_execution_20250522", "code_execution_20250825")


@rule(
    "tool-version-unsupported",
    Level.REJECTED,
    Phase.PARAMS,
    help="use the version of the tool that this model has; its `name` and its inputs may differ too",
    evidence="B: the errors page and the page of each tool; old versions of the editor C",
    link=f"{TOOL_PAGES}/tool-reference",
    example=lambda bad: body(
        tools=[
            {"type": pick(bad, "text_editor_20250429", "text_editor_20250728"), "name": "str_replace_based_edit_tool"}
        ]
    ),
)
def tool_version_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """The model does not have this version of a built-in tool."""
    params = exchange.params
    is_on_bedrock = "anthropic." in params.model_id or exchange.envelope.platform is Platform.BEDROCK
    lacking = set(params.model.refused_tools) - set(params.model.tools_on_bedrock if is_on_bedrock else ())
    if refused := [found for found in tools_in_force(exchange).definitions if type_of(found.tool) in lacking]:
        kinds = ", ".join(type_of(entry) for _, entry in refused)
        yield Violation(f"'{params.model_id}' does not support tool types: {kinds}.", f"{refused[0].path}.type")


@rule(
    "domain-lists-conflict",
    Level.REJECTED,
    Phase.PARAMS,
    help="keep one of the two lists; `allowed_domains` already blocks every other domain",
    evidence="A: the SDK's types for the web tools; wording unknown",
    link=SERVER_TOOLS_PAGE,
    example=lambda bad: body(
        tools=[SEARCH | {"allowed_domains": ["example.com"], "blocked_domains": pick(bad, ["example.org"], None)}]
    ),
)
def domain_lists_conflict(exchange: Exchange) -> Iterator[Violation]:
    """A web tool has both `allowed_domains` and `blocked_domains`."""
    for path, entry in tools_in_force(exchange).definitions:
        if is_web_tool(entry) and all(map(entry.get, _DOMAIN_LISTS)):
            problem = "`allowed_domains` and `blocked_domains` cannot be used together"
            yield Violation(f"{path}.{type_of(entry)}: {problem}", f"{path}.blocked_domains")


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
    unless_accepted=True,
    help="write a bare domain such as `example.com` or `example.com/blog/*`; its subdomains are included",
    evidence="B: the page on server tools; the empty list is C",
    link=SERVER_TOOLS_PAGE,
    example=lambda bad: body(tools=[SEARCH | {"allowed_domains": [pick(bad, "*.example.com", "example.com")]}]),
)
def domain_invalid(exchange: Exchange) -> Iterator[Violation]:
    """A domain list of web search is empty; web fetch takes an empty one. Or an entry in a list of either tool is
    empty, has a scheme, or has a wildcard in the domain itself.
    """
    for path, entry in tools_in_force(exchange).definitions:
        for key in _DOMAIN_LISTS if is_web_tool(entry) else ():
            if entry.get(key) == [] and type_of(entry).startswith("web_search_"):
                problem = "Empty list of domains is ambiguous. Provide at least one domain or null."
                message = f"{path}.{type_of(entry)}.{key}: {problem}"
                yield Violation(message, f"{path}.{key}", help="leave the key out when there are no domains")
            for position, domain in enumerate(map(as_text, as_list(entry.get(key)))):
                if problem := _domain_problem(domain):
                    yield Violation(f"{path}.{key}.{position}: '{domain}' {problem}", f"{path}.{key}.{position}")


@rule(
    "user-location-empty",
    Level.REJECTED,
    Phase.PARAMS,
    unless_accepted=True,
    help="give a `city`, `region`, `country` or `timezone`, or leave `user_location` out",
    evidence="B: the page on web search; wording C",
    link=f"{TOOL_PAGES}/web-search-tool",
    example=lambda bad: body(
        tools=[SEARCH | {"user_location": {"type": "approximate", **pick(bad, {}, {"country": "US"})}}]
    ),
)
def user_location_empty(exchange: Exchange) -> Iterator[Violation]:
    """The `user_location` of web search has nothing but its `type`."""
    for path, entry in tools_in_force(exchange).of_type("web_search_"):
        if without_nulls(as_dict(entry.get("user_location"))).keys() == {"type"}:
            message = f"{path}.{type_of(entry)}.user_location: At least one field must be specified."
            yield Violation(message, f"{path}.user_location")


@rule(
    "code-tool-conflict",
    Level.REJECTED,
    Phase.PARAMS,
    help='use `code_execution_20260120` or later, or give the web tools `allowed_callers: ["direct"]`',
    evidence="B: the page on server tools; wording C",
    link=SERVER_TOOLS_PAGE,
    example=lambda bad: body(
        tools=[SEARCH | {"type": "web_search_20260209"}, CODE | pick(bad, {"type": "code_execution_20250825"}, {})]
    ),
)
def code_tool_conflict(exchange: Exchange) -> Iterator[Violation]:
    """A web tool from 20260209 on brings its own code execution, and `tools` has an older version of that."""
    available = tools_in_force(exchange).available
    if any(is_web_tool(entry) and is_callable_from_code(entry) for _, entry in available):
        for path, _ in (found for found in available if type_of(found.tool) in _OLD_CODE_TOOLS):
            message = "Auto-injecting tools would conflict with existing tool names: ['code_execution']."
            yield Violation(f"{message} Each tool name must be unique.", f"{path}.type")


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
    if not tools_in_force(exchange).can_run_code:
        yield Violation("container: skills can only be used when a code execution tool is enabled", "container.skills")


@rule(
    "advisor-invalid",
    Level.REJECTED,
    Phase.PARAMS,
    help="choose an advisor that is at least as capable as the model it advises, and stay within its output limit",
    evidence="B: the page on the advisor tool; wording unknown",
    link=f"{TOOL_PAGES}/advisor-tool",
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
    for path, entry in tools_in_force(exchange).of_type("advisor_"):
        advisor = model_for(as_text(entry.get("model")), params.models)
        if advisor.name in params.model.refused_advisors:
            problem = f"'{entry['model']}' cannot be used as an advisor when the request model is '{params.model_id}'"
            yield Violation(f"{path}.model: {problem}.", f"{path}.model")
        if (asked := as_count(entry.get("max_tokens"))) and asked > (limit := advisor.max_output_tokens or asked):
            problem = f"{asked} > {limit}, which is the maximum allowed number of output tokens for {entry['model']}"
            yield Violation(f"{path}.max_tokens: {problem}", f"{path}.max_tokens")


@rule(
    "server-tool-counted",
    Level.REJECTED,
    Phase.PARAMS,
    needs="counting",
    when_counting=True,
    unless_accepted=True,
    help="count without MCP servers, web search, web fetch, code execution and tool search",
    evidence="B: the page on counting tokens; wording C for tools",
    link=f"{DOCS}/build-with-claude/token-counting",
    example=lambda bad: counting(body(tools=[pick(bad, SEARCH, tool())])),
)
def server_tool_counted(exchange: Exchange) -> Iterator[Violation]:
    """A request to `count_tokens` has an MCP server, or a tool that the API runs itself, other than the advisor."""
    if exchange.params.data.get("mcp_servers"):
        yield Violation("The MCP connector is not supported in the count_tokens endpoint.", "mcp_servers")
    elif found := tools_in_force(exchange).of_type(_NOT_COUNTED):
        kinds = ", ".join(sorted(type_of(entry) for _, entry in found))
        yield Violation(
            f"Server tools are not supported in the count_tokens endpoint: {kinds}. "
            "Use the /v1/messages endpoint instead.",
            found[0].path,
        )
