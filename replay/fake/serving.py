"""A stored message as the answer to one request: its model, usage, diagnostics and container expiry."""

from __future__ import annotations

from dataclasses import replace

from ..cassette.scripted import scripted_id
from ..protocol.exchange import Exchange
from ..protocol.models import dated_id
from ..protocol.times import seconds_of, timestamp
from ..protocol.traffic import Answer
from ..protocol.usage import diagnose, served_usage, simulated_usage
from ..protocol.values import Json, as_dict, as_text

_CONTAINER_SECONDS = 3600
# A response that was recorded this recently is served exactly as it was.
_FRESH_SECONDS = 120


def _container(container: Json, now: float, recorded_at: float | None) -> Json:
    """A container has as long to live as it had when it was recorded, so a cassette does not age."""
    try:
        lifetime = seconds_of(as_text(container.get("expires_at"))) - (recorded_at or 0.0)
    except ValueError:
        lifetime = 0.0
    if recorded_at is not None and abs(now - recorded_at) < _FRESH_SECONDS < lifetime:
        return container
    return container | {"expires_at": timestamp(now + (lifetime if 0 < lifetime < 31 * 86400 else _CONTAINER_SECONDS))}


def as_served(answer: Answer, exchange: Exchange, *, recorded_at: float | None, simulate: bool) -> Answer:
    """The exchange has been through the cache. With `simulate`, recorded usage gives way to the model's."""
    message = dict(answer.message)
    message.setdefault("model", dated_id(exchange.params.model_id))
    message["usage"] = served_usage(exchange, answer) | (simulated_usage(exchange, answer) if simulate else {})
    if exchange.params.data.get("diagnostics") and (simulate or "diagnostics" not in message):
        message["diagnostics"] = diagnose(exchange)
    if container := as_dict(message.get("container")):
        message["container"] = _container(container, exchange.time or 0.0, recorded_at)
    # A thread is continued by this id, so it must name one response.
    if exchange.thread and as_text(message.get("id")) in exchange.issued.by_message_id:
        message["id"] = scripted_id("msg_01", f"again/{exchange.number}")
    return replace(answer, body=message)
