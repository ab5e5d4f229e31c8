"""A trace as a cassette that plays up to the failure, and then answers whatever a mended client sends."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

from ..protocol.blocks import blocks_of, of_type, reports_failure, type_of
from ..protocol.exchange import Exchange
from ..protocol.traffic import ABSENT, Answer, Interaction
from ..protocol.transcript import Transcript
from ..protocol.values import Json, as_dict, as_text
from .build import cassette_from
from .faults import Fault
from .model import RECORDED, SCRIPTED, Cassette, Turn
from .scripted import scripted_id

_ENDING = "(The trace ends before this reply.)"
# These blame the request. The rules refuse it again for as long as it is wrong, so the error itself is not kept.
_REFUSALS = (400, 404, 413, 422)
# The SDKs try three times before they report an error.
_TRIES = 3


def _signed(answer: Answer, seed: str) -> Answer:
    """The answer with made-up values for what a client has to send back, where the trace has none."""

    def block(given: Json, index: int) -> Json:
        unsigned = type_of(given) == "thinking" and not given.get("signature")
        return given | {"signature": scripted_id("Eq", f"{seed}/{index}", 78)} if unsigned else given

    content = [block(given, index) for index, given in enumerate(answer.content)]
    return Answer({"id": scripted_id("msg_01", seed), **answer.message, "content": content})


def _exchanges(run: Sequence[Interaction]) -> list[Exchange]:
    transcript = Transcript()
    for interaction in run:
        exchange = transcript.add_request(interaction)
        if interaction.answer is not None:
            transcript.add_answer(exchange, interaction.answer)
    return transcript.exchanges


def _failure(exchanges: list[Exchange]) -> Exchange | None:
    """The first request that got no reply, and that the client never got past."""
    last_replies = {each.echoed or each.prefix.digest: each.number for each in exchanges if each.response}
    failed = (each for each in exchanges if not each.response)
    return next((each for each in failed if last_replies.get(each.echoed or each.prefix.digest, 0) < each.number), None)


def _faults(answer: Answer | None) -> list[Fault]:
    if answer is None or answer.status in _REFUSALS:
        return []
    if not answer.status:
        return [Fault("dropped_connection", _TRIES)]
    tries = _TRIES if answer.may_be_retried else 1
    return [Fault("error", tries, status=answer.status, message=answer.error_message or None)]


def _outcome(failure: Exchange | None, is_waiting: bool) -> str:
    if failure is None:
        return "The run ended while the model was waiting for the client." if is_waiting else ""
    if failure.answer is None:
        return "The answer to the logged request is not known."
    return f"Request {failure.number} failed: {failure.answer.error_message or 'the trace gives no reason'}"


def incident(run: Sequence[Interaction], name: str, source: str) -> Cassette:
    """`source` names the trace, for the cassette's description."""
    exchanges = _exchanges(run)
    failure = _failure(exchanges)
    played = [each for each in exchanges[: failure.number - 1 if failure else None] if each.response]
    cassette = cassette_from(played, name)
    turns = dict(zip(played, cassette.turns, strict=True))
    starts = [each.time or 0.0 for each in played]
    for exchange, turn in turns.items():
        turn.answer = turn.answer and _signed(turn.answer, f"{name}/{turn.number}")
        # Sub-agents that ran side by side are answered in the order in which they were.
        answered = run[exchange.number - 1].answered_at or 0.0
        turn.overlaps = bisect_left(starts, answered, turn.number) - turn.number
    continued = {turn.parent for turn in cassette.turns}
    waiting = [turn for turn in cassette.turns if turn.is_waiting and turn not in continued]
    parents: list[Turn | None] = [*waiting]
    # A client that lost a reply seems to go on from an earlier one, or from none. Once mended, it does not.
    if failure and (not waiting or _opens_conversation(failure)):
        parents.append(turns.get(failure.echoed) if failure.echoed else None)
    failed = turns.get(failure.echoed) if failure and failure.echoed else None
    for parent in parents:
        is_failure = failure is not None and parent is (failed if failed in parents else parents[-1])
        faults = _faults(failure.answer) if failure and is_failure else []
        cassette.add(Turn(parent=parent, faults=faults, envelope=cassette.envelope), _ENDING)
    # Where the messages are unknown, the turn has no request at all.
    unknown = tuple(sorted({part for each in exchanges for part in each.envelope.unknown} - {"messages"}))
    cassette.envelope = cassette.envelope._replace(unknown=unknown)
    added = f"The replies from turn {len(played) + 1} on are scripted." if parents else ""
    lost = "The first reply is scripted, in place of one that the client had dropped." * run[0].is_scripted
    description = " ".join(filter(None, [f"Converted from {source}.", lost, added, _outcome(failure, bool(waiting))]))
    return replace(cassette, description=description, origin=RECORDED if played else SCRIPTED)


def _opens_conversation(exchange: Exchange) -> bool:
    blocks = [block for part in exchange.prefix.tail() for block in part.message.blocks]
    return exchange.unreadable is not ABSENT and exchange.echoed is None and not of_type(blocks, "tool_result")


def last_failed_tool(cassette: Cassette) -> str | None:
    """The tool that failed just before the model's last word, in a run that ended by itself and so broke no rule."""
    last = cassette.turns[-1]
    if last.fields is None or last.parent is None:
        return None
    blocks = [block for message in last.messages or () for block in blocks_of(as_dict(message).get("content"))]
    failed = [result.get("tool_use_id") for result in of_type(blocks, "tool_result") if reports_failure(result)]
    return next((as_text(call.get("name")) for call in last.parent.content if call.get("id") in failed), None)
