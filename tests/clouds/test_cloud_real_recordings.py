"""A client gets from the fake what it got from the cloud. For that, it is also given the recorded bytes themselves."""

import json
from contextlib import closing

import pytest
from cloud_clients import ask, boto3_client, chunks_of, sdk_client
from support import RECORDINGS, cli, needs_recordings
from upstreams import upstream

import replay
from replay.cassette.files import read_recording
from replay.protocol.dialects import DIALECTS
from replay.protocol.http import HttpReply

pytestmark = [needs_recordings, pytest.mark.filterwarnings("ignore:The model .* is deprecated")]

FILES = sorted(file for file in RECORDINGS.glob("*/cloud/*.yaml"))
BEDROCK_FILES = [file for file in FILES if "vertex" not in file.name]


def exchanges_of(file):
    """Each request, and the reply as it was recorded."""
    recording = read_recording(file)
    records = {tuple(record.request.place): record.response for record in recording.records}
    for found in recording.found:
        recorded = records[found.place]
        data = recorded.body if isinstance(recorded.body, bytes) else json.dumps(recorded.body).encode()
        yield found, HttpReply(200, {"content-type": recorded.headers["content-type"]}, data)


def by_sdk(url, found, stream):
    platform = found.target.dialect
    fields = {key: value for key, value in found.body.items() if key != "stream"}
    request = {"model": found.target.model, "max_tokens": fields.pop("max_tokens"), "messages": fields.pop("messages")}
    with sdk_client(platform, url, timeout=60) as client:
        message = ask(client, request | {"extra_body": fields}, stream).to_dict()
    # The SDK adds these to what it assembles from a stream.
    content = [{key: value for key, value in block.items() if value is not None} for block in message["content"]]
    return {key: value for key, value in message.items() if value is not None} | {"content": content}


def by_boto3(url, found):
    request = {"modelId": found.target.model, "body": json.dumps(found.body)}
    with closing(boto3_client(url)) as client:
        if not found.target.stream:
            return json.load(client.invoke_model(**request)["body"])
        return joined(chunks_of(client.invoke_model_with_response_stream(**request)))


def joined(events):
    """Without what is chance: where text is cut, how a tool's input is spaced, and the first count of the output."""
    pieces = {}
    for event in events:
        if delta := event["type"] == "content_block_delta" and event["delta"]:
            key = next(key for key in delta if key != "type")
            pieces[event["index"], key] = pieces.get((event["index"], key), "") + delta[key]
    texts = {place: json.loads(text or "{}") if "partial_json" in place else text for place, text in pieces.items()}
    del events[0]["message"]["usage"]["output_tokens"]
    usage = events[0]["message"].pop("usage") | events[-2].pop("usage")
    return [event for event in events if event["type"] != "content_block_delta"], texts, usage


def test_there_are_recordings_of_both_clouds():
    assert len(FILES) > len(BEDROCK_FILES) > 30


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_the_sdk_gets_the_same_messages_streamed_or_not(file):
    exchanges = list(exchanges_of(file))
    with upstream(*(reply for _, reply in exchanges)) as cloud:
        originals = [
            by_sdk(cloud.url, found, DIALECTS[found.target.dialect].fields(found.target, found.body).get("stream"))
            for found, _ in exchanges
        ]
    for stream in (False, True):
        with replay.MessagesAPI(file, match="exact") as api:
            assert [by_sdk(api.url, found, stream) for found, _ in exchanges] == originals != []


@pytest.mark.parametrize("file", BEDROCK_FILES, ids=lambda file: file.stem)
def test_boto3_gets_the_same_from_the_converted_cassette(file, tmp_path):
    exchanges = list(exchanges_of(file))
    with upstream(*(reply for _, reply in exchanges)) as cloud:
        originals = [by_boto3(cloud.url, found) for found, _ in exchanges]
    assert cli("convert", file, tmp_path / "converted.yaml").exit_code == 0
    with replay.MessagesAPI(tmp_path / "converted.yaml", match="exact") as api:
        assert [by_boto3(api.url, found) for found, _ in exchanges] == originals != []
