"""Retries"""

from __future__ import annotations

from collections.abc import Iterator

from ..protocol.exchange import Exchange
from ..protocol.http import Via
from .finding import Level
from .registry import Phase, Violation, rule

# A sleep can end a little early by the wall clock.
_TOLERANCE_SECONDS = 0.02


def _unchanged(exchange: Exchange) -> list[Exchange]:
    """The attempts that went as this request did, itself among them."""
    return [each for each in exchange.attempts if each.sent_as == exchange.sent_as]


def _was_retried_before(earliest: float, exchange: Exchange) -> bool:
    """Whether the client sent the request again too soon. Other workers may send an equal one at any time."""
    later = [each for each in _unchanged(exchange) if each.number > exchange.number]
    sooner = [each for each in later if (each.time or 0.0) < earliest and not each.envelope.is_retry]
    own = next((each for each in later if each.sender == exchange.sender), None)
    is_in_process = exchange.sender.via is not Via.SOCKET
    # Workers share connections, so there two refusals in a row may be one for each of them.
    if own is not None and (is_in_process or (own in sooner and own.response)):
        return own in sooner
    # Each worker ends with an answer of its own, unless it gives up.
    if is_in_process and len({each.sender for each in sooner if each.response}) > 1:
        return False
    return len(sooner) >= max(1, sum(bool(each.response) for each in later))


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
    SDKs' own retries pass, and so does a request that goes to another model, platform or region, or with another key.
    Over a socket, `retry-after-ms` tells an SDK to wait a second at most, and a loop around it is held to that.
    In process, an equal request from another thread or task is only advice."""
    wait = exchange.answer.retry_after if exchange.answer else None
    # An entry's result has no headers.
    if not wait or exchange.envelope.is_batch:
        return
    if _was_retried_before((exchange.time or 0.0) + wait - _TOLERANCE_SECONDS, exchange):
        message = f"the client was told to wait {wait:g} seconds, and sent the request again sooner"
        senders = [each.sender for each in _unchanged(exchange) if each.number > exchange.number]
        # A socket does not tell workers apart. A thread does, unless the loop starts one for each attempt.
        if exchange.sender.via is Via.SOCKET or exchange.sender in senders:
            yield Violation(message, "response")
        else:
            note = "it came from another thread or task, which is fine if that is a worker with the same prompt"
            yield Violation(message, "response", [note], level=Level.ADVICE)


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
    if answer is not None and is_refused and len(attempts := _unchanged(exchange)) > 1 and attempts[0] is exchange:
        yield Violation(f"the request was refused with status {answer.status}, and came again unchanged", "response")
