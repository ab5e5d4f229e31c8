"""Dollars for a `usage`, from the data that genai-prices bundles or from the user's own prices."""

from __future__ import annotations

from collections.abc import Mapping

from .cache import total_input
from .models import alias_of
from .values import Json, as_count, as_dict

# Model id to dollars per million tokens, under the keys of `PRICE_KEYS`.
Prices = Mapping[str, Mapping[str, float]]
PRICE_KEYS = ("input", "output", "cache-read", "cache-write-5m", "cache-write-1h")


def usd(usage: Json, model_id: str, overrides: Prices) -> float | None:
    """`None` for a model with no known price, which must never read as free."""
    written = as_count(usage.get("cache_creation_input_tokens"))
    written_1h = min(written, as_count(as_dict(usage.get("cache_creation")).get("ephemeral_1h_input_tokens")))
    read = as_count(usage.get("cache_read_input_tokens"))
    output = as_count(usage.get("output_tokens"))
    if price := overrides.get(model_id) or overrides.get(alias_of(model_id)):
        base = price["input"]
        per_million = (
            as_count(usage.get("input_tokens")) * base
            + output * price["output"]
            + read * price.get("cache-read", base * 0.1)
            + (written - written_1h) * price.get("cache-write-5m", base * 1.25)
            + written_1h * price.get("cache-write-1h", base * 2)
        )
        return per_million / 1e6
    # Imported late: it takes longer to load than all the rest of the package.
    from genai_prices import Usage, calc_price

    counts = Usage(
        input_tokens=total_input(usage),
        cache_write_tokens=written,
        cache_write_1h_tokens=written_1h,
        cache_read_tokens=read,
        output_tokens=output,
        web_searches=as_count(as_dict(usage.get("server_tool_use")).get("web_search_requests")),
    )
    for name in (model_id, alias_of(model_id)):
        try:
            return float(calc_price(counts, name, provider_id="anthropic").total_price)
        except (LookupError, ValueError):
            continue
    return None
