"""What a client sees: routes, headers, envelopes and the grammar of streams."""

import json
import time
from datetime import datetime

import anthropic
import freezegun
import pytest
from support import HEADERS, _http, body, echo, post, results_for, tool

import replay
from replay import call, thinking


def events(response):
    chunks = [chunk.splitlines() for chunk in response.text.split("\n\n") if chunk]
    parsed = [json.loads(data.removeprefix("data: ")) for _, data in chunks]
    assert [name for name, _ in chunks] == [f"event: {event['type']}" for event in parsed]
    return parsed


def deltas(stream, index):
    return [e["delta"] for e in stream if e["type"] == "content_block_delta" and e["index"] == index]


def test_the_grammar_of_a_stream():
    cited = {"type": "text", "text": "So it is.", "citations": [{"type": "char_location"}]}
    with replay.MessagesAPI() as api:
        api.reply(thinking("Hm."), cited, call("weather", city="Tromsø"), call("time"))
        response = post(api.url, body(stream=True, tools=[tool("weather"), tool("time")]))
    stream = events(response)
    assert response.headers["content-type"] == "text/event-stream; charset=utf-8"
    assert [e["type"] for e in stream[:3] + stream[-2:]] == [
        *("message_start", "content_block_start", "ping", "message_delta", "message_stop")
    ]
    assert (stream[0]["message"]["content"], stream[0]["message"]["stop_reason"]) == ([], None)
    assert [delta["type"] for delta in deltas(stream, 0)] == ["thinking_delta", "signature_delta"]
    assert [delta["type"] for delta in deltas(stream, 1)] == ["citations_delta", "text_delta"]
    assert [delta["partial_json"] for delta in deltas(stream, 2)] == ["", '{"city"', ': "Trom', 'sø"}']
    assert [delta["partial_json"] for delta in deltas(stream, 3)] == [""]
    assert stream[-2]["delta"]["stop_reason"] == "tool_use"


def test_programmatic_rounds_stream_as_the_api_does():
    with replay.MessagesAPI("utilisation-programmatic", ignore=["turns-unplayed", "reply-impossible"]) as api:
        first = events(post(api.url, body(stream=True)))
        message = api.requests[0].response
        container = first[-2]["delta"]["container"]["id"]
        second = events(
            post(api.url, body("Hello", echo(message), results_for(message), container=container, stream=True))
        )
    assert "container" not in first[0]["message"]
    assert deltas(first, 1) == []
    assert [event["type"] for event in second] == ["message_start", "message_stop"]
    assert second[0]["message"]["container"]["id"] == container
    assert second[0]["message"]["usage"] == {"input_tokens": 0, "output_tokens": 0}


def test_headers_and_the_error_envelope():
    with replay.MessagesAPI(expect="messages-empty") as api:
        ok = post(api.reply("ok").url, body(model="claude-haiku-4-5"), path="/messages?beta=true")
        refused = post(api.url, body(stream=True) | {"messages": []})
    assert ok.json()["model"] == "claude-haiku-4-5-20251001"
    assert {"request-id", "anthropic-organization-id", "anthropic-ratelimit-input-tokens-reset"} <= set(ok.headers)
    assert refused.json() == {
        "type": "error",
        "error": {"type": "invalid_request_error", "message": "messages: at least one message is required"},
        "request_id": refused.headers["request-id"],
    }


def test_a_doubled_v1_gets_a_hint_and_a_health_check_no_finding():
    with replay.MessagesAPI(expect="no-matching-turn") as api:
        assert _http.get(api.url).status_code == _http.head(api.url).status_code == 404
        assert api.findings == []
        assert "leave it out of the base URL" in post(api.url, body(), path="/v1/v1/messages").text


def test_count_tokens_is_recorded_or_else_estimated(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "version: 1\norigin: scripted\nturns:\n"
        "- request: {messages: [{role: user, content: Hello}]}\n  input_tokens: 777\n"
    )
    with replay.MessagesAPI(tmp_path / "c.yaml", expect="extra-field") as api:

        def count(prompt):
            return api.client.messages.count_tokens(
                model="claude-sonnet-5", messages=body(prompt)["messages"]
            ).input_tokens

        assert count("Hi") < count("Hi " * 100) < 777 == count("Hello") == count("Hello")
        assert "max_tokens: Extra inputs" in post(api.url, body(), path="/v1/messages/count_tokens").text


def test_models():
    with replay.MessagesAPI() as api:
        listed = [model.id for model in api.client.models.list(limit=3)]
        assert len(listed) == len(set(listed)) > 15
        assert [m.id for m in api.client.models.list(before_id=listed[4], limit=2).data] == listed[2:4]
        assert api.client.models.retrieve("claude-haiku-4-5").id == "claude-haiku-4-5-20251001"
        with pytest.raises(anthropic.NotFoundError, match="model: claude-nope"):
            api.client.models.retrieve("claude-nope")
        assert _http.get(f"{api.url}/v1/models?limit=0", headers=HEADERS).status_code == 400


def test_an_old_container_has_as_long_to_live_as_it_had(tmp_path):
    (tmp_path / "c.yaml").write_text("""
version: 1
origin: recorded
recorded_at: 2020-01-01T00:00:00Z
turns:
- response:
    content: []
    container: {id: container_1, expires_at: 2020-01-01T00:20:00Z}
    usage: {input_tokens: 1, output_tokens: 1}
""")
    with replay.MessagesAPI(tmp_path / "c.yaml") as api:
        api.clock.advance(days=1)
        expires_at = post(api.url, body()).json()["container"]["expires_at"]
    expiry = datetime.strptime(expires_at, "%Y-%m-%dT%H:%M:%S%z")
    assert expiry.timestamp() == pytest.approx(time.time() + 86400 + 1200, abs=60)


def test_freezegun_drives_expiry_in_the_servers_thread():
    with freezegun.freeze_time("2030-01-01") as frozen, replay.MessagesAPI(expect="ptc-result-late") as api:
        first = post(api.reply(call("f", from_code=True)).reply("ok").url, body(tools=[tool("f")])).json()
        frozen.tick(300)
        post(api.url, body("Hello", echo(first), results_for(first), container=first["container"]["id"]))
    assert first["container"]["expires_at"] == "2030-01-01T01:00:00Z"
