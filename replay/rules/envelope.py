"""Headers and size"""

from __future__ import annotations

from collections.abc import Iterator
from math import inf

from ..protocol.clouds import Platform
from ..protocol.exchange import Exchange
from ..protocol.models import API_VERSIONS
from ..protocol.traffic import BROWSER_ACCESS
from ..protocol.values import MAX_BODY_BYTES, MAX_DEPTH, Json, to_json
from .examples import answered, body, pick, sent, tool_result, tool_use
from .finding import Level
from .registry import DOCS, LOGS, Phase, Violation, rule

_MAX_MESSAGES = 100_000
_EARLIER_MEGABYTES = 32
_CLOUD_MEGABYTES = {Platform.BEDROCK: 20, Platform.VERTEX: 30}
CORS_REFUSAL = f"CORS requests must set '{BROWSER_ACCESS}' header"


def _nested(depth: int) -> Json:
    return {"inner": _nested(depth - 1)} if depth else {}


@rule(
    "api-key-missing",
    Level.REJECTED,
    Phase.ENVELOPE,
    status=401,
    help="send a key in `x-api-key` or `Authorization: Bearer`; the fake takes any value",
    evidence=LOGS,
    link=f"{DOCS}/api/overview",
    example=lambda bad: sent(body(), x_api_key=None) if bad else sent(body()),
)
def api_key_missing(exchange: Exchange) -> Iterator[Violation]:
    """A live request has neither key header. Recordings are exempt, since recorders remove keys."""
    if exchange.envelope.has_key is False:
        yield Violation("x-api-key header is required")


@rule(
    "browser-access-missing",
    Level.REJECTED,
    Phase.ENVELOPE,
    status=401,
    help=f"send `{BROWSER_ACCESS}: true`, as the TypeScript SDK does with `dangerouslyAllowBrowser`; "
    "a proxy should drop `Origin` instead",
    evidence=LOGS,
    link=f"{DOCS}/manage-claude/authentication#browser-based-applications",
    example=lambda bad: sent(body(), origin="http://localhost:5173", **({} if bad else {BROWSER_ACCESS: "true"})),
)
def browser_access_missing(exchange: Exchange) -> Iterator[Violation]:
    """A live request has an `Origin`, as those of a web page do, and not the header that allows browser access."""
    if exchange.envelope.lacks_browser_access and not exchange.envelope.is_cloud:
        yield Violation(CORS_REFUSAL)


@rule(
    "api-version-invalid",
    Level.REJECTED,
    Phase.ENVELOPE,
    help=f"send `anthropic-version` with one of {', '.join(API_VERSIONS)}",
    evidence="B: the versioning page; wording C",
    link=f"{DOCS}/api/versioning",
    example=lambda bad: sent(body(), anthropic_version=pick(bad, "2023-01-06", "2023-06-01")),
)
def api_version_invalid(exchange: Exchange) -> Iterator[Violation]:
    """`anthropic-version` is missing or was never a version. A date after the newest known one passes."""
    version = exchange.envelope.version
    if version == "":
        yield Violation("anthropic-version: header is required")
    elif exchange.issued.complete and version is not None and version not in API_VERSIONS:
        from_the_future = version > max(API_VERSIONS) and version.replace("-", "").isdecimal()
        if not from_the_future:
            yield Violation(f'anthropic-version: "{version}" is not a valid version')


@rule(
    "request-too-large",
    Level.REJECTED,
    Phase.ENVELOPE,
    status=413,
    help="trim the history, or upload large files and refer to them by id",
    evidence="B: the errors page; wording C",
    link=f"{DOCS}/api/errors#request-size-limits",
    example=lambda bad: sent(to_json(body()).ljust(pick(bad, MAX_BODY_BYTES + 1, 0))),
)
def request_too_large(exchange: Exchange) -> Iterator[Violation]:
    """The body is larger than 128 MB, or than 20 MB on Bedrock and 30 MB on Vertex. From 32 MB on it gets advice, since
    the API refused such a body in October 2026, and its documentation has the higher limit only after that.
    """
    envelope = exchange.envelope
    if exchange.unreadable and exchange.unreadable.cause == "size":
        yield Violation(f"Request exceeds the maximum allowed size of {MAX_BODY_BYTES >> 20} MB")
    elif envelope.megabytes and envelope.megabytes >= (most := _CLOUD_MEGABYTES.get(envelope.platform, inf)):
        yield Violation(f"Request exceeds the maximum allowed size of {most} MB")
    elif envelope.megabytes >= _EARLIER_MEGABYTES and not exchange.was_accepted:
        message = f"the body has {envelope.megabytes} MB, and the limit was {_EARLIER_MEGABYTES} MB until recently"
        yield Violation(message, notes=["other platforms and gateways may still refuse it"], level=Level.ADVICE)


@rule(
    "body-not-json",
    Level.REJECTED,
    Phase.ENVELOPE,
    needs="unreadable",
    help="send one JSON object in UTF-8, without NaN or half of a surrogate pair",
    evidence=LOGS,
    link=f"{DOCS}/api/errors",
    example=lambda bad: sent(to_json(body()) + pick(bad, b",", b" ")),
)
def body_not_json(exchange: Exchange) -> Iterator[Violation]:
    """The body is not a JSON object."""
    if exchange.unreadable and exchange.unreadable.cause == "syntax":
        yield Violation(f"The request body is not valid JSON: {exchange.unreadable.detail}")


@rule(
    "request-too-deep",
    Level.REJECTED,
    Phase.ENVELOPE,
    needs="unreadable",
    help="flatten the value, or send it as text",
    evidence="a limit of messages-replay; the API's own is not known",
    example=lambda bad: answered(tool_result(), calls=[tool_use(input=_nested(pick(bad, MAX_DEPTH, 10)))]),
)
def request_too_deep(exchange: Exchange) -> Iterator[Violation]:
    """A message or another field nests more than 128 levels deep."""
    if exchange.unreadable and exchange.unreadable.cause == "depth":
        yield Violation(f"messages-replay (not the API): the request nests more than {MAX_DEPTH} levels deep")


@rule(
    "too-many-messages",
    Level.REJECTED,
    Phase.ENVELOPE,
    help="trim or summarise the history",
    evidence="A: the SDK's request type; wording unknown",
    link=f"{DOCS}/api/messages/create",
    example=lambda bad: body(*["a"] * pick(bad, _MAX_MESSAGES + 1, 2)),
)
def too_many_messages(exchange: Exchange) -> Iterator[Violation]:
    """A request has more than 100,000 messages."""
    if exchange.prefix.length > _MAX_MESSAGES:
        yield Violation(f"messages: at most {_MAX_MESSAGES} messages are allowed", "messages")
