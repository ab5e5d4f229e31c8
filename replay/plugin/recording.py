"""Recording from pytest: the options, and what has to be in place before a test starts."""

from __future__ import annotations

import pytest

from .keys import NEVER, RECORD_MODES, RECORDING_SESSION


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("messages-replay")
    group.addoption(
        "--messages-record",
        choices=RECORD_MODES,
        default=NEVER,
        help="which cassettes to record from the upstream, with your own key (default: never)",
    )
    group.addoption("--messages-upstream", metavar="URL", help="where recordings come from (default: the real API)")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("messages_record") != NEVER:
        from .recording_session import RecordingSession

        config.pluginmanager.register(RecordingSession(config), RECORDING_SESSION)
