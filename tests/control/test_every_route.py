"""All that a fake serves, under its own URL and under the bare one, with other fakes open beside it."""

import json
from contextlib import closing

import anthropic
import pytest
from botocore.exceptions import ClientError
from cloud_clients import PLATFORMS, ask, boto3_client, chunks_of, invocation, request_for, sdk_client
from control_client import http, serving
from support import HEADERS, body

from replay.fake.routes import ROUTES


@pytest.fixture(scope="module")
def server():
    with serving() as client:
        yield client


@pytest.fixture(params=["own", "bare"])
def url_for(server, request):
    """Makes a fake that has to pass, and another that no request may reach."""
    fakes = []

    def make(*turns):
        is_bare = request.param == "bare"
        fakes.extend([server.create(*turns, default=is_bare), server.create(default=not is_bare)])
        return server.url if is_bare else fakes[0]["url"]

    yield make
    used, other = map(server.end, fakes)
    assert (used["text"], used["passed"], other["findings"], other["checked"]["requests"]) == ("", True, [], 0)


def sdk(url):
    return anthropic.Anthropic(base_url=url, api_key="dummy", http_client=http)


@pytest.mark.parametrize("platform", PLATFORMS)
def test_each_clouds_client(url_for, platform):
    with sdk_client(platform, url_for("Plain", "Streamed")) as client:
        answers = [ask(client, request_for(platform, str(stream)), stream) for stream in (False, True)]
        assert [answer.content[0].text for answer in answers] == ["Plain", "Streamed"]
        assert client.messages.count_tokens(model=PLATFORMS[platform][3], messages=body()["messages"]).input_tokens


def test_boto3(url_for):
    with closing(boto3_client(url_for("Plain", "Streamed"))) as client:
        assert json.load(client.invoke_model(**invocation())["body"])["content"][0]["text"] == "Plain"
        assert "Streamed" in str(chunks_of(client.invoke_model_with_response_stream(**invocation("Again"))))


def test_boto3_can_read_why_no_fake_answers(server):
    with closing(boto3_client(f"{server.url}/_fakes/gone")) as client, pytest.raises(ClientError, match="has ended"):
        client.invoke_model(**invocation())


def test_each_entry_in_the_table_of_routes(url_for, monkeypatch):
    sent = []
    monkeypatch.setitem(http.event_hooks, "request", [sent.append])
    made = {"response": {"content": [{"type": "text", "text": "Made"}], "files": {"chart.txt": "A chart"}}}
    client = sdk(url := url_for("In a batch", made))

    batches = client.messages.batches
    batch = batches.create(requests=[{"custom_id": "one", "params": body()}])
    while batch.processing_status != "ended":
        batch = batches.retrieve(batch.id)
    assert batch.results_url.startswith(f"{url}/v1/")
    assert [entry.result.message.content[0].text for entry in batches.results(batch.id)] == ["In a batch"]
    assert [each.id for each in batches.list()] == [batch.id]
    http.post(f"{url}/v1/messages/batches/{batch.id}/cancel", headers=HEADERS)
    batches.delete(batch.id)

    client.messages.create(**body("Draw", tools=[{"type": "code_execution_20260120", "name": "code_execution"}]))
    uploaded = client.beta.files.upload(file=("notes.txt", b"Notes", "text/plain"))
    files = {file.filename: file.id for file in client.beta.files.list()}
    assert client.beta.files.retrieve_metadata(files["notes.txt"]).size_bytes == 5
    assert client.beta.files.download(files["chart.txt"]).read() == b"A chart"
    client.beta.files.delete(uploaded.id)

    assert client.models.retrieve("claude-sonnet-5").id in [model.id for model in client.models.list(limit=3)]
    assert "access_token" in http.post(f"{url}/_replay/google-token").json()
    targets = [(each.method, str(each.url).removeprefix(url)) for each in sent]
    for route in ROUTES:
        assert any(method == route.method and route.resolve(target) for method, target in targets), route


def test_a_scripted_exchange_with_another_endpoint(server):
    fake = server.create({"http": "GET /v1/skills", "response": {"json": {"data": ["first"]}}})
    assert http.get(f"{fake['url']}/v1/skills", headers=HEADERS).json() == {"data": ["first"]}
    server.append(fake, {"http": "GET /v1/skills", "response": {"json": {"data": ["appended"]}}})
    assert http.get(f"{fake['url']}/v1/skills", headers=HEADERS).json() == {"data": ["appended"]}


def test_no_fake_sees_anothers_files(server):
    mine, other = (sdk(server.create()["url"]) for _ in range(2))
    mine.beta.files.upload(file=("notes.txt", b"Notes", "text/plain"))
    assert [len(list(client.beta.files.list())) for client in (mine, other)] == [1, 0]
