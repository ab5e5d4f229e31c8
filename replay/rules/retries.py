"""Retries"""

from __future__ import annotations

from collections.abc import Iterator

from ..protocol.exchange import Exchange
from .finding import Level
from .registry import Phase, Violation, rule

# A sleep can end a little early by the wall clock.
_TOLERANCE_SECONDS = 0.02


def _sent_again(exchange: Exchange) -> list[Exchange]:
    return exchange.attempts[exchange.attempts.index(exchange) + 1 :]


@rule(
    "retry-after-ignored",
    Level.HARMFUL,
    Phase.END,
    help="wait for as many seconds as the `retry-after` header says; a Python test that replaces the wait can call "
    "`api.clock.advance`, and any other can ignore this rule",
    evidence="B: the rate limits page says that earlier retries fail",
    link="https://platform.claude.com/docs/en/api/rate-limits",
)
def retry_after_ignored(exchange: Exchange) -> Iterator[Violation]:
    """A fault gave a `retry_after`, and the client sent the request again before that time by the fake's clock. The
    SDKs' own retries pass, since the fake tells those to wait for two milliseconds. So does a request that goes to
    another model, platform or region, or with another key."""
    wait = exchange.answer.retry_after if exchange.answer else None
    # An entry's result has no headers.
    if not wait or exchange.envelope.is_batch:
        return
    earliest = (exchange.time or 0.0) + wait - _TOLERANCE_SECONDS
    sooner = [each for each in _sent_again(exchange) if (each.time or 0.0) < earliest and not each.envelope.is_retry]
    # Other workers may send an equal request meanwhile, and each of them ends with an answer of its own.
    workers = sum(each.answer is not None and each.answer.status == 200 for each in exchange.attempts)
    if len(sooner) >= max(workers, 1):
        message = f"the client was told to wait {wait:g} seconds, and sent the request again sooner"
        yield Violation(message, "response")


@rule(
    "refused-request-repeated",
    Level.ADVICE,
    Phase.END,
    help="retry only after 408, 409, 429, 5xx and connection errors; change the request or give up after any other",
    evidence="A: recorded refusals have `x-should-retry: false`",
    link="https://platform.claude.com/docs/en/api/errors",
)
def refused_request_repeated(exchange: Exchange) -> Iterator[Violation]:
    """A request was refused for what it is, and the client sent it again unchanged."""
    answer = exchange.answer
    is_refused = answer is not None and answer.status >= 400 and not answer.may_be_retried and not exchange.unreadable
    if answer is not None and is_refused and exchange.attempts[0] is exchange and exchange.attempts[1:]:
        yield Violation(f"the request was refused with status {answer.status}, and came again unchanged", "response")
