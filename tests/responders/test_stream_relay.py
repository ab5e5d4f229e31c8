"""Once a stream is ending, each chunk has all of it read again, and other requests wait for it."""

import httpx2
import pytest

from replay.protocol.events import encode, events_of
from replay.protocol.traffic import Answer
from replay.responders.upstream_client import StreamRelay


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_only_a_last_event_begins_the_end(line_end):
    failed = {"type": "mcp_tool_result", "tool_use_id": "mcptoolu_1", "content": [{"type": "error"}]}
    words = {"type": "text", "text": '\nevent: error\ndata: {"type":"error"}'}
    events = list(events_of(Answer({"content": [failed, words], "stop_reason": "end_turn"})))
    ending = []

    def chunks():
        for event in events:
            yield encode([event]).replace(b"\n", line_end)
            ending.append(relay.is_ending)

    relay = StreamRelay(httpx2.Response(200, content=chunks()), lambda _: None)
    relay.start()
    list(relay.chunks())

    assert ending == [event["type"] in ("message_delta", "message_stop") for event in events]
