"""One test's run, from the marker to the verdict. Imported only when a test uses the fixture."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import datetime
from typing import Any

import pytest

from ..api import FindingsError, MessagesAPI, verdict_of
from ..cassette.files import load_cassette
from ..cassette.model import Cassette
from ..errors import ReplayError, did_you_mean
from ..fake.core import Fake
from ..fake.run import Run
from ..settings import Settings, find_settings, parse_levels
from ..transport.environment import patched_environment, variables_for
from ..transport.redirect import redirected
from ..words import printable
from .freezing import frozen_at, moment_for
from .locating import cassette_path, shown_path
from .recording import RECORDING_SESSION
from .replaying import ENVIRONMENT, MARKER, RUN

_FROZEN_AT: pytest.StashKey[datetime | None] = pytest.StashKey()
_MARKER_OPTIONS = ("name", "ignore", "levels", "expect", "ignore_drift", "max_requests", "simulate_usage", "freeze")


def marker_options(item: pytest.Item) -> dict[str, Any]:
    """A test's marker adds to its class's and its module's."""
    options: dict[str, Any] = {}
    for marker in reversed(list(item.iter_markers(MARKER))):
        for key in marker.kwargs.keys() - set(_MARKER_OPTIONS):
            hint = did_you_mean(key, _MARKER_OPTIONS) or f"; it takes {', '.join(_MARKER_OPTIONS)}"
            raise ReplayError(f"`{MARKER}` has no option `{key}`{hint}")
        if len(marker.args) > 1:
            raise ReplayError(f"`{MARKER}` takes one cassette")
        options |= dict(zip(["name"], marker.args, strict=False)) | dict(marker.kwargs)
    return options


def settings_for(item: pytest.Item, options: dict[str, Any]) -> Settings:
    """`pyproject.toml`, then the command line, then the marker."""
    config = item.config
    flags = {"ignore": config.getoption("messages_ignore"), "levels": parse_levels(config.getoption("messages_level"))}
    flags["upstream"] = config.getoption("messages_upstream")
    own = {key: value for key, value in options.items() if key not in ("name", "expect", "freeze")}
    return find_settings(config.rootpath).with_overrides(**flags).with_overrides(**own)


def _start_run(item: pytest.Item, options: dict[str, Any]) -> Run:
    settings, expect = settings_for(item, options), options.get("expect", ())
    if item.get_closest_marker(MARKER) is None:
        return Fake(Cassette(), settings, expect)
    path = cassette_path(item, options.get("name"), settings)
    recording = item.config.pluginmanager.get_plugin(RECORDING_SESSION)
    recorder: Run | None = recording.recorder_for(item, path, settings, options) if recording else None
    if recorder is not None:
        return recorder
    if not path.exists():
        raise ReplayError(
            f"there is no cassette at {shown_path(item, path)}; record it with `pytest --messages-record=missing`"
        )
    return Fake(load_cassette(path), settings, expect, name=shown_path(item, path))


def run_for(item: pytest.Item) -> Run:
    try:
        options = marker_options(item)
        run = _start_run(item, options)
        item.stash[_FROZEN_AT] = moment_for(run) if options.get("freeze") else None
        return run
    except ReplayError as error:
        raise pytest.fail.Exception(f"messages-replay: {printable(str(error))}", pytrace=False) from None


@contextmanager
def activated(item: pytest.Item, run: Run) -> Iterator[MessagesAPI]:
    """Every client reaches `run`: new ones through the environment, and existing ones through the redirect."""
    api = MessagesAPI._over(run)
    item.stash[RUN] = run
    item.stash[ENVIRONMENT] = variables_for(api.url, keep_credentials=run.forwards)
    try:
        with (
            patched_environment(item.stash[ENVIRONMENT]),
            redirected(run),
            frozen_at(moment) if (moment := item.stash.get(_FROZEN_AT, None)) else nullcontext(),
        ):
            yield api
    finally:
        api._close(cut_short=True)
        # pytest keeps every item until the session ends.
        del item.stash[RUN], item.stash[ENVIRONMENT]


def conclude(run: Run, error: BaseException | None) -> None:
    """Fail the test for the run's findings. `error` is how the test's own code ended."""
    __tracebackhide__ = True
    run.finish(cut_short=error is not None)
    verdict = verdict_of(run, error)
    if not isinstance(verdict, FindingsError):
        if verdict is not None:
            raise verdict
        return
    text = str(verdict)
    if error is not None and not isinstance(error, FindingsError):
        first_line = str(error).partition("\n")[0]
        text += f"\n\nThe test then ended with {type(error).__name__}: {printable(first_line)[:160]}"
    raise pytest.fail.Exception(text, pytrace=False) from None
