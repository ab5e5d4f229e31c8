"""What a test's markers and the run's options stand for: the test's settings, and the file of its cassette.

The settings are those of `pyproject.toml`, then the command line, then the markers. The file may be where
pytest-recording or pytest-vcr keeps it, with or without those plugins installed.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import pytest

from ..cassette.files import bundled_cassettes, load_cassette, read_recording
from ..cassette.model import Cassette
from ..errors import ReplayError, did_you_mean
from ..protocol.dialects import dialect_of
from ..settings import TEST_OPTIONS, Settings, find_settings, parse_levels
from .keys import MARKER

_MARKER_OPTIONS = ("name", *TEST_OPTIONS, "freeze")
_FLAGS = ("accept", "ignore", "match", "rules", "run_code", "upstream")
# The fixtures by which a project names and places the files in its own way.
NAME_FIXTURES = ("default_cassette_name", "vcr_cassette_name")
FOLDER_FIXTURE = "vcr_cassette_dir"
FOLDER_KEY = "cassette_library_dir"

_SUFFIXES = (".yaml", ".json", "")
_LONGEST_NAME = 255 - len(".yaml")
BESIDE_VCRPY = ".messages.yaml"

_LONGEST_STEM = 100
# Windows reserves these whatever follows the dot.
_WINDOWS_DEVICE = re.compile(r"(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)", re.IGNORECASE)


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


def flags_of_run(config: pytest.Config) -> dict[str, Any]:
    """The command line, as options of the settings."""
    flags = {name: config.getoption(f"messages_{name}") for name in _FLAGS}
    return flags | {"levels": parse_levels(config.getoption("messages_level"))}


def settings_of_run(config: pytest.Config) -> Settings:
    return find_settings(config.rootpath).with_options(flags_of_run(config))


def settings_for(item: pytest.Item, markers: Iterable[Mapping[str, Any]] = ()) -> Settings:
    """The run's settings with the options of `markers`, each of which adds to those before it."""
    settings = settings_of_run(item.config)
    for options in markers:
        settings = settings.with_options({key: options[key] for key in options if key in TEST_OPTIONS})
    return settings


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
    """The paths that vcrpy's file for a test may have, likeliest first. Without `request`, no fixture is asked."""
    names = list(_names(item, request))
    for folder in _folders(item, settings, request):
        yield from (folder / f"{name}{suffix}" for name in names for suffix in _SUFFIXES)


def portable_stem(name: str, *, has_twin: bool = False) -> str:
    """A file name that is valid everywhere, and that no other test id gives, even where case is folded."""
    plain = re.sub(r"[^A-Za-z0-9_.]+", "-", name).strip("-.")[:_LONGEST_STEM] or "test"
    is_device = _WINDOWS_DEVICE.match(plain) is not None
    # Function and class names are kept as they are; a parameter can be anything, so its hash tells it apart.
    if plain == name and not has_twin and not is_device:
        return name
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{plain.replace('.', '_') if is_device else plain}-{digest}"


def _has_twin(node: pytest.Item | pytest.Class) -> bool:
    """Another name beside it differs only in case. The namespace says so, whichever tests are selected."""
    folded = node.name.lower()
    names = dir(getattr(node.parent, "obj", None)) if node.name != folded else ()
    return any(name != node.name and name.lower() == folded for name in names)


def own_cassette_path(item: pytest.Item, settings: Settings) -> Path:
    nodes: list[pytest.Item | pytest.Class] = [
        *(node for node in item.listchain() if isinstance(node, pytest.Class)),
        item,
    ]
    stem = portable_stem(".".join(node.name for node in nodes), has_twin=any(map(_has_twin, nodes)))
    return item.path.parent / settings.cassette_dir / item.path.stem / f"{stem}.yaml"


def holds_claude_traffic(file: Path) -> bool:
    recording = read_recording(file)
    return recording.cassette is not None or bool(recording.found or recording.others)


def _unnamed_cassette_path(item: pytest.Item, settings: Settings, request: pytest.FixtureRequest | None) -> Path:
    own = own_cassette_path(item, settings)
    existing = filter(os.path.isfile, chain([own], vcr_files(item, settings, request)))
    if item.get_closest_marker("vcr") is None:
        return next(existing, own)
    # The usual name may be vcrpy's too, which could not read a cassette of ours.
    beside = own.with_suffix(BESIDE_VCRPY)
    return beside if beside.exists() else next(filter(holds_claude_traffic, existing), beside)


def cassette_path(
    item: pytest.Item,
    name: str | os.PathLike[str] | None,
    settings: Settings,
    request: pytest.FixtureRequest | None = None,
) -> Path:
    """The file that exists, or else the one to record. With `request`, the project's vcrpy fixtures have a say."""
    if name is None:
        return _unnamed_cassette_path(item, settings, request)
    folder = item.path.parent / settings.cassette_dir
    own = [folder / name, folder / f"{name}.yaml"]
    candidates = [*own, item.path.parent / name, item.config.rootpath / name, Path(name).absolute()]
    # pytest-recording takes a name as one in the folder of the module.
    candidates.append(folder / item.path.stem / name)
    existing = next((path for path in candidates if path.is_file()), None) or bundled_cassettes().get(str(name))
    if existing is not None:
        return existing
    if len(Path(name).parts) > 1:
        from_root = (item.config.rootpath / name).parent.is_dir() and not (item.path.parent / name).parent.is_dir()
        return (item.config.rootpath if from_root else item.path.parent) / name
    return own[0] if Path(name).suffix in (".yaml", ".yml") else own[1]


def shown_path(item: pytest.Item | pytest.Collector, path: Path) -> str:
    if path in bundled_cassettes().values():
        return path.stem
    return path.relative_to(root).as_posix() if path.is_relative_to(root := item.config.rootpath) else str(path)


def cassette_to_play(item: pytest.Item, path: Path, *, is_named: bool) -> Cassette:
    """What the fake plays of a test's file. Under vcrpy's marker, vcrpy plays its own file's translated traffic."""
    if is_named or item.get_closest_marker("vcr") is None:
        return load_cassette(path)
    recording = read_recording(path)
    if not recording.is_vcrpy:
        return recording.as_cassette()
    found = [each for each in recording.found if not dialect_of(each.target, each.body).translates]
    return replace(recording, found=found).as_cassette() if found or recording.others else Cassette(path.stem)
