"""One test's fake, from the marker to the verdict. Imported only when a test uses the fixture."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from datetime import datetime
from typing import Any

import pytest

from ..api import FindingsError, MessagesAPI, raise_for
from ..cassette.files import load_cassette
from ..cassette.model import Cassette
from ..errors import ReplayError, did_you_mean
from ..fake.core import Fake
from ..responders.cassette import replaying
from ..settings import TEST_OPTIONS, Settings, find_settings, parse_levels
from ..transport.environment import patched_environment, variables_for
from ..transport.redirect import redirected
from ..words import printable
from .freezing import frozen_at, moment_for
from .keys import ENVIRONMENT, FAKE, MARKER, RECORDING_SESSION
from .locating import cassette_path, shown_path

_FROZEN_AT: pytest.StashKey[datetime | None] = pytest.StashKey()
_MARKER_OPTIONS = ("name", *TEST_OPTIONS, "freeze")


@contextmanager
def as_failure() -> Iterator[None]:
    """Bad usage fails the test with no traceback."""
    try:
        yield
    except ReplayError as error:
        raise pytest.fail.Exception(f"messages-replay: {printable(str(error))}", pytrace=False) from None


def marker_options(item: pytest.Item) -> Iterator[dict[str, Any]]:
    """Those of the module's marker, then of the class's, then of the test's."""
    for marker in reversed(list(item.iter_markers(MARKER))):
        for key in marker.kwargs.keys() - set(_MARKER_OPTIONS):
            hint = did_you_mean(key, _MARKER_OPTIONS) or f"; it takes {', '.join(_MARKER_OPTIONS)}"
            raise ReplayError(f"`{MARKER}` has no option `{key}`{hint}")
        if len(marker.args) > 1:
            raise ReplayError(f"`{MARKER}` takes one cassette")
        yield dict(zip(["name"], marker.args, strict=False)) | dict(marker.kwargs)


def marker_option(item: pytest.Item, key: str) -> Any:
    return ChainMap(*reversed(list(marker_options(item)))).get(key)


def settings_for(item: pytest.Item, markers: Iterable[Mapping[str, Any]] = ()) -> Settings:
    """`pyproject.toml`, then the command line, then the markers. Each adds to those before it."""
    flag = item.config.getoption
    flags = {name: flag(f"messages_{name}") for name in ("ignore", "upstream")}
    settings = find_settings(item.config.rootpath).with_options(
        flags | {"levels": parse_levels(flag("messages_level"))}
    )
    for options in markers:
        settings = settings.with_options({key: options[key] for key in options if key in TEST_OPTIONS})
    return settings


def _fake_for(item: pytest.Item) -> Fake:
    settings, name = settings_for(item, marker_options(item)), marker_option(item, "name")
    if item.get_closest_marker(MARKER) is None:
        return replaying(Cassette(), settings)
    path = cassette_path(item, name, settings)
    recording = item.config.pluginmanager.get_plugin(RECORDING_SESSION)
    fake: Fake | None = recording.fake_for(item, path, settings, is_shared=bool(name)) if recording else None
    if fake is None and not path.exists():
        raise ReplayError(
            f"there is no cassette at {shown_path(item, path)}; record it with `pytest --messages-record=missing`"
        )
    return fake or replaying(load_cassette(path), settings, shown_path(item, path))


def fake_for(item: pytest.Item) -> Fake:
    with as_failure():
        fake = _fake_for(item)
        item.stash[_FROZEN_AT] = moment_for(fake) if marker_option(item, "freeze") else None
        return fake


@contextmanager
def activated(item: pytest.Item, fake: Fake) -> Iterator[MessagesAPI]:
    """Every client reaches `fake`: new ones through the environment, and existing ones through the redirect."""
    api = MessagesAPI._over(fake)
    item.stash[FAKE] = fake
    item.stash[ENVIRONMENT] = variables_for(api.url, keep_credentials=fake.forwards)
    try:
        with (
            patched_environment(item.stash[ENVIRONMENT]),
            redirected(fake),
            frozen_at(moment) if (moment := item.stash.get(_FROZEN_AT, None)) else nullcontext(),
        ):
            yield api
    finally:
        api._close(cut_short=True)
        # pytest keeps every item until the session ends.
        del item.stash[FAKE], item.stash[ENVIRONMENT]


def conclude(fake: Fake, error: BaseException | None) -> None:
    """Fail the test for the run's findings. `error` is how the test's own code ended."""
    __tracebackhide__ = True
    try:
        raise_for(fake.finish(cut_short=error is not None), error)
    except FindingsError as findings:
        text = str(findings)
        if error is not None and not isinstance(error, FindingsError):
            first_line = fake.judge.mask(str(error)).partition("\n")[0]
            text += f"\n\nThe test then ended with {type(error).__name__}: {printable(first_line)[:160]}"
        raise pytest.fail.Exception(text, pytrace=False) from None
