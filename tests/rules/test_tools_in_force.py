"""Tools that system messages define, replace and withdraw, and what a toolset may not have."""

import pytest
from rule_cases import CODE, FOUND, MARK, SEARCH, SEARCHING, WAIT, answered, scriptable
from support import assistant, body, echo, post, results_for, text, tool, tool_result, tool_use, user

import replay
from replay import call

BETAS = (
    "inline-tools-2026-09-15,mcp-client-2026-09-15,mid-conversation-output-config-2026-07-01,"
    "mid-conversation-system-clear-at-2026-08-21"
)
EFFORT = {"role": "system", "content": [], "output_config": {"effort": "low"}}
REMINDER = {"role": "system", "content": "Be brief.", "clear_at": "next_user_message"}
BROWSER = {"type": "browser_toolset_20260801"}
COMPUTER = {"type": "computer_toolset_20260801"}
WIKI = {"type": "mcp_toolset", "mcp_server_name": "wiki"}
SERVERS = [{"type": "url", "name": "wiki", "url": "https://example.com/mcp"}]
STATE = {"type": "browser_state", "tabs": [{"tab_id": "1", "title": "", "url": "about:blank", "active": True}]}


def system(*blocks):
    return {"role": "system", "content": list(blocks)}


def define(definition, **fields):
    return {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": definition}, **fields}


def add(name):
    return {"type": "tool_addition", "tool": {"type": "tool_reference", "name": name}}


def remove(name):
    return add(name) | {"type": "tool_removal"}


def remove_from_server(server):
    return {"type": "tool_removal", "tool": {"type": "mcp_tool_reference", "server_name": server, "name": "ask"}}


def changing(*blocks, **fields):
    return body("Hi", system(*blocks), **{"tools": [tool("other")]} | fields)


def switching_to(tab_id):
    switch = tool_use(name="switch_tab", toolset_name="browser") | {"input": {"tab_id": tab_id}}
    return answered(tool_result(content=[STATE], toolset_name="browser"), calls=[switch], tools=[BROWSER])


def send(api, request):
    return post(api.url, request | {"model": "claude-opus-5-5"}, anthropic_beta=BETAS)


VALID = {
    "effort between a call and its result": body("Hi", assistant(tool_use()), EFFORT, user(tool_result())),
    "effort between two results": body(
        "Hi", assistant(tool_use()), user(tool_result()), EFFORT, "Go on", tools=[tool()]
    ),
    "effort first": body(EFFORT, "Hi"),
    "a container for an inline code tool": changing(define(CODE), container="container_1"),
    "a running result for an inline tool": body(
        "Hi",
        system(define(tool()), define(WAIT)),
        assistant(tool_use()),
        user(tool_result(status="running")),
    ),
    "an open call to an inline server tool": body("Hi", system(define(SEARCH)), assistant(SEARCHING)),
    "text after a pause": body("Hi", assistant(SEARCHING, FOUND), system(text("Be brief.")), tools=[SEARCH]),
    "the same definition again": changing(define(tool()), define(tool())),
    "a newer version": changing(define(SEARCH | {"type": "web_search_20260209"}), tools=[SEARCH]),
    "a removed inline tool offered again": changing(define(tool()), remove("lookup"), add("lookup")),
    "a toolset by reference": changing(remove("computer"), tools=[COMPUTER]),
    "only deferred tools": changing(add("lookup"), tools=[tool(defer_loading=True)]),
    "an inline MCP toolset": changing(define(WIKI), remove_from_server("wiki"), mcp_servers=SERVERS),
    "an MCP toolset defined again": changing(define(WIKI), tools=[WIKI], mcp_servers=SERVERS),
    "serial calls once the script's tool is gone": changing(
        remove("lookup"), tools=[CODE, scriptable()], tool_choice={"type": "auto", "disable_parallel_tool_use": True}
    ),
    "an automatic marker before a reminder": body(user(*[text("a", **MARK)] * 4), REMINDER, **MARK),
    "a tab that the model named well": switching_to("1"),
}

INVALID = {
    "a change in a user message": (body(user(define(tool()))), "block-wrong-role"),
    "a format in a system message": (
        body("Hi", EFFORT | {"output_config": {"format": {"type": "json_schema", "schema": {}}}}),
        "system-message-invalid",
    ),
    "a bad inline name": (changing(define(tool("a.b"))), "tool-name-pattern"),
    "an inline computer": (changing(define(COMPUTER)), "tool-change-unsupported"),
    "two markers for one definition": (changing(define(tool(**MARK), **MARK)), "tool-change-unsupported"),
    "a change after a pause": (
        body("Hi", assistant(SEARCHING, FOUND), system(remove("web_search")), tools=[SEARCH]),
        "tool-change-unsupported",
    ),
    "a marker on a deferred definition": (
        changing(define(tool(defer_loading=True, **MARK))),
        "cache-on-ineligible-block",
    ),
    "five markers with those in definitions": (
        changing(*(define(tool(f"t{n}", **MARK)) for n in range(5))),
        "cache-too-many-breakpoints",
    ),
    "a reference before its definition": (changing(add("lookup"), define(tool())), "tool-change-invalid"),
    "a tool of a server with no toolset yet": (
        changing(remove_from_server("wiki"), define(WIKI), mcp_servers=SERVERS),
        "tool-change-invalid",
    ),
    "an inline toolset with no server": (changing(define(WIKI)), "mcp-toolset-mismatch"),
    "another type under a name": (changing(define(SEARCH), tools=[tool("web_search")]), "tool-name-conflict"),
    "an inline script tool and serial calls": (
        changing(define(scriptable()), tools=[CODE], tool_choice={"type": "auto", "disable_parallel_tool_use": True}),
        "ptc-disable-parallel",
    ),
    "effort does not answer a call": (body("Hi", assistant(tool_use()), EFFORT), "tool-result-missing"),
    "effort beside text after the assistant": (
        body("Hi", assistant("Hello"), EFFORT, system(text("Be brief."))),
        "system-message-placement",
    ),
    "a tab that the model named badly": (switching_to("1\n"), "browser-state-invalid"),
}


@pytest.mark.parametrize("case", VALID)
def test_a_valid_request_is_answered(case):
    with replay.MessagesAPI() as api:
        assert send(api.reply("ok"), VALID[case]).status_code == 200


@pytest.mark.parametrize("case", INVALID)
def test_an_invalid_request_is_refused(case):
    request, rule = INVALID[case]
    with replay.MessagesAPI(expect=rule) as api:
        assert send(api, request).status_code == 400


@pytest.mark.parametrize(
    "fields",
    [
        {"name": "browser"},
        {"strict": True},
        {"input_examples": [{}]},
        {"defer_loading": True},
        {"allowed_callers": [CODE["type"]]},
        {"configs": {"zoom": {"strict": True}}},
        {"configs": {"zoom": MARK}},
    ],
    ids=str,
)
def test_what_a_toolset_may_not_have(fields):
    with replay.MessagesAPI(expect="extra-field") as api:
        assert send(api, body(tools=[CODE, BROWSER | fields])).status_code == 400


def test_an_unresolved_reference_has_the_apis_code():
    with replay.MessagesAPI(expect="tool-change-invalid") as api:
        error = send(api, changing(remove("gone"))).json()["error"]
    assert error["details"] == {"error_code": "tool_reference_unresolved"}


def test_a_definition_is_judged_when_it_comes_in_a_later_request():
    with replay.MessagesAPI(expect="tool-name-pattern") as api:
        first = send(api.reply("Hello"), body("Hi", tools=[tool()])).json()
        send(api, body("Hi", echo(first), "More", system(define(tool("a.b"))), tools=[tool()]))
    assert api.findings[0].path == "messages.3.content.0.tool.definition.name"


@pytest.mark.parametrize(("later", "rules"), [([], []), ([remove("lookup")], ["reply-impossible"])])
def test_a_reply_may_call_an_inline_tool_until_it_is_removed(later, rules):
    with replay.MessagesAPI() as api:
        request = changing(define(tool()), *later)
        first = send(api.reply(call("lookup")).reply("ok"), request).json()
        send(api, request | {"messages": [*request["messages"], echo(first), results_for(first)]})
    assert [finding.rule for finding in api.findings] == rules


@pytest.mark.parametrize("before", [[SEARCHING, FOUND], ["Searching."]], ids=["kept", "dropped"])
def test_the_help_for_a_clients_result_to_a_server_call_names_the_cause(before):
    with replay.MessagesAPI(expect="tool-result-orphan") as api:
        send(api, answered(tool_result(SEARCHING["id"]), calls=before, tools=[SEARCH]))
    assert api.findings[0].help.startswith("send results only for `tool_use` blocks")


def test_cited_text_in_a_search_result_is_refused_on_the_new_version():
    citation = {"type": "char_location", "cited_text": "a", "document_index": 0, "document_title": None}
    cited = text("a", citations=[citation | {"start_char_index": 0, "end_char_index": 1}])
    found = {"type": "search_result", "source": "notes", "title": "Tides", "content": [cited]}
    with replay.MessagesAPI(expect="version-2026-content") as api:
        assert post(api.url, answered(tool_result(content=[found])), anthropic_version="2026-10-21").status_code == 400
