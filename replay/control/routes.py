"""The control routes, which `schemas/control.openapi.json` describes. Every other request goes to a fake."""

from __future__ import annotations

import hmac
import re
from collections.abc import Callable

from ..cassette.model import Cassette
from ..errors import InternalError, ReplayError
from ..fake.access import TOKEN_PATH
from ..fake.core import Fake
from ..protocol.http import HttpReply, HttpRequest
from ..protocol.times import timestamp
from ..protocol.traffic import Answer
from ..protocol.values import Json, to_json
from ..secrets.patterns import mask
from ..transport.sockets import is_loopback
from ..words import printable
from .bodies import Refusal, progress_json, read_body, verdict_json
from .fakes import PREFIX, Fakes
from .making import FAKE_KEYS, Maker

_LONGEST_MESSAGE = 600
_CUT_SHORT = {"": False, "cut_short=false": False, "cut_short=true": True}


def _require_access(request: HttpRequest, token: str | None) -> None:
    if "origin" in request.headers:
        raise Refusal(403, "the control routes answer no web page; call them from the test's own process")
    if token is not None:
        scheme, _, sent = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(sent.strip().encode(), token.encode()):
            message = "send the server's `--token` as `Authorization: Bearer TOKEN`"
            raise Refusal(401, message, {"www-authenticate": "Bearer"})
    # A page whose own name has been pointed at this machine sends a GET with no `Origin`.
    elif not is_loopback(re.sub(r":\d*$", "", request.headers.get("host", "")).strip("[]")):
        raise Refusal(403, "without `--token`, the control routes answer only at `localhost` or a loopback address")


def _reply(status: int, body: Json, headers: dict[str, str] | None = None) -> HttpReply:
    return HttpReply(status, {"content-type": "application/json", **(headers or {})}, to_json(body) + b"\n")


def _error(status: int, error: Exception, headers: dict[str, str] | None = None) -> HttpReply:
    """An error in the API's envelope, which a test's language can read already."""
    return _reply(status, Answer.error(status, printable(mask(str(error)))[:_LONGEST_MESSAGE]).body, headers)


def _cassette_of(fake: Fake) -> Cassette:
    assert fake.responder.cassette is not None
    return fake.responder.cassette


class Control:
    def __init__(self, maker: Maker, token: str | None = None) -> None:
        self._maker, self._token = maker, token
        self.fakes = Fakes()
        self.routes: dict[str, dict[str, Callable[..., HttpReply]]] = {
            "/_replay/fakes": {"POST": self._create},
            "/_replay/fakes/{id}": {"GET": self._show, "DELETE": self._end},
            "/_replay/fakes/{id}/turns": {"POST": self._append},
        }

    def handle(self, request: HttpRequest) -> HttpReply:
        if not request.target.startswith("/_replay/") or request.target == TOKEN_PATH:
            return self.fakes.handle(request)
        try:
            _require_access(request, self._token)
            return self._route(request)
        except Refusal as error:
            return _error(error.status, error, error.headers)
        except ReplayError as error:
            return _error(400, error)
        except Exception as error:
            return _error(500, InternalError(error))

    def _route(self, request: HttpRequest) -> HttpReply:
        path = request.target.partition("?")[0].rstrip("/")
        for template, methods in self.routes.items():
            if found := re.fullmatch(template.format(id="([^/]+)"), path):
                if request.method not in methods:
                    raise Refusal(405, f"{template} takes {' or '.join(methods)}", {"allow": ", ".join(methods)})
                return methods[request.method](request, *found.groups())
        raise Refusal(404, f"the control routes are {', '.join(self.routes)}; a client takes a fake's `url`")

    def _create(self, request: HttpRequest) -> HttpReply:
        fields = read_body(request, FAKE_KEYS)
        fake = self._maker.make(fields)
        id = self.fakes.add(fake, is_default=fields.get("default", False))
        recorded_at = _cassette_of(fake).recorded_at
        # Only the request knows under which name and port a container's server can be reached.
        url = f"http://{request.headers.get('host', '')}{PREFIX}{id}"
        made = {"id": id, "url": url, "recorded_at": None if recorded_at is None else timestamp(recorded_at)}
        return _reply(201, made, {"location": f"/_replay/fakes/{id}"})

    def _append(self, request: HttpRequest, id: str) -> HttpReply:
        fake, fields = self.fakes[id], read_body(request, ["turns"])
        if "turns" not in fields:
            raise ReplayError("the body needs `turns`")
        with fake.lock:
            self._maker.add_turns(fields["turns"], _cassette_of(fake), fake.settings)
            return _reply(200, {"turns": len(_cassette_of(fake).turns)})

    def _show(self, _: HttpRequest, id: str) -> HttpReply:
        return _reply(200, progress_json(self.fakes[id]))

    def _end(self, request: HttpRequest, id: str) -> HttpReply:
        query = request.target.partition("?")[2]
        if query not in _CUT_SHORT:
            raise ReplayError("this route's only query is `cut_short=true`")
        return _reply(200, verdict_json(self.fakes.end(id, cut_short=_CUT_SHORT[query])))
