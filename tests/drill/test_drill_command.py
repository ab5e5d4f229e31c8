"""`messages-replay drill`, with real processes and sockets."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from drilled_commands import SPLITS, agent, calls, card, drill
from support import ROOT, cli

from replay.drill.scenarios import SCENARIOS

pytestmark = pytest.mark.usefixtures("in_tmp_path")

ONE_CALL = "--tool lookup --scenario one-call"
# The child holds a connection to the test for as long as it lives.
SPAWNS = """
import socket, subprocess
held = socket.create_connection(("127.0.0.1", int(os.environ["WITNESS"])))
subprocess.Popen(["sh", "-c", "trap '' TERM; sleep 100"], stdout=held)
held.sendall(b"!")
"""


@pytest.fixture
def witness(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        monkeypatch.setenv("WITNESS", str(listener.getsockname()[1]))
        yield listener


def next_child(witness):
    connection, _ = witness.accept()
    connection.settimeout(30)
    assert connection.recv(1) == b"!"
    return connection


@pytest.mark.slow
def test_the_example_loop_passes_every_applicable_scenario():
    result = cli("drill", "--tool", "get_site_weather", "--", sys.executable, ROOT / "examples/agent.py")
    assert result.exit_code == 0
    assert list(card(result)) == list(SCENARIOS)
    assert result.stdout.endswith("\n12 passed, 0 failed, 8 not applicable\n")
    assert card(result)["cut-stream"] == "not applicable: the request does not stream"


def test_a_passing_command_runs_only_named_tools_and_is_not_quoted():
    result = drill("--tool lookup", "print('chatter'); loop()")
    assert result.exit_code == 0
    assert card(result)["overloaded"] == "passed: gave up with an error"
    assert card(result)["truncated-call"] == "passed: stopped with no error"
    assert {line.split()[0] for line in calls()} == {"lookup", "no_such_tool"}
    assert "chatter" not in result.output
    assert "Traceback" not in result.output


def test_a_failure_has_its_rule_remedy_and_findings_file():
    result = drill(f"{ONE_CALL} --scenario parallel-calls --findings found.json", SPLITS)
    assert result.exit_code == 1
    assert card(result) == {"one-call": "passed", "parallel-calls": "FAILED: tool-results-split"}
    assert "  --> parallel-calls, request 2" in result.stdout
    found = json.loads(Path("found.json").read_text())
    assert found["checked"] == {"files": 2, "requests": 4}
    (finding,) = (each for each in found["findings"] if each["level"] != "advice")
    assert (finding["rule"], finding["file"], finding["request"]) == ("tool-results-split", "parallel-calls", 2)
    assert f"  help: {finding['help']}" in result.stdout


def test_the_report_shows_every_scenario():
    scenarios = "--scenario parallel-calls --scenario pause --scenario refusal"
    assert drill(f"--tool lookup {scenarios} --report drill.html", SPLITS).exit_code == 1
    page = Path("drill.html").read_text("utf-8")
    shown = ("tool-results-split", "example-3", "declares no web search", "injected fault", "scripted by the drill")
    assert [text for text in shown if text not in page] == []


@pytest.mark.parametrize("flag", ["--ignore tool-results-split", "--level tool-results-split=advice"])
def test_rules_can_be_relaxed(flag):
    result = drill(f"--tool lookup --scenario parallel-calls {flag}", SPLITS)
    assert (result.exit_code, card(result)) == (0, {"parallel-calls": "passed"})
    assert ("advice[tool-results-split]" in result.stdout) is ("advice" in flag)


def test_with_no_tool_named_the_tools_are_listed_and_none_runs():
    result = drill("")
    assert result.exit_code == 2
    assert result.stdout == "demolish  Knocks a\\x1b[2J site down.\nlookup\n"
    assert "`--tool NAME`" in result.stderr
    assert calls() == []


def test_a_loop_with_only_server_tools_can_be_paused():
    searching = "loop(tools=[{'type': 'web_search_20250305', 'name': 'web_search'}])"
    assert "declares no client tool" in drill("", searching).stderr
    result = drill("--scenario pause --scenario one-call", searching)
    assert card(result) == {"pause": "FAILED: pause-turn-abandoned", "one-call": "not applicable: no tool is named"}


def test_a_crash_fails_an_ordinary_scenario_and_is_quoted_once_as_plain_text():
    key = "sk-ant-api03-" + "x" * 90
    ending = f"def run_tool(call):\n    print('.\\n' * 9000)\n    sys.exit('\\x1b[31mno such site {key}')\nloop()"
    result = drill(
        f"{ONE_CALL} --scenario overloaded --scenario unknown-tool --findings found.json",
        f"sys.stdout.reconfigure(line_buffering=True)\n{ending}",
    )
    assert result.exit_code == 1
    assert list(card(result).values()) == ["FAILED: loop-crashed"] * 2 + ["passed: gave up with an error"]
    assert result.stdout.count("  | \\x1b[31mno such site") == 1
    assert key not in result.output
    assert len(result.stdout.splitlines()) < 40
    assert {each["rule"] for each in json.loads(Path("found.json").read_text())["findings"]} == {"loop-crashed"}


def test_an_exit_status_can_be_ignored():
    assert drill(ONE_CALL, "loop(); sys.exit(3)").exit_code == 1
    assert drill(f"{ONE_CALL} --ignore loop-crashed", "loop(); sys.exit(3)").exit_code == 0


def test_a_crash_after_a_refused_request_is_not_a_second_failure():
    result = drill(ONE_CALL, "loop(lambda results: [results * 2])")
    assert card(result) == {"one-call": "FAILED: tool-result-duplicate"}
    assert "Traceback" not in result.output


def test_a_refused_first_request_ends_the_drill():
    result = drill("--tool lookup", "loop(max_tokens='many')")
    assert result.exit_code == 1
    assert list(card(result)) == ["first-look"]


def test_a_runaway_loop_meets_the_cap():
    result = drill(f"{ONE_CALL} --max-requests 5", "while True: send()")
    assert card(result) == {"first-look": "FAILED: request-cap"}


def test_a_hang_after_a_fault_times_out_and_its_children_die(witness):
    ending = f"try: loop()\nexcept OSError:\n    exec({SPAWNS!r}); print('waiting', flush=True); time.sleep(100)"
    result = drill("--tool lookup --scenario overloaded --timeout 2", ending)
    assert (result.exit_code, card(result)) == (1, {"overloaded": "FAILED: loop-timed-out"})
    assert "  | waiting" in result.stdout
    with next_child(witness) as child:
        assert child.recv(1) == b""


def test_a_command_that_always_hangs_is_waited_for_once():
    result = drill("--tool lookup --timeout 1", "loop(); time.sleep(100)")
    assert (result.exit_code, card(result)) == (1, {"first-look": "FAILED: loop-timed-out"})


@pytest.mark.parametrize("number", [signal.SIGTERM, pytest.param(signal.SIGHUP, marks=pytest.mark.slow)])
def test_stopping_the_drill_stops_the_command(witness, number):
    program = [sys.executable, "-m", "replay", "drill", "--", *agent(f"{SPAWNS}\ntime.sleep(100)")]
    with subprocess.Popen(program, stderr=subprocess.PIPE) as process, next_child(witness) as child:
        os.kill(process.pid, number)
        assert child.recv(1) == b""
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode != 0


@pytest.mark.parametrize(
    ("ending", "status", "said"),
    [
        ("input_is_empty = sys.stdin.read()", 2, "exited with 0"),
        ("import no_such_module", 1, "  | ModuleNotFoundError"),
        ("time.sleep(100)", 1, "was killed after 0.2 s"),
    ],
)
def test_a_command_that_sends_no_request_never_passes(ending, status, said):
    result = drill(f"--tool lookup --timeout {0.2 if 'sleep' in ending else 60}", ending)
    assert (result.exit_code, result.stdout) == (status, "")
    assert "ANTHROPIC_BASE_URL" in result.stderr
    assert said in result.stderr


def test_given_inputs_and_answer():
    Path("sites.json").write_text('[{"site": "B"}, {"site": "C"}]')
    flags = '--input lookup={"site":"A"} --input lookup=@sites.json --answer [1]'
    result = drill(f"--tool lookup --scenario parallel-calls {flags}", "assert json.loads(loop()) == [1]")
    assert result.exit_code == 0
    assert calls() == ["lookup A", "lookup B", "lookup C"]


def test_a_forced_side_request_needs_its_answer_tool():
    choice = "tools=[{'name': 'route', 'input_schema': SITE}], tool_choice={'type': 'tool', 'name': 'route'}"
    ending = f"assert send({choice})['content'][0]['name'] == 'route'; loop()"
    refused = drill(ONE_CALL, ending)
    assert refused.exit_code == 2
    assert "request 1 forces a call to `route`, and if that tool is safe" in refused.stderr
    assert card(drill(f"{ONE_CALL} --answer-tool route", ending)) == {"one-call": "passed"}


@pytest.mark.parametrize(
    ("ending", "grade"),
    [
        ("print(loop())", "passed"),
        ("print(json.dumps({'answer': loop().replace(' ', '\\n')}))", "passed"),
        ("print(send()['content'][0].get('text'))", "FAILED: answer-missing"),
        ("print(loop()[:20])", "FAILED: answer-missing"),
        ("print(loop(), file=sys.stderr)", "FAILED: answer-missing"),
    ],
)
def test_the_whole_answer_can_be_expected(ending, grade):
    result = drill("--tool lookup --scenario thinking-answer --expect-answer", ending)
    assert card(result) == {"thinking-answer": grade}


def test_a_baseline_accepts_known_failures_fails_on_new_ones_and_says_when_one_is_gone():
    flags = f"{ONE_CALL} --scenario parallel-calls --baseline known.json"
    assert drill(f"{flags} --update-baseline", SPLITS).exit_code == 0
    known = drill(f"{flags} --findings found.json", SPLITS)
    assert (known.exit_code, card(known)["parallel-calls"]) == (0, "known: tool-results-split")
    assert known.stdout.endswith("1 passed, 0 failed, 1 known, 0 not applicable\n")
    assert "tool-results-split" not in Path("found.json").read_text()

    new = drill(flags, "loop(lambda results: [results[:1]])")
    assert (new.exit_code, card(new)["parallel-calls"]) == (1, "FAILED: tool-result-missing")
    mended = drill(flags)
    assert mended.exit_code == 0
    assert "gone: `tool-results-split` in parallel-calls" in mended.stdout

    drill(f"{ONE_CALL} --baseline known.json --update-baseline")
    assert "parallel-calls" in Path("known.json").read_text()
    drill(f"{flags} --update-baseline")
    assert json.loads(Path("known.json").read_text()) == {"known_findings": []}


def test_a_baseline_does_not_accept_a_loop_that_cannot_start():
    result = drill("--tool lookup --baseline known.json --update-baseline", "loop(max_tokens='many')")
    assert result.exit_code == 1
    assert not Path("known.json").exists()


UNBUILDABLE = "SITE['properties']['site'] = {'type': 'string', 'pattern': '^(?=.*zq)[a-z]+$'}; loop()"
BASH = "loop(tools=[{'type': 'bash_20250124', 'name': 'bash'}])"
LATER_STRICTER = "if os.path.exists('seen'): SITE['maxProperties'] = 0\nopen('seen', 'w').close(); loop()"


@pytest.mark.parametrize(
    ("flags", "ending", "said"),
    [
        ("--tool lookupp", "loop()", "no request declares a client tool `lookupp`; did you mean `lookup`?"),
        ("--tool lookup --tool xyz", "loop()", "`xyz`; the requests declare demolish, lookup"),
        ("--tool lookup --scenario paus", "loop()", "there is no scenario `paus`; did you mean `pause`?"),
        ("--tool lookup --scenario pause", "loop()", "no scenario applies"),
        ("--tool lookup --ignore nothing", "loop()", "there is no rule `nothing`"),
        ("--tool lookup --input lookup", "loop()", "NAME=JSON"),
        ("--tool lookup --input lookup={", "loop()", "the input for `lookup` is not JSON"),
        ("--tool lookup --input lookup=@agent.py", "loop()", "agent.py: the input for `lookup` is not JSON"),
        ("--tool lookup --input lookup=@gone.json", "loop()", "gone.json: No such file"),
        ("--tool lookup --input lookup=3", "loop()", "must be a JSON object"),
        ("--tool lookup --input demolish={}", "loop()", "`demolish`, which is not a named tool"),
        ('--tool lookup --input lookup=[{"site":"A"},{}]', "loop()", "breaks its schema: 'site' is a required"),
        ("--tool lookup", UNBUILDABLE, "give one with `--input lookup=JSON`"),
        ("--tool lookup", LATER_STRICTER, "no input could be built for `lookup`"),
        ("--tool lookup --seed 1", "loop()", "--seed needs --explore"),
        ("--tool lookup --update-baseline", "loop()", "--update-baseline needs --baseline"),
        ("--tool lookup --explore 1 --scenario pause", "loop()", "cannot go with --scenario"),
        ("--explore 1", "loop()", "name those that are safe"),
        ("--tool lookup --baseline gone.json", "loop()", "gone.json: No such file"),
        ("--tool lookup --baseline agent.py --update-baseline", "loop()", "agent.py"),
        ("--tool bash", BASH, "the request holds no schema for it"),
    ],
)
def test_bad_usage_is_a_clear_error_before_any_tool_runs(flags, ending, said):
    result = drill(flags, ending)
    assert result.exit_code == 2
    assert said in result.stderr
    assert calls() == []


def test_a_command_that_does_not_exist():
    result = cli("drill", "--", "./no-such-agent")
    assert result.exit_code == 2
    assert "cannot run `./no-such-agent`" in result.stderr
