"""How a control request makes a fake, which fakes are open, and which of them a client's request is for."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any
from uuid import uuid4

from ..cassette import schema
from ..cassette.documents import Document
from ..cassette.files import bundled_cassettes, load_cassette
from ..cassette.format import read_turn
from ..cassette.model import SCRIPTED, Cassette, Turn
from ..cost.budget import Budget
from ..errors import FileError, ReplayError, did_you_mean
from ..fake.access import allowing_any_page, answer_token
from ..fake.core import Fake, Verdict
from ..fake.responder import own_error
from ..protocol.dialects import reply_to
from ..protocol.http import HttpReply, HttpRequest
from ..protocol.values import Json
from ..responders.cassette import replaying
from ..settings import TEST_OPTIONS, Settings

_SETTINGS = tuple(name for name in TEST_OPTIONS if name != "rules")
_SWITCHES = ("default", "freeze")
FAKE_KEYS = ("cassette", "turns", *_SWITCHES, *_SETTINGS)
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


class Refusal(ReplayError):
    """A control request that fails with another status than 400."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers or {}


def _cassette_file(name: str, folder: Path, cassette_dir: str) -> Path:
    """The file in the folder, or else the bundled cassette. Nothing shows whether a file outside the folder exists."""

    def inside(path: Path) -> Path | None:
        real = Path(os.path.realpath(path))
        return real if real.is_relative_to(folder) else None

    if "\0" in name or not inside(folder / name):
        raise Refusal(403, f"`{name}` is outside the folder that is served, which is the server's working directory")
    places = (folder, folder / cassette_dir)
    for file in filter(None, (inside(place / f"{name}{suffix}") for place in places for suffix in ("", ".yaml"))):
        if os.path.isfile(file):  # noqa: PTH113 - `Path.is_file` raises for a name that is too long
            return file
    bundled = bundled_cassettes()
    if name in bundled:
        return bundled[name]
    own = [file.stem for file in places[1].glob("*.yaml")] if inside(places[1]) else []
    hint = did_you_mean(name[:200], [*own, *bundled], 0.75)
    raise Refusal(404, f"there is no cassette `{name}` in the folder that is served, or in its `{cassette_dir}`{hint}")


def _read_turns(turns: Any, cassette: Cassette) -> list[Turn]:
    """The turns as they would follow those of `cassette`, which is left as it is."""
    if problem := schema.problem_with({"version": schema.VERSION, "origin": SCRIPTED, "turns": turns}):
        words, place = problem
        where = ".".join(map(str, place[:2]))
        raise ReplayError(words if where in words else f"in `{where}`, {words}")
    longer = replace(cassette, origin=SCRIPTED, turns=[*cassette.turns])
    for index, turn in enumerate(turns):
        try:
            read_turn(turn, longer, Document(Path("body.json"), b"{}"))
        except FileError as error:
            raise ReplayError(f"in `turns.{index}`, {error.problem}") from None
    return longer.turns[len(cassette.turns) :]


@dataclass(frozen=True)
class Maker:
    """What whoever started the server has decided for all its fakes."""

    settings: Settings
    # The only folder whose files a request may name, with its links resolved.
    folder: Path
    budget: Budget = field(default_factory=Budget)

    def make(self, fields: Json) -> Fake:
        for key in _SWITCHES:
            if not isinstance(fields.get(key, False), bool):
                raise ReplayError(f"`{key}` must be true or false")
        settings = self.settings.with_options({key: fields[key] for key in _SETTINGS if key in fields})
        if settings.run_code and not self.settings.run_code:
            raise Refusal(403, "`run_code` needs a server that was started with `--run-code`")
        cassette = self._cassette(fields["cassette"]) if "cassette" in fields else Cassette()
        self._require_runnable(cassette.turns, settings)
        self.add_turns(fields.get("turns", []), cassette, settings)
        fake = replaying(cassette, settings, fields.get("cassette"))
        fake.end_checks.append(partial(self.budget.judge, fake.judge))
        if fields.get("freeze"):
            if cassette.recorded_at is None:
                raise ReplayError("`freeze` needs a cassette with `recorded_at`")
            fake.clock.advance(cassette.recorded_at - fake.clock.now())
        return fake

    def add_turns(self, turns: Any, cassette: Cassette, settings: Settings) -> None:
        """Add all the turns to the cassette or, if one is bad, none."""
        added = _read_turns(turns, cassette)
        self._require_runnable(added, settings)
        cassette.turns += added

    def _cassette(self, name: object) -> Cassette:
        if not (isinstance(name, str) and name):
            raise ReplayError("`cassette` must be a name or a path; a script goes in `turns`")
        try:
            return load_cassette(_cassette_file(name, self.folder, self.settings.cassette_dir))
        except FileError as error:
            raise FileError(name, error.problem, error.line) from None

    def _require_runnable(self, turns: list[Turn], settings: Settings) -> None:
        if not settings.run_code and (code := next((turn for turn in turns if turn.code is not None), None)):
            needed = "`run_code`" if self.settings.run_code else "a server that was started with `--run-code`"
            raise Refusal(403, f"turn {code.number} is code, which needs {needed}")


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
