"""Whether the traffic of a recording is good enough to become a cassette."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ..cassette.batches import entry_turns
from ..cassette.model import Cassette
from ..protocol.exchange import Exchange
from ..protocol.history import Prefix
from ..protocol.traffic import Answer
from ..protocol.transcript import Transcript
from ..protocol.values import as_dict, as_text, compact

# Errors that say something about the request, and not about the moment or the account.
_LASTING_ERRORS = (400, 404, 413)


def has_responses(cassette: Cassette) -> bool:
    """Those of other endpoints count only where there is nothing else, as with a batch."""
    if cassette.last_of_messages is None:
        return any(other.status == 200 for other in cassette.others)
    return any(turn.answer is not None and turn.answer.status == 200 for turn in cassette.turns)


def _error_text(answer: Answer) -> str:
    return as_text(as_dict(as_dict(answer.body).get("error")).get("message"))


def emptiness(new: Cassette, old: Cassette | None) -> str | None:
    """Why a recording holds too little to be adopted, if it does."""
    last = turn.answer if (turn := new.last_of_messages) else None
    # A run that stopped after its upload must not cost the answers that followed it.
    if has_responses(new) and (last or not (old and old.last_of_messages)):
        return None
    if last is None:
        return "no Messages request was answered"
    # A test of a refusal is fair. But an empty account is a 400 too, and must not cost a good cassette.
    if last.status in _LASTING_ERRORS and _error_text(last) and not (old and has_responses(old)):
        return None
    what = f"status {last.status} {_error_text(last)[:200]}".strip() if last.status else "a closed connection"
    return f"the upstream gave only errors, the last being {what}"


def _was_cut_off(answer: Answer | None) -> bool:
    """By chance, and not for anything in the request."""
    return answer is None or answer.was_interrupted or answer.may_be_retried or not answer.status


def _cut_off_requests(exchanges: Iterable[Exchange]) -> list[Exchange]:
    """Those that were the last attempt at their messages, with whatever model, streamed or not."""
    attempts: dict[tuple[str, Prefix], list[Exchange]] = defaultdict(list)
    for exchange in exchanges:
        attempts[exchange.endpoint, exchange.prefix].append(exchange)
    return [same[-1] for same in attempts.values() if _was_cut_off(same[-1].answer)]


def _old_exchanges(old: Cassette) -> list[Exchange]:
    transcript = Transcript()
    for interaction in old.interactions(fill_in=True):
        if interaction.answer is not None:
            transcript.add_answer(transcript.add_request(interaction), interaction.answer)
    return transcript.exchanges


def incompleteness(new: Sequence[Exchange], old: Cassette | None) -> str | None:
    """Why a recording is worse than the cassette that it would replace, if it is. A test may want a dead stream."""
    cut_off = _cut_off_requests(new)
    if not cut_off or old is None or len(_cut_off_requests(_old_exchanges(old))) >= len(cut_off):
        return None
    number, answer = cut_off[0].number, cut_off[0].answer
    if answer is not None and answer.was_interrupted:
        return f"the stream of request {number} died halfway, and no retry got a whole answer"
    what = f"status {answer.status}" if answer is not None and answer.status else "no answer"
    return f"request {number} got {what}, and no retry got a whole answer"


def _cut_off_entries(cassette: Cassette) -> tuple[int, int]:
    """How many prompts of its batches have no lasting result, and how many prompts there are."""
    last_answers = {compact(turn.messages): turn.answer for turn in entry_turns(cassette)}
    return sum(map(_was_cut_off, last_answers.values())), len(last_answers)


def lost_batch_results(new: Cassette, old: Cassette | None) -> str | None:
    """The same for batches, whose entries fail, expire or go unfetched under a status of 200."""
    (cut_off, total), (cut_off_before, total_before) = _cut_off_entries(new), _cut_off_entries(old or Cassette())
    if cut_off <= cut_off_before or cut_off_before == total_before:
        return None
    return f"{cut_off} of {total} batch entries got a passing error or no result, and no retry got an answer"
