"""An offline fake of Anthropic's Messages API that replays cassettes and judges the client's tool loop.

The names here are the public surface; every submodule is private. They load on first use, because pytest
imports this package at the start of every run in every project that has it installed.

PYTEST_DONT_REWRITE
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .api import FindingsError, MessagesAPI, check
    from .cassette.faults import (
        Fault,
        connection_reset,
        container_expired,
        cut_stream,
        delay,
        dropped_connection,
        error,
        invalid_input,
        max_tokens_mid_call,
        overloaded,
        paced_stream,
        rate_limited,
        refusal,
        server_error,
        split_stream,
        stalled_stream,
        stream_error,
        thread_lost,
        thread_unsupported,
        unknown_tool,
    )
    from .errors import ReplayError
    from .fake.clock import Clock
    from .plugin.drill_fixture import MessagesDrill
    from .protocol.delivery import Hold
    from .protocol.views import Request, ToolResult
    from .responders.script import Call, call, server_call, thinking
    from .rules.finding import Finding, Level
    from .rules.rulebook import rule
    from .tools.doubles import ToolDoubles, ToolFailure
    from .tools.log import ToolRun

__all__ = [
    "Call",
    "Clock",
    "Fault",
    "Finding",
    "FindingsError",
    "Hold",
    "Level",
    "MessagesAPI",
    "MessagesDrill",
    "ReplayError",
    "Request",
    "ToolDoubles",
    "ToolFailure",
    "ToolResult",
    "ToolRun",
    "call",
    "check",
    "connection_reset",
    "container_expired",
    "cut_stream",
    "delay",
    "dropped_connection",
    "error",
    "invalid_input",
    "max_tokens_mid_call",
    "overloaded",
    "paced_stream",
    "rate_limited",
    "refusal",
    "rule",
    "server_call",
    "server_error",
    "split_stream",
    "stalled_stream",
    "stream_error",
    "thinking",
    "thread_lost",
    "thread_unsupported",
    "unknown_tool",
]

_HOMES = (
    "errors",
    "rules.finding",
    "responders.script",
    "cassette.faults",
    "protocol.views",
    "protocol.delivery",
    "fake.clock",
    "rules.rulebook",
    "tools.doubles",
    "api",
    "plugin.drill_fixture",
)


def _load(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    homes = (import_module(f"{__name__}.{home}") for home in _HOMES)
    return next(getattr(home, name) for home in homes if hasattr(home, name))


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]


if not TYPE_CHECKING:
    # Hidden from type checkers, which would otherwise accept any misspelt name.
    __getattr__ = _load

    if __name__ == "replay":
        # Only in a checkout, where the source's folder has that name.
        from messages_replay.alias import import_as_replay

        import_as_replay()
