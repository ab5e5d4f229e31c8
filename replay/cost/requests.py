"""The tokens and dollars of each request, and of a whole run as it is and as it would be after a change."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from ..protocol.exchange import Exchange
from ..protocol.markers import CacheUse
from ..protocol.models import alias_of
from ..protocol.tokens import PER_REQUEST, tool_choice_weight
from ..protocol.usage import has_counts, served_usage, simulated_usage, total_input
from ..protocol.values import Json, as_text
from .prices import PER_WEB_SEARCH, Prices, billed_tokens, total_usd, usd, web_searches

PARTS = ("tools", "system", "history", "tool_results")

# A smaller saving is within the error of the estimates.
_WORTH_SAYING = 0.05
# Prices in units of one input token, which rank changes for a model with no known price.
_USUAL = {"any": {"input": 1e6, "output": 5e6}}


@dataclass(frozen=True)
class RequestCost:
    number: int
    model: str
    # For a scripted turn, the usage that the fake would serve.
    recorded: Json
    simulated: Json
    # The price of `recorded`; `None` for a model with no known price.
    usd: float | None
    simulated_usd: float | None
    # Estimated tokens under the keys of `PARTS`. They add up to the input of `simulated`, unless a trace lacks some.
    parts: dict[str, int]
    # The answer does not give its usage, so `recorded` is an estimate.
    estimated: bool


def _parts(exchange: Exchange, total: int) -> dict[str, int]:
    params, prefix = exchange.params, exchange.prefix
    tools = params.tools_end[1] + tool_choice_weight(params.data)
    history = PER_REQUEST + prefix.weight - prefix.result_weight
    weights = (tools, max(0.0, exchange.weight - tools - history - prefix.result_weight), history)
    # Each pass reads the prompt again. What the later ones read beyond it, server tools brought in.
    passes = exchange.cache_use.passes if exchange.cache_use else ()
    per_weight = len(passes) * passes[0].tokens / passes[0].weight if passes else 0.0
    if exchange.envelope.unknown and exchange.estimated_tokens < total:
        total, per_weight = exchange.estimated_tokens, params.token_scale
    # Rounding the running sum keeps the parts adding up.
    ends = [*(min(total, round(end * per_weight)) for end in accumulate(weights)), total]
    return {name: end - start for name, (start, end) in zip(PARTS, pairwise([0, *ends]), strict=True)}


def _billed_model(exchange: Exchange) -> str:
    """The model that a request is billed for: in a recording, the one that answered, unless the user named it."""
    asked, answered = exchange.params.model_id, as_text(exchange.response.get("model"))
    is_other = exchange.params.model.name and answered and alias_of(answered) != alias_of(asked)
    return answered if is_other and not exchange.issued.complete else asked


def request_costs(exchanges: Iterable[Exchange], prices: Prices) -> list[RequestCost]:
    """The cost of each Messages request that was answered with a message."""
    costs = []
    for exchange in exchanges:
        if exchange.cache_use is None or exchange.answer is None:
            continue
        model = _billed_model(exchange)
        recorded, simulated = served_usage(exchange, exchange.answer), simulated_usage(exchange, exchange.answer)
        dollars = usd(recorded, model, prices), usd(simulated, model, prices)
        parts = _parts(exchange, total_input(simulated))
        estimated = not has_counts(exchange.answer)
        costs.append(RequestCost(exchange.number, model, recorded, simulated, *dollars, parts, estimated))
    return costs


class Totals(NamedTuple):
    """The figures of one request or of many, which the terminal, the JSON and the page all show.

    Each field is a plain number, so that totals add up field by field and can travel from an xdist worker.
    """

    requests: int = 0
    # The input by how it is billed.
    uncached: int = 0
    written: int = 0
    read: int = 0
    # The input by what it is made of, as an estimate.
    tools: int = 0
    system: int = 0
    history: int = 0
    tool_results: int = 0
    output: int = 0
    # Of the requests whose model has a known price.
    known_usd: float = 0.0
    searches: int = 0
    # How many requests have a known price, how many have none, and how many have an estimate for their usage.
    priced: int = 0
    unpriced: int = 0
    estimated: int = 0

    @classmethod
    def of(cls, cost: RequestCost) -> Totals:
        tokens = billed_tokens(cost.recorded)
        return cls(
            requests=1,
            uncached=tokens.uncached,
            written=tokens.written_5m + tokens.written_1h,
            read=tokens.read,
            **cost.parts,
            output=tokens.output,
            known_usd=cost.usd or 0.0,
            searches=web_searches(cost.recorded),
            priced=cost.usd is not None,
            unpriced=cost.usd is None,
            estimated=cost.estimated,
        )

    @classmethod
    def sum(cls, totals: Iterable[Totals]) -> Totals:
        return cls._make(map(sum, zip(cls(), *totals, strict=True)))

    @property
    def input(self) -> int:
        return self.uncached + self.written + self.read

    @property
    def parts(self) -> dict[str, int]:
        return {part: getattr(self, part) for part in PARTS}

    @property
    def usd(self) -> float | None:
        """The whole cost, or `None` if any request has no known price."""
        return None if self.unpriced else self.known_usd

    @property
    def search_usd(self) -> float:
        """The fees for searching, which `usd` includes."""
        return self.searches * PER_WEB_SEARCH


class Amount(NamedTuple):
    usd: float | None
    input_tokens: int
    at_usual_prices: float

    @property
    def for_ranking(self) -> float:
        """Dollars that are unknown or zero rank nothing."""
        return self.usd or self.at_usual_prices


class Saving(NamedTuple):
    """What one change would save, as an estimate."""

    kind: str
    message: str
    usd: float | None
    # Of the whole cost.
    share: float
    input_tokens: int


class Bill:
    def __init__(self, exchanges: Iterable[Exchange], costs: list[RequestCost], prices: Prices) -> None:
        self.uses = [(exchange, exchange.cache_use) for exchange in exchanges if exchange.cache_use and exchange.answer]
        self.exchanges = [exchange for exchange, _ in self.uses]
        self._prices = prices
        self._models = {cost.number: cost.model for cost in costs}
        recorded = self._amount([(cost.recorded, cost.model) for cost in costs])
        simulated = self._amount([(cost.simulated, cost.model) for cost in costs])
        # A recording that found the cache warm has already saved what the model, starting cold, would promise.
        self._present = min(recorded, simulated, key=lambda amount: amount.for_ranking)

    def _amount(self, usages: list[tuple[Json, str]]) -> Amount:
        return Amount(
            total_usd(usd(usage, model, self._prices) for usage, model in usages),
            sum(total_input(usage) for usage, _ in usages),
            sum(usd(usage | {"iterations": None}, "any", _USUAL) or 0.0 for usage, _ in usages),
        )

    def amount_for(self, uses: Iterable[tuple[Exchange, CacheUse]], more_output: int = 0) -> Amount:
        """The cost of the same answers after other use of the cache."""
        usages = [(simulated_usage(e, e.answer, use), self._models[e.number]) for e, use in uses if e.answer]
        return self._amount([*usages, ({"output_tokens": more_output}, usages[0][1])])

    def saving(self, kind: str, message: str, then: Amount) -> Saving | None:
        now = self._present
        if then.for_ranking >= now.for_ranking * (1 - _WORTH_SAYING):
            return None
        dollars = None if now.usd is None or then.usd is None else now.usd - then.usd
        share = 1 - then.for_ranking / now.for_ranking
        return Saving(kind, message, dollars, share, max(0, now.input_tokens - then.input_tokens))
