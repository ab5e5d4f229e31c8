"""What users of the first release may have written. Add to this file, and never change what is in it."""

import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import httpx2
import pytest

import replay

CASSETTE = Path(__file__).with_name("version_1.yaml")
HEADERS = {"x-api-key": "dummy", "anthropic-version": "2023-06-01"}
TOOLS = [{"name": "lookup", "input_schema": {"type": "object"}}]


def request(*messages, **fields):
    messages = [{"role": "user", "content": m} if isinstance(m, str) else m for m in messages]
    return {"model": "claude-sonnet-5", "max_tokens": 100, "messages": messages, **fields}


def loop(client, handlers, prompt, **fields):
    messages = [prompt]
    while (response := client.messages.create(**request(*messages, **fields))).stop_reason != "end_turn":
        results = []
        for call in (block for block in response.content if block.type == "tool_use"):
            try:
                results.append({"content": handlers[call.name](**call.input)})
            except replay.ToolFailure as failure:
                results.append({"content": str(failure), "is_error": True})
            results[-1] |= {"type": "tool_result", "tool_use_id": call.id}
        messages.append({"role": "assistant", "content": response.content})
        messages += [{"role": "user", "content": results}] if results else []
    return response.content[-1].text


@pytest.mark.parametrize("saved_again", [False, True])
def test_the_cassette_plays_whole(tmp_path, saved_again):
    file = tmp_path / "again.yaml" if saved_again else CASSETTE
    if saved_again:
        replay.MessagesAPI(CASSETTE).save(file)
    fields = {"system": "You are terse.", "tools": TOOLS}
    with replay.MessagesAPI(file, levels={"request-drift": "harmful"}) as api, httpx2.Client(trust_env=False) as http:

        def post(body, path="/v1/messages"):
            return http.post(api.url + path, json=body, headers=HEADERS)

        assert loop(api.client, api.tools.handlers, "First", **fields) == "First done."
        assert [sent.status for sent in api.requests] == [529, 429, 200, 200]
        assert [(r.input, r.text, r.is_error) for r in api.requests[-1].tool_results] == [
            ({"country": "NO", "date": "2026-06-01"}, "one", False),
            ({}, "down", True),
        ]
        counted = post(
            {"model": "claude-sonnet-5", "messages": request("Count me")["messages"]}, "/v1/messages/count_tokens"
        )
        assert counted.json() == {"input_tokens": 12, "context_management": None}
        stream = post(request({"role": "assistant", "content": "First done."}, "Again", stream=True, **fields)).text
        assert all(part in stream for part in ("msg_full", "novel_event", "applied_edits", '"output_tokens":7'))
        assert post(request("Busy", system="You are terse."), "/messages").json()["error"]["message"] == "No credit"
        assert post(request("Broken")).text == "Forbidden by a gateway"
        cut = post(request("Cut", stream=True)).text
        assert '{\\"a' in cut and "message_stop" not in cut
        script = post(request("Script")).json()
        answered = [{"type": "tool_result", "tool_use_id": script["content"][-1]["id"], "content": "fine"}]
        history = ["Script", {"role": "assistant", "content": script["content"]}, {"role": "user", "content": answered}]
        assert post(request(*history, container=script["container"]["id"])).json()["stop_reason"] == "max_tokens"
        assert (
            http.get(f"{api.url}/v1/models/claude-sonnet-5", headers=HEADERS).status_code
            == http.get(f"{api.url}/v1/models", headers=HEADERS).status_code
            == 200
        )


def test_the_python_surface(tmp_path):
    options = {"ignore": ["cache-not-used"], "levels": {}, "expect": [], "ignore_drift": ["system"]}
    tools = [*TOOLS, TOOLS[0] | {"name": "other"}, {"type": "web_search_20250305", "name": "web_search"}]
    with replay.MessagesAPI(None, **options, max_requests=20, simulate_usage=True) as api:
        first: replay.Call = replay.call("lookup", {"a": 1}, from_code=False, b=2).returns("fine")
        api.reply(
            replay.thinking("Hm"),
            first,
            replay.call("other").fails("it is down"),
            stop_reason="tool_use",
            container=False,
            opens=True,
        )
        api.fault(replay.overloaded(times=1), turn=1).pause("Wait", container=False)
        api.reply(replay.server_call("web_search", query="q"), replay.call("lookup", c=3)).save(
            tmp_path / "script.yaml"
        )
        api.reply_with(lambda sent: replay.call("lookup", n=sent.number), repeat=False).tool_rounds(
            1, parallel=2, tool="lookup"
        )
        api.ignore("text-after-tool-use").expect().budget(requests=9, input_tokens=10**6, usd=1, cache_reads=False)
        api.clock.advance(timedelta(seconds=1), minutes=0, hours=0, days=0)
        api.tools.expect_sequential("lookup", hold=0)
        assert loop(api.client, api.tools.wrap({}) | api.tools.handlers, "Go", tools=tools) == "Done."
        api.tools.assert_ran_once("lookup", a=1)
        api.assert_cache_prefix_stable()
    run = api.tools.calls[0]
    assert (run.name, run.input, bool(run.tool_use_id), run.error) == ("lookup", {"a": 1, "b": 2}, True, None)
    assert api.tools.async_handlers and api.tools.handler("x") and api.tools.async_handler("x") and api.async_client
    assert api.tools.fail("x", ValueError()).expect_concurrent("x", at_least=2, timeout=1) and api.clock.now()
    sent: replay.Request = api.requests[1]
    assert (sent.number, sent.endpoint, sent.text, sent.tools, sent.container) == (2, "messages", "Go", tools, None)
    assert sent.body["messages"] == sent.messages and sent.response["usage"] == sent.simulated_usage
    result: replay.ToolResult = api.result("other")
    assert (result.name, result.content, bool(result.tool_use_id), api.findings) == ("other", "it is down", True, [])


def test_faults_findings_and_errors():
    faults = [
        make(times=2)
        for make in (replay.rate_limited, replay.server_error, replay.dropped_connection, replay.stream_error)
    ]
    faults += [
        make(tool="t", input={})
        for make in (replay.cut_stream, replay.max_tokens_mid_call, replay.invalid_input, replay.refusal)
    ]
    faults += [replay.delay(seconds=1), replay.unknown_tool(name="t"), replay.container_expired()]
    assert all(
        isinstance(fault, replay.Fault) for fault in [*faults, replay.thread_lost(), replay.thread_unsupported()]
    )
    [finding] = replay.check(request(), api_version="2023-06-01", ignore=[], levels={})
    assert isinstance(finding, replay.Finding) and finding.level is replay.Level.REJECTED and finding.failing
    assert (finding.rule, finding.path, finding.request, finding.notes) == ("messages-empty", "messages", 1, ())
    assert finding.message and finding.help and finding.file is finding.line is None
    assert list(replay.Level) == ["rejected", "harmful", "advice"]
    with pytest.raises(replay.FindingsError) as raised, replay.MessagesAPI("parallel-site-check"):
        pass
    assert raised.value.findings and isinstance(raised.value, AssertionError)
    with pytest.raises(replay.ReplayError):
        replay.MessagesAPI("no-such-cassette")


@pytest.mark.messages_cassette(
    "parallel-site-check",
    ignore=[],
    levels={},
    expect=[],
    ignore_drift=["tools", "messages"],
    max_requests=5,
    simulate_usage=False,
    freeze=False,
)
def test_the_fixture_and_its_marker(messages_api):
    assert loop(messages_api.client, messages_api.tools.handlers, "Go").startswith("Yes")


@pytest.mark.parametrize("messages_drill", ["one-call"], indirect=True)
def test_the_drill_fixture(messages_drill):
    with messages_drill("lookup", inputs={"lookup": {}}, answer="Fine.", answer_tools=[]) as api:
        assert loop(api.client, {"lookup": lambda: "ok"}, messages_drill.scenario, tools=TOOLS) == "Fine."


@pytest.mark.slow
def test_the_names_that_were_released():
    for line in Path(__file__).with_name("released_names.txt").read_text().splitlines():
        command, _, names = line.partition(": ")
        output = subprocess.run(
            [sys.executable, "-m", *command.split()], capture_output=True, text=True, check=True
        ).stdout
        assert set(names.split()) <= set(output.replace("=", " ").replace(",", " ").split()), command
