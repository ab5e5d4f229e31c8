"""All that the plugin uses of pytest's private API."""

from __future__ import annotations

import pytest
from _pytest.runner import runtestprotocol

__all__ = ["TIMING_MODULE", "fixtures_that_outlive", "forget_instance", "runtestprotocol", "set_up_fixture", "skipped"]

# pytest times tests by this module, which must not be frozen.
TIMING_MODULE = "_pytest.timing"


def fixtures_that_outlive(item: pytest.Item) -> set[str]:
    definitions = item._fixtureinfo.name2fixturedefs  # type: ignore[attr-defined]
    return {name for name, found in definitions.items() if found and found[-1].scope != "function"}


def set_up_fixture(item: pytest.Item, name: str) -> None:
    item._request.getfixturevalue(name)  # type: ignore[attr-defined]


def forget_instance(item: pytest.Item) -> None:
    """Drops a test's instance, so that a method that runs again finds nothing of its first run on `self`."""
    if vars(item).pop("_instance", None) is not None:
        vars(item)["_obj"] = None


def skipped(reason: str) -> BaseException:
    """A skip that is shown at its test, and not at the line that raises it."""
    return pytest.skip.Exception(reason, _use_item_location=True)
