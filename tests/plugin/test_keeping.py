"""Recording again and accepting change no more of a cassette than they have to, and lose nothing."""

import itertools
import json
import sys
from difflib import ndiff
from pathlib import Path

import pytest
import yaml
from nested import run_here
from recordings import api_key, entry, vcrpy, write
from support import body, cli
from upstreams import KEY, as_json, message, upstream

import replay
from replay.cassette.documents import Document
from replay.cassette.editing import edited_text
from replay.cassette.files import load_cassette

# A tool loop with no SDK, which takes over a second to import.
APP = """
import http.client, json, os, pytest

marked = pytest.mark.messages_cassette
FIELDS = {"model": "claude-sonnet-5", "max_tokens": 99, "system": "You plan site work.\\nBe brief.\\n"}
FIELDS["tools"] = [{"name": "weather", "description": "The forecast.", "input_schema": {"type": "object"}}]
RESULT = "Dry"

def post(request):
    headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"}
    connection = http.client.HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))
    connection.request("POST", "/v1/messages", json.dumps(request), headers)
    with connection.getresponse() as response:
        answer = json.load(response)
    connection.close()
    return answer["content"]

def ask(prompt, **fields):
    messages = [{"role": "user", "content": prompt}]
    while (content := post(FIELDS | fields | {"messages": messages}))[-1]["type"] == "tool_use":
        result = {"type": "tool_result", "tool_use_id": content[-1]["id"], "content": RESULT}
        messages += [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}]
    return content[0]["text"]
"""
NEW_MODEL = "FIELDS['model'] = 'claude-opus-5'\n"
XDIST = pytest.param(["-p", "xdist", "-n", "2"], marks=pytest.mark.slow)
alone_and_under_xdist = pytest.mark.parametrize("flags", [[], XDIST], ids=["alone", "xdist"])
in_each_format = pytest.mark.parametrize("kind", ["ours", "ours as JSON", "vcrpy", "vcrpy as JSON"])


def forecaster():
    """Calls the tool, and then answers. Ids and usage are new each time, as the API's are."""
    numbers = itertools.count(100)

    def reply(request):
        messages, number = json.loads(request.body)["messages"], next(numbers)
        fields = {"id": f"msg_{number}", "usage": {"input_tokens": number, "output_tokens": 5}}
        call = {"type": "tool_use", "id": f"toolu_{number}", "name": "weather", "input": {}}
        if len(messages) == 1:
            return as_json(message(call, stop_reason="tool_use", **fields))
        return as_json(message(f"About {messages[0]['content']}", **fields))

    return reply


def asking(marker="marked", **prompts):
    return "".join(f"@{marker}\ndef test_{name}(): assert ask({text!r})\n" for name, text in prompts.items())


def sharing(**prompts):
    return asking("marked('shared')", **prompts).replace("assert ask(", "assert 'About' in ask(")


class Project:
    def __init__(self, pytester, server):
        self.pytester, self.server = pytester, server

    def run(self, source, *flags, record=None):
        write(Path("test_app.py"), APP + source)
        self.server.seen.clear()
        recording = [f"--messages-record={record}", f"--messages-upstream={self.server.url}"] if record else []
        return run_here(self.pytester, *flags, *recording)

    @property
    def prompts(self):
        """The prompts that reached the upstream in the last run."""
        requests = (json.loads(request.body)["messages"] for request in self.server.seen)
        return sorted(messages[0]["content"] for messages in requests if len(messages) == 1)

    def recorded(self, source, name="test_app/test_one", kind="ours"):
        """Records a cassette, and gives it the format and a comment."""
        self.run(source, record="missing")
        file = Path(f"cassettes/{name}.yaml")
        if kind != "ours":
            assert cli("convert", file, "c.json", "--to", "cassette" if "ours" in kind else "vcrpy").exit_code == 0
            data = json.loads(Path("c.json").read_text())
            file.unlink()
            file = file.with_suffix(".json" if "JSON" in kind else ".yaml")
            file.write_text(json.dumps(data, indent=4) if "JSON" in kind else yaml.safe_dump(data))
        if "JSON" not in kind:
            file.write_text(f"# Checked by the site office.\n{file.read_text()}")
        return file


@pytest.fixture
def project(pytester, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeini("[pytest]\naddopts = -p messages_replay.pytest_plugin -p no:cacheprovider")
    with upstream(forecaster()) as server:
        yield Project(pytester, server)


def diff(before, file):
    lines = ndiff(before.splitlines(), file.read_text().splitlines())
    return [line[0] + line[1:].strip() for line in lines if line[0] in "+-"]


def prompts_in(file):
    return sorted(turn.messages[0]["content"] for turn in load_cassette(file).turns if turn.parent is None)


@alone_and_under_xdist
@pytest.mark.parametrize("kind", ["ours", "vcrpy"])
def test_each_test_replaces_only_its_own_conversation(kind, flags, project):
    both = sharing(oslo="Oslo", rome="Rome")
    file = project.recorded(both, "shared", kind)
    assert project.prompts == prompts_in(file) == ["Oslo", "Rome"]
    before = file.read_text()
    for mode, prompts in ("drifted", []), ("all", ["Oslo", "Rome"]):
        project.run(both, *flags, record=mode).assert_outcomes(passed=2)
        assert (project.prompts, diff(before, file)) == (prompts, [])

    # Its new prompt is most like the other test's.
    changed = sharing(oslo="Rome again", rome="Rome")
    result = project.run(changed, *flags, record="drifted")
    result.stdout.fnmatch_lines(["*shared.yaml no longer holds 1 old conversation that no test plays"])
    assert (project.prompts, prompts_in(file)) == (["Rome again"], ["Rome", "Rome again"])
    assert file.read_text().startswith("# Checked")
    project.run(changed, "--messages-match=exact").assert_outcomes(passed=2)


@pytest.mark.parametrize("selection", [["-k", "oslo"], ["test_app.py::test_oslo"], ["test_app.py"]], ids=" ".join)
def test_a_test_that_is_not_selected_keeps_its_conversation(selection, project):
    other = write(Path("test_other.py"), APP + sharing(rome="Rome"))
    file = project.recorded(sharing(oslo="Oslo"), "shared")
    for prompt, held in ("Oslo", ["Oslo", "Rome"]), ("Bergen", ["Bergen", "Oslo", "Rome"]):
        result = project.run(sharing(oslo=prompt), *selection, record="all")
        assert (project.prompts, prompts_in(file)) == ([prompt], held)
    result.stdout.fnmatch_lines(["*shared.yaml keeps 2 old conversations, which other tests may play"])
    project.run(sharing(oslo="Bergen"), "--messages-match=exact").assert_outcomes(passed=2)
    other.unlink()
    project.run(sharing(oslo="Bergen")).stdout.fnmatch_lines(["*turns-unplayed*"])


def test_a_test_that_fails_keeps_its_conversation(project):
    file = project.recorded(sharing(oslo="Oslo", rome="Rome"), "shared")
    project.run(sharing(oslo="Bergen") + "@marked('shared')\ndef test_rome(): assert False", record="all")
    assert "Rome" in prompts_in(file)


def test_a_shared_cassette_has_one_frozen_time(project):
    source = "import datetime\npytestmark = marked('shared', freeze=True, match='exact')\n"
    source += "def test_a(): ask(f'A {datetime.datetime.now()}')\ndef test_b(): ask(f'B {datetime.datetime.now()}')\n"
    file = project.recorded(source, "shared")
    file.write_text(file.read_text().replace(project.prompts[0][2:6] + "-", "2001-"))
    project.run(source.replace("'A ", "'C "), record="drifted").assert_outcomes(passed=2)
    project.run(source.replace("'A ", "'C ")).assert_outcomes(passed=2)


@pytest.mark.parametrize("marker", ["marked", "marked('shared')"])
def test_recording_again_shows_only_the_edit(marker, project):
    tests = asking(marker, one="Oslo", two="Rome")
    file = project.recorded(tests, "shared" if "shared" in marker else "test_app/test_one")
    before = file.read_text()
    edited = "FIELDS['system'] = FIELDS['system'].replace('brief', 'kind')\n" + tests
    project.run(edited, record="drifted").assert_outcomes(passed=2)
    assert {line for line in diff(before, file) if "recorded_at" not in line} == {"-Be brief.", "+Be kind."}
    project.run(edited, "--messages-match=exact").assert_outcomes(passed=2)


def test_a_changed_reply_is_new_and_the_turn_before_it_is_old(project):
    file = project.recorded(asking(one="Oslo"))
    project.run(asking(one="Rome"), record="drifted")
    first, second = load_cassette(file).turns
    assert (first.answer.body["id"], second.answer.body["id"]) == ("msg_100", "msg_103")
    assert second.messages[0]["content"][0]["tool_use_id"] == first.content[0]["id"] == "toolu_100"


def test_usage_is_new_when_the_request_has_grown(project):
    file = project.recorded(asking(one="Oslo"))
    project.run("FIELDS['system'] *= 99\n" + asking(one="Oslo"), record="all")
    body = load_cassette(file).turns[0].answer.body
    assert (body["id"], body["usage"]["input_tokens"]) == ("msg_100", 102)


def test_recording_again_rids_a_vcrpy_file_of_its_key_and_says_what_it_scrubbed(project):
    file = project.recorded(asking(one="Oslo"), kind="vcrpy")
    file.write_text(file.read_text().replace("    method:", f"      x-api-key: [{api_key()}]\n    method:"))
    result = project.run(f"RESULT = {api_key()!r}\n" + asking(one="Oslo"), record="all")
    result.stdout.fnmatch_lines(["  scrubbed * from turn 2, request.messages*"])
    assert api_key() not in file.read_text()


@alone_and_under_xdist
def test_a_new_model_is_one_command_and_three_lines_for_each_file(flags, project):
    tests = asking(**{f"n{number}": f"Site {number}" for number in range(20)})
    project.run(tests, record="missing")
    before = {file: file.read_text() for file in Path("cassettes/test_app").iterdir()}
    project.run(NEW_MODEL + tests).assert_outcomes(failed=20)
    for _ in range(2):
        result = project.run(NEW_MODEL + tests, "--messages-accept=model", *flags)
        assert (result.ret, project.server.seen, len(before)) == (0, [], 20)
        for file, text in before.items():
            lines = ["+recorded_for_earlier_request: [1, 2]", "-model: claude-sonnet-5", "+model: claude-opus-5"]
            assert diff(text, file) == lines
    result.stdout.fnmatch_lines(["there was nothing to accept"])
    project.run(NEW_MODEL + tests).assert_outcomes(passed=20)


@in_each_format
def test_accepted_replies_are_listed_until_they_are_recorded_again(kind, project):
    file = project.recorded(asking(one="Oslo"), kind=kind)
    before, replies = file.read_text(), [turn.answer for turn in load_cassette(file).turns]
    today = NEW_MODEL + asking(one="Oslo")
    project.run(today, "--messages-accept=all").stdout.fnmatch_lines(["accepted model in *test_one*: 2 turns"])
    assert len(diff(before, file)) == (5 if "vcrpy" in kind else 3)
    assert [turn.answer for turn in load_cassette(file).turns] == replies
    assert cli("check", file).exit_code == 0
    assert str(file) in cli("check", "cassettes", "--level", "replies-stale=harmful").stdout
    project.run(today, record="drifted").assert_outcomes(passed=1)
    assert project.prompts == ["Oslo"]
    assert cli("check", file, "--level", "replies-stale=harmful").exit_code == 0
    assert ("JSON" in kind) != file.read_text().startswith("# Checked")


@in_each_format
@pytest.mark.parametrize(
    "change",
    [
        "del FIELDS['system']; FIELDS['stop_sequences'] = ['END']",
        "FIELDS['tools'].insert(0, {'name': 'crane', 'input_schema': {'type': 'object'}})",
        "RESULT = ''; ask = lambda prompt, ask=ask: ask(prompt + ', today')",
    ],
    ids=["fields", "tools", "messages"],
)
def test_accepting_all_leaves_no_drift(change, kind, project):
    file = project.recorded(asking(one="Oslo"), kind=kind)
    today = f"{change}\n{asking(one='Oslo')}"
    assert project.run(today, "--messages-accept=all").ret == 0
    accepted = file.read_text()
    assert project.run(today, "--messages-match=exact").ret == 0
    project.run(today, "--messages-accept=all")
    assert file.read_text() == accepted


def test_only_the_named_paths_are_accepted(project):
    file = project.recorded(asking(one="Oslo"))
    today = NEW_MODEL + "FIELDS['system'] += 'Now.'; FIELDS['tools'][0]['description'] = 'A forecast.'\n"
    assert project.run(today + asking(one="Oslo, please"), "--messages-accept=model, tools.*.description").ret == 0
    text = file.read_text()
    assert [word in text for word in ("opus", "A forecast", "Now.", "please")] == [True, True, False, False]


@pytest.mark.parametrize(
    "test",
    [
        "@marked\ndef test_one(): assert not ask('Oslo')",
        "@marked\ndef test_one(): ask('Oslo', system='')",
        "@marked\ndef test_one(): post(FIELDS | {'messages': [{'role': 'user', 'content': 'Oslo'}]})",
        "@marked\ndef test_one(): ask('Oslo'); pytest.skip()",
        "@marked\ndef test_one(request): ask('Oslo'); request.addfinalizer(lambda: 1 / 0)",
        "@marked(expect='request-drift')\ndef test_one(): ask('Oslo')",
        "@marked(ignore_drift='model')\ndef test_one(): ask('Oslo')",
    ],
    ids=["assertion", "other-loss", "stops-early", "skip", "teardown", "expected", "ignored"],
)
def test_what_is_never_accepted(test, project):
    file = project.recorded(asking(one="Oslo"))
    before = file.read_text()
    project.run(NEW_MODEL + test, "--messages-accept=model")
    assert file.read_text() == before


def test_what_is_accepted_is_scrubbed(project):
    file = project.recorded(asking(one="Oslo"))
    today = f"RESULT = 'Dry, {api_key()}'; FIELDS['system'] += os.environ['ANTHROPIC_API_KEY'][:0]\n"
    result = project.run(today + asking(one="Oslo"), "--messages-accept=all")
    result.stdout.fnmatch_lines(["  scrubbed * from turn 2*"])
    assert "Dry, <scrubbed>" in file.read_text()
    assert api_key() not in file.read_text() + result.stdout.str()
    project.run(today + asking(one="Oslo"), "--messages-match=exact").assert_outcomes(passed=1)


@alone_and_under_xdist
def test_tests_that_share_a_cassette_accept_what_they_agree_on(flags, project):
    tests = sharing(oslo="Oslo", again="Oslo", rome="Rome")
    file = project.recorded(tests, "shared")
    project.run(NEW_MODEL + tests, "--messages-accept=all", "-k", "rome", *flags)
    assert [turn.is_stale for turn in load_cassette(file).turns] == [False, False, True, True]
    result = project.run(NEW_MODEL + tests.replace("'Oslo'", "'Oslo', system=''", 1), "--messages-accept=all", *flags)
    result.stdout.fnmatch_lines(["  `system` was not accepted: turn 1 is played with different values*"])
    assert result.ret == 1
    project.run(NEW_MODEL + tests, "--messages-match=exact").assert_outcomes(passed=3)


OWN_FAKE = """
import contextlib, replay, shutil

FILE = "cassettes/test_app/test_one.yaml"

@contextlib.contextmanager
def own(file=FILE, **options):
    with replay.MessagesAPI(file, **options) as api, pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANTHROPIC_BASE_URL", api.url)
        yield api

@pytest.fixture
def narrow():
    with own(os.path.abspath(FILE)): yield

@pytest.fixture(scope="module")
def wide():
    with own(): yield
"""


@alone_and_under_xdist
@pytest.mark.parametrize(
    "test",
    [
        "def test_it():\n with own(): ask('Oslo')",
        "def test_it(narrow): ask('Oslo')",
        "def test_it(wide): ask('Oslo')\n@pytest.mark.skip\ndef test_last(): pass",
        "def test_it(monkeypatch):\n monkeypatch.chdir('cassettes')\n with own('test_app/test_one.yaml'): ask('Oslo')",
    ],
    ids=["body", "fixture", "module", "elsewhere"],
)
def test_a_fake_that_a_test_opens_itself_is_accepted_into(test, flags, project):
    file = project.recorded(asking(one="Oslo"))
    today = OWN_FAKE + NEW_MODEL + test
    project.run(today).stdout.fnmatch_lines(["*--messages-accept=model*"])
    result = project.run(today, "--messages-accept=model", *flags)
    result.stdout.fnmatch_lines([f"accepted model in {file.as_posix()}: 2 turns"])
    assert (result.ret, project.run(today).ret) == (0, 0)


@pytest.mark.parametrize(
    ("test", "status"),
    [
        ("def test_it():\n with own(): ask('Oslo')\n assert False", 1),
        ("def test_it(wide): assert not ask('Oslo')\ndef test_last(): pass", 1),
        ("def test_it():\n with pytest.raises(replay.FindingsError), own(): ask('Oslo', system='')", 0),
        ("def test_it():\n with own(): ask('Oslo', model='claude-sonnet-5')\n" + asking(one="Oslo"), 1),
        (
            "def test_it(tmp_path):\n"
            " with pytest.raises(replay.FindingsError), own(shutil.copy(FILE, tmp_path)): ask('Oslo')",
            0,
        ),
    ],
    ids=["assertion", "earlier-test", "caught-finding", "disputed-by-marker", "temporary-copy"],
)
def test_what_is_never_accepted_from_a_tests_own_fake(test, status, project):
    file = project.recorded(asking(one="Oslo"))
    before = file.read_text()
    assert project.run(OWN_FAKE + NEW_MODEL + test, "--messages-accept=model").ret == status
    assert file.read_text() == before


@pytest.mark.parametrize(
    "flag", ["--messages-match=loose", "--messages-ignore=request-drift", "--messages-level=request-drift=advice"]
)
def test_the_runs_flags_reach_a_tests_own_fake_and_end_with_the_run(flag, project):
    project.recorded(asking(one="Oslo"))
    today = OWN_FAKE + NEW_MODEL + "def test_it():\n with own(): ask('Oslo')\n"
    today += "def test_option_wins():\n with own(match='exact', levels={'request-drift': 'harmful'}): ask('Oslo')"
    project.run(today, flag).assert_outcomes(passed=1, failed=1)
    project.run(today).assert_outcomes(failed=2)


def test_the_runs_flags_reach_check(project):
    test = f"import replay\ndef test_it(): assert not replay.check({body('')!r})"
    project.run(test).assert_outcomes(failed=1)
    project.run(test, "--messages-ignore=user-content-empty").assert_outcomes(passed=1)
    assert replay.check(body(""))


SCRIPT = """\
version: 1
origin: scripted
turns:
  - request:
      model: claude-sonnet-5  # as in production
      messages: [{role: user, content: Oslo}]
    response: [{name: weather, input: {}}]
    results: [Wet]
  # The answer.
  - response: Fine.
"""


def test_run_accepts_into_a_script_and_leaves_it_as_short(in_tmp_path):
    file, program = write(Path("a.yaml"), SCRIPT), ["--", sys.executable, "-c"]
    app = APP.replace(", pytest", "").replace("marked =", "#") + NEW_MODEL + "ask('Oslo')"
    failed = cli("run", file, "--accept", "all", *program, app + "; exit(3)")
    assert (failed.exit_code, file.read_text()) == (1, SCRIPT)
    assert cli("run", file, "--accept", "model,messages", *program, app).exit_code == 0
    assert file.read_text() == SCRIPT.replace("sonnet", "opus").replace("Wet", "Dry")


def test_a_bundled_cassette_is_never_changed(project):
    test = "@marked('parallel-site-check', ignore=['turns-unplayed', 'reply-impossible'])\n"
    test += "def test_one(): post(FIELDS | {'messages': [{'role': 'user', 'content': 'Hi'}]})"
    result = project.run(test, "--messages-accept=all")
    result.stdout.fnmatch_lines(["parallel-site-check is unchanged: it is a bundled cassette*"])


def test_accepting_keeps_crlf_a_bom_and_another_services_entry(project):
    file = project.recorded(asking(one="Oslo"), kind="vcrpy")
    other = vcrpy(entry({}, {"to": "keep"}, url="https://other.example/")).removesuffix("version: 1\n")
    text = "\ufeff" + file.read_text().replace("interactions:\n", other).replace("\n", "\r\n")
    file.write_bytes(text.encode())
    project.run(NEW_MODEL + asking(one="Oslo"), "--messages-accept=model")
    expected = text.replace("interactions:", "recorded_for_earlier_request: [2, 3]\r\ninteractions:")
    assert file.read_bytes().decode() == expected.replace('{"model":"claude-sonnet', '{"model":"claude-opus')


@alone_and_under_xdist
@pytest.mark.parametrize("kind", ["ours", "vcrpy"])
def test_an_unused_cassette_can_fail_the_run(kind, flags, project):
    file = project.recorded(asking(one="Oslo", two="Rome"), kind=kind)
    for flag, status, is_listed in ("-q", 0, True), ("--messages-level=cassette-unused=harmful", 1, True):
        result = project.run(asking(two="Rome"), flag, *flags)
        assert (result.ret, file.as_posix() in result.stdout.str()) == (status, is_listed)
    project.run(asking(two="Rome"), "--messages-ignore=cassette-unused").stdout.no_fnmatch_line("*test_one*")


@pytest.mark.parametrize("kind", ["ours", "vcrpy"])
def test_a_renamed_test_is_pointed_to_its_old_file(kind, project):
    project.recorded(asking(one="Oslo", other="Rome"), kind=kind)
    result = project.run(asking(other_one="Oslo", other="Rome"), "-k", "other_one")
    result.stdout.fnmatch_lines(["*there is no cassette*renamed*cassettes/test_app/test_one.yaml*"])


def test_tests_that_a_fixture_gives_one_name_share_its_file(project):
    named = "@pytest.fixture\ndef vcr_cassette_name(): return 'both'\n"
    write(file := Path("cassettes/test_app/both.yaml"), "")
    project.run(named + asking(oslo="Oslo", rome="Rome"), record="all")
    project.run(named + asking(oslo="Bergen", rome="Rome"), "-k", "oslo", record="drifted")
    assert prompts_in(file) == ["Bergen", "Oslo", "Rome"]
    project.run(named + asking(oslo="Paris", rome="Rome"), record="drifted")
    assert prompts_in(file) == ["Paris", "Rome"]


LAYOUTS = {
    "flow": lambda data: yaml.safe_dump(data, default_flow_style=True),
    "narrow": lambda data: yaml.safe_dump(data, width=20, indent=4, default_flow_style=None, explicit_start=True),
    "quoted": lambda data: yaml.safe_dump(data, default_style='"'),
    "Windows": lambda data: "\ufeff" + yaml.safe_dump(data).replace("\n", "  # kept\n", 1).replace("\n", "\r\n"),
    "Windows JSON": lambda data: "\ufeff" + json.dumps(data, indent="\t").replace("\n", "\r\n"),
    "one line of JSON": json.dumps,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["ours", "vcrpy"])
def test_one_conversation_is_accepted_in_any_layout_and_the_other_stays(kind, layout, project):
    file = project.recorded(sharing(oslo="Oslo", rome="Rome"), "shared", kind)
    data = yaml.safe_load(file.read_text())
    # One object in two places is written as an anchor and an alias.
    first, _, third, _ = data["turns" if kind == "ours" else "interactions"]
    key = "tools" if kind == "ours" else "headers"
    third["request"][key] = first["request"][key]
    file.unlink()
    file = file.with_suffix(".json" if "JSON" in layout else ".yaml")
    file.write_bytes(LAYOUTS[layout](data).encode())
    today = f"""
@marked({file.name!r})
def test_oslo(monkeypatch):
    monkeypatch.setitem(globals(), "RESULT", '{{"sky": "grey: #1"}}')
    tools = [{{"name": "crane", "input_schema": {{"type": "object"}}}}, FIELDS["tools"][0] | {{"description": "Rain?"}}]
    ask("Oslo, på 'kaia'", tools=tools, model="claude-opus-5", system="Plan.\\n")

@marked({file.name!r})
def test_rome(): ask("Rome")
"""
    assert project.run(today, "--messages-accept=all").ret == 0
    accepted = file.read_bytes()
    assert [turn.is_stale for turn in load_cassette(file).turns] == [True, True, False, False]
    assert accepted.count(b"\r\n") == accepted.count(b"\n") * ("Windows" in layout)
    assert accepted.startswith("\ufeff".encode()) == ("Windows" in layout)
    project.run(today, "--messages-accept=all").stdout.fnmatch_lines(["there was nothing to accept"])
    assert file.read_bytes() == accepted
    project.run(today, "--messages-match=exact").assert_outcomes(passed=2)


def test_accepting_beside_vcrpy_edits_the_turns_that_were_played(project):
    file = project.recorded(asking(one="Oslo"), kind="vcrpy")
    sent = {"messages": [{"role": "user", "content": [{"text": "Rome"}]}]}
    reply = {"output": {"message": {"role": "assistant", "content": [{"text": "Hi"}]}}, "stopReason": "end_turn"}
    url = "https://bedrock-runtime.us-east-1.amazonaws.com/model/us.anthropic.claude-sonnet-5/converse"
    converse = vcrpy(entry(sent, reply, url=url)).removesuffix("version: 1\n")
    file.write_text(file.read_text().replace("interactions:\n", converse))
    today = f"{NEW_MODEL}@pytest.mark.vcr\n{asking(one='Oslo')}"
    assert project.run(today, "--messages-accept=model", "-o", "markers=vcr").ret == 0
    assert converse in file.read_text()
    assert [turn.is_stale for turn in load_cassette(file).turns] == [False, True, True]


@in_each_format
def test_the_old_reply_does_not_vouch_for_an_accepted_request(kind, project):
    file = project.recorded(asking(one="Oslo"), kind=kind)
    today = f"FIELDS['tools'] *= 2\n{asking(one='Oslo')}"
    project.run(today, "--messages-accept=all", "--messages-ignore=tool-name-duplicate").assert_outcomes(passed=1)
    checked = cli("check", file)
    assert (checked.exit_code, "rejected[tool-name-duplicate]" in checked.output) == (1, True)
    project.run(today).stdout.fnmatch_lines(["*rejected[[]tool-name-duplicate[]]*"])


@pytest.mark.parametrize("kind", ["ours", "vcrpy"])
@pytest.mark.parametrize("names", ["oslo bergen rome again", "rome again oslo bergen", "oslo rome bergen again"])
def test_missing_adds_a_new_test_to_a_shared_cassette_wherever_it_stands(names, kind, project):
    file = project.recorded(sharing(oslo="Oslo", bergen="Bergen"), "shared", kind)
    before = file.read_text()
    tests = sharing(**{name: name.replace("again", "rome").title() for name in names.split()})
    result = project.run(tests, record="missing")
    result.assert_outcomes(passed=4)
    result.stdout.no_fnmatch_line("*only replayed*")
    assert (project.prompts, prompts_in(file)) == (["Rome"], ["Bergen", "Oslo", "Rome"])
    assert not [line for line in diff(before, file) if line.startswith("-")]
    project.run(tests, "--messages-match=exact", record="missing").assert_outcomes(passed=4)
    assert project.prompts == []


def test_missing_adds_each_new_test_and_leaves_other_drift_alone(project):
    file = project.recorded(sharing(oslo="Oslo"), "shared")
    tests = "FIELDS['system'] += 'Be kind.'\n" + sharing(paris="Paris", oslo="Oslo", rome="Rome", also_oslo="Oslo")
    project.run(tests, record="missing").assert_outcomes(passed=4)
    assert (project.prompts, prompts_in(file)) == (["Paris", "Rome"], ["Oslo", "Paris", "Rome"])


@alone_and_under_xdist
@pytest.mark.parametrize(
    "prompts",
    [
        {"oslo": "Oslo, please", "rome": "Rome"},
        # It plays the other test's conversation, and leaves its own.
        {"rome": "Rome", "oslo": "Rome again"},
        {"oslo": "Oslo, please", "rome": "Rome, please"},
        # Nothing tells which of the two is the new one.
        {"rome": "Rome", "oslo": "Bergen", "new": "Paris"},
    ],
    ids=["one", "like-another", "all", "beside-a-new-one"],
)
def test_missing_never_pays_for_a_reworded_prompt(prompts, flags, project):
    file = project.recorded(sharing(oslo="Oslo", rome="Rome"), "shared")
    before = file.read_text()
    result = project.run(sharing(**prompts), *flags, record="missing")
    result.assert_outcomes(passed=len(prompts))
    result.stdout.fnmatch_lines(["*shared.yaml was only replayed, but lacks the prompt of *test_oslo; *=drifted*"])
    assert (project.prompts, file.read_text()) == ([], before)


def test_a_new_test_that_runs_without_the_others_is_told_how_to_record(project):
    file = project.recorded(sharing(oslo="Oslo"), "shared")
    both = sharing(oslo="Oslo", rome="Rome")
    result = project.run(both, "-k", "rome", record="missing")
    result.stdout.fnmatch_lines(["*shared.yaml was only replayed, but lacks the prompt of *test_rome; *=drifted*"])
    result.stdout.no_fnmatch_line("*lacks the prompt of *test_oslo*")
    project.run(both, record="drifted").stdout.fnmatch_lines(["recorded *shared.yaml*", "  for *test_rome,*"])
    assert prompts_in(file) == ["Oslo", "Rome"]


def test_a_new_number_leaves_its_key_as_it_was_written():
    old, new = ({"usage": {"input_tokens": count, "output_tokens": 4}} for count in (1, 29))
    document = Document(Path("a.yaml"), b"usage: {input_tokens: 1, output_tokens: 4}\n")
    assert edited_text(document, old, new) == "usage: {input_tokens: 29, output_tokens: 4}\n"
