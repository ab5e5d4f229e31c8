"""The tokens and dollars of each request, and what its input is made of."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, pairwise

from ..protocol.exchange import Exchange
from ..protocol.models import alias_of
from ..protocol.tokens import PER_REQUEST, tool_choice_weight
from ..protocol.usage import served_usage, simulated_usage, total_input
from ..protocol.values import Json, as_text
from .prices import Prices, usd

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
    # Estimated tokens under the keys of `PARTS`. They add up to the input of `simulated`, unless a trace lacks some.
    parts: dict[str, int]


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
    """A recording may lack its request, or have been answered by a fallback model. A name of the user's own stays."""
    asked, answered = exchange.params.model_id, as_text(exchange.response.get("model"))
    is_other = exchange.params.model.name and answered and alias_of(answered) != alias_of(asked)
    return answered if is_other and not exchange.issued.complete else asked


def request_costs(exchanges: Iterable[Exchange], prices: Prices) -> list[RequestCost]:
    """One for each Messages request that was answered with a message."""
    costs = []
    for exchange in exchanges:
        if exchange.cache_use is None or exchange.answer is None:
            continue
        model = _billed_model(exchange)
        recorded, simulated = served_usage(exchange, exchange.answer), simulated_usage(exchange, exchange.answer)
        dollars = usd(recorded, model, prices), usd(simulated, model, prices)
        parts = _parts(exchange, total_input(simulated))
        costs.append(RequestCost(exchange.number, model, recorded, simulated, *dollars, parts))
    return costs
