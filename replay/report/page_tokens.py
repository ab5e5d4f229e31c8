"""The page's figures: tokens and dollars for each request, and the charts of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, count
from math import ceil, floor, log10
from typing import NamedTuple

from ..cost.prices import Prices
from ..cost.requests import PARTS, Totals, request_costs
from ..protocol.exchange import Exchange
from ..protocol.usage import recorded_usage

# The series of each chart, under the fields of `Totals` that they show.
_USAGE_SERIES = {"read": "cache read", "written": "cache write", "uncached": "uncached input", "output": "output"}
_PART_SERIES = {part: part.replace("_", " ") for part in PARTS}
# Fewer requests than this leave room to spare, so that one bar is not as wide as the page.
_LEAST_SLOTS = 6
_MOST_LABELS = 8
_MOST_GRID_LINES = 4


def tokens_by_request(exchanges: Sequence[Exchange], prices: Prices, *, measured: bool) -> dict[int, Totals]:
    """Only `measured` usage is the API's count of these very requests. A replayed one is of other requests."""
    answers = {exchange.number: exchange.answer for exchange in exchanges}
    tokens = {}
    for cost in request_costs(exchanges, prices):
        is_exact = measured and cost.recorded == recorded_usage(answers[cost.number])
        shown = cost if is_exact else replace(cost, recorded=cost.simulated, usd=cost.simulated_usd, estimated=True)
        totals = Totals.of(shown)
        # The page gives the fees as a part of the cost, and an unknown cost has no parts.
        tokens[cost.number] = totals._replace(searches=0) if totals.unpriced else totals
    return tokens


def dollars(usd: float | None) -> str:
    if usd is None:
        return "price unknown"
    # Enough decimals that a small amount never reads as nothing.
    decimals = 2 if usd >= 1 or usd <= 0 else max(4, 1 - floor(log10(usd)))
    return f"${usd:,.{decimals}f}"


class Bar(NamedTuple):
    """Lengths are percentages of the plot, with `y` from its top."""

    number: int
    x: float
    # The index of the series, `y` and the height.
    segments: list[tuple[int, float, float]]
    description: str


class Chart(NamedTuple):
    series: dict[str, str]
    bars: list[Bar]
    slot_width: float
    grid: list[tuple[float, str]]
    label_every: int


def _round_step(span: float, most_steps: int) -> int:
    steps = (int(lead * 10**power) for power in count() for lead in (1, 2, 5))
    return next(step for step in steps if step * most_steps >= span)


def _short(amount: int) -> str:
    return f"{amount / 1e6:g}M" if amount >= 10**6 else f"{amount / 1e3:g}k" if amount >= 1000 else str(amount)


def _chart(series: dict[str, str], tokens: dict[int, Totals]) -> Chart:
    stacks = {number: [getattr(used, field) for field in series] for number, used in tokens.items()}
    highest = max(1, *map(sum, stacks.values()))
    step = _round_step(highest, _MOST_GRID_LINES)
    top = step * ceil(highest / step)
    width = 100 / max(_LEAST_SLOTS, len(stacks))
    bars = []
    for slot, (number, stack) in enumerate(stacks.items()):
        ends = enumerate(zip(stack, accumulate(stack), strict=True))
        segments = [(index, 100 - 100 * end / top, 100 * amount / top) for index, (amount, end) in ends if amount]
        amounts = ", ".join(f"{name} {amount:,}" for name, amount in zip(series.values(), stack, strict=True) if amount)
        bars.append(Bar(number, slot * width, segments, f"Request {number}: {amounts or 'no tokens'}"))
    grid = [(100 - 100 * amount / top, _short(amount)) for amount in range(0, top + 1, step)]
    return Chart(series, bars, width, grid, _round_step(len(stacks), _MOST_LABELS))


def charts(numbers: Sequence[int], tokens: dict[int, Totals]) -> tuple[Chart, Chart]:
    """By how the tokens are billed, and by what the input is made of. A request with no answer keeps its slot."""
    slots = {number: tokens.get(number, Totals()) for number in numbers}
    return _chart(_USAGE_SERIES, slots), _chart(_PART_SERIES, slots)
