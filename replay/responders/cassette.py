"""Answers from a cassette. A script is a cassette to which a test adds turns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from ..cassette.conditions import Condition
from ..cassette.model import RECORDED, Cassette, Turn
from ..errors import calling_back
from ..fake.core import Fake
from ..fake.responder import (
    SPARE_REQUESTS,
    FaultPlayer,
    Host,
    Incoming,
    Match,
    Responder,
    answer_for,
    cache_warming,
    own_error,
)
from ..protocol.blocks import text_of
from ..protocol.exchange import Exchange
from ..protocol.http import Via
from ..protocol.traffic import MESSAGES, Answer
from ..rules.finding import Level
from ..rules.registry import Rule, Violation
from ..rules.replaying import no_matching_turn, request_drift, tool_results_swapped, turns_unplayed
from ..rules.rulebook import Rulebook
from ..settings import Settings
from .code.runner import CodeRunner
from .drift import Drift
from .example_results import swapped_against, swapped_results
from .matching import Matcher
from .order import RecordedOrder
from .recorded_requests import RecordedRequests
from .todays_secrets import with_todays_secrets

# A script that repeats raises the default cap on requests, but a loop that never ends must still be stopped.
_MOST_REPEATED = 10_000
_UNOPENED_HELP = "if your code should still send that request, restore it; if not, record the cassette again"
_LONGEST_QUOTE = 80


def replaying(
    cassette: Cassette, settings: Settings, name: str | None = None, is_shared: Callable[[], bool] = lambda: False
) -> Fake:
    return Fake(CassetteResponder(cassette, name, is_shared), Rulebook(settings))


def _may_have_stopped_waiting(exchange: Exchange) -> bool:
    """Whether the client hung up on the answer, or may have left a thread to wait for it."""
    answer = exchange.answer
    if answer is None:
        return False
    return answer.was_cancelled or (answer.is_late and exchange.sender.via is Via.THREAD and not exchange.followed)


def _why_no_script(conditions: Iterable[Condition], exchange: Exchange) -> str:
    mismatches = {condition: list(condition.mismatches(exchange)) for condition in conditions}
    nearest = min(mismatches, key=lambda condition: sum(each.distance for each in mismatches[condition]))
    if not mismatches[nearest]:
        return f"it matches `{nearest}`, whose script has been played; with `repeat` it would be played again"
    return f"no plain reply is left, and the nearest condition is `{nearest}`, but {mismatches[nearest][0]}"


class CassetteResponder(Responder):
    cassette: Cassette

    def __init__(
        self, cassette: Cassette, name: str | None = None, is_shared: Callable[[], bool] = lambda: False
    ) -> None:
        """`is_shared` says whether other tests play the cassette too. It is slow, and is only asked at need."""
        self.cassette, self.name, self._is_shared = cassette, name or cassette.name, is_shared
        # The last answers that were a fault or an error, at which a client may give up, by what a retry would share.
        self._failed: dict[object, tuple[Turn, Exchange]] = {}
        # The requests that were answered without a turn of their own, by which the default cap rises.
        self._repeated = self._extra_rounds = 0
        self._faults = FaultPlayer()

    def start(self, fake: Host) -> None:
        super().start(fake)
        self.requests = RecordedRequests(fake.judge.transcript, fake.settings.ignore_drift)
        self.matcher = Matcher(self.cassette, self.requests)
        self.drift = Drift(self.matcher, self.judge.rulebook.settings)
        self._order = RecordedOrder(self.cassette)
        self._code = CodeRunner(self, fake.judge)

    @property
    def served(self) -> dict[Exchange, Turn]:
        """The turn that answered each request."""
        return self.matcher.served

    def request_cap(self) -> float:
        scripted = sum(1 + sum(fault.times for fault in turn.faults) for turn in self.cassette.turns)
        return SPARE_REQUESTS + scripted + min(self._repeated, _MOST_REPEATED) + self._extra_rounds

    def match(self, exchange: Exchange, turn: Turn | None = None) -> Match | None:
        turn = turn or (None if exchange.unreadable else self.matcher.choose(exchange))
        # A request that only fills the cache takes a turn only if that has no content either.
        if turn is None or (cache_warming(exchange) and (turn.answer is None or turn.content)):
            return None
        params = exchange.params if self._borrows_replies(turn, exchange) else self.requests.params(turn)
        return Match(turn, self.requests.recorded(turn, exchange), params)

    def respond(self, incoming: Incoming) -> Answer | None:
        exchange, turn = incoming.exchange, incoming.turn
        if incoming.refusal:
            is_recorded = self._recorded_refusal(turn, exchange, incoming.refusal)
            answer = self._own_answer(turn, exchange) if turn and is_recorded else None
        elif turn is None and (warming := cache_warming(exchange)):
            return warming
        else:
            answer = self._code.respond(incoming) if exchange.endpoint == MESSAGES else self.play(turn, incoming)
        if answer and turn:
            self._note_outcome(turn, exchange, answer)
            answer = answer if answer.fault else self._order.kept(answer, turn, exchange)
        if incoming.refusal or (answer and answer.is_own):
            self._order.give_up()
        earlier = self.matcher.replaced.get(exchange)
        return replace(answer, replaces=earlier.number) if answer and earlier else answer

    def play(self, turn: Turn | None, incoming: Incoming) -> Answer | None:
        """The turn's next fault, or its response."""
        if turn is None:
            return self._miss(incoming.exchange) if incoming.exchange.endpoint == MESSAGES else None
        return self._faults.answer(turn, incoming, partial(self._own_answer, turn, incoming.exchange))

    def stay_at(self, turn: Turn, exchange: Exchange, *, is_new_round: bool) -> None:
        """A running script answers the request, and the conversation stays at a turn that was played."""
        self.matcher.play(turn, exchange)
        self._extra_rounds += is_new_round

    def turn_after(self, turn: Turn) -> Turn | None:
        """The turn that continues this one. An error is played once, and a sibling then answers the retry."""
        following = self.matcher.turns_after(turn)
        return next((t for t in following if t.answer is None or t.answer.message or not self.matcher.plays[t]), None)

    def _own_answer(self, turn: Turn, exchange: Exchange) -> Answer:
        refusal = self._report_drift(turn, exchange)
        is_from_drill = self.cassette.drill.get("rule") == tool_results_swapped.name
        for violation in swapped_results(exchange) if is_from_drill else swapped_against(turn, exchange):
            # Drift that fails has shown the swap already.
            is_shown = any(finding.failing and finding.request == exchange.number for finding in self.judge.findings)
            if not (is_shown or self.requests.is_ignored(f"{violation.path}.content")):
                self.judge.report(tool_results_swapped, violation, exchange)
        return refusal or self._response(turn, exchange)

    def _recorded_refusal(self, turn: Turn | None, exchange: Exchange, refusal: Answer) -> bool:
        """Whether the turn is this very refusal, in the API's own words. Any other leaves the cassette in place."""
        if turn is None or turn.answer is None or turn.answer.status != refusal.status:
            return False
        return self.matcher.distance(turn, exchange)[:2] == (0.0, 0)

    def _refuse(self, rule: Rule, violation: Violation, exchange: Exchange) -> Answer:
        self.judge.report(rule, violation, exchange)
        return own_error(violation.message)

    def _miss(self, exchange: Exchange) -> Answer:
        if self.cassette.last_of_messages is None:
            why = "it has no turns; script a reply, or name a cassette (in pytest, with the marker `messages_cassette`)"
        elif position := self.matcher.position_of(exchange):
            why = f"the request continues turn {position.number}, and no unplayed turn follows that one"
        elif conditions := self.matcher.conditions:
            why = _why_no_script(conditions, exchange)
        elif waiting := next(filter(None, (turn.parent for turn in self.matcher.unplayed())), None):
            why = (
                "the request sends back no response, and every conversation has been opened; "
                f"to continue turn {waiting.number}, the history must hold the assistant's response to it"
            )
        else:
            why = "the request opens a conversation, and every conversation has been played"
        message = f"no turn of `{self.cassette.name}` answers request {exchange.number}: {why}"
        violation = Violation(message, f"messages.{max(0, exchange.prefix.length - 1)}")
        return self._refuse(no_matching_turn, violation, exchange)

    def _report_drift(self, turn: Turn, exchange: Exchange) -> Answer | None:
        for violation in self.drift.review(turn, exchange, holds_fault=exchange.opener in self.holding_fault):
            if self.judge.rulebook.level_of(request_drift) is Level.REJECTED:
                return self._refuse(request_drift, violation, exchange)
            self.judge.report(request_drift, violation, exchange)
        return None

    def _response(self, turn: Turn, exchange: Exchange) -> Answer:
        answer = turn.answer
        if turn.compute is not None:
            with calling_back(f"the function that computes turn {turn.number}"):
                draft = turn.compute(exchange)
            answer = answer_for(
                draft,
                exchange,
                f"{self.cassette.name}/{turn.number}/{exchange.number if turn.when else self.matcher.plays[turn]}",
            )
        if answer is None:
            return self._miss(exchange)
        self.matcher.play(turn, exchange)
        if turn.when and turn.when.repeat and self.matcher.plays[turn] == 1 and (turn.parent or not exchange.echoed):
            self._repeated += 1
        answer, start = self.drift.with_todays_values(answer, exchange), self.cassette.recorded_at
        if (params := self.requests.params(turn)) is not None and (history := self.requests.history(turn)) is not None:
            answer = with_todays_secrets(answer, (params, history), (exchange.params, exchange.prefix))
        return answer if start is None else replace(answer, recorded_at=start + (turn.at or 0))

    def _borrows_replies(self, turn: Turn, exchange: Exchange) -> bool:
        """Whether the test asks a scripted cassette something else, with no tool, and so wants only its replies."""
        if not turn.scripted or turn.fields is None or exchange.params.tools:
            return False
        opening = self.judge.transcript.exchanges[exchange.opener - 1]
        return self.requests.words(turn.opening) != self.requests.words_of(opening.prefix)

    def _note_outcome(self, turn: Turn, exchange: Exchange, answer: Answer) -> None:
        if not (answer.fault or exchange in self.matcher.served):
            return
        failed = bool(answer.fault) or answer.status != 200 or answer.was_interrupted
        # A fault's turn answers the retry itself. A recorded error is a turn of its own, and a sibling answers.
        for_fault, for_error = turn.parent or turn, turn.parent or turn.when
        self._failed.pop(for_fault, None)
        if failed:
            self._failed[for_fault if answer.fault else for_error] = turn, exchange
        else:
            self._failed.pop(for_error, None)
        if failed or answer.is_late:
            self.matcher.add_failure(turn, exchange)
        if answer.fault and answer.message:
            self.holding_fault.add(exchange.opener)

    def finish(self, *, cut_short: bool) -> None:
        self._order.give_up()
        self._code.close()
        exchanges = self.judge.transcript.exchanges
        failed = any(finding.failing for finding in self.judge.findings)
        # Even where the user turned its rule off, an abandoned pause explains why the loop stopped.
        paused = any(exchange.stop_reason == "pause_turn" and not exchange.followed for exchange in exchanges)
        # A loop that gives up sooner than it did when it was recorded has lost something.
        paused &= self.cassette.origin != RECORDED or self.drift.match == "loose"
        if cut_short or failed or paused:
            return
        latest = {turn: each for each, turn in self.served.items()}
        stops = [*self._failed.values(), *(stop for stop in latest.items() if _may_have_stopped_waiting(stop[1]))]
        left = [turn for turn in self.matcher.unplayed() if self._is_owed(turn)]
        if stops:
            self._report_abandoned(left, stops, latest)
        else:
            self._report_unplayed(left)

    def _report_abandoned(
        self, left: list[Turn], stops: list[tuple[Turn, Exchange]], latest: dict[Turn, Exchange]
    ) -> None:
        """Reports a conversation that was left waiting, in a run where the client could give up on another.

        That may well end the whole program, but it did not if the same thread or task went on to send the request.
        """
        stopped = {turn.opening for turn, _ in stops}
        waiting = {
            turn: latest[turn.parent]
            for turn in left
            if turn.parent and turn.parent.is_waiting and turn.parent in latest and turn.opening not in stopped
        }
        owed = [
            turn
            for turn, last in waiting.items()
            if all(stop.number < last.number and stop.sender == last.sender for _, stop in stops)
        ]
        if owed:
            self._report_unplayed(owed)
        elif turn := next(iter(waiting), None):
            notes = [*self._why_unplayed(turn), "that is fine if an error or a cancellation ended the program"]
            violation = Violation(f"turn {turn.number} was never played", notes=notes, level=Level.ADVICE)
            self.judge.report(turns_unplayed, violation)

    def _report_unplayed(self, left: list[Turn]) -> None:
        owed: list[Turn] = []
        spare: list[Turn] = []
        for turn in left:
            (spare if self.matcher.served and self._is_in_spare_conversation(turn) else owed).append(turn)
        # In a shared cassette, a conversation that this test never opened is another test's.
        for turns in owed, [] if spare and self._is_shared() else spare:
            if not turns:
                continue
            message = (
                f"{len(turns)} of {len(self.cassette.turns)} turns were never played, from turn {turns[0].number} on"
            )
            if turns is spare:
                level = Level.ADVICE if self.drift.match == "loose" else None
                notes = ["the test never opened that conversation", *self._quotes_from(turns[0])]
                violation = Violation(message, notes=notes, level=level, help=_UNOPENED_HELP)
            else:
                violation = Violation(message, notes=self._why_unplayed(turns[0]), help=self._unplayed_help(turns[0]))
            self.judge.report(turns_unplayed, violation)

    def _unplayed_help(self, turn: Turn) -> str | None:
        """The remedy for an unplayed turn. `None` leaves the rule's own, for a client that stopped too soon."""
        if turn.parent and turn.parent.is_waiting and self.matcher.plays[turn.parent]:
            return None
        otherwise = "remove that reply from the script" if turn.scripted else "record the cassette again"
        return f"if your code should still send that request, restore it; if not, {otherwise}, or `expect` this rule"

    def _quotes_from(self, turn: Turn) -> Iterator[str]:
        """The openings of a turn's prompts, masked before they are cut, since half a secret matches nothing."""
        system, prompt = text_of((turn.fields or {}).get("system")), " ".join(self.requests.words(turn) or ())
        for name, text in (("system prompt", system), ("prompt", prompt)):
            if text:
                yield f"its {name} begins {self.judge.mask(text)[:_LONGEST_QUOTE]!r}"

    def _is_in_spare_conversation(self, turn: Turn) -> bool:
        """Whether the turn's conversation was never opened. A script's next reply, written for this run, is none."""
        opening = turn.opening
        has_request = opening.fields is not None or not opening.scripted
        return has_request and opening.when is None and not self.matcher.plays[opening]

    def _is_owed(self, turn: Turn) -> bool:
        """Whether the turn had to be played. An unplayed error was a retry that this client did not need."""
        if turn.when is not None and turn.when.optional and not self.matcher.plays[turn.opening]:
            return False
        if turn.answer is not None:
            return turn.answer.status == 200
        return turn.compute is not None or turn not in self.matcher.faulted.values()

    def _why_unplayed(self, turn: Turn) -> list[str]:
        parent = turn.parent
        if not self.judge.transcript.exchanges:
            return ["no request reached the fake; a client in another process finds it through ANTHROPIC_BASE_URL"]
        if turn.when is not None and parent is None:
            return [f"no request was left for `{turn.when}`; if none has to come, make it `optional`"]
        if turn.answer is None and turn.compute is None:
            return ["its fault never struck; a fault goes before the reply that it interrupts"]
        if parent is not None and parent.answer is not None and parent.is_waiting:
            return [f"turn {parent.number} stopped on `{parent.answer.stop_reason}`, and the client did not go on"]
        return []
