"""One test's fake, from the marker to the verdict. Imported only when a test uses the fixture."""

from __future__ import annotations

import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from textwrap import shorten

import pytest

from ..api import FindingsError, MessagesAPI, raise_for
from ..cassette.files import unadopted_hint
from ..cassette.model import Cassette
from ..errors import ReplayError
from ..fake.core import Fake
from ..fake.responder import Incoming, own_error
from ..protocol.traffic import Answer
from ..responders.cassette import CassetteResponder, replaying
from ..rules.finding import Level
from ..rules.registry import Violation
from ..rules.replaying import no_matching_turn, turns_unplayed
from ..rules.rulebook import Rulebook
from ..settings import Settings
from ..transport.destination import redirected, to_fake
from ..transport.environment import own_variables, patched_environment
from ..words import printable
from .failing import as_failure
from .guard import start_guard
from .inventory import is_shared, rename_hint
from .keys import ENVIRONMENT, FAKE, MARKER, RECORDING_SESSION
from .options import cassette_path, cassette_to_play, marker_option, marker_options, settings_for, shown_path
from .pytest_internals import TIMING_MODULE

# For a test that records into a shared cassette, whose one time has to serve the other tests too.
SHARED_TIME: pytest.StashKey[float | None] = pytest.StashKey()
_MOST_CHARACTERS = 160


def _frozen(item: pytest.Item, fake: Fake) -> AbstractContextManager[object]:
    """Holds the clock at the time of the recording, for a test whose marker has `freeze=True`."""
    if not marker_option(item, "freeze"):
        return nullcontext()
    from freezegun import freeze_time

    cassette = fake.responder.cassette
    # A new cassette keeps whole seconds, and the prompt may show all that there is.
    seconds = item.stash.get(SHARED_TIME, None) or (int(time.time()) if cassette is None else cassette.recorded_at)
    if seconds is None:
        raise ReplayError(f"`freeze=True` needs a cassette with `recorded_at`, and {fake.name} has none")
    # Without `real_asyncio`, async retries hang and async timeouts never fire.
    return freeze_time(datetime.fromtimestamp(seconds, timezone.utc), real_asyncio=True, ignore=[TIMING_MODULE])


class _MissingCassette(CassetteResponder):
    """A responder for a cassette that is not there, and is only missed once a request needs it."""

    def __init__(self, name: str, explain: Callable[[], str]) -> None:
        super().__init__(Cassette(), name)
        self._explain = explain

    def respond(self, incoming: Incoming) -> Answer | None:
        if self.cassette.turns:
            return super().respond(incoming)
        self.judge.report(no_matching_turn, Violation(problem := self._explain()), incoming.exchange)
        return own_error(problem)


def _missing(item: pytest.Item, path: Path) -> str:
    problem = f"there is no cassette at {shown_path(item, path)}; record it with `pytest --messages-record=missing`"
    return problem + rename_hint(path, item) + unadopted_hint(path)


def _may_send_nothing(item: pytest.Item, settings: Settings) -> bool:
    """Whether a test needs no file until it sends, as under vcrpy, whose marker often stands on silent tests."""
    is_inherited = all(marker.name != MARKER for marker in item.own_markers)
    is_lenient = Rulebook(settings).level_of(turns_unplayed) in (None, Level.ADVICE)
    return is_inherited or is_lenient or item.get_closest_marker("vcr") is not None


@as_failure()
def fake_for(request: pytest.FixtureRequest) -> Fake:
    item = request.node
    settings, name = settings_for(item, marker_options(item)), marker_option(item, "name")
    if item.get_closest_marker(MARKER) is None:
        return replaying(Cassette(), settings)
    path = cassette_path(item, name, settings, request)
    shown, is_optional = shown_path(item, path), not name and not path.exists() and _may_send_nothing(item, settings)
    if recording := item.config.pluginmanager.get_plugin(RECORDING_SESSION):
        fake: Fake | None = recording.fake_for(item, path, settings, is_shared=bool(name), is_optional=is_optional)
        if fake is not None:
            return fake
    if path.exists():
        return replaying(
            cassette_to_play(item, path, is_named=bool(name)), settings, shown, partial(is_shared, path, item)
        )
    if not is_optional:
        raise ReplayError(_missing(item, path))
    return Fake(_MissingCassette(shown, partial(_missing, item, path)), Rulebook(settings))


@contextmanager
def activated(item: pytest.Item, fake: Fake) -> Iterator[MessagesAPI]:
    """Leads every client to `fake`: those of this process through the redirect, and others through the environment."""
    with as_failure():
        frozen = _frozen(item, fake)
    start_guard(item.config)
    api = MessagesAPI._over(fake)
    item.stash[FAKE] = fake
    item.stash[ENVIRONMENT] = own_variables(api.url, fake)
    try:
        with (
            patched_environment(item.stash[ENVIRONMENT]),
            redirected(to_fake(api._server, fake, before_mocks=not isinstance(fake.responder, _MissingCassette))),
            frozen,
        ):
            yield api
    finally:
        api._close(cut_short=True)
        # pytest keeps every item until the session ends.
        del item.stash[FAKE], item.stash[ENVIRONMENT]


def own_line(item: pytest.Item, error: BaseException, mask: Callable[[str], str]) -> list[str]:
    """The place and the source of the innermost line of the project's own code that `error` came through, if any."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if (file := Path(frame.filename)).is_relative_to(item.config.rootpath) and "site-packages" not in file.parts:
            return [f"  --> {shown_path(item, file)}:{frame.lineno}", f"  {mask(frame.line or '')}"]
    return []


def _ending(item: pytest.Item, error: BaseException, findings: str, mask: Callable[[str], str]) -> str:
    """Where the project's own code was, and the error's words unless they only repeat a finding."""
    lines = [f"The test then ended with {type(error).__name__}"]
    words = mask(str(error)).partition("\n")[0]
    # The SDK's errors, and most frameworks', carry the status of the refusal that the finding explains.
    if words and not (getattr(error, "status_code", None) and "rejected[" in findings):
        lines[0] += f": {shorten(words, _MOST_CHARACTERS, placeholder=' …')}"
    return "\n".join(map(printable, [*lines, *own_line(item, error, mask)]))


def conclude(item: pytest.Item, fake: Fake, error: BaseException | None) -> None:
    """Fail the test for the run's findings. `error` is how the test's own code ended."""
    __tracebackhide__ = True
    try:
        raise_for(fake.finish(cut_short=error is not None), error)
    except FindingsError as findings:
        text = str(findings)
        if error is not None and not isinstance(error, FindingsError):
            text += f"\n\n{_ending(item, error, text, fake.judge.mask)}"
        raise pytest.fail.Exception(text, pytrace=False) from None
