"""Which turn answers a request. Matching only chooses; whether the request is right is for the rules."""

from __future__ import annotations

from collections import Counter, defaultdict
from functools import partial
from itertools import chain, islice

from ..cassette.conditions import Condition, holding_for
from ..cassette.model import Cassette, Turn
from ..protocol.changes import Change
from ..protocol.differ import affects_reply
from ..protocol.exchange import Exchange
from ..protocol.traffic import MESSAGES
from .recorded_requests import RecordedRequests
from .script import copies_of
from .turn_index import TurnIndex, similarity

# A turn that does not say what it answers fits less well than an equal request, and better than any other.
_ANY_REQUEST = (0.0, 0, 0.5)
_EQUAL = (0.0, 0, 0.0)
_ASKED_AGAIN = ("refusal", "max_tokens", "server_timeout")
_MOST_ADDED_MESSAGES = 16

Distance = tuple[float, int, float]


class Matcher:
    def __init__(self, cassette: Cassette, requests: RecordedRequests) -> None:
        self.cassette = cassette
        self.requests = requests
        self._indexed = 0
        index = partial(TurnIndex, requests)
        # Unplayed turns: by the turn that they follow, or else by their script and endpoint.
        self._children: dict[Turn, TurnIndex] = defaultdict(index)
        self._openers: dict[tuple[Condition | None, str], TurnIndex] = defaultdict(index)
        # By script, those that follow a played turn which waits for nothing: the next questions of chats.
        self._questions: dict[Condition | None, TurnIndex] = defaultdict(index)
        # The turns of each script that has a condition.
        self.conditions: dict[Condition, list[Turn]] = {}
        self._all_children: dict[Turn | None, list[Turn]] = defaultdict(list)
        # Of the scripts that repeat.
        self._copies: list[Turn] = []
        self.served: dict[Exchange, Turn] = {}
        self.plays: Counter[Turn] = Counter()
        # Exchanges that got one of a turn's faults in place of its response.
        self.faulted: dict[Exchange, Turn] = {}
        # For a request that was asked again, the earlier one, whose answer will never be sent back.
        self.replaced: dict[Exchange, Exchange] = {}
        # Conversations, by their opening request, that met a fault. A client may fairly start those again.
        self._met_fault: set[int] = set()
        self._second_tries: set[int] = set()
        self._last_played_after: dict[Turn | None, Turn] = {}
        # Served exchanges that wait for a reply, by the exchange that they continued.
        self._waiting: dict[Exchange | None, Exchange] = {}

    def _index_new_turns(self) -> None:
        """A script grows while it is played."""
        for turn in self.cassette.turns[self._indexed :]:
            self._add(turn)
            if turn.when is not None:
                self.conditions.setdefault(turn.when, []).append(turn)
        self._indexed = len(self.cassette.turns)

    def _add(self, turn: Turn) -> None:
        self._unplayed_beside(turn).add(turn)
        self._all_children[turn.parent].append(turn)
        if turn.parent is not None and self.plays[turn.parent]:
            self._add_questions(turn.parent)

    def _add_questions(self, played: Turn) -> None:
        for question in () if played.is_waiting else self._children.get(played, ()):
            self._questions[played.when].add(question)

    def _unplayed_beside(self, turn: Turn) -> TurnIndex:
        if turn.parent is not None and turn.endpoint == MESSAGES:
            return self._children[turn.parent]
        return self._openers[turn.when, turn.endpoint]

    def unplayed(self) -> list[Turn]:
        turns = [*self.cassette.turns, *(copy for copy in self._copies if self.plays[copy.opening])]
        return [turn for turn in turns if not self.plays[turn] and turn.endpoint == MESSAGES]

    def play(self, turn: Turn, exchange: Exchange) -> None:
        earlier = self._repeated(exchange)
        if earlier is not None and self.served[earlier] is turn:
            self.replaced[exchange] = earlier
            if earlier.opener in self._met_fault:
                self._second_tries.add(exchange.opener)
        self._last_played_after[turn.parent] = turn
        if not turn.repeats:
            self._unplayed_beside(turn).discard(turn)
            if turn.parent is not None and not turn.parent.is_waiting:
                self._questions[turn.parent.when].discard(turn)
        if not self.plays[turn]:
            self._add_questions(turn)
        self.plays[turn] += 1
        self.served[exchange] = turn
        if turn.is_waiting:
            self._waiting[exchange.echoed] = exchange

    def add_failure(self, turn: Turn, exchange: Exchange) -> None:
        """The request met a fault, a delay or a recorded error, and so may come again."""
        self._met_fault.add(exchange.opener)
        if exchange not in self.served:
            self.faulted[exchange] = turn

    def turns_after(self, turn: Turn) -> list[Turn]:
        """The turns that continue it, played or not."""
        self._index_new_turns()
        return self._all_children[turn]

    def position_of(self, exchange: Exchange) -> Turn | None:
        """The turn whose response the request sends back."""
        return self.served.get(exchange.echoed) if exchange.echoed else self._before_added_turns(exchange)

    def _before_added_turns(self, exchange: Exchange) -> Turn | None:
        """After its results, a framework may add a call and a result that it made up, as pydantic-ai does."""
        recent = islice(exchange.prefix.backwards(), _MOST_ADDED_MESSAGES)
        sources = (exchange.issued.source_of(part, certain=True) for part in recent if part.message.role == "assistant")
        source = next(filter(None, sources), None)
        turn = self.served.get(source) if source else None
        return turn if turn is not None and turn.is_waiting and self._children.get(turn) else None

    def distance(self, turn: Turn, exchange: Exchange) -> Distance:
        recorded, sent = self.requests.words(turn), self.requests.words_of(exchange.prefix)
        changed_fields = sum(map(self._counts, self.requests.field_changes(turn, exchange)))
        if recorded is None:
            return (0.0, changed_fields, 0.5) if changed_fields else _ANY_REQUEST
        ours, theirs = set(recorded), set(sent)
        shared = similarity(len(ours & theirs), len(ours), len(theirs))
        other_history = any(map(self._counts, self.requests.message_changes(turn, exchange)))
        return 0.0 if recorded == sent else 1 - shared, changed_fields, float(other_history)

    def _counts(self, change: Change) -> bool:
        return affects_reply(change) and not self.requests.is_ignored(change.path)

    def choose(self, exchange: Exchange) -> Turn | None:
        self._index_new_turns()
        if exchange.endpoint != MESSAGES:
            return self._recorded_count(exchange)
        scripts = self._scripts_for(exchange)
        steps = (step(exchange, when) for step in (self._continuing, self._opening, self._nearest) for when in scripts)
        return self._interrupted(exchange) or next(filter(None, steps), None) or self._just_missed(exchange)

    def _scripts_for(self, exchange: Exchange) -> list[Condition | None]:
        """A conversation stays in its script, unless it has come to match only other conditions."""
        if not self.conditions:
            return [None]
        position = self.position_of(exchange)
        own = [position.when] if position is not None and self._children.get(position) else []
        matching = holding_for(exchange, self.conditions)
        return sorted(matching, key=lambda condition: condition not in own) + own if matching else [*own, None]

    def _interrupted(self, exchange: Exchange) -> Turn | None:
        """Step 1: after a fault's response or a timeout, the client gets the turn that it missed."""
        missed = self.faulted.get(exchange.echoed) if exchange.echoed else None
        if missed is not None and not self.plays[missed]:
            return missed
        timed_out = exchange.timed_out_attempt
        return self.served.get(timed_out) if timed_out and timed_out.answer and timed_out.answer.is_late else None

    def _just_missed(self, exchange: Exchange) -> Turn | None:
        """After a timeout a client may ask another model. With no turn left for that, it gets the one it missed."""
        last = exchange.previous
        is_missed = last and last.answer and last.answer.was_missed and exchange.prefix.extends(last.prefix)
        return self.served.get(last) if last and is_missed else None

    def _continuing(self, exchange: Exchange, when: Condition | None) -> Turn | None:
        """Step 2: a turn that follows the one whose response the request sends back."""
        position = self.position_of(exchange)
        if position is None or position.when != when:
            return None
        if following := self._children.get(position):
            return self._closest([*following.near(exchange), *self._again(exchange)], exchange)
        return self._last_played_after.get(position) if exchange.opener in self._second_tries else None

    def _opening(self, exchange: Exchange, when: Condition | None) -> Turn | None:
        """Step 3: an unplayed conversation that has this prompt, or that takes any."""
        position = self.position_of(exchange)
        is_own = position is not None and position.when == when
        if when is not None and when.repeat and not (is_own and position and position.is_waiting):
            self._renew(when)
        openers = self._openers[when, MESSAGES]
        fitting = openers.with_prompt_of(exchange)
        if self._may_open_any(position if is_own else None):
            fitting += openers.for_any_prompt()[:1]
        return self._closest([*fitting, *self._again(exchange)], exchange) if fitting else None

    def _may_open_any(self, position: Turn | None) -> bool:
        if position is None or not position.is_waiting:
            return True
        # A client may ask again after a refusal or a limit, and the script goes on with its next reply.
        if played := self._last_played_after.get(position):
            return played.answer is not None and played.answer.stop_reason in _ASKED_AGAIN
        # In a script, a sub-agent's replies may stand between a call and the reply to its result.
        return position.fields is None

    def _renew(self, when: Condition) -> None:
        if not self._openers[when, MESSAGES]:
            for copy in copies_of(self.conditions.get(when, []), str(len(self._copies))):
                self._copies.append(copy)
                self._add(copy)

    def _nearest(self, exchange: Exchange, when: Condition | None) -> Turn | None:
        """Step 4: the turn that the request repeats or gave up on, or else the closest one that is left."""
        again, position = self._again(exchange), self.position_of(exchange)
        if not again and (abandoned := self._abandoned(exchange)):
            return abandoned
        if position is not None and position.is_waiting:
            return self._closest(again or self._openers_after(position, when), exchange)
        return self._closest([*self._loosely_fitting(exchange, when), *again], exchange) or self._left_behind(when)

    def _openers_after(self, position: Turn, when: Condition | None) -> list[Turn]:
        """Openers whose history holds the calls of `position`, as it does if a framework added turns behind them."""
        ids = {block.get("id") for block in position.content} - {None}
        return [turn for turn in self._openers[when, MESSAGES] if any(b.get("id") in ids for b in turn.sent_blocks)]

    def _again(self, exchange: Exchange) -> list[Turn]:
        """The turn of an equal request, which competes with the unplayed ones at every step."""
        repeated = self._repeated(exchange)
        return [] if repeated is None or self._keeps_dropping_pause(repeated) else [self.served[repeated]]

    def _closest(self, turns: list[Turn], exchange: Exchange) -> Turn | None:
        if len(turns) < 2:
            return turns[0] if turns else None
        distances = {}
        for turn in turns:
            distances[turn] = self.distance(turn, exchange)
            if distances[turn] == _EQUAL:
                break
        # `min` takes the first of equals: recorded order, and an unplayed turn before a repeat.
        return min(distances, key=distances.__getitem__)

    def _recorded_count(self, exchange: Exchange) -> Turn | None:
        counts = self._openers[None, exchange.endpoint]
        turns = counts.with_prompt_of(exchange) + counts.for_any_prompt()
        if earlier := self._served_attempt(exchange):
            turns.append(self.served[earlier])
        return next((turn for turn in turns if self.distance(turn, exchange) <= _ANY_REQUEST), None)

    def _served_attempt(self, exchange: Exchange) -> Exchange | None:
        """The equal request that timed out, or else the latest one that got a turn."""
        attempts = chain(filter(None, [exchange.timed_out_attempt]), reversed(exchange.attempts))
        return next((attempt for attempt in attempts if attempt in self.served), None)

    def _repeated(self, exchange: Exchange) -> Exchange | None:
        """The equal request that this one retries: its answer was never used, or its conversation met a fault."""
        earlier = self._served_attempt(exchange)
        if earlier is None or not earlier.followed:
            return earlier
        return earlier if exchange.echoed is None and earlier.opener in self._met_fault else None

    def _keeps_dropping_pause(self, earlier: Exchange) -> bool:
        return earlier.stop_reason == "pause_turn" and self.plays[self.served[earlier]] > 1

    def _abandoned(self, exchange: Exchange) -> Turn | None:
        """The client dropped a response that was waiting, as after a cancellation, and goes on from before it."""
        dropped = self._waiting.get(exchange.echoed)
        if dropped is None or dropped.followed or not (exchange.echoed or exchange.prefix.extends(dropped.prefix)):
            return None
        # Another agent's request, as after a hand-off, takes nothing up again.
        then, now = dropped.params, exchange.params
        if then.system_end[0] != now.system_end[0] and then.tools_end[0] != now.tools_end[0]:
            return None
        turn = self.served[dropped]
        if dropped.answer and dropped.answer.was_missed and exchange.prefix.digest == dropped.prefix.digest:
            return turn
        # A script goes on for a user who stopped the stream and then said something else.
        if dropped.answer is not None and dropped.answer.was_cancelled and turn.fields is None:
            return next(iter(self._children.get(turn, ())), turn)
        # Pausing again would trap a loop that drops pauses, and hide the cause behind the request cap.
        return next(iter(self._children.get(turn, ())), None) if dropped.stop_reason == "pause_turn" else turn

    def _loosely_fitting(self, exchange: Exchange, when: Condition | None) -> list[Turn]:
        """Any opening turn; or a later question of a chat, for a client that no longer sends the earlier ones."""
        similar = [turn for turn in self._questions[when].near(exchange) if self.distance(turn, exchange)[0] < 0.5]
        return self._openers[when, MESSAGES].near(exchange) + similar

    def _left_behind(self, when: Condition | None) -> Turn | None:
        """A script goes on for a client that trimmed away all that would show where it stands."""
        # Under a condition, such a request is more likely one conversation too many.
        if when is not None:
            return None
        follow_ups = (
            turn
            for parent, turns in self._children.items()
            if self.plays[parent] and parent.when is None
            for turn in turns
        )
        return next((turn for turn in follow_ups if turn.fields is None and turn.scripted), None)
