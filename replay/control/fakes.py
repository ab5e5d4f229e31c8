"""The fakes that are open, and which of them a client's request is for."""

from __future__ import annotations

import re
from dataclasses import replace
from threading import Lock
from uuid import uuid4

from ..fake.access import allowing_any_page, answer_token
from ..fake.core import Fake, Verdict
from ..fake.responder import own_error
from ..protocol.dialects import reply_to
from ..protocol.http import HttpReply, HttpRequest
from .bodies import Refusal

PREFIX = "/_fakes/"

_OWN_URL = re.compile(rf"{PREFIX}(?P<id>[^/?]*)/*(?P<rest>.*)")
_NO_DEFAULT = (
    "no fake answers the server's bare URL now; give the client the `url` of `POST /_replay/fakes`, "
    'or make a fake with `"default": true`'
)
_ENDED = "the fake at this URL has ended, or was never made; wait for the client before the test ends its fake"
_DISPLACED = (
    "two fakes with `default` were open at once, and the later one got the requests of both; "
    "run such tests one after the other"
)


def needs_a_fake(request: HttpRequest) -> bool:
    """Whether a request needs a fake to answer it. A health check does not, nor does a service's first token."""
    return (request.method == "POST" or "anthropic-version" in request.headers) and answer_token(request) is None


def without_a_fake(request: HttpRequest, why: str) -> HttpReply:
    """The refusal of a request that has no fake, in a form that any client can show, a page or a cloud's too."""

    def answer(request: HttpRequest) -> HttpReply:
        return reply_to(request, answer_token(request) or own_error(why))

    return allowing_any_page(request, answer) if "origin" in request.headers else answer(request)


class Fakes:
    def __init__(self) -> None:
        self._open: dict[str, Fake] = {}
        self._default = ""
        # The open fakes that took the bare URL from another, or lost it to one.
        self._displaced: set[str] = set()
        self._lock = Lock()
        # How many requests came for a fake that was not open.
        self.strays = 0

    def add(self, fake: Fake, *, is_default: bool) -> str:
        """The latest default answers, so that a test which never ended its fake does not fail those after it."""
        id = uuid4().hex
        with self._lock:
            self._open[id] = fake
            if is_default:
                self._displaced.update((self._default, id) if self._default in self._open else ())
                self._default = id
        return id

    def __getitem__(self, id: str) -> Fake:
        if (fake := self._open.get(id)) is None:
            raise Refusal(404, f"there is no fake `{id}`; it has ended, or was never made")
        return fake

    def end(self, id: str, *, cut_short: bool = False) -> Verdict:
        """Finish a fake and forget it."""
        with self._lock:
            fake, is_displaced = self[id], id in self._displaced
            del self._open[id]
            self._displaced.discard(id)
        verdict = fake.finish(cut_short=cut_short)
        return _with_note(verdict, _DISPLACED) if is_displaced else verdict

    def end_all(self) -> list[Verdict]:
        return [self.end(id) for id in list(self._open)]

    def handle(self, request: HttpRequest) -> HttpReply:
        id, why = self._default, _NO_DEFAULT
        if own := _OWN_URL.match(request.target):
            id, why = own["id"], _ENDED
            # A reply may hold a URL, which has to lead back to this fake.
            headers = request.headers | {"x-forwarded-prefix": PREFIX + id}
            request = replace(request, target=f"/{own['rest']}", headers=headers)
        if fake := self._open.get(id):
            return fake.handle(request)
        with self._lock:
            self.strays += needs_a_fake(request)
        return without_a_fake(request, why)


def _with_note(verdict: Verdict, note: str) -> Verdict:
    noted = {finding: replace(finding, notes=(note, *finding.notes)) for finding in verdict.failures}
    findings = [noted.get(finding, finding) for finding in verdict.findings]
    return verdict._replace(findings=findings, failures=[noted[finding] for finding in verdict.failures])
