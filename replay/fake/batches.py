"""The Message Batches API. Each entry is judged and answered as a Messages request is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from ..cassette.batches import BATCHES, recorded_entries, recorded_results, turn_of
from ..cassette.model import Turn
from ..cassette.other import JSON_LINES, OtherExchange, body_of
from ..cassette.scripted import scripted_id
from ..protocol.clouds import API_HOST
from ..protocol.http import HttpRequest
from ..protocol.partners import partners
from ..protocol.times import timestamp
from ..protocol.traffic import Answer, Envelope, Interaction, parse_body
from ..protocol.values import Json, as_dict, as_list, as_text
from ..rules.batches import batch_invalid, batch_violation
from ..rules.finding import Level
from ..rules.judge import Judge
from ..rules.registry import Violation
from ..rules.replaying import turns_unplayed
from .endpoint import TOO_LARGE, EndpointHost, EndpointRequest, RecordedExchanges, page_of
from .responder import Incoming

# A client that polls once and then asks for the results must fail, as it would against the API.
_POLLS_TO_END = 3
# Small batches in real recordings took about this long.
_SECONDS_TO_END = 120
_SECONDS_TO_EXPIRE = 86400
_SECONDS_TO_ARCHIVE = 29 * 86400
_OUTCOMES = ("succeeded", "errored", "canceled", "expired")
_UNSENT_HELP = "if your code should still send that, restore it; if not, record the cassette again"
_CANCELED: Json = {"type": "canceled"}


class _RecordedEntry(NamedTuple):
    custom_id: str
    interaction: Interaction
    # Empty if it was never fetched.
    result: Json
    # Where it stands among the results.
    position: int

    @property
    def turn(self) -> Turn | None:
        return None if self.interaction.answer is None else turn_of(self.interaction)


@dataclass
class _Entry:
    custom_id: str
    incoming: Incoming
    position: int
    result: Json | None = None
    seconds: float = 0.0

    def settle(self, fake: EndpointHost) -> None:
        if self.result is None:
            # A test that reads the results may have scripted the reply since the batch was made.
            match = self.incoming.match or (None if self.incoming.refusal else fake.match(self.incoming.exchange))
            answer = fake.answer(self.incoming._replace(match=match))
            assert isinstance(answer, Answer)
            self.result, self.seconds = _result_of(answer), answer.delay if answer.status else 0.0


def _result_of(answer: Answer) -> Json:
    if answer.delay >= _SECONDS_TO_EXPIRE:
        return {"type": "expired"}
    if answer.message and not answer.was_interrupted:
        return {"type": "succeeded", "message": answer.message}
    # No connection to the client can break, so whatever else went wrong is the server's error.
    error = answer.body if "error" in as_dict(answer.body) else Answer.error(500, "Internal server error").body
    return {"type": "errored", "error": {"request_id": None} | error}


@dataclass
class _Batch:
    # The batch as the client saw it last.
    shown: Json
    entries: list[_Entry]
    created_at: float
    polls_left: int = _POLLS_TO_END
    is_deleted: bool = False
    # The latest recorded exchange that was shown.
    followed: OtherExchange | None = None

    @property
    def has_ended(self) -> bool:
        return self.shown.get("processing_status") == "ended"

    def is_due(self, now: float) -> bool:
        longest = max(_SECONDS_TO_END, *(entry.seconds for entry in self.entries))
        return self.polls_left <= 0 or now >= self.created_at + min(longest, _SECONDS_TO_EXPIRE)

    def settle(self, fake: EndpointHost) -> None:
        for entry in self.entries:
            if self.shown.get("cancel_initiated_at") and not (self.followed and entry.result):
                entry.result = _CANCELED
            entry.settle(fake)

    def counts(self) -> Json:
        counted = Counter(as_dict(entry.result).get("type") for entry in self.entries)
        return {"processing": 0} | {outcome: counted[outcome] for outcome in _OUTCOMES}

    def catch_up(self, request: EndpointRequest) -> None:
        if not self.has_ended and self.is_due(request.now):
            self.settle(request.fake)
            ended = {"processing_status": "ended", "ended_at": timestamp(request.now), "request_counts": self.counts()}
            self.shown = self.shown | ended
        if request.now >= self.created_at + _SECONDS_TO_ARCHIVE:
            self.shown = self.shown | {"archived_at": timestamp(self.created_at + _SECONDS_TO_ARCHIVE)}

    def follow(self, recorded: OtherExchange | None) -> bool:
        """Takes on the state that was recorded. Once the recording has run out, the batch goes on by itself."""
        if recorded is None or recorded is self.followed:
            return False
        self.followed, self.shown = recorded, self.shown | recorded.result
        if self.has_ended and all(entry.result for entry in self.entries):
            self.shown = self.shown | {"request_counts": self.counts()}
        return True


class Batches(dict[str, _Batch]):
    """The batches by id, oldest first. A deleted one stays, since a client may go on from it in a list."""


def with_own_results_url(body: Json, request: HttpRequest) -> Json:
    """A batch, or a page of them, with a `results_url` that does not lead the client past the fake."""
    if "data" in body:
        return body | {"data": [with_own_results_url(as_dict(batch), request) for batch in as_list(body["data"])]}
    if body.get("processing_status") != "ended":
        return body
    host = request.headers.get("host", "")
    scheme = request.headers.get("x-forwarded-proto") or ("https" if host == API_HOST else "http")
    prefix = request.headers.get("x-forwarded-prefix", "") + request.target.partition(BATCHES)[0]
    return body | {"results_url": f"{scheme}://{host}{prefix}{BATCHES}/{body.get('id')}/results"}


def _recorded_entries(request: EndpointRequest) -> Iterator[_RecordedEntry]:
    if request.recorded and (cassette := request.fake.responder.cassette):
        results = recorded_results(as_text(request.recorded.result.get("id")), cassette.others)
        positions = {custom_id: position for position, custom_id in enumerate(results)}
        for custom_id, interaction in recorded_entries(request.recorded, cassette.others):
            yield _RecordedEntry(custom_id, interaction, results.get(custom_id, {}), positions.get(custom_id, 0))


def _paired(sent: list[Json], recorded: list[_RecordedEntry]) -> dict[int, _RecordedEntry]:
    """The recorded entries, by the index of the one that was sent. Ids may be new in every run, and prompts too."""
    old = {index: (entry.custom_id, as_dict(entry.interaction.body)) for index, entry in enumerate(recorded)}
    new = {index: (each["custom_id"], as_dict(each["params"])) for index, each in enumerate(sent)}

    def prompt(entry: tuple[str, Json]) -> str:
        return str(entry[1].get("messages"))

    pairs = partners(old, new, lambda entry: (entry[0], prompt(entry)), prompt, itemgetter(0), lambda _: "any")
    return {index: recorded[partner] for index, partner in pairs.items()}


def _report_unsent(judge: Judge, what: str, *, is_all: bool) -> None:
    # As for a recorded conversation that the test never opened, which is advice if another was played.
    level = Level.ADVICE if judge.rulebook.settings.match == "loose" and not is_all else None
    judge.report(turns_unplayed, Violation(f"the client never sent {what}", level=level, help=_UNSENT_HELP))


def report_unsent_batch(judge: Judge, recorded: RecordedExchanges) -> None:
    if not judge.failures and any(other.result for other in recorded.unplayed("POST", BATCHES)):
        _report_unsent(judge, "a batch that the cassette holds", is_all=not judge.transcript.exchanges)


def _entries(request: EndpointRequest, sent: list[Json]) -> Iterator[_Entry]:
    envelope = Envelope.of(request.http.headers, complete=True)._replace(is_batch=True)
    all_recorded = list(_recorded_entries(request))
    pairs = _paired(sent, all_recorded)
    if unsent := len(all_recorded) - len(pairs):
        _report_unsent(
            request.fake.judge, f"{unsent} of the {len(all_recorded)} entries of a recorded batch", is_all=False
        )
    for index, each in enumerate(sent):
        recorded = pairs.get(index)
        interaction = Interaction(each["params"], envelope=envelope, time=request.now)
        incoming = request.fake.review(request.http, interaction, recorded.turn if recorded else None)
        # The API promises no order. With the first result last, none stands where its request stood.
        entry = _Entry(each["custom_id"], incoming, recorded.position if recorded else (index - 1) % len(sent))
        if recorded and recorded.interaction.answer is None and not incoming.refusal:
            entry.result = recorded.result or None
        # A test that never reads the results needs no replies.
        elif incoming.refusal or incoming.match:
            entry.settle(request.fake)
        yield entry


def create(request: EndpointRequest) -> Answer | None:
    if request.http.oversize:
        return TOO_LARGE
    body = parse_body(request.http.decompressed)
    if violation := batch_violation(body):
        return request.refuse(batch_invalid, violation)
    if request.recorded and not request.recorded.result:
        return None
    batches, entries = request.fake.states[Batches], list(_entries(request, body["requests"]))
    shown = {
        "id": scripted_id("msgbatch_01", str(len(batches))),
        "type": "message_batch",
        "processing_status": "in_progress",
        "request_counts": {"processing": len(entries)} | dict.fromkeys(_OUTCOMES, 0),
        "created_at": timestamp(request.now),
        "expires_at": timestamp(request.now + _SECONDS_TO_EXPIRE),
    } | dict.fromkeys(("ended_at", "archived_at", "cancel_initiated_at", "results_url"))
    batch = _Batch(shown, entries, request.now)
    batch.follow(request.recorded)
    batches[as_text(batch.shown.get("id"))] = batch
    return Answer(with_own_results_url(batch.shown, request.http))


def _on_batch(
    action: Callable[[EndpointRequest, _Batch], Answer | None],
) -> Callable[..., Answer | None]:
    def endpoint(request: EndpointRequest, id: str) -> Answer | None:
        batch, recorded = request.fake.states[Batches].get(id), request.recorded
        if batch and not batch.is_deleted and not (recorded and recorded.status != 200):
            return action(request, batch)
        if recorded:
            return Answer(with_own_results_url(recorded.result, request.http)) if recorded.result else None
        return Answer.error(404, f"Message Batch {id} not found.")

    return endpoint


def _polled(request: EndpointRequest, batch: _Batch) -> Json:
    if not batch.follow(request.recorded):
        batch.polls_left -= 1
        batch.catch_up(request)
    return with_own_results_url(batch.shown, request.http)


@_on_batch
def retrieve(request: EndpointRequest, batch: _Batch) -> Answer:
    return Answer(_polled(request, batch))


@_on_batch
def cancel(request: EndpointRequest, batch: _Batch) -> Answer:
    if not batch.follow(request.recorded):
        batch.catch_up(request)
        if batch.has_ended:
            return Answer.error(400, f"Message Batch {batch.shown['id']} has ended, and cannot be canceled.")
        since = batch.shown.get("cancel_initiated_at") or timestamp(request.now)
        batch.shown = batch.shown | {"processing_status": "canceling", "cancel_initiated_at": since}
    batch.polls_left = 1
    return Answer(batch.shown)


@_on_batch
def delete(request: EndpointRequest, batch: _Batch) -> Answer | None:
    batch.catch_up(request)
    if not (batch.has_ended or request.recorded):
        return Answer.error(400, "In progress batches cannot be deleted. Consider canceling the batch instead.")
    batch.is_deleted, id = True, batch.shown["id"]
    return None if request.recorded else Answer({"id": id, "message_batch_id": id, "type": "message_batch_deleted"})


@_on_batch
def results(request: EndpointRequest, batch: _Batch) -> Answer:
    batch.catch_up(request)
    if not (batch.has_ended or request.recorded) or batch.shown.get("archived_at"):
        return Answer.error(404, f"Message Batch {batch.shown['id']} has no available results.")
    batch.settle(request.fake)
    in_order = sorted(batch.entries, key=lambda entry: entry.position)
    lines = [{"custom_id": entry.custom_id, "result": entry.result} for entry in in_order]
    return Answer(body_of({"json_lines": lines}), headers={"content-type": JSON_LINES})


def list_batches(request: EndpointRequest) -> Answer | None:
    if recorded := request.recorded:
        return Answer(with_own_results_url(recorded.result, request.http)) if recorded.result else None
    batches = request.fake.states[Batches]
    newest_first = [_polled(request, batch) for batch in batches.values()][::-1]
    return page_of(newest_first, dict(request.query), lambda id: not batches[id].is_deleted)
