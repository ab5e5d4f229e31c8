"""Dollars for a `usage`, at the list prices or at the user's own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..protocol.models import alias_of
from ..protocol.values import Json, as_count, as_dict, as_list, as_text, without_nulls
from ..settings import PRICE_KEYS
from .price_list import BATCH, LIST_PRICES, PER_WEB_SEARCH, US_ONLY

# Model id to dollars per million tokens, under the keys of `PRICE_KEYS`.
Prices = Mapping[str, Mapping[str, float]]

# The totals of a `usage` leave out these of its `iterations`, which are billed all the same.
_BILLED_APART = ("compaction", "advisor_message")


class _Tokens(NamedTuple):
    """In the order of `PRICE_KEYS`."""

    uncached: int
    output: int
    read: int
    written_5m: int
    written_1h: int


def _count(fields: object, key: str) -> int:
    return max(0, as_count(as_dict(fields).get(key)))


def _tokens_of(usage: Json) -> _Tokens:
    written = _count(usage, "cache_creation_input_tokens")
    written_1h = min(written, _count(usage.get("cache_creation"), "ephemeral_1h_input_tokens"))
    others = (_count(usage, key) for key in ("input_tokens", "output_tokens", "cache_read_input_tokens"))
    return _Tokens._make((*others, written - written_1h, written_1h))


def _at_price(tokens: _Tokens, price: Mapping[str, float]) -> float:
    base = price["input"]
    rates = {"cache-read": base * 0.1, "cache-write-5m": base * 1.25, "cache-write-1h": base * 2, **price}
    return sum(count * rates[key] for key, count in zip(PRICE_KEYS, tokens, strict=True)) / 1e6


def _tokens_usd(usage: Json, model_id: str, overrides: Prices, *, fast: bool) -> float | None:
    tokens = _tokens_of(usage)
    if price := overrides.get(model_id) or overrides.get(alias_of(model_id)):
        return _at_price(tokens, price)
    listed = LIST_PRICES.get(alias_of(model_id))
    if listed is None or (factor := listed.fast if fast else 1) is None:
        return None
    if listed.long_prompt and sum(tokens) - tokens.output > listed.long_prompt[0]:
        listed = listed.long_prompt[1]
    rates = {"input": listed.input, "output": listed.output, "cache-read": listed.cache_read}
    return factor * _at_price(tokens, rates | without_nulls({"cache-write-5m": listed.cache_write_5m}))


def total_usd(amounts: Iterable[float | None]) -> float | None:
    """A sum with an unknown part is unknown."""
    listed = list(amounts)
    return None if None in listed else sum(filter(None, listed), 0.0)


def steps_billed_apart(usage: Json) -> list[Json]:
    return [step for step in map(as_dict, as_list(usage.get("iterations"))) if step.get("type") in _BILLED_APART]


def web_searches(usage: Json) -> int:
    return _count(usage.get("server_tool_use"), "web_search_requests")


def usd(usage: Json, model_id: str, overrides: Prices) -> float | None:
    """`None` for a model with no known price, which must never read as free."""
    fast = usage.get("speed") == "fast"
    # A step that names a model is an advisor's, which has its own speed.
    amount = total_usd(
        _tokens_usd(step, as_text(step.get("model")) or model_id, overrides, fast=fast and not step.get("model"))
        for step in (usage, *steps_billed_apart(usage))
    )
    if amount is None:
        return None
    amount *= BATCH if usage.get("service_tier") == "batch" else 1
    amount *= US_ONLY if usage.get("inference_geo") == "us" else 1
    return amount + web_searches(usage) * PER_WEB_SEARCH
