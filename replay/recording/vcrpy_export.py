"""A cassette as a file that stock vcrpy replays: whole requests, and responses as they go over the wire."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timezone
from email.utils import formatdate
from http import HTTPStatus

import orjson

from ..cassette.foreign import ORIGIN_HEADER
from ..cassette.model import SCRIPTED, Cassette, Turn
from ..cassette.other import OtherExchange, body_of, headers_of
from ..cassette.yaml_writer import to_json_text
from ..errors import ReplayError
from ..fake.codecs import json_or_events
from ..fake.files import without_files
from ..fake.serving import as_served
from ..protocol.answers import KEPT_HEADERS
from ..protocol.http import HttpReply, HttpRequest
from ..protocol.traffic import MESSAGES, Answer, Interaction
from ..protocol.transcript import Transcript
from ..protocol.usage import meter
from ..protocol.values import Json, as_dict, to_json

_ORIGIN = "https://api.anthropic.com"
# vcrpy serves the same bytes for ever, so a scripted container must not expire.
_SCRIPTED_TIME = datetime(2099, 1, 1, tzinfo=timezone.utc).timestamp()
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


def _completed(interaction: Interaction, answer: Answer, transcript: Transcript) -> Answer:
    """A scripted response gets the model, usage and container expiry that the fake would give it."""
    exchange = transcript.add_request(replace(interaction, time=_SCRIPTED_TIME))
    if interaction.is_scripted and answer.message:
        meter(transcript.cache, exchange, answer)
        answer = as_served(without_files(answer), exchange, recorded_at=None, simulate=False)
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
            "uri": _ORIGIN + sent.target,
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
    turn: Turn, interaction: Interaction, answer: Answer, stream: bool | None
) -> tuple[HttpRequest, HttpReply]:
    body = dict(as_dict(interaction.body))
    if stream is not None and turn.endpoint == MESSAGES:
        body = {key: value for key, value in body.items() if key != "stream"} | ({"stream": True} if stream else {})
    # A file can end a stream early, but cannot break its connection.
    notes = {key: note for key, note in answer.stream.items() if key != "connection_lost"}
    reply = json_or_events(replace(answer, stream=notes), stream=body.get("stream") is True, number=turn.number)
    reply.headers = {name: value for name, value in reply.headers.items() if name in ("content-type", *KEPT_HEADERS)}
    path = "/v1/messages" if turn.endpoint == MESSAGES else "/v1/messages/count_tokens"
    return HttpRequest("POST", path, {"content-type": "application/json"}, to_json(body)), reply


def vcrpy_json(data: Json) -> str:
    try:
        return to_json_text(data)
    except orjson.JSONEncodeError:
        raise ReplayError("vcrpy's JSON cannot hold a binary body; write the file as YAML") from None


def vcrpy_data(cassette: Cassette, *, stream: bool | None = None) -> Json:
    """`stream` overrides what each request says. Faults and dropped connections have no form there."""
    entries, transcript = [], Transcript()
    for turn, item in zip(cassette.turns, cassette.traffic(fill_in=True), strict=True):
        if isinstance(item, OtherExchange):
            sent, reply = _other_on_wire(item)
        elif turn.answer is not None:
            sent, reply = _on_wire(turn, item, _completed(item, turn.answer, transcript), stream)
        else:
            continue
        if reply.status:
            entries.append(_entry(sent, reply, item, None if cassette.recorded_at is None else item.time))
    return {"interactions": entries, "version": 1}
