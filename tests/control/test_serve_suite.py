"""`serve` with no cassette, as a process."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from control_client import ControlClient, http, rules_of, said
from support import ROOT, body, cli, echo, post, results_for, tool

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")


@contextmanager
def started(*arguments, **options):
    command = [sys.executable, "-m", "replay", "serve", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process, ControlClient(process.stdout.readline().strip())
        finally:
            process.kill()


def stopped(process):
    process.terminate()
    return process.communicate(timeout=30)[1], process.returncode


def test_the_flags_and_the_project_hold_for_every_fake_and_an_ended_fake_is_its_tests_concern(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.messages-replay]\ncassette-dir = "tapes"')
    (tmp_path / "tapes").mkdir()
    (tmp_path / "tapes/two.yaml").write_text("version: 1\norigin: scripted\nturns: [response: a, response: b]")
    with started("--budget-requests=0", "--ignore=turns-unplayed", cwd=tmp_path) as (process, server):
        fake = server.create(cassette="two")
        assert said(post(fake["url"], body())) == "a"
        assert rules_of(server.end(fake)) == ["budget-exceeded"]
        assert stopped(process) == ("", 0)


def test_a_fake_that_no_test_ended_is_judged_when_the_server_stops(tmp_path):
    environment = os.environ | {"MESSAGES_REPLAY_TOKEN": "secret"}
    with started("--findings", tmp_path / "f.json", env=environment) as (process, server):
        assert server.send("POST").status_code == 401
        fakes = [server.send("POST", headers={"authorization": "Bearer secret"}).json() for _ in range(3)]
        for url in fakes[0]["url"], fakes[1]["url"], server.url:
            post(url, body())
        http.get(server.url)
        text, status = stopped(process)
    assert status == 1 and text.count("[no-matching-turn]") == 1 and "refused 1 request for which" in text
    assert text.endswith("messages-replay: FAILED: 3 fakes that no test ended, of which 2 failed\n")
    assert rules_of(json.loads((tmp_path / "f.json").read_text())) == ["no-matching-turn"] * 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--host", "0.0.0.0"], "need `--token`"),
        (["--host", ""], "need `--token`"),
        (["--token", ""], "printable ASCII"),
        (["--token", "two words"], "printable ASCII"),
        (["--report", "page.html"], "needs a CASSETTE"),
        (["parallel-site-check", "--token", "secret"], "only when no CASSETTE"),
        (["--ignore", "zzz"], "there is no rule"),
    ],
)
def test_bad_usage_is_refused_before_anything_listens(arguments, words, monkeypatch):
    monkeypatch.setattr("replay.cli.serve_command.Server", None)
    result = cli("serve", *arguments)
    assert result.exit_code == 2 and words in result.stderr


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("jq")), reason="needs curl and jq")
def test_the_curl_example_passes():
    with started() as (process, server):
        environment = os.environ | {"MESSAGES_REPLAY_URL": server.url}
        output = subprocess.check_output(["sh", ROOT / "examples/curl.sh"], env=environment, text=True, timeout=60)
        assert output.split("\n") == ["Hello from the fake", "", "true", ""]
        assert stopped(process) == ("", 0)


@pytest.mark.slow
def test_ten_thousand_fakes_leave_no_memory_behind():
    """With -s, it prints the figures of docs/server.md."""
    tools, padding = [tool()], "x" * 10_000

    def one_test(number, *, ends=True):
        turns = [{"response": [{"name": "lookup"}]}, {"response": f"{number} {padding}"}]
        fake = http.post(f"{server.url}/_replay/fakes", json={"turns": turns}).json()
        first = post(fake["url"], body("Same", tools=tools)).json()
        last = post(fake["url"], body("Same", echo(first), results_for(first, str(number)), tools=tools))
        assert said(last) == f"{number} {padding}"
        assert not ends or http.delete(f"{server.url}/_replay/fakes/{fake['id']}").json()["passed"]

    def megabytes_after(numbers, **options):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda number: one_test(number, **options), numbers))
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process.pid)])) / 1024

    with started() as (process, server):
        early, late = megabytes_after(range(1000)), megabytes_after(range(1000, 10_000))
        kept = megabytes_after(range(1000), ends=False)
    print(f"\nMB after 1,000 fakes: {early:.0f}; after 10,000: {late:.0f}; with 1,000 more left open: {kept:.0f}")
    # Nine thousand that ended cost less than a few hundred that stay.
    assert late - early < (kept - late) / 3
