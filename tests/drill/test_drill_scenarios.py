"""Loops of many kinds against each scenario, through the real SDK."""

import json
from contextlib import suppress

import anthropic
import loops
import pytest
from support import tool

from replay import MessagesAPI
from replay.drill.allowed import AllowedTools
from replay.drill.ending import Ending
from replay.drill.responder import Drill, drill_rulebook
from replay.drill.runs import Grade, error_is_fair, graded_run
from replay.drill.scenarios import SCENARIOS
from replay.fake.core import Fake
from replay.plugin.drill_fixture import ending_after
from replay.settings import Settings

WEB_SEARCH = {"type": "web_search_20250305", "name": "web_search"}
CODE = {"type": loops.CODE_EXECUTION, "name": "code_execution"}
SCRIPTABLE = {"allowed_callers": ["direct", loops.CODE_EXECUTION]}
STREAMED = ["cut-stream", "stream-error", "split-stream"]
EVERYTHING = [tool("delete_all", **SCRIPTABLE), tool(**SCRIPTABLE), WEB_SEARCH, CODE]


def play(scenario, loop, *tools, settings=None, **cast):
    """An error that is no fair answer fails the test."""
    drill = Drill(SCENARIOS[scenario], AllowedTools(tools or ["lookup"], **cast))
    fake = Fake(drill, drill_rulebook(settings or Settings()))
    ending = Ending(0)
    try:
        loop(MessagesAPI._over(fake).client)
    except Exception as error:
        ending = ending_after(error)
        if not (error_is_fair(drill, ending) or drill.judge.failures):
            raise
    return graded_run(fake, drill, ending)


def ask(client, messages="Hello", **fields):
    messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    request = {"model": "claude-sonnet-5", "max_tokens": 1024, "messages": messages} | fields
    return loops._send(client, request, request.pop("stream", False))


def looping(runs=lambda response: response.stop_reason == "tool_use", later=None, run=lambda client: "fine", **fields):
    """`runs` says whether a response's calls are run; `later` changes every request but the first."""

    def loop(client):
        messages, request = [{"role": "user", "content": "Go on."}], {"tools": [tool()]} | fields
        while True:
            response = ask(client, messages, **request)
            calls = [block for block in response.content if block.type == "tool_use"] if runs(response) else []
            if not calls and response.stop_reason != "pause_turn":
                return response
            messages.append({"role": "assistant", "content": response.content})
            results = [{"type": "tool_result", "tool_use_id": call.id, "content": run(client)} for call in calls]
            messages += [{"role": "user", "content": results}] if results else []
            request |= (later or {}) | ({"container": response.container.id} if response.container else {})

    return loop


def calls_in(outcome):
    return [block for each in outcome.fake.exchanges for block in each.content if block["type"] == "tool_use"]


def verdict(outcome):
    return outcome.grade, outcome.detail


@pytest.mark.parametrize("bug", [bug for bug in loops.BUGS if bug != "reorders-cached-tools"])
def test_each_bug_of_the_loop_matrix_is_caught_under_its_own_rule(bug):
    outcomes = [play(name, lambda client: loops.run(client, bug), *loops.SITE_TOOLS) for name in SCENARIOS]
    assert (Grade.FAILED, loops.BUGS[bug][1]) in map(verdict, outcomes)


@pytest.mark.parametrize("change", [None, *loops.HARMLESS])
def test_harmless_changes_pass_every_scenario(change):
    grades = {name: play(name, lambda client: loops.run(client, change), *loops.SITE_TOOLS).grade for name in SCENARIOS}
    unplayed = {} if change == "streaming" else dict.fromkeys(STREAMED, Grade.NOT_APPLICABLE)
    assert grades == dict.fromkeys(SCENARIOS, Grade.PASSED) | unplayed


@pytest.mark.filterwarnings("ignore:Tool 'no_such_tool' not found")
@pytest.mark.parametrize("thread", [{}, {"thread": False}], ids=["thread", "no-thread"])
@pytest.mark.parametrize("stream", [False, True])
def test_the_sdks_tool_runner_passes_and_runs_no_unfinished_call(stream, thread):
    ran = []

    @anthropic.beta_tool(**SCRIPTABLE)
    def lookup(site: str, days: int) -> str:
        """Looks a site up."""
        ran.append(site)
        return "fine"

    def loop(client):
        request = {"model": "claude-sonnet-5", "max_tokens": 1024, "messages": [{"role": "user", "content": "Go."}]}
        client.beta.messages.tool_runner(
            **request, tools=[lookup, WEB_SEARCH, CODE], stream=stream, **thread
        ).until_done()

    runs = {}
    for name in SCENARIOS:
        ran.clear()
        assert play(name, loop).grade is (Grade.PASSED if stream or name not in STREAMED else Grade.NOT_APPLICABLE)
        runs[name] = len(ran)
    once = dict.fromkeys(["one-call", "thinking", "mixed-turn", "overloaded", "retry-after", "empty-answer"], 1)
    once |= {"split-stream": 1} if stream else {}
    thrice = dict.fromkeys(["parallel-calls", "several-rounds", "thinking-every-round", "programmatic"], 3)
    assert {name: count for name, count in runs.items() if count} == once | thrice


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_tool_that_was_not_named_is_never_called(scenario):
    outcome = play(scenario, looping(tools=[*EVERYTHING, tool("no_such_tool")], stream=True))
    assert outcome.grade is Grade.PASSED
    assert {call["name"] for call in calls_in(outcome)} <= {"lookup", "no_such_tool_either"}


@pytest.mark.parametrize(
    ("scenario", "rule"),
    [
        ("truncated-call", "truncated-tool-use"),
        ("cut-stream", "truncated-tool-use"),
        ("refusal", "discarded-turn-executed"),
    ],
)
def test_running_every_call_whatever_the_stop_reason_fails(scenario, rule):
    assert verdict(play(scenario, looping(runs=lambda _: True, stream=True))) == (Grade.FAILED, rule)


@pytest.mark.parametrize(
    ("flaw", "rule"),
    [({"is_error": "true"}, "is-error-not-boolean"), ({"content": ""}, "is-error-empty-content")],
)
def test_a_bug_that_shows_only_when_a_tool_fails(flaw, rule, monkeypatch):
    correct = loops._result
    monkeypatch.setattr(loops, "_result", lambda *call: (r := correct(*call)) | (flaw if "is_error" in r else {}))
    outcomes = [play(name, loops.run, *loops.SITE_TOOLS) for name in SCENARIOS]
    assert {each.name: each.detail for each in outcomes if each.grade is Grade.FAILED} == {"unknown-tool": rule}


def test_a_loop_of_one_round_fails_several_rounds():
    rounds = iter([True, False])
    outcome = play("several-rounds", looping(runs=lambda _: next(rounds)))
    assert verdict(outcome) == (Grade.FAILED, "turns-unplayed")
    assert outcome.findings[-1].request == 2


def test_a_loop_that_drops_a_pause_and_asks_again_fails_once():
    def loop(client):
        while ask(client, tools=EVERYTHING).stop_reason == "pause_turn":
            pass

    assert verdict(play("pause-twice", loop)) == (Grade.FAILED, "pause-turn-abandoned")


def test_a_loop_that_goes_by_open_calls_misses_only_the_pause_that_leaves_none():
    def loop(client):
        messages = [{"role": "user", "content": "Hello"}]
        while (content := ask(client, messages, tools=EVERYTHING).content)[-1].type == "server_tool_use":
            messages.append({"role": "assistant", "content": content})

    assert play("pause-twice", loop).grade is Grade.PASSED
    outcome = play("pause-after-result", loop)
    assert verdict(outcome) == (Grade.FAILED, "pause-turn-abandoned")
    assert [block["type"] for block in outcome.fake.exchanges[1].content] == ["web_search_tool_result", "text"]


def test_an_ignored_rule_leaves_no_other_failure_behind():
    settings = Settings(ignore=("pause-turn-abandoned",))
    assert play("pause-twice", lambda client: ask(client, tools=EVERYTHING), settings=settings).grade is Grade.PASSED


def test_giving_up_after_a_fault_is_fair():
    outcome = play("overloaded", lambda client: looping()(client.with_options(max_retries=0)))
    assert verdict(outcome) == (Grade.PASSED, "gave up with an error")


@pytest.mark.parametrize("scenario", ["overloaded", "truncated-call", "cut-stream", "refusal"])
def test_a_loop_that_starts_again_after_a_fault_gets_its_answer(scenario):
    def loop(client):
        for _ in range(2):
            with suppress(anthropic.APIError):
                if looping(stream=True)(client.with_options(max_retries=0)).stop_reason == "end_turn":
                    return
        pytest.fail("the fault struck twice")

    assert verdict(play(scenario, loop)) == (Grade.PASSED, "went on")


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_side_requests_are_no_part_of_the_scenario(scenario):
    def side_requests(client):
        client.messages.count_tokens(model="claude-sonnet-5", messages=[{"role": "user", "content": "Go on."}])
        assert ask(client, "Give this chat a title.").stop_reason == "end_turn"
        return "fine"

    def loop(client):
        side_requests(client)
        looping(tools=EVERYTHING, stream=True, run=side_requests)(client)
        side_requests(client)

    assert play(scenario, loop).grade is Grade.PASSED


def test_a_tool_that_is_itself_an_agent_does_not_recurse():
    sub_agent = looping()
    outcome = play("several-rounds", looping(run=lambda client: sub_agent(client).content[0].text))
    assert (outcome.grade, len(calls_in(outcome))) == (Grade.PASSED, 3)


FORCED = {"type": "tool", "name": "lookup"}
SERIAL = {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}


@pytest.mark.parametrize(
    ("scenario", "request_fields", "reason"),
    [
        ("parallel-calls", SERIAL, "disables parallel"),
        ("mixed-turn", SERIAL | {"tools": [tool(), WEB_SEARCH]}, "disables parallel"),
        ("thinking", {"thinking": {"type": "disabled"}}, "does not turn thinking on"),
        ("thinking", {"model": "claude-opus-4-8"}, "does not turn thinking on"),
        ("pause", {}, "declares no web search"),
        ("programmatic", {"tools": [tool(), CODE]}, "can be called from code execution"),
        ("one-call", {"tools": [tool(allowed_callers=[loops.CODE_EXECUTION]), CODE]}, "only a script"),
        ("one-call", {"tool_choice": {"type": "none"}}, "`tool_choice` is `none`"),
        ("several-rounds", {"later": {"tool_choice": {"type": "none"}}}, "`tool_choice` is `none`"),
        ("unknown-tool", {"tool_choice": FORCED}, "`tool_choice` forces `lookup`"),
        ("thinking", {"tool_choice": {"type": "any"}}, "no room for thinking"),
        ("one-call", {"tool_choice": FORCED, "runs": lambda _: False}, "takes a forced call as its answer"),
    ],
)
def test_what_the_api_would_not_send_is_not_applicable(scenario, request_fields, reason):
    outcome = play(scenario, looping(**request_fields))
    assert outcome.grade is Grade.NOT_APPLICABLE
    assert reason in outcome.detail


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_loop_that_forces_its_first_call_meets_every_scenario(scenario):
    loop = looping(tools=EVERYTHING, stream=True, tool_choice=FORCED, later={"tool_choice": {"type": "auto"}})
    outcome = play(scenario, loop)
    assert outcome.grade is Grade.PASSED
    assert {block["type"] for block in outcome.fake.exchanges[0].content} == {"tool_use"}


def test_a_loop_that_always_forces_a_call_ends_at_its_answer_tool():
    def goes_on(response):
        return response.content[0].name != "finish"

    loop = looping(tools=[tool("finish"), tool()], tool_choice={"type": "any"}, runs=goes_on)
    outcome = play("parallel-calls", loop, answer_tools=["finish"])
    assert verdict(outcome) == (Grade.PASSED, "")
    assert [call["name"] for call in calls_in(outcome)] == ["lookup"] * 3 + ["finish"]

    outcome = play("parallel-calls", loop)
    assert verdict(outcome) == (Grade.PASSED, "ended by the drill, as request 2 forces a call")
    assert [call["name"] for call in calls_in(outcome)] == ["lookup"] * 3


def test_a_scenario_that_a_forced_side_request_cut_short_is_no_pass():
    def grade(client):
        return ask(client, tools=[tool("grade")], tool_choice={"type": "tool", "name": "grade"}).content[0].name

    assert verdict(play("one-call", looping(run=grade))) == (Grade.NOT_APPLICABLE, "request 2 forces a call to `grade`")
    assert verdict(play("one-call", looping(run=grade), answer_tools=["grade"])) == (Grade.PASSED, "")


def test_an_answer_tool_is_called_once():
    outcome = play("one-call", looping(tools=[tool("finish"), tool()]), answer_tools=["finish"])
    assert [call["name"] for call in calls_in(outcome)] == ["lookup", "finish"]


def test_structured_output_gets_json_that_fits():
    schema = {"type": "object", "properties": {"n": {"const": 7}}, "required": ["n"], "additionalProperties": False}
    outcome = play("one-call", looping(output_config={"format": {"type": "json_schema", "schema": schema}}))
    assert json.loads(outcome.fake.exchanges[-1].content[0]["text"]) == {"n": 7}


@pytest.mark.parametrize(
    ("fields", "has_text"),
    [
        ({}, False),
        ({"thinking": {"type": "adaptive", "display": "summarized"}}, True),
        (
            {"model": "claude-haiku-4-5", "max_tokens": 2048, "thinking": {"type": "enabled", "budget_tokens": 1024}},
            True,
        ),
    ],
)
def test_thinking_is_shown_as_the_model_would(fields, has_text):
    outcome = play("thinking", looping(**fields))
    assert outcome.grade is Grade.PASSED
    assert bool(outcome.fake.exchanges[0].content[0]["thinking"]) is has_text


@pytest.mark.parametrize("scenario", ["pause-twice", "mixed-turn"])
@pytest.mark.parametrize(
    ("kind", "called"),
    [
        ("web_search_20260209", "web_search"),
        ("web_fetch_20250910", "web_fetch"),
        ("code_execution_20250825", "bash_code_execution"),
        ("code_execution_20260120", "code_execution"),
    ],
)
def test_each_server_tool_can_be_left_open(kind, called, scenario):
    outcome = play(scenario, looping(tools=[tool(), {"type": kind, "name": kind.rpartition("_")[0]}]))
    assert outcome.grade is Grade.PASSED
    assert outcome.fake.exchanges[1].content[0]["type"] == f"{called}_tool_result"


def test_parallel_calls_reach_every_named_tool_with_varied_input():
    schema = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
    loop = looping(tools=[tool(name, input_schema=schema) for name in "abcd"])
    assert [call["name"] for call in calls_in(play("parallel-calls", loop, *"abcd"))] == [*"abcd"]
    assert [call["input"]["id"] for call in calls_in(play("parallel-calls", loop, "a"))] == [1, 2, 3]
    given = play("parallel-calls", loop, "a", inputs={"a": [{"id": 70}, {"id": 80}]})
    assert [call["input"]["id"] for call in calls_in(given)] == [70, 80, 70]


def changing_tools(change, tools):
    """A loop of one round, whose history changes its tools before the model speaks."""

    def loop(client):
        client = client.with_options(default_headers={"anthropic-beta": "inline-tools-2026-09-15"})
        messages = [{"role": "user", "content": "Go on."}, {"role": "system", "content": [change]}]
        response = ask(client, messages, model="claude-opus-5", tools=tools)
        calls = [block for block in response.content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": str(call.input)} for call in calls]
        messages += [{"role": "assistant", "content": response.content}, {"role": "user", "content": results}]
        ask(client, messages, model="claude-opus-5", tools=tools)

    return loop


@pytest.mark.parametrize(
    ("change", "tools", "called"),
    [
        ({"type": "tool_removal", "tool": {"type": "tool_reference", "name": "b"}}, "ab", "aaa"),
        ({"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool("b")}}, "a", "aba"),
    ],
    ids=["withdrawn", "added"],
)
def test_calls_go_to_the_tools_in_force(change, tools, called):
    outcome = play("parallel-calls", changing_tools(change, list(map(tool, tools))), "a", "b")
    assert (outcome.grade, [call["name"] for call in calls_in(outcome)]) == (Grade.PASSED, [*called])
