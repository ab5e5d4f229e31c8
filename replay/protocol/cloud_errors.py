"""The clouds' errors and the API's, each in the other's envelope.

A cassette holds the API's envelope, so that it plays through any platform. Where a cloud's name for an error does not
follow from the status, it is kept as the error's `type`.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from .clouds import without_ids
from .traffic import ERROR_TYPES, Answer
from .values import Json, as_dict, as_list, as_text

# From the service model of `bedrock-runtime`.
_EXCEPTIONS = {
    400: "ValidationException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    424: "ModelErrorException",
    429: "ThrottlingException",
    500: "InternalServerException",
    503: "ServiceUnavailableException",
}
# For the API's statuses that the model does not have, the nearest that it does.
_BEDROCK_STATUSES = {401: 403, 402: 403, 413: 400, 504: 408, 529: 503}
_STATUSES_BY_TYPE = {kind: status for status, kind in ERROR_TYPES.items()}
_STREAM_EXCEPTIONS = {
    "invalid_request_error": "validationException",
    "rate_limit_error": "throttlingException",
    "timeout_error": "modelTimeoutException",
    "api_error": "internalServerException",
    "overloaded_error": "serviceUnavailableException",
}
# Google answers these before the model sees the request. Any other error is the API's own, passed on.
_GOOGLE_STATUSES = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}

_EXCEPTION_NAME = re.compile("[A-Za-z]{1,80}Exception")
_GOOGLE_NAME = re.compile("[A-Z_]+")


def _type_and_message(body: object) -> tuple[str, str]:
    error = as_dict(as_dict(body).get("error"))
    return as_text(error.get("type")), as_text(error.get("message") or as_dict(body).get("message") or body)


def _envelope(kind: str, message: object) -> Json:
    return {"type": "error", "error": {"type": kind, "message": without_ids(as_text(message))}}


def bedrock_error(answer: Answer) -> tuple[int, str, Json]:
    """The status, the exception's name and the body."""
    kind, message = _type_and_message(answer.body)
    if _EXCEPTION_NAME.fullmatch(kind):
        return answer.status, kind[0].upper() + kind[1:], {"message": message}
    # A stream that failed before its first event is stored as a 529, whatever its error.
    status = _STATUSES_BY_TYPE.get(kind, 529) if answer.status == 529 else answer.status
    status = _BEDROCK_STATUSES.get(status, status)
    return status, _EXCEPTIONS.get(status) or _EXCEPTIONS[500 if status > 500 else 400], {"message": message}


def exception_of_event(event: Json) -> tuple[str, str]:
    """The name and the message with which an `error` event ends a Bedrock stream."""
    kind, message = _type_and_message(event)
    if _EXCEPTION_NAME.fullmatch(kind):
        return kind[0].lower() + kind[1:], message
    return _STREAM_EXCEPTIONS.get(kind, "modelStreamErrorException"), message


def error_of_exception(name: str, message: str) -> Json:
    return _envelope(next((kind for kind, known in _STREAM_EXCEPTIONS.items() if known == name), name), message)


def google_error(answer: Answer) -> Json | None:
    """`None` where Vertex gives the API's envelope."""
    kind, message = _type_and_message(answer.body)
    name = kind if _GOOGLE_NAME.fullmatch(kind) else _GOOGLE_STATUSES.get(answer.status)
    return {"error": {"code": answer.status, "message": message, "status": name}} if name else None


def in_api_envelope(status: int, headers: Mapping[str, str], body: object) -> object:
    """The body of an error from any platform."""
    # Google puts the error of a stream in a list.
    fields = as_dict(next(iter(as_list(body)), body))
    error = as_dict(fields.get("error"))
    if error.keys() >= {"code", "message", "status"}:
        name, usual, message = as_text(error["status"]), _GOOGLE_STATUSES.get(status), error["message"]
    elif "x-amzn-errortype" in headers and not error:
        name, usual = headers["x-amzn-errortype"].partition(":")[0], _EXCEPTIONS.get(status)
        message = fields.get("message") or fields.get("Message")
    else:
        return body
    return _envelope(ERROR_TYPES.get(status, "api_error") if name == usual else name, message)
