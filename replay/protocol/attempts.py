"""The one record of retries: which requests of a run are equal, and which of them the client did not wait for."""

from __future__ import annotations

from .exchange import Exchange
from .http import Via

# The server's thread for the old connection may notice its end only after the retry has come on a new one.
_SECONDS_TO_NOTICE_HANG_UP = 0.25
# Workers that start together send their requests closer than this, and no timeout is shorter.
_SHORTEST_TIMEOUT = 0.04


def identity_of(exchange: Exchange) -> tuple[object, ...]:
    """What equal requests share. A retry may have other cache markers or limits, and may stream."""
    params = exchange.params
    return exchange.endpoint, exchange.prefix.digest, params.model_id, params.tools_end[0], params.system_end[0]


def _has_failed(attempt: Exchange) -> bool:
    return attempt.answer is not None and attempt.answer.status != 200


def _is_outstanding(attempt: Exchange) -> bool:
    return attempt.answer is None or _has_failed(attempt) or attempt.answer.was_missed


def _was_given_up(attempt: Exchange, later: Exchange) -> bool:
    """Whether the client has stopped waiting for a late answer. If it has not, `later` is another worker's request."""
    answer = attempt.answer
    if answer is None or answer.delivery is None or not answer.was_missed:
        return False
    if later.envelope.is_retry or answer.delivery.hung_up.is_set():
        return True
    if attempt.sender.via is Via.THREAD:
        return (later.time or 0.0) - (attempt.time or 0.0) >= _SHORTEST_TIMEOUT
    return attempt.sender.via is Via.SOCKET and answer.delivery.hung_up.wait(_SECONDS_TO_NOTICE_HANG_UP)


class Attempts:
    """The equal requests of a run. Each is taken to be retried at most once."""

    def __init__(self) -> None:
        self.all: list[Exchange] = []
        # The attempts that may still be retried. There are few, however often a request is made.
        self._outstanding: list[Exchange] = []

    def add(self, exchange: Exchange) -> Exchange | None:
        """Adds a request, and gives the attempt that it repeats because that one timed out."""
        latest = self._outstanding[-1:]
        self._outstanding = list(filter(_is_outstanding, self._outstanding))
        retried = next((each for each in self._outstanding if _was_given_up(each, exchange)), None)
        if retried is None and exchange.envelope.is_retry:
            # The SDK says that it retries, but not what. An upstream's answer may have come just too late for it.
            candidates = [*filter(_has_failed, self._outstanding), *self._outstanding, *latest]
            retried = next((each for each in candidates if each.sent_as == exchange.sent_as), None)
        self._outstanding = [*(each for each in self._outstanding if each is not retried), exchange]
        self.all.append(exchange)
        return None if retried is None or _has_failed(retried) or retried.followed else retried
