"""Scripts for the conversations that match a condition."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from support import body, cli, echo, post, results_for, tool

import replay
from replay import call

TOOLS = [tool("get_weather")]
CITIES = ["Oslo", "Lima", "Pune", "Kyiv", "Graz", "Faro", "Nara", "Reno"]


def ask(client, prompt, **fields):
    """The inputs of the calls, and the final text."""
    messages, inputs = [{"role": "user", "content": prompt}], []
    while (message := client.messages.create(**body(*messages, **{"tools": TOOLS} | fields))).stop_reason == "tool_use":
        inputs += [block.input for block in message.content]
        messages += [echo(message.to_dict()), results_for(message.to_dict())]
    return inputs, message.content[0].text


def race(api):
    api.when(system="Write a title", optional=True, repeat=True).reply("Weather")
    for city in CITIES:
        api.when(text=city).reply(call("get_weather", city=city)).reply(f"Rain in {city}")
    api.reply("Done")


def run_race(client):
    with ThreadPoolExecutor(10) as pool:
        agents = [pool.submit(ask, client, f"How is {city}?") for city in reversed(CITIES)]
        title = pool.submit(ask, client, "How is Oslo?", system="Write a title.")
        plain = pool.submit(ask, client, "Sum up")
    assert [agent.result() for agent in agents] == [([{"city": c}], f"Rain in {c}") for c in reversed(CITIES)]
    assert (title.result()[1], plain.result()[1]) == ("Weather", "Done")


@pytest.mark.parametrize("times", [3, pytest.param(200, marks=pytest.mark.slow)])
def test_racing_sub_agents_and_a_title_get_their_own_replies(times):
    for _ in range(times):
        with replay.MessagesAPI() as api:
            race(api)
            run_race(api.client)


def test_a_cassette_says_the_same(tmp_path):
    script = replay.MessagesAPI()
    race(script)
    script.when(text=re.compile("^never", re.IGNORECASE), optional=True).reply("Never")
    script.save(file := tmp_path / "routed.yaml")
    assert cli("check", file).exit_code == 0
    with replay.MessagesAPI(file) as api:
        run_race(api.client)
        assert ask(api.client, "NEVER say") == ([], "Never")


@pytest.mark.parametrize(
    ("condition", "fields"),
    [
        ({"system": re.compile(r"tit\w+")}, {"system": [{"type": "text", "text": "A title"}]}),
        ({"tool": "get"}, {"tools": [tool("get")]}),
        ({"model": "haiku"}, {"model": "claude-haiku-4-5"}),
        ({"model": "haiku", "text": "Hi"}, {"model": "claude-haiku-4-5"}),
    ],
)
def test_each_part_of_a_condition(condition, fields):
    with replay.MessagesAPI() as api:
        api.reply("Plain").when(**condition).reply("Routed")
        assert [ask(api.client, "Hi", **each)[1] for each in (fields, {})] == ["Routed", "Plain"]


def test_a_function_can_take_over_in_the_middle_of_a_conversation():
    with replay.MessagesAPI() as api:
        api.reply(call("get_weather")).when(lambda request: request.tool_results).reply("Routed")
        assert ask(api.client, "Hi")[1] == "Routed"


def test_scripts_can_be_written_by_turns_with_their_faults():
    with replay.MessagesAPI() as api:
        oslo = api.when(text="Oslo").reply(call("get_weather")).fault(replay.overloaded())
        api.reply("Plain")
        oslo.reply("Rain")
        assert [ask(api.client, prompt)[1] for prompt in ("Oslo", "Hi")] == ["Rain", "Plain"]
    assert [request.status for request in api.requests] == [200, 529, 200, 200]


def test_a_script_that_repeats_gives_each_conversation_its_own_ids():
    with replay.MessagesAPI() as api, ThreadPoolExecutor(4) as pool:
        api.when(system="Worker", repeat=True).reply(call("get_weather")).reply("Rain")
        assert list(pool.map(lambda _: ask(api.client, "Go", system="Worker")[1], range(60))) == ["Rain"] * 60
    assert len({result.tool_use_id for request in api.requests for result in request.tool_results}) == 60


def test_a_repetition_that_is_abandoned_is_reported():
    with pytest.raises(replay.FindingsError, match="turns-unplayed"), replay.MessagesAPI() as api:
        api.when(text="Go", repeat=True, optional=True).reply(call("get_weather")).reply("Rain")
        ask(api.client, "Go 1")
        post(api.url, body("Go 2", tools=TOOLS))


def test_a_script_is_owed_unless_it_is_optional():
    with pytest.raises(replay.FindingsError, match=r"when\(text='Oslo'\).*optional"), replay.MessagesAPI() as api:
        api.reply("Plain").when(text="Oslo").reply("Rain")
        ask(api.client, "Hi")


def test_a_miss_names_the_nearest_condition_and_why_it_failed():
    with replay.MessagesAPI(expect="no-matching-turn") as api:
        api.when(text="Lima").reply("Sun").when(system="Write a title").reply("Title")
        miss = post(api.url, body(system="Write a Title")).json()["error"]["message"]
        post(api.url, body("Lima"))
        again = post(api.url, body("Lima again")).json()["error"]["message"]
    assert "`when(system='Write a title')`, but the system prompt lacks 'Write a title', and is 'Write a Title'" in miss
    assert "matches `when(text='Lima')`, whose script has been played" in again


def test_mistakes_are_named(tmp_path):
    api = replay.MessagesAPI()
    for mistake, words in [(lambda: api.when(), "takes `system`"), (lambda: api.when(text=5), "for `text`")]:
        with pytest.raises(replay.ReplayError, match=words):
            mistake()
    with pytest.raises(replay.ReplayError, match="a cassette cannot hold"):
        api.when(print).reply("Hi").save(tmp_path / "function.yaml")
    (file := tmp_path / "bad.yaml").write_text(
        "version: 1\norigin: scripted\nturns:\n- when: {text: {pattern: (}}\n  response: Hi"
    )
    with pytest.raises(replay.ReplayError, match=r"bad.yaml:4: .*not a regular expression"):
        replay.MessagesAPI(file)


def test_each_chat_gets_the_whole_of_a_script_that_repeats(tmp_path):
    with suppress(replay.FindingsError), replay.MessagesAPI() as api:
        api.when(text="User", repeat=True).reply("First").reply("Second").save(tmp_path / "chat.yaml")
    with replay.MessagesAPI(tmp_path / "chat.yaml") as api:
        firsts = {user: post(api.url, body(user)).json() for user in ("User 1", "User 2", "User 3")}
        seconds = [post(api.url, body(user, echo(firsts[user]), "And?")).json() for user in reversed(firsts)]
    assert [each["content"][0]["text"] for each in (*firsts.values(), *seconds)] == ["First"] * 3 + ["Second"] * 3
