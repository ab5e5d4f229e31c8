"""The options that let a pytest run write cassettes: by recording them, or by accepting today's requests."""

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
    group.addoption(
        "--messages-accept",
        action="append",
        default=[],
        metavar="WHAT",
        help="write today's requests into the cassettes, with no key: `all`, or paths such as `model,system`",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("messages_accept"):
        from .accept_session import AcceptSession

        config.pluginmanager.register(AcceptSession(config))
    elif config.getoption("messages_record") != NEVER:
        from .recording_session import RecordingSession

        config.pluginmanager.register(RecordingSession(config), RECORDING_SESSION)
