"""The page's figures: tokens and dollars for each request, and the charts of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import accumulate, count
from math import ceil, floor, log10
from typing import NamedTuple

from ..cost.prices import PER_WEB_SEARCH, Prices, web_searches
from ..cost.requests import PARTS, request_costs
from ..protocol.exchange import Exchange
from ..protocol.usage import recorded_usage
from ..protocol.values import as_count

USAGE_SERIES = {
    "cache_read_input_tokens": "cache read",
    "cache_creation_input_tokens": "cache write",
    "input_tokens": "uncached input",
    "output_tokens": "output",
}
# Fewer requests than this leave room to spare, so that one bar is not as wide as the page.
_LEAST_SLOTS = 6
_MOST_LABELS = 8
_MOST_GRID_LINES = 4


class Tokens(NamedTuple):
    # In the order of `USAGE_SERIES` and of `PARTS`.
    usage: list[int]
    parts: list[int]
    usd: float | None
    is_estimate: bool
    # Those whose fees `usd` includes.
    searches: int

    @property
    def search_usd(self) -> float:
        return self.searches * PER_WEB_SEARCH

    @property
    def input(self) -> int:
        return sum(self.usage[:-1])

    @property
    def output(self) -> int:
        return self.usage[-1]


def tokens_by_request(exchanges: Sequence[Exchange], prices: Prices, *, measured: bool) -> dict[int, Tokens]:
    """Only `measured` usage is the API's count of these very requests. A replayed one is of other requests."""
    answers = {exchange.number: exchange.answer for exchange in exchanges}
    tokens = {}
    for cost in request_costs(exchanges, prices):
        is_exact = measured and cost.recorded == recorded_usage(answers[cost.number])
        usage, usd = (cost.recorded, cost.usd) if is_exact else (cost.simulated, cost.simulated_usd)
        counts = [max(0, as_count(usage.get(key))) for key in USAGE_SERIES]
        parts = [max(0, cost.parts[part]) for part in PARTS]
        tokens[cost.number] = Tokens(counts, parts, usd, not is_exact, 0 if usd is None else web_searches(usage))
    return tokens


class Totals(NamedTuple):
    requests: int = 0
    input: int = 0
    cache_read: int = 0
    output: int = 0
    # Of the requests whose model has a known price.
    usd: float = 0.0
    priced: int = 0
    unpriced: int = 0
    estimated: int = 0
    searches: int = 0
    search_usd: float = 0.0

    @classmethod
    def of(cls, requests: int, tokens: Iterable[Tokens]) -> Totals:
        each = (
            cls(
                0, t.input, t.usage[0], t.output, t.usd or 0.0, t.usd is not None, t.usd is None, t.is_estimate
            )._replace(searches=t.searches, search_usd=t.search_usd)
            for t in tokens
        )
        return cls.sum([cls(requests), *each])

    @classmethod
    def sum(cls, totals: Iterable[Totals]) -> Totals:
        return cls._make(map(sum, zip(cls(), *totals, strict=True)))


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
    series: list[str]
    bars: list[Bar]
    slot_width: float
    grid: list[tuple[float, str]]
    label_every: int


def _round_step(span: float, most_steps: int) -> int:
    steps = (int(lead * 10**power) for power in count() for lead in (1, 2, 5))
    return next(step for step in steps if step * most_steps >= span)


def _short(amount: int) -> str:
    return f"{amount / 1e6:g}M" if amount >= 10**6 else f"{amount / 1e3:g}k" if amount >= 1000 else str(amount)


def _chart(series: list[str], stacks: dict[int, list[int]]) -> Chart:
    highest = max(1, *map(sum, stacks.values()))
    step = _round_step(highest, _MOST_GRID_LINES)
    top = step * ceil(highest / step)
    width = 100 / max(_LEAST_SLOTS, len(stacks))
    bars = []
    for slot, (number, stack) in enumerate(stacks.items()):
        ends = enumerate(zip(stack, accumulate(stack), strict=True))
        segments = [(index, 100 - 100 * end / top, 100 * amount / top) for index, (amount, end) in ends if amount]
        amounts = ", ".join(f"{name} {amount:,}" for name, amount in zip(series, stack, strict=False) if amount)
        bars.append(Bar(number, slot * width, segments, f"Request {number}: {amounts or 'no tokens'}"))
    grid = [(100 - 100 * amount / top, _short(amount)) for amount in range(0, top + 1, step)]
    return Chart(series, bars, width, grid, _round_step(len(stacks), _MOST_LABELS))


def charts(numbers: Sequence[int], tokens: dict[int, Tokens]) -> tuple[Chart, Chart]:
    """By how the tokens are billed, and by what the input is made of. A request with no answer keeps its slot."""
    usage = {number: tokens[number].usage if number in tokens else [] for number in numbers}
    parts = {number: tokens[number].parts if number in tokens else [] for number in numbers}
    return _chart(list(USAGE_SERIES.values()), usage), _chart([part.replace("_", " ") for part in PARTS], parts)
