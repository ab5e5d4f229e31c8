"""What the fake serves. A new endpoint or wire format is one more entry in `ROUTES`."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import unquote

from ..protocol.exchange import Exchange
from ..protocol.http import HttpReply
from ..protocol.traffic import Answer, Target, target_of
from .codecs import reply_of
from .endpoint import Endpoint
from .google_token import TOKEN_PATH, answer_google_token
from .models_endpoint import answer_models

# Writes every answer to a request, errors too. The exchange is `None` where no rule has read the request.
Codec = Callable[[Answer, Exchange | None], HttpReply]


class Route(NamedTuple):
    method: str
    # What stands at a path with its query. At a `Target`, the rules judge the request and the responder answers it.
    resolve: Callable[[str], Target | Endpoint | None]
    codec_for: Callable[[Target], Codec] = lambda _: reply_of


class Routed(NamedTuple):
    """Where one request goes, and how its answer is written."""

    codec: Codec
    to: Target | Endpoint | None


def _at(method: str, path: str, endpoint: Callable[..., Answer | None]) -> Route:
    """`path` is a pattern for the end of a path, as gateways add prefixes. Its groups are passed after the `Call`."""
    pattern = re.compile(f"{path}/?$")

    def resolve(target: str) -> Endpoint | None:
        match = pattern.search(target.partition("?")[0])
        return match and (lambda call: endpoint(call, *map(unquote, match.groups())))

    return Route(method, resolve)


ROUTES = (
    Route("POST", target_of),
    _at("GET", "/models(?:/[^/]+)?", lambda call: answer_models(call.http.target)),
    _at("POST", TOKEN_PATH, lambda call: answer_google_token(call.http.target)),
)


def find_route(method: str, target: str) -> Routed:
    for route in () if "/v1/v1/" in target else ROUTES:
        if route.method == method and (found := route.resolve(target)):
            return Routed(route.codec_for(found) if isinstance(found, Target) else reply_of, found)
    return Routed(reply_of, None)
