"""The real recordings of the Batches and Files APIs, replayed through the SDK."""

import json
import re
from urllib.parse import urlsplit

import anthropic
import pytest
from support import RECORDINGS, cli, needs_recordings, recordings_index

import replay
from replay.cassette.files import read_recording

pytestmark = needs_recordings
NAMES = [
    name
    for name in (recordings_index() if RECORDINGS.is_dir() else ())
    if re.search("/batch_with|upload-file|uploadedfile|document_file_id|code_execution_files_vcr", name)
]


def parsed(body):
    return json.loads(body) if isinstance(body, bytes) else body


def send(client, record):
    """The SDK's own method for a recorded request. Gives the JSON that came back."""
    files, batches = client.files.with_raw_response, client.messages.batches.with_raw_response
    match record.method, urlsplit(record.url).path.split("/")[2:]:
        case "POST", ["files"]:
            return files.upload(file=("any.bin", b"\x00\xff")).json()
        case "GET", ["files"]:
            return files.list().json()
        case "GET", ["files", id, "content"]:
            return client.files.download(id).read()
        case "DELETE", ["files", id]:
            return files.delete(id).json()
        case "POST", ["messages", "batches"]:
            return batches.create(**parsed(record.request.body)).json()
        case "GET", ["messages", "batches", id]:
            return batches.retrieve(id).json()
        case "POST", ["messages", "batches", id, "cancel"]:
            return batches.cancel(id).json()
        case "GET", ["messages", "batches", id, "results"]:
            return [line.to_dict(mode="json") for line in client.messages.batches.results(id)]
    request = parsed(record.request.body) | {"stream": False}
    return client.post("/v1/messages", body=request, cast_to=object)


def test_all_the_recordings_are_found():
    assert len(NAMES) == 13


@pytest.mark.parametrize("converted", [False, True], ids=["as recorded", "converted"])
@pytest.mark.parametrize("name", NAMES)
def test_a_recording_replays_equal(name, converted, tmp_path):
    file, recording = RECORDINGS / name, read_recording(RECORDINGS / name)
    if converted:
        result = cli("convert", file, file := tmp_path / "converted.yaml")
        assert f"wrote {len(recording.records)} recorded turn" in result.stderr
    messages = iter(recording.found)
    with replay.MessagesAPI(file, match="exact") as api:
        for record in recording.records:
            try:
                got = send(api.client, record)
            except anthropic.APIStatusError as error:
                assert (error.status_code, error.body) == (record.status, parsed(record.response.body))
                continue
            if record.url.endswith("/results"):
                expected = [json.loads(line) for line in record.response.body.splitlines()]
            elif urlsplit(record.url).path == "/v1/messages":
                expected = next(messages).answer.message
                # The fake renews a container's expiry.
                for message in got, expected:
                    (message.get("container") or {}).pop("expires_at", None)
            else:
                expected = parsed(record.response.body)
                if url := expected.get("results_url"):
                    expected["results_url"] = str(api.client.base_url).rstrip("/") + urlsplit(url).path
            assert got == expected


@pytest.mark.parametrize("converted", [False, True], ids=["as recorded", "converted"])
def test_check_and_cost_see_the_entries_of_a_batch(converted, tmp_path):
    file = RECORDINGS / next(name for name in NAMES if "answers_staged_chats" in name)
    if converted:
        cli("convert", file, file := tmp_path / "converted.yaml")

    checked = json.loads(cli("check", file, "--format", "json").stdout)
    cost = json.loads(cli("cost", file, "--format", "json").stdout)

    assert checked["checked"]["requests"] == 2
    # 39 input tokens at $1 a million and 9 output tokens at $5, halved.
    assert sum(request["usd"] for request in cost["requests"]) == pytest.approx((39 + 9 * 5) / 2e6)
