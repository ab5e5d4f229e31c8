"""`messages_server`, with a service that runs in another process for the whole session."""

import pytest
from support import ROOT

SERVICE = """
import json, sys, urllib.error, urllib.request
for line in sys.stdin:
    body = {"model": "claude-sonnet-5", "max_tokens": 9, "messages": [{"role": "user", "content": line.strip()}]}
    headers = {"x-api-key": "dummy", "anthropic-version": "2023-06-01"}
    request = urllib.request.Request(sys.argv[1] + "/v1/messages", json.dumps(body).encode(), headers)
    try:
        print(json.load(urllib.request.urlopen(request))["content"][0]["text"], flush=True)
    except urllib.error.HTTPError as error:
        print("sorry:", json.load(error)["error"]["message"], flush=True)
"""
CONFTEST = """
import os, subprocess, sys, pytest

@pytest.fixture(scope="session")
def ask(messages_server):
    command = [sys.executable, "service.py", messages_server.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        def ask(question):
            print(question, file=process.stdin, flush=True)
            return process.stdout.readline().strip()
        assert "no test had a fake" in ask("Warm up")
        yield ask
"""
PASSING = """
import pytest, urllib.error, urllib.request

@pytest.mark.parametrize("number", range(6))
def test_scripted(ask, messages_api, number):
    messages_api.reply(f"Answer {number}")
    assert ask("Same") == f"Answer {number}"
    assert len(messages_api.requests) == 1

@pytest.mark.messages_cassette("hello")
def test_cassette(ask):
    assert ask("Hi") == "From the file"

@pytest.mark.parametrize("messages_drill", ["overloaded"], indirect=True)
def test_a_drill(messages_server, messages_drill):
    import agent, anthropic
    with messages_drill("get_site_weather"):
        agent.ask(anthropic.Anthropic(base_url=messages_server.url))

def test_a_health_check_needs_no_fake(messages_server):
    with pytest.raises(urllib.error.HTTPError):
        urllib.request.urlopen(messages_server.url)
"""
FAILING = """
def test_swallowed(ask, messages_api):
    messages_api.reply("Never")
    assert ask("").startswith("sorry")

def test_no_fake(ask):
    assert ask("Hi").startswith("sorry")

def test_no_fake_and_a_wrong_answer(ask):
    assert ask("Hi") == "Hello"

def test_own_failure(ask):
    assert "mine" == "another"

def test_after_them(ask, messages_api):
    messages_api.reply("Fine")
    assert ask("Hi") == "Fine"
"""


@pytest.fixture
def suite(pytester):
    pytester.makepyfile(service=SERVICE, conftest=CONFTEST, test_passing=PASSING, test_failing=FAILING)
    pytester.makepyfile(agent=(ROOT / "examples/agent.py").read_text("utf-8"))
    (pytester.mkdir("cassettes") / "hello.yaml").write_text(
        "version: 1\norigin: scripted\nturns: [response: From the file]"
    )
    return pytester


def test_one_url_reaches_each_tests_fake_and_nothing_is_swallowed(suite):
    result = suite.runpytest("-p", "no:asyncio")
    result.assert_outcomes(passed=10, failed=4)
    no_fake = "messages-replay: `messages_server` got a request while no test had a fake*"
    result.stdout.fnmatch_lines(
        [
            "*_ test_swallowed _*",
            "rejected[[]*",
            "*_ test_no_fake _*",
            no_fake,
            "*wrong_answer _*",
            no_fake,
            "E*'mine'*",
        ]
    )


@pytest.mark.slow
def test_each_xdist_worker_has_its_own_url(suite):
    suite.runpytest_subprocess("test_passing.py", "-n2", "--messages-offline").assert_outcomes(passed=9)
