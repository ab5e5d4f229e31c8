"""Recording from pytest: the options, and what has to be in place before a test starts."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from .replaying import MARKER

NEVER, MISSING, ALL, DRIFTED = MODES = ("never", "missing", "all", "drifted")
RECORDING_SESSION = "messages-replay recording"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("messages-replay")
    group.addoption(
        "--messages-record",
        choices=MODES,
        default=NEVER,
        help="which cassettes to record from the upstream, with your own key (default: never)",
    )
    group.addoption("--messages-upstream", metavar="URL", help="where recordings come from (default: the real API)")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("messages_record") != NEVER:
        from .takes import RecordingSession

        config.pluginmanager.register(RecordingSession(config), RECORDING_SESSION)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    """A frozen test's own fixtures see the frozen time. Those that outlive it must not."""
    names: Any = getattr(item, "fixturenames", ())
    if "messages_api" in names and any(marker.kwargs.get("freeze") for marker in item.iter_markers(MARKER)):
        definitions = item._fixtureinfo.name2fixturedefs  # type: ignore[attr-defined]
        outlives = {name for name, found in definitions.items() if found and found[-1].scope != "function"}
        names.sort(key=lambda name: (name not in outlives, name != "messages_api"))
    yield
