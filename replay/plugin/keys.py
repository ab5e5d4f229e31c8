"""The names under which the plugin's parts find each other's markers and state, and which tests have a fake."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ..fake.core import Fake

MARKER = "messages_cassette"
LIVE_MARKER = "messages_live"
FAKE: pytest.StashKey[Fake] = pytest.StashKey()
ENVIRONMENT: pytest.StashKey[dict[str, str | None]] = pytest.StashKey()
# The children of each collector, whichever of them were selected.
COLLECTED: pytest.StashKey[dict[pytest.Collector, list[pytest.Item | pytest.Collector]]] = pytest.StashKey()
NEVER, MISSING, ALL, DRIFTED = RECORD_MODES = ("never", "missing", "all", "drifted")
RECORDING_SESSION = "messages-replay recording"
# The words of the `TypeError` that the SDK raises before it sends anything.
SDK_HAS_NO_KEY = "Could not resolve authentication method"


def has_cassette(item: pytest.Item) -> bool:
    """A test marked as live is let off the marker of its class or module."""
    for node in reversed(item.listchain()):
        if names := {marker.name for marker in node.own_markers} & {MARKER, LIVE_MARKER}:
            return MARKER in names
    return False


def uses_a_fake(item: pytest.Item) -> bool:
    return has_cassette(item) or not {"messages_api", "messages_drill"}.isdisjoint(getattr(item, "fixturenames", ()))
