"""What each turn's request looked like, and how a live request differs from it."""

from __future__ import annotations

from collections.abc import Iterator

from ..cassette.model import Turn
from ..protocol.blocks import blocks_of, text_of, type_of
from ..protocol.compare import (
    Difference,
    content_differences,
    differences,
    history_differences,
    path_matcher,
    tool_differences,
)
from ..protocol.exchange import Exchange, Recorded, prompt_weight
from ..protocol.history import Prefix
from ..protocol.markers import markers_of
from ..protocol.models import alias_of
from ..protocol.params import Params
from ..protocol.structure import Loss, field_losses, history_losses, marker_losses
from ..protocol.transcript import Transcript
from ..protocol.values import Json, as_text

# Beside the model, system and tools, these change what the model answers.
_STEERING_FIELDS = ("tool_choice", "thinking", "output_config", "output_format", "stop_sequences")
# No other field may differ in an exact match. These are compared apart, judged by rules, or only say how to deliver.
_NOT_EXACT = ("model", "system", "tools", *_STEERING_FIELDS, "cache_control", "container", "stream", "thread")


def prompt_words(prefix: Prefix) -> tuple[str, ...]:
    """The words of the last turn, which is what tells one request of a cassette from its neighbours."""
    blocks = [block for part in prefix.tail(prefix.merged_start) for block in part.message.blocks]
    results = [
        inner for block in blocks if type_of(block) == "tool_result" for inner in blocks_of(block.get("content"))
    ]
    return tuple(word for block in results + blocks for word in text_of([block]).split())


def _field_differences(recorded: Json, sent: Json, only_given: bool) -> Iterator[Difference]:
    def counts(key: str) -> bool:
        return key in recorded or not only_given

    if counts("model") and alias_of(str(recorded.get("model"))) != alias_of(str(sent.get("model"))):
        yield Difference("model", recorded.get("model"), sent.get("model"))
    if counts("system"):
        yield from content_differences(recorded.get("system"), sent.get("system"), "system")
    if counts("tools"):
        yield from tool_differences(recorded.get("tools"), sent.get("tools"))
    left, right = (
        {key: side.get(key) or None for key in _STEERING_FIELDS if counts(key) and side.get(key) != {"type": "auto"}}
        for side in (recorded, sent)
    )
    yield from differences(left, right)


def _judged(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if key not in ("stream", "thread")}


class Expectations:
    def __init__(self, transcript: Transcript, ignored_paths: tuple[str, ...]) -> None:
        self._transcript = transcript
        self._is_ignored = path_matcher(ignored_paths)
        self._histories: dict[Turn, Prefix | None] = {}
        self._words: dict[Prefix, tuple[str, ...]] = {}
        self._params: dict[int, Params] = {}
        self._field_drift: dict[tuple[Params, bool, Params], list[Difference]] = {}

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
        if history is None or turn.fields is None:
            return Recorded(
                turn.answer, as_text(turn.answer.message.get("model")) or exchange.params.model_id, None, False
            )
        params = self._params_of(turn.fields)
        # Drift leaves out fields such as `temperature` and `max_tokens`, which the API can still refuse.
        is_same = history.digest == exchange.prefix.digest and _judged(turn.fields) == _judged(exchange.params.data)
        return Recorded(turn.answer, params.model_id, prompt_weight(params, history), is_same)

    def field_drift(self, turn: Turn, exchange: Exchange) -> list[Difference]:
        params = self.params(turn)
        if params is None or params is exchange.params:
            return []
        key = (params, turn.scripted, exchange.params)
        if key not in self._field_drift:
            found = _field_differences(params.data, exchange.params.data, only_given=turn.scripted)
            self._field_drift[key] = [difference for difference in found if not self._is_ignored(difference.path)]
        return self._field_drift[key]

    def exact_drift(self, turn: Turn, exchange: Exchange) -> list[Difference]:
        """What only an exact match minds: the remaining fields, and how long the cache is to last."""
        params, history = self.params(turn), self.history(turn)
        if params is None:
            return []
        keys = (params.data if turn.scripted else params.data | exchange.params.data).keys() - _NOT_EXACT
        left, right = ({key: side.data.get(key) for key in sorted(keys)} for side in (params, exchange.params))
        found = list(differences(left, right))
        lifetimes = {marker.ttl for marker in markers_of(params, history)} if history else set()
        for marker in exchange.markers if lifetimes else ():
            if marker.ttl not in lifetimes:
                path = "cache_control.ttl" if marker.automatic else f"{marker.path}.cache_control.ttl"
                found.append(Difference(path, min(lifetimes), marker.ttl))
        return [difference for difference in found if not self._is_ignored(difference.path)]

    def _unequal_tails(
        self, turn: Turn, exchange: Exchange, parent_compared: bool
    ) -> tuple[list[Prefix], list[Prefix]]:
        """With `parent_compared`, the request echoes the parent turn, and what came before has been looked at."""
        recorded, echoed = self.history(turn), exchange.echoed
        if recorded is None or recorded.digest == exchange.prefix.digest:
            return [], []
        earlier = self.history(turn.parent) if turn.parent and parent_compared else None
        if earlier and echoed and recorded.extends(earlier) and exchange.prefix.extends(echoed.prefix):
            return recorded.tail(earlier.length), exchange.prefix.tail(echoed.prefix.length)
        return recorded.tail(), exchange.prefix.tail()

    def message_drift(self, turn: Turn, exchange: Exchange, *, parent_compared: bool) -> Difference | None:
        tails = self._unequal_tails(turn, exchange, parent_compared)
        found = history_differences(*tails) if any(tails) else ()
        return next((difference for difference in found if not self._is_ignored(difference.path)), None)

    def losses(self, turn: Turn, exchange: Exchange, *, parent_compared: bool | None, markers: bool) -> list[Loss]:
        """With `None` for `parent_compared`, the messages are left out."""
        params, history = self.params(turn), self.history(turn)
        found: list[Loss] = []
        if params is not None and params is not exchange.params:
            found += field_losses(params, exchange.params, only_given=turn.scripted)
        if parent_compared is not None:
            found += history_losses(*self._unequal_tails(turn, exchange, parent_compared), only_given=turn.scripted)
        if markers and params is not None and history is not None:
            found += marker_losses((params, history), (exchange.params, exchange.prefix))
        return [(words, difference) for words, difference in found if not self._is_ignored(difference.path)]
