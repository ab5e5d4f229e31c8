"""The commands and the pytest plugin, on a cloud's traffic."""

import base64
import json
import sys

import pytest
from cloud_clients import ACCESS_KEY, ACCOUNT, BEDROCK_MODEL, PROFILE, PROJECT, SECRET_KEY, invocation
from recordings import ORPHAN, entry, message, vcrpy, write
from stand_in import real_host
from support import cli

import replay
from replay.fake.core import Fake
from replay.fake.responder import Bystander
from replay.protocol.dialects import event_stream
from replay.protocol.events import events_of
from replay.protocol.traffic import Answer
from replay.rules.rulebook import Rulebook
from replay.settings import Settings
from replay.transport.environment import program_variables

BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model"
VERTEX = f"https://aiplatform.googleapis.com/v1/projects/{PROJECT}/locations/global/publishers/anthropic/models"


def streamed(*messages, model=BEDROCK_MODEL, answer="Hi there"):
    frames = b"".join(map(event_stream.encode, events_of(Answer(message(answer)))))
    url = f"{BEDROCK}/{model.replace(':', '%3A').replace('/', '%2F')}/invoke-with-response-stream"
    return entry(invocation(*messages)["body"], frames, url=url)


def test_check_finds_the_bug_in_a_request_that_bedrock_refused(tmp_path):
    refusal = {"message": "unexpected `tool_use_id` found in `tool_result` blocks"}
    refused = entry(
        invocation(*ORPHAN["messages"])["body"],
        refusal,
        url=f"{BEDROCK}/{BEDROCK_MODEL}/invoke",
        status=400,
        response_headers={"x-amzn-ErrorType": "ValidationException:http://internal.amazon.com/"},
    )
    result = cli("check", write(tmp_path / "a.yaml", vcrpy(streamed(), refused)))
    assert result.exit_code == 1
    assert "rejected[tool-result-orphan]" in result.output
    assert "checked 2 requests" in result.output


def test_cost_prices_a_bedrock_stream_as_the_same_usage_on_the_api(tmp_path):
    def total(name, recorded):
        lines = cli("cost", write(tmp_path / name, vcrpy(recorded))).output.splitlines()
        return next(line for line in lines if line.startswith("total"))

    assert total("bedrock.yaml", streamed()) == total("api.yaml", entry())
    assert "$" in total("api.yaml", entry())


def test_convert_keeps_the_account_and_the_project_out(tmp_path):
    on_vertex = json.loads(invocation(f"Is {PROJECT} up?", anthropic_version="vertex-2023-10-16")["body"])
    entries = streamed(model=PROFILE, answer=f"Account {ACCOUNT}."), entry(on_vertex, url=f"{VERTEX}/m:rawPredict")
    assert cli("convert", write(tmp_path / "a.yaml", vcrpy(*entries)), tmp_path / "b.yaml").exit_code == 0
    converted = (tmp_path / "b.yaml").read_text()
    assert ACCOUNT not in converted and PROJECT not in converted
    assert "Account <scrubbed>." in converted and "Is <scrubbed> up?" in converted


def test_convert_unwraps_a_count_of_tokens(tmp_path):
    wrapped = {"input": {"invokeModel": {"body": base64.b64encode(invocation()["body"].encode()).decode()}}}
    counted = entry(wrapped, {"inputTokens": 4711}, url=f"{BEDROCK}/{BEDROCK_MODEL}/count-tokens")
    cli("convert", write(tmp_path / "a.yaml", vcrpy(counted)), tmp_path / "b.yaml")
    with replay.MessagesAPI(tmp_path / "b.yaml") as api:
        request = {"model": BEDROCK_MODEL, "messages": [{"role": "user", "content": "Hello"}]}
        assert api.client.messages.count_tokens(**request).input_tokens == 4711


@pytest.mark.parametrize(
    ("upstream", "clouds"),
    [
        (None, set()),
        ("https://api.anthropic.com", set()),
        ("https://bedrock-runtime.eu-west-1.amazonaws.com", {"BEDROCK"}),
        ("https://aiplatform.eu.rep.googleapis.com/v1", {"VERTEX"}),
        ("https://llm.test", {"BEDROCK", "VERTEX", "FOUNDRY"}),
    ],
)
def test_a_recorded_program_is_pointed_at_the_recorder_for_the_upstreams_cloud(upstream, clouds):
    variables = program_variables("http://127.0.0.1:1", Fake(Bystander("run"), Rulebook(Settings(upstream=upstream))))
    assert {c for c in ("BEDROCK", "VERTEX", "FOUNDRY") if f"ANTHROPIC_{c}_BASE_URL" in variables} == clouds
    assert "AWS_SECRET_ACCESS_KEY" not in variables


@pytest.fixture
def host(monkeypatch, in_tmp_path):
    with real_host(monkeypatch, in_tmp_path) as server:
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
        yield server


BOTO3_LOOP = f"""
import json, os, boto3

client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=os.environ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"])
request = {{"anthropic_version": "bedrock-2023-05-31", "max_tokens": 99}}
request["tools"] = [{{"name": "lookup", "input_schema": {{"type": "object"}}}}]
request["messages"] = [{{"role": "user", "content": "Look it up."}}]
while True:
    answer = json.load(client.invoke_model(modelId={PROFILE!r}, body=json.dumps(request))["body"])
    calls = [block for block in answer["content"] if block["type"] == "tool_use"][:1]
    if not calls:
        break
    results = [{{"type": "tool_result", "tool_use_id": call["id"], "content": "fine"}} for call in calls]
    request["messages"].append({{"role": "assistant", "content": answer["content"]}})
    request["messages"].append({{"role": "user", "content": results}})
"""


def test_drill_finds_the_bug_in_a_boto3_loop(host):
    scenarios = ["--scenario", "one-call", "--scenario", "parallel-calls"]
    result = cli("drill", "--tool", "lookup", *scenarios, "--", sys.executable, "-c", BOTO3_LOOP)
    card = [line.split() for line in result.output.splitlines()[:2]]
    assert card == [["one-call", "passed"], ["parallel-calls", "FAILED", "tool-result-missing"]]
    assert host.seen == []


@pytest.mark.slow
def test_record_and_run_a_boto3_loop(host, tmp_path):
    with replay.MessagesAPI() as cloud:
        cloud.reply(replay.call("lookup")).reply("Found.")
        assert cli("record", "a.yaml", "--upstream", cloud.url, "--", sys.executable, "-c", BOTO3_LOOP).exit_code == 0
    assert ACCOUNT not in (tmp_path / "a.yaml").read_text()
    assert "passed: 2 requests" in cli("run", "a.yaml", "--", sys.executable, "-c", BOTO3_LOOP).output
    assert host.seen == []


@pytest.mark.slow
def test_pytest_records_clients_that_name_another_host(host, pytester):
    pytester.makepyfile(f"""
import anthropic, boto3, json, pytest

@pytest.mark.messages_cassette
def test_both():
    client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url={host.url!r})
    assert b"One" in client.invoke_model(**{invocation()!r})["body"].read()
    client = anthropic.AnthropicVertex(region="global", project_id="p", access_token="dummy", base_url={host.url!r})
    request = dict(model="claude-sonnet-5", max_tokens=9, messages=[dict(role="user", content="And?")])
    assert client.messages.create(**request).content[0].text == "Two"
""")
    with replay.MessagesAPI() as cloud:
        cloud.reply("One").reply("Two")
        pytester.runpytest_subprocess("--messages-record=all", f"--messages-upstream={cloud.url}").assert_outcomes(
            passed=1
        )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)
    assert host.seen == []
