"""Anthropic's list prices, in dollars per million tokens, as of December 2026.

They are from https://platform.claude.com/docs/en/about-claude/pricing, and a test compares them with genai-prices.
"""

from __future__ import annotations

from typing import NamedTuple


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
