"""Traffic as a cassette, with each message stored once."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ..protocol.exchange import Exchange
from ..protocol.history import Prefix
from ..protocol.traffic import ABSENT, Envelope, Interaction
from ..protocol.transcript import Transcript
from ..protocol.values import as_dict, as_list, without_nulls
from .model import RECORDED, SCRIPTED, Cassette, Turn
from .other import OtherExchange, in_order

# A run shorter than this has aged nothing, and its times would only make the saved file differ from run to run.
_SECONDS_WORTH_KEEPING = 60


def _shared_length(earlier: Prefix, later: Prefix) -> int:
    if later.truncated(earlier.length) is earlier:
        return earlier.length
    pairs = zip(earlier.tail(), later.tail(), strict=False)
    differing = (a.length - 1 for a, b in pairs if a.message.data != b.message.data)
    return next(differing, min(earlier.length, later.length))


def _is_plain_echo(message: object, parent: Turn) -> bool:
    fields = as_dict(message)
    return {
        **fields,
        "content": [without_nulls(as_dict(b)) for b in as_list(fields.get("content"))],
    } == parent.echo


def _set_messages(turn: Turn, exchange: Exchange) -> None:
    if turn.parent is None or exchange.echoed is None:
        has_list = "messages" in exchange.sent_keys and "messages" not in exchange.params.data
        turn.messages = exchange.prefix.messages() if has_list else None
        return
    shared = _shared_length(exchange.echoed.prefix, exchange.prefix)
    new = exchange.prefix.messages(shared)
    if shared == exchange.echoed.prefix.length and new and _is_plain_echo(new[0], turn.parent):
        turn.messages = new[1:]
    else:
        turn.keep, turn.messages = shared, new


def _envelope(exchange: Exchange | OtherExchange) -> Envelope:
    # The cassette holds whole histories, so that it serves clients with and without threads.
    betas = tuple(beta for beta in exchange.envelope.betas or () if not beta.startswith("message-threads"))
    return Envelope(exchange.envelope.version or None, betas or None)


def _is_worth_keeping(exchange: Exchange | OtherExchange) -> bool:
    if isinstance(exchange, OtherExchange):
        return True
    answer = exchange.answer
    return answer is not None and exchange.unreadable in (None, ABSENT) and not answer.error_code.startswith("thread_")


class CassetteBuilder:
    """Takes the exchanges one by one, so that a recording can be written while it grows."""

    def __init__(self, name: str, start: float | None = None) -> None:
        self.cassette = Cassette(name, RECORDED, recorded_at=start)
        self._turns: dict[Exchange | None, Turn] = {}

    def add(self, exchange: Exchange | OtherExchange) -> Turn | None:
        """Gives its turn, unless no cassette holds such an exchange."""
        if not _is_worth_keeping(exchange):
            return None
        cassette, envelope, at = self.cassette, _envelope(exchange), None
        if not cassette.turns:
            cassette.envelope = envelope
        if exchange.time is not None and cassette.recorded_at is not None:
            at = max(0, round(exchange.time - cassette.recorded_at))
        if isinstance(exchange, OtherExchange):
            return cassette.add_other(replace(exchange, envelope=envelope), at)
        turn = Turn(exchange.answer, endpoint=exchange.endpoint, scripted=False, envelope=envelope, at=at)
        turn.overlaps = exchange.overlaps
        if exchange.unreadable is ABSENT:
            last = cassette.last_of_messages
            turn.parent = last if last is not None and last.is_waiting else None
        else:
            parent = self._turns.get(exchange.echoed)
            turn.parent = parent if parent is not None and parent.fields is not None else None
            turn.fields = exchange.params.data
            _set_messages(turn, exchange)
        self._turns[exchange] = cassette.add(turn)
        return turn


def cassette_from(exchanges: Iterable[Exchange], name: str, others: Iterable[OtherExchange] = ()) -> Cassette:
    traffic = in_order(((exchange.number, exchange) for exchange in exchanges), others)
    kept = [exchange for exchange in traffic if _is_worth_keeping(exchange)]
    builder = CassetteBuilder(
        name, min((exchange.time for exchange in kept if exchange.time is not None), default=None)
    )
    for exchange in kept:
        builder.add(exchange)
    return builder.cassette


def played_cassette(exchanges: Iterable[Exchange], name: str) -> Cassette:
    """The fake's own traffic. Its usage is left out, so that no estimate passes for the API's count."""
    cassette = replace(cassette_from(exchanges, name), origin=SCRIPTED, recorded_at=None)
    has_aged = any((turn.at or 0) >= _SECONDS_WORTH_KEEPING for turn in cassette.turns)
    for turn in cassette.turns:
        turn.at = turn.at if has_aged else None
        if turn.answer and turn.answer.message:
            turn.answer = replace(turn.answer, body={k: v for k, v in turn.answer.message.items() if k != "usage"})
    return cassette


def exchanges_of(interactions: Iterable[Interaction]) -> list[Exchange]:
    """The interactions as a transcript holds them, with no rule run."""
    transcript = Transcript()
    for interaction in interactions:
        exchange = transcript.add_request(interaction)
        if interaction.answer is not None:
            transcript.add_answer(exchange, interaction.answer)
    return transcript.exchanges


def cassette_from_interactions(
    interactions: Iterable[Interaction], name: str, others: Iterable[OtherExchange] = ()
) -> Cassette:
    return cassette_from(exchanges_of(interactions), name, others)
