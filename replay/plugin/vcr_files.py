"""Where pytest-recording and pytest-vcr keep a test's file, with or without those plugins installed."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pytest

from ..settings import Settings

# The fixtures by which a project names and places the files in its own way.
NAME_FIXTURES = ("default_cassette_name", "vcr_cassette_name")
FOLDER_FIXTURE = "vcr_cassette_dir"
FOLDER_KEY = "cassette_library_dir"

_SUFFIXES = (".yaml", ".json", "")
_LONGEST_NAME = 255 - len(".yaml")


def _fixture(request: pytest.FixtureRequest | None, name: str) -> Any:
    try:
        return request and request.getfixturevalue(name)
    except pytest.FixtureLookupError:
        return None


def _as_pytest_recording_does(name: str) -> str:
    name = re.sub(r"""[<>?%*:|"'/\\]""", "-", name)
    digest = hashlib.md5(name.encode(errors="replace"), usedforsecurity=False).hexdigest()
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - len(digest) - 3]}...{digest}"


def _names(item: pytest.Item, request: pytest.FixtureRequest | None) -> Iterator[str]:
    marker, test_class = item.get_closest_marker("default_cassette"), getattr(item, "cls", None)
    own = f"{test_class.__name__}.{item.name}" if test_class else item.name
    chosen = [_fixture(request, name) for name in NAME_FIXTURES] + list(marker.args[:1] if marker else ())
    # The name that a project chose is the only one, even where its file is missing.
    yield from [os.fspath(name) for name in chosen if name] or [_as_pytest_recording_does(own), own]


def _folders(item: pytest.Item, settings: Settings, request: pytest.FixtureRequest | None) -> Iterator[Path]:
    config = _fixture(request, "vcr_config")
    chosen = [config.get(FOLDER_KEY) if isinstance(config, Mapping) else None, _fixture(request, FOLDER_FIXTURE)]
    yield from (Path(folder).absolute() for folder in chosen if folder)
    folder = item.path.parent / settings.cassette_dir
    yield from (folder / item.path.stem, folder)


def vcr_files(item: pytest.Item, settings: Settings, request: pytest.FixtureRequest | None = None) -> Iterator[Path]:
    """The likeliest first. Without `request`, the project's fixtures are not asked."""
    names = list(_names(item, request))
    for folder in _folders(item, settings, request):
        yield from (folder / f"{name}{suffix}" for name in names for suffix in _SUFFIXES)
