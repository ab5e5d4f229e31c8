"""Mistakes in a loop or a script that break no rule of the API, and their innocent neighbours."""

from contextlib import suppress
from typing import get_args

import anthropic
import pytest
from support import assistant, body, echo, failing_rules, needs_threads, post, results_for, tool, tool_result, user

import replay
from replay import call

TOOLS = {"tools": [tool()]}
CODE = {"type": "code_execution_20260120", "name": "code_execution"}


def levels(api):
    return [(finding.rule, finding.level) for finding in api.findings]


@pytest.mark.parametrize("send", [lambda api, r: post(api.url, r), lambda api, r: api.client.messages.create(**r)])
def test_an_error_that_the_program_outlived_excuses_no_abandoned_call(send):
    with pytest.raises(replay.FindingsError, match="did not go on"), replay.MessagesAPI() as api:
        api.when(text="title").fault(replay.error(400))
        api.reply(call("lookup")).reply("Done")
        with suppress(anthropic.BadRequestError):
            send(api, body("A title"))
        send(api, body(**TOOLS))


def test_a_condition_with_no_reply_is_an_error_that_names_its_line():
    with pytest.raises(replay.ReplayError, match=r"test_silent_passes.py:\d+: `when\(text='Oslo'\)` has no reply"):  # noqa: SIM117
        with replay.MessagesAPI() as api:
            api.when(text="Oslo")
            api.client.messages.create(**body("Oslo"))


def test_a_condition_may_get_its_reply_later():
    with replay.MessagesAPI() as api:
        later = api.when(text="Oslo")
        post(api.reply("Hi").url, body())
        later.reply("Rain")
        assert api.client.messages.create(**body("Oslo")).content[0].text == "Rain"


@pytest.mark.parametrize(("name", "hint"), [("websearch", "did you mean `web_search`"), ("lookup", "with `call`")])
def test_an_unknown_server_tool_is_refused_at_once(name, hint):
    with pytest.raises(replay.ReplayError, match=hint):
        replay.server_call(name)


@needs_threads
def test_every_server_tool_of_the_sdk_can_be_scripted():
    names = get_args(anthropic.types.beta.BetaServerToolUseBlock.model_fields["name"].annotation)
    assert names and [replay.server_call(name)["name"] for name in names] == list(names)


def test_doubles_do_not_excuse_a_request_with_no_tools():
    with pytest.raises(replay.FindingsError, match="reply-impossible"), replay.MessagesAPI() as api:
        assert api.reply(call("lookup")).tools.handlers
        post(api.url, body())


@pytest.mark.parametrize("fault", [replay.unknown_tool(), replay.invalid_input("lookup")])
def test_a_fault_may_make_a_call_that_the_request_rules_out(fault):
    with replay.MessagesAPI() as api:
        first = post(api.fault(fault).reply("Sorry").url, body(**TOOLS)).json()
        post(api.url, body("Hello", echo(first), user(tool_result(first["content"][0]["id"], "No", is_error=True))))
    assert api.findings == []


def test_input_that_is_cleared_from_an_earlier_round_is_only_advice():
    with replay.MessagesAPI() as api:
        api.reply(call("lookup", day=1)).reply(call("lookup", day=2)).reply("Done")
        first = post(api.url, body(**TOOLS)).json()
        second = post(api.url, body("Hello", echo(first), results_for(first), **TOOLS)).json()
        cleared = assistant(first["content"][0] | {"input": {}})
        post(api.url, body("Hello", cleared, results_for(first), echo(second), results_for(second), **TOOLS))
    assert levels(api) == [("tool-use-input-lost", "advice")]


@pytest.mark.parametrize(("output", "failing"), [('{"rows": 1}', []), ("one row", ["ptc-script-failed"])])
def test_a_script_that_crashes_on_a_tools_output_fails(output, failing):
    tools = [CODE, tool(allowed_callers=["code_execution_20260120"])]
    with suppress(replay.FindingsError), replay.MessagesAPI() as api:
        api.run_code("import json; print(json.loads(await lookup({}))['rows'])").reply("Done")
        first = post(api.url, body(tools=tools)).json()
        container = first["container"]["id"]
        post(api.url, body("Hello", echo(first), results_for(first, output), tools=tools, container=container))
    assert failing_rules(api.findings) == failing


def forecasts(api, *texts):
    first = post(api.url, body(**TOOLS)).json()
    results = [tool_result(block["id"], **text) for block, text in zip(first["content"], texts, strict=True)]
    post(api.url, body("Hello", echo(first), user(*results), **TOOLS))


@pytest.fixture
def forecast_file(tmp_path):
    with replay.MessagesAPI() as api:
        api.reply(call("lookup", city="Oslo"), call("lookup", city="Rome")).reply("Done")
        forecasts(api, {"content": "Oslo: 3 degrees, rain"}, {"content": "Rome: 20 degrees, sun"})
    api.save(tmp_path / "forecast.yaml", as_played=True)
    return tmp_path / "forecast.yaml"


@pytest.mark.parametrize(("match", "rule"), [("structure", "request-drift"), ("loose", "tool-results-swapped")])
@pytest.mark.parametrize(
    ("texts", "fails"),
    [
        (['{"text": "Rome: 20 degrees, sun"}', '{"text": "Oslo: 3 degrees, rain"}'], True),
        (["Rome: 17 degrees, fog", "Oslo: 5 degrees, snow"], True),
        (["Rome: 20 degrees, sun"] * 2, True),
        (["Oslo: 20 degrees, sun", "Rome: 3 degrees, rain"], False),
        (["20 degrees, sun"] * 2, False),
    ],
)
def test_a_swap_shows_against_a_cassette_and_other_values_pass(texts, fails, match, rule, forecast_file):
    with suppress(replay.FindingsError), replay.MessagesAPI(forecast_file, match=match) as api:
        forecasts(api, *({"content": text} for text in texts))
    assert failing_rules(api.findings) == [rule] * fails


def test_a_failure_that_the_test_gave_a_tool_is_no_drift(forecast_file):
    with replay.MessagesAPI(forecast_file) as api:
        first, results = post(api.url, body(**TOOLS)).json(), []
        for block in first["content"]:
            with pytest.raises(replay.ToolFailure) as raised:
                api.tools.fail("lookup").handlers["lookup"](**block["input"])
            results.append(tool_result(block["id"], str(raised.value), is_error=True))
        post(api.url, body("Hello", echo(first), user(*results), **TOOLS))
    assert api.findings == []


def test_a_job_of_many_prompts_is_not_capped_unless_the_test_set_the_cap():
    def statuses(**options):
        with suppress(replay.FindingsError), replay.MessagesAPI(**options) as api:
            api.reply_with(lambda _: call("lookup"), repeat=True)
            found = {post(api.url, body(f"Mail {number}", **TOOLS)).status_code for number in range(120)}
        return found

    assert (statuses(), statuses(max_requests=100)) == ({200}, {200, 400})


@pytest.mark.parametrize("keeps_history", [True, False])
def test_a_runaway_loop_in_a_job_is_still_stopped(keeps_history):
    with pytest.raises(replay.FindingsError, match="request-cap"), replay.MessagesAPI() as api:
        api.reply_with(lambda request: "Done" if "first" in request.text else call("lookup"), repeat=True)
        post(api.url, body("The first", **TOOLS))
        messages = ["The second"]
        while (reply := post(api.url, body(*messages, **TOOLS))).status_code == 200 and len(api.requests) < 300:
            messages += [echo(reply.json()), results_for(reply.json())] * keeps_history
    assert len(api.requests) <= 201
