"""Exploring in this process: what it generates, finds, shrinks and saves."""

import runpy
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from types import SimpleNamespace

import anthropic
import pytest
import reported_loops
import subtle_loops
from cloud_clients import PLATFORMS, sdk_client
from reported_loops import Chat, Streaming, Trimming
from subtle_loops import HANDLERS, TOOLS, Loop, of_type
from support import ROOT, body, cli, failing_rules, needs_threads

import replay
from replay.drill.allowed import AllowedTools
from replay.drill.card import report_of
from replay.drill.exploring import Exploration
from replay.drill.generating import sequences
from replay.drill.runs import Baseline, Grade, Series
from replay.drill.saving import save
from replay.drill.scenarios import SCENARIOS, Scenario
from replay.drill.steps import BEHAVIOURS, PROBED, Act, End, behaviours_of, step
from replay.plugin.drill_fixture import run_loop
from replay.settings import Settings

BUGS = subtle_loops.BUGS | reported_loops.BUGS
# The thinking that this loop keeps also makes a pause look abandoned, which passes for a second cause.
TOLD_AGAIN = {reported_loops.KeepsThinkingFromABrokenStream: [("pause-turn-abandoned", 3)]}
every_bug = pytest.mark.parametrize("loop", BUGS, ids=lambda loop: loop.__name__)


def run(loop, api, **fields):
    return loop(api.client, api.clock.advance, **fields).run()


def runner(function):
    return partial(run_loop, function, SimpleNamespace(watchers=[]), returns_answer=True)


def series_of(loop, named=tuple(HANDLERS), **fields):
    return Series(runner(partial(run, loop, **fields)), AllowedTools(named), Settings(), expect_answer=True)


def explored(loop, count, seed=0):
    series = series_of(loop)
    exploration = Exploration(series, series.run(), seed)
    exploration.explore(count)
    return exploration


def found(exploration):
    return [(cause.symptom.rule, cause.name) for cause in exploration.failures]


def report(exploration):
    return report_of(exploration.discoveries(Baseline(None)))


def rules_under(cassette, loop):
    with suppress(Exception), replay.MessagesAPI(cassette) as api:
        run(loop, api)
    return failing_rules(api.findings)


def check_the_bug_is_found(loop, count, folder):
    rule, responses = BUGS[loop]
    exploration = explored(loop, count)
    first, *others = [(cause.symptom.rule, len(cause.steps)) for cause in exploration.failures]
    assert (first, others) == ((rule, responses), TOLD_AGAIN.get(loop, []))

    save(failures := exploration.failures, exploration.look, folder)
    file = failures[0].saved
    assert cli("check", file).exit_code == 0
    mended = next(base for base in (Chat, Streaming, Trimming, Loop) if issubclass(loop, base))
    with suppress(subtle_loops.GaveUp), replay.MessagesAPI(file) as api:
        run(mended, api)
    assert failing_rules(api.findings) == []
    if rule == "loop-crashed":
        with pytest.raises((LookupError, TypeError, ValueError)), replay.MessagesAPI(file) as api:
            run(loop, api)
    elif rule == "answer-missing":
        with replay.MessagesAPI(file) as api:
            assert exploration.failures[0].run.drill.last_reply.answer not in run(loop, api)
    else:
        assert rules_under(file, loop) == [rule]


@pytest.mark.slow
@every_bug
def test_no_fixed_scenario_shows_the_bug(loop):
    series = series_of(loop)
    assert [name for name, each in SCENARIOS.items() if series.run(each).grade is Grade.FAILED] == []


@pytest.mark.slow
@every_bug
def test_200_sequences_find_the_bug_and_shrink_it_to_the_fewest_responses(loop, tmp_path):
    check_the_bug_is_found(loop, 200, tmp_path)


@pytest.mark.parametrize(
    ("loop", "count"),
    [
        (subtle_loops.RebuildsAPartlyFailedBatch, 12),
        (subtle_loops.ForgetsTheContainerOnARetry, 12),
        (reported_loops.KeepsNineMessagesBetweenQuestions, 2),
        (reported_loops.ParsesAnEmptyInput, 2),
    ],
)
def test_a_few_sequences_find_the_bug(loop, count, tmp_path):
    check_the_bug_is_found(loop, count, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["bedrock", "vertex"])
def test_a_cloud_client_meets_the_scenarios_and_is_explored(platform):
    def on_the_cloud(loop, api):
        fields = {"model": PLATFORMS[platform][3], "tools": OWN_TOOLS, "stream": True}
        return loop(sdk_client(platform, api.url), api.clock.advance, **fields).run()

    def series_for(loop):
        return replace(series_of(loop), run_loop=runner(partial(on_the_cloud, loop)))

    outcomes = [series_for(Loop).run(scenario) for scenario in SCENARIOS.values()]
    unpassed = {outcome.name for outcome in outcomes if outcome.grade is not Grade.PASSED}
    assert unpassed == {"pause", "pause-twice", "pause-after-result", "mixed-turn", "programmatic"}
    assert not any(outcome.failures for outcome in outcomes)

    series = series_for(subtle_loops.KeepsOneThinkingBlock)
    exploration = Exploration(series, series.run(), 0)
    exploration.explore(8)
    assert found(exploration) == [("thinking-modified", "(2x-thinking+call)")]


def test_two_bugs_under_one_rule_are_told_apart():
    class Both(subtle_loops.StopsABatchAtItsFirstFailure, subtle_loops.SkipsARepeatedCall):
        pass

    names = {name for _, name in found(explored(Both, 12))}
    assert names == {"(unknown-tool+call)", "(call+repeated-call)"}


def test_bugs_that_break_different_rules_are_told_apart():
    class Both(Loop):
        def is_final(self, response):
            return response["stop_reason"] != "tool_use"

        def note_container(self, response):
            pass

    names = dict(found(explored(Both, 12)))
    assert names == {"pause-turn-abandoned": "open-server-call", "container-missing": "script-call"}


@pytest.mark.parametrize(
    ("end", "note", "detail"),
    [
        (End.STREAM_ERROR, "", "stream-error-ignored"),
        (End.CUT_STREAM, "", "answer-missing"),
        (End.STREAM_ERROR, " (incomplete)", "stopped with no error"),
    ],
)
def test_half_an_answer_fails_unless_the_output_says_so(end, note, detail):
    class Trusting(Streaming):
        def run(self):
            return self.answer(self.send(self.fields | body())["content"]) + note

    assert series_of(Trusting).run(Scenario("half", steps=(step(Act.TEXT, end=end),))).detail == detail


def test_a_long_story_is_short():
    lines = report(explored(subtle_loops.TrimsItsHistoryAnywhere, 1)).splitlines()
    assert lines[:3] == [
        "FAILED  9x-call  (seen in 1 sequence)",
        "  1-8. In each round, the model sent a call to a tool. The loop sent 1 result.",
        "  9. The model sent a call to `sites`. The loop sent 1 result, and cut its history to 16 messages.",
    ]


def test_a_limit_on_rounds_is_no_failure():
    class Limited(Loop):
        def is_final(self, response):
            return super().is_final(response) or len(self.messages) > 10

    exploration = explored(Limited, 6)
    assert found(exploration) == []
    assert "Not a failure: after `6x-call` the loop stops" in report(exploration)


def test_a_response_that_was_thrown_away_is_not_taken_for_the_one_that_was_kept():
    pause, cut = step(Act.THINKING, Act.OPEN_CALL), step(Act.THINKING, end=End.MAX_TOKENS)
    steps = (pause, cut, step(Act.TEXT, end=End.PAUSE), step(end=End.OVERLOADED))
    assert series_of(Loop).run(Scenario("kept", steps=steps)).grade is Grade.PASSED


def test_the_generator_leaves_out_nothing_but_what_it_is_told_to():
    def generated(impossible, count):
        return {name for steps in islice(sequences(0, impossible), count) for s in steps for name in behaviours_of(s)}

    assert set(BEHAVIOURS) - generated([], 200) == {"long-conversation", "endless-calls", *PROBED}
    assert not generated(["thinking", "overloaded"], 20) & {"thinking", "overloaded"}


OWN_TOOLS = [{"name": tool["name"], "input_schema": tool["input_schema"]} for tool in TOOLS[2:]]
CLOSED = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}
BUDGET = {"model": "claude-haiku-4-5", "thinking": {"type": "enabled", "budget_tokens": 1024}, "tools": OWN_TOOLS}
COMPACTS = {"context_management": {"edits": [{"type": "compact_20260112", "pause_after_compaction": True}]}}


class Compacting(Streaming):
    def __init__(self, client, *arguments, **fields):
        super().__init__(
            client.with_options(default_headers={"anthropic-beta": "compact-2026-01-12"}), *arguments, **fields
        )


def is_call(block):
    return block["type"] in ("tool_use", "server_tool_use")


# Each kind of request, with what must hold of the content of every response to it.
REQUESTS = {
    "everything": (Chat, {"stop_sequences": ["END"]}, lambda content: True),
    "stream": (Loop, {"stream": True}, lambda content: True),
    "compaction": (Compacting, COMPACTS, lambda content: True),
    "own-tools": (Trimming, {"tools": OWN_TOOLS}, lambda content: not of_type(content, "server_tool_use")),
    "serial": (
        Loop,
        {"tools": OWN_TOOLS, "tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
        lambda content: len(of_type(content, "tool_use")) <= 1,
    ),
    "no-calls": (Loop, {"tool_choice": {"type": "none"}}, lambda content: not any(map(is_call, content))),
    "no-thinking": (
        Loop,
        {"thinking": {"type": "disabled"}},
        lambda content: not of_type(content, "thinking", "redacted_thinking"),
    ),
    "thinking-budget": (Loop, BUDGET, lambda content: True),
    "few-tokens": (Loop, {"max_tokens": 60}, lambda content: True),
    "output-format": (Loop, {"output_config": {"format": {"type": "json_schema", "schema": CLOSED}}}, lambda _: True),
}


@pytest.mark.parametrize("count", [4, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", REQUESTS)
def test_a_correct_loop_never_fails_and_no_reply_is_impossible_or_calls_an_unnamed_tool(kind, count):
    loop, fields, holds = REQUESTS[kind]
    series = series_of(loop, ("weather", "sites"), **fields)
    for steps in islice(sequences(list(REQUESTS).index(kind), ()), 1, count + 1):
        outcome = series.run(Scenario("explore", steps=steps, is_generated=True))
        assert not outcome.failures, steps
        assert not [finding.message for finding in outcome.findings if finding.rule == "reply-impossible"], steps
        for exchange in outcome.fake.exchanges:
            assert holds(exchange.content), steps
            assert "permit" not in [call["name"] for call in of_type(exchange.content, "tool_use")]


@pytest.mark.slow
def test_the_example_agent_survives_2000_sequences():
    agent = runpy.run_path(str(ROOT / "examples/agent.py"))
    series = Series(runner(lambda api: agent["ask"](api.client)), AllowedTools([*agent["HANDLERS"]]), Settings(), True)
    exploration = Exploration(series, series.run(), 0)
    exploration.explore(2000)
    assert (exploration.played, exploration.causes) == (2000, [])


@pytest.mark.slow
@needs_threads
@pytest.mark.filterwarnings("ignore:Tool 'no_such_tool' not found")
@pytest.mark.parametrize(("stream", "weaknesses"), [(False, []), (True, [("answer-missing", "(text+cut-stream)")])])
def test_the_sdks_runner_survives_2000_sequences_but_for_a_silently_cut_answer(stream, weaknesses):
    @anthropic.beta_tool(allowed_callers=["direct", subtle_loops.CODE_EXECUTION])
    def weather(site: str) -> str:
        """The forecast for a site."""
        return f"Dry at {site}."

    def loop(api):
        rounds = api.client.beta.messages.tool_runner(**body(), tools=[weather, *TOOLS[:2]], stream=stream)
        return "".join(block.text for block in rounds.until_done().content if block.type == "text")

    series = Series(runner(loop), AllowedTools(["weather"]), Settings(), expect_answer=True)
    exploration = Exploration(series, series.run(), 0)
    exploration.explore(2000)
    assert (exploration.played, found(exploration)) == (2000, weaknesses)
