"""Dollars for a `usage`, from the data that genai-prices bundles or from the user's own prices."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from ..protocol.models import alias_of
from ..protocol.values import Json, as_count, as_dict, as_list, as_text

# Model id to dollars per million tokens, under the keys of `PRICE_KEYS`.
Prices = Mapping[str, Mapping[str, float]]
PRICE_KEYS = ("input", "output", "cache-read", "cache-write-5m", "cache-write-1h")

_PER_WEB_SEARCH = 0.01
_BATCH = 0.5
_US_ONLY = 1.1
# The price list puts these in one row, and genai-prices has only one of each pair.
_PRICED_AS = {"claude-mythos-5": "claude-fable-5", "claude-mythos-5-1": "claude-fable-5-1"}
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


def _at_own_price(tokens: _Tokens, price: Mapping[str, float]) -> float:
    base = price["input"]
    rates = {"cache-read": base * 0.1, "cache-write-5m": base * 1.25, "cache-write-1h": base * 2, **price}
    return sum(count * rates[key] for key, count in zip(PRICE_KEYS, tokens, strict=True)) / 1e6


@lru_cache(maxsize=4096)
def _at_list_price(tokens: _Tokens, model_id: str) -> float | None:
    # Imported late: it takes longer to load than all the rest of the package. It goes online only through
    # `UpdatePrices`, which nothing here starts.
    from genai_prices import Usage, calc_price

    written = tokens.written_5m + tokens.written_1h
    counts = Usage(
        input_tokens=tokens.uncached + tokens.read + written,
        cache_write_tokens=written,
        cache_write_1h_tokens=tokens.written_1h,
        cache_read_tokens=tokens.read,
        output_tokens=tokens.output,
    )
    alias = alias_of(model_id)
    for name in (model_id, _PRICED_AS.get(alias, alias)):
        try:
            return float(calc_price(counts, name, provider_id="anthropic").total_price)
        except (LookupError, ValueError):
            continue
    return None


def _tokens_usd(usage: Json, model_id: str, overrides: Prices) -> float | None:
    if price := overrides.get(model_id) or overrides.get(alias_of(model_id)):
        return _at_own_price(_tokens_of(usage), price)
    # Fast mode has prices of its own, which genai-prices does not list.
    return None if usage.get("speed") == "fast" else _at_list_price(_tokens_of(usage), model_id)


def total_usd(amounts: Iterable[float | None]) -> float | None:
    """A sum with an unknown part is unknown."""
    listed = list(amounts)
    return None if None in listed else sum(filter(None, listed), 0.0)


def usd(usage: Json, model_id: str, overrides: Prices) -> float | None:
    """`None` for a model with no known price, which must never read as free."""
    apart = [step for step in map(as_dict, as_list(usage.get("iterations"))) if step.get("type") in _BILLED_APART]
    amounts = [_tokens_usd(step, as_text(step.get("model")) or model_id, overrides) for step in apart]
    amount = total_usd([_tokens_usd(usage, model_id, overrides), *amounts])
    if amount is None:
        return None
    amount *= _BATCH if usage.get("service_tier") == "batch" else 1
    amount *= _US_ONLY if usage.get("inference_geo") == "us" else 1
    return amount + _count(usage.get("server_tool_use"), "web_search_requests") * _PER_WEB_SEARCH
