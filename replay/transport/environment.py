"""The environment that points a program, in any language, at a run."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

DUMMY_KEY = "messages-replay-dummy-key"

# LangChain and litellm each prefer a variable of their own.
_URL_VARIABLES = ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE")
_OTHER_CREDENTIALS = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_PROFILE")


def variables_for(url: str, *, keep_credentials: bool) -> dict[str, str | None]:
    """`None` removes a variable."""
    variables: dict[str, str | None] = dict.fromkeys(_URL_VARIABLES, url)
    if not keep_credentials:
        variables |= dict.fromkeys(_OTHER_CREDENTIALS) | {"ANTHROPIC_API_KEY": DUMMY_KEY}
    # A proxy on another machine cannot reach this one's loopback.
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if exempt != "*":
        variables |= dict.fromkeys(("no_proxy", "NO_PROXY"), f"{exempt},127.0.0.1" if exempt else "127.0.0.1")
    return variables


def child_environment(variables: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in {**os.environ, **variables}.items() if value is not None}


def _apply(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def patched_environment(variables: Mapping[str, str | None]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    _apply(variables)
    try:
        yield
    finally:
        _apply(before)
