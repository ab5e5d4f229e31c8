"""Models, their context windows and their fallbacks"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from ..errors import did_you_mean
from ..protocol.blocks import is_server_result, text_of, type_of
from ..protocol.changes import Change
from ..protocol.clouds import is_deployment
from ..protocol.differ import history_changes, value_changes
from ..protocol.exchange import Exchange, Recorded
from ..protocol.models import Model, alias_of, is_first_party
from ..protocol.params import Params
from ..protocol.usage import recorded_usage, total_input
from ..protocol.values import Json, as_dict, as_text
from .examples import Sending, body, pick, sent
from .finding import Level
from .registry import DOCS, Phase, Violation, rule
from .request_facts import earlier_in_run, recorded_for_model, with_fallbacks

INVALID_ON_BEDROCK = "The provided model identifier is invalid."
# The share by which an estimate may be too high, from `scripts/measure_tokens.py` on prompts of 1,000 tokens or
# more. For text and client tools the worst case is 11%, and the p90 of held-out sources 14%.
_ERROR_OF_TEXT = 0.15
# With images or server tools the worst case is 27%.
_ERROR_OF_THE_REST = 0.3
_COUNT_IN_REFUSAL = re.compile(r"prompt is too long: (\d{1,12}) tokens")
_FALLBACK_PAGE = f"{DOCS}/build-with-claude/refusals-and-fallback"
_CREDIT_PAGE = f"{DOCS}/build-with-claude/fallback-credit"
_CREDIT_SECONDS = 300
_TARGETS_LISTED_ON = "2026-11-09"
_FIELDS_OF_PROMPT = (
    *("system", "tools", "tool_choice", "thinking", "cache_control"),
    *("output_config", "mcp_servers", "context_management", "container"),
)
_FREE_BETAS = ("server-side-fallback-", "fallback-credit-")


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
    unrefused = (each for each in earlier_in_run(exchange) if each.answer is None or each.answer.status == 200)
    return any(each.params.model_id == exchange.params.model_id for each in unrefused)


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


def _falling_back_to(model: str) -> Sending:
    return sent(body(model="claude-fable-5", fallbacks=[{"model": model}]), "server-side-fallback-2026-07-01")


@rule(
    "fallback-repeated",
    Level.REJECTED,
    Phase.PARAMS,
    help="name each model once, counting the one in `model`",
    evidence="B: the page on refusals and fallback; wording unknown",
    link=_FALLBACK_PAGE,
    example=lambda bad: _falling_back_to(pick(bad, "claude-fable-5", "claude-opus-5")),
)
def fallback_repeated(exchange: Exchange) -> Iterator[Violation]:
    """An entry of `fallbacks` names the requested model, or the model of an earlier entry."""
    tried: set[str] = set()
    for place, params in with_fallbacks(exchange):
        if alias_of(params.model_id) in tried:
            problem = "must be distinct from the requested model and the other fallbacks"
            yield Violation(f"{place}model: '{params.model_id}' {problem}", f"{place}model")
        tried.add(alias_of(params.model_id))


def _why_not_permitted(requested: Params, fallback: Params) -> str:
    """The reason for which one model may not answer for another, or "". A model newer than our lists may."""
    targets = requested.model.fallback_targets
    is_too_new = not fallback.model.name or (fallback.model.released_on or "") > _TARGETS_LISTED_ON
    if targets is None or fallback.model.name in targets or (targets and is_too_new):
        return ""
    permitted = f"only to {', '.join(targets)}" if targets else "to no other model"
    return f"'{fallback.model_id}' is not a permitted fallback: '{requested.model_id}' falls back {permitted}"


@rule(
    "fallback-not-permitted",
    Level.REJECTED,
    Phase.PARAMS,
    unless_accepted=True,
    help='name a model among the `allowed_fallback_models` that the Models API lists, or send `fallbacks: "default"`',
    evidence="B: the pages on fallback and its credit; wording unknown",
    link=_FALLBACK_PAGE,
    example=lambda bad: _falling_back_to(pick(bad, "claude-sonnet-5", "claude-opus-4-8")),
)
def fallback_not_permitted(exchange: Exchange) -> Iterator[Violation]:
    """An entry of `fallbacks` names a model that is not among the permitted targets of the requested one."""
    for place, params in with_fallbacks(exchange):
        if place and (problem := _why_not_permitted(exchange.params, params)):
            yield Violation(f"{place}model: {problem}", f"{place}model")


def _credit_sent(exchange: Exchange) -> Json:
    """The request's `fallback_credit_token` as an object, or `{}`. The API ignores it in an entry of a batch."""
    credit = None if exchange.envelope.is_batch else exchange.params.data.get("fallback_credit_token")
    return {"token": credit} if as_text(credit) else as_dict(credit)


def _redeeming(**fields: object) -> list[Sending]:
    def retry(response: Json) -> Json:
        token = as_dict(response.get("stop_details")).get("fallback_credit_token", "the-token-of-the-refusal")
        return body(model="claude-opus-5", fallback_credit_token=token, **fields)

    refused = sent(body(model="claude-fable-5"), "fallback-credit-2026-07-01", "server-side-fallback-2026-07-01")
    return [refused._replace(reply={"content": [], "stop_reason": "refusal"}), Sending(retry, refused.headers)]


@rule(
    "fallback-credit-conflict",
    Level.REJECTED,
    help="retry without `fallbacks`, and append the refused text only if `fallback_has_prefill_claim` is true",
    evidence="B: the API reference; wording unknown",
    link=_CREDIT_PAGE,
    example=lambda bad: _redeeming(**pick(bad, {"fallbacks": "default"}, {})),
)
def fallback_credit_conflict(exchange: Exchange) -> Iterator[Violation]:
    """`fallback_credit_token` comes with `fallbacks`. Or the retry goes on from the refused text, and that text
    ends in whitespace, or the request has an output format or forces a tool.
    """
    params = exchange.params
    if not (credit := _credit_sent(exchange)):
        return
    if params.data.get("fallbacks"):
        yield Violation("fallback_credit_token: cannot be combined with `fallbacks`", "fallbacks")
    last = exchange.prefix.message
    # In `best_effort` mode a token that fails is ignored.
    if last.role != "assistant" or credit.get("mode") == "best_effort" or not (words := text_of(last.blocks[-1:])):
        return
    problem = "fallback_credit_token: the refused response cannot be continued"
    if words[-1].isspace():
        path = f"messages.{exchange.prefix.length - 1}"
        yield Violation(f"{problem} from trailing whitespace", path, help="strip the end of the appended text")
    if params.output_format or params.forces_tool:
        path = "tool_choice" if params.forces_tool else params.output_format_path
        yield Violation(f"{problem} with this `{path}`", path)


def _credit_of(refused: Exchange) -> Json:
    return as_dict(refused.response.get("stop_details"))


def _refusal_redeemed_by(exchange: Exchange) -> Exchange | None:
    """The earlier exchange whose refusal carried this request's token. A token from elsewhere has none."""
    if exchange.is_partial or not (token := as_text(_credit_sent(exchange).get("token"))):
        return None
    refusals = (each for each in earlier_in_run(exchange) if _credit_of(each).get("fallback_credit_token") == token)
    refused = next(refusals, None)
    return None if refused is None or refused.is_partial else refused


def _redeemed_fields(exchange: Exchange) -> Json:
    """What a retry must have in common with the refused request, beside its messages."""
    betas = sorted({beta for beta in exchange.envelope.betas or () if not beta.startswith(_FREE_BETAS)})
    return {key: exchange.params.data.get(key) for key in _FIELDS_OF_PROMPT} | {"anthropic-beta": betas}


class _Obstacle(NamedTuple):
    """Why a token is not redeemed."""

    # As `usage.fallback_credit` has it.
    reason: str
    problem: str
    change: Change | None = None


def _obstacle(exchange: Exchange, refused: Exchange) -> _Obstacle | None:
    history, may_continue = exchange.prefix, _credit_of(refused).get("fallback_has_prefill_claim")
    continues = history.length == refused.prefix.length + 1 and history.message.role == "assistant"
    changes = chain(
        value_changes(_redeemed_fields(refused), _redeemed_fields(exchange)),
        history_changes(refused.prefix.tail(), history.truncated(history.length - continues).tail()),
    )
    if change := next(changes, None):
        return _Obstacle("body_mismatch", "the request body does not match the refused request", change)
    # A recording says when a request began, and the refusal may have come much later.
    if exchange.issued.complete and (exchange.time or 0) - (refused.time or 0) > _CREDIT_SECONDS:
        return _Obstacle("expired", "the token expired 5 minutes after the refusal")
    if continues and may_continue is False:
        return _Obstacle("continuation_excluded", "this token does not allow an appended assistant message")
    if not continues and may_continue and any(map(is_server_result, refused.content)):
        return _Obstacle("continuation_only", "the token must be redeemed by continuing the partial response")
    # A model without fallbacks gives no token, so a script that gave one is at fault, and not the client.
    if refused.params.model.fallback_targets and (problem := _why_not_permitted(refused.params, exchange.params)):
        return _Obstacle("invalid_target_model", problem)
    return None


def credit_status(exchange: Exchange) -> Json | None:
    """What became of the request's token, for `usage.fallback_credit`. `None` if it has none that this run issued."""
    if (refused := _refusal_redeemed_by(exchange)) is None:
        return None
    obstacle = _obstacle(exchange, refused)
    return {"type": "not_applied", "reason": obstacle.reason} if obstacle else {"type": "redeemed"}


@rule(
    "fallback-credit-mismatch",
    Level.REJECTED,
    unless_accepted=True,
    help="within 5 minutes, send the refused request again with only a permitted `model` and the token changed, and "
    "append the refused content only if `fallback_has_prefill_claim` is true",
    evidence="B: the page on fallback credit; wording unknown",
    link=_CREDIT_PAGE,
    example=lambda bad: _redeeming(max_tokens=32, **pick(bad, {"system": "Be brief."}, {})),
)
def fallback_credit_mismatch(exchange: Exchange) -> Iterator[Violation]:
    """The retry that redeems a `fallback_credit_token` differs from the refused request in its prompt or its betas,
    goes to a model that is not permitted, comes after more than 5 minutes, or appends the refused response when it may
    not, or fails to when it must. In `best_effort` mode the API answers all the same, at full price. The finding
    becomes advice if the client then retries in a simpler form, as the documentation says to.
    """
    is_strict = _credit_sent(exchange).get("mode") != "best_effort"
    if is_strict and (refused := _refusal_redeemed_by(exchange)) and (obstacle := _obstacle(exchange, refused)):
        path = obstacle.change.path if obstacle.change else "fallback_credit_token"
        yield Violation(f"fallback_credit_token: {obstacle.problem}", path, change=obstacle.change)
