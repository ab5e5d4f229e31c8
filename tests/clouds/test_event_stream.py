"""AWS event streams, with botocore's decoder as the oracle."""

import base64
import json

import pytest
from botocore.eventstream import EventStreamBuffer
from hypothesis import given
from hypothesis import strategies as st
from recordings import noise

from replay.protocol.answers import read_answer
from replay.protocol.dialects import event_stream
from replay.protocol.traffic import Answer
from replay.secrets.patterns import mask

words = st.text() | st.sampled_from(['"bytes":"e30="', ":exception-type\x07\x00\x05other", '\\"}{'])
chunks = st.fixed_dictionaries({"type": st.just("content_block_delta"), "text": words})
errors = st.builds(lambda status, text: Answer.error(status, text).body, st.sampled_from([400, 429, 500, 529]), words)
streams = st.lists(chunks | errors, min_size=1, max_size=4)


def payload_of(event):
    return {"message": event["error"]["message"]} if event["type"] == "error" else event


@given(streams)
def test_botocore_and_we_read_what_was_written(events):
    data, buffer = b"".join(map(event_stream.encode, events)), EventStreamBuffer()
    buffer.add_data(data)
    payloads = [json.loads(frame.payload) for frame in buffer]
    unwrapped = [json.loads(base64.b64decode(p["bytes"])) if "bytes" in p else p for p in payloads]
    assert unwrapped == [payload_of(event) for event in events]
    assert list(event_stream.parse_events(data)) == events


@given(streams)
def test_a_stream_that_a_recorder_stored_as_text_is_still_read(events):
    damaged = b"".join(map(event_stream.encode, events)).decode(errors="replace").encode()
    assert event_stream.is_event_stream(damaged)
    assert list(event_stream.parse_events(damaged)) == events


@given(streams, st.integers(0, 600))
def test_the_end_of_the_last_whole_frame_is_found(events, size):
    frames = [event_stream.encode(event) for event in events]
    ends = [len(b"".join(frames[:count])) for count in range(len(frames) + 1)]
    assert event_stream.whole_frames(bytearray(b"".join(frames)[:size]), 0) == max(e for e in ends if e <= size)


@pytest.mark.parametrize("payload", [b'{"bytes":"A"}', b'{"bytes":"AAAA"}', b'{"bytes":"\\q"}'])
def test_a_damaged_payload_is_no_answer(payload):
    assert read_answer(200, {}, bytes(12) + b"\x0b:event-type\x07\x00\x05chunk" + payload) is None


def test_temporary_aws_keys_are_known_by_their_shape():
    assert mask("ASIA" + "7" + "Q" * 15) == mask("bedrock-api-key-" + noise(80)) == "<scrubbed>"
    assert mask("ASIAPACIFICMARKETING") == "ASIAPACIFICMARKETING"
