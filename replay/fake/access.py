"""How a client gets in: the token that it fetches first, its key and version, and CORS for a web page."""

from __future__ import annotations

from ..cassette.other import OTHER, api_path
from ..protocol.clouds import path_of
from ..protocol.dialects import API, dialect_at
from ..protocol.exchange import Exchange
from ..protocol.http import Handler, HttpReply, HttpRequest
from ..protocol.traffic import BROWSER_ACCESS, Answer, Envelope
from ..rules.envelope import CORS_REFUSAL, api_key_missing, api_version_invalid, browser_access_missing
from ..rules.finding import Level
from ..rules.judge import Judge
from ..rules.registry import Violation

# Where Google's clients fetch a token before their first request, when they have our dummy credentials.
TOKEN_PATH = "/_replay/google-token"
# Where the SDKs exchange an identity token or a refresh token for an access token.
OAUTH_PATH = "/v1/oauth/token"

_ANY_ORIGIN = {"access-control-allow-origin": "*"}
_PREFLIGHT = {
    "access-control-allow-methods": "DELETE, GET, HEAD, OPTIONS, PATCH, POST, PUT",
    "access-control-allow-credentials": "true",
    "access-control-max-age": "600",
}


def answer_token(request: HttpRequest) -> Answer | None:
    """A dummy access token. `None` for a request that asks for none."""
    path = path_of(request.target)
    if request.method != "POST" or not (path == TOKEN_PATH or path.endswith(OAUTH_PATH)):
        return None
    # An SDK may store its token in the user's own profile, where a later, real run must find ours expired.
    seconds = 3600 if path == TOKEN_PATH else 1
    return Answer({"access_token": "messages-replay-dummy-token", "token_type": "Bearer", "expires_in": seconds})


def refuse_headers(request: HttpRequest, judge: Judge) -> Answer | None:
    """The API's refusal of a request to an endpoint other than Messages, for its key or its version."""
    if (
        not api_path(request.target).startswith("/v1/")
        or dialect_at(request.target) is not API
        or answer_token(request)
    ):
        return None
    envelope, transcript = Envelope.of(request.headers, complete=True), judge.transcript
    # The rules read an exchange, and this request is no part of the run's transcript.
    exchange = Exchange(
        0, API, OTHER, envelope, transcript.params_for({}), transcript.histories.empty, transcript.issued
    )
    for rule in api_key_missing, api_version_invalid:
        for violation in rule.check(exchange):
            # A health check or a browser has neither header, and is no fault of the loop.
            if envelope.has_key or envelope.version:
                judge.report(rule, violation._replace(notes=[f"in {request.method} {request.target[:200]}"]))
            if judge.rulebook.level_of(rule, violation.level) is Level.REJECTED:
                return Answer.error(rule.status, judge.mask(violation.message))
    return None


def _is_preflight(request: HttpRequest) -> bool:
    return request.method == "OPTIONS" and "access-control-request-method" in request.headers


def _lacks_browser_access(request: HttpRequest) -> bool:
    # Each cloud has a CORS policy of its own. A preflight shows no client's name, so only the path can tell.
    is_cloud = dialect_at(request.target) is not API or request.target.startswith("/anthropic/")
    announced = request.headers.get("access-control-request-headers", "").lower().replace(",", " ").split()
    return BROWSER_ACCESS not in (*request.headers, *announced) and not is_cloud


def _preflight_reply(request: HttpRequest, *, is_allowed: bool) -> HttpReply:
    allowed = {"access-control-allow-headers": request.headers.get("access-control-request-headers", "")}
    headers = {"content-type": "text/plain; charset=utf-8"} | _PREFLIGHT | allowed
    if is_allowed:
        return HttpReply(200, headers | _ANY_ORIGIN, b"OK")
    return HttpReply(400, headers, b"Disallowed CORS origin")


def allowing_any_page(request: HttpRequest, handle: Handler) -> HttpReply:
    if _is_preflight(request):
        return _preflight_reply(request, is_allowed=True)
    reply = handle(request)
    reply.headers = reply.headers | _ANY_ORIGIN | {"access-control-expose-headers": "*"}
    return reply


def answer_page(request: HttpRequest, handle: Handler, judge: Judge) -> HttpReply:
    """The reply to a request that has an `Origin`."""
    if not (_lacks_browser_access(request) and judge.rulebook.level_of(browser_access_missing) is Level.REJECTED):
        return allowing_any_page(request, handle)
    if not _is_preflight(request):
        return handle(request)
    # The browser will not send the request itself, and tells the page only that it failed.
    judge.report(browser_access_missing, Violation(CORS_REFUSAL, notes=["the browser's preflight was refused"]))
    return _preflight_reply(request, is_allowed=False)
