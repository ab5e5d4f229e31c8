"""A test's settings: those of `pyproject.toml`, then the command line, then its markers."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pytest

from ..errors import ReplayError, did_you_mean
from ..settings import TEST_OPTIONS, Settings, find_settings, parse_levels
from .keys import MARKER

_MARKER_OPTIONS = ("name", *TEST_OPTIONS, "freeze")
_FLAGS = ("ignore", "match", "rules", "run_code", "upstream")


def marker_options(item: pytest.Item) -> Iterator[dict[str, Any]]:
    """The options of the module's marker, then of the class's, then of the test's."""
    for marker in reversed(list(item.iter_markers(MARKER))):
        for key in marker.kwargs.keys() - set(_MARKER_OPTIONS):
            hint = did_you_mean(key, _MARKER_OPTIONS) or f"; it takes {', '.join(_MARKER_OPTIONS)}"
            raise ReplayError(f"`{MARKER}` has no option `{key}`{hint}")
        if len(marker.args) > 1:
            raise ReplayError(f"`{MARKER}` takes one cassette")
        yield dict(zip(["name"], marker.args, strict=False)) | dict(marker.kwargs)


def marker_option(item: pytest.Item, key: str) -> Any:
    return ChainMap(*reversed(list(marker_options(item)))).get(key)


def settings_of_run(config: pytest.Config) -> Settings:
    flags = {name: config.getoption(f"messages_{name}") for name in _FLAGS}
    accept = ",".join(config.getoption("messages_accept")).replace(",", " ").split()
    return find_settings(config.rootpath).with_options(
        flags | {"levels": parse_levels(config.getoption("messages_level")), "accept": accept}
    )


def settings_for(item: pytest.Item, markers: Iterable[Mapping[str, Any]] = ()) -> Settings:
    """The run's settings with the options of `markers`, each of which adds to those before it."""
    settings = settings_of_run(item.config)
    for options in markers:
        settings = settings.with_options({key: options[key] for key in options if key in TEST_OPTIONS})
    return settings
