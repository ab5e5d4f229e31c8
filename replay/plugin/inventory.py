"""Which cassettes no test uses. Where the collection leaves any doubt, a cassette counts as used."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import pytest

from ..cassette.bundled import bundled_cassettes
from ..cassette.unadopted import UNADOPTED
from ..errors import ReplayError
from ..recording.saving import begins_as_cassette
from ..settings import Settings, find_settings
from ..words import printable
from .keys import uses_a_fake
from .locating import BESIDE_VCRPY, cassette_path, own_cassette_path, shown_path
from .options import marker_option
from .vcr_files import FOLDER_FIXTURE, FOLDER_KEY, NAME_FIXTURES, vcr_files

Node = pytest.Item | pytest.Collector
Children = Mapping[pytest.Collector, Sequence[Node]]


def _identity(file: Path) -> str:
    # Where case is folded, a test that was renamed in case alone still finds its cassette.
    return str(file.resolve()).casefold()


class _Inventory:
    def __init__(self, children: Children, settings: Settings) -> None:
        self._children = children
        self._settings = settings

    def _is_whole(self, node: Node) -> bool:
        """Everything below it was collected, without an error or a skip."""
        if isinstance(node, pytest.Item):
            return True
        return node in self._children and all(map(self._is_whole, self._children[node]))

    def _claimed(self) -> Iterator[Path]:
        for item in (node for nodes in self._children.values() for node in nodes if isinstance(node, pytest.Item)):
            if name := marker_option(item, "name"):
                yield cassette_path(item, name, self._settings)
            # A fixture may add the marker later.
            elif uses_a_fake(item):
                yield (own := own_cassette_path(item, self._settings))
                yield own.with_suffix(BESIDE_VCRPY)
                yield from filter(os.path.isfile, vcr_files(item, self._settings))

    def _candidates(self, collector: pytest.Collector) -> Iterator[tuple[Path, str]]:
        """The files that only tests below `collector` are likely to use, each with the word that would name it."""
        if isinstance(collector, pytest.Module):
            folder = collector.path.parent / self._settings.cassette_dir / collector.path.stem
            yield from ((file, file.name) for file in folder.glob("*.yaml"))
        elif isinstance(collector, pytest.Directory):
            folder = collector.path / self._settings.cassette_dir
            # A folder elsewhere may serve other tests too.
            if collector.path.resolve() not in folder.resolve().parents:
                return
            yield from ((file, file.stem) for file in folder.glob("*.yaml"))
            orphans = (f for f in folder.glob("*/*.yaml") if not (collector.path / f"{f.parent.name}.py").exists())
            yield from ((file, file.parent.name) for file in orphans)

    @cached_property
    def _sources(self) -> str:
        """Code can open a cassette with no marker, and so can a module that this run ignores."""
        folders = {node.path for node in self._children if isinstance(node, pytest.Directory)}
        texts = []
        for file in (file for folder in folders for file in folder.glob("*.py")):
            with suppress(OSError):
                texts.append(file.read_text(encoding="utf-8", errors="replace"))
        return "\n".join(texts)

    def _is_mentioned(self, word: str) -> bool:
        return re.search(rf"""["'/]{re.escape(word)}(?:\.yaml)?["'/]""", self._sources) is not None

    def unused(self) -> Iterator[Path]:
        # Only running the project's fixtures would tell which files they name.
        if any(word in self._sources for word in (*NAME_FIXTURES, FOLDER_FIXTURE, FOLDER_KEY)):
            return
        used = set(map(_identity, [*self._claimed(), *bundled_cassettes().values()]))
        for collector in filter(self._is_whole, self._children):
            for file, word in self._candidates(collector):
                # pytest-recording keeps its files in the same folders.
                if _identity(file) not in used and begins_as_cassette(file) and not self._is_mentioned(word):
                    yield file


def unused_cassettes(config: pytest.Config, children: Children) -> list[str]:
    """Lines for the summary. A bad marker or setting has failed its tests already, and leaves usage unknown."""
    try:
        files = list(_Inventory(children, find_settings(config.rootpath)).unused())
    except (ReplayError, OSError, TypeError):
        return []
    session = next(iter(children))
    return [
        printable(shown_path(session, file)) + (" (kept from a failed recording)" if UNADOPTED in file.name else "")
        for file in files
    ]
