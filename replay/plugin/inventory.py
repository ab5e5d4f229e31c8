"""Which tests use which cassette, as far as pytest has collected them. Where there is doubt, a file is in use."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import cache, cached_property
from pathlib import Path

import pytest

from ..cassette.files import UNADOPTED, bundled_cassettes
from ..checking.files import files_under
from ..errors import ReplayError
from ..recording.saving import begins_as_cassette
from ..settings import find_settings
from ..words import printable
from .keys import COLLECTED, uses_a_fake
from .options import (
    BESIDE_VCRPY,
    FOLDER_FIXTURE,
    FOLDER_KEY,
    NAME_FIXTURES,
    cassette_path,
    holds_claude_traffic,
    marker_option,
    own_cassette_path,
    shown_path,
    vcr_files,
)

Node = pytest.Item | pytest.Collector

_INVENTORY: pytest.StashKey[_Inventory] = pytest.StashKey()


def _identity(file: Path) -> str:
    # Where case is folded, a test that was renamed in case alone still finds its cassette.
    return str(file.resolve()).casefold()


def _text_of(files: Iterable[Path]) -> str:
    texts = []
    for file in files:
        with suppress(OSError):
            texts.append(file.read_text(encoding="utf-8", errors="replace"))
    return "\n".join(texts)


def _mentions(source: str, word: str) -> bool:
    return re.search(rf"""["'/]{re.escape(word)}(?:\.ya?ml|\.json)?["'/]""", source) is not None


def _letters(text: str) -> str:
    return re.sub(r"[\W_]|test", "", text.casefold())


class _Inventory:
    def __init__(self, config: pytest.Config) -> None:
        self._children = config.stash[COLLECTED]
        self._settings = find_settings(config.rootpath)
        self._patterns = config.getini("python_files")
        self._items = [node for nodes in self._children.values() for node in nodes if isinstance(node, pytest.Item)]
        self._uncollected_under = cache(self._uncollected_source)
        self._has_bad_marker = False

    def _is_whole(self, node: Node) -> bool:
        """Everything below it was collected, without an error or a skip."""
        if isinstance(node, pytest.Item):
            return True
        return node in self._children and all(map(self._is_whole, self._children[node]))

    def _files_of(self, item: pytest.Item) -> Iterator[Path]:
        if name := marker_option(item, "name"):
            yield cassette_path(item, name, self._settings)
        # A fixture may add the marker later.
        elif uses_a_fake(item):
            yield (own := own_cassette_path(item, self._settings))
            yield own.with_suffix(BESIDE_VCRPY)
            yield from filter(os.path.isfile, vcr_files(item, self._settings))

    @cached_property
    def _users(self) -> dict[str, set[str]]:
        """The ids of the tests that would play each file."""
        users = defaultdict(set)
        for item in self._items:
            try:
                for file in self._files_of(item):
                    users[_identity(file)].add(item.nodeid)
            except (ReplayError, OSError, TypeError):
                # It fails its own test.
                self._has_bad_marker = True
        return users

    def _uncollected_source(self, folder: Path) -> str:
        """The code under `folder` that may hold tests which this run knows nothing of; none if it knows them all."""
        whole = {node.path for node in self._children if isinstance(node, pytest.Module) and self._is_whole(node)}
        rest = [Path(name) for name in files_under([str(folder)]) if name.endswith(".py") and Path(name) not in whole]
        return _text_of(rest) if any(file.match(pattern) for file in rest for pattern in self._patterns) else ""

    def _neighbours(self, file: Path, item: pytest.Item) -> set[str] | None:
        """Who else a project's fixture may give the file to: the tests of the module, if its folder is the module's."""
        module = item.getparent(pytest.Module)
        if module is None or item.path.stem not in file.parts or not self._is_whole(module):
            return None
        return {each.nodeid for each in self._items if each.path == item.path and uses_a_fake(each)}

    def users_of(self, file: Path, item: pytest.Item) -> set[str] | None:
        users = self._users.get(_identity(file), set()) | {item.nodeid}
        if not (marker_option(item, "name") or item.get_closest_marker("default_cassette")):
            is_own = file.stem.startswith(own_cassette_path(item, self._settings).stem)
            return users if is_own or _letters(item.name) in _letters(str(file)) else self._neighbours(file, item)
        if file in bundled_cassettes().values():
            return {item.nodeid}
        root, place = item.config.rootpath, file.resolve()
        folder = next((each for each in item.path.parents if each == root or each in place.parents), item.path.parent)
        source = self._uncollected_under(folder)
        is_computed = bool(source) and not _mentions(_text_of([item.path]), file.stem)
        return None if is_computed or _mentions(source, file.stem) else users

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
        """The Python in the collected folders. Code can open a cassette with no marker, as can a module not run."""
        folders = {node.path for node in self._children if isinstance(node, pytest.Directory)}
        return _text_of(file for folder in folders for file in folder.glob("*.py"))

    @cached_property
    def _vcrpy_files(self) -> set[Path]:
        return {file for item in self._items for file in vcr_files(item, self._settings)}

    def _is_for_us(self, file: Path) -> bool:
        """Whether a file is a cassette, or a file of vcrpy with Claude's traffic that no test is named after."""
        with suppress(ReplayError):
            return begins_as_cassette(file) or (file not in self._vcrpy_files and holds_claude_traffic(file))
        return False

    @cached_property
    def unused(self) -> list[Path]:
        # Only running the project's fixtures would tell which files they name.
        if any(word in self._sources for word in (*NAME_FIXTURES, FOLDER_FIXTURE, FOLDER_KEY)):
            return []
        used = self._users.keys() | set(map(_identity, bundled_cassettes().values()))
        collectors = [] if self._has_bad_marker else filter(self._is_whole, self._children)
        return [
            file
            for collector in collectors
            for file, word in self._candidates(collector)
            if _identity(file) not in used and not _mentions(self._sources, word) and self._is_for_us(file)
        ]


def _inventory(config: pytest.Config) -> _Inventory:
    if _INVENTORY not in config.stash:
        config.stash[_INVENTORY] = _Inventory(config)
    return config.stash[_INVENTORY]


def users_of(file: Path, item: pytest.Item) -> set[str] | None:
    """The ids of all the tests that play the cassette of `item`, selected or not. `None` if there may be others."""
    return _inventory(item.config).users_of(file, item)


def is_shared(file: Path, item: pytest.Item) -> bool:
    return users_of(file, item) != {item.nodeid}


def rename_hint(missing: Path, item: pytest.Item) -> str:
    """A suffix for the error about a missing cassette, which names the unused file that is most like it."""
    unused = (file for file in _inventory(item.config).unused if UNADOPTED not in file.name)
    near = [shown_path(item, file) for file in unused if file.parent == missing.parent or file.name == missing.name]
    old = get_close_matches(shown_path(item, missing), near, n=1, cutoff=0)
    return f"; if the test was renamed, rename its old file instead, which may be {old[0]}" if old else ""


def unused_cassettes(session: pytest.Session) -> list[str]:
    """Lines for the summary. The inventory is taken anew, since fixtures have added markers and tests have recorded."""
    return [
        printable(shown_path(session, file)) + (" (kept from a failed recording)" if UNADOPTED in file.name else "")
        for file in _Inventory(session.config).unused
    ]
