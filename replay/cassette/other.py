"""An exchange with any endpoint of the API but Messages, such as a list of models or an upload. No rule reads it."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar
from urllib.parse import parse_qsl, unquote

from ..protocol.answers import KEPT_HEADERS
from ..protocol.assemble import parse_events
from ..protocol.clouds import without_ids
from ..protocol.dialects import event_stream
from ..protocol.events import encode
from ..protocol.traffic import Envelope
from ..protocol.values import Json, as_dict, from_json, require_shallow, to_json

Item = TypeVar("Item")

# In place of a turn's endpoint.
OTHER = "http"
JSON_LINES = "application/x-jsonl"

_KEPT_HEADERS = ("content-type", "content-disposition", *KEPT_HEADERS)
# The ways to hold a body, each with the content type that goes without saying. In memory `binary` has one character
# for each byte, so that secrets are found in it as in any text. A file has `base64` in its place.
_FORMS = {
    "json": "application/json",
    "json_lines": JSON_LINES,
    "events": "text/event-stream; charset=utf-8",
    "text": "text/plain; charset=utf-8",
    "binary": "application/octet-stream",
}
_FRAME_START = re.compile(rb"^(?:event: \S*|data:|id:)", re.MULTILINE)
_BEFORE_PATH = re.compile(r"^(?:\w+://[^/?]*)?(?:[^?]*?(?=/v1/))?")


@dataclass
class OtherExchange:
    method: str
    # With its query, as `api_path` gives it.
    path: str
    # Each has `headers` and a body in one of the forms. The response has its `status` too.
    request: Json
    response: Json
    envelope: Envelope = field(default_factory=Envelope)
    time: float | None = None
    # How many Messages requests came before it.
    after: int = 0
    # Where the request stands in its file, as keys and indexes.
    place: tuple[str | int, ...] = ()
    is_scripted: bool = False

    @property
    def status(self) -> int:
        return int(self.response.get("status", 200))

    @property
    def result(self) -> Json:
        """The object that a success gave, or `{}`."""
        return as_dict(self.response.get("json")) if self.status == 200 else {}

    @property
    def resource(self) -> str:
        return resource_of(self.path)


def in_order(numbered: Iterable[tuple[int, Item]], others: Iterable[OtherExchange]) -> list[Item | OtherExchange]:
    """Messages requests, each given with its number, and the other exchanges among them as they came."""
    places: list[tuple[float, Item | OtherExchange]] = [*numbered, *((other.after + 0.5, other) for other in others)]
    return [item for _, item in sorted(places, key=lambda place: place[0])]


def api_path(url: str) -> str:
    """A URL's path and query, in a form that is the same through any host, gateway or cloud account."""
    return "/" + without_ids(_BEFORE_PATH.sub("", url, count=1)).removeprefix("/")


def resource_of(url: str) -> str:
    """The path alone, in one spelling."""
    return unquote(api_path(url).partition("?")[0]).rstrip("/")


def query_of(url: str) -> list[tuple[str, str]]:
    """A URL's query in order, without the mark that the SDK's beta client adds."""
    return sorted(pair for pair in parse_qsl(url.partition("?")[2]) if pair != ("beta", "true"))


def body_form(body: bytes) -> Json:
    """A body as `text` where it is that, and otherwise as `binary`."""
    with suppress(UnicodeDecodeError):
        if b"\0" not in body:
            return {"text": body.decode()}
    return {"binary": body.decode("latin-1")}


def _parsed_form(body: bytes, content_type: str) -> Json:
    """A body as values, in which secrets are easiest to find. Raises `ValueError` if it has no such form."""
    if event_stream.is_event_stream(body):
        return {"events": list(event_stream.parse_events(body))}
    if content_type.startswith("text/event-stream"):
        events = list(parse_events(body))
        # An event's name is written from its type, and nothing else of a frame is kept.
        if _FRAME_START.findall(body) != _FRAME_START.findall(encode(events)):
            raise ValueError
        return {"events": events}
    # Some recorders drop the content type.
    if "jsonl" in content_type or body.startswith(b'{"custom_id"'):
        return {"json_lines": [from_json(line) for line in body.splitlines() if line]}
    return {"json": from_json(body)}


def side_of(url: str, headers: Mapping[str, str], body: bytes) -> Json:
    """A request or a response. Of its headers, only those that a client acts on are kept."""
    kept = {name: headers[name] for name in _KEPT_HEADERS if name in headers}
    form = body_form(body)
    # A file must come back byte for byte, though it be JSON.
    if not resource_of(url).endswith("/content"):
        with suppress(ValueError):
            require_shallow(parsed := _parsed_form(body, kept.get("content-type", "")))
            form = parsed
    if event_stream.is_event_stream(body) and "events" in form:
        kept["content-type"] = event_stream.CONTENT_TYPE
    if kept.get("content-type") == _FORMS[next(iter(form))]:
        del kept["content-type"]
    return ({"headers": kept} if kept else {}) | (form if body else {})


def headers_of(side: Json) -> dict[str, str]:
    usual = next(({"content-type": _FORMS[form]} for form in side if form in _FORMS), {})
    given = {name.lower(): value for name, value in side.get("headers", {}).items()}
    return usual | {name: value for name, value in given.items() if name in _KEPT_HEADERS}


def body_of(side: Json) -> bytes:
    if "json" in side:
        return to_json(side["json"])
    if "json_lines" in side:
        return b"".join(to_json(line) + b"\n" for line in side["json_lines"])
    if "events" in side:
        is_bedrocks = headers_of(side)["content-type"] == event_stream.CONTENT_TYPE
        return b"".join(map(event_stream.encode, side["events"])) if is_bedrocks else encode(side["events"])
    return bytes(side["binary"], "latin-1") if "binary" in side else bytes(side.get("text", ""), "utf-8")


def as_written(side: Json) -> Json:
    """A request or response as a file holds it, with a binary body in base64."""
    rest = {key: value for key, value in side.items() if key != "binary"}
    return rest | {"base64": base64.b64encode(body_of(side)).decode()} if "binary" in side else rest


def as_read(side: Json) -> Json:
    """A request or response from a file, with a binary body decoded. Raises `ValueError` for what is not base64."""
    rest = {key: value for key, value in side.items() if key != "base64"}
    if "base64" not in side:
        return rest
    return rest | {"binary": base64.b64decode("".join(side["base64"].split()), validate=True).decode("latin-1")}
