"""Bedrock's streams: the API's events, each wrapped in a binary frame of an AWS event stream."""

from __future__ import annotations

import base64
import re
import struct
from collections.abc import Iterator
from zlib import crc32

from ..blocks import type_of
from ..values import Json, as_dict, from_json, to_json
from .api import api_error, type_and_message

CONTENT_TYPE = "application/vnd.amazon.eventstream"
EXCEPTION_NAME = re.compile("[A-Za-z]{1,80}Exception")

_EXCEPTIONS = {
    "invalid_request_error": "validationException",
    "rate_limit_error": "throttlingException",
    "timeout_error": "modelTimeoutException",
    "api_error": "internalServerException",
    "overloaded_error": "serviceUnavailableException",
}
_ERROR_TYPES = {name: kind for kind, name in _EXCEPTIONS.items()}

_LENGTH = struct.Struct(">I")
# The two lengths that open a frame, their checksum, and the checksum that ends it.
_FRAMING_BYTES = 16
_STRING_HEADER = 7

_FIRST_HEADER = re.compile(rb":(?:event|exception|message)-type\x07")
# Recorders often store frames as text, which ruins their lengths and checksums and spares the rest. So a stream is
# searched for its payloads, and not read frame by frame.
_PAYLOAD = re.compile(
    rb'"bytes" ?: ?(?P<event>"[A-Za-z0-9+/=\\]+")'
    rb"|:exception-type\x07\x00.(?P<exception>\w+)"
    rb'(?:[^{]{0,200}\{[^{}]{0,200}?"[Mm]essage" ?: ?(?P<message>"(?:[^"\\]|\\.)*"))?',
    re.DOTALL,
)


def _with_checksum(data: bytes) -> bytes:
    return data + _LENGTH.pack(crc32(data))


def _frame(kind: str, name: str, payload: Json) -> bytes:
    fields = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", _STRING_HEADER, len(value)) + value.encode()
        for key, value in fields.items()
    )
    rest = headers + to_json(payload)
    return _with_checksum(_with_checksum(struct.pack(">II", _FRAMING_BYTES + len(rest), len(headers))) + rest)


def encode(event: Json) -> bytes:
    if type_of(event) == "error":
        kind, message = type_and_message(event)
        name = kind[0].lower() + kind[1:] if EXCEPTION_NAME.fullmatch(kind) else _EXCEPTIONS.get(kind)
        return _frame("exception", name or "modelStreamErrorException", {"message": message})
    return _frame("event", "chunk", {"bytes": base64.b64encode(to_json(event)).decode()})


def is_event_stream(body: bytes) -> bool:
    return _FIRST_HEADER.search(body, 0, 200) is not None


def parse_events(body: bytes) -> Iterator[Json]:
    for match in _PAYLOAD.finditer(body):
        if match["event"]:
            yield as_dict(from_json(base64.b64decode(from_json(match["event"]))))
        else:
            name = match["exception"].decode()
            yield api_error(_ERROR_TYPES.get(name, name), from_json(match["message"] or b'""'))


def whole_frames(body: bytearray, start: int) -> int:
    """Where the last whole frame ends. `start` is where one begins."""
    while len(body) - start >= _FRAMING_BYTES:
        (length,) = _LENGTH.unpack_from(body, start)
        if not _FRAMING_BYTES <= length <= len(body) - start:
            break
        start += length
    return start
