"""Gives child processes the variables that lead to the destination.

Those for the clouds stay out of this process's own environment, where they would also catch its traffic to other models
and services.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from ..destination import innermost
from ..environment import Variables, child_environment, patched_environment, replace_environment
from ..patching import Patch
from ..server import live_origins


def _variables(given: Mapping[str, str]) -> Variables:
    """What the test chose for its child stands, and so does the URL of another fake."""

    def is_chosen(name: str) -> bool:
        return given.get(name) not in (None, os.environ.get(name))

    if (destination := innermost()) is None:
        return {}
    url = given.get("ANTHROPIC_BASE_URL", "")
    if not destination.server.listens_at(url) and (url in live_origins or is_chosen("ANTHROPIC_BASE_URL")):
        return {}
    return {name: value for name, value in destination.child_variables().items() if not is_chosen(name)}


def _popen(original: Any, *arguments: Any, **options: Any) -> None:
    given = os.environ if options.get("env") is None else options["env"]
    if variables := _variables(given):
        options["env"] = child_environment(variables, given)
    original(*arguments, **options)


def _system(original: Any, *arguments: Any) -> Any:
    with patched_environment(_variables(os.environ)):
        return original(*arguments)


def patches(subprocess: ModuleType) -> Iterator[Patch]:
    yield subprocess.Popen, "__init__", _popen
    yield os, "system", _system


class _SetsEnvironment:
    """It does so where it is unpickled."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment

    def __reduce__(self) -> tuple[Any, ...]:
        return replace_environment, (self._environment,)


def multiprocessing_patches(spawn: ModuleType) -> Iterator[Patch]:
    """The child of a fork server would inherit the environment of whichever test started that server."""

    def get_preparation_data(original: Any, name: str) -> Any:
        variables = _variables(os.environ)
        return original(name) | ({"environment": _SetsEnvironment(child_environment(variables))} if variables else {})

    yield spawn, "get_preparation_data", get_preparation_data
