"""A new recording laid over an old one, so that only what has changed differs."""

from __future__ import annotations

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

import orjson

from ..cassette.model import Cassette, Turn
from ..protocol.partners import partners
from ..protocol.traffic import Answer
from ..protocol.values import Json, as_dict, compact, to_json, with_texts, without_nulls

# The keys whose values the API makes up for each response.
ISSUED_ANEW = {
    *("id", "tool_use_id", "tool_id", "request_id"),
    *("signature", "encrypted_content", "encrypted_index", "encrypted_stdout"),
}
MEASURED = {"usage", "diagnostics", "expires_at"}
# Below these keys every name is the user's own.
USERS_OWN = ("input", "input_schema")
# How much a request may grow or shrink, as a share and in characters, before its old usage would mislead.
_SLIGHT_SHARE, _SLIGHT_SIZE = 0.1, 200

Conversations = dict[str, list[Turn]]


class Revision(NamedTuple):
    """A cassette that is to replace another."""

    cassette: Cassette
    # The number of the old turn that each turn was, if it was any.
    origins: dict[Turn, int]
    recorded_again: Collection[Turn] = ()


def _succeeded(turn: Turn) -> bool:
    outcome = turn.answer or turn.other
    return outcome is not None and outcome.status == 200


def conversations(turns: Iterable[Turn]) -> Conversations:
    """The turns by a key that stands for the request that opened them. A failed attempt goes with its retry."""
    found: Conversations = defaultdict(list)
    keys: dict[Turn | None, str] = {}
    answered: Counter[str] = Counter()
    for turn in turns:
        if turn.parent is None:
            fields = {key: value for key, value in (turn.fields or {}).items() if key != "stream"}
            other = turn.other and [turn.other.method, turn.other.path, turn.other.request]
            opening = to_json([turn.endpoint, fields, turn.messages, other], option=orjson.OPT_SORT_KEYS)
            digest = hashlib.sha256(opening).hexdigest()
            keys[turn] = f"{digest}-{answered[digest]}"
            answered[digest] += _succeeded(turn)
        found[keys.setdefault(turn, keys.get(turn.parent, ""))].append(turn)
    return dict(found)


def _prompt(turns: list[Turn]) -> str:
    first = turns[0]
    return compact([first.endpoint, first.messages, first.other and [first.other.method, first.other.path]])


def old_keys(old: Conversations, new: Conversations) -> dict[str, str]:
    """The old key for each new one that has any. Concurrent conversations come in any order, so order counts last."""
    same = {key: key for key in new if key in old}
    was, now = ({key: turns for key, turns in side.items() if key not in same} for side in (old, new))
    return same | partners(was, now, _prompt, lambda turns: turns[0].endpoint)


def copied(header: Cassette, turns: Iterable[Turn], changed: Mapping[Turn, Turn] | None = None) -> Cassette:
    """A cassette of copies of `turns`, numbered anew. A turn in `changed` gives way to the one that it maps to."""
    cassette = replace(header, turns=[], last_turns={})
    copies: dict[Turn | None, Turn] = {}
    for turn in turns:
        copy = replace((changed or {}).get(turn, turn), parent=copies.get(turn.parent), number=len(cassette.turns) + 1)
        copies[turn] = copy
        cassette.turns.append(copy)
    return cassette


def part_of(cassette: Cassette, keys: Collection[str]) -> Cassette:
    """A cassette with only those of the conversations."""
    chosen = {turn for key, turns in conversations(cassette.turns).items() if key in keys for turn in turns}
    return copied(cassette, (turn for turn in cassette.turns if turn in chosen))


def issued_keys(block: Json) -> set[str]:
    return ISSUED_ANEW | {"data"} if block.get("type") == "redacted_thinking" else ISSUED_ANEW


def _is_same_reply(old: Any, new: Any, old_ids: dict[str, str]) -> bool:
    """Whether only what is issued or measured differs. `old_ids` gets the old value for each newly issued one."""
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(_is_same_reply(*pair, old_ids) for pair in zip(old, new, strict=True))
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return bool(old == new)
    for key in (old.keys() | new.keys()) - MEASURED:
        before, after = old.get(key), new.get(key)
        if key in issued_keys(new) and isinstance(before, str) and isinstance(after, str):
            is_same = old_ids.setdefault(after, before) == before
        else:
            is_same = before == after if key in USERS_OWN else _is_same_reply(before, after, old_ids)
        if not is_same:
            return False
    return True


def _manner(answer: Answer) -> tuple[object, ...]:
    return answer.status, answer.was_interrupted, bool(answer.stream), answer.headers.keys()


def _repeated_replies(origins: Mapping[Turn, Turn], new: Cassette) -> tuple[set[Turn], dict[str, str]]:
    """The new turns whose reply is the old one over again, and the old id for each id in those."""
    in_use = set(re.findall(r"[\w+/=-]+", compact([turn.answer and turn.answer.body for turn in new.turns])))
    repeated, old_ids = set(), dict[str, str]()
    for turn, origin in origins.items():
        before, after, ids = origin.answer, turn.answer, dict[str, str]()
        if origin.scripted or not (before and after and _manner(before) == _manner(after)):
            continue
        # One id must not come to stand for two things, nor two for one.
        if _is_same_reply(before.body, after.body, ids) and all(
            old_ids.get(id, old_id) == old_id and (old_id == id or old_id not in in_use) for id, old_id in ids.items()
        ):
            repeated.add(turn)
            old_ids |= ids
    return repeated, {id: old_id for id, old_id in old_ids.items() if id and id != old_id}


def _request_sizes(cassette: Cassette) -> dict[Turn, int]:
    sizes: dict[Turn, int] = {}
    for turn in cassette.turns:
        earlier = sizes[turn.parent] - len(compact(turn.parent.fields)) if turn.parent and turn.keep is None else 0
        sizes[turn] = earlier + len(compact(turn.fields)) + len(compact(turn.messages))
    return sizes


def _counted_kinds(answer: Answer) -> set[str]:
    return {key for key, count in as_dict(answer.message.get("usage")).items() if type(count) is int and count}


def _old_answer(turn: Turn, origin: Turn, sizes: Mapping[Turn, int]) -> Answer:
    """The old answer, with new usage where the old would mislead: a test may check that caching has begun to work."""
    assert turn.answer is not None and origin.answer is not None
    growth = abs(sizes[turn] - sizes[origin])
    is_alike = not growth or (
        growth < _SLIGHT_SHARE * sizes[origin] + _SLIGHT_SIZE
        and _counted_kinds(turn.answer) == _counted_kinds(origin.answer)
    )
    if (is_alike and not origin.is_stale) or not turn.answer.message:
        return origin.answer
    return replace(origin.answer, body=origin.answer.body | without_nulls({"usage": turn.answer.body.get("usage")}))


def _with_old_values(old: Cassette, new: Cassette, origins: Mapping[Turn, Turn]) -> dict[Turn, Turn]:
    """The new turns as they are to be saved. Old ids come back everywhere, since later requests send them back."""
    repeated, old_ids = _repeated_replies(origins, new)
    ids = re.compile("|".join(rf"(?<![^\W_]){re.escape(id)}(?![^\W_])" for id in old_ids) or "(?!)")
    sizes = _request_sizes(old) | _request_sizes(new)

    def renamed(value: Any) -> Any:
        return with_texts(value, lambda text: ids.sub(lambda id: old_ids[id[0]], text)) if old_ids else value

    saved = {}
    for turn in new.turns:
        answer, other = turn.answer, turn.other
        saved[turn] = copy = replace(turn, fields=renamed(turn.fields), messages=renamed(turn.messages))
        if turn in repeated:
            copy.answer, copy.at = _old_answer(turn, origins[turn], sizes), origins[turn].at
        elif answer is not None:
            copy.answer = replace(answer, body=renamed(answer.body), stream=renamed(answer.stream))
        elif other is not None:
            copy.other = replace(other, path=renamed(other.path), request=renamed(other.request))
    return saved


def _paired_turns(old: list[Turn], new: list[Turn]) -> Iterator[tuple[Turn, Turn]]:
    """The new turns, each with the old one in its place. Errors come and go, and so are paired apart."""
    for succeeded in True, False:
        yield from zip(*([turn for turn in side if _succeeded(turn) is succeeded] for side in (new, old)), strict=False)


def revised(old: Cassette, new: Cassette, kept: Collection[str] = ()) -> Revision:
    """`new` in place of `old`. The conversations of `old` whose keys are in `kept` stay, unless `new` has them too."""
    before, after = conversations(old.turns), conversations(new.turns)
    staying = [turn for key in before.keys() - after.keys() if key in kept for turn in before.pop(key)]
    origins = {turn: turn for turn in staying}
    # Turns stand where their old ones did, however concurrent requests came in this time.
    places: dict[Turn, float] = {turn: turn.number for turn in staying}
    pairs, paired = old_keys(before, after), dict[Turn, Turn]()
    place: float = len(old.turns) if staying else 0
    for key, turns in after.items():
        if key in pairs:
            paired |= _paired_turns(before[pairs[key]], turns)
            place = before[pairs[key]][0].number - 0.5
        for turn in turns:
            place = places[turn] = max(place, paired[turn].number if turn in paired else 0)
    saved, origins = _with_old_values(old, new, paired), origins | paired
    order = sorted([*staying, *new.turns], key=places.__getitem__)
    is_unchanged = len(old.turns) == len(order) and all(
        turn in paired and _is_unchanged(paired[turn], saved[turn]) for turn in new.turns
    )
    for turn, overlaps in _overlaps_in(order, new.turns).items():
        saved[turn].overlaps = paired[turn].overlaps if is_unchanged else overlaps
    cassette = copied(old if staying or is_unchanged else new, order, saved)
    copies = dict(zip(order, cassette.turns, strict=True))
    numbers = {copies[turn]: origin.number for turn, origin in origins.items()}
    return Revision(cassette, numbers, {copies[turn] for turn in new.turns})


def _overlaps_in(order: list[Turn], as_sent: list[Turn]) -> dict[Turn, int]:
    """The `overlaps` of turns that were sent in one order, and are to stand in another."""
    places = {turn: place for place, turn in enumerate(turn for turn in order if turn.other is None)}
    sent = [turn for turn in as_sent if turn.other is None]
    furthest = list(accumulate((places[turn] for turn in sent), max))
    due = {turn: furthest[min(index + turn.overlaps, len(sent) - 1)] for index, turn in enumerate(sent)}
    return {turn: due[turn] - places[turn] for turn in sent} if any(turn.overlaps for turn in sent) else {}


def _is_unchanged(old: Turn, new: Turn) -> bool:
    parts = ("answer", "fields", "messages", "envelope", "is_stale")
    return new.other is None and all(getattr(old, part) == getattr(new, part) for part in parts)
