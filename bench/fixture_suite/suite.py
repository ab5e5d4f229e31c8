"""Work to be timed, in the shape of tests."""

import contenders
import pytest
from workload import MODEL, Conversation

_FLOOR = contenders.floor(contenders.encoded(Conversation.of(1).responses))


def test_empty():
    """What pytest itself takes."""


def test_five_calls():
    for _ in range(5):
        reply = _FLOOR.messages.create(model=MODEL, max_tokens=16, messages=[{"role": "user", "content": "Hello"}])
        assert reply.stop_reason == "end_turn"


def test_fixture(messages_api):
    assert not messages_api.findings


def test_five_calls_to_a_script(messages_api):
    for _ in range(5):
        client = messages_api.reply("Hello").client
        reply = client.messages.create(model=MODEL, max_tokens=16, messages=[{"role": "user", "content": "Hello"}])
        assert reply.stop_reason == "end_turn"


@pytest.mark.messages_cassette("parallel-site-check", ignore="turns-unplayed")
def test_cassette(messages_api):
    assert not messages_api.client.is_closed()
