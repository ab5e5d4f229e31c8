"""Fallback models"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from ..protocol.blocks import is_server_result, text_of
from ..protocol.changes import Change
from ..protocol.differ import history_changes, value_changes
from ..protocol.exchange import Exchange
from ..protocol.models import alias_of
from ..protocol.params import Params
from ..protocol.values import Json, as_dict, as_text
from .examples import Step, body, pick, sent
from .finding import Level
from .registry import DOCS, Phase, Violation, rule
from .request_facts import with_fallbacks

_FALLBACK_PAGE = f"{DOCS}/build-with-claude/refusals-and-fallback"
_CREDIT_PAGE = f"{DOCS}/build-with-claude/fallback-credit"
_CREDIT_SECONDS = 300
_TARGETS_LISTED_ON = "2026-11-09"
_FIELDS_OF_PROMPT = (
    *("system", "tools", "tool_choice", "thinking", "cache_control"),
    *("output_config", "mcp_servers", "context_management", "container"),
)
_FREE_BETAS = ("server-side-fallback-", "fallback-credit-")


def _falling_back_to(model: str) -> Step:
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


def _redeeming(**fields: object) -> list[Step]:
    def retry(response: Json) -> Json:
        token = as_dict(response.get("stop_details")).get("fallback_credit_token", "the-token-of-the-refusal")
        return body(model="claude-opus-5", fallback_credit_token=token, **fields)

    refused = sent(body(model="claude-fable-5"), "fallback-credit-2026-07-01", "server-side-fallback-2026-07-01")
    return [refused._replace(reply={"content": [], "stop_reason": "refusal"}), Step(retry, refused.headers)]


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
    # An entry of a batch may have a token, which the API ignores.
    if not (token := params.data.get("fallback_credit_token")) or exchange.envelope.is_batch:
        return
    if params.data.get("fallbacks"):
        yield Violation("fallback_credit_token: cannot be combined with `fallbacks`", "fallbacks")
    last = exchange.prefix.message
    # In `best_effort` mode a token that fails is ignored.
    if (
        last.role != "assistant"
        or as_dict(token).get("mode") == "best_effort"
        or not (words := text_of(last.blocks[-1:]))
    ):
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
    sent_token = exchange.params.data.get("fallback_credit_token")
    # An entry of a batch may have a token, which the API ignores.
    if not (token := as_text(as_dict(sent_token).get("token", sent_token))) or exchange.envelope.is_batch:
        return None
    earlier = exchange.previous
    while earlier is not None and _credit_of(earlier).get("fallback_credit_token") != token:
        earlier = earlier.previous
    return None if earlier is None or earlier.is_partial or exchange.is_partial else earlier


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
    is_strict = as_dict(exchange.params.data.get("fallback_credit_token")).get("mode") != "best_effort"
    if is_strict and (refused := _refusal_redeemed_by(exchange)) and (obstacle := _obstacle(exchange, refused)):
        path = obstacle.change.path if obstacle.change else "fallback_credit_token"
        yield Violation(f"fallback_credit_token: {obstacle.problem}", path, change=obstacle.change)
