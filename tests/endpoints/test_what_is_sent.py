"""What the API sends beside a message's content: refusals of headers, ids, limits, tokens and the fields of betas."""

import json
from datetime import datetime

import anthropic
import pytest
from recordings import write
from support import HEADERS, _http, body, failing_rules, post
from upstreams import as_json, recording, upstream

import replay
from replay.protocol.answers import read_answer
from replay.protocol.events import encode, events_of
from replay.protocol.traffic import Answer

ENDPOINTS = ["/v1/files", "/v1/models", "/v1/models/claude-sonnet-5", "/v1/messages/batches", "/v1/skills"]
SKILLS = {"version": 1, "origin": "scripted", "turns": [{"http": "GET /v1/skills", "response": {"json": {"data": []}}}]}


@pytest.mark.parametrize("path", ENDPOINTS)
@pytest.mark.parametrize(
    ("headers", "status", "rule"),
    [
        ({"anthropic-version": "2023-06-01"}, 401, "api-key-missing"),
        ({"x-api-key": "dummy"}, 400, "api-version-invalid"),
        (HEADERS | {"anthropic-version": "2023-01-06"}, 400, "api-version-invalid"),
    ],
)
def test_every_endpoint_asks_for_a_key_and_a_version(tmp_path, path, headers, status, rule):
    with replay.MessagesAPI(write(tmp_path / "c.yaml", json.dumps(SKILLS)), expect=rule) as api:
        assert _http.get(api.url + path, headers=headers).status_code == status
        assert _http.get(api.url + path, headers=HEADERS).status_code == 200
    assert failing_rules(api.findings) == [rule]


def test_a_health_check_is_refused_and_fails_no_test():
    with replay.MessagesAPI() as api:
        assert _http.get(f"{api.url}/v1/models").status_code == 401
    assert api.findings == []


def test_a_rule_that_is_off_refuses_no_endpoint():
    with replay.MessagesAPI(ignore="api-key-missing") as api:
        assert _http.get(f"{api.url}/v1/files", headers={"anthropic-version": "2023-06-01"}).status_code == 200


def test_no_two_replies_share_a_request_id(tmp_path):
    with replay.MessagesAPI(write(tmp_path / "c.yaml", json.dumps(SKILLS))) as api:
        replies = [_http.get(api.url + path, headers=HEADERS) for path in [*ENDPOINTS * 2, "/v1/files/file_none"]]
        replies.append(post(api.reply("Hi").url, body()))
    assert len({reply.headers["request-id"] for reply in replies}) == len(replies)
    assert replies[-2].json()["request_id"] == replies[-2].headers["request-id"]


def test_a_429_names_the_limit_and_its_reset():
    with replay.MessagesAPI() as api:
        headers = post(api.fault(replay.rate_limited(retry_after=30)).reply("Hi").url, body()).headers

    def reset(limit):
        return datetime.fromisoformat(headers[f"anthropic-ratelimit-{limit}-reset"].replace("Z", "+00:00"))

    assert headers["anthropic-ratelimit-requests-remaining"] == "0"
    assert (reset("requests") - reset("tokens")).total_seconds() == 30


def test_a_count_with_context_editing_has_the_count_before_it(messages_api):
    count, asked = messages_api.client.beta.messages.count_tokens, body()
    del asked["max_tokens"]
    editing = {"edits": [{"type": "clear_tool_uses_20250919"}]}
    edited = count(**asked, betas=["context-management-2025-06-27"], context_management=editing)
    assert edited.context_management.original_input_tokens == edited.input_tokens
    assert count(**asked).context_management is None


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("beta", "fields", "added"),
    [
        ("thinking-binding-controls-2026-08-01", {}, "input_transformations"),
        ("resumption-2026-10-08", {"resumption": {"type": "enabled"}}, "incomplete_content"),
    ],
)
def test_a_beta_adds_its_field_to_a_scripted_reply(messages_api, beta, fields, added, stream):
    url = messages_api.reply("With").reply("Without").url
    reply = post(url, body(model="claude-opus-5-5", stream=stream, **fields), anthropic_beta=beta)
    assert read_answer(200, {}, reply.content).message[added] == []
    assert added not in post(url, body("Other")).json()


def test_a_retry_with_a_credit_says_that_it_was_redeemed(messages_api):
    create = messages_api.fault(replay.refusal()).reply("Hi").client.beta.messages.create
    betas = ["fallback-credit-2026-07-01"]
    refused = create(**body(model="claude-fable-5"), betas=betas)
    token = refused.stop_details.fallback_credit_token
    retried = create(**body(model="claude-opus-5"), betas=betas, fallback_credit_token=token)
    assert (refused.usage.fallback_credit, retried.usage.fallback_credit.status.type) == (None, "redeemed")


def federated(url):
    credentials = anthropic.WorkloadIdentityCredentials(
        identity_token_provider=lambda: "an-identity-token", federation_rule_id="fdrl_1", organization_id="org"
    )
    return anthropic.Anthropic(base_url=url, credentials=credentials)


def test_a_client_that_exchanges_a_token_just_works():
    with replay.MessagesAPI() as api, federated(api.reply("One").reply("Two").url) as client:
        assert [client.messages.create(**body(each)).content[0].text for each in "ab"] == ["One", "Two"]
    assert api.findings == []


def test_a_stored_dummy_token_expires_before_a_real_run_can_use_it(messages_api):
    token = _http.post(f"{messages_api.url}/v1/oauth/token", json={"grant_type": "refresh_token"}).json()
    assert token["expires_in"] <= 1 and "refresh_token" not in token


def test_a_token_exchange_is_passed_on_and_never_recorded(tmp_path):
    granted = as_json({"access_token": "granted", "token_type": "Bearer", "expires_in": 600})
    said = as_json({"id": "msg_1", "type": "message", "content": [], "stop_reason": "end_turn"})
    with upstream(granted, said) as server, recording(tmp_path / "c.yaml", server.url) as take:
        federated(take.url).messages.create(**body())
    assert json.loads(server.seen[0].body)["assertion"] == "an-identity-token"
    assert "token" not in (tmp_path / "c.yaml").read_text().replace("max_tokens", "")


@pytest.mark.parametrize("path", ["/chat/completions", "/v1/chat/completions/", "/v1/responses"])
def test_the_help_for_openais_format_names_the_provider(path):
    with replay.MessagesAPI(expect="no-matching-turn") as api:
        assert _http.post(api.url + path, json={}).status_code == 404
    assert "Anthropic provider" in api.findings[0].help


@pytest.mark.parametrize("start", [b"\xef\xbb\xbf", b"retry: 3000\n\n", b"id: 1\n", b": a comment\n"])
def test_a_stream_is_known_however_it_opens(start):
    stream = encode(events_of(Answer({"content": [{"type": "text", "text": "Hi"}], "stop_reason": "end_turn"})))
    assert read_answer(200, {}, start + stream) == read_answer(200, {}, stream) != None  # noqa: E711
