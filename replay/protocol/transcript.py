"""All the traffic of one run, with each request placed in its conversation, its retries known, and threads rebuilt."""

from __future__ import annotations

import operator
from collections import defaultdict
from typing import Any

import orjson

from .blocks import calling_code_id, container_id
from .dialects import dialect_of
from .exchange import DELETED, Exchange, IssuedFile, IssuedResponses, Recorded
from .history import BodyParser, Histories
from .http import Via
from .models import MODELS, Catalogue
from .params import Params
from .traffic import MESSAGES, Answer, Interaction, Unreadable
from .usage import PromptCache, meter
from .values import Json, TooDeep, as_dict, as_list, as_text, to_json

# The server's thread for the old connection may notice its end only after the retry has come on a new one.
_SECONDS_TO_NOTICE_HANG_UP = 0.25
# Workers that start together send their requests closer than this, and no timeout is shorter.
_SHORTEST_TIMEOUT = 0.04
_STORED_ON_THREAD = ("system", "tools")


def identity_of(exchange: Exchange) -> tuple[object, ...]:
    """What equal requests share. A retry may have other cache markers or limits, and may stream."""
    params = exchange.params
    return exchange.endpoint, exchange.prefix.digest, params.model_id, params.tools_end[0], params.system_end[0]


def _has_failed(attempt: Exchange) -> bool:
    return attempt.answer is not None and attempt.answer.status != 200


def _is_outstanding(attempt: Exchange) -> bool:
    return attempt.answer is None or _has_failed(attempt) or attempt.answer.was_missed


def _was_given_up(attempt: Exchange, later: Exchange) -> bool:
    """Whether the client has stopped waiting for a late answer. If it has not, `later` is another worker's request."""
    answer = attempt.answer
    if answer is None or answer.delivery is None or not answer.was_missed:
        return False
    if later.envelope.is_retry or answer.delivery.hung_up.is_set():
        return True
    if attempt.sender.via is Via.THREAD:
        return (later.time or 0.0) - (attempt.time or 0.0) >= _SHORTEST_TIMEOUT
    return attempt.sender.via is Via.SOCKET and answer.delivery.hung_up.wait(_SECONDS_TO_NOTICE_HANG_UP)


class Attempts:
    """The one record of retries: the equal requests of a run. Each is taken to be retried at most once."""

    def __init__(self) -> None:
        self.all: list[Exchange] = []
        # The attempts that may still be retried. There are few, however often a request is made.
        self._outstanding: list[Exchange] = []

    def add(self, exchange: Exchange) -> Exchange | None:
        """Adds a request, and gives the attempt that it repeats because that one timed out."""
        latest = self._outstanding[-1:]
        self._outstanding = list(filter(_is_outstanding, self._outstanding))
        retried = next((each for each in self._outstanding if _was_given_up(each, exchange)), None)
        if retried is None and exchange.envelope.is_retry:
            # The SDK says that it retries, but not what. An upstream's answer may have come just too late for it.
            candidates = [*filter(_has_failed, self._outstanding), *self._outstanding, *latest]
            retried = next((each for each in candidates if each.sent_as == exchange.sent_as), None)
        self._outstanding = [*(each for each in self._outstanding if each is not retried), exchange]
        self.all.append(exchange)
        return None if retried is None or _has_failed(retried) or retried.followed else retried


def _history_context(exchange: Exchange) -> tuple[object, ...]:
    """What, beside the messages themselves, decides whether the rules pass them."""
    return exchange.dialect, exchange.params.model_id, exchange.envelope.version, exchange.envelope.betas


def _params_key(exchange: Exchange) -> tuple[object, ...]:
    # The rules on tools run again when a message defines one.
    tools = exchange.prefix.last_tool_change
    return exchange.params, exchange.envelope, exchange.endpoint, exchange.sent_keys, exchange.is_partial, tools


class Transcript:
    """The one writer of exchanges and of what was issued. The `add_` methods are for a `Fake` and its `Judge`."""

    def __init__(self, *, complete: bool = False, models: Catalogue = MODELS) -> None:
        self.models = models
        self.exchanges: list[Exchange] = []
        self.histories = Histories()
        self.parser = BodyParser(self.histories)
        self.issued = IssuedResponses(complete=complete)
        self.cache = PromptCache()
        self._params: dict[bytes, Params] = {}
        # Each message of a dialect that translates: as it was written, and in the API's form.
        self._translations: dict[tuple[str, bytes], tuple[Any, Any]] = {}
        self._no_params = self.params_for({})
        self._latest_params: tuple[Json, Params] = {}, self._no_params
        self._attempts: dict[tuple[object, ...], Attempts] = defaultdict(Attempts)
        # What passed the rules passes again, which is why a request costs little more than its new messages.
        self._cleared: set[tuple[object, ...]] = set()

    def params_for(self, fields: Json) -> Params:
        encoded = to_json(fields)
        if encoded not in self._params:
            self._params[encoded] = Params(fields, self.models)
        return self._params[encoded]

    def _sent_params(self, fields: Json) -> Params:
        """The `Params` of a request. `BodyParser` reuses the values of the one before, which need no encoding."""
        known, params = self._latest_params
        if list(known) != list(fields) or not all(map(operator.is_, known.values(), fields.values())):
            self._latest_params = _, params = fields, self.params_for(fields)
        return params

    def add_request(self, interaction: Interaction) -> Exchange:
        target, dialect = interaction.target, dialect_of(interaction.target, interaction.body)
        body = dialect.unwrapped(target, interaction.body)
        envelope = dialect.envelope(as_dict(body), interaction.envelope)
        exchange = Exchange(
            len(self.exchanges) + 1,
            dialect,
            target.endpoint,
            envelope,
            self._no_params,
            self.histories.empty,
            self.issued,
        )
        exchange.time, exchange.sender = interaction.time, interaction.sender
        self.exchanges.append(exchange)
        if isinstance(body, Unreadable):
            exchange.unreadable = body
        elif not isinstance(body, dict):
            exchange.unreadable = Unreadable("syntax", "the body must be an object")
        else:
            try:
                self._read(exchange, dialect.fields(target, self._translated(exchange, body)))
            except (TooDeep, orjson.JSONEncodeError):
                exchange.unreadable = Unreadable("depth")
        context = _history_context(exchange)
        exchange.fresh_start = next((p.length for p in exchange.prefix.backwards() if (p, context) in self._cleared), 0)
        exchange.fresh_params = _params_key(exchange) not in self._cleared
        exchange.sent_as = interaction.recipient, exchange.prefix, exchange.params, exchange.envelope.betas
        attempts = self._attempts[identity_of(exchange)]
        exchange.attempts, exchange.timed_out_attempt = attempts.all, attempts.add(exchange)
        if interaction.answer is not None and not interaction.is_scripted:
            answer, model_id = interaction.answer, exchange.params.model_id
            exchange.recorded = Recorded(answer, model_id, exchange.weight)
            if interaction.is_stale:
                exchange.recorded = Recorded(answer, as_text(answer.message.get("model")) or model_id, None, False)
        return exchange

    def _translated(self, exchange: Exchange, body: Json) -> Json:
        """The body with its messages in the API's form. A loop repeats them, so each is translated and kept once."""
        dialect, pairs = exchange.dialect, []
        if not dialect.translates:
            return body
        for message in as_list(body.get("messages")):
            # A copy, as orjson's result keeps its whole buffer.
            key = dialect.name, bytes(memoryview(to_json(message)))
            if key not in self._translations:
                self._translations[key] = message, dialect.message(message)
            pairs.append(self._translations[key])
        exchange.written = body | {"messages": [written for written, _ in pairs]}
        return body | {"messages": [translated for _, translated in pairs]} if pairs else body

    def _read(self, exchange: Exchange, fields: Json) -> None:
        exchange.sent_keys = tuple(fields)
        exchange.thread = as_dict(fields.pop("thread", None))
        # `messages` of a wrong type stays among the fields, where the shape rules find it.
        messages = fields.pop("messages") if isinstance(fields.get("messages"), list) else []
        parent = self._thread_parent(exchange)
        if parent is not None:
            stored = parent.params.data
            fields = {key: stored[key] for key in _STORED_ON_THREAD if key in stored} | fields
            echo = {"role": "assistant", "content": parent.content}
            exchange.prefix = self.histories.extend(parent.prefix, [echo, *as_list(messages)])
        else:
            exchange.prefix = self.histories.of(messages)
        exchange.params = self._sent_params(fields)
        exchange.thread_parent = parent
        exchange.echoed = parent or self.issued.echoed_by(exchange.prefix)
        if exchange.echoed is not None:
            exchange.opener = exchange.echoed.opener

    def _thread_parent(self, exchange: Exchange) -> Exchange | None:
        if not exchange.continues_thread:
            return None
        parent = self.issued.by_message_id.get(as_text(exchange.thread.get("previous_message_id")))
        return parent if parent is not None and parent.thread else None

    def add_match(self, exchange: Exchange, recorded: Recorded | None, turn_params: Params | None) -> None:
        """Notes what a cassette knows of the request."""
        exchange.recorded, exchange.turn_params = recorded, turn_params

    def add_pass(self, exchange: Exchange) -> None:
        """Notes that no rule refused the request, so that its messages and fields need not be judged again."""
        if exchange.endpoint == MESSAGES and not exchange.is_partial:
            context = _history_context(exchange)
            self._cleared.add(_params_key(exchange))
            self._cleared.update((prefix, context) for prefix in exchange.prefix.tail(exchange.fresh_start))

    def add_ending(self, exchange: Exchange) -> None:
        """Notes that the request is answered or refused for good. After any other outcome a retry may follow."""
        if exchange.echoed is not None:
            self.issued.followed.add(exchange.echoed)

    def add_repeat(self, earlier: Exchange) -> None:
        """Notes that the client sent a request again, and so will never send its first answer back."""
        self.issued.followed.add(earlier)

    def add_file(self, described: Json, gone_at: float | None = None) -> None:
        """Learn of a file, or of its deletion, from a response of the Files API. Any other response says nothing."""
        if described.get("type") == "file":
            self.issued.files[as_text(described.get("id"))] = IssuedFile(as_text(described.get("mime_type")), gone_at)
        elif described.get("type") == "file_deleted":
            self.issued.files[as_text(described.get("id"))] = DELETED

    def add_cache_use(self, exchange: Exchange, answer: Answer, recorded_weight: float | None = None) -> None:
        exchange.cache_use = meter(self.cache, exchange, answer, recorded_weight)

    def add_late_events(self, exchange: Exchange, answer: Answer) -> None:
        """Adds the events that followed `message_stop` to an answer that was added at that event."""
        if exchange.answer is not None:
            exchange.answer.stream = answer.stream

    def add_answer(self, exchange: Exchange, answer: Answer) -> None:
        exchange.answer, exchange.overlaps = answer, len(self.exchanges) - exchange.number
        # A pause that was sent back is not abandoned, even if the client then gives up at an error.
        resumes = exchange.echoed is not None and exchange.echoed.stop_reason == "pause_turn"
        if answer.message or answer.is_own or resumes:
            self.add_ending(exchange)
        if not answer.message:
            return
        self.issued.add(exchange)
        self.histories.programmatic_call_ids.update(as_text(b.get("id")) for b in answer.content if calling_code_id(b))
        if container := container_id(answer.message.get("container")):
            self.issued.containers[container] = exchange.time
