"""Other tools' recordings: vcrpy in its dialects, Ruby and R VCR, go-vcr, HAR, and bare streams and requests."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from dataclasses import replace
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

import orjson

from ..protocol.answers import read_answer
from ..protocol.assemble import assemble
from ..protocol.blocks import type_of
from ..protocol.dialects import dialect_of, logged_interaction, target_of, unwrapped
from ..protocol.times import seconds_of
from ..protocol.traffic import ABSENT, Envelope, Interaction, Unreadable, parse_body
from ..protocol.values import MAX_DEPTH, Json, TooDeep, as_dict, as_list, as_text, require_shallow, to_json
from ..secrets.scanner import Steps
from .documents import Document, Place
from .model import SCRIPTED
from .other import OtherExchange, api_path, side_of

# On each response of a scripted cassette that was converted for vcrpy, which has no other place to say so.
ORIGIN_HEADER = "x-messages-replay-origin"
_SIGN_OF_CLAUDE = re.compile(r"anthropic(?:\.|_version)|max_tokens_to_sample")
_REQUEST_KEYS = {"messages", "model", "max_tokens"}


class Side(NamedTuple):
    """A request or a response. `body` is bytes, or a value where the recorder parsed it."""

    headers: dict[str, str]
    body: Any
    place: Place
    # As the file has it.
    raw: Json


class HttpRecord(NamedTuple):
    """One entry of a recording, to whatever service."""

    method: str
    url: str
    status: int | None
    time: float | None
    request: Side
    response: Side


def _text(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return (
        value.decode(errors="replace")
        if isinstance(value, bytes)
        else str(value)
        if isinstance(value, str | int | float)
        else ""
    )


def _headers(raw: object) -> dict[str, str]:
    pairs = [(as_dict(h).get("name"), as_dict(h).get("value")) for h in as_list(raw)] or as_dict(raw).items()
    headers: dict[str, str] = {}
    for name, value in pairs:
        key = (name if type(name) is str else _text(name)).lower()
        # Most of a recording is headers, and nearly all of them are one string.
        text = value[0] if type(value) is list and len(value) == 1 else value
        text = text if type(text) is str else _text(text)
        headers[key] = f"{headers[key]}, {text}" if key in headers else text
    return headers


def _body(side: Json) -> Any:
    if "parsed_body" in side:
        return side["parsed_body"]
    body = next((side[key] for key in ("body", "content", "postData") if side.get(key) is not None), b"")
    if isinstance(body, dict):
        if "base64_string" in body or body.get("encoding") == "base64":
            body = base64.b64decode(as_text(body.get("base64_string") or body.get("text")))
        elif body.keys() & {"string", "text", "mimeType", "encoding"}:
            body = body.get("string") or body.get("text") or b""
        elif body.keys() <= {"args", "state"}:
            body = _pickled_bytes(body)
    return body.encode(errors="surrogatepass") if isinstance(body, str) else body


def _pickled_bytes(body: Json) -> Any:
    """The bytes of a body that vcrpy saved as the state of a `BytesIO`, or as the arguments of `iter`."""
    content = next(iter(as_list(body.get("args")) or as_list(body.get("state"))), body)
    return b"".join(part for part in content if isinstance(part, bytes)) if isinstance(content, list) else content


def _status(response: Json) -> int | None:
    status = response.get("status")
    candidates = (response.get("status_code"), response.get("code"), as_dict(status).get("code"), status)
    return next((int(str(code)) for code in candidates if str(code).isdecimal() and len(str(code)) == 3), None)


def time_of(*stamps: object) -> float | None:
    for stamp in filter(None, map(as_text, stamps)):
        try:
            return seconds_of(stamp if stamp[0].isdigit() else parsedate_to_datetime(stamp).isoformat())
        except (ValueError, OverflowError):
            continue
    return None


def _as_started(entries: list[tuple[int, Json]]) -> list[tuple[int, Json]]:
    """Numbered entries in the order of their starts, if all say when that was. HAR allows any order in the file."""
    starts = {number: time_of(entry.get("startedDateTime")) for number, entry in entries}
    return entries if None in starts.values() else sorted(entries, key=lambda pair: starts[pair[0]] or 0)


def _entries(data: Json) -> list[tuple[Json, Place, Place]] | None:
    """A recording's entries, each with the places of its request and its response."""
    if isinstance(data.get("requests"), list) and isinstance(data.get("responses"), list):
        pairs = enumerate(zip(data["requests"], data["responses"], strict=False))
        return [({"request": a, "response": b}, ("requests", n), ("responses", n)) for n, (a, b) in pairs]
    for place, entries in (
        (("interactions",), data.get("interactions")),
        (("http_interactions",), data.get("http_interactions")),
        (("log", "entries"), as_dict(data.get("log")).get("entries")),
    ):
        if isinstance(entries, list):
            numbered = _as_started(list(enumerate(map(as_dict, entries))))
            return [(entry, (*place, n, "request"), (*place, n, "response")) for n, entry in numbered]
    return None


def http_records(data: object, document: Document) -> list[HttpRecord] | None:
    """The entries of another tool's recording, or `None` if the data is no recording at all."""
    entries = _entries(as_dict(data))
    if entries is None:
        return None

    def side(raw: Json, place: Place) -> Side:
        try:
            headers, body = _headers(raw.get("headers")), _body(raw)
            if isinstance(body, bytes):
                body = document.decompressor.decompress(body, headers.get("content-encoding", "").lower())
        except ValueError as error:
            raise document.error(f"a body cannot be decoded: {error}", place) from None
        return Side(headers, body, place, raw)

    records = []
    for entry, request_place, response_place in entries:
        request, response = as_dict(entry.get("request")), as_dict(entry.get("response"))
        sent, received = side(request, request_place), side(response, response_place)
        time = time_of(received.headers.get("date"), entry.get("startedDateTime"), entry.get("recorded_at"))
        url = as_text(request.get("uri") or request.get("url"))
        records.append(HttpRecord(as_text(request.get("method")).upper(), url, _status(response), time, sent, received))
    return records


def _is_messages_traffic(record: HttpRecord, body: Any) -> bool:
    """Whether a record is for Messages. Chat and mail APIs have a `/messages` too, and `/invoke` serves completions."""
    if isinstance(body, dict) and "messages" in body and body.keys() & {"model", "anthropic_version", "max_tokens"}:
        return True
    says_so = "anthropic-version" in record.request.headers or "//api.anthropic.com/" in record.url
    return says_so and "prompt" not in as_dict(body) and "/invoke" not in record.url


def _encoded(body: Any, place: Place, document: Document, problem: str = "a body is not JSON") -> bytes:
    try:
        return body if isinstance(body, bytes) else to_json(body)
    except orjson.JSONEncodeError as error:
        raise document.error(f"{problem}: {error}", place) from None


def interaction_of(record: HttpRecord, document: Document) -> Interaction | None:
    """The Messages request in a record, with its answer. `None` for other traffic."""
    target = target_of(record.url)
    if target is None or record.method != "POST":
        return None
    sent = _encoded(record.request.body, record.request.place, document)
    # Some recorders are told to leave out request bodies.
    body = unwrapped(target, parse_body(sent)) if sent not in (b"", b"null") else ABSENT
    if not (dialect_of(target, body).translates or _is_messages_traffic(record, body)):
        return None
    answer = None
    if record.status is not None:
        received = _encoded(record.response.body, record.response.place, document)
        answer = read_answer(record.status, record.response.headers, received)
        encoding = record.response.headers.get("content-encoding")
        if answer is None and encoding in ("br", "zstd") and "\ufffd" in received.decode(errors="replace"):
            package = "brotli" if encoding == "br" else "zstd"
            problem = f"a body compressed with `{encoding}` is damaged, or needs `pip install 'httpx2[{package}]'`"
            raise document.error(problem, record.response.place)
    # The API accepted it, so it was the recorder that cut or rewrote it.
    if isinstance(body, Unreadable) and record.status == 200:
        body = ABSENT
    envelope = Envelope.of(record.request.headers, complete=False)
    is_scripted = record.response.headers.get(ORIGIN_HEADER) == SCRIPTED
    return Interaction(body, target, envelope, record.time, answer, tuple(record.request.place), is_scripted)


def _is_for_api(record: HttpRecord) -> bool:
    headers, target = record.request.headers, target_of(record.url)
    model = (target and target.model) or ""
    # The ARN of a Bedrock profile hides its model, which may be another vendor's, so only the body tells.
    is_cloud = bool(model) and (not model.startswith("arn") or _SIGN_OF_CLAUDE.search(f"{model} {record.request.body}"))
    return bool(is_cloud) or "anthropic-version" in headers or "//api.anthropic.com/" in record.url


def _kept_side(url: str, side: Side) -> Json:
    """A side as a cassette holds it. An upload that was saved as a Python object is left out, and the rest read."""
    try:
        body = side.body if isinstance(side.body, bytes) else to_json(side.body)
    except orjson.JSONEncodeError:
        body = b""
    return side_of(url, side.headers, body)


def other_exchange_of(record: HttpRecord, after: int) -> OtherExchange | None:
    """The exchange in a record that is no Messages request. `None` if it went elsewhere, or got no response."""
    if not _is_for_api(record) or not record.status or not re.fullmatch("[A-Z]+", record.method):
        return None
    request, response = (_kept_side(record.url, side) for side in (record.request, record.response))
    envelope, place = Envelope.of(record.request.headers, complete=False), tuple(record.request.place)
    response = {"status": record.status, **response}
    return OtherExchange(record.method, api_path(record.url), request, response, envelope, record.time, after, place)


def _split_streams(events: list[Json]) -> Iterator[list[Json]]:
    starts = [index for index, event in enumerate(events) if type_of(event) == "message_start"]
    return (events[start:end] for start, end in zip(starts, [*starts[1:], None], strict=False))


def bare_responses(data: object, document: Document) -> list[Interaction] | None:
    """The responses in a file of stream events, which has one JSON object to a line and no requests."""
    events = [as_dict(event) for event in as_list(data)] if document.is_json_lines else [as_dict(data)]
    if type_of(events[0]) != "message_start":
        return None
    try:
        require_shallow(events)
    except TooDeep:
        raise document.error(f"it nests more than {MAX_DEPTH} levels deep") from None
    _encoded(events, (), document)
    return [Interaction(ABSENT, answer=assemble(stream)) for stream in _split_streams(events)]


def _listed_bodies(data: object) -> Iterator[tuple[Json, Steps]]:
    """The items of a list, of JSON Lines or of a batch's `requests`. Of a batch entry, only its `params`."""
    start = () if isinstance(data, list) else ("requests",)
    for index, item in enumerate(as_list(as_dict(data).get("requests", data))):
        yield _body_of(as_dict(item), (*start, index))


def _body_of(item: Json, place: Steps) -> tuple[Json, Steps]:
    return (as_dict(item["params"]), (*place, "params")) if item.keys() >= {"custom_id", "params"} else (item, place)


def _is_for_claude(body: Json) -> bool:
    return "claude" in as_text(body.get("model")) or "anthropic_version" in body


def _logged_bodies(record: Json, place: Steps = ()) -> Iterator[tuple[Json, Steps]]:
    """The requests for Claude that a log record holds, under keys of the logger's choosing."""
    for key, value in record.items():
        if "messages" in (body := as_dict(value)) and (
            _is_for_claude(body) or "claude" in as_text(body.get("modelId"))
        ):
            yield body, (*place, key)
        else:
            yield from _logged_bodies(body, (*place, key))


def _lacks_model(item: Json, place: Steps) -> bool:
    """Beside requests for Claude, a request or a batch entry that names no model is a broken one of them."""
    is_entry = place[-1:] == ("params",) or ("custom_id" in item and "body" not in item)
    return "model" not in item and (is_entry or item.keys() >= {"messages", "max_tokens"})


def _bare_request(body: Any, place: Steps) -> Interaction:
    return replace(logged_interaction(body, Envelope(is_batch=place[-1:] == ("params",))), place=place)


def bare_requests(data: object, document: Document, *, named: bool) -> list[Interaction] | None:
    """Request bodies or batch entries, alone or in a list, with no responses."""
    single = _body_of(as_dict(data), ())
    bodies = [single] if single[0].keys() & _REQUEST_KEYS else list(_listed_bodies(data))
    if named:
        bodies = bodies or list(_logged_bodies(as_dict(data)))
    else:
        # A folder may hold other vendors' requests, and data sets of conversations, which look much the same.
        whole = [(body, place) for body, place in bodies if "messages" in body and _is_for_claude(body)]
        if not any(place[-1:] in ((), ("params",)) or "max_tokens" in body for body, place in whole):
            return None
        bodies = [(body, place) for body, place in bodies if _is_for_claude(body) or _lacks_model(body, place)]
    strays = [place for body, place in bodies if not body.keys() & _REQUEST_KEYS]
    if len(strays) == len(bodies):
        return None
    if strays:
        raise document.error("this is neither a request body nor a batch entry (`custom_id`, `params`)", strays[0])
    problem = "it holds a value that a request cannot"
    return [_bare_request(parse_body(_encoded(body, place, document, problem)), place) for body, place in bodies]
