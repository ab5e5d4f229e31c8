"""Against what the real API accepted, refused and answered."""

import json
from contextlib import suppress

import anthropic
import httpx2
import pytest
from recordings import in_messages_form
from support import RECORDINGS, body, cli, needs_recordings, post, recordings_index

import replay
from replay.cassette.files import read_recording
from replay.cassette.foreign import interaction_of
from replay.protocol.dialects import API
from replay.protocol.traffic import ABSENT
from replay.shapes.known import saved_schema
from replay.shapes.schema import Walk

pytestmark = needs_recordings


@pytest.fixture(scope="module")
def checked():
    """For each request that was not edited after recording: its answer, and its failing findings."""
    report = json.loads(cli("check", RECORDINGS, "--format", "json", "--ignore", "secret-in-recording").stdout)
    assert not report["errors"]
    failing = [finding for finding in report["findings"] if finding["level"] != "advice"]
    return [
        (found.answer, [f for f in failing if (f["file"], f["request"]) == (str(RECORDINGS / name), number)])
        for name, entry in recordings_index().items()
        if "likely_edited" not in entry["features"]
        for number, found in enumerate(read_recording(RECORDINGS / name).interactions(), 1)
        if found.answer
    ]


def test_what_the_api_accepted_is_not_rejected(checked):
    accepted = [findings for answer, findings in checked if answer.status == 200]
    assert len(accepted) > 1400
    assert [finding["rule"] for findings in accepted for finding in findings] == ["thinking-dropped"] * 2


def test_what_the_api_refused_is_rejected_in_its_words(checked):
    not_decidable = ("too complex", "prompt is too long", "file")
    refused = [(answer.body["error"]["message"], findings) for answer, findings in checked if answer.status == 400]
    assert len(refused) > 15
    for words, findings in refused:
        if not findings:
            assert any(part in words.lower() for part in not_decidable), words
        elif findings[0]["rule"] != "user-content-empty":
            assert findings[0]["message"] == words


def test_each_recorded_response_has_a_shape_that_may_be_sent_back(checked):
    shape = saved_schema().bodies["messages"]
    messages = [{"role": "assistant", "content": answer.content} for answer, _ in checked if answer.content]
    walk = Walk()
    walk.body(body(*messages), shape)
    assert len(walk.parts) > 3000
    assert {departure.steps for departure in walk.departures} == {("abort_reason",)}


def sdk_message(client, body, stream):
    known = {key: body[key] for key in ("model", "max_tokens", "messages")}
    options = {"extra_body": {k: v for k, v in body.items() if k != "stream"}, "timeout": 60}
    if stream:
        with client.beta.messages.stream(**known, **options) as events:
            message = events.get_final_message()
    else:
        message = client.beta.messages.create(**known, **options)
    return message.model_dump(mode="json", exclude_none=True, exclude={"container": {"expires_at"}}, warnings=False)


def client_answering(response):
    transport = httpx2.MockTransport(lambda _: response)
    return anthropic.Anthropic(
        api_key="dummy", base_url="http://127.0.0.1:9", http_client=httpx2.Client(transport=transport)
    )


def replayable():
    index = recordings_index() if RECORDINGS.is_dir() else {}
    return [
        name
        for name, entry in index.items()
        if not name.startswith("cloud/")
        and "likely_edited" not in entry["features"]
        and set(entry["statuses"]) == {200}
    ]


@pytest.mark.skipif(int(anthropic.__version__.split(".")[0]) < 2, reason="older SDKs lose newer blocks in streams")
@pytest.mark.parametrize("part", [0, *(pytest.param(part, marks=pytest.mark.slow) for part in range(1, 8))])
@pytest.mark.filterwarnings("ignore")
def test_recordings_replay_as_json_and_as_streams(part):
    compared = 0
    for name in replayable()[part::8]:
        recording = read_recording(RECORDINGS / name)
        pairs = [(r, found) for r in recording.records if (found := interaction_of(r, recording.document))]
        pairs = [(r, found) for r, found in pairs if found.body is not ABSENT and found.target.endpoint == "messages"]
        # The plain client cannot read Bedrock's binary streams, so there is nothing to compare them with.
        if any("with-response-stream" in record.url for record, _ in pairs):
            continue
        originals = []
        for record, found in pairs:
            raw = record.response.body
            response = httpx2.Response(200, content=raw) if isinstance(raw, bytes) else httpx2.Response(200, json=raw)
            response.headers["content-type"] = "application/json"
            originals.append(
                sdk_message(
                    client_answering(response),
                    in_messages_form(found),
                    found.body.get("stream"),
                )
            )
        for stream in (False, True) if pairs else ():
            with replay.MessagesAPI(
                RECORDINGS / name, ignore="thinking-dropped", levels={"request-drift": "harmful"}
            ) as api:
                headers = {"anthropic-version": "2023-06-01", "anthropic-beta": "as-recorded"}
                client = api.client.with_options(default_headers=headers)
                assert [sdk_message(client, in_messages_form(found), stream) for _, found in pairs] == originals, name
            compared += len(pairs)
    assert compared > 200


@pytest.mark.slow
def test_recorded_requests_get_their_recorded_status_with_the_headers_that_were_kept():
    for name, entry in recordings_index().items():
        found = [] if "likely_edited" in entry["features"] else read_recording(RECORDINGS / name).found
        if not found or not all(interaction.answer and interaction.body is not ABSENT for interaction in found):
            continue
        with suppress(replay.FindingsError), replay.MessagesAPI(RECORDINGS / name) as api:
            for interaction in found:
                path = "/v1/messages" + "/count_tokens" * (interaction.target.endpoint != "messages")
                betas = ",".join(API.envelope(interaction.body, interaction.envelope).betas or ()) or None
                post(
                    api.url,
                    in_messages_form(interaction),
                    path,
                    anthropic_beta=betas,
                )
        assert [request.status for request in api.requests] == [i.answer.status for i in found], name
        assert "request-drift" not in [finding.rule for finding in api.findings], name
