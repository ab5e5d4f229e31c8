"""What the fake serves. A new endpoint is one more entry in `ROUTES`."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple
from urllib.parse import unquote

from ..cassette.batches import BATCHES
from ..protocol.dialects import dialect_at, target_of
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
    """An endpoint beside Messages, whose paths are the dialects' own."""

    method: str
    # A pattern for the end of a path, as gateways add prefixes. Its groups are passed to the endpoint.
    path: str
    endpoint: Callable[..., Answer | None]
    even_if_recorded: bool = False

    def resolve(self, target: str) -> Endpoint | None:
        match = re.search(f"{self.path}/?$", target.partition("?")[0])
        return partial(self._answer, [*map(unquote, match.groups())]) if match else None

    def _answer(self, groups: list[str], request: EndpointRequest) -> Answer | None:
        return self.endpoint(request, *groups) if self.even_if_recorded or not request.recorded else None


class Routed(NamedTuple):
    """Where one request goes, and how its answer is written."""

    dialect: Dialect
    to: Target | Endpoint | None


_ID = "([^/]+)"
ROUTES = (
    Route("GET", "/models(?:/[^/]+)?", lambda got: answer_models(got.http.target, got.fake.settings.catalogue)),
    Route("POST", f"(?:{TOKEN_PATH}|{OAUTH_PATH})", lambda got: answer_token(got.http), even_if_recorded=True),
    Route("POST", "/v1/files", files.upload, even_if_recorded=True),
    Route("GET", "/v1/files", files.list_files),
    Route("GET", f"/v1/files/{_ID}", files.retrieve_metadata),
    Route("GET", f"/v1/files/{_ID}/content", files.download),
    Route("DELETE", f"/v1/files/{_ID}", files.delete),
    Route("POST", BATCHES, batches.create, even_if_recorded=True),
    Route("GET", BATCHES, batches.list_batches, even_if_recorded=True),
    Route("GET", f"{BATCHES}/{_ID}", batches.retrieve, even_if_recorded=True),
    Route("POST", f"{BATCHES}/{_ID}/cancel", batches.cancel, even_if_recorded=True),
    Route("GET", f"{BATCHES}/{_ID}/results", batches.results, even_if_recorded=True),
    Route("DELETE", f"{BATCHES}/{_ID}", batches.delete, even_if_recorded=True),
)


# A loop sends every request to one target.
@lru_cache(maxsize=64)
def find_route(method: str, target: str) -> Routed:
    endpoints = (route.resolve(target) for route in ROUTES if route.method == method)
    to = (target_of(target) if method == "POST" else None) or next(filter(None, endpoints), None)
    return Routed(dialect_at(target), None if "/v1/v1/" in target else to)


def not_served(request: HttpRequest, judge: Judge) -> Answer:
    """The answer to a request that neither a route nor the cassette takes."""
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
