# MOVED
from collections.abc import Callable

from ..protocol.dialects import API, dialect_at
from ..protocol.dialects.api import ReplyContext
from ..protocol.http import HttpReply
from ..protocol.traffic import Answer


def codec_for(target: str) -> Callable[[Answer, None], HttpReply]:
    return lambda answer, _: dialect_at(target).encode(answer, ReplyContext())


def json_or_events(answer: Answer, *, stream: bool = False, number: int) -> HttpReply:
    return API.encode(answer, ReplyContext(number, stream=stream))
