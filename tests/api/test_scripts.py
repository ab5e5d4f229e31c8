"""Scripted replies and faults."""

import asyncio
from contextlib import suppress

import anthropic
import loops
import pytest
from support import assistant, body, echo, post, results_for, tool, tool_result, user

import replay
from replay import call, thinking
from replay.cassette.consistency import input_problem

SITE = "get_site_weather"


def test_a_programmatic_script_is_completed_as_the_api_would():
    with replay.MessagesAPI() as api:
        api.pause(container=True).reply(call(SITE, from_code=True)).reply(call(SITE, from_code=True)).reply("ok")
        loops.run(api.client)
    paused, first, second, last = (request.response for request in api.requests)
    script = paused["content"][0]
    assert (paused["stop_reason"], script["name"]) == ("pause_turn", "code_execution")
    assert first["content"][0]["caller"] == {"type": "code_execution_20260120", "tool_id": script["id"]}
    assert (
        paused["container"]["id"] == first["container"]["id"] == second["container"]["id"] == api.requests[-1].container
    )
    assert [block["type"] for block in last["content"]] == ["code_execution_tool_result", "text"]
    assert len({first["content"][0]["id"], second["content"][0]["id"]}) == 2


@pytest.mark.parametrize("name", ["web_fetch", "bash_code_execution"])
def test_an_open_server_call_is_answered_first(name):
    with replay.MessagesAPI() as api:
        api.reply(replay.server_call(name), call(SITE)).reply({"type": "redacted_thinking"}, "ok")
        last = loops.run(api.client)[-1]
    assert [block.type for block in last.content] == [f"{name}_tool_result", "redacted_thinking", "text"]


@pytest.mark.parametrize("reason", ["max_tokens", "stop_sequence", "refusal", "model_context_window_exceeded", "novel"])
def test_every_stop_reason(reason):
    with replay.MessagesAPI() as api:
        api.reply("So", stop_reason=reason, stop_sequence="END", usage={"output_tokens": 9})
        message = loops.run(api.client, stream=True)[0]
    assert (message.stop_reason, message.stop_sequence, message.usage.output_tokens) == (reason, "END", 9)
    assert message.usage.input_tokens > 0


def test_a_reply_computed_from_the_request():
    with replay.MessagesAPI() as api:
        api.reply_with(lambda request: [thinking(), call(SITE, site=request.text)])
        api.reply_with(lambda request: f"{request.tool_results[0].input['site']}: {request.tool_results[0].text}")
        assert loops.run(api.client, prompt="Oslo")[-1].content[0].text == f"Oslo: {SITE} is fine"


def test_what_a_computed_reply_raises_cannot_be_swallowed():
    with pytest.raises(IndexError), replay.MessagesAPI() as api, suppress(anthropic.APIError):
        loops.run(api.reply_with(lambda request: request.tool_results[0].text).client)


def test_calls_used_for_extraction_open_new_conversations():
    with replay.MessagesAPI() as api:
        api.reply(call("f", n=1)).reply(call("f", n=2), opens=True).reply(call("f", n=3))
        inputs = [
            post(api.url, body(prompt, tools=[tool("f")])).json()["content"][0]["input"]["n"]
            for prompt in ("a", "a", "b")
        ]
    assert inputs == [1, 2, 3]


def test_a_runaway_loop_hits_the_cap_with_one_finding():
    with pytest.raises(replay.FindingsError) as raised, replay.MessagesAPI(max_requests=7) as api:
        loops.run(api.reply_with(lambda _: call(SITE), repeat=True).client)
    assert [finding.rule for finding in raised.value.findings] == ["request-cap"]
    assert len(api.requests) == 7


def test_a_script_with_faults_saves_and_plays_the_same(tmp_path):
    with replay.MessagesAPI() as api:
        api.reply(thinking("Hm"), call(SITE).returns("NO")).fault(replay.overloaded(2)).fault(replay.delay(0)).reply(
            "ok"
        )
        api.save(tmp_path / "saved.yaml")
        loops.run(api.client)
    with replay.MessagesAPI(tmp_path / "saved.yaml") as again:
        loops.run(again.client)
        assert again.tools.handlers[SITE]() == "NO"
        again.save(tmp_path / "twice.yaml")
    assert [r.response for r in again.requests] == [r.response for r in api.requests]
    assert "origin: scripted" in (tmp_path / "saved.yaml").read_text()
    assert (tmp_path / "saved.yaml").read_bytes() == (tmp_path / "twice.yaml").read_bytes()


def test_saving_replaces_a_cassette_and_nothing_else(tmp_path):
    notes, cassette = tmp_path / "notes.yaml", tmp_path / "cassette.yaml"
    notes.write_text("to_do: pour\n")
    replay.MessagesAPI().reply("old").save(cassette)
    api = replay.MessagesAPI().reply("new")
    api.save(cassette)
    with pytest.raises(replay.ReplayError, match=r"notes\.yaml: it is not a recording"):
        api.save(notes)
    assert ("text: new" in cassette.read_text(), notes.read_text()) == (True, "to_do: pour\n")


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda api: api.reply({"txt": "a"}), "did you mean `text`"),
        (lambda api: api.reply("a", stop_reasn="refusal"), "did you mean `stop_reason`"),
        (lambda api: api.fault(replay.overloaded(), turn=1), "there is no turn 1"),
        (lambda api: api.fault(replay.overloaded), "call it"),
        (lambda api: api.reply_with(str).save("never.yaml"), "computed by a function"),
        (lambda api: api.expect("tool-result-mising"), "did you mean `tool-result-missing`"),
    ],
)
def test_misuse_is_explained(misuse, words):
    with pytest.raises(replay.ReplayError, match=words):
        misuse(replay.MessagesAPI())


def test_a_missing_result_is_an_assertion():
    with pytest.raises(AssertionError, match="no result for `f`"):
        replay.MessagesAPI().result("f")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fault", "status"), [(replay.rate_limited, 429), (replay.overloaded, 529), (replay.server_error, 500)]
)
def test_a_fault_in_a_cassette_is_retried(fault, status, stream):
    with replay.MessagesAPI("parallel-site-check") as api:
        loops.run(api.fault(fault(2), turn=2).client, stream=stream)
    assert [request.status for request in api.requests] == [200, status, status, 200]


def test_giving_up_after_a_fault_is_fair():
    with replay.MessagesAPI("parallel-site-check") as api, pytest.raises(anthropic.APIStatusError):
        loops.run(api.fault(replay.overloaded(3), turn=1).client)


@pytest.fixture(params=["in process", "over a socket"])
def client_of(request):
    def client(api):
        chosen = api.client if request.param == "in process" else anthropic.Anthropic(api_key="dummy", base_url=api.url)
        return chosen.with_options(max_retries=0)

    return client


@pytest.mark.parametrize("fault", [replay.dropped_connection(), replay.cut_stream()])
def test_a_dropped_connection(client_of, fault):
    with replay.MessagesAPI() as api:
        client = client_of(api.fault(fault).reply("ok"))
        with pytest.raises(anthropic.APIConnectionError):
            client.messages.create(**body())
        assert client.messages.create(**body()).content[0].text == "ok"


def test_a_delay_times_out_and_the_retry_gets_the_same_turn(client_of):
    with replay.MessagesAPI() as api:
        client = client_of(api.fault(replay.delay(600)).reply("first").reply("second")).with_options(
            max_retries=5, timeout=1
        )
        assert [client.messages.create(**body()).content[0].text for _ in range(2)] == ["first", "second"]
    assert len(api.requests) >= 3


async def test_a_delay_can_be_cancelled():
    with replay.MessagesAPI() as api, pytest.raises(asyncio.TimeoutError):
        await asyncio.wait_for(api.fault(replay.delay(60)).reply("ok").async_client.messages.create(**body()), 0.05)


def test_a_short_delay_is_waited_for(monkeypatch):
    waits = []
    monkeypatch.setattr("time.sleep", waits.append)
    with replay.MessagesAPI() as api:
        api.fault(replay.delay(2)).reply("ok").client.messages.create(**body())
    assert waits == [2]


def test_an_error_in_mid_stream(client_of):
    with replay.MessagesAPI() as api:
        client, seen = client_of(api.fault(replay.stream_error(2)).reply("A whole answer")), []
        with pytest.raises(anthropic.APIStatusError, match="Overloaded"), client.messages.stream(**body()) as stream:
            seen.extend(stream.text_stream)
        assert post(api.url, body()).status_code == 529
    assert seen == ["A whole"]


def test_a_cut_stream_leaves_no_stop_reason_and_half_a_call():
    with replay.MessagesAPI(expect="truncated-tool-use", ignore="reply-impossible") as api:
        api.fault(replay.cut_stream()).reply(call(SITE, site="A", note="a long note that is cut short"))
        cut = loops.run(api.client, stream=True, prompt="Hello")[0]
        partial = api.requests[0].response
        post(api.url, body("Hello", echo(partial), results_for(partial)))
    assert (cut.stop_reason, cut.content[0].input) == (None, {"site": "A"})


@pytest.mark.parametrize("stream", [False, True])
def test_max_tokens_strikes_the_latest_call(stream):
    with replay.MessagesAPI() as api:
        api.reply(call(SITE, site="A", note="a long note that is cut short")).fault(replay.max_tokens_mid_call()).reply(
            "ok"
        )
        last = loops.run(api.client, stream=stream)[-1]
    assert (last.stop_reason, last.content[0].name, last.content[0].input) == ("max_tokens", SITE, {"site": "A"})


def test_the_cassette_goes_on_after_an_unknown_tool():
    with replay.MessagesAPI("parallel-site-check") as api:
        loops.run(api.fault(replay.unknown_tool("teleport"), turn=1).client)
    assert api.result("teleport").is_error
    assert len(api.requests) == 3


@pytest.mark.parametrize("kind", ["string", "object"])
def test_invalid_input_breaks_the_schema(kind):
    schema = {"type": "object", "properties": {"site": {"type": kind}}}
    with replay.MessagesAPI() as api:
        response = post(api.fault(replay.invalid_input()).url, body(tools=[tool(input_schema=schema)])).json()
    assert input_problem(response["content"][0]["input"], schema)


def test_a_refusal_and_an_expired_container():
    with replay.MessagesAPI() as api:
        assert loops.run(api.fault(replay.refusal()).client)[0].stop_reason == "refusal"
    with (
        replay.MessagesAPI("utilisation-programmatic") as api,
        pytest.raises(anthropic.NotFoundError, match="Container"),
    ):
        loops.run(api.fault(replay.container_expired(), turn=1).fault(replay.container_expired(), turn=2).client)
    assert [request.status for request in api.requests] == [200, 404]


class Chat:
    """Keeps the last `keep` messages, cutting only where no call loses its result."""

    def __init__(self, client, keep, careful=True):
        self.client, self.keep, self.careful, self.messages, self.ran = client, keep, careful, [], 0

    def window(self):
        start = max(0, len(self.messages) - self.keep)
        while self.careful and self.messages[start]["content"][0]["type"] == "tool_result":
            start -= 1
        return self.messages[start:]

    def run(self, prompt, cancel_at_tool=None):
        self.messages.append(user(prompt))
        while True:
            response = self.client.messages.create(**body(*self.window(), tools=[tool()])).to_dict()
            if response["stop_reason"] != "tool_use":
                return self.messages.append(assistant(*response["content"]))
            self.ran += len(response["content"])
            if cancel_at_tool and self.ran >= cancel_at_tool:
                return None
            self.messages += [echo(response), user(*(tool_result(block["id"]) for block in response["content"]))]


@pytest.mark.parametrize("keep", range(1, 12))
def test_trim_and_cancel(keep):
    with replay.MessagesAPI() as api:
        chat = Chat(api.tool_rounds(5, parallel=3).client, keep)
        chat.run("go", cancel_at_tool=7)
        chat.run("continue")
    assert chat.ran == 15


def test_careless_trimming_orphans_a_result():
    with pytest.raises(replay.FindingsError, match="tool-result-orphan"), replay.MessagesAPI() as api:
        Chat(api.tool_rounds(5, parallel=3).client, keep=3, careful=False).run("go")


@pytest.mark.parametrize("cassette", ["thinking-with-tools", "parallel-site-check"])
def test_a_cancelled_round_of_a_cassette_is_served_again(cassette):
    with replay.MessagesAPI(cassette) as api:
        dropped = post(api.url, body("go")).json()
        messages = ["go", "continue"]
        while (response := post(api.url, body(*messages)).json())["stop_reason"] == "tool_use":
            messages += [echo(response), results_for(response)]
    assert messages[2] == echo(dropped)


def test_a_sub_agent_is_scripted_in_the_order_of_time():
    with replay.MessagesAPI() as api:
        api.reply(call("delegate")).reply(call(SITE), opens=True).reply("sub").reply("main")
        first = post(api.url, body(tools=[tool("delegate")])).json()
        assert loops.run(api.client)[-1].content[0].text == "sub"
        assert post(api.url, body("Hello", echo(first), results_for(first))).json()["content"][0]["text"] == "main"


@pytest.mark.parametrize("fault", [replay.delay(60), replay.overloaded()])
def test_a_conversation_may_start_again_after_a_fault(fault):
    with replay.MessagesAPI("thinking-with-tools") as api:
        client = api.fault(fault, turn=3).client.with_options(max_retries=0, timeout=1)
        with pytest.raises(anthropic.APIError):
            loops.run(client)
        assert len(loops.run(client)) == 3


def test_without_a_fault_it_may_not():
    with pytest.raises(replay.FindingsError, match="every conversation has been played"):  # noqa: SIM117
        with replay.MessagesAPI("thinking-with-tools") as api:
            loops.run(api.client)
            loops.run(api.client)


def test_a_fault_that_never_struck_fails():
    with pytest.raises(replay.FindingsError, match="never struck"), replay.MessagesAPI() as api:
        post(api.reply("ok").fault(replay.overloaded()).url, body())


async def test_a_client_that_the_application_closed_is_replaced():
    with replay.MessagesAPI() as api:
        api.reply("a").reply("b").client.close()
        await api.async_client.close()
        assert api.client.messages.create(**body()).content[0].text == "a"
        assert (await api.async_client.messages.create(**body())).content[0].text == "b"


def test_a_list_of_blocks_is_a_reply():
    with replay.MessagesAPI() as api:
        assert len(post(api.reply(["One", "Two"]).url, body()).json()["content"]) == 2


def test_a_function_that_forgets_to_return_is_named():
    with pytest.raises(replay.ReplayError, match="it returned None"), replay.MessagesAPI() as api:
        post(api.reply_with(lambda _: None).url, body())
