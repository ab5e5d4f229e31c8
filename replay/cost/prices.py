"""Dollars for a `usage`, at the user's own prices or at Anthropic's list prices as of December 2026.

The list is from https://platform.claude.com/docs/en/about-claude/pricing, and a test compares it with genai-prices.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..protocol.models import alias_of
from ..protocol.values import Json, as_count, as_dict, as_list, as_text, without_nulls
from ..settings import PRICE_KEYS

# Model id to dollars per million tokens, under the keys of `PRICE_KEYS`.
Prices = Mapping[str, Mapping[str, float]]

# The totals of a `usage` leave out these of its `iterations`, which are billed all the same.
_BILLED_APART = ("compaction", "advisor_message")


class ListPrice(NamedTuple):
    input: float
    output: float
    cache_read: float
    # What fast mode multiplies every price by; `None` if the model has no listed price for it.
    fast: float | None = None
    # The most input tokens at these prices, and the prices of the whole request beyond that.
    long_prompt: tuple[int, ListPrice] | None = None
    # Where it is not 1.25 times the input price.
    cache_write_5m: float | None = None


_BY_MODELS = {
    "fable-5-2 mythos-5-2": ListPrice(8, 40, 0.20, fast=2),
    "fable-5-1 mythos-5-1": ListPrice(10, 50, 0.25),
    "fable-5 mythos-5": ListPrice(10, 50, 1),
    "opus-5-6 opus-5-5": ListPrice(4, 20, 0.20, fast=2),
    "opus-5 opus-4-8": ListPrice(5, 25, 0.50, fast=2),
    "opus-4-7 opus-4-6 opus-4-5": ListPrice(5, 25, 0.50),
    "opus-4-1 opus-4 3-opus": ListPrice(15, 75, 1.50),
    "sonnet-5-6 sonnet-5-5": ListPrice(2, 10, 0.10),
    "sonnet-5": ListPrice(2, 10, 0.20),
    "sonnet-4-5": ListPrice(3, 15, 0.30, long_prompt=(200_000, ListPrice(6, 22.50, 0.60))),
    "sonnet-4-6 sonnet-4 3-7-sonnet 3-5-sonnet 3-sonnet": ListPrice(3, 15, 0.30),
    "haiku-5-5": ListPrice(0.10, 0.50, 0.01, long_prompt=(100_000, ListPrice(0.50, 2.50, 0.05))),
    "haiku-4-5": ListPrice(1, 5, 0.10),
    "3-5-haiku": ListPrice(0.80, 4, 0.08),
    "3-haiku": ListPrice(0.25, 1.25, 0.03, cache_write_5m=0.30),
    "2 2.0 2.1": ListPrice(8, 24, 8),
}
LIST_PRICES = {f"claude-{name}": price for names, price in _BY_MODELS.items() for name in names.split()}
PER_WEB_SEARCH = 0.01
# What the price of every token is multiplied by.
BATCH = 0.5
US_ONLY = 1.1


class BilledTokens(NamedTuple):
    """The billed tokens of a `usage`, in the order of `PRICE_KEYS`."""

    uncached: int
    output: int
    read: int
    written_5m: int
    written_1h: int


def _count(fields: object, key: str) -> int:
    return max(0, as_count(as_dict(fields).get(key)))


def billed_tokens(usage: Json) -> BilledTokens:
    written = _count(usage, "cache_creation_input_tokens")
    written_1h = min(written, _count(usage.get("cache_creation"), "ephemeral_1h_input_tokens"))
    others = (_count(usage, key) for key in ("input_tokens", "output_tokens", "cache_read_input_tokens"))
    return BilledTokens._make((*others, written - written_1h, written_1h))


def _at_price(tokens: BilledTokens, price: Mapping[str, float]) -> float:
    base = price["input"]
    rates = {"cache-read": base * 0.1, "cache-write-5m": base * 1.25, "cache-write-1h": base * 2, **price}
    return sum(count * rates[key] for key, count in zip(PRICE_KEYS, tokens, strict=True)) / 1e6


def _tokens_usd(usage: Json, model_id: str, overrides: Prices, *, fast: bool) -> float | None:
    tokens = billed_tokens(usage)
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
    """The sum of some amounts, or `None` if any of them is unknown."""
    listed = list(amounts)
    return None if None in listed else sum(filter(None, listed), 0.0)


def steps_billed_apart(usage: Json) -> list[Json]:
    return [step for step in map(as_dict, as_list(usage.get("iterations"))) if step.get("type") in _BILLED_APART]


def web_searches(usage: Json) -> int:
    return _count(usage.get("server_tool_use"), "web_search_requests")


def usd(usage: Json, model_id: str, overrides: Prices) -> float | None:
    """The price of a `usage`, or `None` for a model with no known price, which must never read as free."""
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
