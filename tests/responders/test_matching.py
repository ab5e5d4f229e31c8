"""Which turn answers a request, and what counts as drift."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from support import assistant, body, echo, post, results_for, text, tool, tool_result, tool_use, user

import replay
from replay import call

USAGE = {"input_tokens": 20, "output_tokens": 5}


@pytest.fixture
def recorded(tmp_path):
    """A cassette that holds its requests, as a recording does."""

    def write(*turns, origin="scripted"):
        file = tmp_path / "cassette.yaml"
        file.write_text(yaml.safe_dump({"version": 1, "origin": origin, "turns": list(turns)}), "utf-8")
        return file

    return write


def asked(prompt, response, **fields):
    return {"request": body(prompt, **fields), "response": response}


def say(api, *messages, **fields):
    answer = post(api.url, body(*messages, **fields)).json()
    return answer["content"][0]["text"] if "content" in answer else answer["error"]["message"]


def test_an_opening_request_takes_the_same_prompt_and_else_the_closest(recorded):
    cassette = recorded(asked("weather in Oslo", "rain"), asked("capital of Peru", "Lima"), asked("two plus two", "4"))
    with replay.MessagesAPI(cassette) as api:
        assert say(api, "two plus two") == "4"
        assert say(api, "what is the capital of Peru?") == "Lima"
        assert say(api, "anything at all") == "rain"
    assert [(f.rule, f.request) for f in api.findings] == [("request-drift", 2), ("request-drift", 3)]


def test_one_prompt_is_told_apart_by_its_other_fields(recorded):
    with replay.MessagesAPI(
        recorded(asked("Hi", "hola", system="Spanish"), asked("Hi", "hei", system="Finnish"))
    ) as api:
        assert [say(api, "Hi", system=s) for s in ("Finnish", "Finnish", "Spanish")] == ["hei", "hei", "hola"]


@pytest.mark.parametrize("prompt", ["Roll", "Roll again"])
def test_identical_requests_get_their_answers_in_order_and_then_a_retry(recorded, prompt):
    with replay.MessagesAPI(recorded(asked("Roll", "3"), asked("Roll", "5"))) as api:
        assert [say(api, prompt) for _ in range(3)] == ["3", "5", "5"]


def test_one_prompt_is_told_apart_among_very_many_in_any_order(recorded):
    order = random.Random(1).sample(range(80), 80)
    cassette = recorded(*(asked("Go", f"{n}", system=f"Agent {n}") for n in range(80)))
    for prompt in ("Go", "Go on"):
        with replay.MessagesAPI(cassette) as api:
            assert [int(say(api, prompt, system=f"Agent {n}")) for n in order] == order


@pytest.mark.parametrize(("seed", "different_words"), [(1, 8), (2, 40), (3, 200)])
def test_the_index_finds_the_prompt_that_comparing_all_would(recorded, seed, different_words):
    pick = random.Random(seed)
    vocabulary = [f"w{n}" for n in range(different_words)]
    prompts = [pick.sample(vocabulary, pick.randint(1, 6)) for _ in range(90)]
    left = dict(enumerate(map(set, prompts)))
    cassette = recorded(*(asked(" ".join(words), f"{n}") for n, words in enumerate(prompts)))
    with replay.MessagesAPI(cassette, match="loose") as api:
        for number in range(90):
            sent = {f"new{number}", *pick.sample(vocabulary, pick.randint(0, 6))}
            closest = max(left, key=lambda n: len(left[n] & sent) / (len(left[n] | sent) + 1))
            assert int(say(api, " ".join(sorted(sent)))) == closest
            del left[closest]


@pytest.mark.parametrize("keeps_history", [True, False])
def test_one_of_many_next_questions_is_found_by_its_words(recorded, keeps_history):
    questions = [
        {"continues": 1, "request": {"messages": [user(f"What of part {n} then")]}, "response": f"{n}"}
        for n in range(40)
    ]
    with replay.MessagesAPI(recorded(asked("Hi", "Hello"), *questions), ignore="turns-unplayed", match="loose") as api:
        history = ["Hi", assistant(say(api, "Hi"))] * keeps_history
        assert say(api, *history, "What of part 31 then") == "31"
        assert say(api, *history, "What of part 22 now") == "22"


def test_conversations_interleave_without_crossing(recorded):
    turns = [
        turn for n in range(30) for turn in (asked("Same", [{"name": "f", "input": {"n": n}}]), {"response": f"{n}"})
    ]

    def converse(_):
        first = post(api.url, body("Same", tools=[tool("f")])).json()
        return str(first["content"][0]["input"]["n"]), say(api, "Same", echo(first), results_for(first))

    with replay.MessagesAPI(recorded(*turns)) as api, ThreadPoolExecutor(8) as pool:
        pairs = list(pool.map(converse, range(30)))
    assert sorted(pairs) == sorted((str(n), str(n)) for n in range(30))


def test_a_branch_continues_the_turn_that_it_echoes(recorded):
    follow_ups = [
        {"continues": 1, "request": {"messages": [user(q)]}, "response": a}
        for q, a in (("Why?", "So"), ("How?", "Thus"))
    ]
    with replay.MessagesAPI(recorded(asked("Hi", "Hello"), *follow_ups)) as api:
        history = ["Hi", assistant(say(api, "Hi"))]
        assert [say(api, *history, question) for question in ("How?", "Why?")] == ["Thus", "So"]
    assert api.findings == []


def test_a_chat_survives_a_client_that_keeps_or_drops_history(recorded):
    chat = recorded(
        asked("Hi", "Hello"), {"continues": 1, "request": {"messages": [user("Why so?")]}, "response": "So"}
    )
    with replay.MessagesAPI(chat, match="loose") as api:
        assert [say(api, "Hi"), say(api, "Why so?")] == ["Hello", "So"]
    with replay.MessagesAPI(recorded(asked("Hi", "Hello"), asked("Why?", "So"))) as api:
        assert say(api, "Hi", assistant(say(api, "Hi")), "But why?") == "So"


def test_a_miss_is_one_line_from_the_fake_and_takes_no_other_conversation(recorded):
    cassette = recorded(asked("Hi", [{"name": "f"}], tools=[tool("f")]), asked("Other", "Not yours") | {"opens": True})
    with replay.MessagesAPI(cassette, expect="no-matching-turn") as api:
        first = post(api.url, body("Hi", tools=[tool("f")])).json()
        response = post(api.url, body("Hi", echo(first), results_for(first)))
    assert (response.status_code, response.headers["x-should-retry"]) == (400, "false")
    assert response.json()["error"]["message"] == (
        "messages-replay (not the API): no turn of `cassette` answers request 2: "
        "the request continues turn 1, and no unplayed turn follows that one"
    )
    assert [finding.rule for finding in api.findings] == ["no-matching-turn"]


def test_a_hand_off_that_starts_the_history_again_is_no_retry(recorded):
    triage = {"system": "Triage", "tools": [tool("transfer")]}
    cassette = recorded(asked("Hi", [{"name": "transfer"}], **triage), {"request": {}, "response": "Billing here"})
    with replay.MessagesAPI(cassette, expect="no-matching-turn") as api:
        post(api.url, body("Hi", **triage))
        assert "no turn" in say(api, "Hi", system="Billing", tools=[tool("refund")])


def test_a_rejected_request_does_not_advance_the_cassette():
    with replay.MessagesAPI("parallel-site-check", expect="tool-result-missing") as api:
        first = post(api.url, body()).json()
        assert post(api.url, body("Hello", echo(first), "Well?")).status_code == 400
        assert say(api, "Hello", echo(first), results_for(first)).startswith("Yes.")


def test_a_recorded_refusal_is_served_in_its_own_words(recorded):
    refused = {"request": body(temperature=7), "error": {"status": 400, "message": "The recorded words"}}
    with replay.MessagesAPI(recorded(refused), expect="field-range") as api:
        assert say(api, "Something else", temperature=7) == "temperature: range: 0..1"
        assert say(api, temperature=7) == "The recorded words"


def test_recorded_errors_come_before_the_answer_and_cost_no_time(recorded):
    limited = {"request": body(), "error": {"status": 429, "headers": {"retry-after": 30}}}
    cassette = recorded(limited, asked("Hello", "At last"))
    with replay.MessagesAPI(cassette) as api:
        assert api.client.messages.create(**body()).content[0].text == "At last"
    assert [request.status for request in api.requests] == [429, 200]
    with replay.MessagesAPI(cassette) as api:
        headers = post(api.url, body()).headers
    assert (headers["retry-after"], headers["retry-after-ms"], headers["x-should-retry"]) == ("30", "1", "true")


def test_ids_that_the_client_rewrote_still_match():
    with replay.MessagesAPI() as api:
        api.reply(call("lookup")).reply("ok")
        post(api.url, body(tools=[tool()]))
        assert say(api, "Hello", assistant(tool_use("call_1")), user(tool_result("call_1"))) == "ok"


def test_a_pause_joined_with_its_ending_is_followed_to_the_end():
    with replay.MessagesAPI() as api:
        api.reply(replay.server_call(), {"type": "web_search_tool_result"}, stop_reason="pause_turn")
        api.reply("The end").reply("Welcome")
        paused = post(api.url, body()).json()
        ending = say(api, "Hello", echo(paused))
        assert say(api, "Hello", assistant(*paused["content"], ending), "Thanks") == "Welcome"


@pytest.mark.parametrize("nudge", [[], ["continue"]])
def test_a_loop_that_drops_the_paused_content_is_told_so(nudge):
    with replay.MessagesAPI("web-search-pauses-twice", expect="pause-turn-abandoned") as api:
        messages = ["Hello"]
        for _ in range(10):
            if post(api.url, body(*messages)).json()["stop_reason"] != "pause_turn":
                break
            messages += nudge


def test_unplayed_turns_say_where_the_client_stopped():
    with pytest.raises(replay.FindingsError, match="turn 1 stopped on `tool_use`"):  # noqa: SIM117
        with replay.MessagesAPI("parallel-site-check") as api:
            post(api.url, body())
    with pytest.raises(replay.FindingsError, match="no request reached"), replay.MessagesAPI("parallel-site-check"):
        pass


def test_an_error_in_the_block_is_not_hidden_by_unplayed_turns():
    with pytest.raises(ZeroDivisionError), replay.MessagesAPI("parallel-site-check"):
        raise ZeroDivisionError


FIELDS = {"system": "Be brief.", "tools": [tool(description="Looks up.")]}
CALLS = [text("Let me"), text(" look."), tool_use("a"), tool_use("b")]


def drift_of(recorded, *, prompt="Hi  there", calls=CALLS, results=None, options=None, **fields):
    good = [tool_result("a", "one"), tool_result("b", "two")]
    first = asked("Hi there", {"content": CALLS, "stop_reason": "tool_use", "usage": USAGE}, **FIELDS)
    second = {"request": {"messages": [user(*good)]}, "response": {"content": [text("ok")], "usage": USAGE}}
    cassette = recorded(first, second, origin="recorded")
    with replay.MessagesAPI(cassette, ignore="reply-impossible", match="loose", **(options or {})) as api:
        post(api.url, body(prompt, **FIELDS | fields))
        post(api.url, body(prompt, assistant(*calls), user(*(results or good)), **FIELDS | fields))
    return [finding for finding in api.findings if finding.rule == "request-drift"]


@pytest.mark.parametrize(
    "change",
    [
        {"prompt": user("Hi", "there")},
        {"system": [text("Be brief.\n", cache_control={"type": "ephemeral"})], "container": None, "max_tokens": 5000},
        {
            "tools": [{"type": "custom", "strict": None, "description": "Looks up."} | tool()],
            "tool_choice": {"type": "auto"},
        },
        {"calls": [text("Let me look.", citations=None), *CALLS[2:]]},
        {"results": [tool_result("b", [text("two")], is_error=False), tool_result("a", "one")]},
        {"stream": True},
    ],
)
def test_no_difference_at_all(recorded, change):
    assert drift_of(recorded, **change) == []


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ({"prompt": "Hi you"}, "messages.0.content"),
        ({"system": "Be kind."}, "system"),
        ({"model": "claude-opus-5"}, "model"),
        ({"tools": [tool(description="Finds.")]}, "tools.0.description"),
        ({"tools": [*FIELDS["tools"], tool("more")]}, "tools.1"),
        ({"tool_choice": {"type": "none"}}, "tool_choice"),
        ({"results": [tool_result("b", "2"), tool_result("a", "one")]}, "messages.2.content.0.content"),
        (
            {"results": [tool_result("a", "one", is_error=True), tool_result("b", "two")]},
            "messages.2.content.0.is_error",
        ),
    ],
)
def test_drift_is_said_once_at_its_path_and_can_be_ignored(recorded, change, path):
    assert [(f.path, f.level) for f in drift_of(recorded, **change)] == [(path, "advice")]
    pattern = ".".join("*" if step.isdigit() else step for step in path.split("."))
    assert drift_of(recorded, options={"ignore_drift": pattern}, **change) == []


def test_drift_shows_a_short_diff(recorded):
    [finding] = drift_of(recorded, system="Be brief. " + "Really. " * 100)
    assert finding.notes[0] == '- "Be brief."'
    assert finding.notes[1].startswith('+ "Be brief. Really.') and len(finding.notes[1]) < 90


@pytest.mark.parametrize("level", ["harmful", "rejected"])
def test_raised_drift_gives_exact_replay(recorded, level):
    with pytest.raises(replay.FindingsError, match=rf"{level}\[request-drift\]"):
        drift_of(recorded, system="Be kind.", options={"levels": {"request-drift": level}})


def test_a_loop_goes_on_after_a_call_that_its_framework_made_up():
    with replay.MessagesAPI() as api:
        api.reply(call("lookup")).reply(call("lookup")).reply("Done")
        messages = ["Hello"]
        for number in range(2):
            response = post(api.url, body(*messages, tools=[tool()])).json()
            made_up = assistant(tool_use(f"own_{number}")), user(tool_result(f"own_{number}"))
            messages += [echo(response), results_for(response), *made_up]
        assert say(api, *messages, tools=[tool()]) == "Done"


def test_a_loop_goes_on_although_its_framework_no_longer_makes_up_the_recorded_call(recorded):
    answered = ["Hello", assistant(tool_use("toolu_1")), user(tool_result("toolu_1"))]
    made_up = [assistant(tool_use("own_1")), user(tool_result("own_1", content="Something else"))]
    first = {"request": body("Hello", tools=[tool()]), "response": [tool_use("toolu_1")]}
    second = {"opens": True, "request": body(*answered, *made_up, tools=[tool()]), "response": "Done"}
    with replay.MessagesAPI(recorded(first, second), match="loose") as api:
        post(api.url, first["request"])
        assert say(api, *answered, tools=[tool()]) == "Done"
