import json
import re
import signal
import subprocess
import sys

import pytest
from support import ROOT, body, cli, cli_process, post

from replay.cli import main

AGENT, BROKEN = (str(ROOT / "examples" / name) for name in ("agent.py", "broken_agent.py"))


def test_run_passes_the_correct_loop_and_keeps_its_stdout():
    result = cli_process("run", "parallel-site-check", "--level", "request-drift=harmful", "--", sys.executable, AGENT)
    assert (result.returncode, result.stderr) == (0, "messages-replay: passed: 2 requests, 0 failing findings\n")
    assert result.stdout.startswith("Yes.")


def test_run_explains_the_broken_loop(tmp_path):
    result = cli_process("run", "parallel-site-check", "--findings", tmp_path / "f.json", "--", sys.executable, BROKEN)
    assert result.returncode == 1
    assert "rejected[tool-result-missing]" in result.stderr
    written = json.loads((tmp_path / "f.json").read_text())
    assert written["checked"] == {"files": 1, "requests": 2}
    [finding] = written["findings"]
    assert (finding["file"], finding["request"], finding["path"]) == ("parallel-site-check", 2, "messages.2")


def test_run_hides_the_real_key_and_fails_with_its_command(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-users-own")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "the-users-own")
    code = "import os, sys; print([v for k, v in os.environ.items() if k.startswith('ANTHROPIC')]); sys.exit(7)"
    result = cli_process("run", "parallel-site-check", "--", sys.executable, "-c", code)
    assert result.returncode == 1
    assert "127.0.0.1" in result.stdout and "the-users-own" not in result.stdout
    assert result.stderr == "messages-replay: FAILED: 0 requests, 0 failing findings, the command exited with 7\n"


def started(*arguments):
    command = [sys.executable, "-m", "replay", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


posix_signals = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")


@posix_signals
@pytest.mark.parametrize(("number", "requests", "code"), [(signal.SIGINT, 1, 0), (signal.SIGTERM, 0, 1)])
def test_serve_prints_its_url_and_gives_the_verdict_on_a_signal(tmp_path, number, requests, code):
    (tmp_path / "c.yaml").write_text("version: 1\norigin: scripted\nturns: [response: ok]")
    with started("serve", tmp_path / "c.yaml", "--port", 0) as process:
        url = process.stdout.readline().strip()
        assert url.startswith("http://127.0.0.1:")
        assert [post(url, body()).status_code for _ in range(requests)] == [200] * requests
        taken = cli("serve", "parallel-site-check", "--port", url.rpartition(":")[2])
        process.send_signal(number)
        assert process.wait(30) == code
        assert ("turns-unplayed" in process.stderr.read()) == bool(code)
    assert (taken.exit_code, taken.stderr.startswith("error: cannot listen on")) == (2, True)


@posix_signals
def test_run_stops_its_command_when_it_is_stopped():
    with started(
        "run", "parallel-site-check", "--", sys.executable, "-uc", "import time; print(); time.sleep(600)"
    ) as process:
        process.stdout.readline()
        process.terminate()
        assert "the command exited with 130" in process.communicate(timeout=30)[1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "paralel-site-check", "--", "true"], "did you mean `parallel-site-check`"),
        (["run", "mine.yaml", "--", "true"], "messages-replay record mine.yaml"),
        (["run", "parallel-site-check", "--", "no-such-program"], "cannot run `no-such-program`"),
        (["run", "parallel-site-check", "--level", "harmful", "--", "true"], "RULE=LEVEL"),
        (["rules", "zzz"], "`messages-replay rules` lists them"),
        (["replay"], "No such command"),
    ],
)
def test_bad_usage_is_one_line_and_exit_2(arguments, words):
    result = cli(*arguments)
    assert (result.exit_code, words in result.stderr) == (2, True)


def test_the_listings():
    assert "utilisation-classic            scripted, 42 requests" in cli("list").stdout
    assert cli("list", "--schemas").stdout.strip().endswith("schemas")
    assert "tool-results-split" in cli("rules").stdout
    assert all(name in cli("--help").stdout for name in ("record", "drill", "cost", "report"))


def test_the_rule_reference_is_up_to_date():
    assert (ROOT / "docs" / "rules.md").read_text("utf-8") == cli("rules", "--markdown").stdout, "run `make docs`"


@pytest.mark.parametrize("command", ["run", "record"])
def test_findings_never_overwrite_the_cassette(tmp_path, command):
    cassette = tmp_path / "c.yaml"
    cassette.write_text("version: 1\norigin: scripted\nturns: [response: ok]")
    upstream = ["--upstream", "http://127.0.0.1:9"] * (command == "record")
    result = cli(command, cassette, "--findings", cassette, *upstream, "--", sys.executable, "-c", "")
    assert (result.exit_code, "would overwrite" in result.stderr) == (2, True)
    assert cassette.read_text().startswith("version")


def test_convert_replaces_only_recordings(tmp_path):
    (tmp_path / "notes.md").write_text("Mine")
    assert cli("convert", "parallel-site-check", tmp_path / "notes.md").exit_code == 2
    assert (tmp_path / "notes.md").read_text() == "Mine"
    assert [cli("convert", "parallel-site-check", tmp_path / "c.yaml").exit_code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("response", "words"),
    [
        ("[{name: f, args: {a: 1}}]", "unknown key `args`"),
        ("[{type: tool_call, name: f}]", "did you mean `tool_use`"),
        ("{content: a, stop_reason: end-turn}", "did you mean `end_turn`"),
        ("{content: a, stop_reason: length}", "did you mean `max_tokens`"),
        ("[Note: it rains]", "put text in quotes"),
    ],
)
def test_slips_in_a_written_response(tmp_path, response, words):
    (tmp_path / "c.yaml").write_text(f"version: 1\norigin: scripted\nturns:\n- response: {response}")
    error = cli("check", tmp_path / "c.yaml").stderr
    assert "c.yaml:4: " in error and words in error


@pytest.mark.parametrize("key", ["request", "response"])
def test_a_cassette_nests_no_deeper_than_a_request_may(tmp_path, key):
    turn = {"response": "ok"} | {key: {"content": [], "novel": json.loads('{"a":' * 131 + "1" + "}" * 131)}}
    (tmp_path / "c.json").write_text(json.dumps({"version": 1, "origin": "scripted", "turns": [turn]}))
    assert "c.json:1: a message or a field nests more than 128" in cli("cost", tmp_path / "c.json").stderr


def test_the_manual_has_every_command_and_flag_and_the_reference_no_other():
    page = (ROOT / "docs" / "reference.md").read_text("utf-8")
    commands = {name: main.get_command(None, name) for name in main.list_commands(None)}
    flags = {flag for command in commands.values() for each in command.params for flag in each.opts}
    assert set(re.findall(r"^\| [A-Z][^|]+\| `(\w+)[^|]*` \| \[", page, re.MULTILINE)) == set(commands)
    assert set(re.findall(r"--(?!messages-|help)[a-z][\w-]+", page)) <= flags
    manual = "".join(file.read_text("utf-8") for file in (ROOT / "docs").glob("*.md"))
    assert {flag for flag in flags if flag.startswith("--") and flag not in manual} == set()
