"""Skipping the bytes of a known history must never change what a body means."""

import orjson
import pytest
from support import assistant, body, user

from replay.protocol.history import BodyParser, Histories
from replay.protocol.traffic import parse_body

KNOWN = [user("One"), assistant("Two"), user("Three")]
KNOWN_BYTES = orjson.dumps(KNOWN)[1:-1]
FOUR, FIVE = assistant("Four"), user("Five")


@pytest.fixture
def parser():
    histories = Histories()
    histories.extend(histories.empty, KNOWN)
    return BodyParser(histories)


def test_known_messages_are_not_parsed_again(parser):
    request = body(*KNOWN, FOUR, FIVE)
    parsed = parser.parse(orjson.dumps(request))
    assert parsed == request
    assert all(got is known for got, known in zip(parsed["messages"], KNOWN, strict=False))


def test_of_a_body_that_only_grew_nothing_else_is_parsed_again(parser):
    first = parser.parse(orjson.dumps(body(*KNOWN, FOUR, tools=[])))
    for added in ([FIVE], [FIVE, FOUR, FIVE]):
        request = body(*KNOWN, FOUR, *added, tools=[])
        parsed = parser.parse(orjson.dumps(request))
        assert parsed == request
        assert parsed["tools"] is first["tools"]
    assert first == body(*KNOWN, FOUR, tools=[])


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
        b'{"messages":[%b,1],"a":[0]}',
        b'{"messages":[%b,1,],"a":[0]}',
        b'{"messages":[%b,1, ],"a":[0]}',
        b'{"messages":[%b,1,2],"a":[1]}',
        b'{"messages":[%b,7,2],"a":[0]}',
        b'{"messages":[%b,1,2],"b":[3],"a":[0]}',
        b'{"messages":[%b,1,2],"messages":[3],"a":[0]}',
        b'{"messages":[%b,1,"],"a":[0]}',
        b'{"messages":[%b,1,123456789012345678901234567890],"a":[0]}',
        b'{"messages":[%b,1,' + b"[" * 300 + b"]" * 300 + b'],"a":[0]}',
    ],
)
@pytest.mark.parametrize("before", [b"%b", b'{"messages":[%b,1],"a":[0]}', b'{"messages":[%b,1 ],"a":[0]}'])
def test_any_body_reads_as_it_would_in_full(parser, before, template):
    parser.parse(before % KNOWN_BYTES)
    sent = template % KNOWN_BYTES
    assert parser.parse(sent) == parse_body(sent)
