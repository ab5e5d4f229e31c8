"""Loops that stop early, or go on after an empty answer, and are right to."""

import pytest
from support import post

import replay
from replay.rules.examples import SEARCH, body, tool, tool_result, user


def resume_at_most(client, cap):
    messages = [user("Research tides")]
    for _ in range(cap + 1):
        response = client.messages.create(**body(*messages, tools=[SEARCH]))
        if response.stop_reason != "pause_turn":
            break
        messages.append({"role": "assistant", "content": response.content})


def four_pauses():
    return replay.MessagesAPI(ignore="cache-not-used").pause().pause().pause().pause().reply("Done")


@pytest.mark.parametrize("cap", [1, 3])
def test_a_loop_that_caps_its_resumptions_gets_advice(cap):
    with four_pauses() as api:
        resume_at_most(api.client, cap)
    [finding] = api.findings
    assert (finding.rule, finding.level) == ("pause-turn-abandoned", "advice")
    assert f"after {cap} resumption" in finding.notes[0]


def test_ignoring_the_first_pause_is_harmful_even_after_another_conversation_resumed():
    api = replay.MessagesAPI(ignore="cache-not-used").pause().reply("Done").pause()
    with pytest.raises(replay.FindingsError), api:
        resume_at_most(api.client, 1)
        resume_at_most(api.client, 0)
    assert [(finding.rule, finding.level) for finding in api.findings] == [("pause-turn-abandoned", "harmful")]


@pytest.mark.parametrize("echoes_the_empty_turn", [True, False])
@pytest.mark.parametrize("from_file", [True, False])
def test_please_continue_after_an_empty_end_turn(echoes_the_empty_turn, from_file, tmp_path):
    api = replay.MessagesAPI().reply(replay.call("lookup")).reply().reply("It is 4.")
    if from_file:
        api.save(tmp_path / "empty.yaml")
        api = replay.MessagesAPI(tmp_path / "empty.yaml")
    with api:
        messages = [user("Look it up")]
        first = api.client.messages.create(**body(*messages, tools=[tool()]))
        messages += [{"role": "assistant", "content": first.content}, user(tool_result(first.content[0].id))]
        empty = api.client.messages.create(**body(*messages, tools=[tool()]))
        assert (empty.content, empty.stop_reason) == ([], "end_turn")
        messages += [{"role": "assistant", "content": empty.content}] * echoes_the_empty_turn
        last = api.client.messages.create(**body(*messages, "Please continue", tools=[tool()]))
    assert (last.content[0].text, api.findings) == ("It is 4.", [])


def test_a_client_that_hangs_up_on_a_paused_response_is_not_blamed():
    with replay.MessagesAPI(ignore="cache-not-used") as api:
        hold = api.hold("text")
        api.pause("Let me search for that.").reply("Never asked for")
        with api.client.messages.stream(**body(tools=[SEARCH])) as stream:
            next(stream.text_stream)
        hold.hung_up.wait()
    assert api.findings == []


@pytest.mark.parametrize("order", [("Oslo", "Rome"), ("Rome", "Oslo")])
def test_one_agent_may_give_up_while_another_goes_on(order):
    with replay.MessagesAPI() as api:
        api.when(text="Oslo").fault(replay.error(403)).reply("Rain")
        api.when(text="Rome").reply("Sun")
        assert {post(api.url, body(user(city))).status_code for city in order} == {200, 403}
    assert api.findings == []


def test_an_error_in_one_conversation_leaves_advice_on_another_that_stops_halfway():
    with replay.MessagesAPI() as api:
        api.when(text="title").fault(replay.error(403))
        api.reply(replay.call("lookup")).reply("Sun")
        post(api.url, body(user("Rome"), tools=[tool("lookup")]))
        post(api.url, body(user("A title")))
    assert [(finding.rule, finding.level) for finding in api.findings] == [("turns-unplayed", "advice")]


def test_a_stalled_stream_that_was_retried_excuses_nothing():
    request = body(user("Rome"), tools=[tool("lookup")], stream=True)
    with pytest.raises(replay.FindingsError, match="turns-unplayed"), replay.MessagesAPI() as api:
        api.fault(replay.stalled_stream()).reply(replay.call("lookup")).reply("Sun")
        with api.client.messages.create(**request) as events:
            next(events)
        list(api.client.messages.create(**request))
