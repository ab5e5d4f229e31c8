"""The tokens and dollars of each request, and what its input is made of."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate

from ..protocol.cache import total_input
from ..protocol.exchange import Exchange
from ..protocol.prices import Prices, usd
from ..protocol.usage import served_usage, simulated_usage
from ..protocol.values import Json

PARTS = ("tools", "system", "history", "tool_results")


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
    # Estimated tokens under the keys of `PARTS`. They add up to the input of `simulated`.
    parts: dict[str, int]


def _parts(exchange: Exchange, total: int) -> dict[str, int]:
    tools, results = exchange.params.tools_end[1], exchange.prefix.result_weight
    system = exchange.params.system_end[1] - tools
    weights = (tools, system, exchange.weight - tools - system - results, results)
    # Rounding the running sum keeps the parts adding up.
    ends = [round(total * end / exchange.weight) for end in accumulate(weights)]
    return {name: end - start for name, start, end in zip(PARTS, [0, *ends], ends, strict=False)}


def request_costs(exchanges: Iterable[Exchange], prices: Prices) -> list[RequestCost]:
    """One for each Messages request that was answered with a message."""
    costs = []
    for exchange in exchanges:
        if exchange.cache_use is None or exchange.answer is None:
            continue
        model = exchange.params.model_id
        recorded, simulated = served_usage(exchange, exchange.answer), simulated_usage(exchange, exchange.answer)
        dollars = usd(recorded, model, prices), usd(simulated, model, prices)
        parts = _parts(exchange, total_input(simulated))
        costs.append(RequestCost(exchange.number, model, recorded, simulated, *dollars, parts))
    return costs
