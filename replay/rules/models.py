"""Models and their context windows"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..errors import did_you_mean
from ..protocol.blocks import is_server_result, type_of
from ..protocol.cache import total_input
from ..protocol.clouds import is_deployment
from ..protocol.exchange import Exchange, Recorded
from ..protocol.models import Model, alias_of, is_first_party
from ..protocol.usage import recorded_usage
from .examples import body, pick
from .finding import Level
from .recordings import recorded_for_model
from .registry import DOCS, Phase, Violation, rule

INVALID_ON_BEDROCK = "The provided model identifier is invalid."
# The share by which an estimate may be too high, from `scripts/measure_tokens.py` on prompts of 1,000 tokens or
# more. For text and client tools the worst case is 11%, and the p90 of held-out sources 14%.
_ERROR_OF_TEXT = 0.15
# With images or server tools the worst case is 27%.
_ERROR_OF_THE_REST = 0.3
_COUNT_IN_REFUSAL = re.compile(r"prompt is too long: (\d{1,12}) tokens")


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


class _Size(NamedTuple):
    """The tokens of a prompt: those that the API counted, and an estimate of what differs from that request."""

    counted: int
    estimated: float


def _recorded_count(recorded: Recorded) -> int:
    """The size of the recorded prompt, or 0 if the answer does not show it."""
    answer = recorded.answer
    if refusal := _COUNT_IN_REFUSAL.match(recorded.answer.error_message):
        return int(refusal[1])
    usage = recorded_usage(answer)
    # Server tools and compaction go over the prompt several times, and the usage adds those up.
    is_one_pass = not any(is_server_result(block) or type_of(block) == "compaction" for block in answer.content)
    return total_input(usage) if is_one_pass and not usage.get("server_tool_use") else 0


def _size_of(exchange: Exchange) -> _Size:
    params = exchange.params
    for source in (exchange, exchange.echoed):
        recorded = recorded_for_model(source, params.model_id)
        if recorded and recorded.weight is not None and (count := _recorded_count(recorded)):
            return _Size(count, (exchange.weight - recorded.weight) * params.token_scale)
    return _Size(0, exchange.weight * params.token_scale)


def _thinking_tokens(exchange: Exchange) -> float:
    messages = (prefix.message for prefix in exchange.prefix.backwards())
    blocks = (pair for message in messages for pair in zip(message.blocks, message.weights, strict=True))
    return sum(weight for block, weight in blocks if type_of(block) == "thinking") * exchange.params.token_scale


@rule(
    "prompt-too-long",
    Level.REJECTED,
    help="trim the history or shorten large tool results",
    evidence="A: a recorded 400",
    link=f"{DOCS}/build-with-claude/context-windows",
    example=lambda bad: body("word " * pick(bad, 250_000, 250), model="claude-haiku-4-5"),
)
def prompt_too_long(exchange: Exchange) -> Iterator[Violation]:
    """The input exceeds the context window. The count of a recording is used where there is one. An estimate
    must be over by more than its measured error, which is 15%, or 30% with images or server tools; inside that
    margin this is advice. What precedes a compaction does not count.
    """
    window = exchange.params.model.context_window
    counted, estimated = _size_of(exchange)
    if not window or counted + estimated <= window:
        return
    if any(edit.startswith(("compact", "clear_tool_uses")) for edit in exchange.params.context_edits):
        return
    error = _ERROR_OF_THE_REST if exchange.features & {"image", "server_tools"} else _ERROR_OF_TEXT
    # The API may leave earlier thinking out of the prompt.
    sure = estimated - min(_thinking_tokens(exchange), max(estimated, 0))
    least = counted + (sure / (1 + error) if sure >= 0 else sure * (1 + error))
    message = f"prompt is too long: {round(counted + estimated)} tokens > {window} maximum"
    recorded = recorded_for_model(exchange, exchange.params.model_id)
    if recorded and recorded.answer.message and (counted > window or exchange.weight <= (recorded.weight or 0)):
        if counted:
            yield Violation(message, "messages", ["the API took it when it was recorded"], level=Level.ADVICE)
    elif least > window:
        yield Violation(message, "messages", ["the number of tokens is an estimate"] if estimated else [])
    else:
        notes = [f"the number of tokens is an estimate, which may be {error:.0%} too high, so the prompt may fit"]
        yield Violation(message, "messages", notes, level=Level.ADVICE)
