"""What the fake serves. A new endpoint or wire format is one more entry in `ROUTES`."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from ..cassette.batches import BATCHES
from ..protocol.exchange import Exchange
from ..protocol.http import HttpReply
from ..protocol.traffic import Answer, Target, target_of
from . import batches, files
from .codecs import codec_for
from .endpoint import Call, Endpoint
from .google_token import TOKEN_PATH, answer_google_token
from .models_endpoint import answer_models

# Writes every answer to a request, errors too. The exchange is `None` where no rule has read the request.
Codec = Callable[[Answer, Exchange | None], HttpReply]


class Route(NamedTuple):
    method: str
    # What stands at a path with its query. At a `Target`, the rules judge the request and the responder answers it.
    resolve: Callable[[str], Target | Endpoint | None]


class Routed(NamedTuple):
    """Where one request goes, and how its answer is written."""

    codec: Codec
    to: Target | Endpoint | None


def _at(
    method: str, path: str, endpoint: Callable[..., Answer | HttpReply | None], *, even_if_recorded: bool = False
) -> Route:
    """`path` is a pattern for the end of a path, as gateways add prefixes. Its groups are passed after the `Call`."""
    pattern = re.compile(f"{path}/?$")

    def resolve(target: str) -> Endpoint | None:
        if (match := pattern.search(target.partition("?")[0])) is None:
            return None

        def answer(call: Call) -> Answer | HttpReply | None:
            return endpoint(call, *map(unquote, match.groups())) if even_if_recorded or not call.recorded else None

        return answer

    return Route(method, resolve)


_ID = "([^/]+)"
ROUTES = (
    Route("POST", target_of),
    _at("GET", "/models(?:/[^/]+)?", lambda call: answer_models(call.http.target, call.fake.settings.catalogue)),
    _at("POST", TOKEN_PATH, lambda call: answer_google_token(call.http.target)),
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
            return Routed(codec_for(target), found)
    return Routed(codec_for(target), None)
