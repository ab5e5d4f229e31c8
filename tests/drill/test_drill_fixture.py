"""The `messages_drill` fixture, in nested pytest runs."""

import subprocess
import sys

import pytest
from support import ROOT

from replay.drill.scenarios import SCENARIOS
from replay.plugin.drilling import SCENARIO_NAMES

HEADER = """
import asyncio, sys
import agent, anthropic, broken_agent, pytest

def only(*names):
    return pytest.mark.parametrize("messages_drill", names, indirect=True)
"""


@pytest.fixture
def run(pytester):
    # Imported here first, since a nested run forgets the modules that it imported itself.
    import anthropic  # noqa: F401

    import replay.plugin.drill_fixture  # noqa: F401

    def run_tests(source, *arguments):
        pytester.syspathinsert(ROOT / "examples")
        pytester.makepyfile(test_loop=HEADER + source)
        return pytester.runpytest("-p", "no:asyncio", "-rsf", *arguments)

    return run_tests


def test_the_fixture_has_the_commands_scenarios():
    assert tuple(SCENARIOS) == SCENARIO_NAMES


def test_the_plugin_imports_no_drill_until_it_is_used():
    code = "import sys, messages_replay.plugin.drilling; print(*sorted(m for m in sys.modules if 'replay' in m))"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert loaded.split() == ["messages_replay", "messages_replay.plugin", "messages_replay.plugin.drilling"]


def test_a_correct_loop_passes_or_skips(run):
    result = run("""
def test_it(messages_drill):
    client = anthropic.Anthropic()
    with messages_drill("get_site_weather"):
        agent.ask(client)
""")
    result.assert_outcomes(passed=12, skipped=8)
    result.stdout.fnmatch_lines(["SKIPPED*test_loop.py*not applicable: the request does not stream"])


def test_a_loop_that_hides_its_error_fails_once_with_the_remedy(run):
    result = run(
        """
@only("one-call", "parallel-calls")
def test_it(messages_drill):
    with messages_drill("get_site_weather") as api:
        broken_agent.ask(api.client)
""",
        "-rN",
    )
    result.assert_outcomes(passed=1, failed=1)
    assert result.stdout.str().count("rejected[tool-result-missing]") == 1
    result.stdout.fnmatch_lines(["  --> parallel-calls, request 2, messages.2", "  help: send one `tool_result`*"])


def test_a_known_bug_can_be_expected(run):
    run("""
@only("parallel-calls")
def test_it(messages_drill):
    with messages_drill("get_site_weather") as api:
        api.expect("tool-result-missing")
        raise RuntimeError(broken_agent.ask(api.client))
""").assert_outcomes(passed=1)


def test_rules_can_be_relaxed(run):
    source = """
@only("one-call")
def test_it(messages_drill):
    with messages_drill("get_site_weather") as api:
        api.client.messages.create(
            model="claude-sonnet-5", max_tokens=9, tools=agent.TOOLS, messages=[{"role": "user", "content": "Go."}]
        )
"""
    run(source).assert_outcomes(failed=1)
    run(source, "--messages-ignore=turns-unplayed").assert_outcomes(passed=1)


def test_only_an_error_that_a_fault_caused_is_forgiven(run):
    result = run("""
@only("one-call", "refusal")
@pytest.mark.parametrize("error", [KeyError, SystemExit, AssertionError])
def test_it(messages_drill, error):
    with messages_drill("get_site_weather") as api:
        try:
            agent.ask(api.client)
        finally:
            raise error(messages_drill.scenario)
""")
    result.assert_outcomes(passed=2, failed=4)
    result.stdout.fnmatch_lines(["FAILED*AssertionError-refusal*"])
    result.stdout.fnmatch_lines(["E *KeyError: 'one-call'"])


def test_inputs_and_the_answer(run):
    run("""
@only("parallel-calls")
def test_it(messages_drill):
    inputs = {"get_site_weather": [{"project_id": "A"}, {"project_id": "B"}], "get_permit_state": {"project_id": "C"}}
    with messages_drill(*inputs, inputs=inputs, answer="Pour.") as api:
        assert agent.ask(api.client) == "Pour."
    assert [result.input["project_id"] for result in api.requests[1].tool_results] == ["A", "C", "B"]
""").assert_outcomes(passed=1)


def test_a_request_before_the_block_gets_a_plain_answer(run):
    run("""
@only("one-call")
def test_it(messages_drill):
    assert "scripted answer" in agent.ask(anthropic.Anthropic())
    with messages_drill("get_site_weather") as api:
        agent.ask(api.client)
    assert len(api.requests) == 3
""").assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("pass", "nothing was drilled"),
        ("with messages_drill('get_site_weather'): pass", "no request reached the fake"),
        ("with messages_drill('get_site_weather'): 1 / 0", "ZeroDivisionError"),
        ("with messages_drill('get_weather') as api: agent.ask(api.client)", "did you mean `get_site_weather`?"),
        ("with messages_drill() as api: agent.ask(api.client)", "name those that are safe to call: get_project_status"),
        ("with messages_drill(['get_site_weather']): pass", "takes the names of tools"),
        ("with messages_drill('a'), messages_drill('a'): pass", "once in a test"),
        (
            "with messages_drill(n := 'get_site_weather', inputs={n: {}}) as api: agent.ask(api.client)",
            "breaks its schema",
        ),
    ],
)
def test_bad_usage_fails_and_is_never_a_skip(run, body, said):
    result = run(f"@only('one-call')\ndef test_it(messages_drill):\n    {body}\n")
    result.assert_outcomes(failed=1)
    assert said in result.stdout.str()


def test_bad_set_up_is_an_error(run):
    result = run("""
@only("one-call")
def test_two_fakes(messages_drill, messages_api): ...

@only("paus")
def test_misspelt(messages_drill): ...
""")
    result.assert_outcomes(errors=2)
    result.stdout.fnmatch_lines(["*brings its own fake*", "*there is no scenario `paus`; did you mean `pause`?"])


def test_exploring_reaches_a_client_that_was_built_before_and_runs_a_coroutine(run):
    result = run(
        """
@only("explore")
def test_it(messages_drill):
    client = anthropic.Anthropic()

    async def loop(api):
        return agent.ask(client)

    messages_drill.explore(loop, "get_site_weather", sequences=5, expect_answer=True)
""",
        "-rP",
    )
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["Reached*: call *", "5 sequences with seed 0: 0 failures"])


def test_what_exploring_saves_fails_under_the_marker_until_the_loop_is_mended(run, pytester):
    result = run("""
@only("explore")
def test_it(messages_drill):
    messages_drill.explore(lambda api: broken_agent.ask(api.client), "get_site_weather", sequences=4, save="found")
""")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["FAILED  (2x-call) *", "*rejected[[]tool-result-missing]*", "  saved: found/*.yaml"])
    result.stdout.fnmatch_lines(["4 sequences with seed 0: 2 failures"])
    result.stdout.no_fnmatch_line("Not reached*")
    (file,) = (pytester.path / "found").glob("tool-result-missing-*")
    result = run(f"""
@pytest.mark.parametrize("module", [agent, broken_agent])
@pytest.mark.messages_cassette({str(file)!r})
def test_it(messages_api, module):
    module.ask(messages_api.client)
""")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["rejected[[]tool-result-missing]*", "FAILED*broken_agent*"])


def test_a_folder_that_cannot_be_written_does_not_hide_what_exploring_found(run):
    result = run("""
@only("explore")
def test_it(messages_drill):
    messages_drill.explore(lambda api: broken_agent.ask(api.client), "get_site_weather", sequences=4, save=__file__)
""")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["messages-replay: *test_loop.py*", "FAILED  (2x-call) *"])


def test_exploring_that_could_play_nothing_is_no_pass(run):
    result = run("""
@only("explore")
def test_it(messages_drill):
    request = {"model": "claude-sonnet-5", "max_tokens": 99, "messages": [{"role": "user", "content": "Hi"}]}
    messages_drill.explore(lambda api: api.client.messages.create(**request), sequences=2)
""")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["messages-replay: nothing was drilled*"])


def test_the_advice_of_exploring_is_in_the_summary(run):
    result = run("""
@only("explore")
def test_it(messages_drill):
    messages_drill.explore(lambda api: agent.ask(api.client, max_rounds=999), "get_site_weather", sequences=1)
""")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*messages-replay advice*", "advice[[]loop-unbounded]*", "*seen after `101x-call`"])


def test_a_saved_lost_answer_fails_a_test_until_its_loop_returns_or_shows_the_answer(run, pytester):
    run("""
@only("explore")
def test_it(messages_drill):
    loop = lambda api: agent.ask(api.client)[:20]
    messages_drill.explore(loop, "get_site_weather", sequences=1, expect_answer=True, save="found")
""").assert_outcomes(failed=1)
    (file,) = (pytester.path / "found").glob("answer-missing-*")
    result = run(f"""
from unittest.mock import Mock
pytestmark = pytest.mark.messages_cassette({str(file)!r})

def cut(client): return agent.ask(client)[:20]
def prints(answer): print(answer)
def shows(ask, client): prints(ask(client))
def tells(client, user): user.tell(agent.ask(client))
async def later(client): return agent.ask(client)

def test_cut_and_returned(messages_api): cut(messages_api.client)
def test_cut_and_printed(messages_api): shows(cut, messages_api.client)
def test_returned(messages_api): agent.ask(messages_api.client)
def test_awaited(messages_api): asyncio.run(later(messages_api.client))
def test_printed(messages_api): shows(agent.ask, messages_api.client)

def test_asserted(messages_api):
    tells(messages_api.client, user := Mock())
    user.tell.assert_called_with("This is the drill's scripted answer.")
""")
    result.assert_outcomes(passed=4, failed=2)
    result.stdout.fnmatch_lines(["harmful[[]answer-missing]*", "*help: return the model's whole answer*"])
    result.stdout.fnmatch_lines(["FAILED*test_cut_and_returned*", "FAILED*test_cut_and_printed*"])


def test_bad_usage_of_explore_and_its_interruption(run):
    result = run("""
@only("one-call")
def test_fixed(messages_drill): messages_drill.explore(print, "a")

@only("explore")
class TestExploring:
    def test_block(self, messages_drill): messages_drill("a").__enter__()
    def test_no_loop(self, messages_drill): messages_drill.explore("a")
    def test_no_request(self, messages_drill): messages_drill.explore(lambda api: 1 / 0, "a")
    def test_no_tool(self, messages_drill): messages_drill.explore(lambda api: agent.ask(api.client))
    def test_refused(self, messages_drill): messages_drill.explore(lambda api: agent.ask(api.client, ""), "a")

    def test_interrupted(self, messages_drill):
        def loop(api, runs=iter(range(9))):
            if next(runs) == 2:
                raise KeyboardInterrupt
            agent.ask(api.client)

        messages_drill.explore(loop, "get_site_weather")
""")
    result.assert_outcomes(failed=6)
    said = ("a test that explores runs once", "a block runs once", "takes a function", "| ZeroDivisionError")
    said += ("name those that are safe", "rejected[user-content-empty]", "1 sequence with seed 0")
    assert [text for text in said if text not in result.stdout.str()] == []
