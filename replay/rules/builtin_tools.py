"""Built-in tools, and the computer and browser toolsets"""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..errors import did_you_mean
from ..protocol.blocks import blocks_of, of_type, reports_failure, type_of
from ..protocol.clouds import Platform
from ..protocol.conversation import Block
from ..protocol.dialects.bedrock import is_on_bedrock
from ..protocol.exchange import Exchange
from ..protocol.models import model_for
from ..protocol.tools import is_callable_from_code, is_web_tool, key_of
from ..protocol.values import Json, as_count, as_dict, as_list, as_text, without_nulls
from .examples import CODE, SEARCH, answered, body, counting, pick, sent, text, tool, tool_result, tool_use
from .finding import Level
from .registry import DOCS, SERVER_TOOLS_PAGE, TOOL_PAGES, Phase, Violation, rule
from .request_facts import calls_with_results

_DOMAIN_LISTS = ("allowed_domains", "blocked_domains")
_NOT_COUNTED = ("web_search_", "web_fetch_", "code_execution_", "tool_search_tool_")
_OLD_CODE_TOOLS = ("code_execution_20250522", "code_execution_20250825")
_BROWSER_PAGE = f"{TOOL_PAGES}/browser-use-tool"
_BROWSER = {"type": "browser_toolset_20260801"}
_OLD_STREAMING_BETA = "fine-grained-tool-streaming-2025-05-14"
_RESULT_BLOCKS = {"computer": ("text", "image"), "browser": ("text", "image", "browser_state")}
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_LONGEST_TAB_ID = 4096
_TAB_MEMBERS = ("close_tab", "list_tabs", "new_tab", "switch_tab")
_OFF_BY_DEFAULT = ("file_upload", "javascript_exec", "read_console", "read_network")
_SHARED_MEMBERS = (
    *("double_click", "hold_key", "key", "left_click", "left_click_drag", "left_mouse_down", "left_mouse_up"),
    *("middle_click", "mouse_move", "right_click", "screenshot", "scroll", "triple_click", "type", "wait", "zoom"),
)
_PAGE_MEMBERS = ("find", "form_input", "get_page_text", "hover", "navigate", "read_page", "scroll_to")
# New members come only with a new dated type.
MEMBERS = {
    "computer_toolset_20260801": (*_SHARED_MEMBERS, "cursor_position"),
    "browser_toolset_20260801": (*_SHARED_MEMBERS, *_PAGE_MEMBERS, *_TAB_MEMBERS, *_OFF_BY_DEFAULT),
}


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
    is_for_bedrock = is_on_bedrock(params.model_id) or exchange.envelope.platform is Platform.BEDROCK
    lacking = set(params.model.refused_tools) - set(params.model.tools_on_bedrock if is_for_bedrock else ())
    if refused := [found for found in exchange.tools.definitions if type_of(found.tool) in lacking]:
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
    for path, entry in exchange.tools.definitions:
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
    for path, entry in exchange.tools.definitions:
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
    for path, entry in exchange.tools.of_type("web_search_"):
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
    available = exchange.tools.available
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
    if not exchange.tools.can_run_code:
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
    for path, entry in exchange.tools.of_type("advisor_"):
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
    elif found := exchange.tools.of_type(_NOT_COUNTED):
        kinds = ", ".join(sorted(type_of(entry) for _, entry in found))
        yield Violation(
            f"Server tools are not supported in the count_tokens endpoint: {kinds}. "
            "Use the /v1/messages endpoint instead.",
            found[0].path,
        )


def _config_problems(entry: Json) -> Iterator[tuple[str, str]]:
    members, configs = MEMBERS[type_of(entry)], as_dict(entry.get("configs"))
    for name in (name for name in configs if name not in members):
        yield f"configs.{name}", f"is not a member of this toolset{did_you_mean(name, members)}"
    deferrals = set()
    for name in members:
        config = as_dict(configs.get(name))
        if config.get("enabled") or (config.get("enabled") is None and name not in _OFF_BY_DEFAULT):
            deferrals.add(bool(config.get("defer_loading")))
    if not deferrals:
        yield "configs", "must leave at least one member enabled"
    elif len(deferrals) > 1:
        yield "configs", "must give every enabled member the same `defer_loading`"
    elif True in deferrals and entry.get("cache_control"):
        yield "cache_control", "cannot be set on a toolset whose members are deferred"


@rule(
    "toolset-invalid",
    Level.REJECTED,
    Phase.PARAMS,
    help="declare a toolset once, configure its members in `configs`, and do not force it",
    evidence="B: the tool reference; wording unknown",
    link=f"{TOOL_PAGES}/tool-reference",
    example=lambda bad: body(tools=[_BROWSER | {"configs": {"zoom": {"defer_loading": bad}}}]),
)
def toolset_invalid(exchange: Exchange) -> Iterator[Violation]:
    """A toolset's `configs` name an unknown member, enable none, or defer only some. Or the toolset is declared
    twice, shares its name with another tool, is named by `tool_choice`, or comes with the old beta for fine-grained
    tool streaming.
    """
    params, tools = exchange.params, exchange.tools
    for path, entry in tools.definitions:
        if (kind := type_of(entry)) not in MEMBERS:
            continue
        name = kind.partition("_")[0]
        for key, problem in _config_problems(entry):
            yield Violation(f"{path}.{key}: {problem}", f"{path}.{key}")
        if [*map(key_of, params.tools)].count(name) > 1:
            yield Violation(f"{path}: `{kind}` cannot be declared beside another tool named `{name}`", path)
        if _OLD_STREAMING_BETA in (exchange.envelope.betas or ()):
            remedy = "drop this beta, and set `eager_input_streaming` on the tools of your own that need it"
            yield Violation(f"{path}: `{kind}` cannot be used with the beta `{_OLD_STREAMING_BETA}`", path, help=remedy)
        forced = params.tool_choice.get("name")
        if forced in (name, *MEMBERS[kind]) and not tools.named(forced):
            yield Violation(f"tool_choice: cannot name the toolset `{name}` or one of its members", "tool_choice.name")


def _browser_result(member: str, *content: Json) -> Json:
    call = tool_use(name=member, toolset_name="browser")
    return answered(tool_result(content=list(content), toolset_name="browser"), calls=[call], tools=[_BROWSER])


def _state(*, active: bool = True) -> Json:
    tab = {"tab_id": "1", "title": "Example", "url": "https://example.com/", "active": active}
    return {"type": "browser_state", "tabs": [tab]}


@rule(
    "toolset-result-invalid",
    Level.REJECTED,
    needs="toolset_name",
    help="answer a member with text and images, and a call that manages tabs with one `browser_state` block alone",
    evidence="B: the page on browser use; wording unknown",
    link=_BROWSER_PAGE,
    example=lambda bad: _browser_result("list_tabs", pick(bad, text("One tab"), _state())),
)
def toolset_result_invalid(exchange: Exchange) -> Iterator[Violation]:
    """The result for a member of a toolset holds a block that it may not, or a result has a
    `toolset_name` that its call lacks.
    """
    for call, result in calls_with_results(exchange):
        toolset, where = call.data.get("toolset_name"), f"{result.wire_path}.tool_result"
        kinds = [type_of(block) for block in blocks_of(result.data.get("content"))]
        if not toolset and result.data.get("toolset_name"):
            yield Violation(f"{where}.toolset_name: its call is not to a member of a toolset", result.path)
        elif toolset not in _RESULT_BLOCKS:
            continue
        # A `browser_state` block in the wrong result is `browser-state-invalid`.
        elif not {*_RESULT_BLOCKS[toolset], "browser_state"}.issuperset(kinds):
            allowed = ", ".join(f"`{kind}`" for kind in _RESULT_BLOCKS[toolset])
            yield Violation(f"{where}: may only hold these blocks: {allowed}", result.path)
        elif call.name in _TAB_MEMBERS and kinds != ["browser_state"] and not reports_failure(result.data):
            yield Violation(f"{where}: the result of `{call.name}` must be one `browser_state` block", result.path)


def _state_problems(state: Json, call: Block) -> Iterator[str]:
    tabs, changes = as_list(state.get("tabs")), blocks_of(state.get("state_changes"))
    ids, active = [tab["tab_id"] for tab in tabs], [tab["tab_id"] for tab in tabs if tab.get("active")]
    opened = [change["tab_id"] for change in of_type(changes, "tab_opened")]
    downloads = [str(change["download_id"]) for change in changes if "download_id" in change]
    if tabs and len(active) != 1:
        yield "exactly one tab must be active"
    if len(set(ids)) < len(ids):
        yield "each `tab_id` must be unique"
    if state.get("state_changes") == []:
        yield "`state_changes` must be left out when it is empty"
    if not set(opened).issubset(ids):
        yield "a `tab_opened` must name one of `tabs`"
    if len(set(downloads)) < len(downloads):
        yield "a download may have only one state change"
    if call.name == "new_tab" and (len(opened) != 1 or opened != active):
        yield "`new_tab` must report one `tab_opened`, for the active tab"
    if any(_CONTROL_CHARACTER.search(value) for entry in (*tabs, *changes) for value in map(as_text, entry.values())):
        yield "ids, titles, URLs and paths may not hold control characters or line breaks"
    # The API writes the id that the model passed into the text of the result.
    named = as_dict(call.data.get("input")).get("tab_id") if call.name in ("switch_tab", "close_tab") else None
    if isinstance(named, str) and (not 0 < len(named) <= _LONGEST_TAB_ID or _CONTROL_CHARACTER.search(named)):
        yield "a call whose `tab_id` is empty, too long or has control characters must be answered with an error"


@rule(
    "browser-state-invalid",
    Level.REJECTED,
    needs="browser_state",
    help="report every open tab once, with one of them active, and only in a successful result of the browser",
    evidence="B: the page on browser use; wording unknown",
    link=_BROWSER_PAGE,
    example=lambda bad: _browser_result("list_tabs", _state(active=not bad)),
)
def browser_state_invalid(exchange: Exchange) -> Iterator[Violation]:
    """A `browser_state` block contradicts itself or holds control characters, or is not the only one of a
    successful result for a member of the browser toolset.
    """
    for call, result in calls_with_results(exchange):
        states = of_type(blocks_of(result.data.get("content")), "browser_state")
        problems = [problem for state in states for problem in _state_problems(state, call)]
        if len(states) > 1 or (states and (call.data.get("toolset_name") != "browser" or reports_failure(result.data))):
            problems.insert(0, "only a successful result of the browser toolset may hold one, and only one")
        for problem in problems:
            yield Violation(f"{result.wire_path}.tool_result: `browser_state`: {problem}", result.path)
