"""Gives child processes the variables for the clouds' clients.

They stay out of this process's own environment, where they would also catch its traffic to other models and services.
"""

from __future__ import annotations

import multiprocessing.util
import os
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ..destination import ToFake, innermost
from ..environment import child_environment, cloud_variables, patched_environment
from ..patching import Patch


def _variables() -> dict[str, str | None]:
    destination = innermost()
    is_replaying = isinstance(destination, ToFake) and not destination.fake.forwards
    return cloud_variables(destination.server.url) if destination and is_replaying else {}


def _popen(original: Any, *arguments: Any, **options: Any) -> None:
    if variables := _variables():
        given = os.environ if options.get("env") is None else options["env"]
        # What the test chose for its child stands, and so does an environment that it made from nothing.
        if given.get("ANTHROPIC_BASE_URL") == os.environ.get("ANTHROPIC_BASE_URL"):
            inherited = {name: value for name, value in variables.items() if given.get(name) == os.environ.get(name)}
            options["env"] = child_environment(inherited, given)
    original(*arguments, **options)


def _inheriting(original: Any, *arguments: Any) -> Any:
    with patched_environment(_variables()):
        return original(*arguments)


def patches(subprocess: ModuleType) -> Iterator[Patch]:
    yield subprocess.Popen, "__init__", _popen
    yield os, "system", _inheriting
    yield multiprocessing.util, "spawnv_passfds", _inheriting
