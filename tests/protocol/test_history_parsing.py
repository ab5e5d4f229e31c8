"""Skipping the bytes of a known history must never change what a body means."""

import orjson
import pytest
from support import assistant, body, user

from replay.protocol.history import Histories
from replay.protocol.traffic import parse_body

KNOWN = [user("One"), assistant("Two"), user("Three")]
KNOWN_BYTES = orjson.dumps(KNOWN)[1:-1]


@pytest.fixture
def histories():
    histories = Histories()
    histories.extend(histories.empty, KNOWN)
    return histories


def test_known_messages_are_not_parsed_again(histories):
    request = body(*KNOWN, assistant("Four"), user("Five"))
    parsed = histories.parse(orjson.dumps(request))
    assert parsed == request
    assert all(got is known for got, known in zip(parsed["messages"], KNOWN, strict=False))


@pytest.mark.parametrize(
    "template",
    [
        b'{"messages":[%b]}',
        b'{"messages":[%b,]}',
        b'{"messages":[%b,{"role":"user"',
        b'{"messages":[%b, 1]}',
        b'{"metadata":{"messages":[%b,1]},"messages":[2]}',
        b'{"messages":[%b,1],"messages":[2]}',
        b'{"messages":[%b,1],"messages":null}',
        b'[{"messages":[%b,1]}]',
        b"           %b,1",
    ],
)
def test_any_body_reads_as_it_would_in_full(histories, template):
    sent = template % KNOWN_BYTES
    assert histories.parse(sent) == parse_body(sent)
