"""Finds every difference between two requests, or two parts of them, that the model could notice.

A null is an absent key, and neither the order of keys nor the spacing of a prompt is a difference. The items of lists
are paired by what identifies them, so an added tool leaves the others as they are.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from ..secrets.patterns import SCRUBBED
from ..words import counted
from .blocks import KEPT, THINKING_TYPES, blocks_of, of_type, reports_failure, type_of
from .changes import ABSENT, Change, Edit, Kind, message_loss, prose_loss, result_loss, schema_losses
from .history import Prefix, block_digest
from .markers import Marker
from .misplaced import Answered, call_text, content_text, misplaced
from .models import alias_of
from .params import Params
from .partners import partners
from .values import Json, as_dict, as_list, as_text, to_json

# The recorded reply says nothing of what the model does with another value of one of these.
_STEERING = {"model", "tool_choice", "temperature", "top_p", "top_k", "effort", "is_error"}
_LIMITS = {"max_tokens", "budget_tokens", "max_uses"}
_DEFAULTS = {"tool_choice": {"type": "auto"}, "temperature": 1, "stop_sequences": []}
# These are compared apart, judged by rules, or only say how to deliver the answer.
_NOT_COMPARED = ("system", "tools", "thinking", "output_format", "cache_control", "container", "stream", "thread")
# The model reads these fields, or they steer what it answers.
READ_FIELDS = ("system", "tools", "messages", "thinking", "output_config", "output_format", "stop_sequences")
# A loop may mark the turn before its last exchange, in place of the last one.
_MOST_TURNS_BACK = 2
_BLOCK_NAMES = {
    "image": "an image",
    "document": "a document",
    "container_upload": "an uploaded file",
    **dict.fromkeys(THINKING_TYPES, "a thinking block"),
}
_VERBS = {
    Kind.ADDED: "was added",
    Kind.REMOVED: "was removed",
    Kind.REPLACED: "changed",
    Kind.REORDERED: "is reordered",
}

Changes = Iterator[Change]
# Gives the form in which a message, or the other fields of a request, are compared. `None` leaves a message out.
Comparable = Callable[[Any], Any]


def as_it_is(part: Any) -> Any:
    return part


def affects_reply(change: Change) -> bool:
    """Whether a recorded reply may be stale now. Other metadata, or more room in `max_tokens`, leaves it as it is."""
    return change.is_loss or (change.path.partition(".")[0] in READ_FIELDS and ".cache_control" not in change.path)


class _Place(NamedTuple):
    """Where two values are compared."""

    path: str = ""
    # The way through the old request, whose indexes may be other than those of `path`.
    steps: tuple[str | float, ...] = ()
    # What a summary calls the thing that holds the place, and the keys that lead from there to it.
    owner: str = ""
    keys: tuple[str, ...] = ()

    def key(self, key: str) -> _Place:
        return _Place(f"{self.path}.{key}".lstrip("."), (*self.steps, key), self.owner, (*self.keys, key))

    def item(self, old_index: float, new_index: int | None = None) -> _Place:
        path = f"{self.path}.{old_index if new_index is None else new_index}"
        return self._replace(path=path, steps=(*self.steps, old_index))

    def called(self, owner: str) -> _Place:
        return self._replace(owner=owner, keys=())

    def change(
        self, old: Any, new: Any, loss: str = "", edits: Sequence[Edit] = (), kind: Kind | None = None
    ) -> Change:
        """The change at this place. `loss` says what was lost, if anything. Without `edits`, `new` is put here."""
        kind = kind or (Kind.ADDED if old is ABSENT else Kind.REMOVED if new is ABSENT else Kind.REPLACED)
        subject = " of ".join(filter(None, (f"`{'.'.join(self.keys)}`" if self.keys else "", self.owner)))
        summary = f"{subject} {loss or _VERBS[kind]}"
        return Change(self.path, old, new, kind, summary, bool(loss), tuple(edits) or (Edit(self.steps, new),))


def _paired(old: Sequence[Any], new: Sequence[Any], *identities: Callable[[Any], Hashable]) -> dict[int, int]:
    """The index in `old` of each item's partner, by the item's index in `new`, in order.

    Equal items in one place pair first, then those that each of `identities` gives the same key, from the end on.
    """
    pairs = {index: index for index, (left, right) in enumerate(zip(old, new, strict=False)) if left == right}
    if len(pairs) == min(len(old), len(new)):
        return pairs
    was, now = (
        {index: side[index] for index in reversed(range(len(side))) if index not in pairs} for side in (old, new)
    )
    return dict(sorted((pairs | partners(was, now, *identities)).items()))


def _is_reordered(indexes: Sequence[int]) -> bool:
    return list(indexes) != sorted(indexes)


def _same_text(old: str, new: str) -> bool:
    """Whether two texts are equal. A secret that was scrubbed from `old` matches anything."""
    if SCRUBBED not in old:
        return old == new
    first, *middle, last = old.split(SCRUBBED)
    position = len(first)
    for piece in middle:
        position = new.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return new.startswith(first) and new.endswith(last) and position <= len(new) - len(last)


def _value_loss(old: Any, new: Any, keys: tuple[str, ...]) -> str:
    key = keys[-1] if keys else ""
    if new is ABSENT:
        # Only Converse can do without `max_tokens`, and it then allows the most.
        return "was lost" if (old or key in _STEERING) and keys != ("max_tokens",) else ""
    if _STEERING.intersection(keys) or (key == "type" and old is not ABSENT):
        return "was flipped" if isinstance(new, bool) else "changed"
    if key in _LIMITS and isinstance(old, int) and isinstance(new, int):
        return "was lowered" * (new < old)
    if isinstance(old, str) and isinstance(new, str) and (" " in old or not new):
        return prose_loss(old, new)
    return "was turned off" * (old is True and new is False)


def _name(item: object) -> str:
    """What identifies a tool, a server or the like among its neighbours. A tool's version is no part of it."""
    fields = as_dict(item)
    return as_text(fields.get("name") or fields.get("mcp_server_name")) or type_of(fields).rpartition("_")[0]


def _items(old: list[Any], new: list[Any], place: _Place) -> Changes:
    def at(old_index: float, new_index: int | None, item: object) -> _Place:
        inner = place.item(old_index, new_index)
        return inner.called(f"the tool `{_name(item)}`") if place.steps == ("tools",) else inner

    # A list in a call's input or in a server's result holds data, of which there may be less.
    is_rows = place.keys[:1] in (("input",), ("content",))
    pairs = _paired(old, new, to_json, lambda item: _name(item) or (type_of(item) + "{}" if as_dict(item) else ""))
    for index in sorted(set(range(len(old))) - set(pairs.values())):
        yield at(index, None, old[index]).change(old[index], ABSENT, "" if is_rows else "was lost")
    previous = -1
    for index, item in enumerate(new):
        if index in pairs:
            previous = pairs[index]
            yield from _values(old[pairs[index]], item, at(pairs[index], index, item))
        else:
            yield at(previous + 1 - 1 / (index + 2), index, item).change(ABSENT, item)
    if _is_reordered(list(pairs.values())):
        was, now = ([_name(item) or item for item in side] for side in (old, new))
        first = next(
            index for index, in_order in zip(pairs, sorted(pairs.values()), strict=True) if pairs[index] != in_order
        )
        yield place.item(first).change(was, now, edits=[Edit(place.steps, new)], kind=Kind.REORDERED)


def _values(old: Any, new: Any, place: _Place) -> Changes:
    if old == new or (old == SCRUBBED and new is not ABSENT):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            was, now = (ABSENT if side.get(key) is None else side[key] for side in (old, new))
            is_schema = key in ("input_schema", "schema") and isinstance(was, dict) and isinstance(now, dict)
            yield from (_schemas if is_schema and "schema" not in place.keys else _values)(was, now, place.key(key))
    elif isinstance(old, list) and isinstance(new, list):
        yield from _items(old, new, place)
    elif not (isinstance(old, str) and isinstance(new, str) and _same_text(old, new)):
        yield place.change(old, new, _value_loss(old, new, place.keys))


def _schemas(old: Json, new: Json, place: _Place) -> Changes:
    """The changes between two schemas. One can be written in many ways, so its meaning decides what is a loss."""
    written = list(_values(old, new, place))
    losses = list(schema_losses(old, new)) if written else []
    for path, was, now, words in losses:
        edits = [edit for each in written if f"{each.path}.".startswith(f"{place.path}{path}.") for edit in each.edits]
        at = place._replace(path=place.path + path, keys=())
        yield at.change(was, now, words, edits if "$ref" not in str(old) and edits else [Edit(place.steps, new)])
    explained = tuple(f"{place.path}{path}." for path, *_ in losses)
    for change in written:
        if not f"{change.path}.".startswith(explained):
            summary = f"the schema of {place.owner or 'a tool'} changed at `{change.path[len(place.path) + 1 :]}`"
            yield change._replace(summary=summary, is_loss=False)


def value_changes(old: Any, new: Any, path: str = "") -> Changes:
    """The changes between any two JSON values, which stand at `path`."""
    return _values(old, new, _Place(path, keys=(path,) if path else ()))


def unmarked(block: Json) -> Json:
    return {key: value for key, value in block.items() if key != "cache_control"}


def tool_changes(old: object, new: object) -> Changes:
    def plain(tools: object) -> list[Json]:
        definitions = (unmarked(as_dict(tool)) for tool in as_list(tools))
        return [
            {key: value for key, value in tool.items() if (key, value) != ("type", "custom")} for tool in definitions
        ]

    changes = _items(plain(old), plain(new), _Place().key("tools"))
    # With no list on one side, there is none to edit.
    return changes if old and new else (each._replace(edits=(Edit(("tools",), new or ABSENT),)) for each in changes)


class _Block(NamedTuple):
    place: _Place
    data: Json


def _placed(content: object, place: _Place) -> list[_Block]:
    is_string = isinstance(content, str)
    places = (place.item(index) for index in range(len(blocks_of(content))))
    return [
        _Block(at._replace(path=place.path) if is_string else at, block)
        for at, block in zip(places, blocks_of(content), strict=True)
    ]


def _text(blocks: list[_Block]) -> str:
    return "\n".join(as_text(block.data.get("text")) for block in blocks if type_of(block.data) == "text")


class _Contents(NamedTuple):
    """Two lists of blocks that answer to each other: of a system prompt, a turn or a result."""

    old: list[_Block]
    new: list[_Block]
    place: _Place
    # The edits that put all of `new` in the place of `old`.
    whole: Sequence[Edit]
    # The calls that were made, by their ids.
    calls: dict[str, Json]
    loss_of: Callable[[str, str], str] = prose_loss
    # For a result, the call that it answers.
    answered: Json | None = None

    def changes(self) -> Changes:
        yield from self._text_changes()
        yield from self._label_changes()
        old, new = ([block for block in side if type_of(block.data) != "text"] for side in (self.old, self.new))
        was, now = [block.data for block in old], [block.data for block in new]
        pairs = _paired(was, now, _call_id, block_digest, type_of)
        for index in sorted(set(range(len(old))) - set(pairs.values())):
            yield self._named(old[index]).change(was[index], ABSENT, "was lost", self.whole)
        if swap := self._swap([(old[pairs[index]], new[index]) for index in pairs]):
            yield swap
            return
        for index, block in enumerate(new):
            if index not in pairs:
                yield self._named(block).change(ABSENT, block.data, edits=self.whole)
            elif was[pairs[index]] != block.data:
                place = self._named(old[pairs[index]])._replace(path=block.place.path)
                yield from self._block_changes(was[pairs[index]], block.data, place)
        if _is_reordered([index for index in pairs.values() if type_of(was[index]) != "tool_result"]):
            yield self.place.called("the content").change(was, now, edits=self.whole, kind=Kind.REORDERED)

    def _text_changes(self) -> Changes:
        """The change to the text, in which only words count, since clients merge, split, move and re-indent it."""
        was, now = _text(self.old), _text(self.new)
        if _same_text("".join(was.split()), "".join(now.split())):
            return
        old, new = ([block for block in side if type_of(block.data) == "text"] for side in (self.old, self.new))
        place = self.place._replace(path=new[0].place.path) if len(new) == 1 else self.place
        pairs = zip(old, new, strict=True) if len(old) == len(new) else ()
        edits = [Edit((*before.place.steps, "text"), after.data.get("text")) for before, after in pairs]
        if self.answered is not None:
            loss = result_loss(was, now, self.answered)
        else:
            loss = self.loss_of(was, now) if now.strip() else "was lost"
        yield place.change(was or ABSENT, now or ABSENT, loss, edits or self.whole)

    def _label_changes(self) -> Changes:
        """The change to what a dialect says of the text beside its words, such as which parts a guardrail reads."""
        texts = (of_type([block.data for block in side], "text") for side in (self.old, self.new))
        was, now = ([block[KEPT] for block in side if KEPT in block] for side in texts)
        if was != now:
            place = self.place.key(KEPT).called(f"what is marked in {self.place.owner}")
            yield place.change(was or ABSENT, now or ABSENT, "was lost" * (len(now) < len(was)), self.whole)

    def _named(self, block: _Block) -> _Place:
        kind, name = type_of(block.data), self.calls.get(_call_id(block.data), {}).get("name")
        if name:
            return block.place.called(f"`{name}`'s result" if kind.endswith("result") else f"the call of `{name}`")
        return block.place.called(_BLOCK_NAMES.get(kind, f"a `{kind}` block"))

    def _swap(self, pairs: list[tuple[_Block, _Block]]) -> Change | None:
        results = {_call_id(old.data): (old, new) for old, new in pairs if type_of(old.data) == "tool_result"}
        texts = {key: [content_text(side.data.get("content")) for side in pair] for key, pair in results.items()}
        # Equal calls may be answered in any order, unless one of them failed.
        calls = {
            key: f"{call_text(self.calls.get(key, {'name': key}))} {reports_failure(old.data)}"
            for key, (old, _) in results.items()
        }
        found = next(misplaced({key: Answered(calls[key], now, was) for key, (was, now) in texts.items()}), None)
        if found is None:
            return None
        place, (was, now) = results[found[0]][1].place, texts[found[0]]
        words = "were swapped: this is what the cassette has for another call"
        return place.key("content").called("results").change(was, now, words, self.whole)._replace(is_data=True)

    def _block_changes(self, old: Json, new: Json, place: _Place) -> Changes:
        apart = {"cache_control", "caller"}
        if type_of(old) == "tool_result":
            apart |= {"is_error", "status", "content"}
            was, now, at = old.get("content"), new.get("content", ABSENT), place.key("content").called(place.owner)
            call = self.calls.get(_call_id(old), {})
            inner = _Contents(_placed(was, at), _placed(now, at), at, [Edit(at.steps, now)], self.calls, answered=call)
            if is_flipped := reports_failure(old) != reports_failure(new):
                edits = [Edit((*place.steps, key), new.get(key, ABSENT)) for key in ("is_error", "status", "content")]
                yield place.key("is_error").change(reports_failure(old), reports_failure(new), "was flipped", edits)
            # An error has another form than a result, which is no second loss.
            yield from (
                each._replace(is_loss=each.is_loss and not is_flipped, is_data=True) for each in inner.changes()
            )
        was, now = ({key: side[key] for key in side if key not in apart} for side in (old, new))
        yield from _values(was, now, place)


def _call_id(block: Json) -> str:
    return as_text(block.get("id") or block.get("tool_use_id"))


def system_changes(old: object, new: object) -> Changes:
    place = _Place().key("system").called("the system prompt")
    return _Contents(_placed(old, place), _placed(new, place), place, [Edit(place.steps, new or ABSENT)], {}).changes()


class _Turn(NamedTuple):
    """Consecutive messages of one role, which the API merges."""

    role: str
    messages: list[Any]
    # The index of its first message in the request.
    start: int

    def blocks(self, skipped: tuple[str, ...]) -> list[_Block]:
        return [
            block
            for index, message in enumerate(self.messages, self.start)
            for block in _placed(as_dict(message).get("content"), _MESSAGES.item(index).key("content"))
            if type_of(block.data) not in skipped
        ]

    def replaced_by(self, messages: list[Any]) -> list[Edit]:
        removals = [Edit(("messages", self.start + index), ABSENT) for index in range(len(self.messages))]
        return removals + _inserted(messages, self.start)


_MESSAGES = _Place().key("messages").called("the history")


def _inserted(messages: list[Any], after: float) -> list[Edit]:
    return [Edit(("messages", after + (1 - 1 / (index + 2)) / 2), message) for index, message in enumerate(messages)]


def _turns(history: list[Prefix], comparable: Comparable) -> list[_Turn]:
    merged = [list(parts) for _, parts in groupby(history, key=lambda prefix: prefix.merged_index)]
    turns = (
        _Turn(parts[0].message.role, [comparable(part.message.data) for part in parts], parts[0].length - 1)
        for parts in merged
    )
    return [turn for turn in turns if any(turn.messages)]


def history_changes(
    old: list[Prefix], new: list[Prefix], skipped: tuple[str, ...] = (), comparable: Comparable = as_it_is
) -> Changes:
    """The changes between two histories, or two ends of them, without the blocks whose types are `skipped`."""
    was, now = _turns(old, comparable), _turns(new, comparable)

    def words(turn: _Turn) -> Hashable:
        blocks = turn.blocks(skipped)
        return turn.role, frozenset(filter(None, (_call_id(each.data) for each in blocks))) or _text(blocks)

    pairs = _paired(was, now, words, lambda turn: turn.role)
    if lost := [was[index] for index in sorted(set(range(len(was))) - set(pairs.values()))]:
        edits = [edit for turn in lost for edit in turn.replaced_by([])]
        # A loop that forgets loses more with each request, and quoting it all would grow with the square of that.
        which = f"{counted(len(edits), 'message')}, from `messages.{lost[0].start}` to `messages.{edits[-1].steps[1]}`"
        yield _MESSAGES.change(which, ABSENT, f"has lost {counted(len(lost), 'turn')}", edits)
    if _is_reordered(list(pairs.values())):
        before, after = ([message for turn in side for message in turn.messages] for side in (was, now))
        edits = _Turn("", before, was[0].start).replaced_by(after)
        yield _MESSAGES.change(before, after, "is in another order", edits, Kind.REORDERED)
        return
    calls = {_call_id(block): block for prefix in old for block in prefix.message.blocks if "id" in block}
    # The index of the old message that an added turn follows.
    previous = old[0].length - 2 if old else new[0].length - 2 if new else 0
    for is_paired, run in groupby(range(len(now)), key=pairs.__contains__):
        indexes = list(run)
        if not is_paired:
            added = [message for index in indexes for message in now[index].messages]
            place = _MESSAGES.item(now[indexes[0]].start).called("a part of the history")
            yield place.change(ABSENT, added, edits=_inserted(added, previous + 0.5))
            continue
        for left, right in ((was[pairs[index]], now[index]) for index in indexes):
            previous = left.start + len(left.messages) - 1
            if left.messages != right.messages:
                place = _MESSAGES.item(left.start, right.start).key("content").called(f"the {left.role}'s text")
                whole = left.replaced_by(right.messages)
                yield from _Contents(
                    left.blocks(skipped), right.blocks(skipped), place, whole, calls, message_loss
                ).changes()


def _thinking_changes(old: Params, new: Params) -> Changes:
    was, now = (type_of(p.thinking) or ("adaptive" if new.model.thinks_by_default else "disabled") for p in (old, new))
    place = _Place().key("thinking").called("thinking")
    if was == now and old.thinking and new.thinking:
        yield from _values(old.thinking, new.thinking, place)
    elif old.thinking != new.thinking:
        loss = (
            "changed" if was != now and new.thinking else "" if now == was == "disabled" or new.thinking else "was lost"
        )
        yield place.change(old.thinking or ABSENT, new.thinking or ABSENT, loss)


def _format_changes(old: Params, new: Params) -> Changes:
    """The changes to the output format. Older clients send it in another place, which is no difference."""
    path = (old if old.output_format else new).output_format_path
    place = _Place(path, tuple(path.split(".")), "the output format")
    was, now = old.output_format or ABSENT, new.output_format or ABSENT
    yield from [place.change(was, now, "was added")] if was is ABSENT is not now else _values(was, now, place)


def field_changes(old: Params, new: Params) -> Changes:
    """The changes in all of a request but its messages and its cache markers."""

    def plain(params: Params) -> Json:
        fields = {key: value for key, value in params.data.items() if key not in _NOT_COMPARED}
        fields["output_config"] = {key: value for key, value in params.output_config.items() if key != "format"}
        fields["model"] = old.model_id if alias_of(params.model_id) == alias_of(old.model_id) else params.model_id
        return {key: value for key, value in fields.items() if value != _DEFAULTS.get(key)}

    yield from system_changes(old.data.get("system"), new.data.get("system"))
    yield from tool_changes(old.data.get("tools"), new.data.get("tools"))
    yield from _values(plain(old), plain(new), _Place())
    yield from _thinking_changes(old, new)
    yield from _format_changes(old, new)


def marker_changes(old: list[Marker], new: list[Marker]) -> Changes:
    """The cache markers that were lost, or that last for another time. Markers may move a little, and more may come."""

    def place_of(marker: Marker) -> _Place:
        return _Place(".".join(map(str, marker.steps)), marker.steps, "a cache marker")

    def section(marker: Marker) -> str:
        return "top level" if marker.automatic else marker.section

    pairs = _paired(old, new, lambda marker: place_of(marker).path, section, lambda _: "any")
    # A single marker at the top level does the work of several.
    is_automatic_now = any(marker.automatic for marker in new) > any(marker.automatic for marker in old)
    for index, marker in enumerate(old):
        if index not in pairs.values() and not is_automatic_now:
            yield place_of(marker).change(marker.value, ABSENT, "was lost")
    for was, now in ((old[pairs[index]], new[index]) for index in pairs):
        if was.prefix and new[-1].turns_after - was.turns_after > _MOST_TURNS_BACK:
            yield place_of(was).change(was.value, ABSENT, "moved back, so that less of the history is cached")
        elif was.ttl != now.ttl:
            place = place_of(was)._replace(path=place_of(now).path).key("ttl")
            yield place.change(was.ttl, now.ttl, "was lowered" * (was.ttl == "1h"))
