from contextlib import closing, suppress

import anthropic
import pytest
from cloud_cases import SEARCH, SONNET_4_6, on_bedrock, on_vertex
from cloud_clients import BEDROCK_MODEL, PROFILE, boto3_client, invocation, request_for, sdk_client
from recordings import entry, vcrpy, write
from support import body, cli, post, tool, user

import replay
from replay.rules import RULES

MARK = {"type": "ephemeral"}
CODE = {"type": "code_execution_20260120", "name": "code_execution"}
FILE = {"type": "document", "source": {"type": "file", "file_id": "file_1"}}


def found(case, *rules, **options):
    with suppress(replay.FindingsError), replay.MessagesAPI(**options) as api:
        case(api)
    return [(finding.path, finding.message) for finding in api.findings if finding.rule in rules]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (on_bedrock(anthropic_version=None), "anthropic_version: Field required"),
        (on_vertex(anthropic_version=None), "anthropic_version: Field required"),
        (on_bedrock(anthropic_version="vertex-2023-10-16"), "Invalid API version: vertex-2023-10-16"),
        (on_bedrock(anthropic_version=1), "Invalid API version: "),
        (on_bedrock(model=BEDROCK_MODEL), "model: Extra inputs are not permitted"),
        (on_bedrock(stream=False), "stream: Extra inputs are not permitted"),
        (on_vertex(model="claude-sonnet-5"), "model: Extra inputs are not permitted"),
        (on_vertex(stream=False), None),
        (on_bedrock(anthropic_version="2026-10-21"), None),
    ],
)
def test_a_body_for_the_wrong_platform(case, message):
    assert [said for _, said in found(case, "cloud-body-invalid")] == ([message] if message else [])


def test_on_bedrock_only_the_path_asks_for_a_stream():
    with replay.MessagesAPI(ignore="cloud-body-invalid") as api, closing(boto3_client(api.url)) as client:
        api.reply("Hi")
        assert client.invoke_model(**invocation(stream=True))["contentType"] == "application/json"


@pytest.mark.parametrize("model", [BEDROCK_MODEL, PROFILE])
def test_automatic_caching_passes_where_the_model_is_newer_or_hidden(model):
    assert found(on_bedrock(id=model, cache_control=MARK), "bedrock-automatic-caching") == []


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (on_bedrock(id="claude-sonnet-5"), "model identifier is invalid"),
        (on_bedrock(id="anthropic.claude-opus-4-6-v1"), "only through an inference profile"),
        (on_vertex(id="claude-sonnet-4-5-20250929"), "not an id of Vertex"),
        (on_vertex(id=SONNET_4_6), "not an id of Vertex"),
        (on_bedrock(id="anthropic.claude-opus-4-8"), None),
        (on_bedrock(id=PROFILE), None),
        (on_vertex(id="claude-sonnet-5"), None),
    ],
)
def test_model_ids(case, words):
    assert [words in said for _, said in found(case, "cloud-model-id")] == ([True] if words else [])


def test_a_project_can_say_which_model_is_behind_an_arn():
    case = on_bedrock(id=PROFILE, max_tokens=10_000_000, cache_control=MARK)
    rules = "bedrock-automatic-caching", *(name for name in RULES if name.startswith("max-tokens"))
    assert found(case, *rules) == []
    assert [path for path, _ in found(case, *rules, models={PROFILE: {"like": "claude-sonnet-5"}})] == ["max_tokens"]


def test_an_arn_is_not_called_an_unknown_model():
    assert found(on_bedrock(id=PROFILE), "model-unknown") == []


@pytest.mark.parametrize(
    ("case", "paths"),
    [
        (on_vertex(tools=[SEARCH]), []),
        (on_vertex(tools=[CODE, tool(allowed_callers=[CODE["type"]])]), ["tools.0.type", "tools.1.allowed_callers"]),
        (on_vertex(user(FILE, "Read it.")), ["messages.0.content.0.source"]),
        (on_bedrock(anthropic_version="2026-10-21"), ["anthropic_version"]),
        (on_bedrock(anthropic_version="2026-10-21", id=BEDROCK_MODEL), []),
        (
            on_bedrock(tools=[CODE], container={"skills": [{"type": "anthropic", "skill_id": "pdf"}]}),
            ["tools.0.type", "container.skills"],
        ),
    ],
)
def test_features_that_a_platform_lacks(case, paths):
    assert [path for path, _ in found(case, "cloud-feature-unsupported")] == paths


@pytest.mark.parametrize(("platform", "is_refused"), [("mantle", True), ("foundry", False)])
def test_a_project_can_have_missing_features_refused(platform, is_refused):
    def case(api):
        api.reply("ok")
        with sdk_client(platform, api.url) as client, suppress(anthropic.BadRequestError):
            client.messages.create(**request_for(platform, tools=[SEARCH]))
        assert api.requests[0].status == (400 if is_refused else 200)

    rule = "cloud-feature-unsupported"
    assert len(found(case, rule, levels={rule: "rejected"})) == is_refused


@pytest.mark.parametrize(
    ("path", "status"), [(f"/model/{BEDROCK_MODEL}/invoke", 400), ("/publishers/anthropic/models/m:rawPredict", 200)]
)
def test_bedrock_takes_a_smaller_request_than_vertex(path, status):
    with suppress(replay.FindingsError), replay.MessagesAPI() as api:
        api.reply("ok")
        response = post(api.url, invocation()["body"].encode().ljust(20 << 20), path)
    assert response.status_code == status
    assert ("maximum allowed size of 20 MB" in response.text) == (status == 400)


def test_what_bedrock_accepted_is_not_called_invalid(tmp_path):
    url = f"https://bedrock-runtime.us-east-1.amazonaws.com/model/{SONNET_4_6}/invoke"
    file = write(tmp_path / "a.yaml", vcrpy(entry(body(model=SONNET_4_6, tools=[SEARCH]), url=url)))
    result = cli("check", file)
    assert result.exit_code == 0
    assert "advice[cloud-body-invalid]" in result.output
    assert "cloud-model-id" not in result.output and "cloud-feature" not in result.output
