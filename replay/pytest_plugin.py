"""The pytest entry point. It loads in every run of a project, so its modules import only pytest until used."""

from importlib import import_module

import pytest

_FEATURES = (
    "replaying",
    "changes",
    "server",
    "guard",
    "recording",
    "vcr_check",
    "drilling",
    "coverage",
    "reporting",
)


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    # For each name in a `pytest_plugins` list, pytest would read every installed package's entry points again.
    for feature in _FEATURES:
        pluginmanager.register(import_module(f"{__package__}.plugin.{feature}"))
