"""The Messages requests inside recorded batches, each with its result."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ..protocol.traffic import ERROR_STATUSES, Answer, Interaction
from ..protocol.values import Json, as_dict, as_list, as_text
from .model import Cassette, Turn
from .other import OtherExchange

BATCHES = "/v1/messages/batches"


def recorded_results(batch_id: str, others: Iterable[OtherExchange]) -> dict[str, Json]:
    """The results of a batch by `custom_id`, in the order in which they came."""
    fetches = (other for other in others if other.resource == f"{BATCHES}/{batch_id}/results")
    lines = (as_dict(line) for other in fetches for line in as_list(other.response.get("json_lines")))
    return {as_text(line.get("custom_id")): as_dict(line.get("result")) for line in lines}


def _answer_of(result: Json) -> Answer | None:
    """The answer to a batch entry. `None` if the entry was canceled or expired, or its result was not fetched."""
    if error := as_dict(result.get("error")):
        return Answer(error, ERROR_STATUSES.get(as_text(as_dict(error.get("error")).get("type")), 500))
    answer = Answer(result.get("message"))
    return answer if answer.message else None


def recorded_entries(creation: OtherExchange, others: Iterable[OtherExchange]) -> Iterator[tuple[str, Interaction]]:
    """The entries of the batch that `creation` made, if it made one, each with its `custom_id`."""
    if (creation.method, creation.resource) != ("POST", BATCHES) or not creation.result:
        return
    results = recorded_results(as_text(creation.result.get("id")), others)
    for index, entry in enumerate(map(as_dict, as_list(as_dict(creation.request.get("json")).get("requests")))):
        custom_id = as_text(entry.get("custom_id"))
        # Another tool's file has the whole body in one string.
        within = ("json", "requests", index, "params") if creation.place[:1] == ("turns",) else ()
        interaction = Interaction(
            entry.get("params"),
            envelope=creation.envelope._replace(is_batch=True),
            time=creation.time,
            answer=_answer_of(results.get(custom_id, {})),
            place=(*creation.place, *within),
            is_scripted=creation.is_scripted,
        )
        yield custom_id, interaction


def with_batch_entries(
    traffic: Iterable[Interaction | OtherExchange], others: Sequence[OtherExchange]
) -> Iterator[Interaction | OtherExchange]:
    for item in traffic:
        yield item
        if isinstance(item, OtherExchange):
            yield from (interaction for _, interaction in recorded_entries(item, others))


def turn_of(entry: Interaction) -> Turn:
    fields = dict(as_dict(entry.body))
    messages = as_list(fields.pop("messages", None))
    return Turn(entry.answer, fields=fields, messages=messages, scripted=entry.is_scripted)


def entry_turns(cassette: Cassette) -> Iterator[Turn]:
    """The entries of a cassette's batches as turns, each with the number of the turn that made its batch."""
    others = cassette.others
    for turn in cassette.turns:
        for _, entry in recorded_entries(turn.other, others) if turn.other else ():
            yield replace(turn_of(entry), number=turn.number)
