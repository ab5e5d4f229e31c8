"""`check` as a CI gate: what it reads, what it says, and how it exits."""

import json
import os
import pty
import re
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import yaml
from recordings import ORPHAN, URL, cassette, entry, har, line_with, message, vcrpy, write
from support import RECORDINGS, ROOT, assistant, body, cli, cli_process, needs_recordings, tool, tool_use, user

pytestmark = pytest.mark.usefixtures("in_tmp_path")

GOOD, BAD = vcrpy(entry()), vcrpy(entry(), entry(ORPHAN))
ADVISED = vcrpy(entry(body(model="claude-opus-4-5")))


def report(*arguments):
    return json.loads(cli("check", *arguments, "--format", "json").stdout)


def test_a_folder_is_searched_and_what_is_skipped_is_counted(tmp_path):
    files = {
        "a/good.yaml": vcrpy(entry(), entry(url="https://other.example/")),
        "a/b/request.json": json.dumps(body()),
        "cassette.yaml": cassette({"response": "Hi"}),
        "openai.json": json.dumps(body(model="gpt-5")),
        "other-service.yaml": vcrpy(entry(url="https://other.example/")),
        "template.yaml": "a: {{ b }\n",
        "tsconfig.json": '{"log": {"level": 1}, // a comment\n}',
        "game.yaml": "turns: [1, 2]\n",
        "notes.md": "text\ninteractions: many\n",
        "image.gz": b"\x1f\x8b damaged",
        "LICENSE": "MIT",
        ".git/bad.yaml": BAD,
        "node_modules/bad.yaml": BAD,
    }
    for name, content in files.items():
        write(tmp_path / name, content)
    os.mkfifo(tmp_path / "pipe.yaml")
    (tmp_path / "loop").symlink_to(tmp_path)
    result = cli("check", ".", "a/good.yaml")
    assert result.exit_code == 0
    assert result.output == (
        "checked 2 requests in 3 files: no findings; skipped 8 unrelated files and 2 requests to other APIs\n"
    )


@pytest.mark.parametrize(
    "content",
    [GOOD + "  oops: [", cassette({"respons": "Hi"}), har(body(), message())[:-9], b"\x1f\x8b damaged"],
    ids=["vcrpy", "cassette", "har", "gzip"],
)
def test_a_damaged_recording_in_a_folder_is_an_error_and_the_rest_is_still_checked(content, tmp_path):
    write(tmp_path / "damaged.yaml", content)
    write(tmp_path / "other.yaml", BAD)
    result = cli("check", ".")
    assert result.exit_code == 2
    assert result.stderr.startswith("error: damaged.yaml")
    assert "1 rejected, 1 file unreadable" in result.stdout


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("missing.yaml", "no such file"),
        ("x" * 5000, "no such file"),
        ("paralel-site-check", "did you mean `parallel-site-check`"),
        ("unrelated.yaml", "it is not a cassette"),
        ("other.yaml", "nothing was checked"),
        (".", "nothing was checked"),
    ],
    ids=lambda value: value[:20],
)
def test_checking_nothing_is_never_a_pass(path, words, tmp_path):
    write(tmp_path / "unrelated.yaml", "a: 1")
    write(tmp_path / "other.yaml", vcrpy(entry(url="https://other.example/")))
    result = cli("check", path)
    assert result.exit_code == 2
    assert words in result.stderr


def test_a_folder_that_cannot_be_listed_is_an_error(tmp_path, monkeypatch):
    def denied(folder):
        raise PermissionError(13, "Permission denied", folder)

    write(tmp_path / "locked" / "bad.yaml", BAD)
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", denied)
        result = cli("check", "locked")
    assert (result.exit_code, result.stderr) == (2, "error: locked: Permission denied\n")


def test_rules_can_be_ignored_or_given_a_level(tmp_path):
    [finding] = report(write(tmp_path / "r.json", json.dumps(body(""))))["findings"]
    assert cli("check", "r.json").exit_code == 1
    assert cli("check", "r.json", "--level", f"{finding['rule']}=advice").exit_code == 0
    write(tmp_path / "pyproject.toml", f"[tool.messages-replay]\nignore = ['{finding['rule']}']")
    assert report("r.json")["findings"] == []


HEAD = "version: 1\norigin: scripted\nturns:\n"


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (HEAD + "- response: a\n- respons: b\n", "5: unknown key `respons`; did you mean `response`?"),
        (HEAD + "- response: a\n  colour: b\n", "5: unknown key `colour`; `turns.0` takes continues, "),
        (HEAD + "- response:\n    contnet: a\n", "5: unknown key `contnet`; did you mean `content`?"),
        (HEAD + "- response:\n    content: a\n    stop_reson: b\n", "6: unknown key `stop_reson`; did you mean `stop_"),
        (HEAD + "- response:\n  - name: a\n    imput: {}\n", "6: unknown key `imput`; did you mean `input`?"),
        (HEAD + "- response: a\n  request:\n    sytem: b\n", "6: unknown key `sytem`; did you mean `system`?"),
        (HEAD + "- faults: [overloded]\n", "did you mean `overloaded`?"),
        (HEAD + "- at: 1\n", "4: `turns.0` needs `response` or `error`"),
        (HEAD + "- error: {status: 99}\n", "4: `turns.0.error.status`: 99 is less than"),
        (HEAD + "- response: a\n  continues: 1\n", "5: `continues` must be the number of an earlier turn"),
        (HEAD + "- response: a\ndescription: 12\n", "5: `description` must be of type string; put it in quotes"),
        (HEAD + "- response: a\ndescription:\n", "5: `description` must be of type string; it is empty"),
        ("version: '1'\norigin: scripted\nturns: []", "1: `version` must be `1`, with no quotes"),
        ("version: 1\norigin: SCRIPTED\nturns: []", "did you mean `scripted`?"),
        ("version: 1\nturns: []\n", "the cassette needs `origin`"),
        ("version: 2\nturns: []\n", "1: this is a version 2 cassette; upgrade"),
    ],
    ids=range(16),
)
def test_a_schema_error_has_file_line_and_suggestion(content, error, tmp_path):
    write(tmp_path / "c.yaml", content)
    result = cli("check", "c.yaml")
    assert result.exit_code == 2
    assert result.stderr.startswith("error: c.yaml:")
    assert error in result.stderr


def test_a_new_field_that_was_recorded_is_no_typo(tmp_path):
    turns = [
        {"request": body(tool=[]), "response": message({"type": "text", "text": "a", "citation": 1})},
        {"request": {"mesages": []}, "error": {"status": 400}},
    ]
    assert report(write(tmp_path / "c.yaml", cassette(*turns, origin="recorded")))["errors"] == []
    damaged = cassette(*turns, origin="recorded").replace("stop_reason", "stop_reson")
    assert "did you mean `stop_reason`" in report(write(tmp_path / "c.yaml", damaged))["errors"][0]["message"]


def with_schema(schema):
    return {"request": body(tools=[tool(input_schema=schema)]), "response": [{"name": "lookup", "input": {"n": "x"}}]}


FROM_CODE = {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}
INCONSISTENT = {
    "comes twice": [{"response": [tool_use()]}, {"response": [tool_use()]}],
    "`msg_1` comes twice": [{"response": message()}, {"response": message()}],
    "no `tool_use` block": [{"response": message(stop_reason="tool_use")}],
    "a call that the client must answer": [{"response": message(tool_use())}],
    "no `container`": [{"response": [tool_use(caller=FROM_CODE)]}],
    "answers no open server call": [{"response": [{"type": "web_search_tool_result", "content": []}]}],
    "'x' is not of type 'integer'": [with_schema({"type": "object", "properties": {"n": {"type": "integer"}}})],
    "2 `results` for 1 calls": [{"response": [tool_use()], "results": ["a", "b"]}],
}


@pytest.mark.parametrize("words", INCONSISTENT)
def test_a_response_that_the_api_could_not_have_sent(words, tmp_path):
    finding = report(write(tmp_path / "c.yaml", cassette(*INCONSISTENT[words])))["findings"][0]
    assert (finding["rule"], finding["request"]) == ("cassette-inconsistent", len(INCONSISTENT[words]))
    assert words in finding["message"]
    assert finding["line"] > 3


@pytest.mark.parametrize(
    "properties", [{"n": {"type": "string"}}, {"n": {"$ref": "http://127.0.0.1:9/"}}, {"n": {"$ref": "#/properties/n"}}]
)
def test_a_fitting_input_or_a_schema_that_cannot_be_applied_is_consistent(properties, tmp_path):
    file = write(tmp_path / "c.yaml", cassette(with_schema({"type": "object", "properties": properties})))
    assert "cassette-inconsistent" not in cli("check", file).output


def test_text(tmp_path):
    write(tmp_path / "r.yaml", vcrpy(entry(), entry(body(""))))
    assert cli("check", "r.yaml").output.splitlines()[:2] == [
        "rejected[user-content-empty]: messages.0: user messages must have non-empty content",
        f"  --> r.yaml:{line_with(tmp_path / 'r.yaml', chr(34) * 2) - 1}, request 2, messages.0",
    ]


def test_advice_passes_and_is_summed_up_over_many_files(tmp_path):
    write(tmp_path / "a.yaml", ADVISED)
    write(tmp_path / "b.yaml", ADVISED)
    result = cli("check", ".")
    assert result.exit_code == 0
    assert "2 places, first at a.yaml:" in result.output
    assert cli("check", ".", "--advice").output.count("help:") == 2


@pytest.fixture
def mixed(tmp_path):
    for name, content in {"advised": ADVISED, "bad": BAD, "damaged": "interactions: [", "good": GOOD}.items():
        write(tmp_path / f"{name}.yaml", content)


def test_json(mixed):
    found = report(".")
    assert found["checked"] == {"files": 3, "requests": 4}
    assert [(f["file"], f["request"], f["level"]) for f in found["findings"]] == [
        ("advised.yaml", 1, "advice"),
        ("bad.yaml", 2, "rejected"),
    ]
    assert all(f["rule"] and f["message"] and f["help"] and f["path"] for f in found["findings"])
    assert [(error["file"], error["line"]) for error in found["errors"]] == [("damaged.yaml", 2)]


def test_github(mixed):
    commands = re.findall(
        r"^::(\w+) file=(\w+)\.yaml,line=\d+,title=(\w+)", cli("check", ".", "--format", "github").stdout, re.M
    )
    assert commands == [
        ("error", "damaged", "unreadable"),
        ("notice", "advised", "advice"),
        ("error", "bad", "rejected"),
    ]


def test_junit(mixed):
    [suite] = ElementTree.fromstring(cli("check", ".", "--format", "junit").stdout)
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["4", "1", "1"]
    assert {case.get("name"): [child.tag for child in case] for case in suite} == {
        "advised.yaml": ["system-out"],
        "bad.yaml": ["failure"],
        "good.yaml": [],
        "damaged.yaml": ["error"],
    }


def test_a_files_text_stays_text_in_every_format(tmp_path):
    hostile = "x\n::error::%0A##[group]\x1b[2J<&\uffff"
    write(tmp_path / "a,b:\n.json", json.dumps(body("Hi", assistant(tool_use(hostile)), "Go on")))
    annotations = cli("check", ".", "--format", "github").stdout.splitlines()
    assert len(annotations) == 2
    assert annotations[0].startswith("::error file=a%2Cb%3A\\n.json,")
    assert "##[" not in annotations[0]
    assert ElementTree.fromstring(cli("check", ".", "--format", "junit").stdout).find(".//failure") is not None
    assert "\x1b" not in cli("check", ".").output


WRONG = body("A\u2028\x7f😀", assistant("Fine"), user("Fine", {"text": "", "type": "text"}))
PARSED = {"request": {"method": "POST", "uri": URL, "parsed_body": WRONG}}
LATER = {"continues": 1, "request": {"messages": WRONG["messages"][2:]}, "response": "b"}
ON_ITS_LINE = {
    "request.json": (json.dumps(WRONG, indent="\t", ensure_ascii=False), '"text": ""'),
    "escaped.json": (json.dumps(WRONG, indent=2).replace("\n", "\r\n"), '"text": ""'),
    "parsed.yaml": (vcrpy(entry(), PARSED), "text: ''"),
    "cassette.yaml": (cassette({"request": body(), "response": "Fine"}, LATER), "text: ''"),
    "polly.har": (har(WRONG, message()), "max_tokens"),
    "pause.yaml": (cassette({"request": body(), "response": message(stop_reason="pause_turn")}), "pause_turn"),
}


@pytest.mark.parametrize("name", ON_ITS_LINE)
def test_an_annotation_is_on_the_line_of_its_cause(name, tmp_path):
    content, words = ON_ITS_LINE[name]
    file = write(tmp_path / name, content)
    line = int(re.search(r"line=(\d+)", cli("check", name, "--format", "github").stdout)[1])
    # An object of indented JSON begins with its brace, a line above its first key.
    assert line_with(file, words) - line in ((0, 1) if name.endswith(".json") else (0,))


def test_a_baseline_hides_only_what_it_lists(tmp_path, monkeypatch):
    write(tmp_path / "tests" / "old.yaml", BAD)
    assert cli("check", "tests", "--baseline", "known.json", "--update-baseline").exit_code == 0
    write(tmp_path / "tests" / "old.yaml", vcrpy(entry(), entry(), entry(ORPHAN)))
    monkeypatch.chdir("tests")
    result = cli("check", ".", "--baseline", "../known.json")
    assert (result.exit_code, "no findings, 1 in the baseline" in result.output) == (0, True)
    write(tmp_path / "tests" / "old.yaml", vcrpy(entry(ORPHAN), entry(ORPHAN)))
    write(tmp_path / "tests" / "new.yaml", BAD)
    assert [f["file"] for f in report(".", "--baseline", "../known.json")["findings"]] == ["new.yaml", "old.yaml"]


def test_a_run_that_missed_files_leaves_the_baseline_alone(tmp_path):
    write(tmp_path / "a.yaml", BAD)
    cli("check", "a.yaml", "--baseline", "known.json", "--update-baseline")
    before = (tmp_path / "known.json").read_text()
    for baseline in ("known.json", "new.json"):
        assert cli("check", "missing.yaml", "--baseline", baseline, "--update-baseline").exit_code == 2
    assert (tmp_path / "known.json").read_text() == before
    assert not (tmp_path / "new.json").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--update-baseline"], "needs --baseline"),
        (["--baseline", "missing.json"], "No such file"),
        (["--baseline", "a.yaml"], "it is not a baseline"),
        (["--baseline", "a.yaml", "--update-baseline"], "it is not a baseline"),
        (["--baseline", "typo.json"], "typo.json:1: each entry needs"),
    ],
)
def test_a_bad_baseline(flags, words, tmp_path):
    write(tmp_path / "typo.json", '{"known_findings": [{"file": "a.yaml"}]}')
    result = cli("check", write(tmp_path / "a.yaml", BAD), *flags)
    assert (result.exit_code, (tmp_path / "a.yaml").read_text()) == (2, BAD)
    assert words in result.stderr


def test_the_progress_bar_is_for_a_terminal_only(tmp_path):
    for name in "abc":
        write(tmp_path / f"{name}.yaml", GOOD)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "replay", "check", ".", "--format", "json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, timeout=120)
    shown = os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert b"3/3" in shown
    assert json.loads(done.stdout)["checked"]["files"] == 3
    assert cli_process("check", ".").stderr == ""


def test_many_files_give_the_same_report_in_several_processes(mixed, tmp_path, monkeypatch):
    for number in range(320):
        write(tmp_path / f"{number}.json", json.dumps(ORPHAN if number % 50 else body()))
    monkeypatch.setattr(os, "cpu_count", lambda: 1)
    assert json.loads(cli_process("check", ".", "--format", "json").stdout) == report(".")


def test_the_pre_commit_hook(tmp_path):
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    program, *arguments = shlex.split(hook["entry"])
    staged = {"package.json": "{}", "ci.yml": "on: push", "tests/cassettes/test_x": BAD, "a.yaml.gz": GOOD}
    for name, content in staged.items():
        assert re.search(hook["files"], name)
        write(tmp_path / name, content)
    assert program == "messages-replay"
    assert not re.search(hook["files"], "app.py")
    assert cli(*arguments, "package.json", "ci.yml").exit_code == 0
    assert cli(*arguments, *staged).exit_code == 1
    assert cli(*arguments, "missing.yaml").exit_code == 2


@pytest.mark.slow
@needs_recordings
def test_the_real_recordings_hold_no_false_secret():
    found = json.loads(cli_process("check", RECORDINGS, "--format", "json").stdout)
    assert found["checked"]["requests"] > 1500
    assert not [finding for finding in found["findings"] if finding["rule"] == "secret-in-recording"]
