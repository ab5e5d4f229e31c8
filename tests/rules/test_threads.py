import anthropic
import pytest
from support import body, needs_threads, post, results_for, tool, tool_result, user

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
