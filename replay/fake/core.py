"""The fake itself: judge a request, choose its turn, answer it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from ..cassette.model import RECORDED, Cassette, Turn
from ..cassette.scripted import complete
from ..protocol.blocks import container_id
from ..protocol.exchange import Exchange
from ..protocol.http import HttpReply, HttpRequest
from ..protocol.traffic import MESSAGES, Answer, Envelope, route_of
from ..protocol.usage import meter
from ..responders import faults
from ..responders.expectations import Expectations
from ..responders.matching import Matcher
from ..rules.finding import Level
from ..rules.registry import Rule, Violation
from ..rules.replaying import no_matching_turn, request_cap, request_drift, turns_unplayed
from ..settings import Settings
from .codecs import reply_of
from .models_endpoint import answer_models
from .run import Run
from .serving import as_served

_SPARE_REQUESTS = 100


def own_error(message: str, status: int = 400) -> Answer:
    """One line, since frameworks escape newlines; and a 400, which every client shows and none retries."""
    return Answer.error(status, f"messages-replay (not the API): {message}")


def too_late(_: HttpRequest) -> HttpReply:
    causes = "send it before the teardown, and start a worker that tests share in a module or session fixture"
    return reply_of(own_error(f"this request came after the test or run that started it had ended; {causes}"))


class Fake(Run):
    def __init__(
        self,
        cassette: Cassette,
        settings: Settings,
        expect: str | Iterable[str] = (),
        name: str | None = None,
    ) -> None:
        super().__init__(name or cassette.name, settings, expect)
        self.cassette = cassette
        self.expectations = Expectations(self.judge.transcript, settings.ignore_drift)
        self.matcher = Matcher(cassette, self.expectations)
        # What a computed reply raised. The test gets it at the end, whatever the client made of the 400.
        self.script_error: BaseException | None = None
        self._faults_played: Counter[Turn] = Counter()
        # Where the last answer was a fault or an error, to which giving up is fair.
        self._stalled: set[Turn | None] = set()
        self._detoured: set[int] = set()
        self._capped = False
        self._counted = 0
        # Some recorders drop the `anthropic-*` headers, and their requests must still replay as they stand.
        self._betas_are_unknown = cassette.origin == RECORDED and cassette.envelope == Envelope()

    def handle(self, request: HttpRequest) -> HttpReply:
        route = route_of(request.target) if request.method == "POST" and "/v1/v1/" not in request.target else None
        interaction = route and self.interaction_of(request, route)
        with self.lock:
            if self.finished:
                return too_late(request)
            if interaction is None:
                return reply_of(self._answer_other_route(request))
            if over_cap := self._over_cap(interaction.route.endpoint):
                return reply_of(over_cap)
            if interaction.envelope.betas == () and self._betas_are_unknown:
                interaction.envelope = interaction.envelope._replace(betas=None)
            exchange, refusal = self.judge.receive(interaction)
            answer, delay = self._answer(exchange, refusal)
            self.judge.answered(exchange, answer)
        reply = reply_of(answer, stream=exchange.params.stream, number=exchange.number, now=exchange.time or 0.0)
        reply.delay = delay
        return reply

    def _answer_other_route(self, request: HttpRequest) -> Answer:
        if request.method == "GET" and "/v1/v1/" not in request.target and (models := answer_models(request.target)):
            return models
        message = f"nothing is served at {request.method} {request.target[:200]}"
        if "/v1/v1/" in request.target:
            message += "; this client adds `/v1` itself, so leave it out of the base URL"
        # A health check or a browser is no fault of the loop.
        if "anthropic-version" in request.headers:
            self.judge.report(no_matching_turn, Violation(message))
        return own_error(message, 404)

    def _over_cap(self, endpoint: str) -> Answer | None:
        self._counted += endpoint == MESSAGES
        cap = self.settings.max_requests
        if cap is None and self._counted > len(self.cassette.turns) + _SPARE_REQUESTS:
            cap = _SPARE_REQUESTS + sum(1 + sum(f.times for f in turn.faults) for turn in self.cassette.turns)
        if cap is None or self._counted <= cap or self.judge.policy.level_of(request_cap) is None:
            return None
        message = f"the client sent more than {cap} requests, and seems to be in a loop that never ends"
        # A loop that retries a refused request for ever has its cause on the log already.
        if not self.judge.failures:
            self.judge.report(request_cap, Violation(message))
        self._capped = True
        return own_error(message)

    def _answer(self, exchange: Exchange, refusal: Answer | None) -> tuple[Answer, float]:
        turn = None if exchange.unreadable else self.matcher.choose(exchange)
        if refusal is not None:
            # The cassette stands still, unless it recorded this very refusal, in the API's own words.
            if turn is None or turn.answer is None or turn.answer.status != refusal.status:
                return refusal, 0.0
            if self.matcher.distance(turn, exchange)[:2] != (0.0, 0):
                return refusal, 0.0
        elif turn is None and exchange.endpoint != MESSAGES:
            return Answer({"input_tokens": exchange.estimated_tokens}), 0.0
        if turn is None:
            return self._miss(exchange), 0.0
        struck, delay = self._play_faults(turn, exchange)
        if struck is None and (drift := self._report_drift(turn, exchange)):
            return drift, 0.0
        return struck or self._play(turn, exchange), delay

    def _refuse(self, rule: Rule, violation: Violation, exchange: Exchange) -> Answer:
        self.judge.report(rule, violation, exchange)
        self.judge.transcript.add_ending(exchange)
        return own_error(violation.message)

    def _miss(self, exchange: Exchange) -> Answer:
        position = self.matcher.served.get(exchange.echoed) if exchange.echoed else None
        if not self.cassette.turns:
            why = "it has no turns; script a reply, or name a cassette with `@pytest.mark.messages_cassette`"
        elif position is not None:
            why = f"the request continues turn {position.number}, and no unplayed turn follows that one"
        else:
            why = "the request opens a conversation, and every conversation has been played"
        message = f"no turn of `{self.cassette.name}` answers request {exchange.number}: {why}"
        return self._refuse(
            no_matching_turn, Violation(message, f"messages.{max(0, exchange.prefix.length - 1)}"), exchange
        )

    def _play_faults(self, turn: Turn, exchange: Exchange) -> tuple[Answer | None, float]:
        delay = 0.0
        strikes = [fault for fault in turn.faults for _ in range(int(fault.times))]
        for fault in strikes[self._faults_played[turn] :]:
            self._faults_played[turn] += 1
            self.matcher.troubled.add(exchange.opener)
            if fault.type == "delay":
                delay += fault.seconds or 0.0
                self.matcher.delayed.add(exchange)
            elif answer := faults.answer_of(fault, turn, exchange):
                self.matcher.faulted[exchange] = turn
                self.matcher.delayed.discard(exchange)
                self._stalled.add(turn.parent)
                if answer.message:
                    self._detoured.add(exchange.opener)
                    answer = self._serve(answer, None, exchange)
                return answer, delay
        return None, delay

    def _report_drift(self, turn: Turn, exchange: Exchange) -> Answer | None:
        level = self.judge.policy.level_of(request_drift)
        if level is None or turn.fields is None or exchange.endpoint != MESSAGES:
            return None
        found = self.expectations.field_drift(turn, exchange)[:1]
        # After a fault's response the history holds turns that the cassette never saw.
        if exchange.opener not in self._detoured:
            in_step = exchange.echoed is not None and self.matcher.served.get(exchange.echoed) is turn.parent
            found += filter(None, [self.expectations.message_drift(turn, exchange, parent_compared=in_step)])
        for difference in found:
            violation = Violation(f"`{difference.path}` differs from the cassette", difference.path, change=difference)
            if level is Level.REJECTED:
                return self._refuse(request_drift, violation, exchange)
            self.judge.report(request_drift, violation, exchange)
        return None

    def _play(self, turn: Turn, exchange: Exchange) -> Answer:
        answer = self._computed(turn, exchange) if turn.compute else turn.answer
        if answer is None:
            return self._miss(exchange)
        self.matcher.play(turn, exchange)
        if answer.status != 200 or answer.was_interrupted:
            self._stalled.add(turn.parent)
            self.matcher.troubled.add(exchange.opener)
        else:
            self._stalled.discard(turn.parent)
        return self._serve(answer, turn, exchange) if answer.message else answer

    def _computed(self, turn: Turn, exchange: Exchange) -> Answer:
        assert turn.compute is not None
        open_calls = [block.data for block in exchange.conversation.open_server_calls]
        container = container_id(exchange.echoed.response.get("container")) if exchange.echoed else ""
        try:
            seed = f"{self.cassette.name}/{turn.number}/{self.matcher.plays[turn]}"
            return Answer(complete(turn.compute(exchange), seed, open_calls, container))
        except BaseException as error:  # `pytest.fail` and `pytest.skip` raise no `Exception`.
            self.script_error = self.script_error or error
            return own_error(f"the function that computes turn {turn.number} raised {error!r}")

    def _serve(self, answer: Answer, turn: Turn | None, exchange: Exchange) -> Answer:
        recorded_weight = self.expectations.weight(turn) if turn and not turn.scripted else None
        meter(self.judge.transcript.cache, exchange, answer, recorded_weight)
        start = self.cassette.recorded_at
        recorded_at = start + (turn.at or 0) if turn and start is not None else None
        return as_served(answer, exchange, recorded_at=recorded_at, simulate=self.settings.simulate_usage)

    def judge_the_end(self, *, cut_short: bool) -> None:
        if self._capped:
            return
        super().judge_the_end(cut_short=cut_short)
        left = [turn for turn in self.matcher.unplayed() if self._is_owed(turn)]
        failed = any(finding.failing for finding in self.judge.findings)
        # Even where the user turned its rule off, an abandoned pause explains why the loop stopped.
        paused = any(exchange.stop_reason == "pause_turn" and not exchange.followed for exchange in self.exchanges)
        if left and not (cut_short or failed or paused or self._stalled or self.script_error):
            message = (
                f"{len(left)} of {len(self.cassette.turns)} turns were never played, from turn {left[0].number} on"
            )
            self.judge.report(turns_unplayed, Violation(message, notes=self._why_unplayed(left[0])))

    def _is_owed(self, turn: Turn) -> bool:
        """An error that was never played was a retry that this client did not need."""
        if turn.answer is not None:
            return turn.answer.status == 200
        return turn.compute is not None or not self._faults_played[turn]

    def _why_unplayed(self, turn: Turn) -> list[str]:
        if not self.exchanges:
            return ["no request reached the fake; a client in another process finds it through ANTHROPIC_BASE_URL"]
        if turn.answer is None and turn.compute is None:
            return ["its fault never struck; a fault goes before the reply that it interrupts"]
        if turn.parent is not None and turn.parent.answer is not None and turn.parent.is_waiting:
            return [
                f"turn {turn.parent.number} stopped on `{turn.parent.answer.stop_reason}`, and the client did not go on"
            ]
        return []
