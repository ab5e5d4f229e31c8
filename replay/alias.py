"""`replay` as a second name for `messages_replay`, with one copy of each module.

Projects have modules of their own called `replay`. So the package runs under the longer name, and nothing in it
imports the shorter: at pytest's start that would take the name before the project's folder is on the path.
"""

from __future__ import annotations

import runpy
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType

_ALIAS, _PACKAGE = "replay", "messages_replay"


class _Submodules(Loader):
    """Answers `replay.x` with the module `messages_replay.x`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        top, dot, rest = name.partition(".")
        # `python -m` runs the code of `__main__`, which only the usual loader gives.
        if top != _ALIAS or not dot or rest == "__main__" or sys.modules[_ALIAS].__name__ != _PACKAGE:
            return None
        return find_spec(f"{_PACKAGE}.{rest}") and ModuleSpec(name, self)

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_PACKAGE + module.__name__.removeprefix(_ALIAS))


def _hidden_by(file: str) -> ModuleSpec | None:
    """What `import replay` would find if `file` were not there. An editable project comes after site-packages."""
    folders = [folder for folder in sys.path if Path(folder).resolve() != Path(file).parent.resolve()]
    for finder in sys.meta_path[sys.meta_path.index(PathFinder) :]:
        spec = finder.find_spec(_ALIAS, folders if finder is PathFinder else None)
        # Any folder of that name can be imported, but one of data is not meant to be.
        if spec and (spec.origin or any(any(Path(f).glob("*.py")) for f in spec.submodule_search_locations or ())):
            return spec
    return None


def import_as_replay(*, giving_way_from: str | None = None) -> None:
    """Ends an `import replay`, which gives whatever `sys.modules` then holds."""
    if giving_way_from and (spec := _hidden_by(giving_way_from)):
        sys.modules[_ALIAS] = module = module_from_spec(spec)
        assert spec.loader is not None
        spec.loader.exec_module(module)
    else:
        sys.modules[_ALIAS] = import_module(_PACKAGE)
        sys.meta_path.insert(0, _Submodules())


def run_as_replay(*, giving_way_from: str) -> None:
    """`python -m replay`: the project's own `replay` if it has one, and otherwise our command."""
    spec = _hidden_by(giving_way_from)
    if spec is not None:
        # With the spec known, `runpy` does not search the path, where it would find the alias again.
        sys.modules[_ALIAS] = module = module_from_spec(spec)
        if spec.loader is not None and spec.submodule_search_locations is not None:
            spec.loader.exec_module(module)
    runpy.run_module(_PACKAGE if spec is None else _ALIAS, run_name="__main__", alter_sys=True)
