"""The fresh part of a request, walked once beside the SDK's shapes, for all the rules about shape."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from ..protocol.exchange import Exchange
from ..protocol.values import Json
from ..shapes.known import saved_schema
from ..shapes.schema import Schema
from ..shapes.walk import Part, Walk


def walk_of(exchange: Exchange, schema: Schema) -> Walk:
    walk, shape = Walk(), schema.bodies[exchange.endpoint]
    if exchange.fresh_params:
        held_apart: Json = {"messages": [], "thread": exchange.thread or None}
        walk.body(
            {key: held_apart[key] for key in held_apart if key in exchange.sent_keys} | exchange.params.data, shape
        )
    request = Part({}, None, (), shape["object"], "")
    message_shape = shape["object"][""]["keys"]["messages"]["array"]
    for prefix in exchange.conversation.fresh_messages:
        walk.value(prefix.message.data, message_shape, request, ("messages", prefix.length - 1))
    return walk


# Each shape rule asks about the request that is being judged.
@lru_cache(maxsize=1)
def fresh_walk(exchange: Exchange) -> Walk:
    return walk_of(exchange, saved_schema())


def was_issued(part: Part, steps: tuple[Any, ...], exchange: Exchange) -> bool:
    """Whether the place is in a block that comes back as it was issued, whose faults are not the client's."""
    while part.holder is not None and part.kind != "messages:assistant":
        part, steps = part.holder, part.steps
    if part.holder is None or steps[0] != "content" or len(steps) == 1:
        return False
    source = exchange.echoed
    while source is not None and part.data["content"][steps[1]] not in source.content:
        source = source.echoed
    return source is not None
