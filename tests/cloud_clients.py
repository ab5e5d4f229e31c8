"""Each platform's real clients, with dummy credentials, for a server on loopback."""

import json
from functools import cache

import anthropic
import boto3
import pytest
from botocore.config import Config
from support import body

ACCESS_KEY, SECRET_KEY, SESSION_TOKEN = "dummy-access-key-id", "dummy-secret-key", "dummy-session-token"
GOOGLE_TOKEN, PROJECT, ACCOUNT = "dummy-google-token", "harbour-works-4711", "210987654321"
BEDROCK_MODEL = "us.anthropic.claude-sonnet-5"
PROFILE = f"arn:aws:bedrock:us-east-1:{ACCOUNT}:application-inference-profile/a1b2c3d4e5f6"

_AWS = {"aws_access_key": ACCESS_KEY, "aws_secret_key": SECRET_KEY, "aws_region": "us-east-1"}
# The client's class, the end of its base URL, its credentials, and its id of one model.
PLATFORMS = {
    "bedrock": ("AnthropicBedrock", "", _AWS | {"aws_session_token": SESSION_TOKEN}, BEDROCK_MODEL),
    "mantle": ("AnthropicBedrockMantle", "/anthropic", _AWS, "anthropic.claude-sonnet-5"),
    "vertex": (
        "AnthropicVertex",
        "/v1",
        {"access_token": GOOGLE_TOKEN, "project_id": PROJECT, "region": "us-east5"},
        "claude-sonnet-5",
    ),
    "foundry": ("AnthropicFoundry", "/anthropic", {"api_key": "dummy-foundry-key"}, "claude-sonnet-5"),
}


def sdk_client(platform, url, prefix="", **options):
    name, path, credentials, _ = PLATFORMS[platform]
    if not hasattr(anthropic, name):
        pytest.skip(f"this SDK has no {name}")
    if not prefix:
        # Loading the certificates would take longer than most tests.
        options["http_client"] = anthropic.DefaultHttpxClient(verify=False, trust_env=False)
    return getattr(anthropic, prefix + name)(base_url=url + path, **credentials | options)


def request_for(platform, *messages, **fields):
    return body(*messages, **{"model": PLATFORMS[platform][3]} | fields)


def ask(client, request, stream):
    if not stream:
        return client.messages.create(**request)
    with client.messages.stream(**request) as events:
        return events.get_final_message()


@cache
def _session():
    return boto3.Session(ACCESS_KEY, SECRET_KEY, SESSION_TOKEN, "us-east-1")


def boto3_client(url, attempts=1):
    config = Config(retries={"total_max_attempts": attempts, "mode": "standard"}, proxies={})
    return _session().client("bedrock-runtime", endpoint_url=url, config=config)


def invocation(*messages, model=BEDROCK_MODEL, **fields):
    """The arguments of `invoke_model`. A field that is `None` is left out."""
    request = body(*messages, **{"anthropic_version": "bedrock-2023-05-31", "model": None} | fields)
    return {"modelId": model, "body": json.dumps({key: value for key, value in request.items() if value is not None})}


def chunks_of(response):
    return [json.loads(event["chunk"]["bytes"]) for event in response["body"]]
