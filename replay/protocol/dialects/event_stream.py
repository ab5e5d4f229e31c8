"""Bedrock's streams: named JSON payloads in the binary frames of an AWS event stream."""

from __future__ import annotations

import base64
import json
import re
import struct
from collections.abc import Iterator
from zlib import crc32

from ..blocks import type_of
from ..values import Json, TooDeep, as_dict, as_text, from_json, to_json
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
_NAME = re.compile(r":(?:event|exception)-type\x07(?:\x00.)?(\w+)", re.DOTALL | re.ASCII)


def _with_checksum(data: bytes) -> bytes:
    return data + _LENGTH.pack(crc32(data))


def frame(name: str, payload: Json, kind: str = "event") -> bytes:
    fields = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", _STRING_HEADER, len(value)) + value.encode()
        for key, value in fields.items()
    )
    rest = headers + to_json(payload)
    return _with_checksum(_with_checksum(struct.pack(">II", _FRAMING_BYTES + len(rest), len(headers))) + rest)


def encode(event: Json) -> bytes:
    """One of the API's events as `InvokeModel` sends it. Converse sends an error in the same way."""
    if type_of(event) == "error":
        kind, message = type_and_message(event)
        name = kind[0].lower() + kind[1:] if EXCEPTION_NAME.fullmatch(kind) else _EXCEPTIONS.get(kind)
        return frame(name or "modelStreamErrorException", {"message": message}, "exception")
    return frame("chunk", {"bytes": base64.b64encode(to_json(event)).decode()})


def is_event_stream(body: bytes) -> bool:
    return _FIRST_HEADER.search(body, 0, 200) is not None


def frame_names(body: bytes) -> list[str]:
    return _NAME.findall(body.decode(errors="replace"))


def payloads(body: bytes) -> Iterator[tuple[str, Json]]:
    """The name and the payload of each frame, but for one that was cut off. Raises `ValueError` for a damaged one."""
    _, *parts = _NAME.split(body.decode(errors="replace"))
    for name, rest in zip(parts[::2], parts[1::2], strict=True):
        text = rest[rest.find("{") :] if "{" in rest else ""
        try:
            yield name, json.JSONDecoder().raw_decode(text)[0]
        except json.JSONDecodeError as error:
            if error.pos < len(text) and not error.msg.startswith("Unterminated"):
                raise
        except RecursionError:
            raise TooDeep from None


def error_event(name: str, payload: Json) -> Json:
    return api_error(_ERROR_TYPES.get(name, name), payload.get("message") or payload.get("Message"))


def parse_events(body: bytes) -> Iterator[Json]:
    """The API's events in a stream of `InvokeModel`."""
    for name, payload in payloads(body):
        if name != "chunk":
            yield error_event(name, payload)
        elif encoded := as_text(payload.get("bytes")):
            yield as_dict(from_json(base64.b64decode(encoded)))


def whole_frames(body: bytearray, start: int) -> int:
    """Where the last whole frame ends. `start` is where one begins."""
    while len(body) - start >= _FRAMING_BYTES:
        (length,) = _LENGTH.unpack_from(body, start)
        if not _FRAMING_BYTES <= length <= len(body) - start:
            break
        start += length
    return start
