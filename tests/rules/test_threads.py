import anthropic
import pytest
from rule_cases import FOUND, SEARCH, SEARCHING
from support import body, needs_threads, post, results_for, text, tool, tool_result, user

import replay
from replay import call

BETA = {"anthropic_beta": "message-threads-2026-08-12"}


def continuing(response, *messages):
    return body(*messages, thread={"type": "continue", "previous_message_id": response["id"]})


def test_the_history_is_rebuilt_and_findings_use_the_clients_indexes():
    with replay.MessagesAPI(expect="tool-result-orphan") as api:
        api.reply(call("lookup")).reply("ok")
        first = post(api.url, body(tools=[tool()], system="Be brief", thread={"type": "create"}), **BETA).json()
        refused = post(api.url, continuing(first, user(tool_result("wrong"))), **BETA)
        post(api.url, continuing(first, results_for(first)), **BETA)
    assert refused.json()["error"]["message"].startswith("messages.2.content.0: unexpected")
    assert api.findings[0].path == "messages.0.content.0"
    last = api.requests[-1]
    assert (len(last.messages), last.tools, last.body["system"]) == (3, [tool()], "Be brief")


def test_an_unknown_thread_has_the_apis_code():
    with replay.MessagesAPI(expect="thread-not-found") as api:
        response = post(api.url, continuing({"id": "msg_gone"}, "Hi"), **BETA)
    assert (response.status_code, response.json()["error"]["details"]) == (404, {"error_code": "thread_not_found"})


def test_a_response_that_is_served_again_gets_an_id_of_its_own():
    with replay.MessagesAPI() as api:
        ids = [
            post(api.reply("ok").url if n == 0 else api.url, body(thread={"type": "create"}), **BETA).json()["id"]
            for n in range(2)
        ]
    assert ids[0] != ids[1]


def run_runner(api, handler):
    lookup = anthropic.beta_tool(handler, name="lookup", description="Looks up.", input_schema={"type": "object"})
    return api.client.beta.messages.tool_runner(**body(), tools=[lookup]).until_done().content[0].text


@needs_threads
def test_the_runner_recovers_from_an_idle_thread_and_is_not_red():
    with replay.MessagesAPI() as api:
        api.reply(call("lookup")).reply("ok")
        assert run_runner(api, lambda: api.clock.advance(minutes=6) or "slow") == "ok"
    assert [request.status for request in api.requests] == [200, 404, 200]
    assert [(finding.rule, finding.level) for finding in api.findings] == [("thread-not-found", "advice")]


@needs_threads
@pytest.mark.parametrize(("fault", "status"), [(replay.thread_lost(), 404), (replay.thread_unsupported(), 400)])
def test_the_runner_recovers_from_thread_faults(fault, status):
    with replay.MessagesAPI() as api:
        api.reply(call("lookup")).fault(fault).reply("ok")
        assert run_runner(api, lambda: "fine") == "ok"
    assert [request.status for request in api.requests] == [200, status, 200]


MARK = {"cache_control": {"type": "ephemeral"}}
CREATE = {"thread": {"type": "create"}}
MORE_BETAS = {"anthropic_beta": f"{BETA['anthropic_beta']},mcp-client-2025-04-04,server-side-fallback-2026-07-01"}


def test_markers_on_stored_messages_do_not_count():
    hour = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    with replay.MessagesAPI() as api:
        response = post(api.reply("ok").url, body(user(text("Hi", **MARK)), **CREATE), **BETA).json()
        for number in range(6):
            question = user(text(f"Question {number}", **hour))
            response = post(api.reply("ok").url, continuing(response, question), **BETA).json()
    assert [request.status for request in api.requests] == [200] * 7


def test_markers_on_the_stored_system_count_again():
    with replay.MessagesAPI(expect="thread-unsupported") as api:
        first = post(api.reply("ok").url, body(system=[text("Rule", **MARK)] * 4, **CREATE), **BETA).json()
        error = post(api.url, continuing(first, user(text("More", **MARK))), **BETA).json()["error"]
    assert error["details"]["error_code"] == "thread_unsupported_request"
    assert error["message"].endswith("when `thread` is set. Found 5.")


def server(**fields):
    return {"mcp_servers": [{"type": "url", "name": "wiki", "url": "https://example.com/mcp"} | fields]}


@pytest.mark.parametrize(
    ("first", "second", "status"),
    [
        (server(authorization_token="old"), server(authorization_token="new"), 200),
        (server(), server(url="https://example.org/mcp"), 400),
        ({"fallbacks": "default"}, {"fallbacks": [{"model": "claude-opus-5"}]}, 200),
        ({"fallbacks": "default"}, {}, 400),
        ({}, {"fallbacks": "default"}, 400),
    ],
)
def test_what_may_change_on_a_thread(first, second, status):
    model = {"model": "claude-fable-5"}
    with replay.MessagesAPI(expect=["thread-field-changed"] * (status == 400)) as api:
        response = post(api.reply("ok").url, body(**model, **CREATE, **first), **MORE_BETAS).json()
        if status == 200:
            api.reply("ok")
        assert post(api.url, continuing(response, "More") | model | second, **MORE_BETAS).status_code == status


def test_a_response_of_a_fallback_model_cannot_be_continued():
    handoff = {"type": "fallback", "from": {"model": "claude-fable-5"}, "to": {"model": "claude-opus-5"}}
    with replay.MessagesAPI(expect="thread-not-found") as api:
        first = post(api.reply(handoff, "ok").url, body(**CREATE), **BETA).json()
        assert post(api.url, continuing(first, "More"), **BETA).status_code == 404


def test_a_paused_thread_takes_no_user_message():
    with replay.MessagesAPI(expect="thread-continued-wrongly") as api:
        api.reply(SEARCHING, FOUND, stop_reason="pause_turn")
        first = post(api.url, body(tools=[SEARCH], **CREATE), **BETA).json()
        assert post(api.url, continuing(first, "Go on"), **BETA).status_code == 400


def test_a_continuation_without_an_id_is_a_400_with_no_code():
    with replay.MessagesAPI(expect="field-required") as api:
        response = post(api.url, body(thread={"type": "continue"}), **BETA)
    assert (response.status_code, response.json()["error"].get("details")) == (400, None)


@needs_threads
def test_a_runner_that_edits_its_context_goes_on_without_a_thread_and_is_not_red():
    editing = {"edits": [{"type": "clear_tool_uses_20250919"}]}
    with replay.MessagesAPI() as api:
        api.reply("ok").client.beta.messages.tool_runner(
            **body(), tools=[], context_management=editing, betas=["context-management-2025-06-27"]
        ).until_done()
    assert [request.status for request in api.requests] == [400, 200]
    assert [(finding.rule, finding.level) for finding in api.findings] == [("thread-unsupported", "advice")]


@pytest.mark.parametrize(
    ("fields", "feature"),
    [
        ({"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}}, "context_management"),
        ({"system": [text("a", cache_control={"type": "ephemeral"})] * 5}, "cache_control"),
    ],
)
def test_the_error_names_what_a_thread_does_not_support(fields, feature):
    betas = f"{BETA['anthropic_beta']},context-management-2025-06-27"
    with replay.MessagesAPI(expect="thread-unsupported") as api:
        refused = post(api.url, body(thread={"type": "create"}, **fields), anthropic_beta=betas).json()
    assert refused["error"]["details"] == {"error_code": "thread_unsupported_request", "unsupported": [feature]}
