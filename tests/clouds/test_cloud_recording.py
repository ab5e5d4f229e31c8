"""Recording a cloud's traffic. The upstream is a second fake, or a server that checks signatures with botocore."""

import json
from contextlib import closing, suppress
from threading import Event

import anthropic
import loops
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError, EventStreamError
from cloud_clients import (
    ACCESS_KEY,
    ACCOUNT,
    BEDROCK_MODEL,
    GOOGLE_TOKEN,
    PLATFORMS,
    PROFILE,
    PROJECT,
    SECRET_KEY,
    SESSION_TOKEN,
    ask,
    boto3_client,
    chunks_of,
    invocation,
    request_for,
    sdk_client,
)
from recordings import entry, vcrpy, write
from upstreams import as_json, message, recording, upstream

import replay
from replay.protocol.clouds import Platform
from replay.protocol.dialects import event_stream
from replay.protocol.events import events_of
from replay.protocol.http import HttpReply, HttpRequest
from replay.protocol.traffic import Answer
from replay.responders.upstream_client import Upstream


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY", raising=False)
    return tmp_path / "cloud.yaml"


def frames(value, **notes):
    return [event_stream.encode(event) for event in events_of(Answer(value, stream=notes))]


def as_frames(chunks):
    return HttpReply(200, {"content-type": event_stream.CONTENT_TYPE}, (chunk for chunk in chunks))


def contents(messages):
    return [[block.to_dict() | {"parsed_output": None} for block in message.content] for message in messages]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_loop_is_recorded_on_a_cloud_and_replays_on_the_api(platform, stream, file):
    with (
        replay.MessagesAPI("parallel-site-check") as cloud,
        recording(file, cloud.url) as recorder,
        sdk_client(platform, recorder.url) as client,
    ):
        recorded = loops.run(client, stream=stream, model=PLATFORMS[platform][3])
    with replay.MessagesAPI(file, match="exact") as api:
        assert contents(loops.run(api.client)) == contents(recorded)
    assert len(recorded) > 1


@pytest.mark.parametrize(
    ("platform", "model", "secrets"),
    [
        ("bedrock", PROFILE, [ACCESS_KEY, SESSION_TOKEN, ACCOUNT]),
        ("vertex", "claude-sonnet-5", [GOOGLE_TOKEN, PROJECT]),
    ],
)
def test_credentials_and_ids_stay_out_of_the_file(platform, model, secrets, file):
    words = " and ".join(secrets)
    request = request_for(platform, f"I am {words}", model=model)
    with replay.MessagesAPI() as cloud, recording(file, cloud.url) as recorder:
        cloud.reply(f"You are {words}")
        with sdk_client(platform, recorder.url) as client:
            assert ask(client, request, stream=True).content[0].text == f"You are {words}"
    assert [secret for secret in secrets if secret in file.read_text()] == []
    with replay.MessagesAPI(file, match="exact") as api, sdk_client(platform, api.url) as client:
        answer = ask(client, request | {"model": model.replace(ACCOUNT, "111122223333")}, stream=False)
    assert answer.content[0].text == "You are " + " and ".join(["<scrubbed>"] * len(secrets))


@pytest.mark.parametrize("exception", ["ThrottlingException", "ModelNotReadyException"])
def test_a_bedrock_error_replays_as_it_came_but_for_the_account(exception, file):
    words = f"arn:aws:sts::{ACCOUNT}:assumed-role/agent must wait."
    error = as_json({"message": words}, 429, x_amzn_errortype=f"{exception}:http://internal.amazon.com/")

    def errors_at(url):
        with closing(boto3_client(url)) as client:
            with pytest.raises(getattr(client.exceptions, exception)) as raised:
                client.invoke_model(**invocation())
            client.invoke_model(**invocation())
        return raised.value.response["Error"]["Message"]

    with upstream(error, as_json(message("Hi"))) as cloud, recording(file, cloud.url) as recorder:
        assert errors_at(recorder.url) == words
    with replay.MessagesAPI(file) as api:
        assert errors_at(api.url) == words.replace(ACCOUNT, "0" * 12)
    with replay.MessagesAPI(file) as api:
        assert api.client.messages.create(**request_for("vertex")).content[0].text == "Hi"
    assert [request.status for request in api.requests] == [429, 200]


@pytest.mark.parametrize(("status", "name"), [(429, "RESOURCE_EXHAUSTED"), (400, "FAILED_PRECONDITION")])
def test_a_google_error_replays_without_its_project(status, name, file):
    error = {"code": status, "message": "Not for projects/472418/locations/global.", "status": name}
    details = {"details": [{"metadata": {"consumer": "projects/472418"}}]}

    def body_at(url):
        with sdk_client("vertex", url, max_retries=0) as client:
            with pytest.raises(anthropic.APIStatusError) as raised:
                ask(client, request_for("vertex"), stream=False)
            ask(client, request_for("vertex", "Again"), stream=False)
        return raised.value.body

    replies = as_json([{"error": error | details}], status), as_json(message("Hi"))
    with upstream(*replies) as cloud, recording(file, cloud.url) as recorder:
        body_at(recorder.url)
    assert "472418" not in file.read_text()
    with replay.MessagesAPI(file) as api:
        assert body_at(api.url) == {"error": error | {"message": f"Not for projects/{'0' * 12}/locations/global."}}


@pytest.mark.parametrize("name", ["throttlingException", "modelStreamErrorException"])
def test_an_exception_in_a_stream_is_recorded(name, file):
    broken = frames(message("Hello"), end={"type": "error", "error": {"type": name, "message": 'Say "when".'}})

    def read_from(url):
        with closing(boto3_client(url)) as client:
            with pytest.raises(EventStreamError, match=f'{name}.*Say "when".'):
                chunks_of(client.invoke_model_with_response_stream(**invocation()))
            client.invoke_model(**invocation())

    with upstream(as_frames(broken), as_json(message("Hi"))) as cloud, recording(file, cloud.url) as recorder:
        read_from(recorder.url)
    with replay.MessagesAPI(file) as api:
        read_from(api.url)


def test_a_stream_that_was_throttled_at_once_replays_as_throttling(file):
    throttled = event_stream.encode(Answer.error(429, "Slow down.").body)
    write(
        file, vcrpy(entry(invocation()["body"], throttled, url=f"/model/{BEDROCK_MODEL}/invoke-with-response-stream"))
    )
    with replay.MessagesAPI(file) as api, closing(boto3_client(api.url)) as client:
        with pytest.raises(client.exceptions.ThrottlingException, match="Slow down"):
            client.invoke_model_with_response_stream(**invocation())
        assert len(api.requests) == 1


def test_a_bedrock_stream_is_passed_on_as_it_comes_and_judged_before_its_end(file):
    data, first_came, answered = b"".join(frames(message("Hello there"))), Event(), Event()

    def slowly():
        yield data[:700]
        assert first_came.wait(10)
        yield from (data[start : start + 50] for start in range(700, len(data), 50))
        answered.wait(10)

    with (
        upstream(as_frames(slowly())) as cloud,
        recording(file, cloud.url) as recorder,
        closing(boto3_client(recorder.url)) as client,
    ):
        for event in client.invoke_model_with_response_stream(**invocation())["body"]:
            first_came.set()
            if json.loads(event["chunk"]["bytes"])["type"] == "message_stop":
                assert recorder.fake.exchanges[0].content == [{"type": "text", "text": "Hello there"}]
                answered.set()
    assert answered.is_set()


def test_a_stream_that_cannot_be_read_is_not_recorded(file):
    frame = event_stream.encode({"type": "message_start"}).replace(b'"eyJ', b'"AAA')
    with (
        upstream(as_frames([frame])) as cloud,
        recording(file, cloud.url) as recorder,
        closing(boto3_client(recorder.url)) as client,
    ):
        client.invoke_model_with_response_stream(**invocation())["body"]._raw_stream.read()
    assert "is not the Messages API's" in str(recorder.outcome)
    assert not file.exists()


def test_a_streamed_text_completion_is_recorded_without_its_secrets(file):
    request = {"modelId": "anthropic.claude-v2", "body": json.dumps({"prompt": "\n\nHuman: Hi\n\nAssistant:"})}
    with (
        upstream(as_frames([event_stream.encode({"completion": SESSION_TOKEN})])) as cloud,
        recording(file, cloud.url) as recorder,
        closing(boto3_client(recorder.url)) as client,
    ):
        assert chunks_of(client.invoke_model_with_response_stream(**request)) == [{"completion": SESSION_TOKEN}]
    with replay.MessagesAPI(file) as api, closing(boto3_client(api.url)) as client:
        assert chunks_of(client.invoke_model_with_response_stream(**request)) == [{"completion": "<scrubbed>"}]


def test_a_count_of_tokens_is_recorded(file):
    request = {"model": BEDROCK_MODEL, "messages": [{"role": "user", "content": "Hello"}]}
    with (
        upstream(as_json({"inputTokens": 4711})) as cloud,
        recording(file, cloud.url) as recorder,
        sdk_client("bedrock", recorder.url) as client,
    ):
        client.messages.count_tokens(**request)
    with replay.MessagesAPI(file) as api, sdk_client("bedrock", api.url) as client:
        assert client.messages.count_tokens(**request).input_tokens == 4711


def checking_signatures(request):
    """As AWS does, with botocore's signer."""
    credential, names, signature = (part.partition("=")[2] for part in request.headers["authorization"].split(", "))
    _, _, region, service, _ = credential.split("/")
    headers = {name: request.headers[name] for name in names.split(";")}
    signed = AWSRequest(request.method, f"http://{headers['host']}{request.target}", headers, request.body)
    signed.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(Credentials(ACCESS_KEY, SECRET_KEY), service, region)
    if signer.signature(signer.string_to_sign(signed, signer.canonical_request(signed)), signed) == signature:
        return as_json(message("Signed"))
    return as_json(
        {"message": "The request signature does not match."}, 403, x_amzn_errortype="InvalidSignatureException"
    )


def by_boto3(url):
    with closing(boto3_client(url)) as client:
        client.invoke_model(**invocation(model=PROFILE))


def by_sdk(platform):
    def send(url):
        with sdk_client(platform, url) as client:
            client.messages.create(**request_for(platform), extra_query={"b": "x y", "a": "1"})

    return send


@pytest.mark.parametrize("secret", [SECRET_KEY, "another", None])
@pytest.mark.parametrize("send", [by_boto3, by_sdk("bedrock"), by_sdk("mantle")], ids=["boto3", "bedrock", "mantle"])
def test_only_what_the_environments_key_signed_is_signed_again(send, secret, file, monkeypatch):
    if secret:
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
    with (
        upstream(checking_signatures) as cloud,
        recording(file, f"{cloud.url}/gateway") as recorder,
        suppress(ClientError, anthropic.PermissionDeniedError),
    ):
        send(recorder.url)
    assert file.exists() == (secret == SECRET_KEY)
    assert ("the client's keys in the `AWS_*` variables" in str(recorder.outcome)) == (secret != SECRET_KEY)


def test_a_signature_for_the_upstream_itself_stays_good(file):
    """A client that is redirected in process signs for the host that it meant."""
    with upstream(checking_signatures) as cloud, recording(file, cloud.url) as recorder:
        headers = {"Host": cloud.url.removeprefix("http://"), "Accept-Encoding": "identity"}
        with sdk_client("bedrock", recorder.url, default_headers=headers) as client:
            assert client.messages.create(**request_for("bedrock")).content[0].text == "Signed"


BEDROCK, VERTEX = "bedrock-runtime.us-east-1.amazonaws.com", "us-east5-aiplatform.googleapis.com"
FOUNDRY, API = "example.services.ai.azure.com", "api.anthropic.com"
REQUESTS = {
    "api": ("/v1/messages", {"host": API, "anthropic-version": "2023-06-01"}),
    "bedrock": (f"/model/{BEDROCK_MODEL}/invoke", {}),
    "bedrock in another region": (f"/model/{BEDROCK_MODEL}/invoke", {"host": BEDROCK.replace("us-east", "eu-west")}),
    "vertex": ("/v1/projects/p/locations/l/publishers/anthropic/models/m:rawPredict", {"host": f"{VERTEX}:443"}),
    "foundry": ("/v1/messages", {"user-agent": "AnthropicFoundry/JS 1.0", "x-api-key": "dummy"}),
    "aws": ("/v1/messages", {"host": "aws-external-anthropic.us-east-1.api.aws"}),
}


@pytest.mark.parametrize(
    ("host", "taken"),
    [
        (API, ["api"]),
        (BEDROCK, ["bedrock"]),
        (VERTEX, ["vertex"]),
        (FOUNDRY, ["api", "foundry"]),
        ("llm.test", [*REQUESTS]),
    ],
)
def test_no_provider_is_sent_anothers_credentials(host, taken):
    """Nothing is sent here."""
    with closing(Upstream(f"http://{host}")) as target:
        wrong = {name: target.is_wrong_for(HttpRequest("POST", *sent, b"")) for name, sent in REQUESTS.items()}
    assert [name for name in REQUESTS if not wrong[name]] == taken


def test_a_request_for_another_provider_is_refused_with_the_remedy(file, monkeypatch):
    monkeypatch.setattr("replay.responders.upstream_client.platform_of_host", lambda _: Platform.API)
    with (
        upstream() as api,
        recording(file, api.url) as recorder,
        closing(boto3_client(recorder.url)) as client,
        pytest.raises(client.exceptions.ValidationException, match="name its own endpoint as the upstream"),
    ):
        client.invoke_model(**invocation())
    assert api.seen == []
