"""While a test has the fake, no client's request for Claude reaches the server that it names."""

import asyncio
import http.client
import importlib.util
import json
import multiprocessing
import os
import subprocess
import sys
import urllib.request
from contextlib import closing
from unittest import mock

import aiohttp
import anthropic
import boto3
import google.auth
import httpx
import httpx2
import pytest
import requests
import urllib3
from google.auth.external_account_authorized_user import Credentials
from google.auth.transport.requests import Request
from stand_in import real_host
from support import HEADERS, body, cli

import replay
from replay.transport.libraries import processes
from replay.transport.patching import patched

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")

MODEL = "us.anthropic.claude-sonnet-5"
INVOKE = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": body()["messages"]})


@pytest.fixture
def host(monkeypatch, tmp_path):
    monkeypatch.setattr(google.auth, "default", lambda **_: pytest.fail("Google's credentials were looked for"))
    with real_host(monkeypatch, tmp_path) as server:
        yield server


def by_http_client(url):
    with closing(http.client.HTTPConnection(url.split("/")[2])) as connection:
        connection.request("POST", "/v1/messages", json.dumps(body()), HEADERS)
        return json.load(connection.getresponse())


def by_urllib(url):
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body()).encode(), HEADERS)) as response:
        return json.load(response)


def by_aiohttp(url):
    async def post():
        async with aiohttp.ClientSession() as session, session.post(url, json=body(), headers=HEADERS) as response:
            return await response.json()

    return asyncio.run(post())


HTTP_CLIENTS = {
    "aiohttp": by_aiohttp,
    "http.client": by_http_client,
    "httpx": lambda url: httpx.post(url, json=body(), headers=HEADERS, verify=False).json(),
    "requests": lambda url: requests.post(url, json=body(), headers=HEADERS).json(),
    "urllib": by_urllib,
    "urllib3": lambda url: urllib3.PoolManager().request("POST", url, json=body(), headers=HEADERS).json(),
}


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("name", HTTP_CLIENTS)
def test_any_http_client_reaches_the_fake(name, scheme, messages_api, host):
    messages_api.reply("faked")
    assert HTTP_CLIENTS[name](f"{scheme}://{host.host}/v1/messages")["content"][0]["text"] == "faked"
    assert host.seen == []


def test_other_traffic_goes_its_way(messages_api, host):
    for get in (httpx2.get, requests.get):
        assert get(f"{host.url}/weather", verify=False).json() == {"from": "elsewhere"}
    assert len(host.seen) == 2


def test_urllib3_still_retries(messages_api, host):
    messages_api.fault(replay.server_error()).reply("faked")
    retries = urllib3.Retry(status_forcelist=[500], allowed_methods=None)
    response = urllib3.PoolManager(retries=retries).request(
        "POST", f"{host.url}/v1/messages", json=body(), headers=HEADERS
    )
    assert response.json()["content"][0]["text"] == "faked"


def no_token():
    pytest.fail("a token was asked for")


CLOUD_CLIENTS = {
    "AnthropicAWS": {"aws_region": "us-east-1", "workspace_id": "wrkspc_1"},
    "AnthropicBedrock": {"aws_region": "us-east-1", "aws_profile": "production"},
    "AnthropicBedrockMantle": {"aws_region": "us-east-1"},
    "AnthropicFoundry": {"resource": "example", "azure_ad_token_provider": no_token},
    "AnthropicGoogleCloud": {"workspace_id": "wrkspc_1"},
    "AnthropicVertex": {"region": "global", "project_id": "example"},
}


@pytest.mark.parametrize("name", [name for name in CLOUD_CLIENTS if hasattr(anthropic, name)])
async def test_the_sdks_cloud_clients_reach_the_fake_and_look_for_no_credentials(name, messages_api, host):
    messages_api.reply("first").reply("second")
    request = body(model=MODEL if "Bedrock" in name else "claude-sonnet-5")
    with getattr(anthropic, name)(**CLOUD_CLIENTS[name]) as client:
        assert client.messages.create(**request).content[0].text == "first"
    async with getattr(anthropic, f"Async{name}")(**CLOUD_CLIENTS[name]) as client:
        assert (await client.messages.create(**request)).content[0].text == "second"
    assert host.seen == []


def test_boto3_reaches_the_fake_for_claude_and_signs_for_other_models(messages_api, host, monkeypatch):
    messages_api.reply("faked").reply("faked too")
    client = boto3.Session(region_name="us-east-1").client("bedrock-runtime", endpoint_url=host.url)
    assert json.load(client.invoke_model(modelId=MODEL, body=INVOKE)["body"])["content"][0]["text"] == "faked"
    response = client.converse(modelId=MODEL, messages=[{"role": "user", "content": [{"text": "Hi"}]}])
    assert response["output"]["message"]["content"] == [{"text": "faked too"}]
    assert host.seen == []

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "the-users-own")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    client.invoke_model(modelId="amazon.titan-embed-text-v2:0", body="{}")
    assert "Credential=the-users-own/" in host.seen[0].headers["authorization"]


def test_a_client_keeps_the_url_that_it_has_in_production(messages_api, host):
    messages_api.reply("faked")
    with anthropic.Anthropic() as client:
        assert client.base_url.host == "api.anthropic.com"
        assert client.messages.create(**body()).content[0].text == "faked"


def test_a_mock_answers_a_path_that_the_fake_does_not_serve(messages_api, host):
    messages_api.reply("faked")
    own = httpx2.MockTransport(lambda request: httpx2.Response(200, json={"from": "the mock"}))
    with httpx2.Client(transport=own, base_url=host.url, headers=HEADERS) as client:
        assert client.get("/v1/organizations/me").json() == {"from": "the mock"}
        assert client.post("/v1/messages", json=body()).json()["content"][0]["text"] == "faked"


async def test_such_a_path_is_refused_where_no_mock_answers_even_on_an_open_connection(messages_api, host):
    messages_api.expect("no-matching-turn")
    url = f"{host.url}/v1/organizations/me"
    with httpx2.Client(verify=False) as client:
        client.get(f"{host.url}/weather")
        assert "nothing is served" in client.get(url, headers=HEADERS).text
    async with httpx2.AsyncClient(verify=False) as client:
        assert "nothing is served" in (await client.get(url, headers=HEADERS)).text
    assert "nothing is served" in requests.get(url, headers=HEADERS).text
    assert [request.target for request in host.seen] == ["/weather"]


async def test_a_detector_of_blocking_calls_does_not_see_the_fake_at_work(messages_api, tmp_path):
    blockbuster = pytest.importorskip("blockbuster")
    (file := tmp_path / "reply").write_text("faked")
    messages_api.reply("first").reply_with(lambda _: file.read_text())
    # The SDK itself imports and reads files on a client's first request.
    await messages_api.async_client.messages.create(**body())
    with blockbuster.blockbuster_ctx():
        assert (await messages_api.async_client.messages.create(**body("Again"))).content[0].text == "faked"
        with pytest.raises(blockbuster.BlockingError):
            file.read_text()


def in_a_fork(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(60)
    return child.exitcode


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
def test_a_forked_child_has_its_findings_counted():
    def child():
        assert api.client.messages.create(**body()).content[0].text == "first"
        assert asyncio.run(api.async_client.messages.create(**body("Again"))).content[0].text == "second"
        with pytest.raises(anthropic.BadRequestError):
            api.client.messages.create(**body(""))

    with pytest.raises(replay.FindingsError, match="empty"), replay.MessagesAPI() as api:
        api.reply("first").reply("second")
        assert in_a_fork(child) == 0
    assert len(api.requests) == 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
def test_a_forked_child_is_redirected_too(messages_api, host):
    messages_api.reply("faked")
    client = anthropic.Anthropic(base_url=host.url)
    assert in_a_fork(lambda: client.messages.create(**body())) == 0
    assert (len(messages_api.requests), host.seen) == (1, [])


def test_only_children_get_the_variables_for_the_clouds(messages_api, host, tmp_path):
    name = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
    command = [sys.executable, "-S", "-c", f"import os; print(os.environ.get('{name}'))"]
    printed = [
        subprocess.check_output(command, env=environment, text=True).strip()
        for environment in (None, {**os.environ}, {**os.environ, name: "chosen"}, {}, {"ANTHROPIC_BASE_URL": "own"})
    ]
    assert printed == [messages_api.url, messages_api.url, "chosen", messages_api.url, "None"]
    os.system(f"{subprocess.list2cmdline(command)} > {tmp_path / 'printed'}")
    assert (tmp_path / "printed").read_text().strip() == messages_api.url
    assert name not in os.environ


@pytest.mark.parametrize("method", ["forkserver", "forkserver", pytest.param("spawn", marks=pytest.mark.slow)])
def test_a_child_of_multiprocessing_gets_the_url_of_the_test_that_starts_it(method, messages_api):
    """The second test finds the fork server of the first."""
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip("this system does not fork")
    with multiprocessing.get_context(method).Pool(1) as pool:
        urls = pool.map(os.getenv, ["ANTHROPIC_BASE_URL", "ANTHROPIC_BEDROCK_BASE_URL"])
    assert urls == [messages_api.url] * 2


CLOUD_PROGRAM = f"""
import anthropic, boto3
request = {body()}
clients = [anthropic.AnthropicVertex(region="global", project_id="example")]
for name, options in dict(
    AnthropicAWS=dict(aws_region="us-east-1", workspace_id="wrkspc_1"),
    AnthropicBedrockMantle=dict(aws_region="us-east-1"),
    AnthropicFoundry=dict(),
    AnthropicGoogleCloud=dict(workspace_id="wrkspc_1"),
).items():
    clients += [getattr(anthropic, name, anthropic.Anthropic)(**options if hasattr(anthropic, name) else {{}})]
for client in clients:
    client.messages.create(**request)
anthropic.AnthropicBedrock(aws_region="us-east-1").messages.create(**request | dict(model={MODEL!r}))
boto3.client("bedrock-runtime", "us-east-1").invoke_model(modelId={MODEL!r}, body={INVOKE!r})
"""


@pytest.mark.slow
def test_run_redirects_every_cloud_client_of_its_command(host, tmp_path):
    file = tmp_path / "seven.json"
    file.write_text(json.dumps({"version": 1, "origin": "scripted", "turns": [{"response": "faked"}] * 7}))
    result = cli("run", file, "--", sys.executable, "-c", CLOUD_PROGRAM)
    assert "passed: 7 requests" in result.output
    assert host.seen == []


def test_googles_library_gets_a_token_from_the_fake(messages_api, host):
    file = subprocess.check_output(
        [sys.executable, "-S", "-c", "import os; print(os.environ['GOOGLE_APPLICATION_CREDENTIALS'])"], text=True
    )
    credentials = Credentials.from_file(file.strip())
    credentials.refresh(Request())
    assert (credentials.valid, host.seen, messages_api.findings) == (True, [], [])


def test_a_library_is_patched_when_it_is_imported_and_put_back(tmp_path, monkeypatch):
    (tmp_path / "late_library.py").write_text("def send(): return 'real'")
    monkeypatch.syspath_prepend(tmp_path)
    with patched({"late_library": lambda module: [(module, "send", lambda original: f"not {original()}")]}):
        assert "real" in importlib.util.find_spec("late_library").loader.get_source("late_library")
        import late_library

        assert late_library.send() == "not real"
    assert sys.modules.pop("late_library").send() == "real"


def test_a_class_that_is_mocked_already_is_left_alone():
    with mock.patch("subprocess.Popen") as popen, patched({"subprocess": processes.subprocess_patches}):
        subprocess.Popen(["true"])
    popen.assert_called_once_with(["true"])
