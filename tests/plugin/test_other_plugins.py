"""The plugin in a suite that has other recorders, mocks and network guards already."""

import json

import pytest
import yaml
from recordings import cassette, entry, message, vcrpy, write
from support import body

RECORDING = "pytest_recording.plugin"
JSON = {"content-type": "application/json"}
FAKED = vcrpy(entry(response=message("faked")))
MARKED = "@pytest.mark.messages_cassette\n"
TEST = "def test_it(): assert ask() == 'faked'"
PARAMETRIZED = '@pytest.mark.parametrize("n", ["a/b c"])\ndef test_it(n): assert ask() == "faked"'
EVERY_CLIENT = """
import asyncio, requests

def test_it(messages_api):
    messages_api.reply("one").reply("two").reply("three").reply("four")
    assert ask() == "one"
    assert anthropic.Anthropic(base_url=messages_api.url).messages.create(**REQUEST).content[0].text == "two"
    headers = {"anthropic-version": "2023-06-01", "x-api-key": "dummy"}
    for url, text in (REAL_HOST, "three"), (messages_api.url, "four"):
        assert requests.post(url + "/v1/messages", json=REQUEST, headers=headers).json()["content"][0]["text"] == text
    with pytest.raises(RuntimeError):
        requests.get(REAL_HOST + "/weather")
"""


def fixture(name, value):
    return f"@pytest.fixture\ndef {name}(): return {value}\n"


@pytest.mark.parametrize(
    ("file", "tests"),
    [
        ("cassettes/test_app/test_it.yaml", MARKED + TEST),
        ("cassettes/test_app/test_it[a-b c].yaml", MARKED + PARAMETRIZED),
        ("cassettes/test_it.yaml", MARKED + TEST),
        ("cassettes/test_it[a/b c].yaml", MARKED + PARAMETRIZED),
        ("cassettes/TestAll.test_it.yaml", f"{MARKED}class TestAll:\n  def test_it(self): assert ask() == 'faked'"),
        ("cassettes/test_app/own.yaml", f"@pytest.mark.default_cassette('own')\n{MARKED}{TEST}"),
        ("cassettes/test_app/own.yaml", f"@pytest.mark.messages_cassette('own.yaml')\n{TEST}"),
        ("cassettes/deep/own.yaml", fixture("vcr_cassette_name", "'deep/own'") + MARKED + TEST),
        ("tapes/test_it.yaml", fixture("vcr_cassette_dir", "'tapes'") + MARKED + TEST),
        ("tapes/test_it.yaml", fixture("vcr_config", {"cassette_library_dir": "tapes"}) + MARKED + TEST),
    ],
    ids=range(10),
)
def test_a_file_is_found_where_the_plugins_for_vcrpy_put_it(file, tests, run_beside_host, pytester):
    write(pytester.path / file, FAKED)
    run_beside_host(tests).assert_outcomes(passed=1)


def test_a_file_that_pytest_recording_wrote_is_played(run_beside_host, host):
    tests = PARAMETRIZED.replace("faked", "escaped")
    run_beside_host(f"@pytest.mark.vcr\n{tests}", "--record-mode=once", plugins=[RECORDING]).assert_outcomes(passed=1)
    run_beside_host(MARKED + tests, plugins=[RECORDING]).assert_outcomes(passed=1)
    assert len(host.seen) == 1


def test_a_modules_marker_asks_for_no_file_until_a_test_sends(run_beside_host, host):
    result = run_beside_host("""
pytestmark = pytest.mark.messages_cassette
def test_silent(): pass
def test_sending(): ask_and_hide_errors()
""")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*there is no cassette at cassettes/test_app/test_sending.yaml*"])
    assert host.seen == []


@pytest.mark.parametrize(("plugin", "flag"), [(RECORDING, "--block-network"), ("pytest_socket", "--disable-socket")])
def test_the_fake_answers_where_the_network_is_blocked(plugin, flag, run_beside_host, host):
    run_beside_host(EVERY_CLIENT, flag, plugins=[plugin]).assert_outcomes(passed=1)
    assert host.seen == []


def test_vcrpy_records_and_plays_the_other_provider_and_never_our_port(run_beside_host, host, pytester):
    tests = """
import requests

@pytest.mark.vcr
@pytest.mark.messages_cassette("claude")
def test_it(messages_api):
    assert ask() == "one"
    assert requests.get(REAL_HOST + "/weather").json() == {"from": "elsewhere"}
    headers = {"anthropic-version": "2023-06-01", "x-api-key": "dummy"}
    assert requests.post(messages_api.url + "/v1/messages", json=REQUEST, headers=headers).ok
"""
    write(pytester.path / "cassettes/claude.yaml", cassette({"response": "one"}, {"response": "two"}))
    for mode in ("once", "none"):
        run_beside_host(tests, f"--record-mode={mode}", plugins=[RECORDING]).assert_outcomes(passed=1)
    recorded = yaml.safe_load((pytester.path / "cassettes/test_app/test_it.yaml").read_text())
    assert [each["request"]["uri"] for each in recorded["interactions"]] == [f"{host.url}/weather"]
    assert [request.target for request in host.seen] == ["/weather"]


def test_both_markers_suit_a_test_that_never_calls_claude(run_beside_host, host, pytester):
    write(pytester.path / "cassettes/test_app/test_it.yaml", vcrpy(entry({}, "played", url=f"{host.url}/chat")))
    tests = f"import requests\n@pytest.mark.vcr\n{MARKED}def test_it(): assert requests.post(REAL_HOST + '/chat').ok"
    run_beside_host(tests, plugins=[RECORDING]).assert_outcomes(passed=1)
    assert host.seen == []


TWO_PROVIDERS = """
import requests

@pytest.mark.vcr
@pytest.mark.messages_cassette
def test_it(vcr):
    assert requests.post(REAL_HOST + "/chat").json() == {"from": "the file"}
    assert ask() == os.environ["EXPECTED"]
    assert vcr.all_played
"""


@pytest.mark.parametrize("suffix", ["yaml", "json"])
def test_one_vcrpy_file_serves_two_providers_and_is_refreshed(suffix, run_beside_host, host, pytester, monkeypatch):
    other = entry({}, {"from": "the file"}, url=f"{host.url}/chat")
    text = vcrpy(other, entry(response=message("old"), url=f"{host.url}/v1/messages"))
    text = json.dumps(yaml.safe_load(text)) if suffix == "json" else text
    file = write(pytester.path / f"cassettes/test_app/test_it.{suffix}", text)
    tests = TWO_PROVIDERS + fixture("vcr_config", {"serializer": suffix})
    refresh = ["--messages-record=all", f"--messages-upstream={host.url}"]
    for flags, expected in ([], "old"), (refresh, "escaped"), ([], "escaped"):
        monkeypatch.setenv("EXPECTED", expected)
        run_beside_host(tests, *flags, plugins=[RECORDING]).assert_outcomes(passed=1)
    only_vcrpy = tests.replace("@pytest.mark.messages_cassette", "")
    run_beside_host(only_vcrpy, plugins=[RECORDING]).assert_outcomes(passed=1)
    assert yaml.safe_load(file.read_text())["interactions"][0] == other
    assert len(host.seen) == 1


def test_vcrpy_keeps_bedrocks_converse_and_its_token_counts(run_beside_host, host, pytester):
    url = f"{host.url}/model/anthropic.claude-sonnet-5"
    played = [
        entry({}, {"inputTokens": 7}, url=f"{url}/count-tokens"),
        entry({}, {"stopReason": "x"}, url=f"{url}/converse"),
    ]
    write(pytester.path / "cassettes/test_app/converse.yaml", vcrpy(*played))
    tests = """
import boto3

@pytest.mark.vcr("converse.yaml")
def test_it(messages_api):
    client = boto3.Session(region_name="us-east-1").client("bedrock-runtime", endpoint_url=REAL_HOST)
    assert client.count_tokens(modelId="anthropic.claude-sonnet-5", input={"converse": {}})["inputTokens"] == 7
    assert client.converse(modelId="anthropic.claude-sonnet-5")["stopReason"] == "x"
"""
    run_beside_host(tests, plugins=[RECORDING]).assert_outcomes(passed=1)
    assert host.seen == []


@pytest.mark.parametrize(
    ("plugin", "name", "mocking"),
    [
        ("respx.plugin", "respx_mock", "respx_mock.get(url).respond(json='mocked')"),
        ("pytest_httpx", "httpx_mock", "httpx_mock.add_response(url=url, json='mocked')"),
    ],
    ids=["respx", "pytest-httpx"],
)
def test_a_mock_of_httpx_takes_the_rest(plugin, name, mocking, run_beside_host, host):
    tests = f"""
import httpx

def test_it(messages_api, {name}):
    messages_api.reply("one").reply("two")
    headers = {{"anthropic-version": "2023-06-01", "x-api-key": "dummy"}}
    for url, sent in (REAL_HOST + "/weather", {{}}), (REAL_HOST + "/v1/organizations/me", headers):
        {mocking}
        assert httpx.get(url, headers=sent, verify=False).json() == "mocked"
    assert ask() == "one"
    response = httpx.post(REAL_HOST + "/v1/messages", json=REQUEST, headers=headers, verify=False)
    assert response.json()["content"][0]["text"] == "two"
"""
    run_beside_host(tests, plugins=[plugin]).assert_outcomes(passed=1)
    assert host.seen == []


def test_the_fake_comes_before_a_mock_that_chooses_the_clients_transport(run_beside_host, host):
    tests = """
import httpx, respx

def test_it(messages_api):
    messages_api.reply("faked")
    with respx.mock(using="httpx"):
        response = httpx.post(REAL_HOST + "/v1/messages", json=REQUEST, headers={"anthropic-version": "2023-06-01"})
    assert response.json()["content"][0]["text"] == "faked"
"""
    run_beside_host(tests).assert_outcomes(passed=1)
    assert host.seen == []


def test_the_flag_for_match_fails_a_lost_system_prompt(run_beside_host, pytester):
    recorded = vcrpy(entry(body(system="Be brief."), message("faked")))
    write(pytester.path / "cassettes/test_app/test_it.yaml", recorded)
    run_beside_host(MARKED + TEST, "--messages-match=loose").assert_outcomes(passed=1)
    run_beside_host(MARKED + TEST, "--messages-match=structure").stdout.fnmatch_lines(["harmful[[]request-drift*"])
