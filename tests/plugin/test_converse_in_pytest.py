"""Converse under the fixture, the marker and the guard, and beside vcrpy."""

import json

import pytest
import yaml
from cloud_clients import BEDROCK_MODEL, PROFILE
from converse_client import answered, result, turn
from recordings import cassette, entry, vcrpy, write
from support import cli

import replay

RECORDING = "pytest_recording.plugin"
NOVA = "us.amazon.nova-pro-v1"
HELLO = {"messages": [turn("user", "Hi")]}
APP = f"""
import boto3

def converse(model={BEDROCK_MODEL!r}, request={HELLO!r}):
    client = boto3.Session("dummy", "dummy", region_name="us-east-1").client("bedrock-runtime", endpoint_url=REAL_HOST)
    response = client.converse(modelId=model, **request)
    return response["output"]["message"]["content"][0]["text"] if "output" in response else "escaped"
"""


def recorded(host, text, model=BEDROCK_MODEL, request=HELLO):
    usage = {"inputTokens": 9, "outputTokens": 3, "totalTokens": 12}
    response = {"output": {"message": turn("assistant", text)}, "stopReason": "end_turn", "usage": usage}
    return entry(request, response, url=f"{host.url}/model/{model}/converse")


def test_the_fixture_takes_claude_the_guard_stops_it_elsewhere_and_other_vendors_pass(run_beside_host, host):
    tests = f"""{APP}
@pytest.mark.parametrize("model", [{BEDROCK_MODEL!r}, {PROFILE!r}])
def test_faked(messages_api, model):
    messages_api.reply("faked")
    assert converse(model) == "faked"

def test_other_vendor(messages_api): assert converse({NOVA!r}) == "escaped"
def test_guarded(): converse()
"""
    outcome = run_beside_host(tests, settings="offline = true")
    outcome.assert_outcomes(passed=3, failed=1)
    outcome.stdout.fnmatch_lines(["*request-escaped*/converse*"])
    assert [request.target for request in host.seen] == [f"/model/{NOVA}/converse"]


def test_one_vcrpy_file_serves_claude_and_another_vendor(run_beside_host, host, pytester):
    entries = recorded(host, "Nova", NOVA), recorded(host, "Claude")
    write(pytester.path / "cassettes/test_app/test_it.yaml", vcrpy(*entries))
    tests = f"""{APP}
@pytest.mark.vcr
@pytest.mark.messages_cassette
def test_it(messages_api, vcr):
    assert [converse({NOVA!r}), converse()] == ["Nova", "Claude"]
    assert len(messages_api.requests) == 1 and vcr.all_played
"""
    run_beside_host(tests, plugins=[RECORDING]).assert_outcomes(passed=1)
    assert host.seen == []


def test_what_stays_on_vcrpy_is_played_as_it_is_and_judged(run_beside_host, host, pytester):
    refused = entry(HELLO, {"message": "No."}, url=f"{host.url}/model/{BEDROCK_MODEL}/converse", status=400)
    files = {
        "spare": [recorded(host, "One"), recorded(host, "Two")],
        "refused": [refused],
        "broken": [recorded(host, "A")],
    }
    for name, entries in files.items():
        write(pytester.path / f"cassettes/test_app/test_{name}.yaml", vcrpy(*entries))
    tests = f"""{APP}
pytestmark = [pytest.mark.vcr, pytest.mark.messages_cassette]

def test_spare(): assert converse() == "One"
def test_broken(): converse(request={answered(result("b"))!r})
def test_refused():
    with pytest.raises(Exception, match="No."):
        converse(request={answered(result("b"))!r})
"""
    outcome = run_beside_host(tests, plugins=[RECORDING])
    outcome.assert_outcomes(passed=2, failed=1)
    outcome.stdout.fnmatch_lines(["*_ test_broken _*", "rejected[[]tool-result-orphan[]]: Expected toolResult*"])


def test_converse_stays_on_vcrpy_beside_a_cassette_of_messages_unless_vcrpy_lacks_it(run_beside_host, host, pytester):
    write(pytester.path / "cassettes/test_app/kept.yaml", vcrpy(recorded(host, "from vcrpy")))
    write(pytester.path / "cassettes/test_app/other.yaml", vcrpy(recorded(host, "Nova", NOVA)))
    for name in "test_kept", "test_taken":
        write(pytester.path / f"cassettes/test_app/{name}.yaml", cassette({"response": "faked"}))
    tests = f"""{APP}
pytestmark = pytest.mark.messages_cassette

@pytest.mark.vcr("kept.yaml")
@pytest.mark.default_cassette("none.yaml")
def test_kept(): assert [converse(), ask()] == ["from vcrpy", "faked"]

@pytest.mark.vcr("other.yaml")
@pytest.mark.default_cassette("none.yaml")
def test_taken(): assert converse() == "faked"
"""
    run_beside_host(tests, plugins=[RECORDING]).assert_outcomes(passed=2)
    assert host.seen == []


def test_a_vcrpy_file_that_is_recorded_again_still_serves_vcrpy(run_beside_host, host, pytester):
    write(pytester.path / "cassettes/test_app/test_it.yaml", vcrpy(recorded(host, "old")))
    tests = f"{APP}\n@pytest.mark.vcr\n@pytest.mark.messages_cassette\ndef test_it(): assert converse() == 'new'"
    with replay.MessagesAPI() as cloud:
        flags = "--messages-record=all", f"--messages-upstream={cloud.reply('new').url}"
        run_beside_host(tests, *flags, plugins=[RECORDING]).assert_outcomes(passed=1)
    only_vcrpy = tests.replace("@pytest.mark.messages_cassette", "")
    run_beside_host(only_vcrpy, plugins=[RECORDING]).assert_outcomes(passed=1)
    assert host.seen == []


@pytest.mark.parametrize("state", ["open", "shut"])
def test_a_vcrpy_file_is_accepted_into_in_converses_form_and_migrates(state, run_beside_host, host, pytester):
    def sent(state, system):
        return answered(result("a", {"json": {"state": state}}), system=[{"text": system}], inferenceConfig={})

    today, old = sent(state, "Be brief."), recorded(host, "Hi", request=sent("open", "Be brief. Always be kind."))
    file = write(pytester.path / "cassettes/test_app/test_it.yaml", vcrpy(old))
    tests = f"{APP}\n@pytest.mark.messages_cassette\ndef test_it(): assert converse(request={today!r}) == 'Hi'"
    run_beside_host(tests).assert_outcomes(failed=1)
    run_beside_host(tests, "--messages-accept=all").assert_outcomes(passed=1)
    if state == "shut":
        # A changed result is written as the model reads it.
        today["messages"][2] = turn("user", result("a", {"text": '{"state": "shut"}'}))
    assert json.loads(yaml.safe_load(file.read_text())["interactions"][0]["request"]["body"]) == today
    assert cli("migrate", "--write", file).exit_code == 0
    assert "turns" in yaml.safe_load(file.read_text())
    run_beside_host(tests, settings='match = "exact"').assert_outcomes(passed=1)
    assert host.seen == []
