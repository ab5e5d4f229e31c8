"""How far further questions raise the cap that stops a loop which never ends."""

from __future__ import annotations

from ..protocol.exchange import Exchange
from .responder import SPARE_REQUESTS

# A loop that never ends may also word each question anew, and must still be stopped.
_MOST_GRANTED = 10_000
_LONGEST_CHAT = _MOST_SAMPLES = 1_000


class FurtherQuestions:
    """The requests that do not count against the default cap: each question after the first has a cap of its own."""

    def __init__(self) -> None:
        self.granted = 0
        self._latest: Exchange | None = None
        # How many more requests the latest question of each conversation may take, by the conversation's opener.
        self._left: dict[int, int] = {}

    def add(self, exchange: Exchange, *, is_repeating: bool) -> None:
        """Takes a request that got a response of its own. `is_repeating` if that is from a reply with `repeat`."""
        if exchange.echoed is None or not exchange.echoed.is_waiting:
            is_further = self._is_new(exchange) or (is_repeating and self._is_sample(exchange))
            self._left[exchange.opener] = SPARE_REQUESTS if is_further else 0
            self._latest = exchange
        if self._left.get(exchange.opener) and self.granted < _MOST_GRANTED:
            self._left[exchange.opener] -= 1
            self.granted += 1

    def _is_sample(self, question: Exchange) -> bool:
        """Whether the question is asked again from the start, after an answer that left nothing to do."""
        attempts = question.attempts
        return 1 < len(attempts) <= _MOST_SAMPLES and not attempts[-2].is_waiting

    def _is_new(self, question: Exchange) -> bool:
        """Whether the question is a further one, and not the latest again, with or without a longer history."""
        latest, history = self._latest, question.prefix
        if latest is None or history.length > _LONGEST_CHAT:
            return False
        ends_alike = history.message.digests == latest.prefix.message.digests
        return not (ends_alike and question.params is latest.params and history.extends(latest.prefix))
