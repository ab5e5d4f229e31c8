"""What a run costs as it is, against what it would cost after a change."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ..protocol.exchange import Exchange
from ..protocol.markers import CacheUse
from ..protocol.usage import simulated_usage, total_input
from ..protocol.values import Json
from .prices import Prices, total_usd, usd
from .requests import RequestCost

# A smaller saving is within the error of the estimates.
_WORTH_SAYING = 0.05
# Prices in units of one input token, which rank changes for a model with no known price.
_USUAL = {"any": {"input": 1e6, "output": 5e6}}


class Amount(NamedTuple):
    usd: float | None
    input_tokens: int
    at_usual_prices: float

    @property
    def for_ranking(self) -> float:
        """Dollars that are unknown or zero rank nothing."""
        return self.usd or self.at_usual_prices


class Saving(NamedTuple):
    """All of it is estimated."""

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
