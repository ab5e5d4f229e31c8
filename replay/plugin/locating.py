"""Where a test's cassette is."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path

import pytest

from ..cassette.bundled import bundled_cassettes
from ..fake.settings import Settings

_LONGEST_STEM = 100


def portable_stem(name: str) -> str:
    """A file name that is valid everywhere, and that no other test id gives, even where case is folded."""
    plain = re.sub(r"[^A-Za-z0-9_.]+", "-", name).strip("-.")[:_LONGEST_STEM]
    # Function and class names are kept as they are; a parameter can be anything, so its hash tells it apart.
    if plain == name:
        return name
    return f"{plain}-{hashlib.sha256(name.encode(errors='backslashreplace')).hexdigest()[:8]}"


def own_cassette_path(item: pytest.Item, settings: Settings) -> Path:
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    return (
        item.path.parent
        / settings.cassette_dir
        / item.path.stem
        / f"{portable_stem('.'.join([*classes, item.name]))}.yaml"
    )


def cassette_path(item: pytest.Item, name: str | os.PathLike[str] | None, settings: Settings) -> Path:
    """The file that exists, or else the one to record."""
    if name is None:
        return own_cassette_path(item, settings)
    folder = item.path.parent / settings.cassette_dir
    own = [folder / name, folder / f"{name}.yaml"]
    candidates = [*own, item.path.parent / name, item.config.rootpath / name, Path(name).absolute()]
    existing = next((path for path in candidates if path.is_file()), None) or bundled_cassettes().get(str(name))
    if existing is not None:
        return existing
    if len(Path(name).parts) > 1:
        from_root = (item.config.rootpath / name).parent.is_dir() and not (item.path.parent / name).parent.is_dir()
        return (item.config.rootpath if from_root else item.path.parent) / name
    return own[0] if Path(name).suffix in (".yaml", ".yml") else own[1]


def shown_path(item: pytest.Item, path: Path) -> str:
    if path in bundled_cassettes().values():
        return path.stem
    return path.relative_to(root).as_posix() if path.is_relative_to(root := item.config.rootpath) else str(path)
