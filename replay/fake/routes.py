"""What the fake serves. A new endpoint is one more entry in `ROUTES`."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from ..cassette.batches import BATCHES
from ..protocol.dialects import dialect_at, target_of, unserved_at
from ..protocol.dialects.api import Dialect
from ..protocol.http import HttpRequest
from ..protocol.traffic import Answer, Target
from ..rules.judge import Judge
from ..rules.registry import Violation
from ..rules.replaying import no_matching_turn
from . import batches, files
from .access import OAUTH_PATH, TOKEN_PATH, answer_token
from .endpoint import Endpoint, EndpointRequest
from .models_endpoint import answer_models
from .responder import own_error

_UNKNOWN_PATH_HELP = "check the client's base URL; another endpoint is served if a cassette holds an exchange with it"
_OPENAI_HELP = (
    "choose your framework's Anthropic provider, which posts to `/v1/messages`; "
    "a test of OpenAI's format needs a mock of its own"
)


class Route(NamedTuple):
    method: str
    # What stands at a path with its query. At a `Target`, the rules judge the request and the responder answers it.
    resolve: Callable[[str], Target | Endpoint | None]


class Routed(NamedTuple):
    """Where one request goes, and how its answer is written."""

    dialect: Dialect
    to: Target | Endpoint | None


def _at(method: str, path: str, endpoint: Callable[..., Answer | None], *, even_if_recorded: bool = False) -> Route:
    """A route. `path` matches the end of a path, as gateways add prefixes, and its groups are passed to `endpoint`."""
    pattern = re.compile(f"{path}/?$")

    def resolve(target: str) -> Endpoint | None:
        if (match := pattern.search(target.partition("?")[0])) is None:
            return None

        def answer(request: EndpointRequest) -> Answer | None:
            return (
                endpoint(request, *map(unquote, match.groups())) if even_if_recorded or not request.recorded else None
            )

        return answer

    return Route(method, resolve)


_ID = "([^/]+)"
ROUTES = (
    Route("POST", target_of),
    _at(
        "GET", "/models(?:/[^/]+)?", lambda request: answer_models(request.http.target, request.fake.settings.catalogue)
    ),
    _at("POST", f"(?:{TOKEN_PATH}|{OAUTH_PATH})", lambda request: answer_token(request.http), even_if_recorded=True),
    _at("POST", "/v1/files", files.upload, even_if_recorded=True),
    _at("GET", "/v1/files", files.list_files),
    _at("GET", f"/v1/files/{_ID}", files.retrieve_metadata),
    _at("GET", f"/v1/files/{_ID}/content", files.download),
    _at("DELETE", f"/v1/files/{_ID}", files.delete),
    _at("POST", BATCHES, batches.create, even_if_recorded=True),
    _at("GET", BATCHES, batches.list_batches, even_if_recorded=True),
    _at("GET", f"{BATCHES}/{_ID}", batches.retrieve, even_if_recorded=True),
    _at("POST", f"{BATCHES}/{_ID}/cancel", batches.cancel, even_if_recorded=True),
    _at("GET", f"{BATCHES}/{_ID}/results", batches.results, even_if_recorded=True),
    _at("DELETE", f"{BATCHES}/{_ID}", batches.delete, even_if_recorded=True),
)


# A loop sends every request to one target.
@lru_cache(maxsize=64)
def find_route(method: str, target: str) -> Routed:
    for route in () if "/v1/v1/" in target else ROUTES:
        if route.method == method and (found := route.resolve(target)):
            return Routed(dialect_at(target), found)
    return Routed(dialect_at(target), None)


def not_served(request: HttpRequest, judge: Judge) -> Answer:
    """The answer to a request that neither a route nor the cassette takes."""
    if unserved := unserved_at(request.target):
        judge.report(no_matching_turn, Violation(unserved.message, help=unserved.help))
        return own_error("; ".join(unserved))
    path = request.target.partition("?")[0].rstrip("/")
    message, help = f"nothing is served at {request.method} {request.target[:200]}", _UNKNOWN_PATH_HELP
    if is_openai := path.endswith(("/chat/completions", "/v1/responses")):
        message, help = f"{message}; that is OpenAI's format, so set the client to use Anthropic's", _OPENAI_HELP
    elif "/v1/v1/" in path:
        help = "this client adds `/v1` itself, so leave it out of the base URL"
        message += f"; {help}"
    # A health check or a browser is no fault of the loop.
    if is_openai or "anthropic-version" in request.headers:
        judge.report(no_matching_turn, Violation(message, help=help))
    return own_error(message, 404)
