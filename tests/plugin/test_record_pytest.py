"""`--messages-record`, `freeze=True` and the names of cassettes, in nested pytest runs."""

import json
import signal
import sys
import threading
from datetime import datetime
from functools import partial

import pytest
from nested import run_here
from upstreams import KEY, as_error, as_json, closed_url, message, parrot, upstream

from replay.cassette.files import load_cassette
from replay.plugin.options import portable_stem
from replay.plugin.recording_session import Claim

# A client with no SDK, which takes over a second to import.
HEAD = """
import http.client, json, os, pytest, replay

marked = pytest.mark.messages_cassette

def ask(prompt, **fields):
    request = {"model": "claude-sonnet-5", "max_tokens": 9, "messages": [{"role": "user", "content": prompt}]}
    headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"}
    connection = http.client.HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))
    connection.request("POST", "/v1/messages", json.dumps(request | fields), headers)
    with connection.getresponse() as response:
        answer = json.load(response)
    connection.close()
    return answer.get("content", [{}])[0].get("text")
"""

alone_and_under_xdist = pytest.mark.parametrize(
    "flags", [[], pytest.param(["-p", "xdist", "-n", "2"], marks=pytest.mark.slow)], ids=["alone", "xdist"]
)


class Project:
    def __init__(self, pytester, server):
        self.pytester, self.server = pytester, server
        self.runpytest = partial(run_here, pytester)
        self.folder = pytester.path / "cassettes" / "test_app"

    def write(self, source):
        (self.pytester.path / "test_app.py").write_text(HEAD + source)

    def run(self, mode="never", *flags, url=None):
        """Gives the result. `prompts` are then those that reached the upstream."""
        self.server.seen.clear()
        flags = [f"--messages-record={mode}", f"--messages-upstream={url or self.server.url}", *flags]
        return self.runpytest(*flags)

    @property
    def prompts(self):
        return sorted(json.loads(request.body)["messages"][0]["content"] for request in self.server.seen)

    def files(self):
        return {file.name: file.read_bytes() for file in self.folder.glob("*")}


@pytest.fixture
def project(pytester, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    # A test file that is written twice in one second must not be taken from a cache.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeini("[pytest]\naddopts = -p messages_replay.pytest_plugin -p no:cacheprovider")
    with upstream(parrot) as server:
        yield Project(pytester, server)


def asking(**prompts):
    return "".join(
        f"\n@marked\ndef test_{name}():\n    assert ask({prompt!r}) == {f'You said: {prompt}'!r}\n"
        for name, prompt in prompts.items()
    )


def test_never_missing_and_all(project):
    project.write(asking(one="1"))
    project.run().stdout.fnmatch_lines(["*there is no cassette at cassettes/test_app/test_one.yaml*"])
    assert project.prompts == []

    result = project.run("missing")
    result.stdout.fnmatch_lines(["*messages-replay recordings*", "recorded cassettes/test_app/test_one.yaml: 1 turn"])
    assert project.server.seen[0].headers["x-api-key"] == KEY

    unmarked = "\ndef test_scripted(messages_api):\n    messages_api.reply('ok')\n    assert ask('3') == 'ok'"
    project.write(asking(one="1", two="2") + unmarked)
    project.run("missing").assert_outcomes(passed=3)
    assert project.prompts == ["2"]

    result = project.run("all")
    result.assert_outcomes(passed=3)
    result.stdout.fnmatch_lines(["recorded *test_one.yaml: 1 turn, in place of 1", "  nothing changed but ids*"])
    assert project.prompts == ["1", "2"]

    project.run(url=closed_url()).assert_outcomes(passed=3)


def test_only_a_test_that_passes_is_adopted(project):
    names = ["asserts", "skips", "xfails", "breaks_a_rule", "tears_down", "sends_nothing", "case"]
    project.write(asking(**dict.fromkeys(names[:-1], "old")))
    project.run("missing")
    before = project.files()
    project.write("""
import unittest
pytestmark = marked

@pytest.fixture
def broken():
    yield
    raise RuntimeError

def test_asserts():
    assert ask("new") == "something else"
def test_skips():
    ask("new"), pytest.skip()
@pytest.mark.xfail
def test_xfails():
    assert not ask("new")
def test_breaks_a_rule():
    ask("new", max_tokens="many")
def test_tears_down(broken):
    ask("new")
def test_sends_nothing():
    pass
class Case(unittest.TestCase):
    def test_case(self):
        self.assertFalse(ask("new"))
""")
    result = project.run("all")
    result.assert_outcomes(passed=1, failed=4, skipped=1, xfailed=1, errors=1)
    result.stdout.fnmatch_lines(
        [
            "*nothing was recorded: no Messages request was answered",
            "cassettes/test_app/test_asserts.yaml is unchanged: its test did not pass",
            "  the traffic (1 turn) is kept in cassettes/test_app/test_asserts.unadopted-*.yaml",
        ]
    )
    after = project.files()
    assert {name: content for name, content in after.items() if "unadopted" not in name} == before
    assert sum(b"You said: new" in content for content in after.values()) == 6


def test_an_unreachable_upstream_fails_a_test_that_swallows_it(project):
    project.write("@marked\ndef test_one():\n    ask('1')")
    result = project.run("missing", url=closed_url())
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*nothing was recorded: cannot reach the upstream*"])
    assert project.files() == {}


def test_a_forgotten_key_is_one_line(project, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    project.write("""
@marked
def test_one(messages_api):
    messages_api.client.messages.create(model="claude-sonnet-5", max_tokens=9, messages=[])
""")
    result = project.run("missing")
    result.stdout.fnmatch_lines(["messages-replay: recording * needs your key in ANTHROPIC_API_KEY"])
    result.stdout.no_fnmatch_line("*TypeError*")
    assert project.prompts == []


def test_a_cassette_that_cannot_be_written_is_an_error(project):
    project.write("@marked\ndef test_one():\n    open('cassettes', 'w').close()\n    ask('1')")
    result = project.run("missing")
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["messages-replay: *test_one.yaml was not written: *cannot be written*"])


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("stop", ["raise KeyboardInterrupt", f"os.kill(os.getpid(), {int(signal.SIGTERM)})"])
def test_an_interrupted_run_keeps_the_traffic(stop, project):
    project.write(f"@marked\ndef test_one():\n    ask('1')\n    {stop}")
    project.runpytest = project.pytester.runpytest_subprocess
    result = project.run("missing")
    assert result.ret == pytest.ExitCode.INTERRUPTED
    result.stdout.fnmatch_lines(["*test_one.yaml was not written: the run was interrupted", "*is kept in*"])
    assert [name.partition("-")[0] for name in project.files()] == ["test_one.unadopted"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_the_next_run_names_what_a_killed_one_had_got(project):
    project.write("@marked\ndef test_one():\n    ask('1')\n    os.kill(os.getpid(), 9)")
    project.runpytest = project.pytester.runpytest_subprocess
    assert project.run("missing").ret == -signal.SIGKILL
    [journal] = project.folder.iterdir()
    assert load_cassette(journal).turns[0].content[0]["text"] == "You said: 1"
    project.write(asking(one="1"))
    project.runpytest = partial(run_here, project.pytester)
    project.run().stdout.fnmatch_lines([f"*there is no cassette*left its traffic beside it, in {journal.name}"])
    project.run("missing").stdout.fnmatch_lines([f"*did not finish; what it had got is in *{journal.name}"])


@alone_and_under_xdist
def test_drifted_records_only_what_no_longer_matches(flags, project):
    method = """
class TestState:
    @marked
    def test_method(self, tmp_path):
        assert not hasattr(self, "ran") and not list(tmp_path.iterdir())
        self.ran = (tmp_path / "ran").touch()
        ask({!r})
"""
    project.write(asking(same="s", reworded="r", longer="l", ignored="i", broken="b", faulty="f") + method.format("m"))
    project.run("missing")
    before = project.files()
    project.write(
        asking(same="s", reworded="r2")
        + method.format("m2")
        + """
@marked
def test_longer():
    ask("l"), ask("l2")
@marked(ignore_drift="messages.0")
def test_ignored():
    ask("i2")
@marked
def test_broken():
    ask("b2"), ask("b2", max_tokens="many")
@marked
def test_faulty(messages_api):
    messages_api.fault(replay.overloaded(), turn=1)
    ask("f2"), ask("f2")
"""
    )
    result = project.run("drifted", *flags)
    result.assert_outcomes(passed=6, failed=1)
    assert project.prompts == ["l", "l2", "m2", "r2"]
    changed = {name for name, content in project.files().items() if content != before.get(name)}
    assert changed == {"test_reworded.yaml", "test_longer.yaml", "TestState.test_method.yaml"}
    result.stdout.fnmatch_lines(
        [
            "*test_faulty.yaml was only replayed: it has scripted faults or replies",
            "recorded *test_reworded.yaml: 1 turn, in place of 1",
            "  turn 1, request.messages.0.content",
            '    - "r"',
            '    + "r2"',
        ]
    )


@alone_and_under_xdist
def test_a_shared_cassette_is_recorded_once(flags, project):
    source = """
@marked("shared")
@pytest.mark.parametrize("number", range(6))
def test_shared(number):
    assert ask({0!r}) == "You said: " + {0!r}

@marked
@pytest.mark.parametrize("prompt", ["a/b", "a b", "A B"])
def test_own(prompt):
    assert ask(prompt) == "You said: " + prompt
"""
    own = ["A B", "a b", "a/b"]
    for mode, prompt, expected in [("missing", "1", own), ("all", "2", own), ("drifted", "3", [])]:
        project.write(source.format(prompt))
        project.run(mode, *flags).assert_outcomes(passed=9)
        assert project.prompts == [prompt, *expected]
    assert len({name.lower() for name in project.files()}) == 3


def test_a_claim_waits_for_the_one_before(tmp_path):
    first, seen = Claim(tmp_path, tmp_path / "a.yaml"), []

    def second():
        claim = Claim(tmp_path, tmp_path / "sub" / ".." / "a.yaml")
        seen.append(claim.recorded)
        claim.release()

    thread = threading.Thread(target=second)
    thread.start()
    thread.join(0.5)
    Claim(tmp_path, tmp_path / "other.yaml").release()
    first.release(["key"])
    thread.join()
    assert seen == [{"key"}]


def test_what_all_leaves_alone(project):
    project.write(asking(faulty="f") + "@marked('shared')\ndef test_shared():\n    ask('s')")
    project.run("missing")
    (project.folder / "test_scripted.yaml").write_text("version: 1\norigin: scripted\nturns: [{response: ok}]")
    before = project.files()
    project.write("""
@marked
def test_scripted():
    assert ask("1") == "ok"
@marked("parallel-site-check", ignore=["turns-unplayed", "reply-impossible"])
def test_bundled():
    assert ask("2") == "I'll check all three."
@marked("shared", expect="request-drift")
def test_expects():
    ask("3")
@marked
def test_faulty(messages_api):
    messages_api.fault(replay.overloaded(), turn=1)
    assert [ask("f"), ask("f")] == [None, "You said: f"]
""")
    result = project.run("all")
    result.assert_outcomes(passed=4)
    result.stdout.fnmatch_lines(
        [
            "cassettes/shared.yaml was only replayed: its test expects a finding",
            "*test_faulty.yaml was only replayed: its test scripts faults or replies",
            "*test_scripted.yaml was only replayed: it is scripted",
            "parallel-site-check was only replayed: it is a bundled cassette",
        ]
    )
    assert (project.prompts, project.files()) == ([], before)


@pytest.mark.slow
def test_sdk_clients_of_every_kind_are_recorded(project):
    # In this process the other server would count as a fake, to which a client may go.
    project.runpytest = project.pytester.runpytest_subprocess
    with upstream(as_json(message("elsewhere"))) as other:
        project.write(f"""
import anthropic, asyncio
early = anthropic.Anthropic(base_url={other.url!r})

@marked
def test_clients(messages_api):
    def request(prompt):
        return dict(model="claude-sonnet-5", max_tokens=9, messages=[dict(role="user", content=prompt)])
    answers = [early.messages.create(**request("1")), anthropic.Anthropic().messages.create(**request("2"))]
    with messages_api.client.messages.stream(**request("3")) as stream:
        answers.append(stream.get_final_message())
    answers.append(asyncio.run(messages_api.async_client.messages.create(**request("4"))))
    assert [answer.content[0].text[-1] for answer in answers] == list("1234")
""")
        project.run("missing").assert_outcomes(passed=1)
    assert (project.prompts, other.seen) == (list("1234"), [])
    assert all(KEY in str(request.headers) for request in project.server.seen)
    assert KEY.encode() not in project.files()["test_clients.yaml"]


def test_freeze_records_and_replays_at_one_moment(project):
    project.write("""
import datetime, time

@pytest.fixture(scope="module")
def outlives():
    return datetime.datetime.now()

@pytest.fixture
def prompt(outlives):
    return datetime.datetime.now(datetime.timezone.utc).isoformat()

@marked(freeze=True, levels={"request-drift": "harmful"})
def test_dated(prompt, outlives, messages_api):
    ask(prompt)
    assert outlives.year > 2001
    assert time.time() == datetime.datetime.fromisoformat(prompt).timestamp()
    assert messages_api._fake.exchanges[0].time == time.time()

def test_after():
    assert datetime.date.today().year > 2001
""")
    project.run("missing").assert_outcomes(passed=2)
    file, moment = project.folder / "test_dated.yaml", project.prompts[0]
    assert load_cassette(file).recorded_at == datetime.fromisoformat(moment).timestamp()
    file.write_text(file.read_text().replace(moment[:19], "2001-02-03T04:05:06"))
    result = project.run("never", "--durations=0", "-vv")
    result.assert_outcomes(passed=2)
    # pytest's own clock is not frozen, or a phase would have lasted decades.
    result.stdout.no_re_match_line(r"-?\d{6,}\.\d+s ")


def test_the_sdk_works_under_freeze(project):
    project.write("""
import asyncio, datetime
REQUEST = dict(model="claude-sonnet-5", max_tokens=9, messages=[dict(role="user", content="Hi")])

@marked("retried", freeze=True)
async def test_retry(messages_api):
    answer = await messages_api.async_client.messages.create(**REQUEST)
    assert answer.container.expires_at > datetime.datetime.now(datetime.timezone.utc)
    assert [request.status for request in messages_api.requests] == [529, 200]

@marked("retried", freeze=True)
async def test_timeout(messages_api):
    import anthropic
    with pytest.raises(asyncio.TimeoutError):
        await asyncio.wait_for(asyncio.Event().wait(), 0.01)
    with pytest.raises(anthropic.OverloadedError):
        await anthropic.AsyncAnthropic(max_retries=0).messages.create(**REQUEST)
    messages_api.fault(replay.delay(3000), turn=2)
    with pytest.raises(anthropic.APITimeoutError):
        await anthropic.AsyncAnthropic(max_retries=0, timeout=0.2).messages.create(**REQUEST)

@marked("parallel-site-check", freeze=True)
def test_scripted():
    pass
""")
    reply = message("Hi", container={"id": "container_1", "expires_at": "2999-01-01T00:00:00Z"})
    flags = ["-p", "asyncio", "--asyncio-mode=auto", "-o", "asyncio_default_fixture_loop_scope=function"]
    with upstream(as_error(529, retry_after_ms="1"), as_json(reply)) as server:
        project.run("missing", *flags, "-k", "retry", url=server.url).assert_outcomes(passed=1)
    result = project.run("never", *flags)
    result.assert_outcomes(passed=2, errors=1)
    result.stdout.fnmatch_lines(["*`freeze=True` needs a cassette with `recorded_at`*"])


@pytest.mark.slow
def test_beside_pytest_recording_and_pytest_replay(project, monkeypatch):
    pytest.importorskip("pytest_recording"), pytest.importorskip("pytest_replay")
    monkeypatch.delenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    project.runpytest = project.pytester.runpytest_subprocess
    project.pytester.makeini("[pytest]\nasyncio_default_fixture_loop_scope = function")
    theirs = f"""
@pytest.mark.vcr
def test_theirs(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", {project.server.url!r})
    assert ask("vcr") == "You said: vcr"
"""
    project.write(asking(ours="1") + theirs)
    project.run("missing", "--record-mode=once", "--replay-record-dir=order").assert_outcomes(passed=2)
    assert project.prompts == ["1", "vcr"]
    assert project.files()["test_theirs.yaml"].startswith(b"interactions:")

    project.write(asking(ours="2") + theirs)
    result = project.run("drifted", f"--replay={next((project.pytester.path / 'order').iterdir())}")
    result.assert_outcomes(passed=2)
    result.stdout.no_fnmatch_line("*unused cassettes*")
    assert project.prompts == ["2"]


def test_names_that_differ_in_case_alone_get_their_own_files(project):
    in_class = "\nclass {}:\n    @marked\n    def test_it(self):\n        ask('x')\n"
    project.write(asking(get="1", GET="2", Get="3", Alone="4") + in_class.format("TestA") + in_class.format("Testa"))
    project.run("missing", "-k", "Alone or TestA").assert_outcomes(passed=3)
    project.run("missing").assert_outcomes(passed=6)
    assert project.prompts == list("123")
    assert len({name.lower() for name in project.files()}) == 6
    assert project.files().keys() >= {"test_get.yaml", "test_Alone.yaml"}


def test_stems_are_portable_and_distinct():
    names = ["t[a/b]", "t[a\\b]", "t[a:b]", "t[A:B]", "t[..]", "t.", "日本", "中国", "t[\ud800]"]
    names += ["con", "NUL.test_x", "com1", "Aux", "t" * 300, "t" * 301]
    stems = [portable_stem(name) for name in names]
    assert len({stem.lower() for stem in stems}) == len(names)
    for stem in stems:
        assert stem.isascii() and stem[0].isalnum() and len(stem) < 120
        assert not set(stem) & set('<>:"/\\|?* ')
        assert stem.partition(".")[0].lower() not in ("con", "nul", "com1", "aux")
    assert portable_stem("TestSite.test_console") == "TestSite.test_console"
