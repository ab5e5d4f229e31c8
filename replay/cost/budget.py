"""Caps on what a run may use. They apply to the requests sent today, whatever the cassette says of its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..errors import ReplayError
from ..protocol.exchange import Exchange
from ..protocol.markers import CacheUse
from ..protocol.traffic import MESSAGES
from ..rules.judge import Judge
from ..rules.registry import Violation
from ..rules.replaying import budget_exceeded
from .prices import Prices
from .requests import RequestCost, request_costs


def _why_nothing_is_read(uses: list[CacheUse]) -> str:
    if not any(use.markers for use in uses):
        return "no request has a cache marker"
    if not any(use.cached for use in uses):
        return "no marker covers as many tokens as the model needs to cache anything"
    return "a run begins with an empty cache, and no request repeats a marked prefix before it expires"


@dataclass(frozen=True)
class Budget:
    requests: int | None = None
    input_tokens: int | None = None
    usd: float | None = None
    # The least share of all input tokens that must be read from the cache; `True` asks for any at all.
    cache_reads: bool | float = False

    def __post_init__(self) -> None:
        for name in ("requests", "input_tokens", "usd"):
            cap = getattr(self, name)
            # Written so that NaN, which no run would ever exceed, is refused too.
            if cap is not None and not (type(cap) in (int, float) and cap >= 0):
                raise ReplayError(f"the budget's `{name}` must be a number from 0 up, and not {cap!r}")
        if not (isinstance(self.cache_reads, int | float) and 0 <= self.cache_reads <= 1):
            raise ReplayError(f"`cache_reads` must be true or a share from 0 to 1, and not {self.cache_reads!r}")

    def judge(self, judge: Judge) -> None:
        for violation in self._violations(judge.transcript.exchanges, judge.rulebook.settings.prices):
            judge.report(budget_exceeded, violation)

    def _violations(self, exchanges: list[Exchange], prices: Prices) -> Iterator[Violation]:
        sent = sum(exchange.endpoint == MESSAGES for exchange in exchanges)
        uses = [exchange.cache_use for exchange in exchanges if exchange.cache_use]
        total, read = sum(use.total for use in uses), sum(use.read for use in uses)
        if self.requests is not None and sent > self.requests:
            yield Violation(f"{sent} requests were sent, and the budget is {self.requests}")
        if self.input_tokens is not None and total > self.input_tokens:
            yield Violation(f"an estimated {total:,} input tokens were sent, and the budget is {self.input_tokens:,}")
        if self.usd is not None:
            yield from _over_dollars(request_costs(exchanges, prices), self.usd)
        if self.cache_reads and not read:
            yield Violation("no request would read from the cache", notes=[_why_nothing_is_read(uses)])
        elif self.cache_reads is not True and read < total * self.cache_reads:
            share = f"an estimated {read / total:.0%} of the input would be read from the cache"
            yield Violation(f"{share}, and the budget asks for {self.cache_reads:.0%}")


def _over_dollars(costs: list[RequestCost], limit: float) -> Iterator[Violation]:
    if unpriced := next((cost for cost in costs if cost.simulated_usd is None), None):
        note = "give its prices under [tool.messages-replay.prices]"
        yield Violation(f"`{unpriced.model}` has no known price, so the budget cannot hold", "model", [note])
    elif (spent := sum(cost.simulated_usd or 0.0 for cost in costs)) > limit:
        yield Violation(f"the run would cost an estimated ${spent:.4f}, and the budget is ${limit:.4f}")
