"""Answers from a cassette. A script is a cassette to which a test adds turns."""

from __future__ import annotations

from dataclasses import replace
from threading import RLock

from ..cassette.model import RECORDED, Cassette, Turn
from ..errors import calling_back
from ..fake.core import Fake
from ..fake.responder import Incoming, Responder, own_error
from ..protocol.exchange import Exchange, Recorded
from ..protocol.traffic import MESSAGES, Answer, Envelope, Interaction
from ..rules.finding import Level
from ..rules.judge import Judge
from ..rules.registry import Rule, Violation
from ..rules.replaying import no_matching_turn, request_drift, turns_unplayed
from ..rules.rulebook import Rulebook
from ..settings import Settings
from .code.responder import WithCode
from .expectations import Expectations
from .faults import WithFaults
from .matching import Matcher
from .script import answer_for


def replaying(cassette: Cassette, settings: Settings, name: str | None = None) -> Fake:
    playing = CassetteResponder(cassette, name)
    return Fake(WithCode(WithFaults(playing), playing), Rulebook(settings))


class CassetteResponder(Responder):
    cassette: Cassette

    def __init__(self, cassette: Cassette, name: str | None = None) -> None:
        self.cassette, self.name = cassette, name or cassette.name
        # The turns after which the last answer was a fault or an error, to which giving up is fair.
        self._failed_after: set[Turn | None] = set()
        # Conversations, by their opening request, whose history holds a fault's response.
        self._holding_fault: set[int] = set()

    def start(self, judge: Judge, lock: RLock) -> None:
        super().start(judge, lock)
        self.expectations = Expectations(judge.transcript, judge.rulebook.settings.ignore_drift)
        self.matcher = Matcher(self.cassette, self.expectations, judge.transcript)

    def prepare(self, interaction: Interaction | None) -> None:
        # Some recorders drop the `anthropic-*` headers, and their requests must still replay as they stand.
        betas_are_unknown = self.cassette.origin == RECORDED and self.cassette.envelope == Envelope()
        if betas_are_unknown and interaction is not None and interaction.envelope.betas == ():
            interaction.envelope = interaction.envelope._replace(betas=None)

    def recorded_for(self, incoming: Incoming) -> Recorded | None:
        return self.expectations.recorded(incoming.turn, incoming.exchange) if incoming.turn else None

    def turn_for(self, exchange: Exchange) -> Turn | None:
        return None if exchange.unreadable else self.matcher.choose(exchange)

    def respond(self, incoming: Incoming) -> Answer | None:
        exchange, turn = incoming.exchange, incoming.turn
        if incoming.refusal is not None and not self._recorded_refusal(turn, exchange, incoming.refusal):
            return None
        if turn is None:
            return self._miss(exchange) if exchange.endpoint == MESSAGES else None
        return self._report_drift(turn, exchange) or self._play(turn, exchange)

    def _recorded_refusal(self, turn: Turn | None, exchange: Exchange, refusal: Answer) -> bool:
        """A refusal leaves the cassette where it stands, unless that holds this very one in the API's own words."""
        if turn is None or turn.answer is None or turn.answer.status != refusal.status:
            return False
        return self.matcher.distance(turn, exchange)[:2] == (0.0, 0)

    def _refuse(self, rule: Rule, violation: Violation, exchange: Exchange) -> Answer:
        self.judge.report(rule, violation, exchange)
        self.judge.transcript.add_ending(exchange)
        return own_error(violation.message)

    def _miss(self, exchange: Exchange) -> Answer:
        if not self.cassette.turns:
            why = "it has no turns; script a reply, or name a cassette with `@pytest.mark.messages_cassette`"
        elif position := self.matcher.position_of(exchange):
            why = f"the request continues turn {position.number}, and no unplayed turn follows that one"
        else:
            why = "the request opens a conversation, and every conversation has been played"
        message = f"no turn of `{self.cassette.name}` answers request {exchange.number}: {why}"
        violation = Violation(message, f"messages.{max(0, exchange.prefix.length - 1)}")
        return self._refuse(no_matching_turn, violation, exchange)

    def _report_drift(self, turn: Turn, exchange: Exchange) -> Answer | None:
        level = self.judge.rulebook.level_of(request_drift)
        if level is None or turn.fields is None or exchange.endpoint != MESSAGES:
            return None
        found = self.expectations.field_drift(turn, exchange)[:1]
        if exchange.opener not in self._holding_fault:
            in_step = exchange.echoed is not None and self.matcher.position_of(exchange) is turn.parent
            found += filter(None, [self.expectations.message_drift(turn, exchange, parent_compared=in_step)])
        for difference in found:
            violation = Violation(f"`{difference.path}` differs from the cassette", difference.path, change=difference)
            if level is Level.REJECTED:
                return self._refuse(request_drift, violation, exchange)
            self.judge.report(request_drift, violation, exchange)
        return None

    def _play(self, turn: Turn, exchange: Exchange) -> Answer:
        answer = turn.answer
        if turn.compute is not None:
            with calling_back(f"the function that computes turn {turn.number}"):
                draft = turn.compute(exchange)
            answer = answer_for(draft, exchange, f"{self.cassette.name}/{turn.number}/{self.matcher.plays[turn]}")
        if answer is None:
            return self._miss(exchange)
        self.matcher.play(turn, exchange)
        start = self.cassette.recorded_at
        return answer if start is None else replace(answer, recorded_at=start + (turn.at or 0))

    def answered(self, incoming: Incoming, answer: Answer) -> None:
        exchange, turn = incoming.exchange, incoming.turn
        if turn is None or not (answer.fault or exchange in self.matcher.served):
            return
        failed = bool(answer.fault) or answer.status != 200 or answer.was_interrupted
        (self._failed_after.add if failed else self._failed_after.discard)(turn.parent)
        if failed or answer.delay:
            self.matcher.add_failure(turn, exchange)
        if answer.fault and answer.message:
            self._holding_fault.add(exchange.opener)

    def finish(self, *, cut_short: bool) -> None:
        super().finish(cut_short=cut_short)
        exchanges = self.judge.transcript.exchanges
        left = [turn for turn in self.matcher.unplayed() if self._is_owed(turn)]
        failed = any(finding.failing for finding in self.judge.findings)
        # Even where the user turned its rule off, an abandoned pause explains why the loop stopped.
        paused = any(exchange.stop_reason == "pause_turn" and not exchange.followed for exchange in exchanges)
        cancelled = any(exchange.answer and exchange.answer.was_cancelled for exchange in exchanges)
        if left and not (cut_short or failed or paused or cancelled or self._failed_after):
            counts = f"{len(left)} of {len(self.cassette.turns)} turns"
            message = f"{counts} were never played, from turn {left[0].number} on"
            self.judge.report(turns_unplayed, Violation(message, notes=self._why_unplayed(left[0])))

    def _is_owed(self, turn: Turn) -> bool:
        """An error that was never played was a retry that this client did not need."""
        if turn.answer is not None:
            return turn.answer.status == 200
        return turn.compute is not None or turn not in self.matcher.faulted.values()

    def _why_unplayed(self, turn: Turn) -> list[str]:
        parent = turn.parent
        if not self.judge.transcript.exchanges:
            return ["no request reached the fake; a client in another process finds it through ANTHROPIC_BASE_URL"]
        if turn.answer is None and turn.compute is None:
            return ["its fault never struck; a fault goes before the reply that it interrupts"]
        if parent is not None and parent.answer is not None and parent.is_waiting:
            return [f"turn {parent.number} stopped on `{parent.answer.stop_reason}`, and the client did not go on"]
        return []
