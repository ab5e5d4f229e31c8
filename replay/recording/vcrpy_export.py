"""A cassette as a file that stock vcrpy replays: whole requests, and responses as they go over the wire."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timezone
from email.utils import formatdate
from http import HTTPStatus

from ..cassette.foreign import ORIGIN_HEADER
from ..cassette.model import SCRIPTED, Cassette, Turn
from ..fake.codecs import json_or_events
from ..fake.serving import as_served
from ..protocol.answers import KEPT_HEADERS
from ..protocol.http import HttpReply
from ..protocol.traffic import MESSAGES, Answer, Interaction
from ..protocol.transcript import Transcript
from ..protocol.usage import meter
from ..protocol.values import Json, as_dict, compact

_URL = "https://api.anthropic.com/v1/messages"
# vcrpy serves the same bytes for ever, so a scripted container must not expire.
_SCRIPTED_TIME = datetime(2099, 1, 1, tzinfo=timezone.utc).timestamp()
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


def _completed(cassette: Cassette) -> Iterator[tuple[Turn, Interaction, Answer]]:
    """A scripted response gets the model, usage and container expiry that the fake would give it."""
    transcript = Transcript()
    for turn, interaction in zip(cassette.turns, cassette.interactions(fill_in=True), strict=True):
        if (answer := turn.answer) is None:
            continue
        exchange = transcript.add_request(replace(interaction, time=_SCRIPTED_TIME))
        if turn.scripted and answer.message:
            meter(transcript.cache, exchange, answer)
            answer = as_served(answer, exchange, recorded_at=None, simulate=False)
        transcript.add_answer(exchange, answer)
        yield turn, interaction, answer


def _request(interaction: Interaction, body: Json) -> Json:
    headers = {
        "content-type": "application/json",
        "anthropic-version": interaction.envelope.version,
        "anthropic-beta": ",".join(interaction.envelope.betas or ()),
    }
    return {
        "method": "POST",
        "uri": _URL if interaction.target.endpoint == MESSAGES else f"{_URL}/count_tokens",
        "headers": {name: [value] for name, value in headers.items() if value},
        "body": compact(body),
    }


def _response(reply: HttpReply, time: float | None, *, scripted: bool) -> Json:
    assert isinstance(reply.body, bytes)
    headers = {name: value for name, value in reply.headers.items() if name in ("content-type", *KEPT_HEADERS)}
    if time is not None:
        headers["date"] = formatdate(time, usegmt=True)
    if scripted:
        headers[ORIGIN_HEADER] = SCRIPTED
    return {
        "status": {"code": reply.status, "message": _PHRASES.get(reply.status, "")},
        "headers": {name: [value] for name, value in headers.items()},
        "body": {"string": reply.body.decode()},
    }


def vcrpy_data(cassette: Cassette, *, stream: bool | None = None) -> Json:
    """`stream` overrides what each request says. Faults and dropped connections have no form there."""
    interactions = []
    for turn, interaction, answer in _completed(cassette):
        body = dict(as_dict(interaction.body))
        if stream is not None and turn.endpoint == MESSAGES:
            body = {key: value for key, value in body.items() if key != "stream"} | ({"stream": True} if stream else {})
        # A file can end a stream early, but cannot break its connection.
        notes = {key: note for key, note in answer.stream.items() if key != "connection_lost"}
        reply = json_or_events(replace(answer, stream=notes), stream=body.get("stream") is True, number=turn.number)
        if reply.status:
            time = None if cassette.recorded_at is None else interaction.time
            response = _response(reply, time, scripted=turn.scripted)
            interactions.append({"request": _request(interaction, body), "response": response})
    return {"interactions": interactions, "version": 1}
