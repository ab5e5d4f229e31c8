"""One request and one answer, however they travelled: over a socket, in process, or in a file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .blocks import WAITING_STOP_REASONS, blocks_of
from .clouds import Platform, platform_of_headers
from .delivery import Delivery
from .http import Sender
from .values import MAX_BODY_BYTES, Json, TooDeep, as_dict, as_text, from_json

MESSAGES = "messages"
COUNT_TOKENS = "count_tokens"
BROWSER_ACCESS = "anthropic-dangerous-direct-browser-access"

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    504: "timeout_error",
    529: "overloaded_error",
}
ERROR_STATUSES = {kind: status for status, kind in ERROR_TYPES.items()}


class Target(NamedTuple):
    endpoint: str
    # Vertex and Bedrock name the model in the path.
    model: str | None = None
    # The name of the wire format, among `DIALECTS`.
    dialect: str = "api"
    # Bedrock asks for a stream in the path too.
    stream: bool = False


class Envelope(NamedTuple):
    """What the headers say. `None` is unknown: a bare body has no headers, and recorders drop some."""

    version: str | None = None
    betas: tuple[str, ...] | None = None
    has_key: bool | None = None
    is_retry: bool = False
    # It comes from a web page, and lacks the header with which a page may call the API.
    lacks_browser_access: bool = False
    # The body is Bedrock's or Vertex's, which name the model in the URL.
    is_cloud: bool = False
    platform: Platform = Platform.API
    # Of a body for Bedrock or Vertex: its `anthropic_version`, and which of the keys that they treat apart it has.
    cloud_version: str = ""
    cloud_keys: tuple[str, ...] = ()
    # The body's length in whole megabytes.
    megabytes: int = 0
    # The request is an entry of a batch, and has the headers of that.
    is_batch: bool = False
    # The parts of the request that the trace, from which it was read, does not hold. `rules/unknown.py` names them.
    unknown: tuple[str, ...] = ()

    @classmethod
    def of(cls, headers: Mapping[str, str], *, complete: bool) -> Envelope:
        """`headers` has lower-case names. Only when they are `complete` does a missing one mean anything."""
        betas = tuple(beta for part in headers.get("anthropic-beta", "").split(",") if (beta := part.strip()))
        has_key = any(headers.get(name) for name in ("x-api-key", "authorization", "api-key"))
        length = headers.get("content-length", "")[:20]
        aws_attempt = headers.get("amz-sdk-request", "attempt=1").replace(";", " ").split()
        return cls(
            version=headers.get("anthropic-version", "" if complete else None),
            betas=betas if betas or complete else None,
            has_key=has_key if complete else None,
            is_retry=headers.get("x-stainless-retry-count", "0") != "0" or "attempt=1" not in aws_attempt,
            platform=platform_of_headers(headers),
            megabytes=int(length) >> 20 if length.isdecimal() else 0,
            lacks_browser_access=complete and "origin" in headers and BROWSER_ACCESS not in headers,
        )


class Unreadable(NamedTuple):
    """Stands in for a body that never became a value."""

    cause: str
    detail: str = ""


# A recording may hold a response without its request.
ABSENT = Unreadable("absent")


def parse_body(body: bytes | str, size: int | None = None) -> Any:
    """`size` is for a body so large that it was not kept."""
    if (size or len(body)) > MAX_BODY_BYTES:
        return Unreadable("size")
    try:
        return from_json(body)
    except TooDeep:
        return Unreadable("depth")
    except ValueError as error:
        return Unreadable("syntax", str(error))


@dataclass
class Answer:
    """What the API sent back. Status 0 is a connection that closed with no response."""

    body: Any
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    # What a stream held that its message cannot; see `assemble`.
    stream: Json = field(default_factory=dict)
    # How it came about in this run: when it was recorded, the fault that made it, and how late it is.
    recorded_at: float | None = field(default=None, compare=False)
    fault: str = field(default="", compare=False)
    delay: float = field(default=0.0, compare=False)
    # The wait that a test asked for, which the client is held to.
    retry_after: float | None = field(default=None, compare=False)
    delivery: Delivery | None = field(default=None, compare=False)
    # It is a refusal by messages-replay itself, after which no retry is expected.
    is_own: bool = field(default=False, compare=False)
    # The number of an earlier request that this one repeats, and whose answer will therefore never be sent back.
    replaces: int | None = field(default=None, compare=False)

    @classmethod
    def error(cls, status: int, message: str, code: str | None = None, details: Json | None = None) -> Answer:
        error: Json = {"type": ERROR_TYPES.get(status, "api_error"), "message": message}
        if details := ({"error_code": code} if code else {}) | (details or {}):
            error["details"] = details
        return cls({"type": "error", "error": error}, status)

    @property
    def message(self) -> Json:
        """The message, or `{}` for an error or a token count."""
        body = self.body
        return body if self.status == 200 and isinstance(body, dict) and "content" in body else {}

    @property
    def content(self) -> list[Json]:
        return blocks_of(self.message.get("content"))

    @property
    def stop_reason(self) -> str:
        return as_text(self.message.get("stop_reason"))

    @property
    def error_message(self) -> str:
        return as_text(as_dict(as_dict(self.body).get("error")).get("message"))

    @property
    def error_code(self) -> str:
        details = as_dict(as_dict(as_dict(self.body).get("error")).get("details"))
        return as_text(details.get("error_code"))

    @property
    def may_be_retried(self) -> bool:
        return self.status in (408, 409, 429) or self.status >= 500

    @property
    def was_cancelled(self) -> bool:
        """Whether the client has not had the end, as far as the fake can see. It may not have hung up yet."""
        return self.delivery is not None and self.delivery.is_unfinished

    @property
    def is_late(self) -> bool:
        """Whether a fault has slowed the answer."""
        return bool(self.delay or (self.delivery and self.delivery.seconds_between_events))

    @property
    def was_missed(self) -> bool:
        """Whether the answer is late, and the client has not had the end of it."""
        return self.is_late and self.was_cancelled

    @property
    def was_interrupted(self) -> bool:
        return "end" in self.stream

    @property
    def is_waiting(self) -> bool:
        return self.stop_reason in WAITING_STOP_REASONS and not self.was_interrupted


@dataclass
class Interaction:
    """A request as it was sent and, where known, its answer."""

    body: Any
    target: Target = Target(MESSAGES)  # noqa: RUF009 - a tuple
    envelope: Envelope = Envelope()  # noqa: RUF009 - a tuple
    time: float | None = None
    answer: Answer | None = None
    # Where the request stands in its file, as keys and indexes.
    place: tuple[str | int, ...] = ()
    # The answer was written by someone, and did not come from the API.
    is_scripted: bool = False
    # When the answer had begun to arrive, where a trace says so.
    answered_at: float | None = None
    # Equal for requests that go to one place under one account, and so share their rate limits.
    recipient: int = 0
    sender: Sender = Sender()  # noqa: RUF009 - a tuple
    # The request was accepted into its file later, so the API gave the answer to an earlier one.
    is_stale: bool = False
