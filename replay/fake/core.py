"""The fake itself. A request crosses each step once: decode, transcript, match, judge, respond, encode."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from threading import RLock
from typing import NamedTuple

from ..cassette.model import Turn
from ..errors import CallbackError, InternalError, ReplayError
from ..protocol.clouds import ids_in
from ..protocol.dialects import dialect_at, reply_to
from ..protocol.dialects.api import ReplyContext
from ..protocol.exchange import Exchange
from ..protocol.http import HttpReply, HttpRequest
from ..protocol.traffic import MESSAGES, Answer, Envelope, Interaction, Target, parse_body
from ..protocol.values import Json, compact
from ..rules.finding import Finding
from ..rules.judge import Judge
from ..rules.registry import Violation
from ..rules.replaying import request_cap, stand_ins, tool_output_lost
from ..rules.rulebook import Rulebook
from .access import answer_page, refuse_headers
from .batches import report_unsent_batch
from .clock import Clock
from .endpoint import Endpoint, EndpointRequest, RecordedExchanges, States, recorded_answer
from .files import keep_made_files
from .request_cap import FurtherQuestions
from .responder import Bystander, Incoming, Match, Relay, Responder, own_error
from .routes import find_route, not_served
from .serving import as_counted, as_served


class Verdict(NamedTuple):
    """How a run ended. The plugin, the commands and `MessagesAPI` only differ in how they show it."""

    name: str
    requests: int
    findings: list[Finding]
    # The failing findings that the test did not expect.
    failures: list[Finding]
    # What was raised inside a request, whatever the client made of the 400 that it got.
    error: BaseException | None

    @property
    def passed(self) -> bool:
        return not self.failures and self.error is None


def too_late(request: HttpRequest) -> HttpReply:
    causes = "send it before the teardown, and start a worker that tests share in a module or session fixture"
    return reply_to(request, own_error(f"this request came after the test or run that started it had ended; {causes}"))


class Fake:
    """Takes HTTP requests, and gives replies and findings. Only the fake and its judge add to the transcript."""

    def __init__(self, responder: Responder, rulebook: Rulebook, clock: Clock | None = None) -> None:
        self.responder, self.settings, self.clock = responder, rulebook.settings, clock or Clock()
        self._bystander = responder if isinstance(responder, Bystander) else None
        # `forwards` says that the answers are another server's.
        self.name, self.forwards = responder.name, self._bystander is not None
        self.judge = Judge(rulebook, issues_answers=not self.forwards, file=self.name)
        self._transcript = self.judge.transcript
        self.exchanges = self._transcript.exchanges
        self.lock = RLock()
        self.finished = False
        # Checks for the end of a run that was not cut short.
        self.end_checks: list[Callable[[], None]] = [self.judge_results]
        # Checks for the end of any run, which raise a `ReplayError` for a mistake in the test's script.
        self.script_checks: list[Callable[[], None]] = []
        self.states = States()
        self._recorded = RecordedExchanges(responder.cassette)
        self._error: BaseException | None = None
        self._counted, self._cap, self._capped = 0, 0.0, False
        self._questions = FurtherQuestions()
        # For the ids of replies that belong to no exchange. No exchange has so high a number.
        self._reply_numbers = count(10**14 + 1)
        responder.start(self)

    def handle(self, request: HttpRequest) -> HttpReply:
        """The reply to a request, from any thread. An exception is kept for the verdict, as a client would hide it."""
        if "origin" in request.headers and not self.forwards:
            return answer_page(request, self._handle_or_keep_error, self.judge)
        return self._handle_or_keep_error(request)

    def _handle_or_keep_error(self, request: HttpRequest) -> HttpReply:
        try:
            result = self._handle(request)
            reply = result.wait() if isinstance(result, Relay) else result
        except Exception as error:
            shown = error if isinstance(error, CallbackError | ReplayError) else InternalError(error)
            self._error = self._error or (shown.__cause__ if isinstance(shown, CallbackError) else shown)
            reply = own_error(self.judge.mask(str(shown)))
        if isinstance(reply, HttpReply):
            return reply
        return dialect_at(request.target).encode(reply, ReplyContext(next(self._reply_numbers), self.clock.now()))

    def _handle(self, request: HttpRequest) -> HttpReply | Answer | Relay:
        dialect, route = find_route(request.method, request.target)
        to = self._decode(request, route) if isinstance(route, Target) else route
        with self.lock:
            if self._bystander:
                self._bystander.await_relays()
            if self.finished:
                return too_late(request)
            # The cloud project or account in a path is kept out of every output, like one in a header.
            owners = (("account-id", found) for found in ids_in(request.target))
            self.judge.add_credentials([*request.headers.items(), *owners])
            if not isinstance(to, Interaction):
                return self._answer_other(request, to) or not_served(request, self.judge)
            if dialect.is_text_completion(to.target, to.body) and (other := self._answer_other(request, None)):
                return other
            if to.target.endpoint == MESSAGES and not self.forwards and (over_cap := self._count_request()):
                return over_cap
            incoming = self.review(request, to)
            answer, exchange = self.answer(incoming), incoming.exchange
            if isinstance(answer, Relay):
                return answer
            asked = exchange.params.stream, exchange.envelope.platform, exchange.written
            return dialect.encode(answer, ReplyContext(exchange.number, exchange.time or 0.0, *asked))

    def _decode(self, request: HttpRequest, target: Target) -> Interaction:
        sent = request.decompressed
        body = parse_body(sent, request.oversize) if request.oversize else self._transcript.parser.parse(sent)
        envelope = Envelope.of(request.headers, complete=True)
        # Some recorders drop the `anthropic-*` headers, and their requests must still replay as they stand.
        if envelope.betas == () and self.responder.cassette and self.responder.cassette.lacks_headers:
            envelope = envelope._replace(betas=None)
        # AWS names the region before the first comma, and what follows is new in each request.
        names = (request.headers.get(name, "").partition(",")[0] for name in ("host", "x-api-key", "authorization"))
        recipient = hash((envelope.platform, request.target.partition("?")[0], *names))
        return Interaction(body, target, envelope, self.clock.now(), recipient=recipient, sender=request.sender)

    def review(self, request: HttpRequest, interaction: Interaction, turn: Turn | None = None) -> Incoming:
        """Adds a Messages request to the transcript, has it matched, and has it judged. `turn` is for `match`."""
        exchange = self._transcript.add_request(interaction)
        return Incoming(request, exchange, self.match(exchange, turn), self.judge.review(exchange))

    def match(self, exchange: Exchange, turn: Turn | None = None) -> Match | None:
        if match := self.responder.match(exchange, turn):
            self._transcript.add_match(exchange, match.recorded, match.params)
        return match

    def answer(self, incoming: Incoming) -> Answer | Relay:
        """Has the responder answer a judged request, and adds the answer to the transcript."""
        exchange = incoming.exchange
        answer = self.responder.respond(incoming) or incoming.refusal
        answer = answer or Answer({"input_tokens": exchange.estimated_tokens})
        if answer.replaces:
            self._transcript.add_repeat(self.exchanges[answer.replaces - 1])
        if isinstance(answer, Relay):
            return answer
        if answer.message:
            is_repeating = incoming.turn is not None and incoming.turn.repeats
            if not exchange.envelope.is_batch and (is_repeating or not answer.replaces):
                self._questions.add(exchange, is_repeating=is_repeating)
            keep_made_files(answer, exchange, self)
            weight = exchange.recorded.weight if exchange.recorded and not answer.fault else None
            self._transcript.add_cache_use(exchange, answer, weight)
            answer = as_served(answer, exchange, simulate=self.settings.simulate_usage)
        else:
            answer = as_counted(answer, exchange)
        self.judge.answered(exchange, answer)
        return answer

    def add_answer(self, exchange: Exchange, answer: Answer | None) -> None:
        """Takes another server's answer, or more of its stream. `None` says that no answer will come."""
        if answer is None:
            # The client did send the answer before back; that it got no further is not its fault.
            self._transcript.add_ending(exchange)
        elif exchange.answer is None:
            self.judge.answered(exchange, answer)
        else:
            self._transcript.add_late_events(exchange, answer)

    def observe(self, interaction: Interaction) -> None:
        """Judges a request that did not come through the fake, with the answer that it got, if any."""
        with self.lock:
            exchange = self.judge.observe(interaction)
            if interaction.answer is None:
                self.add_answer(exchange, None)

    def add_file(self, described: Json, gone_at: float | None = None) -> None:
        self._transcript.add_file(described, gone_at)

    def _answer_other(self, request: HttpRequest, endpoint: Endpoint | None) -> Answer | Relay | None:
        if self._bystander and (relay := self._bystander.relay(request)):
            return relay
        if (endpoint or self._recorded.holds(request)) and (refusal := refuse_headers(request, self.judge)):
            return refusal
        recorded = self._recorded.play(request)
        if recorded and not self._recorded.is_used_after(recorded):
            # Its expiry is left out, so that a cassette does not age.
            self.add_file(recorded.result)
        served = endpoint(EndpointRequest(request, self.clock.now(), self, recorded)) if endpoint else None
        return served or (recorded_answer(recorded) if recorded else None)

    def _count_request(self) -> Answer | None:
        """The refusal of a request that is over the cap."""
        self._counted += 1
        if self._counted > self._cap:
            chosen = self.settings.max_requests
            self._cap = self.responder.request_cap() + self._questions.granted if chosen is None else chosen
        if self._counted <= self._cap or self.judge.rulebook.level_of(request_cap) is None:
            return None
        message = f"the client sent more than {self._cap} requests, and seems to be in a loop that never ends"
        # A loop that retries a refused request for ever has its cause on the log already.
        if not self.judge.failures:
            self.judge.report(request_cap, Violation(message))
        self._capped = True
        return own_error(message)

    def finish(self, *, cut_short: bool = False) -> Verdict:
        """Raise the findings that only the end can show. Of a run `cut_short` by an error, little is expected."""
        with self.lock:
            if not self.finished:
                self.finished = True
                # An exception before any request may have kept the test from finishing its script.
                if self.exchanges or not cut_short:
                    self._check_script()
                self._judge_the_end(cut_short=cut_short or self._error is not None)
            return self.verdict

    def _check_script(self) -> None:
        try:
            for check in self.script_checks:
                check()
        except ReplayError as error:
            self._error = self._error or error

    def judge_results(self) -> None:
        """Reports the first result that was never awaited or serialised, unless the run has failed already."""
        if any(finding.failing for finding in self.judge.findings):
            return
        cassette = self.responder.cassette
        # A trace comes from the code with the bug, so its results excuse nothing.
        turns = cassette.turns if cassette and not cassette.envelope.unknown else []
        for words, violation, exchange in stand_ins(self.exchanges):
            is_in_cassette = any(words in compact([turn.messages, turn.results]) for turn in turns)
            if not (is_in_cassette or self.forwards):
                self.judge.report(tool_output_lost, violation, exchange)
                return
            self.judge.report(tool_output_lost, violation.as_advice("that is fine if the tool printed it"), exchange)

    def _judge_the_end(self, *, cut_short: bool) -> None:
        if self._bystander:
            self._bystander.close(cut_short=cut_short)
        try:
            for check in () if cut_short else self.end_checks:
                check()
            if not self._capped:
                self.judge.finish()
        finally:
            self.responder.finish(cut_short=cut_short or self._capped)
        if not cut_short:
            report_unsent_batch(self.judge, self._recorded)
            self.judge.require_expected()

    @property
    def verdict(self) -> Verdict:
        """The verdict as it stands, which is final once the fake is finished."""
        return Verdict(self.name, len(self.exchanges), list(self.judge.findings), self.judge.failures, self._error)
