"""The request that each turn of a cassette was recorded for, in the form in which live requests are held."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from ..cassette.model import Turn
from ..protocol import agent_sdk
from ..protocol.blocks import blocks_of, text_of, type_of
from ..protocol.changes import Change, path_matcher
from ..protocol.differ import READ_FIELDS, Comparable, as_it_is, field_changes, history_changes
from ..protocol.exchange import Exchange, Recorded, prompt_weight
from ..protocol.history import Prefix
from ..protocol.markers import Marker, markers_of
from ..protocol.misplaced import content_text
from ..protocol.params import Params
from ..protocol.traffic import MESSAGES
from ..protocol.transcript import Transcript
from ..protocol.values import Json, as_list, as_text, compact, from_json
from ..protocol.views import last_turn
from ..rules.unknown import may_be_unchanged
from .boilerplate import users_field_changes, users_message_changes
from .todays_values import differs_only_by_the_clock


def _is_known(turn: Turn, change: Change) -> bool:
    """Whether the cassette says anything of that part of the turn's request. A script gives only some fields."""
    field = change.path.partition(".")[0]
    if may_be_unchanged(change, turn.envelope.unknown):
        return False
    # A count of tokens inherits fields such as `max_tokens` from the turn before, and takes none of them.
    if turn.endpoint != MESSAGES and field not in ("model", "tool_choice", *READ_FIELDS):
        return False
    return not turn.scripted or field in (turn.fields or ())


def prompt_words(prefix: Prefix) -> tuple[str, ...]:
    """The words of the last turn, which is what tells one request of a cassette from its neighbours."""
    blocks = [block for message in last_turn(prefix, unwrapped=True) for block in message]
    results = [
        inner for block in blocks if type_of(block) == "tool_result" for inner in blocks_of(block.get("content"))
    ]
    return tuple(word for block in results + blocks for word in text_of([block]).split())


def _judged(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if key not in ("stream", "thread")}


class RecordedRequests:
    def __init__(self, transcript: Transcript, ignored_paths: tuple[str, ...]) -> None:
        self._transcript = transcript
        self.is_ignored = path_matcher(ignored_paths)
        # The recorded results that the test's doubles have returned, as compact JSON.
        self.from_doubles: set[str] = set()
        self._histories: dict[Turn, Prefix | None] = {}
        self._words: dict[Prefix, tuple[str, ...]] = {}
        self._params: dict[int, Params] = {}
        self._field_changes: dict[tuple[Params, Params], list[Change]] = {}

    def history(self, turn: Turn) -> Prefix | None:
        """`None` where the cassette does not say."""
        unknown = []
        step: Turn | None = turn
        while step is not None and step not in self._histories:
            unknown.append(step)
            step = step.parent
        for step in reversed(unknown):
            self._histories[step] = self._build(step)
        return self._histories[turn]

    def _build(self, turn: Turn) -> Prefix | None:
        histories = self._transcript.histories
        if turn.parent is None:
            return None if turn.messages is None else histories.extend(histories.empty, turn.messages)
        earlier = self._histories[turn.parent]
        if earlier is None or turn.fields is None:
            return None
        if turn.keep is not None and turn.keep <= earlier.length:
            return histories.extend(earlier.truncated(turn.keep), turn.messages or [])
        echo, sent = turn.parent.echo, earlier.latest_child
        # The SDK reorders keys. Taking the client's own echo keeps both histories on one branch of the tree.
        if sent is not None and sent.message.data == echo:
            return histories.extend(sent, turn.messages or [])
        return histories.extend(earlier, [echo, *(turn.messages or [])])

    def words_of(self, history: Prefix) -> tuple[str, ...]:
        if history not in self._words:
            self._words[history] = prompt_words(history)
        return self._words[history]

    def words(self, turn: Turn) -> tuple[str, ...] | None:
        history = self.history(turn)
        return None if history is None else self.words_of(history)

    def markers_in(self, request: Json) -> list[Marker]:
        histories, fields = self._transcript.histories, {key: request[key] for key in request if key != "messages"}
        history = histories.extend(histories.empty, as_list(request.get("messages")))
        return markers_of(self._transcript.params_for(fields), history)

    def _params_of(self, fields: Json) -> Params:
        if id(fields) not in self._params:
            self._params[id(fields)] = self._transcript.params_for(fields)
        return self._params[id(fields)]

    def params(self, turn: Turn) -> Params | None:
        return None if turn.fields is None else self._params_of(turn.fields)

    def recorded(self, turn: Turn, exchange: Exchange) -> Recorded | None:
        if turn.scripted or turn.answer is None:
            return None
        history = self.history(turn)
        # The API never saw a request that was accepted since, nor one as a trace has it.
        if history is None or turn.fields is None or turn.is_stale or turn.envelope.unknown:
            return Recorded(
                turn.answer, as_text(turn.answer.message.get("model")) or exchange.params.model_id, None, False
            )
        params = self._params_of(turn.fields)
        # Drift overlooks spacing and defaults, for which the API can still refuse a request.
        is_same = history.digest == exchange.prefix.digest and _judged(turn.fields) == _judged(exchange.params.data)
        return Recorded(turn.answer, params.model_id, prompt_weight(params, history), is_same)

    def field_changes(self, turn: Turn, exchange: Exchange, comparable: Comparable = as_it_is) -> list[Change]:
        recorded, sent = self.params(turn), exchange.params
        if recorded is None or recorded is sent or not self._changes_between(recorded, sent):
            return []
        sides = (
            side if (data := comparable(side.data)) is side.data else self._transcript.params_for(data)
            for side in (recorded, sent)
        )
        return [change for change in self._changes_between(*sides) if _is_known(turn, change)]

    def _changes_between(self, recorded: Params, sent: Params) -> list[Change]:
        if (recorded, sent) not in self._field_changes:
            changes = field_changes(recorded, sent)
            changes = users_field_changes(changes, recorded, sent) if sent.is_from_agent_sdk else changes
            self._field_changes[recorded, sent] = list(changes)
        return self._field_changes[recorded, sent]

    def message_changes(
        self, turn: Turn, exchange: Exchange, comparable: Comparable = as_it_is, in_step: bool = False
    ) -> Iterable[Change]:
        """With `in_step`, the request echoes the parent turn, so only what it adds to that turn is compared."""
        recorded, sent, echoed = self.history(turn), exchange.prefix, exchange.echoed
        if recorded is None or recorded.digest == sent.digest:
            return ()
        earlier = self.history(turn.parent) if turn.parent and in_step else None
        if earlier and echoed and recorded.extends(earlier) and sent.extends(echoed.prefix):
            old, new = recorded.tail(earlier.length), sent.tail(echoed.prefix.length)
        else:
            old, new = recorded.tail(), sent.tail()
        if exchange.params.is_from_agent_sdk:
            changes = history_changes(old, new, (), lambda message: comparable(agent_sdk.users_message(message)))
            changes = users_message_changes(changes, recorded, exchange)
        else:
            changes = history_changes(old, new, (), comparable)
        return (c for c in changes if not (may_be_unchanged(c, turn.envelope.unknown) or self._is_same_result(c)))

    def _is_same_result(self, change: Change) -> bool:
        """Whether a tool's result differs only because it was made now, or by a double."""
        if not (change.is_data and isinstance(change.old, str) and isinstance(change.new, str)):
            return False
        # A double returns the result as it was sent, so a loop that serialises its tools' output does that twice.
        with suppress(ValueError):
            if self.from_doubles and compact(output := from_json(change.new)) in self.from_doubles:
                return content_text(output) == change.old
        return not change.is_loss and differs_only_by_the_clock(change.old, change.new)
