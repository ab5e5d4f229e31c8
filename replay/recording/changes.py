"""What a new recording changed, leaving out what differs every time."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from ..cassette.batches import entry_turns
from ..cassette.model import Cassette, Turn
from ..protocol.changes import Change
from ..protocol.differ import value_changes
from .revision import MEASURED, USERS_OWN, Conversations, conversations, issued_keys, partners

_MOST_SHOWN = 8
_OF_THE_MOMENT = {*MEASURED, "container", "file_id", "stream"}


def _lasting(value: Any) -> Any:
    if isinstance(value, list):
        return [_lasting(item) for item in value]
    if not isinstance(value, dict):
        return value
    anew = issued_keys(value) | _OF_THE_MOMENT
    return {key: item if key in USERS_OWN else _lasting(item) for key, item in value.items() if key not in anew}


def _conversations(cassette: Cassette) -> Conversations:
    """A cassette's conversations, without the errors that a client would retry, which come and go."""
    lasting = {
        key: [turn for turn in turns if turn.answer and (turn.answer.status == 200 or 400 <= turn.answer.status < 429)]
        for key, turns in conversations([*cassette.turns, *entry_turns(cassette)]).items()
    }
    return {key: turns for key, turns in lasting.items() if turns}


def _paired(old: Cassette, new: Cassette) -> Iterator[tuple[list[Turn], list[Turn]]]:
    before, after = _conversations(old), _conversations(new)
    pairs = partners(before, after)
    yield from ((before.pop(pairs[key]) if key in pairs else [], turns) for key, turns in after.items())
    yield from ((turns, []) for turns in before.values())


def _outcome(turn: Turn) -> str:
    assert turn.answer is not None
    return turn.answer.stop_reason or f"status {turn.answer.status}"


def _turn_changes(old: Turn, new: Turn) -> Iterator[Change]:
    assert old.answer is not None and new.answer is not None
    if old.fields is not None:
        yield from value_changes(_lasting(old.fields), _lasting(new.fields), "request")
        yield from value_changes(_lasting(old.messages), _lasting(new.messages), "request.messages")
    if _outcome(old) != _outcome(new):
        yield Change("response.stop_reason", _outcome(old), _outcome(new))
    elif old.answer.status == 200:
        # A script leaves the model open.
        keys = old.answer.body.keys() & {"model", "content", "input_tokens"}
        before, after = ({k: v for k, v in turn.items() if k in keys} for turn in (old.answer.body, new.answer.body))
        yield from value_changes(_lasting(before), _lasting(after), "response")


def _changes(old: Cassette, new: Cassette) -> Iterator[list[str]]:
    if faulty := [str(turn.number) for turn in old.turns if turn.faults]:
        yield [f"the scripted faults of turn {', '.join(faulty)} are gone"]
    said = set()
    for conversation in _paired(old, new):
        for before, after in zip_longest(*conversation):
            if after is None:
                yield [f"the old turn {before.number} ({_outcome(before)}) is gone"]
            elif before is None:
                yield [f"turn {after.number} ({_outcome(after)}) is new"]
            else:
                for difference in _turn_changes(before, after):
                    # A changed system prompt or tool is in every turn.
                    if (key := (difference.path, *difference.excerpts())) not in said:
                        said.add(key)
                        yield [f"turn {after.number}, {difference.path}", f"  - {key[1]}", f"  + {key[2]}"]


def changes(old: Cassette, new: Cassette) -> list[str]:
    """Lines for a terminal on what `new` changes. Both cassettes must have been scrubbed."""
    found = list(_changes(old, new))
    lines = [line for change in found[:_MOST_SHOWN] for line in change]
    if len(found) > _MOST_SHOWN:
        lines.append(f"and {len(found) - _MOST_SHOWN} more")
    scope = " in the Messages requests and answers" if old.others or new.others else ""
    return lines or [f"nothing changed{scope} but ids, times and usage"]
