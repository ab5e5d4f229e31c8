"""What a fake needs of whatever gives its answers: a cassette or script, a drill scenario or an upstream."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from threading import RLock
from typing import Any, NamedTuple, Protocol

from ..cassette.faults import Strike
from ..cassette.model import Cassette, Turn
from ..cassette.scripted import complete
from ..protocol import agent_sdk
from ..protocol.blocks import container_id
from ..protocol.exchange import Exchange, Recorded
from ..protocol.http import HttpReply, HttpRequest
from ..protocol.params import Params
from ..protocol.traffic import Answer
from ..protocol.values import Json
from ..protocol.views import Request
from ..rules.judge import Judge
from ..settings import Settings

SPARE_REQUESTS = 100


class Match(NamedTuple):
    """What a responder knows of a request before the rules judge it."""

    turn: Turn | None = None
    # What the real API answered to a request like this one.
    recorded: Recorded | None = None
    # The fields of the request for which the turn was written.
    params: Params | None = None


class Incoming(NamedTuple):
    """A request that has been matched and judged."""

    http: HttpRequest
    exchange: Exchange
    # `None` if the responder has nothing for the request yet.
    match: Match | None
    # What the API would refuse the request with.
    refusal: Answer | None

    @property
    def turn(self) -> Turn | None:
        return self.match.turn if self.match else None


class Relay(NamedTuple):
    """A reply that another server gives. The responder hands its answer to `Host.add_answer` when that has come."""

    # The fake calls this without its lock. An `Answer` is an error of our own, and is not added.
    wait: Callable[[], HttpReply | Answer]
    # As `Answer.replaces`.
    replaces: int | None = None


class Host(Protocol):
    """The fake, as a responder sees it."""

    settings: Settings
    judge: Judge
    lock: RLock

    def add_answer(self, exchange: Exchange, answer: Answer | None) -> None: ...

    def add_file(self, described: Json, gone_at: float | None = None) -> None: ...


def own_error(message: str, status: int = 400) -> Answer:
    """A refusal by messages-replay itself.

    It is one line, since frameworks escape newlines; and a 400, which every client shows and none retries.
    """
    return replace(Answer.error(status, f"messages-replay (not the API): {message}"), is_own=True)


def answer_for(draft: Any, exchange: Exchange, seed: str) -> Answer:
    """A response that is made up for this request, completed from what the request leaves open."""
    open_calls = [block.data for block in exchange.conversation.open_server_calls]
    issued = container_id(exchange.echoed.response.get("container")) if exchange.echoed else ""
    return Answer(complete(draft, seed, open_calls, issued or exchange.params.container_id))


def cache_warming(exchange: Exchange) -> Answer | None:
    """The empty response to a request that only fills the cache. `None` for any other request."""
    if exchange.params.data.get("max_tokens") != 0:
        return None
    return Answer(complete({"content": [], "stop_reason": "max_tokens"}, f"warm/{exchange.number}", [], ""))


def _is_hidden_retry(exchange: Exchange, refused: Exchange) -> bool:
    """Whether the client asks again below the user's code, as the Claude Agent SDK does with other fields or models."""
    then, now = ((agent_sdk.session(each.params.data), each.echoed, Request(each).text) for each in (refused, exchange))
    return exchange.params.is_from_agent_sdk and then == now


class FaultPlayer:
    """Plays the faults and holds that stand before turns, for a responder that has any."""

    def __init__(self) -> None:
        self._played: Counter[Turn] = Counter()
        # The latest request that a fault refused for good, with that refusal.
        self._refused: dict[Turn, tuple[Exchange, Answer]] = {}

    def answer(self, turn: Turn, incoming: Incoming, respond: Callable[[], Answer | None]) -> Answer | None:
        """The answer of the turn's next fault or, when no fault is left, what `respond` gives."""
        if not (turn.faults or turn.holds):
            return respond()
        exchange, is_from_sdk = incoming.exchange, "x-stainless-retry-count" in incoming.http.headers
        if turn in self._refused and _is_hidden_retry(exchange, self._refused[turn][0]):
            return replace(self._refused[turn][1])
        made_up = partial(answer_for, exchange=exchange, seed=f"fault/{exchange.number}")
        strike = Strike(exchange, turn.content, made_up, is_from_sdk)
        in_order = [fault for fault in turn.faults for _ in range(int(fault.times))]
        for fault in in_order[self._played[turn] :]:
            self._played[turn] += 1
            if answer := strike.meet(fault):
                if answer.status >= 400 and not answer.may_be_retried:
                    self._refused[turn] = exchange, answer
                return strike.delivered(answer)
        if (answer := respond()) and answer.message:
            strike.delivery.holds, turn.holds = turn.holds, []
        return answer and strike.delivered(answer)


class Responder:
    """Gives a value for each request. It may report findings, and changes nothing else but its own place.

    The fake calls these methods under its lock. Most responders override only `respond`.
    """

    # Findings name this as their file.
    name = ""
    # What it plays, if that is a cassette to which a test can add.
    cassette: Cassette | None = None

    def start(self, fake: Host) -> None:
        self.judge = fake.judge
        # Conversations, by their opening request, whose history holds a fault's response or a failure that the test
        # gave a tool. Such a history cannot be the recorded one.
        self.holding_fault: set[int] = set()

    def request_cap(self) -> float:
        """The default for `max-requests`, past which a loop is taken to have no end. The number may grow."""
        return SPARE_REQUESTS

    def match(self, exchange: Exchange, turn: Turn | None = None) -> Match | None:
        """What would answer the request, or `None` if nothing would yet. A recorded batch gives its entries' `turn`."""
        return Match()

    def respond(self, incoming: Incoming) -> Answer | Relay | None:
        """An answer, which may be a fault's, or a relay. `None` leaves a refusal or a token count to the fake."""

    def finish(self, *, cut_short: bool) -> None:
        """Release what the responder holds, and report what only it can see, such as turns that were never played."""


class Bystander(Responder):
    """A responder for traffic that another server answers, so that clients need their real key and have no cap.

    By itself it is only shown that traffic, with `Fake.observe`. The recorder also carries it.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def relay(self, request: HttpRequest) -> Relay | None:
        """The relay of a request that no rule reads. `None` leaves the request to its route."""

    def await_relays(self) -> None:
        """A request has come. Wait for the relayed answers that it may send back, but that have not been added."""

    def close(self, *, cut_short: bool) -> None:
        """The run has ended. Add the answers that are still on their way, before the end is judged."""
