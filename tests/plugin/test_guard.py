"""No request for Claude escapes from a run that uses the fake, or from any run under `offline`."""

import multiprocessing

import pytest
from recordings import cassette, entry, message, vcrpy, write

JSON = {"content-type": "application/json"}
OFFLINE = "offline = true"
ESCAPED = "harmful[[]request-escaped[]]: `POST 127.0.0.1:*/v1/messages` would have reached the real API"
LATE_MARKERS = {
    "hook": """
        def pytest_collection_modifyitems(items):
            for item in items:
                item.add_marker("messages_cassette")
    """,
    "fixture": """
        import pytest
        @pytest.fixture(autouse=True)
        def mark(request):
            request.applymarker(pytest.mark.messages_cassette)
    """,
}
CHILD = """
import json, subprocess, sys

def ask_in_a_child():
    program = (
        "import os, sys, urllib.request as u; "
        "u.urlopen(u.Request(os.environ['ANTHROPIC_BASE_URL'] + '/v1/messages', sys.argv[1].encode(), "
        "{'anthropic-version': '2023-06-01', 'x-api-key': 'dummy'}))"
    )
    return subprocess.run([sys.executable, "-S", "-c", program, json.dumps(REQUEST)]).returncode
"""


@pytest.mark.parametrize("source", LATE_MARKERS)
def test_a_marker_that_is_added_late_counts(source, run_beside_host, host, pytester):
    write(pytester.path / "cassettes/test_app/test_it.yaml", cassette({"response": "faked"}))
    run_beside_host("def test_it(): assert ask() == 'faked'", conftest=LATE_MARKERS[source]).assert_outcomes(passed=1)
    assert host.seen == []


@pytest.mark.parametrize("scope", ["class", "module", "session"])
@pytest.mark.parametrize("steps", ["ask_and_hide_errors(); yield", "yield; ask_and_hide_errors()", "yield ask()"])
def test_a_fixture_that_outlives_the_fake_is_refused_and_told_what_to_do(scope, steps, run_beside_host, host):
    result = run_beside_host(f"""
@pytest.fixture(scope="{scope}")
def shared(): {steps}

def test_it(messages_api, shared): pass
""")
    assert result.parseoutcomes()["errors"] == 1
    result.stdout.fnmatch_lines([ESCAPED, "*make it function-scoped*"])
    assert host.seen == []


def test_such_a_fixture_may_use_a_fake_of_its_own(run_beside_host):
    run_beside_host("""
import messages_replay

@pytest.fixture(scope="module")
def shared():
    with messages_replay.MessagesAPI() as api:
        api.reply("one").reply("two")
        clients = api.client, anthropic.Anthropic(api_key="dummy", base_url=api.url)
        return [client.messages.create(**REQUEST).content[0].text for client in clients]

def test_it(messages_api, shared): assert shared == ["one", "two"]
""").assert_outcomes(passed=1)


@pytest.mark.parametrize(("settings", "flags"), [(OFFLINE, []), ("", ["--messages-offline"])])
def test_offline_guards_every_test_but_a_live_one(settings, flags, run_beside_host, host):
    tests = """
import httpx2, requests

def test_hidden_wrong(): ask_and_hide_errors()
def test_raised_wrong(): ask()
def test_skipping_wrong(): ask_and_hide_errors(); pytest.skip("the API is down")
def test_plain_http_wrong(): requests.post(REAL_HOST + "/v1/messages", headers={"anthropic-version": "2023-06-01"})
def test_bedrock_wrong():
    anthropic.AnthropicBedrock(aws_region="us-east-1", base_url=REAL_HOST).messages.create(**REQUEST)

def test_faked(messages_api):
    messages_api.reply("faked")
    assert ask() == "faked"

def test_other_traffic(): assert requests.get(REAL_HOST + "/weather").ok

def test_own_mock():
    client = httpx2.Client(transport=httpx2.MockTransport(lambda request: httpx2.Response(204)))
    assert client.post(REAL_HOST + "/v1/messages", headers={"anthropic-version": "2023-06-01"}).status_code == 204

@pytest.mark.messages_live
def test_live(): assert ask() == "escaped"
"""
    result = run_beside_host(tests, "-rf", *flags, settings=settings)
    result.assert_outcomes(passed=4, failed=5)
    assert all("wrong" in line for line in result.outlines if line.startswith("FAILED "))
    assert sum(line.startswith("harmful[request-escaped]") for line in result.outlines) == 5
    assert [request.target for request in host.seen] == ["/weather", "/v1/messages"]


def test_a_live_test_is_let_off_its_modules_cassette(run_beside_host):
    tests = "pytestmark = pytest.mark.messages_cassette\n@pytest.mark.messages_live\n"
    run_beside_host(f"{tests}def test_it(): assert ask() == 'escaped'", settings=OFFLINE).assert_outcomes(passed=1)


@pytest.mark.parametrize("place", ["module", "conftest"])
def test_offline_guards_imports(place, run_beside_host, host):
    sending = "from app import *\nask_and_hide_errors()\n"
    files = {"conftest": sending} if place == "conftest" else {}
    result = run_beside_host(f"{'' if files else sending}def test_it(): pass", settings=OFFLINE, **files)
    assert result.ret != 0
    result.stdout.fnmatch_lines([ESCAPED, "*help: send it from a test, or use the `client` of*"])
    assert "messages_live" not in result.stdout.str()
    assert host.seen == []


def test_offline_guards_the_teardown_after_an_interruption(run_beside_host, host):
    tests = """
@pytest.fixture(scope="session")
def shared(): yield; ask_and_hide_errors()
def test_it(shared): pytest.exit("enough", returncode=0)
"""
    result = run_beside_host(tests, settings=OFFLINE)
    assert (result.ret, host.seen) == (1, [])
    result.stdout.fnmatch_lines([ESCAPED])


def test_offline_guards_a_child_process(run_beside_host, host, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", host.url)
    tests = """
import messages_replay

def test_guarded(): ask_in_a_child()

def test_with_a_fake_of_its_own(monkeypatch):
    with messages_replay.MessagesAPI() as api:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", api.reply("faked").url)
        assert ask_in_a_child() == 0

@pytest.mark.messages_live
def test_live(): assert ask_in_a_child() == 0
"""
    result = run_beside_host(CHILD + tests, settings=OFFLINE)
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*test_guarded*", ESCAPED])
    assert len(host.seen) == 1


@pytest.mark.slow
def test_a_live_test_reaches_the_api_from_an_xdist_worker(run_beside_host, host, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", host.url)
    tests = "def test_guarded(): ask_in_a_child()\n@pytest.mark.messages_live\ndef test_live(): ask_in_a_child()"
    result = run_beside_host(CHILD + tests, "-n1", settings=OFFLINE, plugins=["xdist.plugin"])
    result.assert_outcomes(passed=1, failed=1)
    assert len(host.seen) == 1


def test_offline_leaves_vcrpy_to_play_and_to_record(run_beside_host, host, pytester):
    played = entry(response=message("played"), url=f"{host.url}/v1/messages", response_headers=JSON)
    write(pytester.path / "cassettes/test_app/test_plays.yaml", vcrpy(played))
    tests = """
pytestmark = pytest.mark.vcr
def test_plays(): assert ask() == "played"
def test_records():
    import asyncio, requests
    assert ask() == "escaped"
    client = anthropic.AsyncAnthropic(api_key="dummy", base_url=REAL_HOST)
    assert asyncio.run(client.messages.create(**REQUEST)).content[0].text == "escaped"
    assert requests.post(REAL_HOST + "/v1/messages", headers={"anthropic-version": "2023-06-01"}).ok
"""
    result = run_beside_host(tests, "--record-mode=once", settings=OFFLINE, plugins=["pytest_recording.plugin"])
    result.assert_outcomes(passed=2)
    assert len(host.seen) == 3


def test_offline_sees_through_a_host_that_vcrpy_ignores(run_beside_host, host):
    tests = """
import requests
pytestmark = pytest.mark.vcr(ignore_localhost=True)
def test_sdk(): ask_and_hide_errors()
def test_requests(): requests.post(REAL_HOST + "/v1/messages", headers={"anthropic-version": "2023-06-01"})
"""
    run_beside_host(tests, settings=OFFLINE, plugins=["pytest_recording.plugin"]).assert_outcomes(failed=2)
    assert host.seen == []


def test_a_request_is_refused_even_where_the_rule_is_off(run_beside_host, host):
    tests = "def test_it(): assert ask_and_hide_errors() == 'sorry'"
    run_beside_host(tests, "--messages-ignore=request-escaped", settings=OFFLINE).assert_outcomes(passed=1)
    assert host.seen == []


def test_settings_that_cannot_be_read_stop_an_offline_run(run_beside_host, host):
    result = run_beside_host("def test_it(): ask()", settings="offline = 'yes'")
    assert (result.ret, host.seen) == (pytest.ExitCode.USAGE_ERROR, [])
    result.stderr.fnmatch_lines(["*pyproject.toml:3*`offline` must be true or false"])


POOLED = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

@cache
def run_in_pool(kind):
    if kind == "executor":
        executor = ProcessPoolExecutor(1, multiprocessing.get_context("{method}"))
        return lambda function: executor.submit(function).result(60)
    return multiprocessing.get_context("{method}").Pool(1).apply

each_pool = pytest.mark.parametrize("kind", ["executor", "pool"])

@each_pool
def test_starts_the_pool(kind): assert run_in_pool(kind)(int) == 0

@each_pool
@pytest.mark.parametrize("words", ["one", "two"])
def test_faked(messages_api, kind, words):
    messages_api.reply(words)
    assert run_in_pool(kind)(ask) == words

@each_pool
def test_hidden_wrong(messages_api, kind): assert run_in_pool(kind)(ask_and_hide_errors) == "sorry"

@each_pool
def test_plain_wrong(kind): assert run_in_pool(kind)(ask_and_hide_errors) == "sorry"

@each_pool
@pytest.mark.messages_live
def test_live(kind):
    assert run_in_pool(kind)(ask) == "escaped"
    assert run_in_pool(kind)(partial(os.getenv, "ANTHROPIC_BASE_URL")) is None

def test_threads(messages_api):
    messages_api.reply("faked")
    with multiprocessing.pool.ThreadPool(1) as pool:
        assert pool.apply(func=ask) == "faked"
"""


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_a_pool_that_is_older_than_the_test_reaches_its_fake(method, run_beside_host, host, pytester):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip("this system does not fork")
    run_beside_host("")
    pytester.makepyfile(test_app=f"from app import *\n{POOLED.format(method=method)}")
    result = pytester.runpytest_subprocess(timeout=120)
    result.assert_outcomes(passed=9, failed=4)
    result.stdout.fnmatch_lines(["*no-matching-turn*"])
    assert len(host.seen) == 2


def test_a_skip_does_not_hide_a_refusal(run_beside_host):
    result = run_beside_host("def test_it(messages_api): ask_and_hide_errors(); pytest.skip('the API is down')")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*no-matching-turn*"])
