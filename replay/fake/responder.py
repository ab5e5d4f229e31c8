"""What a fake needs of whatever gives its answers: a cassette or script, a drill scenario or an upstream."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from threading import RLock

from ..cassette.model import Cassette, Turn
from ..protocol.exchange import Exchange, Recorded
from ..protocol.http import HttpReply, HttpRequest
from ..protocol.traffic import Answer, Interaction
from ..rules.judge import Judge

# A reply that has to be waited for. The fake calls it without its lock, and the responder tells the judge the answer.
Relay = Callable[[], HttpReply]


def own_error(message: str, status: int = 400) -> Answer:
    """One line, since frameworks escape newlines; and a 400, which every client shows and none retries."""
    return Answer.error(status, f"messages-replay (not the API): {message}")


@dataclass
class Incoming:
    """A request on its way through a fake."""

    http: HttpRequest
    exchange: Exchange
    responder: Responder
    # What the API would refuse it with, once the rules have run.
    refusal: Answer | None = None

    @cached_property
    def turn(self) -> Turn | None:
        return self.responder.turn_for(self.exchange)


class Responder:
    """The fake calls these methods under its lock, in the order in which they stand here. Each is optional."""

    # Findings name this as their file.
    name = ""
    # Whether the answers are another server's, so that clients need their real key.
    forwards = False
    # What it plays, if that is a cassette to which a test can add.
    cassette: Cassette | None = None
    # The requests that it has answered without a turn, by which the default cap rises.
    spare_requests = 0

    def start(self, judge: Judge, lock: RLock) -> None:
        self.judge, self.lock = judge, lock

    def prepare(self, interaction: Interaction | None) -> None:
        """A request has come. It is `None` if no rule reads it."""

    def respond_to_other(self, request: HttpRequest) -> Answer | Relay | None:
        """For a request that no rule reads. `None` leaves it to its route."""

    def recorded_for(self, incoming: Incoming) -> Recorded | None:
        """What the real API answered to a request like this one, which the rules want to know."""

    def turn_for(self, exchange: Exchange) -> Turn | None:
        """Called at most once for a request, when `Incoming.turn` is first read."""

    def respond(self, incoming: Incoming) -> Answer | Relay | None:
        """`None` leaves a refusal, or an estimate for `count_tokens`, to the fake."""

    def answered(self, incoming: Incoming, answer: Answer) -> None:
        """The request got `answer`, which may be a fault's."""

    def finish(self, *, cut_short: bool) -> None:
        """Report what only the end can show. Of a run `cut_short` by an error, little is expected."""
        # An abandoned pause is often the very reason why a test's own assertion failed.
        self.judge.finish()

    def close(self) -> None:
        """Release what it holds. This is called however the run ends."""


class Wrapper(Responder):
    """Changes a part of what another responder does."""

    def __init__(self, inner: Responder) -> None:
        self.inner = inner
        self.name, self.forwards, self.cassette = inner.name, inner.forwards, inner.cassette
        for method, default in vars(Responder).items():
            if callable(default) and getattr(type(self), method) is default:
                setattr(self, method, getattr(inner, method))

    def start(self, judge: Judge, lock: RLock) -> None:
        super().start(judge, lock)
        self.inner.start(judge, lock)
