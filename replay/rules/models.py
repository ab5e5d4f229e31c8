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

INVALID_ON_BEDROCK = "The provided model identifier is invalid."


def may_be_served(exchange: Exchange) -> bool:
    """Whether a recording shows that the model's id was taken, or an upstream is to decide on it."""
    # The request before counts, as this one may have no answer.
    recordings = (recorded_for_model(one, exchange.params.model_id) for one in (exchange, exchange.previous))
    answers = (recorded.answer for recorded in recordings if recorded)
    was_taken = any(answer.status != 404 and INVALID_ON_BEDROCK not in answer.error_message for answer in answers)
    # The upstream gives its own refusal, or is a gateway that has the model.
    is_forwarded = exchange.envelope.has_key is not None and not exchange.issued.complete
    return was_taken or is_forwarded


def _was_used_before(exchange: Exchange) -> bool:
    """Whether an earlier request of the run had this model and was not refused, and so got any advice about it."""
    earlier = exchange.previous
    while earlier is not None:
        is_refused = earlier.answer is not None and earlier.answer.status != 200
        if earlier.params.model_id == exchange.params.model_id and not is_refused:
            return True
        earlier = earlier.previous
    return False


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
    does not know, gets advice too, unless the recording that is checked holds the API's 404 for it. Advice is given
    once for each model.
    """
    for violation in _doubts_about_model(exchange) if exchange.params.model_id and exchange.fresh_params else ():
        if violation.level is not Level.ADVICE or not _was_used_before(exchange):
            yield violation


def _doubts_about_model(exchange: Exchange) -> Iterator[Violation]:
    model_id, model, models = exchange.params.model_id, exchange.params.model, exchange.params.models
    if model.lifecycle == "retired":
        retired = f"`{model_id}` was retired from the Claude API{f' on {model.retires_on}' if model.retires_on else ''}"
        if (is_first_party(model_id) or model_id in models) and not may_be_served(exchange):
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
