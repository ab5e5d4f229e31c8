"""A pass-through proxy that judges what it carries. Rules never block a request: the upstream decides."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from threading import Condition, RLock

import httpx2

from ..cassette.batches import BATCHES
from ..cassette.build import cassette_from
from ..cassette.model import Cassette
from ..cassette.other import OtherExchange, api_path, side_of
from ..cassette.scrubbing import scrubbed
from ..fake.batches import with_own_results_url
from ..fake.clock import Clock
from ..fake.codecs import codec_for
from ..fake.responder import Incoming, Relay, Responder, own_error
from ..protocol import event_stream
from ..protocol.answers import read_answer
from ..protocol.clouds import CONVERSE_HELP, CONVERSE_REFUSAL, is_converse
from ..protocol.compression import decompressed
from ..protocol.exchange import Exchange
from ..protocol.http import Chunks, HttpReply, HttpRequest
from ..protocol.traffic import Answer, Envelope, Interaction, target_of
from ..protocol.values import to_json
from ..rules.files import note_file
from ..rules.judge import Judge
from .stream_relay import StreamRelay, passed_through
from .upstream_client import Upstream, reply_headers

# How long an answer that is still coming may hold up the end of the run, or the request that follows it.
GRACE_SECONDS = 5.0

_UNREACHABLE = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_DROPPED = (httpx2.RemoteProtocolError, httpx2.ReadError, httpx2.WriteError)
_KEY_REFUSED = (401, 402, 403)
_STREAM_TYPES = ("text/event-stream", event_stream.CONTENT_TYPE)
_SIGNATURE_HELP = "; to sign again for the upstream, the recorder needs the client's keys in the `AWS_*` variables"


def _is_for_api(request: HttpRequest) -> bool:
    is_call = request.method not in ("HEAD", "OPTIONS")
    return is_call and (api_path(request.target).startswith("/v1/") or target_of(request.target) is not None)


class Recorder(Responder):
    forwards = True

    def __init__(self, name: str, upstream_url: str | None) -> None:
        self.name = name
        self.upstream = Upstream(upstream_url)
        # What went wrong between here and the upstream, and makes the recording unfit to replay.
        self.problems: list[str] = []
        self._others: list[OtherExchange] = []
        # Requests that are not for the API, which no cassette holds.
        self.unrecorded: list[str] = []
        # Called under the lock when a request comes, and with its answer before the client has the end of that.
        self.on_traffic: Callable[[Exchange | OtherExchange | None], None] = lambda _: None
        self._in_flight: dict[Exchange, StreamRelay | None] = {}
        # Equal requests that have not been retried, and those whose answer the client did not wait for.
        self._attempts: dict[tuple[object, ...], list[Exchange]] = defaultdict(list)
        self._unseen: set[Exchange] = set()
        self._finished = False

    def start(self, judge: Judge, lock: RLock) -> None:
        super().start(judge, lock)
        self._answer_came = Condition(lock)

    def prepare(self, interaction: Interaction | None) -> None:
        self._answer_came.wait_for(self._no_stream_is_ending, GRACE_SECONDS)

    def respond_to_other(self, request: HttpRequest) -> Relay:
        if not _is_for_api(request):
            self.unrecorded.append(self.judge.mask(f"{request.method} {request.target.partition('?')[0][:100]}"))
        self.on_traffic(None)
        return partial(self._relay, request, None)

    def respond(self, incoming: Incoming) -> Relay:
        self._in_flight[incoming.exchange] = None
        self._note_attempt(incoming.exchange)
        self.on_traffic(incoming.exchange)
        return partial(self._relay, incoming.http, incoming.exchange)

    def _relay(self, request: HttpRequest, exchange: Exchange | None) -> HttpReply:
        reply = self._reply_or_error(request, exchange)
        return codec_for(request.target)(reply, None) if isinstance(reply, Answer) else reply

    def _reply_or_error(self, request: HttpRequest, exchange: Exchange | None) -> HttpReply | Answer:
        if not request.target.startswith("/"):
            return self._fail(exchange, "a request named a host; the recorder is a base URL, not an HTTP proxy", 400)
        if request.oversize:
            return self._fail(exchange, "a request of more than 32 MB cannot be passed on", 413)
        if self.upstream.is_wrong_for(request):
            problem = f"a request was not meant for {self.upstream.url.host}; name its own endpoint as the upstream"
            return self._fail(exchange, problem, 400)
        if is_converse(request.target):
            return self._fail(exchange, f"{CONVERSE_REFUSAL}; {CONVERSE_HELP}", 400)
        try:
            return self._forward(request, exchange)
        except _UNREACHABLE as error:
            return self._fail(exchange, f"cannot reach the upstream {self.upstream.url}: {error}")
        except _DROPPED:
            self._deliver(exchange, Answer(None, 0))
            return HttpReply(0, {})
        except (httpx2.RequestError, httpx2.InvalidURL, UnicodeError) as error:
            return self._fail(exchange, f"a request to the upstream {self.upstream.url} failed: {error!r}")

    def _no_stream_is_ending(self) -> bool:
        return not any(relay and relay.is_ending for relay in self._in_flight.values())

    def _note_attempt(self, exchange: Exchange) -> None:
        """A retry of a request that did not fail means a timeout. On replay the first answer is in time."""
        attempts = self._attempts[exchange.endpoint, exchange.prefix, exchange.params]
        if exchange.envelope.is_retry and attempts:
            failed = [attempt for attempt in attempts if attempt.answer and attempt.answer.status != 200]
            retried = (failed or [attempt for attempt in attempts if attempt in self._in_flight] or attempts[-1:])[0]
            attempts.remove(retried)
            if not failed and not retried.followed:
                self.judge.transcript.add_repeat(retried)
                self._unseen.add(retried)
                self._in_flight.pop(retried, None)
        attempts.append(exchange)

    def _forward(self, request: HttpRequest, exchange: Exchange | None) -> HttpReply | Answer:
        response = self.upstream.send(request)
        status, headers = response.status_code, reply_headers(response)
        with self.lock:
            self.judge.add_credentials(response.headers.multi_items())
        if response.is_redirect and "location" in response.headers:
            response.close()
            place = response.headers["location"].partition("?")[0][:200]
            return self._fail(exchange, f"the upstream redirects to {place}, and credentials follow no redirect")
        if exchange is None and _is_for_api(request):
            return HttpReply(status, headers, self._other_body(request, response))
        if exchange is None and status == 200 and request.method != "HEAD":
            return HttpReply(status, headers, passed_through(response))
        if exchange is not None and status == 200 and headers.get("content-type", "").startswith(_STREAM_TYPES):
            relay = StreamRelay(response, partial(self._deliver, exchange))
            with self.lock:
                if exchange in self._in_flight:
                    self._in_flight[exchange] = relay
            relay.start()
            return HttpReply(status, headers, relay.chunks())
        with closing(response):
            body = response.read()
        self._deliver(exchange, read_answer(status, headers, body))
        return HttpReply(status, headers, body)

    def _other_body(self, request: HttpRequest, response: httpx2.Response) -> bytes | Chunks:
        if "event" in response.headers.get("content-type", ""):
            return self._other_stream(request, response)
        with closing(response):
            body = response.read()
        result = self._keep_other(request, response, body).result
        return to_json(with_own_results_url(result, request)) if result and BATCHES in request.target else body

    def _other_stream(self, request: HttpRequest, response: httpx2.Response) -> Chunks:
        """A client may hang up on a stream that never ends, and what it got is then kept."""
        received = bytearray()
        try:
            for chunk in passed_through(response):
                received += chunk
                yield chunk
        finally:
            self._keep_other(request, response, bytes(received))

    def _keep_other(self, request: HttpRequest, response: httpx2.Response, body: bytes) -> OtherExchange:
        other = OtherExchange(
            request.method,
            api_path(request.target),
            side_of(request.target, request.headers, decompressed(request).body),
            {"status": response.status_code, **side_of(request.target, response.headers, body)},
            Envelope.of(request.headers, complete=True),
            Clock().now(),
        )
        with self.lock:
            other.after = len(self.judge.transcript.exchanges)
            if not self._finished:
                self._others.append(other)
                note_file(self.judge.transcript.issued.files, other)
                self.on_traffic(other)
        return other

    def _deliver(self, exchange: Exchange | None, answer: Answer | None) -> None:
        """Give the judge an answer. `None` is one that could not be read."""
        with self.lock:
            if exchange is None:
                return
            if exchange not in self._in_flight:
                # Events may follow `message_stop`.
                if exchange.answer is not None and answer is not None and not self._finished:
                    exchange.answer.stream = answer.stream
                return
            del self._in_flight[exchange]
            self._answer_came.notify_all()
            if answer is None:
                self._note_problem(f"the upstream's answer to request {exchange.number} is not the Messages API's")
                return
            if answer.status in _KEY_REFUSED:
                problem = f"the upstream refused the client's key or account, with status {answer.status}"
                self._note_problem(problem + (_SIGNATURE_HELP if "signature" in str(answer.body).lower() else ""))
            elif answer.status == 200 and exchange.unreadable:
                self._note_problem(f"the upstream answered request {exchange.number}, whose body cannot be stored")
            try:
                self.judge.answered(exchange, answer)
            finally:
                self.on_traffic(exchange)

    def _note_problem(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)

    def _fail(self, exchange: Exchange | None, problem: str, status: int = 502) -> Answer:
        with self.lock:
            problem = self.judge.mask(problem)
            if exchange is None or exchange in self._in_flight:
                self._note_problem(problem)
            if exchange is not None:
                self._in_flight.pop(exchange, None)
                self._answer_came.notify_all()
                # The client did send the answer back; that it got no further is not its fault.
                self.judge.transcript.add_ending(exchange)
        return replace(own_error(problem, status), headers={"x-should-retry": "false"})

    def finish(self, *, cut_short: bool) -> None:
        if not cut_short:
            self._answer_came.wait_for(lambda: not self._in_flight, GRACE_SECONDS)
        for exchange, relay in list(self._in_flight.items()):
            if relay is not None:
                self._deliver(exchange, relay.answer_so_far())
        self._in_flight.clear()
        self._finished = True
        super().finish(cut_short=cut_short)
        self.upstream.close()

    def recording(self) -> Cassette:
        """The traffic so far, without its secrets."""
        with self.lock:
            seen = (exchange for exchange in self.judge.transcript.exchanges if exchange not in self._unseen)
            cassette = cassette_from(seen, self.name, self._others)
            if cassette.recorded_at is not None:
                cassette.recorded_at //= 1
            return self.without_secrets(cassette)

    def without_secrets(self, cassette: Cassette) -> Cassette:
        with self.lock:
            return scrubbed(cassette, self.judge.rulebook.settings.scrub, self.judge.credentials)
