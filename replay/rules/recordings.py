"""What a recording of the real API proves about a request."""

from __future__ import annotations

from ..protocol.exchange import Exchange, Recorded
from ..protocol.models import alias_of


def was_accepted(exchange: Exchange) -> bool:
    """The real API answered this very request, and it knows more than the rules do."""
    recorded = exchange.recorded
    return recorded is not None and recorded.is_same and recorded.answer.status == 200


def recorded_for_model(exchange: Exchange | None, model_id: str) -> Recorded | None:
    recorded = exchange.recorded if exchange else None
    return recorded if recorded and alias_of(recorded.model_id) == alias_of(model_id) else None
