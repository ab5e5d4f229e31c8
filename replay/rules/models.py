"""Models"""

from __future__ import annotations

from collections.abc import Iterator

from ..errors import did_you_mean
from ..protocol.clouds import is_deployment
from ..protocol.exchange import Exchange
from ..protocol.models import Model, alias_of, is_first_party
from .examples import body, pick
from .finding import Level
from .recordings import recorded_for_model
from .registry import DOCS, Phase, Violation, rule


def _was_served(exchange: Exchange) -> bool:
    """A recording shows that the model existed. The request before counts, as this one may have no answer."""
    recordings = (recorded_for_model(one, exchange.params.model_id) for one in (exchange, exchange.previous))
    return any(recorded and recorded.answer.status != 404 for recorded in recordings)


def _is_forwarded(exchange: Exchange) -> bool:
    """A live request that we do not answer. The upstream gives its own 404, or is a gateway that has the model."""
    return exchange.envelope.has_key is not None and not exchange.issued.complete


def _replacement(model: Model) -> list[str]:
    return [f"its replacement is `{model.replacement}`"] if model.replacement else []


@rule(
    "model-unknown",
    Level.REJECTED,
    # Counting tokens needs the model too.
    Phase.ENVELOPE,
    status=404,
    help="name a model that the API serves; if this is one, add it under `[tool.messages-replay.models]`",
    evidence="A: recorded 404s; the dates are B",
    link=f"{DOCS}/about-claude/model-deprecations",
    example=lambda bad: body(model=pick(bad, "claude-3-7-sonnet-20250219", "claude-sonnet-5")),
)
def model_unknown(exchange: Exchange) -> Iterator[Violation]:
    """The model is retired. It is only advice when a recording shows that the API answered, and for an id of
    Bedrock, Vertex or a gateway, which retire models later. A model that is due to retire, or that the catalogue
    does not know, gets advice too, unless the recording that is checked holds the API's 404 for it.
    """
    model_id, model, models = exchange.params.model_id, exchange.params.model, exchange.params.models
    if not model_id or not exchange.fresh_params:
        return
    if model.lifecycle == "retired":
        retired = f"`{model_id}` was retired from the Claude API{f' on {model.retires_on}' if model.retires_on else ''}"
        if (is_first_party(model_id) or model_id in models) and not (_was_served(exchange) or _is_forwarded(exchange)):
            yield Violation(f"model: {model_id}", "model", [retired, *_replacement(model)])
        else:
            help = "move to a newer model, as new requests to the Claude API get a 404"
            yield Violation(retired, "model", _replacement(model), level=Level.ADVICE, help=help)
    elif model_id in (model.name, model.dated_id) or (model.name and not is_first_party(model_id)):
        if model.lifecycle == "deprecated":
            due = f", with its retirement set for {model.retires_on}" if model.retires_on else ""
            deprecated, help = f"`{model_id}` is deprecated{due}", "move to a newer model before this one is retired"
            yield Violation(deprecated, "model", _replacement(model), level=Level.ADVICE, help=help)
    elif not is_deployment(model_id, exchange.envelope.platform):
        # A known name with a date or suffix that it does not have is as unknown as a misspelt one.
        served = [name for name, other in models.items() if other.lifecycle != "retired"]
        nearest = did_you_mean(model.name or alias_of(model_id[:100].lower()), served)
        unknown = f"`{model_id}` is not a model that we know{nearest}"
        recorded = recorded_for_model(exchange, model_id)
        # In replay the cassette gives the 404 itself, since the test asks for it.
        if recorded and recorded.answer.error_message == f"model: {model_id}" and not exchange.issued.complete:
            yield Violation(f"model: {model_id}", "model", [unknown])
        else:
            notes = ["the API answers 404 for a model that it does not have"]
            yield Violation(unknown, "model", notes, level=Level.ADVICE)
