"""Every command's page is red exactly when its exit code is not 0, and is headed with the terminal's count."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from nested import run_here
from recordings import entry, vcrpy, write
from report_pages import SMALL_LOOP, read_page, select, texts
from support import body, cli, post, tool, tool_result, user

import replay
from replay.cli import main

pytestmark = pytest.mark.usefixtures("in_tmp_path")
KEY = "sk-ant-api03-" + "k3Y9" * 12
SCRIPT = """
version: 1
origin: scripted
turns:
- response: [{name: lookup, input: {}}, {name: lookup, input: {}}]
- response: [Done.]
"""
BROKEN_RULE = '''
import replay

@replay.rule("always-trips", help="none")
def always_trips(request):
    """It has a bug."""
    raise ZeroDivisionError("in the rule")
'''


def assert_agrees(status, last_line=None):
    """Gives the page. A red one must also say why."""
    page = read_page(Path("page.html"))
    verdict = select(select(page, "status")[0], "verdict")[0]
    assert ("bad" in verdict.get("class").split()) == (status != 0)
    assert last_line is None or texts(page, "facts")[0] in last_line
    failing = select(page, "finding", "rejected") + select(page, "finding", "harmful")
    assert (failing or texts(page, "detail")) if status else not failing
    return page


@pytest.mark.parametrize(
    ("command", "status", "has_count"),
    [
        ("run own.yaml -- loop.py none", 0, True),
        ("run own.yaml -- loop.py first-call-only", 1, True),
        ("run own.yaml -- -c raise", 1, True),
        ("run own.yaml -- -c pass", 1, True),
        ("run own.yaml -- -c exit(3)", 1, True),
        ("run own.yaml --accept all -- loop.py first-call-only", 1, True),
        ("run own.yaml --rules broken.py -- loop.py none", 1, False),
        ("run own.yaml --findings own.yaml/findings.json -- loop.py none", 2, False),
        ("drill --tool lookup --scenario one-call -- loop.py none", 0, True),
        ("drill --tool lookup --scenario one-call --scenario parallel-calls -- loop.py first-call-only", 1, True),
        (
            "drill --tool lookup --scenario empty-answer --baseline b --update-baseline -- loop.py first-block-only",
            0,
            True,
        ),
        ("drill --tool lookup --scenario pause -- loop.py none", 2, False),
        ("drill -- loop.py none", 2, False),
        ("drill -- -c raise", 1, False),
        ("drill -- -c pass", 2, False),
        pytest.param("drill --tool lookup --explore 3 --seed 1 -- loop.py none", 0, True, marks=pytest.mark.slow),
        pytest.param(
            "drill --tool lookup --explore 20 --seed 1 -- loop.py first-call-only", 1, True, marks=pytest.mark.slow
        ),
    ],
)
def test_run_and_drill(command, status, has_count):
    for name, text in {"own.yaml": SCRIPT, "loop.py": SMALL_LOOP, "broken.py": BROKEN_RULE}.items():
        Path(name).write_text(text)
    flags, _, program = command.partition(" -- ")
    result = CliRunner().invoke(main, [*flags.split(), "--report", "page.html", "--", sys.executable, *program.split()])
    assert result.exit_code == status, result.output
    page = assert_agrees(status, result.output if has_count else None)
    assert bool(texts(page, "facts")[0]) == has_count


def test_what_a_crashed_program_wrote_is_masked():
    crash = f"raise SystemExit('the key {KEY} was refused')"
    cli("run", "parallel-site-check", "--report", "page.html", "--", sys.executable, "-c", crash)
    assert texts(assert_agrees(1), "detail") == ["the key <scrubbed> was refused"]


@pytest.mark.parametrize(("prompt", "status"), [("Hello", 0), (user(tool_result()), 1)], ids=["passes", "fails"])
def test_serve(prompt, status):
    Path("own.yaml").write_text("version: 1\norigin: scripted\nturns:\n- response: [Good morning.]\n")
    command = [sys.executable, "-m", "replay", "serve", "own.yaml", "--report", "page.html"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            post(server.stdout.readline().strip(), body(prompt))
        finally:
            server.send_signal(signal.SIGTERM)
        last_line = server.stderr.readlines()[-1]
    assert server.returncode == status
    assert_agrees(status, last_line)


@pytest.mark.parametrize(
    ("source", "status"),
    [("parallel-site-check", 0), ("in/clean.yaml", 0), ("in/orphan.json", 1), ("in/leak.yaml", 1), ("in", 1)],
)
def test_report_has_the_verdict_and_the_findings_of_check(source, status):
    Path("in").mkdir()
    write(Path("in/clean.yaml"), vcrpy(entry()))
    write(Path("in/leak.yaml"), vcrpy(entry(body(f"My key is {KEY}"))))
    Path("in/orphan.json").write_text(json.dumps(body(user(tool_result()))))
    assert cli("report", source, "-o", "page.html").exit_code == 0
    checked = cli("check", source)
    assert checked.exit_code == status
    page = assert_agrees(status, checked.stdout.splitlines()[-1])
    findings = json.loads(cli("check", source, "--format", "json").stdout)["findings"]
    assert sorted(texts(each, "rule")[0] for each in select(page, "finding")) == sorted(f["rule"] for f in findings)
    assert KEY not in Path("page.html").read_text(encoding="utf-8")


PASSES = "import pytest\ndef test_passes(messages_api): pass\n"
LATE_FAILURE = """
import pytest

@pytest.hookimpl(wrapper=True)
def pytest_sessionfinish(session):
    yield
    session.exitstatus = 1
"""


@pytest.mark.parametrize(
    ("files", "flags", "status", "said"),
    [
        ({}, "", 0, ""),
        ({}, "-k nothing", 5, "exited with 5"),
        ({"test_b": "import missing"}, "", 2, "No module named 'missing'"),
        ({"test_b": "def test_b(): assert 1 == 2"}, "", 1, "assert 1 == 2 --> test_b.py:1"),
        ({"test_b": "def test_b(): assert 1 == 2"}, "--tb=no --no-summary", 1, "assert 1 == 2 --> test_b.py:1"),
        ({"test_b": "def test_b(absent): pass"}, "", 1, "fixture 'absent' not found"),
        ({"test_b": "import pytest\ndef test_b(): pytest.exit('no licence', 7)"}, "", 7, "no licence"),
        ({"test_b": "import pytest\n@pytest.mark.xfail(strict=True)\ndef test_b(messages_api): pass"}, "", 1, "XPASS"),
        (
            {"test_b": "import pytest\n@pytest.mark.xfail\ndef test_b(messages_api): messages_api.reply('Hi')"},
            "",
            0,
            "",
        ),
        ({"conftest": LATE_FAILURE}, "", 1, "No test failed, but pytest exited with 1"),
        pytest.param({"test_b": "import missing"}, "-p xdist -n 2", 1, "No module named", marks=pytest.mark.slow),
        pytest.param(
            {"test_b": "import os\ndef test_b(): os._exit(1)"}, "-p xdist -n 1", 1, "crashed", marks=pytest.mark.slow
        ),
    ],
)
def test_pytest(pytester, files, flags, status, said):
    pytester.makepyfile(test_a=PASSES, **files)
    pytester.chdir()
    result = run_here(pytester, "--messages-report=page.html", *flags.split())
    assert result.ret == status
    assert said in " ".join(texts(assert_agrees(status, result.stdout.str()), "detail"))


def test_a_cassette_saved_as_played_keeps_a_wait_that_lets_the_cache_expire():
    def saved(minutes):
        system = [{"type": "text", "text": "Mind the site rules. " * 500, "cache_control": {"type": "ephemeral"}}]
        with replay.MessagesAPI().reply("One.").reply("Two.") as api:
            post(api.url, body("First?", system=system, tools=[tool()]))
            api.clock.advance(minutes=minutes)
            usage = post(api.url, body("Second?", system=system, tools=[tool()])).json()["usage"]
            api.save("played.yaml", as_played=True)
        cost = json.loads(cli("cost", "played.yaml", "--format", "json").stdout)
        assert cost["requests"][1]["simulated"]["cache_read_input_tokens"] == usage["cache_read_input_tokens"]
        return usage["cache_read_input_tokens"], " at: " in Path("played.yaml").read_text()

    assert saved(minutes=6) == (0, True)
    read, has_times = saved(minutes=0)
    assert (read > 500, has_times) == (True, False)
