"""With no setting, a run that has a test which uses the fake is guarded from its first test until its process exits."""

import sys

import pytest
from recordings import entry, message, vcrpy, write

FAKED = "def test_faked(messages_api): pass\n"
PLAIN = "def test_plain(): assert ask() == 'escaped'\n"
ESCAPED = "harmful[[]request-escaped[]]: `POST 127.0.0.1:*/v1/messages` would have reached the real API"


@pytest.fixture
def far_host(host, monkeypatch):
    """For a run in this process, in which the second server would count as the test's own."""
    from replay.transport import sockets

    own_ports, port = sockets.own_ports, int(host.url.rpartition(":")[2])
    monkeypatch.setattr(sockets, "own_ports", lambda: own_ports() - {port})
    return host


@pytest.fixture
def write_project(run_beside_host, pytester, monkeypatch):
    """For a run in another process."""

    def write_tests(tests):
        run_beside_host("")
        pytester.makepyfile(test_app=f"from app import *\n{tests}")
        monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        monkeypatch.setenv("PYTEST_PLUGINS", "messages_replay.pytest_plugin")

    return write_tests


@pytest.mark.parametrize(
    "other", [FAKED, "def test_served(messages_server): pass\n", "@pytest.mark.skip\n" + FAKED], ids=range(3)
)
def test_a_forgotten_marker_is_refused_even_before_the_test_with_a_fake(other, run_beside_host, far_host):
    result = run_beside_host("def test_forgotten(): ask_and_hide_errors()\n" + other)
    assert (result.parseoutcomes()["failed"], far_host.seen) == (1, [])
    result.stdout.fnmatch_lines([ESCAPED, "*unless `offline = false`", "*help: *mark it `messages_live`*"])


@pytest.mark.filterwarnings("ignore:Unknown pytest.mark")
def test_a_misspelt_marker_is_refused_and_named_even_in_the_only_test(run_beside_host, far_host):
    result = run_beside_host("@pytest.mark.message_cassette\n" + PLAIN)
    result.stdout.fnmatch_lines([ESCAPED, "*marked `message_cassette`; did you mean `messages_cassette`?"])
    assert far_host.seen == []


@pytest.mark.parametrize(
    ("tests", "settings"),
    [(PLAIN, ""), (FAKED + PLAIN, "offline = false"), (f"{FAKED}@pytest.mark.messages_live\n{PLAIN}", "")],
    ids=["no fake", "turned off", "live"],
)
def test_what_is_left_alone(tests, settings, run_beside_host, far_host):
    assert (run_beside_host(tests, settings=settings).ret, len(far_host.seen)) == (0, 1)


def test_turning_the_guard_off_still_guards_the_wider_fixtures_of_a_faked_test(run_beside_host, far_host):
    tests = "@pytest.fixture(scope='module')\ndef shared(): ask()\ndef test_it(messages_api, shared): pass"
    run_beside_host(tests, settings="offline = false").assert_outcomes(errors=1)
    assert far_host.seen == []


def test_mocks_and_the_processs_own_servers_answer_a_plain_test(run_beside_host, far_host):
    tests = """
import asyncio, http.server, multiprocessing, subprocess, sys, threading
import aiohttp, httpx, httpx2, requests
HEADERS = {"anthropic-version": "2023-06-01"}

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_response(204)
        self.end_headers()

# It is older than the guard.
server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
OWN = f"http://localhost:{server.server_port}"

def post(): return requests.post(OWN + "/v1/messages", headers=HEADERS).status_code

@pytest.fixture(scope="module", autouse=True)
def closes_the_server(): yield; server.shutdown(); server.server_close()

def test_own_server():
    async def by_aiohttp():
        async with aiohttp.request("POST", OWN + "/v1/messages", headers=HEADERS) as response:
            return response.status
    assert post() == asyncio.run(by_aiohttp()) == httpx2.post(OWN + "/v1/messages", headers=HEADERS).status_code == 204

def test_own_server_from_children(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", OWN)
    command = [sys.executable, "-S", "-c", "import os; print(os.environ['ANTHROPIC_BASE_URL'])"]
    assert subprocess.check_output(command, text=True).strip() == OWN
    if sys.platform == "linux":
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply(post) == 204

def test_respx(respx_mock):
    respx_mock.post(REAL_HOST + "/v1/messages").respond(204)
    assert httpx.post(REAL_HOST + "/v1/messages", headers=HEADERS).status_code == 204

def test_a_mock_sees_the_token_of_the_tests_own_provider():
    def answer(request): return httpx2.Response(200, json={"id": request.headers["authorization"]})
    mocked = httpx2.Client(transport=httpx2.MockTransport(answer))
    client = anthropic.AnthropicFoundry(base_url=REAL_HOST, azure_ad_token_provider=lambda: "own", http_client=mocked)
    assert client.messages.create(**REQUEST).id == "Bearer own"
"""
    run_beside_host(FAKED + tests, plugins=["respx.plugin"]).assert_outcomes(passed=5)
    assert far_host.seen == []


def test_an_own_server_that_passes_the_request_on_is_stopped_there(run_beside_host, far_host):
    tests = """
import http.server, threading, requests

class Gateway(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        ask_and_hide_errors()
        self.send_response(204)
        self.end_headers()

def test_gateway():
    with http.server.HTTPServer(("127.0.0.1", 0), Gateway) as server:
        threading.Thread(target=server.handle_request).start()
        requests.post(f"http://127.0.0.1:{server.server_port}", headers={"anthropic-version": "2023-06-01"})
"""
    run_beside_host(FAKED + tests).assert_outcomes(passed=1, failed=1)
    assert far_host.seen == []


def test_a_test_that_stays_on_vcrpy_plays_and_records(run_beside_host, far_host, pytester):
    headers = {"content-type": "application/json"}
    played = entry(response=message("played"), url=f"{far_host.url}/v1/messages", response_headers=headers)
    write(pytester.path / "cassettes/test_app/test_plays.yaml", vcrpy(played))
    tests = f"{FAKED}@pytest.mark.vcr\ndef test_plays(): assert ask() == 'played'\n@pytest.mark.vcr\n{PLAIN}"
    run_beside_host(tests, "--record-mode=once", plugins=["pytest_recording.plugin"]).assert_outcomes(passed=3)
    assert len(far_host.seen) == 1


def test_a_child_of_a_plain_test_is_guarded(run_beside_host, far_host, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", far_host.url)
    tests = """
import subprocess, sys
def test_plain():
    program = "import os, urllib.request as u; u.urlopen(os.environ['ANTHROPIC_BASE_URL'] + '/v1/messages', b'{}')"
    subprocess.run([sys.executable, "-S", "-c", program])
"""
    run_beside_host(FAKED + tests).stdout.fnmatch_lines([ESCAPED])
    assert far_host.seen == []


LEFT_BEHIND = """
import asyncio, queue, threading
from concurrent.futures import ThreadPoolExecutor
go, answers, jobs, pool = threading.Event(), queue.Queue(), queue.Queue(), ThreadPoolExecutor(1)
def later(): go.wait(); answers.put(ask_and_hide_errors())
async def later_in_a_loop(): go.wait(); await asyncio.to_thread(later)

def test_faked(messages_api): {leaves}

{marker}
def test_next():
    go.set()
    assert answers.get(timeout=30) == "sorry"
"""
JOBS = {
    "pool job": "pool.submit(later)",
    "job that waits for the pool": "pool.submit(go.wait); pool.submit(later)",
    "event loop": "threading.Thread(target=asyncio.run, args=[later_in_a_loop()]).start()",
    "timer": "threading.Timer(0.01, later).start()",
}


@pytest.mark.parametrize("marker", ["", "@pytest.mark.messages_live"], ids=["plain", "live"])
@pytest.mark.parametrize("job", JOBS)
def test_what_a_faked_test_leaves_is_refused_and_fails_no_other(job, marker, run_beside_host, far_host):
    run_beside_host(LEFT_BEHIND.format(leaves=JOBS[job], marker=marker)).assert_outcomes(passed=2)
    assert far_host.seen == []


def test_a_job_for_a_worker_that_tests_share_is_refused_in_a_plain_test(run_beside_host, far_host):
    leaves = "threading.Thread(target=lambda: jobs.get()(), daemon=True).start(); jobs.put(later)"
    run_beside_host(LEFT_BEHIND.format(leaves=leaves, marker="")).stdout.fnmatch_lines([ESCAPED])
    assert far_host.seen == []


AFTER_THE_RUN = """
import atexit, subprocess, sys, threading, requests

def send(who):
    print(who, "got", ask_and_hide_errors())
    try:
        requests.post(REAL_HOST + "/v1/messages", headers={"anthropic-version": "2023-06-01"})
    except requests.ConnectionError:
        pass
    program = "import os, urllib.request as u; u.urlopen(os.environ['ANTHROPIC_BASE_URL'] + '/v1/messages', b'{}')"
    print(who, "ran a child:", subprocess.run([sys.executable, "-S", "-c", program]).returncode)

def test_faked(messages_api):
    # What the SDK imports on its first request cannot all be imported at exit.
    messages_api.reply("faked")
    ask()
    atexit.register(send, "the hook")

def test_plain():
    threading.Thread(target=lambda: (threading.main_thread().join(), send("the thread"))).start()
"""


@pytest.mark.parametrize("flags", [[], pytest.param(["--messages-offline"], marks=pytest.mark.slow)], ids=str)
def test_the_guard_outlasts_pytest(flags, write_project, pytester, host, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", host.url)
    write_project(AFTER_THE_RUN)
    result = pytester.runpytest_subprocess(*flags, timeout=120)
    result.stdout.fnmatch_lines(["*2 passed*", "the thread got sorry", "*child: 1", "the hook got sorry", "*child: 1"])
    assert host.seen == []


@pytest.mark.slow
def test_a_later_run_in_the_same_process_starts_afresh(write_project, pytester, host):
    write_project(FAKED + PLAIN)
    program = "import pytest, sys; sys.exit(pytest.main(['-k', 'faked']) or pytest.main(['-k', 'plain']))"
    assert (pytester.run(sys.executable, "-c", program, timeout=120).ret, len(host.seen)) == (0, 1)


@pytest.mark.slow
def test_every_xdist_worker_is_guarded(write_project, pytester, host):
    slips = "@pytest.mark.parametrize('n', range(4))\ndef test_slip(n): ask()\n"
    write_project(f"{FAKED}{slips}@pytest.mark.messages_live\n{PLAIN}")
    pytester.runpytest_subprocess("-pxdist.plugin", "-n2", timeout=240).assert_outcomes(passed=2, failed=4)
    assert len(host.seen) == 1
