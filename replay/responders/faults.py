# MOVED
from typing import Any

from ..cassette.faults import Fault as Fault
from ..cassette.faults import broken_input as broken_input
from ..cassette.faults import connection_reset as connection_reset
from ..cassette.faults import container_expired as container_expired
from ..cassette.faults import cut_stream as cut_stream
from ..cassette.faults import delay as delay
from ..cassette.faults import dropped_connection as dropped_connection
from ..cassette.faults import error as error
from ..cassette.faults import invalid_input as invalid_input
from ..cassette.faults import max_tokens_mid_call as max_tokens_mid_call
from ..cassette.faults import overloaded as overloaded
from ..cassette.faults import paced_stream as paced_stream
from ..cassette.faults import rate_limited as rate_limited
from ..cassette.faults import refusal as refusal
from ..cassette.faults import server_error as server_error
from ..cassette.faults import split_stream as split_stream
from ..cassette.faults import stalled_stream as stalled_stream
from ..cassette.faults import stream_error as stream_error
from ..cassette.faults import thread_lost as thread_lost
from ..cassette.faults import thread_unsupported as thread_unsupported
from ..cassette.faults import unknown_tool as unknown_tool
from ..fake.responder import Host, Incoming, Match, Responder, cache_warming
from ..protocol.traffic import Answer


class WithFaults(Responder):
    def __init__(self, inner: Any) -> None:
        self.inner, self.name, self.cassette = inner, inner.name, inner.cassette
        self.finish = inner.finish  # type: ignore[method-assign]

    def start(self, fake: Host) -> None:
        super().start(fake)
        self.inner.start(fake)

    def respond(self, incoming: Incoming) -> Answer | None:
        if incoming.refusal:
            return None
        if warming := cache_warming(incoming.exchange):
            return warming
        turn = self.inner.turn_for(incoming.exchange)
        return turn and self.with_faults(
            turn, incoming, lambda: self.inner.respond(incoming._replace(match=Match(turn)))
        )
