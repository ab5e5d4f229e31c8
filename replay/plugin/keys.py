"""The names under which the plugin's parts find each other's markers and state."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ..fake.core import Fake

MARKER = "messages_cassette"
FAKE: pytest.StashKey[Fake] = pytest.StashKey()
ENVIRONMENT: pytest.StashKey[dict[str, str | None]] = pytest.StashKey()
NEVER, MISSING, ALL, DRIFTED = RECORD_MODES = ("never", "missing", "all", "drifted")
RECORDING_SESSION = "messages-replay recording"
