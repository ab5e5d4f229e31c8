"""Each platform's own clients read what the fake writes. botocore checks every length and checksum."""

import json
from contextlib import closing

import anthropic
import pytest
from botocore.exceptions import EventStreamError
from cloud_clients import (
    BEDROCK_MODEL,
    PLATFORMS,
    PROFILE,
    ask,
    boto3_client,
    chunks_of,
    invocation,
    request_for,
    sdk_client,
)
from support import body, post, tool

import replay
from replay import call


@pytest.fixture
def api():
    with replay.MessagesAPI() as api:
        yield api


@pytest.fixture
def bedrock(api):
    with closing(boto3_client(api.url)) as client:
        yield client


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_script_plays_through_each_platform(platform, stream, api):
    api.reply("Ølen ☃", call("lookup", city="Tromsø"))
    with sdk_client(platform, api.url) as client:
        message = ask(client, request_for(platform, tools=[tool()]), stream)
    assert (message.content[0].text, message.content[1].input) == ("Ølen ☃", {"city": "Tromsø"})
    assert (message.stop_reason, message.model) == ("tool_use", "claude-sonnet-5")
    assert api.findings == []


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_an_async_client_streams(platform, api):
    api.reply("Hello there")
    async with sdk_client(platform, api.url, "Async") as client, client.messages.stream(**request_for(platform)) as s:
        assert await s.get_final_text() == "Hello there"


@pytest.mark.parametrize("platform", PLATFORMS)
def test_tokens_are_counted_as_at_the_api(platform, api):
    request = {key: value for key, value in request_for(platform, tools=[tool()]).items() if key != "max_tokens"}
    with sdk_client(platform, api.url) as client:
        counted = client.messages.count_tokens(**request).input_tokens
    assert counted == api.client.messages.count_tokens(**request | {"model": "claude-sonnet-5"}).input_tokens > 100
    assert api.findings == []


def test_boto3_counts_the_tokens_of_a_whole_request(api, bedrock):
    sent = invocation(temperature=0.5, stop_sequences=["|"])
    counted = bedrock.count_tokens(modelId=sent["modelId"], input={"invokeModel": {"body": sent["body"]}})
    plain = api.client.messages.count_tokens(model="claude-sonnet-5", messages=body()["messages"])
    assert counted["inputTokens"] == plain.input_tokens
    assert api.findings == []


@pytest.mark.parametrize(
    "model", [BEDROCK_MODEL, PROFILE, f"arn:aws:bedrock:eu-west-1::inference-profile/{BEDROCK_MODEL}"]
)
def test_boto3_gets_the_usage_in_headers(model, api, bedrock):
    api.reply("Hi")
    response = bedrock.invoke_model(**invocation(model=model))
    usage, headers = json.load(response["body"])["usage"], response["ResponseMetadata"]["HTTPHeaders"]
    assert int(headers["x-amzn-bedrock-input-token-count"]) == usage["input_tokens"]
    assert int(headers["x-amzn-bedrock-output-token-count"]) == usage["output_tokens"]
    assert response["ResponseMetadata"]["RequestId"]
    assert not [name for name in headers if name.startswith("anthropic-")]


def test_a_bedrock_stream_has_no_ping_and_ends_with_metrics(api, bedrock):
    api.fault(replay.split_stream()).reply("Hi")
    events = chunks_of(bedrock.invoke_model_with_response_stream(**invocation()))
    block = [f"content_block_{part}" for part in ("start", "delta", "stop")]
    assert [event["type"] for event in events] == ["message_start", *block, "message_delta", "message_stop"]
    metrics = events[-1]["amazon-bedrock-invocationMetrics"]
    assert metrics["inputTokenCount"] == events[0]["message"]["usage"]["input_tokens"]
    assert metrics["outputTokenCount"] == events[-2]["usage"]["output_tokens"]


@pytest.mark.parametrize(
    ("status", "served", "exception"),
    [
        (400, 400, "ValidationException"),
        (401, 403, "AccessDeniedException"),
        (404, 404, "ResourceNotFoundException"),
        (409, 409, "ValidationException"),
        (429, 429, "ThrottlingException"),
        (500, 500, "InternalServerException"),
        (502, 502, "InternalServerException"),
        (529, 503, "ServiceUnavailableException"),
    ],
)
def test_an_error_is_bedrocks_exception(status, served, exception, api, bedrock):
    api.fault(replay.error(status, "Not now.")).reply("Hi")
    with pytest.raises(getattr(bedrock.exceptions, exception)) as raised:
        bedrock.invoke_model_with_response_stream(**invocation())
    assert raised.value.response["Error"]["Message"] == "Not now."
    assert raised.value.response["ResponseMetadata"]["HTTPStatusCode"] == served
    bedrock.invoke_model(**invocation())


@pytest.mark.parametrize(("status", "name"), [(429, "RESOURCE_EXHAUSTED"), (403, "PERMISSION_DENIED"), (400, None)])
def test_vertex_has_two_envelopes(status, name, api):
    api.fault(replay.error(status, "Not now.")).reply("Hi")
    with sdk_client("vertex", api.url, max_retries=0) as client:
        with pytest.raises(anthropic.APIStatusError) as raised:
            client.messages.create(**body())
        client.messages.create(**body())
    google = {"code": status, "message": "Not now.", "status": name}
    assert raised.value.body["error"] == (google if name else {"type": "invalid_request_error", "message": "Not now."})


@pytest.mark.parametrize("platform", PLATFORMS)
def test_the_sdk_retries(platform, api):
    api.fault(replay.rate_limited(retry_after=30)).fault(replay.overloaded()).reply("At last")
    with sdk_client(platform, api.url) as client:
        assert ask(client, request_for(platform), stream=True).content[0].text == "At last"
    assert len(api.requests) == 3


def test_boto3s_own_retry_is_not_held_to_retry_after(api, monkeypatch):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    api.fault(replay.rate_limited(retry_after=30)).reply("At last")
    with closing(boto3_client(api.url, attempts=2)) as client:
        assert client.invoke_model(**invocation())["ResponseMetadata"]["RetryAttempts"] == 1


def test_an_error_in_a_stream_is_an_exception_frame(api, bedrock):
    api.fault(replay.stream_error()).fault(replay.stream_error()).reply("Hello there")
    with pytest.raises(EventStreamError, match=r"\(serviceUnavailableException\).*Overloaded"):
        chunks_of(bedrock.invoke_model_with_response_stream(**invocation()))
    with sdk_client("bedrock", api.url) as client:
        with pytest.raises((anthropic.APIStatusError, ValueError), match="Overloaded"):
            ask(client, request_for("bedrock"), stream=True)
        ask(client, request_for("bedrock"), stream=True)


def test_foundry_has_its_own_request_id_and_no_rate_limits(api):
    api.reply("Hi")
    with sdk_client("foundry", api.url) as client:
        headers = client.messages.with_raw_response.create(**body()).headers
    assert headers["apim-request-id"] != headers["request-id"]
    assert not [name for name in headers if name.startswith("anthropic-")]


def test_another_makers_model_is_not_served(api, bedrock):
    with pytest.raises(bedrock.exceptions.ResourceNotFoundException, match="nothing is served"):
        bedrock.invoke_model(modelId="amazon.titan-embed-text-v2:0", body="{}")
    assert post(api.url, {}, "/model/x/invoke", anthropic_version=None).status_code == 404
