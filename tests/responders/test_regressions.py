"""Changes to a request that must go red, and those that must not."""

import json
from contextlib import suppress
from functools import partial

import pytest
from support import assistant, body, failing_rules, text, tool, tool_result, tool_use, user, with_changed
from upstreams import message

import replay
from replay import call
from replay.cassette.files import load_cassette
from replay.rules.examples import CODE, IMAGE, MARK

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "additionalProperties": False}
FORMAT = {"format": {"type": "json_schema", "schema": SCHEMA}}
DOCUMENT = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Notes"}}
RECORDED = body(
    user(IMAGE, DOCUMENT, "Weather?"),
    assistant(tool_use("a")),
    user(tool_result("a", "No such city", is_error=True)),
    system=[text("It is 10:00.", **MARK)],
    tools=[tool(input_schema=SCHEMA), tool("other")],
    thinking={"type": "adaptive"},
    output_config=FORMAT,
)
CALL = message(
    tool_use("b", input={"city": "Oslo"}), stop_reason="tool_use", usage={"input_tokens": 9, "output_tokens": 90}
)


@pytest.fixture
def replayed(tmp_path):
    def play(requests, turns, **options):
        (file := tmp_path / "c.json").write_text(json.dumps({"version": 1, "origin": "recorded", "turns": turns}))
        with (
            suppress(replay.FindingsError),
            replay.MessagesAPI(file, ignore="cache-prefix-too-short", **options) as api,
        ):
            for request in requests:
                api.client.messages.create(**request)
        return api.findings

    return play


changed = partial(with_changed, RECORDED)


LOSSES = {
    "system prompt": changed("system"),
    "an image": changed("messages.0.content.0"),
    "a document": changed("messages.0.content.1"),
    "tool `other`": changed("tools.1"),
    "an argument": changed("tools.0.input_schema", {"type": "object", "properties": {"town": {}}}),
    "cache marker": changed("system.0.cache_control"),
    "thinking": changed("thinking"),
    "output format": changed("output_config"),
    "model": changed("model", "claude-opus-5"),
    "is_error": changed("messages.2.content.0.is_error"),
    "max_tokens": changed("max_tokens", 200),
}
HARMLESS = {
    "reworded": changed("messages.0.content.2.text", "How is the weather?"),
    "timestamp": changed("system.0.text", "It is 10:01."),
    "other output": changed("messages.2.content.0.content", "City not found"),
    "description": changed("tools.1.description", "Does something else"),
    "limit": changed("max_tokens", 2000),
    "added field": changed("service_tier", "standard_only"),
    "cache lifetime": changed("system.0.cache_control", {"type": "ephemeral", "ttl": "1h"}),
    "added tool": changed("tools", [*RECORDED["tools"], tool("new")]),
}
TURN = [{"request": RECORDED, "response": CALL}]


@pytest.mark.parametrize("words", LOSSES)
def test_a_loss_fails_from_structure_on(replayed, words):
    assert failing_rules(replayed([LOSSES[words]], TURN, match="loose")) == []
    for match in (None, "structure", "exact"):
        first, *_ = (finding for finding in replayed([LOSSES[words]], TURN, match=match) if finding.failing)
        assert first.rule == "request-drift" and words in first.notes[0]


@pytest.mark.parametrize("name", HARMLESS)
def test_other_drift_fails_only_when_exact(replayed, name):
    assert failing_rules(replayed([HARMLESS[name]], TURN, match="structure")) == []
    assert failing_rules(replayed([HARMLESS[name]], TURN, match="exact")) == ["request-drift"]


def test_the_recorded_request_and_an_ignored_path_pass(replayed):
    assert replayed([RECORDED], TURN, match="exact") == []
    assert replayed([LOSSES["thinking"]], TURN, match="exact", ignore_drift="thinking") == []


@pytest.mark.parametrize(("mode", "failing"), [("adaptive", []), ("disabled", ["request-drift"])])
def test_thinking_that_is_on_by_default_counts_as_on(replayed, mode, failing):
    turns = [{"request": body(), "response": message("Hi")}]
    assert failing_rules(replayed([body(thinking={"type": mode})], turns, match="structure")) == failing


def optional(schema):
    return {"anyOf": [schema, {"type": "null"}]}


def taking(argument, **definitions):
    return body(tools=[tool(input_schema={"type": "object", "properties": {"a": argument}, "$defs": definitions})])


STRING, PLACE = {"type": "string"}, {"$ref": "#/$defs/Place"}
TOWN = {"type": "object", "properties": {"name": STRING, "near": optional(PLACE)}}


@pytest.mark.parametrize(
    ("recorded", "sent", "lost"),
    [
        (taking(optional(STRING)), taking(optional({"type": "integer"})), ["a.type"]),
        (taking(optional(PLACE), Place=TOWN), taking(optional(PLACE), Place={"type": "object"}), ["a.properties.name"]),
        (taking({"items": TOWN}), taking({"items": {"properties": {"near": {}}}}), ["a.items.properties.name"]),
        (taking({"type": ["string", "null"]}), taking({"type": ["null", "string"]}), []),
        (taking(STRING), taking(optional(STRING)), []),
        (taking(PLACE, Place=TOWN), taking(TOWN, Place=TOWN), []),
    ],
)
def test_an_argument_is_compared_through_choices_and_references(replayed, recorded, sent, lost):
    findings = replayed([sent], [{"request": recorded, "response": message("Hi")}], match="structure")
    paths = [finding.path.removeprefix("tools.0.input_schema.properties.") for finding in findings if finding.failing]
    assert paths[:1] == lost


def losses_in(findings):
    assert all(finding.help.startswith("if this change was not meant") for finding in findings if finding.failing)
    return [(finding.path, finding.notes[0].partition(":")[0]) for finding in findings if finding.failing]


def test_a_loss_is_named_once_and_where_it_was(replayed):
    marker, prompt = (replayed([LOSSES[name]], TURN, match="structure") for name in ("cache marker", "system prompt"))
    assert losses_in(marker) == [("system.0.cache_control", "a cache marker was lost")]
    assert losses_in(prompt) == [("system", "the system prompt was lost")]


def test_a_document_without_its_question_is_a_loss(replayed):
    turns = [{"request": body(user(DOCUMENT, "Weather?")), "response": message("Rain")}]
    findings = replayed([body(user(DOCUMENT))], turns, match="structure")
    assert losses_in(findings) == [("messages.0.content", "the user's text was lost")]


def test_results_under_each_others_ids_are_a_loss(replayed):
    def with_results(*ids):
        results = tool_result(ids[0], "Rain"), tool_result(ids[1], "No such city", is_error=True)
        return body("Weather?", assistant(tool_use("a"), tool_use("b")), user(*results))

    turns = [{"request": with_results("a", "b"), "response": message("Rain")}]
    findings = replayed([with_results("b", "a")], turns, match="structure")
    assert losses_in(findings) == [("messages.2.content.0.content", "results were swapped")]


CHAT = [
    {"request": body("Hello, I am Ann"), "response": message("Hello")},
    {"continues": 1, "request": {"messages": [user("What is my name?")]}, "response": message("Ann", id="msg_2")},
]


def test_a_chat_that_forgets_its_history_is_a_loss(replayed):
    findings = replayed([body("Hello, I am Ann"), body("What is my name?")], CHAT, match="structure")
    assert losses_in(findings) == [("messages", "the history has lost 2 turns")]


def test_the_history_before_a_summary_may_go(replayed):
    summary = assistant({"type": "compaction", "content": "Ann said hello."}, "Hello")
    turns = [{"request": body("Hi", assistant("Yes?"), "I am Ann", summary, "My name?"), "response": message("Ann")}]
    drift = [f for f in replayed([body("Hi", summary, "My name?")], turns) if f.rule == "request-drift"]
    assert [finding.level for finding in drift] == ["advice"]


def accepted(recorded, sent, folder):
    """The recorded request, with every change of the one that was sent."""
    turns = [{"request": recorded, "response": message("Rain")}]
    (file := folder / "c.json").write_text(json.dumps({"version": 1, "origin": "recorded", "turns": turns}))
    with replay.MessagesAPI(file, match="loose") as api:
        api.client.messages.create(**sent)
    drift, (exchange,) = api._fake.responder.drift, api._fake.exchanges
    return drift.accepted(drift.changes(exchange), recorded, exchange)


def test_a_moved_cache_marker_is_accepted_once(tmp_path):
    sent = body("Weather?", assistant("Where?"), user(text("Oslo", **MARK)))
    messages = accepted(body(user(text("Weather?", **MARK))), sent, tmp_path)["messages"]
    assert messages == [user(text("Weather?")), *sent["messages"][1:]]


@pytest.mark.parametrize(
    ("recorded", "sent"),
    [
        (body(tools=[tool(), tool("other", **MARK)]), body(tools=[tool(**MARK)])),
        (body(tools=[tool(), tool("old", **MARK)]), body(tools=[tool(), tool("new", **MARK)])),
        (body(tools=[tool(), tool("other", **MARK)]), body(tools=[tool()])),
        (body(system=[text("Be brief."), text("Be kind.", **MARK)]), body(system=[text("Be brief.", **MARK)])),
        (body(user("Weather?", IMAGE | MARK)), body(user(text("Weather?", **MARK)))),
    ],
)
def test_a_cache_marker_outlasts_the_block_that_it_stood_on_if_it_is_still_sent(recorded, sent, tmp_path):
    assert accepted(recorded, sent, tmp_path) == sent


def test_a_chat_that_leaves_out_the_response_is_told_so(replayed):
    (miss,) = replayed([body("Hello, I am Ann"), body("Hello, I am Ann", "What is my name?")], CHAT)
    assert "to continue turn 1, the history must hold" in miss.message


def test_a_conversation_that_was_never_opened_is_quoted(replayed):
    title = {"request": body("Our chat", system="Write a title"), "response": message("Weather")}
    (unplayed,) = replayed([RECORDED], [*TURN, title | {"opens": True}])
    assert unplayed.notes[1:] == ("its system prompt begins 'Write a title'", "its prompt begins 'Our chat'")
    assert "stop_reason" not in unplayed.help


def test_the_gravest_difference_leads(replayed):
    opening = body(system="It is 10:00.")
    turns = [{"request": opening, "response": message("Hi")}, *TURN]
    findings = replayed([opening | {"system": "It is 10:01."}, LOSSES["is_error"]], turns, match="loose")
    assert [finding.path for finding in findings if finding.rule == "request-drift"] == [
        "messages.2.content.0.is_error",
        "system",
    ]


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        (changed("tools.0.name", "renamed"), "does not declare"),
        (changed("tools.0.input_schema.properties", {"town": {"type": "string"}}), "its schema refuses"),
        (changed("tool_choice", {"type": "none"}), "`tool_choice` is `none`"),
        (changed("tool_choice", {"type": "tool", "name": "other"}), "names another tool"),
        (changed("max_tokens", 20), "`max_tokens` is 20"),
    ],
)
def test_a_reply_that_the_recorded_request_allowed_and_this_one_does_not(replayed, request_, words):
    (finding,) = (finding for finding in replayed([request_], TURN, match="loose") if finding.failing)
    assert finding.rule == "reply-impossible" and words in finding.message


def test_what_the_api_did_answer_is_possible(replayed):
    odd = changed("tools.0.name", "renamed")
    assert (
        failing_rules(replayed([odd | {"system": "Other"}], [{"request": odd, "response": CALL}], match="loose")) == []
    )


@pytest.mark.parametrize(
    ("blocks", "fields", "words"),
    [
        ([call("lookup", from_code=True)], {"tools": [CODE, tool()]}, "from code"),
        (
            [call("lookup")] * 2,
            {"tools": [tool()], "tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
            "2 calls",
        ),
        (["Hi"], {"tools": [tool()], "tool_choice": {"type": "any"}}, "forces a call"),
        (["Hi"], {"output_config": FORMAT}, "not JSON"),
        ([replay.server_call(query="a"), "Hi"], {}, "`web_search`"),
    ],
)
def test_a_turn_with_no_request_gives_advice(blocks, fields, words):
    with replay.MessagesAPI() as api:
        api.reply(*blocks).client.messages.create(**body(**fields))
    assert [(f.level, words in f.message) for f in api.findings if f.rule == "reply-impossible"] == [("advice", True)]


@pytest.mark.parametrize(
    ("tools", "words"),
    [([], "does not declare"), ([tool("other")], "does not declare"), ([tool(input_schema=SCHEMA)], "schema refuses")],
)
def test_a_scripted_call_that_the_request_rules_out_fails(tools, words):
    with pytest.raises(replay.FindingsError, match=words), replay.MessagesAPI() as api:
        api.reply(call("lookup", town="Oslo")).client.messages.create(**body(tools=tools))


def test_a_fault_is_silent():
    with replay.MessagesAPI() as api:
        api.fault(replay.unknown_tool()).reply("Hi").client.messages.create(**body())
    assert api.findings == []


@pytest.mark.parametrize(
    ("sent", "match", "level"), [(1, "loose", "advice"), (1, "structure", "harmful"), (0, "loose", "harmful")]
)
def test_a_spare_conversation(replayed, sent, match, level):
    turns = [{"request": body(prompt), "response": message("Hi", id=prompt)} for prompt in ("One", "Two")]
    assert [(f.rule, f.level) for f in replayed([body("One")] * sent, turns, match=match)] == [
        ("turns-unplayed", level)
    ]


def test_a_conversation_that_is_abandoned_halfway_still_fails(replayed):
    turns = [*TURN, {"request": {"messages": [user(tool_result("b"))]}, "response": message("{}", id="msg_2")}]
    assert failing_rules(replayed([RECORDED], turns)) == ["turns-unplayed"]


def test_a_misspelt_mode_is_named():
    with pytest.raises(replay.ReplayError, match="did you mean `structure`"):
        replay.MessagesAPI(match="structural")


@pytest.mark.parametrize(("prompt", "level"), [(None, "harmful"), ("Something else", "advice")])
def test_a_scripted_cassette_holds_a_request_to_its_tools_unless_it_only_lends_replies(prompt, level):
    with suppress(replay.FindingsError), replay.MessagesAPI("parallel-site-check", ignore="turns-unplayed") as api:
        api.client.messages.create(**body(prompt or agent_prompt("parallel-site-check")))
    assert {finding.level for finding in api.findings if finding.rule == "reply-impossible"} == {level}


def agent_prompt(cassette):
    return load_cassette(cassette).turns[0].messages[0]


def test_tool_doubles_do_not_excuse_a_request_with_no_tools():
    with pytest.raises(replay.FindingsError, match="does not declare"), replay.MessagesAPI() as api:
        assert api.reply(call("lookup")).tools.handlers
        api.client.messages.create(**body())


@pytest.mark.parametrize(("match", "failing"), [("loose", []), ("structure", ["turns-unplayed"])])
def test_a_loop_that_resumes_less_often_than_it_was_recorded_to(replayed, match, failing):
    first, second = (message(words, stop_reason="pause_turn", id=words) for words in ("One", "Two"))
    turns = [{"request": body(), "response": first}, {"response": second}, {"response": message("Done")}]
    assert failing_rules(replayed([body(), body("Hello", assistant("One"))], turns, match=match)) == failing
