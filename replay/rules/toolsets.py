"""The computer and browser toolsets"""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..errors import did_you_mean
from ..protocol.blocks import blocks_of, of_type, reports_failure, type_of
from ..protocol.conversation import Block
from ..protocol.exchange import Exchange
from ..protocol.tools import key_of
from ..protocol.values import Json, as_dict, as_list, as_text
from .evidence import TOOL_PAGES
from .examples import answered, body, pick, text, tool_result, tool_use
from .finding import Level
from .registry import Phase, Violation, rule
from .request_facts import calls_with_results, tools_in_force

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
    params, tools = exchange.params, tools_in_force(exchange)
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
