"""Fallback models"""

from __future__ import annotations

from collections.abc import Iterator

from ..protocol.exchange import Exchange
from ..protocol.models import alias_of
from .examples import body, pick, sent
from .finding import Level
from .registry import DOCS, Phase, Violation, rule
from .request_facts import (
    with_fallbacks,
)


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
