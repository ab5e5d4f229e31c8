"""Fallback models"""

from __future__ import annotations

from collections.abc import Iterator

from ..protocol.blocks import text_of
from ..protocol.exchange import Exchange
from ..protocol.models import alias_of
from ..protocol.values import Json, as_dict
from .examples import Step, body, pick, sent
from .finding import Level
from .registry import DOCS, Phase, Violation, rule
from .request_facts import with_fallbacks


@rule(
    "fallback-repeated",
    Level.REJECTED,
    Phase.PARAMS,
    help="name each model once, counting the one in `model`",
    evidence="B: the page on refusals and fallback; wording unknown",
    link=f"{DOCS}/build-with-claude/refusals-and-fallback",
    example=lambda bad: sent(
        body(model="claude-fable-5", fallbacks=[{"model": pick(bad, "claude-fable-5", "claude-opus-5")}]),
        "server-side-fallback-2026-07-01",
    ),
)
def fallback_repeated(exchange: Exchange) -> Iterator[Violation]:
    """An entry of `fallbacks` names the requested model, or the model of an earlier entry."""
    tried: set[str] = set()
    for place, params in with_fallbacks(exchange):
        if alias_of(params.model_id) in tried:
            problem = "must be distinct from the requested model and the other fallbacks"
            yield Violation(f"{place}model: '{params.model_id}' {problem}", f"{place}model")
        tried.add(alias_of(params.model_id))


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
    link=f"{DOCS}/build-with-claude/fallback-credit",
    example=lambda bad: _redeeming(**pick(bad, {"fallbacks": "default"}, {})),
)
def fallback_credit_conflict(exchange: Exchange) -> Iterator[Violation]:
    """`fallback_credit_token` comes with `fallbacks`. Or the retry goes on from the refused text, and that text
    ends in whitespace, or the request has an output format or forces a tool.
    """
    params = exchange.params
    if not (token := params.data.get("fallback_credit_token")):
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
