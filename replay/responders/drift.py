"""How each request differs from the one that its turn was recorded for, and which differences fail a test."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property, reduce
from operator import getitem
from typing import Any, NamedTuple

from ..cassette.files import bundled_cassettes
from ..cassette.model import SCRIPTED, Turn
from ..protocol.blocks import KEPT
from ..protocol.changes import ABSENT, Change, Edit, Kind, applied, path_matcher
from ..protocol.differ import affects_reply, marker_changes
from ..protocol.exchange import Exchange
from ..protocol.markers import Marker, markers_of
from ..protocol.traffic import MESSAGES, Answer
from ..protocol.values import Json
from ..rules.finding import Level
from ..rules.registry import Violation
from ..rules.replaying import accepting
from ..settings import Settings
from .boilerplate import moved_folder
from .matching import Matcher
from .todays_values import NO_VALUES, TodaysValues


class _Compared(NamedTuple):
    turn: Turn
    values: TodaysValues
    # A history that holds a fault's response cannot be the recorded one.
    holds_fault: bool


def _has_place(value: Any, steps: Iterable[str | int]) -> bool:
    try:
        reduce(getitem, steps, value)
    except (LookupError, TypeError):
        return False
    return True


class Drift:
    def __init__(self, matcher: Matcher, settings: Settings) -> None:
        self._matcher, self._requests, self._settings = matcher, matcher.requests, settings
        self._compared: dict[Exchange, _Compared] = {}
        # By conversation, for a request that follows one which a fault or running code answered.
        self._latest: dict[int, _Compared] = {}
        self.is_accepted = (lambda _: True) if "all" in settings.accept else path_matcher(settings.accept)

    @cached_property
    def match(self) -> str:
        """The setting, or its default.

        A bundled cassette lends its replies to any loop: its requests are examples. Those of a trace were sent by the
        very code that is to be changed.
        """
        cassette = self._matcher.cassette
        is_bundled = cassette.origin == SCRIPTED and cassette.name in bundled_cassettes()
        return self._settings.match or ("loose" if is_bundled or cassette.envelope.unknown else "structure")

    def review(self, turn: Turn, exchange: Exchange, *, holds_fault: bool) -> list[Violation]:
        """Compares a request with its turn's, and learns today's values. Gives what is new to report, losses first."""
        earlier = self._compared.get(exchange.echoed, self._latest.get(exchange.opener)) if exchange.echoed else None
        compared = self._compared[exchange] = _Compared(turn, earlier.values if earlier else NO_VALUES, holds_fault)
        in_step = exchange.echoed is not None and self._matcher.position_of(exchange) is turn.parent
        changes = list(self._all_changes(exchange, in_step))
        # A loop repeats its system prompt and tools, which have nothing more to teach.
        repeats_fields = earlier and exchange.echoed and exchange.echoed.params is exchange.params
        fresh = [change for change in changes if change.path.startswith("messages") or not repeats_fields]
        if exchange.params.is_from_agent_sdk and not earlier and (history := self._requests.history(turn)):
            fresh.append(moved_folder(history, exchange.prefix))
        if fresh and (values := compared.values.learning_from(fresh)) is not compared.values:
            self._compared[exchange] = compared._replace(values=values)
            changes = list(self._all_changes(exchange, in_step))
        self._latest[exchange.opener] = self._compared[exchange]
        reported = (
            change for change in self._drift(changes, exchange) if affects_reply(change) or self.match == "exact"
        )
        return [self._violation(change) for change in reported if not self.is_accepted(change.path)]

    def changes(self, exchange: Exchange) -> list[Change]:
        """All the drift of a request that was reviewed, losses first. It applies to the turn's whole request."""
        if exchange not in self._compared:
            return []
        return self._drift(list(self._all_changes(exchange, in_step=False)), exchange)

    def accepted(self, changes: list[Change], request: Json, exchange: Exchange) -> Json:
        """The turn's whole recorded `request`, with some of the `changes` of `exchange` made."""
        edited = applied(changes, request)
        recorded = self._requests.markers_in(request)
        # A new block brings its cache marker along, which may have stood on another block before.
        lost, surplus = (
            [change for change in marker_changes(markers, exchange.markers) if change.kind is Kind.REMOVED]
            for markers in (recorded, self._requests.markers_in(edited))
        )
        edited = applied(surplus[sum(change not in changes for change in lost) :], edited)
        return applied(self._moved_markers(recorded, edited, exchange), edited)

    def _moved_markers(self, before: list[Marker], edited: Json, exchange: Exchange) -> Iterator[Change]:
        """Today's markers for each section in which one went with a removed block, where `edited` has their blocks."""
        after = self._requests.markers_in(edited)
        gone = Counter(marker.section for marker in before) - Counter(marker.section for marker in after)
        for marker in exchange.markers:
            if gone[marker.section] and _has_place(edited, marker.steps[:-1]):
                yield Change(marker.path, ABSENT, marker.value, edits=(Edit(marker.steps, marker.value),))

    def with_todays_values(self, answer: Answer, exchange: Exchange) -> Answer:
        return self._compared[exchange].values.in_answer(answer) if exchange in self._compared else answer

    def _drift(self, changes: list[Change], exchange: Exchange) -> list[Change]:
        left_out = ("messages",) if self._compared[exchange].holds_fault else ()
        kept = (c for c in changes if not (self._requests.is_ignored(c.path) or c.path.startswith(left_out)))
        # Only a dialect that translates can say what stands under this key, such as a guardrail.
        kept = (c for c in kept if KEPT not in c.path.split(".") or exchange.dialect.translates)
        return sorted(kept, key=lambda change: not change.is_loss)

    def _all_changes(self, exchange: Exchange, in_step: bool) -> Iterator[Change]:
        turn, values, _ = self._compared[exchange]
        params, history = self._requests.params(turn), self._requests.history(turn)
        if params is None or exchange.endpoint != MESSAGES:
            return
        # The one hook for what is the same but for its spelling: both sides are compared in the form that it gives.
        comparable = values.as_recorded
        changes = list(self._requests.field_changes(turn, exchange, comparable))
        for change in self._requests.message_changes(turn, exchange, comparable, in_step):
            changes.append(change._replace(is_loss=False) if self._is_no_claim(change, turn, exchange) else change)
        yield from changes
        # The Claude Agent SDK places its markers itself.
        has_own_markers = not exchange.params.is_from_agent_sdk
        if has_own_markers and history is not None and (params, history) != (exchange.params, exchange.prefix):
            # A marker that went with its block is no loss of its own.
            gone = tuple(f"{change.path}." for change in changes if change.kind is Kind.REMOVED)
            markers = marker_changes(markers_of(params, history), exchange.markers)
            yield from (change for change in markers if not change.path.startswith(gone))

    def _is_no_claim(self, change: Change, turn: Turn, exchange: Exchange) -> bool:
        """Whether the cassette leaves the client free to do without that part of the history."""
        _, *steps = change.path.split(".")
        index = int(steps[0]) if steps else None
        # The model reads nothing before a compaction block, so a client may leave that out.
        if index is None and change.kind is Kind.REMOVED and "compaction" in exchange.features:
            recorded = self._requests.history(turn)
            return recorded is not None and all(float(e.steps[1]) < recorded.prompt_start[0] for e in change.edits)
        # Code that really runs may make other calls than it did, in fewer rounds.
        if "code" in exchange.features and (self._settings.run_code or turn.opening.code is not None):
            return index is None or "code" in exchange.prefix.truncated(index + 1).features
        # A script says what the model replies, and not how much of that a loop sends back.
        return turn.scripted and index is not None and exchange.prefix.truncated(index + 1).message.role == "assistant"

    def _violation(self, change: Change) -> Violation:
        fails = self.match == "exact" or (self.match == "structure" and change.is_loss)
        help = accepting(change.path.partition(".")[0])
        return Violation(
            f"`{change.path}` differs from the cassette",
            change.path,
            [change.summary] if change.is_loss else [],
            change,
            Level.HARMFUL if fails else None,
            f"if this change was not meant, undo it; if it was, {help}" if change.is_loss else help,
        )
