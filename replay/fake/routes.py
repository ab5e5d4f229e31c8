"""What the fake serves. A new endpoint or wire format is one more entry in `ROUTES`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..protocol.exchange import Exchange
from ..protocol.http import HttpReply
from ..protocol.traffic import Answer, target_of
from .codecs import reply_of
from .google_token import answer_google_token
from .models_endpoint import answer_models


class Route(NamedTuple):
    method: str
    # Gives `None` for another route's target. Otherwise it gives the answer, or the endpoint at which the rules
    # judge the request and the responder answers it.
    resolve: Callable[[str], object]
    codec: Callable[[Answer, Exchange | None], HttpReply] = reply_of


ROUTES = (Route("POST", target_of), Route("GET", answer_models), Route("POST", answer_google_token))


def find_route(method: str, target: str) -> tuple[Route, object]:
    """With what the route makes of the target, which is `None` where nothing is served."""
    for route in () if "/v1/v1/" in target else ROUTES:
        if route.method == method and (found := route.resolve(target)):
            return route, found
    return ROUTES[0], None
