"""A pass-through proxy that judges what it carries. Rules never block a request: the upstream decides."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from threading import Condition

import httpx2

from ..cassette.batches import BATCHES
from ..cassette.build import cassette_from
from ..cassette.model import Cassette
from ..cassette.other import OtherExchange, api_path, side_of
from ..cassette.scrubbing import scrubbed
from ..fake.access import answer_token
from ..fake.batches import with_own_results_url
from ..fake.clock import Clock
from ..fake.responder import Bystander, Host, Incoming, Relay, own_error
from ..protocol.answers import read_answer
from ..protocol.dialects import DIALECTS, target_of
from ..protocol.exchange import Exchange
from ..protocol.http import Chunks, HttpReply, HttpRequest
from ..protocol.traffic import Answer, Envelope
from ..protocol.values import MAX_BODY_BYTES, to_json
from .upstream_client import StreamRelay, Upstream, passed_through, reply_headers

# How long an answer that is still coming may hold up the end of the run, or the request that follows it.
GRACE_SECONDS = 5.0

_UNREACHABLE = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_DROPPED = (httpx2.RemoteProtocolError, httpx2.ReadError, httpx2.WriteError)
_KEY_REFUSED = (401, 402, 403)
_SIGNATURE_HELP = "; to sign again for the upstream, the recorder needs the client's keys in the `AWS_*` variables"


def _is_for_api(request: HttpRequest) -> bool:
    # A token exchange is all credentials, and a fake answers it without a recording.
    is_call = request.method not in ("HEAD", "OPTIONS") and answer_token(request) is None
    return is_call and (api_path(request.target).startswith("/v1/") or target_of(request.target) is not None)


class Recorder(Bystander):
    def __init__(self, name: str, upstream_url: str | None) -> None:
        super().__init__(name)
        self.upstream = Upstream(upstream_url)
        # What went wrong between here and the upstream, and makes the recording unfit to replay.
        self.problems: list[str] = []
        self._others: list[OtherExchange] = []
        # Requests that are not for the API, which no cassette holds.
        self.unrecorded: list[str] = []
        # Called under the lock when a request comes, and with its answer before the client has the end of that.
        self.on_traffic: Callable[[Exchange | OtherExchange | None], None] = lambda _: None
        self._in_flight: dict[Exchange, StreamRelay | None] = {}
        # The requests whose answer the client did not wait for. On replay the first answer is in time.
        self._unseen: set[Exchange] = set()
        self._finished = False

    def start(self, fake: Host) -> None:
        super().start(fake)
        self._fake, self.lock, self._answer_came = fake, fake.lock, Condition(fake.lock)

    def await_relays(self) -> None:
        self._answer_came.wait_for(self._no_stream_is_ending, GRACE_SECONDS)

    def relay(self, request: HttpRequest) -> Relay:
        if not _is_for_api(request):
            self.unrecorded.append(self.judge.mask(f"{request.method} {request.target.partition('?')[0][:100]}"))
        self.on_traffic(None)
        return Relay(partial(self._reply_or_error, request, None))

    def respond(self, incoming: Incoming) -> Relay:
        self._in_flight[incoming.exchange] = None
        if timed_out := incoming.exchange.timed_out_attempt:
            self._unseen.add(timed_out)
            self._in_flight.pop(timed_out, None)
        self.on_traffic(incoming.exchange)
        wait = partial(self._reply_or_error, incoming.http, incoming.exchange)
        return Relay(wait, replaces=timed_out.number if timed_out else None)

    def _reply_or_error(self, request: HttpRequest, exchange: Exchange | None) -> HttpReply | Answer:
        if not request.target.startswith("/"):
            return self._fail(exchange, "a request named a host; the recorder is a base URL, not an HTTP proxy", 400)
        if request.oversize:
            return self._fail(
                exchange, f"a request of more than {MAX_BODY_BYTES // 1024**2} MB cannot be passed on", 413
            )
        if self.upstream.is_wrong_for(request):
            problem = f"a request was not meant for {self.upstream.url.host}; name its own endpoint as the upstream"
            return self._fail(exchange, problem, 400)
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
        # A gateway may stream in another dialect than the one that it was asked in.
        dialects = (exchange.dialect, *DIALECTS.values()) if exchange and status == 200 else ()
        if streaming := next((d for d in dialects if headers.get("content-type", "").startswith(d.stream_type)), None):
            relay = StreamRelay(response, partial(self._deliver, exchange), streaming)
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
        """Passes on another endpoint's stream. If the client hangs up, what it got until then is kept."""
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
            side_of(request.target, request.headers, request.decompressed),
            {"status": response.status_code, **side_of(request.target, response.headers, body)},
            Envelope.of(request.headers, complete=True),
            Clock().now(),
        )
        with self.lock:
            other.after = len(self.judge.transcript.exchanges)
            if not self._finished:
                self._others.append(other)
                self._fake.add_file(other.result)
                self.on_traffic(other)
        return other

    def _deliver(self, exchange: Exchange | None, answer: Answer | None) -> None:
        """Give the fake an answer. `None` is one that could not be read."""
        with self.lock:
            if exchange is None:
                return
            if exchange not in self._in_flight:
                # Events may follow `message_stop`.
                if exchange.answer is not None and answer is not None and not self._finished:
                    self._fake.add_answer(exchange, answer)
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
                self._fake.add_answer(exchange, answer)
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
                self._fake.add_answer(exchange, None)
        return replace(own_error(problem, status), headers={"x-should-retry": "false"})

    def close(self, *, cut_short: bool) -> None:
        if not cut_short:
            self._answer_came.wait_for(lambda: not self._in_flight, GRACE_SECONDS)
        for exchange, relay in list(self._in_flight.items()):
            if relay is not None:
                self._deliver(exchange, relay.answer_so_far())
        self._in_flight.clear()
        self._finished = True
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
