"""The control routes and their JSON, which `schemas/control.openapi.json` describes.

Every other request goes to a fake.
"""

from __future__ import annotations

import hmac
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from ..cassette.documents import Document
from ..cassette.model import Cassette
from ..checking.files import CheckResult
from ..errors import FileError, InternalError, ReplayError, did_you_mean
from ..fake.access import TOKEN_PATH
from ..fake.core import Fake, Verdict
from ..protocol.http import HttpReply, HttpRequest
from ..protocol.times import timestamp
from ..protocol.traffic import Answer
from ..protocol.values import MAX_BODY_BYTES, Json, to_json
from ..protocol.views import Request
from ..report.formats import as_json
from ..report.text import advice_summary, describe_all
from ..rules.finding import masked
from ..secrets.patterns import mask
from ..transport.sockets import is_loopback
from ..words import printable
from .fakes import FAKE_KEYS, PREFIX, Fakes, Maker, Refusal

_LONGEST_MESSAGE = 600
_CUT_SHORT = {"": False, "cut_short=false": False, "cut_short=true": True}


def read_body(request: HttpRequest, keys: Sequence[str]) -> Json:
    """A control request's fields. Keys may be written with `-`, as in `pyproject.toml`, and a null is no key."""
    if request.oversize:
        raise Refusal(413, f"the body is larger than {MAX_BODY_BYTES // 1024**2} MB")
    try:
        data = Document(Path("body.json"), request.body).parse() if request.body.strip() else {}
    except FileError as error:
        raise ReplayError(f"the body{f', at line {error.line}' if error.line else ''}: {error.problem}") from None
    except ValueError as error:
        raise ReplayError(f"the body cannot be read: {error}") from None
    if not isinstance(data, dict):
        raise ReplayError('the body must be one JSON object, such as {"turns": [{"response": "Hello"}]}')
    fields = {key.replace("-", "_"): value for key, value in data.items() if value is not None}
    if "rules" in fields:
        raise Refusal(403, "`rules` would import code, so only whoever starts the server can name them, with `--rules`")
    for key in fields:
        if key not in keys:
            hint = did_you_mean(key[:200], keys) or f"; this route takes {', '.join(keys)}"
            raise ReplayError(f"unknown key `{key}`{hint}")
    return fields


def _request_json(request: Request) -> Json:
    plain = ("number", "endpoint", "body", "text", "status", "response")
    results = [vars(result) for result in request.tool_results]
    return {name: getattr(request, name) for name in plain} | {"tool_results": results}


def progress_json(fake: Fake) -> Json:
    with fake.lock:
        return {
            "requests": [_request_json(Request(exchange)) for exchange in fake.exchanges],
            # A later request may have shown that an earlier finding quotes a secret.
            "findings": [masked(finding, fake.judge.mask).as_json() for finding in fake.verdict.findings],
        }


def result_of(verdicts: Sequence[Verdict]) -> CheckResult:
    return CheckResult(
        [verdict.name for verdict in verdicts],
        sum(verdict.requests for verdict in verdicts),
        [finding for verdict in verdicts for finding in verdict.findings],
        [FileError(verdict.name, str(verdict.error)) for verdict in verdicts if verdict.error],
    )


def failure_text(verdicts: Sequence[Verdict]) -> str:
    """What failed the fakes, with each cause once."""
    errors = dict.fromkeys(f"error: {printable(str(verdict.error))}" for verdict in verdicts if verdict.error)
    failures = describe_all(failure for verdict in verdicts for failure in verdict.failures)
    return "\n\n".join(filter(None, (*errors, failures)))


def verdict_json(verdict: Verdict) -> Json:
    text = failure_text([verdict]) or advice_summary(verdict.findings)
    return {"passed": verdict.passed, **json.loads(as_json(result_of([verdict]))), "text": text}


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
