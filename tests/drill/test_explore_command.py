"""`drill --explore`, with real processes and sockets."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event

import pytest
from drilled_commands import SPLITS, agent, calls, drill
from support import cli

from replay.cli.drill_command import _run_command
from replay.drill.allowed import AllowedTools
from replay.drill.runs import Series
from replay.drill.scenarios import INTERRUPTED_CALL, Scenario
from replay.settings import Settings

pytestmark = pytest.mark.usefixtures("in_tmp_path")

EXPLORE = "--tool lookup --explore 2 --seed 1"
NOT_REACHED = "Not reached, as the request does not stream: cut-stream, stream-error, split-stream."


def test_a_failure_is_told_and_its_cassette_fails_until_the_loop_is_mended():
    result = drill(f"{EXPLORE} --save found --findings found.json --report found.html", SPLITS)
    assert result.exit_code == 1
    title, story, finding = result.stdout.splitlines()[:3]
    assert title.startswith("FAILED  (2x-call)  (seen in ")
    assert story == "  1. The model sent a call to `lookup` (2 times). The loop sent 2 results."
    assert finding.startswith("  harmful[tool-results-split]")
    assert result.stdout.partition("\n\n")[2] == (
        "Advice, told in full once nothing fails: cache-not-used, loop-unbounded.\n\n"
        "2 sequences with seed 1: 1 failure\n"
    )
    assert NOT_REACHED in Path("found.html").read_text("utf-8")
    assert not result.stderr
    assert not any(line.startswith("demolish") for line in calls())
    assert "explore: (2x-call)" in {each["file"] for each in json.loads(Path("found.json").read_text())["findings"]}
    assert "tool-results-split" in Path("found.html").read_text("utf-8")

    (file,) = Path("found").iterdir()
    assert f"  saved: {file}\n" in result.stdout
    assert "origin: scripted" in file.read_text()
    replayed = cli("run", file, "--", *agent(SPLITS))
    assert (replayed.exit_code, "harmful[tool-results-split]" in replayed.output) == (1, True)
    assert cli("run", file, "--", *agent("loop()")).exit_code == 0

    file.write_text("my own notes")
    refused = drill(f"{EXPLORE} --save found", SPLITS)
    assert (refused.exit_code, file.read_text()) == (2, "my own notes")
    assert "FAILED  (2x-call)" in refused.stdout


def test_advice_is_given_once_in_every_output_and_requests_are_counted():
    ending = "def run_tool(call):\n    return ''\nloop()"
    result = drill(f"{EXPLORE} --findings found.json --report found.html", ending)
    assert (result.exit_code, result.stdout.count("advice[tool-output-lost]")) == (0, 1)
    assert "advice  call  (seen in " in result.stdout
    assert NOT_REACHED in result.stdout
    found = json.loads(Path("found.json").read_text())
    files = {finding["rule"]: finding["file"] for finding in found["findings"]}
    assert len(files) == len(found["findings"])
    assert (files["tool-output-lost"], files["loop-unbounded"]) == ("explore: call", "explore: 101x-call")
    assert found["checked"]["requests"] > 1 + 33 + 102
    assert "the result of `lookup` is empty" in Path("found.html").read_text("utf-8").replace(
        "<code>lookup</code>", "`lookup`"
    )


STOPS_BY_FLAG = """
import signal
stopped = []
signal.signal(signal.SIGINT, lambda *_: stopped.append(True))
loop(lambda results: sys.exit() if stopped and {obeys} else [results])
"""
SLOW_TOOL = """
def run_tool(call):
    try:
        time.sleep(2)
    except {caught} as error:
        return repr(error)
    return "fine"
loop()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize(
    ("ending", "rules"),
    [
        (STOPS_BY_FLAG.format(obeys=True), []),
        (STOPS_BY_FLAG.format(obeys=False), ["interrupt-ignored"]),
        (SLOW_TOOL.format(caught="Exception"), []),
        (
            SLOW_TOOL.replace("(2)", "(2 * (call['input']['site'] == 'example'))").format(caught="BaseException"),
            ["interrupt-ignored"],
        ),
    ],
    ids=["reads-its-flag", "ignores-its-flag", "ends", "swallows"],
)
def test_a_command_meets_ctrl_c(ending, rules):
    series = Series(partial(_run_command, agent(ending), 30, Event()), AllowedTools(["lookup"]), Settings())
    run = series.run(Scenario("stop", steps=INTERRUPTED_CALL, is_generated=True))
    assert run.drill.interrupted_after is not None
    assert [finding.rule for finding in run.findings] == rules


def test_a_saved_failure_of_the_output_fails_under_run():
    assert drill(f"{EXPLORE} --expect-answer --save found", "print(loop()[:20])").exit_code == 1
    (file,) = Path("found").iterdir()
    replayed = cli("run", file, "--", *agent("print(loop()[:20])"))
    assert (replayed.exit_code, replayed.stdout) == (1, "This is the drill's \n")
    assert "harmful[answer-missing]" in replayed.stderr
    assert cli("run", file, "--", *agent("print(loop())")).exit_code == 0


@pytest.mark.parametrize(
    ("drilled", "end", "ending", "exit_code"),
    [
        ({"rule": "stream-error-ignored"}, {"type": "error", "error": {"type": "overloaded_error"}}, "", 1),
        (
            {"rule": "stream-error-ignored"},
            {"type": "error", "error": {"type": "overloaded_error"}},
            "print('Sorry')",
            0,
        ),
        ({"rule": "answer-missing", "answer": "Half of it"}, "cut", "print('Half')", 1),
        ({"rule": "answer-missing", "answer": "Half of it"}, "cut", "print(send()['content'][0]['text'])", 0),
        ({"rule": "answer-missing", "answer": "Half of it"}, "cut", "", 0),
    ],
)
def test_a_saved_broken_stream_fails_a_command_that_passes_it_off(drilled, end, ending, exit_code):
    fault = {"type": "response", "response": {"content": ["Half"], "stop_reason": None}, "stream": {"end": end}}
    turns = [{"faults": [fault], "response": "Half again"}]
    Path("saved.json").write_text(json.dumps({"version": 1, "origin": "scripted", "drill": drilled, "turns": turns}))
    result = cli("run", "saved.json", "--", *agent(f"try: send(stream=True)\nexcept ValueError: pass\n{ending}"))
    assert (result.exit_code, f"harmful[{drilled['rule']}]" in result.stderr) == (exit_code, bool(exit_code))


@pytest.mark.slow
def test_a_seed_repeats_a_run_whatever_the_jobs():
    first = drill("--tool lookup --explore 2", SPLITS).stdout
    seed = first.rpartition("with seed ")[2].partition(":")[0]
    assert drill(f"--tool lookup --explore 2 --seed {seed} --jobs 3", SPLITS).stdout == first


def test_a_baseline_holds_what_exploring_found():
    assert drill(f"{EXPLORE} --baseline known.json --update-baseline", SPLITS).exit_code == 0
    known = drill(f"{EXPLORE} --baseline known.json", SPLITS)
    assert (known.exit_code, known.stdout.startswith("known   (2x-call)")) == (0, True)
    mended = drill(f"{EXPLORE} --baseline known.json")
    assert (mended.exit_code, "gone: `tool-results-split` in explore: (2x-call)" in mended.stdout) == (0, True)


def test_a_baseline_holds_two_failures_whose_sequences_have_one_name():
    ending = "def run_tool(call):\n    return '[object Object]' if call['name'] == 'lookup' else {}['site']\nloop()"
    flags = "--tool lookup --tool demolish --explore 6 --seed 1 --baseline known.json"
    assert drill(f"{flags} --update-baseline", ending).exit_code == 0
    entries = {(each["file"], each["rule"]) for each in json.loads(Path("known.json").read_text())["known_findings"]}
    assert entries == {("explore: call", "tool-output-lost"), ("explore: call", "loop-crashed")}
    known = drill(flags, ending)
    assert (known.exit_code, "gone:" in known.stdout) == (0, False)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_shows_progress_and_ctrl_c_reports_what_was_found():
    program = [sys.executable, "-m", "replay", "drill", "--tool=lookup", "--explore=999", "--seed=1", "--"]
    terminal, stderr = os.openpty()
    with subprocess.Popen([*program, *agent(SPLITS)], stdout=subprocess.PIPE, stderr=stderr, text=True) as process:
        os.close(stderr)
        shown = b""
        with suppress(OSError):
            while b"8/999" not in shown:
                shown += os.read(terminal, 4096)
        process.send_signal(signal.SIGINT)
        with suppress(OSError):
            while more := os.read(terminal, 4096):
                shown += more
        report = process.communicate()[0]
    os.close(terminal)
    assert b"1 found" in shown and b"interrupted" in shown and b"Traceback" not in shown
    assert (process.returncode, report.startswith("FAILED  (2x-call)")) == (1, True)
