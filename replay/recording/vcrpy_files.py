"""Writes and revises files that stock vcrpy replays: whole requests, and responses as they go over the wire."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from email.utils import formatdate
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import orjson

from ..cassette.documents import Document
from ..cassette.editing import edited_text
from ..cassette.files import Recording
from ..cassette.foreign import ORIGIN_HEADER, HttpRecord
from ..cassette.format import STALE_KEY
from ..cassette.leaks import leaks_in
from ..cassette.model import SCRIPTED, Cassette, Turn
from ..cassette.other import OtherExchange, body_of, headers_of
from ..cassette.yaml_writer import to_json_text
from ..errors import ReplayError
from ..fake.serving import as_served
from ..protocol.answers import KEPT_HEADERS
from ..protocol.dialects import API, dialect_at, dialect_that_gave
from ..protocol.dialects.api import Dialect, ReplyContext
from ..protocol.http import HttpReply, HttpRequest
from ..protocol.traffic import MESSAGES, Answer, Interaction
from ..protocol.transcript import Transcript
from ..protocol.values import Json, as_dict, to_json
from .revision import Revision

_BEDROCK_ORIGIN = re.compile(r"^https://bedrock-runtime\.[a-z0-9-]+\.amazonaws\.com/")
_WRITTEN_HEADERS = ("content-type", "x-amzn-errortype", *KEPT_HEADERS)
# vcrpy serves the same bytes for ever, so a scripted container must not expire.
_SCRIPTED_TIME = datetime(2099, 1, 1, tzinfo=timezone.utc).timestamp()
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


def _completed(interaction: Interaction, answer: Answer, transcript: Transcript) -> Answer:
    """A scripted response gets the model, usage and container expiry that the fake would give it."""
    exchange = transcript.add_request(replace(interaction, time=_SCRIPTED_TIME))
    if interaction.is_scripted and answer.message:
        transcript.add_cache_use(exchange, answer)
        answer = as_served(answer, exchange, simulate=False)
    transcript.add_answer(exchange, answer)
    return answer


def _text_or_bytes(body: bytes) -> str | bytes:
    try:
        return body.decode()
    except UnicodeDecodeError:
        return body


def _entry(sent: HttpRequest, reply: HttpReply, item: Interaction | OtherExchange, time: float | None) -> Json:
    assert isinstance(reply.body, bytes)
    envelope = {"anthropic-version": item.envelope.version, "anthropic-beta": ",".join(item.envelope.betas or ())}
    notes = {"date": time is not None and formatdate(time, usegmt=True), ORIGIN_HEADER: item.is_scripted and SCRIPTED}
    return {
        "request": {
            "method": sent.method,
            "uri": dialect_at(sent.target).origin + sent.target,
            "headers": {name: [value] for name, value in (sent.headers | envelope).items() if value},
            "body": _text_or_bytes(sent.body),
        },
        "response": {
            "status": {"code": reply.status, "message": _PHRASES.get(reply.status, "")},
            "headers": {name: [value] for name, value in (reply.headers | notes).items() if value},
            "body": {"string": _text_or_bytes(reply.body)},
        },
    }


def _other_on_wire(other: OtherExchange) -> tuple[HttpRequest, HttpReply]:
    sent = HttpRequest(other.method, other.path, headers_of(other.request), body_of(other.request))
    return sent, HttpReply(other.status, headers_of(other.response), body_of(other.response))


def _on_wire(
    turn: Turn, interaction: Interaction, answer: Answer, stream: bool | None, dialect: Dialect
) -> tuple[HttpRequest, HttpReply]:
    body = dict(as_dict(interaction.body))
    if stream is not None and turn.endpoint == MESSAGES:
        body = {key: value for key, value in body.items() if key != "stream"} | ({"stream": True} if stream else {})
    # A file can end a stream early, but cannot break its connection.
    notes = {key: note for key, note in answer.stream.items() if key != "connection_lost"}
    reply = dialect.encode(replace(answer, stream=notes), ReplyContext(turn.number, stream=body.get("stream") is True))
    reply.headers = {name: value for name, value in reply.headers.items() if name in _WRITTEN_HEADERS}
    path, body = dialect.path_and_body(turn.endpoint, body, interaction.envelope.betas)
    return HttpRequest("POST", path, {"content-type": "application/json"}, to_json(body)), reply


def vcrpy_json(data: Json) -> str:
    try:
        return to_json_text(data)
    except orjson.JSONEncodeError:
        raise ReplayError("vcrpy's JSON cannot hold a binary body; write the file as YAML") from None


def _entries(cassette: Cassette, stream: bool | None = None) -> Iterator[tuple[Turn, Json]]:
    """A cassette's turns with their entries. Faults and dropped connections have no form in vcrpy, and get none."""
    transcript = Transcript()
    translating = dialect_that_gave(turn.answer for turn in cassette.turns)
    for turn, item in zip(cassette.turns, cassette.traffic(fill_in=True), strict=True):
        if isinstance(item, OtherExchange):
            sent, reply = _other_on_wire(item)
        elif turn.answer is not None:
            dialect = translating if turn.may_be_translated else API
            answer = _completed(item, turn.answer, transcript)
            sent, reply = _on_wire(turn, item, answer, stream, dialect)
        else:
            continue
        if reply.status:
            yield turn, _entry(sent, reply, item, None if cassette.recorded_at is None else item.time)


def _file_data(entries: Sequence[tuple[Turn | None, Json]], others: Json) -> Json:
    """A file's data, from its entries and its `others` keys. vcrpy ignores a key that it does not know."""
    stale = [number for number, (turn, _) in enumerate(entries, 1) if turn and turn.is_stale]
    data = {"interactions": [entry for _, entry in entries]}
    return (
        ({STALE_KEY: stale} if stale else {}) | data | {k: v for k, v in others.items() if k not in (*data, STALE_KEY)}
    )


def vcrpy_data(cassette: Cassette, source: Recording, *, stream: bool | None = None) -> Json:
    """The data of a file of vcrpy, for a cassette made from `source`. `stream` overrides what each request says."""
    entries = list(_entries(cassette, stream))
    # vcrpy compares hosts, and a cassette holds no region.
    if regional := next(filter(None, (_BEDROCK_ORIGIN.match(record.url) for record in source.records)), None):
        for request in (entry["request"] for _, entry in entries):
            request["uri"] = _BEDROCK_ORIGIN.sub(regional[0], request["uri"])
    return _file_data(entries, {"version": 1})


def _with_changes(written: Any, old: Any, new: Any) -> Any:
    """`written`, which is `old` as a file spells it, with what differs in `new`."""
    if old == new:
        return written
    if all(isinstance(side, list) for side in (written, old, new)) and len(written) == len(old) == len(new):
        return list(map(_with_changes, written, old, new))
    if not all(isinstance(side, dict) for side in (written, old, new)):
        return new
    keys = [key for key in new | written if key in written or new[key] != old.get(key)]
    kept = (key for key in keys if key in new or key not in old)
    return {key: _with_changes(written.get(key), old.get(key), new.get(key)) for key in kept}


def _revised_request(record: HttpRecord, old: Json, new: Json) -> Json:
    """The request of an entry, whose body was `old` and is to be `new`."""
    request, body = dict(record.request.raw), record.request.body
    if old == new:
        return request
    document = Document(Path("body.json"), body) if isinstance(body, bytes) else None
    written = document.parse() if document else body
    if (dialect := dialect_at(record.url)).translates:
        changed = dialect.revised(written, new) | {"model": new.get("model")}
    else:
        # A thread's request holds only its new messages, and a cassette has them all.
        changed = new if "thread" in written else _with_changes(written, old, new)
    if "model" not in written and "model" in changed:
        # On a cloud the model is in the path.
        before, after = str(old.get("model")), str(changed.pop("model"))
        if before not in record.url:
            before, after = quote(before, safe=""), quote(after, safe="")
        request["uri"] = record.url.replace(before, after)
    if document is None:
        return request | {"parsed_body" if "parsed_body" in request else "body": changed}
    text, held = edited_text(document, written, changed), request.get("body")
    return request | {"body": held | {"string": text} if isinstance(held, dict) and "string" in held else text}


def _with_url_from(old: Recording, entry: Json) -> Json:
    """The entry with the host and query of the old file: vcrpy compares them, and a cassette does not hold them."""
    uri = entry["request"]["uri"]
    urls = (record.url for record in old.records if record.url.partition("?")[0].endswith(urlsplit(uri).path))
    url, query = next(urls, uri), uri.partition("?")[2]
    return entry | {"request": entry["request"] | {"uri": f"{url.partition('?')[0]}?{query}" if query else url}}


def _with_date_from(entry: Json, response: Json) -> Json:
    """The response with the entry's date. Dates are a file's only record of its time, which `freeze` goes by."""
    headers = as_dict(response.get("headers"))
    name = next((name for name in headers if name.lower() == "date"), "date")
    date = entry["response"]["headers"].get("date")
    return response | {"headers": headers | {name: date}} if date else response


def revised_data(old: Recording, revision: Revision, patterns: Sequence[str]) -> Json:
    """The data of `old`, a file of vcrpy, after the revision. Entries for other services stay where they are.

    An old entry that holds a secret is no basis for one that was recorded again.
    """
    before, after = old.as_cassette(), revision.cassette
    indexes = [int(place[1]) for place in old.places_of_turns()]
    leaking = {leak.place[1] for leak in leaks_in(old, patterns)} if revision.recorded_again else set()
    old_traffic, new_traffic = list(before.traffic()), list(after.traffic())
    placed: list[tuple[int, Turn | None, Json]] = [
        (index, None, entry) for index, entry in enumerate(old.data["interactions"]) if index not in indexes
    ]
    place = indexes[0]
    for turn, entry in _entries(after):
        entry = _with_url_from(old, entry)
        if (number := revision.origins.get(turn)) is not None:
            index, was, now = indexes[number - 1], old_traffic[number - 1], new_traffic[turn.number - 1]
            written, place = old.data["interactions"][index], max(place, index)
            if turn not in revision.recorded_again or (index not in leaking and _is_alike(was, now, written, entry)):
                entry = _revised_entry(written, entry, old.records[index], was, now)
        placed.append((place, turn, entry))
    return _file_data([each[1:] for each in sorted(placed, key=lambda each: each[0])], old.data)


def _is_alike(old: Interaction | OtherExchange, new: Interaction | OtherExchange, written: Json, entry: Json) -> bool:
    """Whether the new exchange went the way of the old one, so that the old entry's URL and headers are true of it."""
    if not (isinstance(old, Interaction) and isinstance(new, Interaction) and isinstance(old.body, dict)):
        return False
    is_streamed = bool(old.body.get("stream")) == bool(as_dict(new.body).get("stream"))
    has_betas = old.envelope.betas in (None, new.envelope.betas)
    return is_streamed and has_betas and written["request"]["uri"] == entry["request"]["uri"]


def _revised_entry(
    written: Json, entry: Json, record: HttpRecord, old: Interaction | OtherExchange, new: Interaction | OtherExchange
) -> Json:
    """The entry as it is `written`, with only as much of the new `entry` as differs."""
    if not (isinstance(old, Interaction) and isinstance(new, Interaction)):
        return written
    response = written["response"] if old.answer == new.answer else entry["response"]
    request = _revised_request(record, as_dict(old.body), as_dict(new.body))
    return written | {
        "request": request,
        "response": response if old.time == new.time else _with_date_from(entry, response),
    }
