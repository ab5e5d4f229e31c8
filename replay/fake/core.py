"""The fake itself: it routes a request, has the rules judge it and a responder answer it."""

from __future__ import annotations

from collections.abc import Callable
from threading import RLock

from ..cassette.batches import BATCHES
from ..cassette.model import Turn
from ..cassette.scripted import complete
from ..errors import CallbackError, InternalError, ReplayError
from ..protocol.clouds import CONVERSE_HELP, CONVERSE_REFUSAL, ids_in, is_converse
from ..protocol.compression import decompressed
from ..protocol.exchange import Exchange
from ..protocol.http import HttpReply, HttpRequest
from ..protocol.traffic import MESSAGES, Answer, Envelope, Interaction, Target, parse_body
from ..protocol.usage import meter
from ..protocol.values import as_dict
from ..rules.files import note_file
from ..rules.judge import Judge
from ..rules.registry import Violation
from ..rules.replaying import no_matching_turn, request_cap
from ..rules.rulebook import Rulebook
from .batches import report_unsent
from .clock import Clock
from .cors import answer_page
from .endpoint import Call, Endpoint, States
from .files import keep_made_files, without_files
from .recorded import RecordedExchanges, recorded_reply
from .responder import Incoming, Relay, Responder, own_error
from .routes import Codec, Routed, find_route
from .serving import as_served
from .verdict import Verdict

_SPARE_REQUESTS = 100


def too_late(request: HttpRequest) -> HttpReply:
    causes = "send it before the teardown, and start a worker that tests share in a module or session fixture"
    error = own_error(f"this request came after the test or run that started it had ended; {causes}")
    return find_route(request.method, request.target).codec(error, None)


def _is_text_completion(interaction: Interaction) -> bool:
    """Bedrock serves the API's legacy completions at the path of Messages."""
    keys = as_dict(interaction.body).keys()
    return interaction.target.model is not None and "prompt" in keys and "messages" not in keys


class Fake:
    def __init__(self, responder: Responder, rulebook: Rulebook, clock: Clock | None = None) -> None:
        self.responder, self.settings, self.clock = responder, rulebook.settings, clock or Clock()
        self.name, self.forwards = responder.name, responder.forwards
        self.judge = Judge(rulebook, issues_answers=not self.forwards, file=self.name)
        self.exchanges = self.judge.transcript.exchanges
        self.lock = RLock()
        self.finished = False
        # They run at the end of a run that was not cut short.
        self.end_checks: list[Callable[[], None]] = []
        self.states = States()
        self._recorded = RecordedExchanges(responder.cassette)
        self._error: BaseException | None = None
        self._counted = 0
        self._capped = False
        responder.start(self.judge, self.lock)

    def handle(self, request: HttpRequest) -> HttpReply:
        """Safe to call from many threads. What is raised in here is kept for the verdict, as a client would hide it."""
        if "origin" in request.headers and not self.forwards:
            return answer_page(request, self._handle_or_keep_error, self.judge)
        return self._handle_or_keep_error(request)

    def _handle_or_keep_error(self, request: HttpRequest) -> HttpReply:
        routed = find_route(request.method, request.target)
        try:
            reply = self._handle(request, routed)
            return reply() if callable(reply) else reply
        except CallbackError as error:
            self._error = self._error or error.__cause__
            return routed.codec(own_error(self.judge.mask(str(error))), None)
        except Exception as error:
            shown = error if isinstance(error, ReplayError) else InternalError(error)
            self._error = self._error or shown
            return routed.codec(own_error(self.judge.mask(str(shown))), None)

    def _handle(self, request: HttpRequest, routed: Routed) -> HttpReply | Relay:
        to = self._interaction_of(request, routed.to) if isinstance(routed.to, Target) else routed.to
        with self.lock:
            self.responder.prepare(to if isinstance(to, Interaction) else None)
            if self.finished:
                return too_late(request)
            # The cloud project or account in a path is kept out of every output, like one in a header.
            owners = (("account-id", found) for found in ids_in(request.target))
            self.judge.add_credentials([*request.headers.items(), *owners])
            if not isinstance(to, Interaction):
                answer = self._answer_other(request, to)
            elif _is_text_completion(to) and (self.forwards or self._recorded.unplayed(request.method, request.target)):
                answer = self._answer_other(request, None)
            else:
                return self._judge_and_answer(request, to, routed.codec)
            return routed.codec(answer, None) if isinstance(answer, Answer) else answer

    def _answer_other(self, request: HttpRequest, endpoint: Endpoint | None) -> Answer | HttpReply | Relay:
        if answer := self.responder.respond_to_other(request):
            return answer
        recorded = self._recorded.play(request)
        if recorded and not self._recorded.is_used_after(recorded):
            note_file(self.judge.transcript.issued.files, recorded)
        served = endpoint(Call(request, self.clock.now(), self, recorded)) if endpoint else None
        return served or (recorded_reply(recorded) if recorded else self._not_served(request))

    def _interaction_of(self, request: HttpRequest, target: Target) -> Interaction:
        sent, parser = decompressed(request).body, self.judge.transcript.parser
        body = parse_body(sent, request.oversize) if request.oversize else parser.parse(sent)
        envelope = Envelope.of(request.headers, complete=True)
        # AWS names the region before the first comma, and what follows is new in each request.
        names = (request.headers.get(name, "").partition(",")[0] for name in ("host", "x-api-key", "authorization"))
        recipient = hash((envelope.platform, request.target.partition("?")[0], *names))
        return Interaction(body, target, envelope, self.clock.now(), recipient=recipient)

    def _judge_and_answer(self, request: HttpRequest, interaction: Interaction, codec: Codec) -> HttpReply | Relay:
        if over_cap := self._over_cap(interaction.target.endpoint):
            return codec(over_cap, None)
        incoming = self.review(request, interaction)
        answer = self.answer(incoming)
        return answer if callable(answer) else codec(answer, incoming.exchange)

    def review(self, request: HttpRequest, interaction: Interaction, turn: Turn | None = None) -> Incoming:
        """Has the rules judge a Messages request. With `turn`, the responder does not choose one."""
        exchange = self.judge.transcript.add_request(interaction)
        incoming = Incoming(request, exchange, self.responder)
        if turn is not None:
            incoming.turn = turn
        exchange.recorded = self.responder.recorded_for(incoming)
        incoming.refusal = self.judge.review(exchange)
        return incoming

    def answer(self, incoming: Incoming) -> Answer | Relay:
        exchange = incoming.exchange
        answer = self._respond(incoming) or incoming.refusal
        if callable(answer):
            return answer
        answer = self._completed(answer or Answer({"input_tokens": exchange.estimated_tokens}), exchange)
        self.judge.answered(exchange, answer)
        self.responder.answered(incoming, answer)
        return answer

    def _respond(self, incoming: Incoming) -> Answer | Relay | None:
        exchange = incoming.exchange
        # Such a request only fills the cache. It takes a turn only if that has no content either.
        if exchange.params.data.get("max_tokens") == 0 and not (incoming.refusal or self.forwards):
            turn = incoming.turn if self.responder.cassette and self.responder.cassette.turns else None
            if turn is not None and turn.answer is not None and not turn.content:
                return self.responder.respond(incoming)
            incoming.turn = exchange.recorded = None
            return Answer(complete({"content": [], "stop_reason": "max_tokens"}, f"warm/{exchange.number}", [], ""))
        return self.responder.respond(incoming)

    def _completed(self, answer: Answer, exchange: Exchange) -> Answer:
        if not answer.message:
            return answer
        keep_made_files(answer, exchange, self.states)
        answer = without_files(answer)
        weight = exchange.recorded.weight if exchange.recorded and not answer.fault else None
        meter(self.judge.transcript.cache, exchange, answer, weight)
        answer = as_served(answer, exchange, recorded_at=answer.recorded_at, simulate=self.settings.simulate_usage)
        if exchange.envelope.is_batch:
            answer.body["usage"]["service_tier"] = "batch"
        return answer

    def _not_served(self, request: HttpRequest) -> Answer:
        if is_converse(request.target):
            self.judge.report(no_matching_turn, Violation(CONVERSE_REFUSAL, help=CONVERSE_HELP))
            return own_error(f"{CONVERSE_REFUSAL}; {CONVERSE_HELP}")
        message = f"nothing is served at {request.method} {request.target[:200]}"
        if "/v1/v1/" in request.target:
            message += "; this client adds `/v1` itself, so leave it out of the base URL"
        if is_openai := request.target.partition("?")[0].endswith("/chat/completions"):
            message += "; that is OpenAI's format, so set the client to use Anthropic's"
        # A health check or a browser is no fault of the loop.
        if is_openai or "anthropic-version" in request.headers:
            self.judge.report(no_matching_turn, Violation(message))
        return own_error(message, 404)

    def _over_cap(self, endpoint: str) -> Answer | None:
        self._counted += endpoint == MESSAGES and not self.forwards
        cap, turns = self.settings.max_requests, self.responder.cassette.turns if self.responder.cassette else []
        if cap is None and self._counted > len(turns) + _SPARE_REQUESTS:
            cap = _SPARE_REQUESTS + sum(1 + sum(fault.times for fault in turn.faults) for turn in turns)
            cap += self.responder.spare_requests
        if cap is None or self._counted <= cap or self.judge.rulebook.level_of(request_cap) is None:
            return None
        message = f"the client sent more than {cap} requests, and seems to be in a loop that never ends"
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
                self.responder.close()
                self._judge_the_end(cut_short=cut_short or self._error is not None)
            return self.verdict

    def _judge_the_end(self, *, cut_short: bool) -> None:
        for check in () if cut_short else self.end_checks:
            check()
        if not self._capped:
            self.responder.finish(cut_short=cut_short)
        if not cut_short:
            self._report_unsent_batch()
            self.judge.require_expected()

    def _report_unsent_batch(self) -> None:
        if not self.judge.failures and any(other.result for other in self._recorded.unplayed("POST", BATCHES)):
            report_unsent(self, "a batch that the cassette holds", is_all=not self.exchanges)

    @property
    def verdict(self) -> Verdict:
        """As it stands, which is final once the fake is finished."""
        return Verdict(self.name, len(self.exchanges), list(self.judge.findings), self.judge.failures, self._error)
