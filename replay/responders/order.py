"""Keeps the recorded order between conversations that ran at the same time.

What a client sends can depend on which answer came first: two sub-agents that end together cause one request, where
they had caused two. So an answer waits for the requests that came before it ended, and never for a recorded time.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from threading import Event

from ..cassette.model import Cassette, Turn
from ..protocol import agent_sdk
from ..protocol.delivery import Delivery
from ..protocol.exchange import Exchange
from ..protocol.http import Wait
from ..protocol.traffic import MESSAGES, Answer

# A client that sends nothing for so long is waiting for a held answer itself, and so has gone another way.
_PATIENCE_SECONDS = 1.0


class RecordedOrder:
    def __init__(self, cassette: Cassette) -> None:
        # A cassette in which no two requests overlapped has no order to keep.
        is_concurrent = any(turn.overlaps for turn in cassette.turns)
        self._turns = [turn for turn in cassette.turns if turn.other is None] if is_concurrent else []
        # How many requests had come when each turn's answer ended, and the other way round.
        self._due = {turn: min(place + turn.overlaps, len(self._turns)) for place, turn in enumerate(self._turns, 1)}
        self._due_at: dict[int, list[Turn]] = defaultdict(list)
        for turn, count in self._due.items():
            self._due_at[count].append(turn)
        self._reached = {count: Event() for count in self._due_at}
        # A client need not repeat a count of tokens, or a request that failed.
        self._awaited = {t for t in self._turns if t.endpoint == MESSAGES and t.answer and t.answer.message}
        # How many requests have come, up to the first one that is still awaited.
        self._count = 0

    def kept(self, answer: Answer, turn: Turn, exchange: Exchange) -> Answer:
        """Notes that the turn's request has come. Gives the answer, held until it is due."""
        if turn not in self._due:
            return answer
        self._awaited.discard(turn)
        while self._count < len(self._turns) and self._turns[self._count] not in self._awaited:
            self._count += 1
            if self._count in self._reached:
                self._reached[self._count].set()
        if not answer.message or (self._reached[self._due[turn]].is_set() and not self._is_last_of_several(turn)):
            return answer
        gate = partial(self._waits, turn, is_from_agent_sdk=exchange.params.is_from_agent_sdk)
        return replace(answer, delivery=replace(answer.delivery or Delivery(), gate=gate))

    def give_up(self) -> None:
        """Releases every answer, now and later."""
        for reached in self._reached.values():
            reached.set()

    def _is_last_of_several(self, turn: Turn) -> bool:
        """Whether the next request sends this turn's answer back, and may hold what others that are due have said."""
        due = self._due[turn]
        return len(self._due_at[due]) > 1 and due < len(self._turns) and self._turns[due].parent is turn

    def _waits(self, turn: Turn, *, is_from_agent_sdk: bool) -> Iterator[Wait]:
        reached = self._reached[self._due[turn]]
        while not reached.is_set():
            awaited = len(self._awaited)
            yield Wait(agent_sdk.PATIENCE_SECONDS if is_from_agent_sdk else _PATIENCE_SECONDS, until=reached)
            if len(self._awaited) == awaited and not reached.is_set():
                self.give_up()
        # The program sends nothing to show that it has taken in a sub-agent's answer.
        if is_from_agent_sdk and self._is_last_of_several(turn):
            yield Wait(agent_sdk.SETTLING_SECONDS)
