"""vcrpy, which may record the requests that no fake takes, and must not see those of our own recorder."""

from __future__ import annotations

import http.client
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import ModuleType
from typing import Any
from urllib.parse import unquote

from ..patching import Patch

_is_hidden = ContextVar("is_hidden", default=False)
# Whether the last request passed vcrpy's filters, such as `ignore_hosts`.
_was_kept = ContextVar("was_kept", default=True)


def _is_on_the_stack() -> bool:
    frames = traceback.walk_stack(sys._getframe()) if "vcr" in sys.modules else ()
    return any(str(frame.f_globals.get("__name__")).startswith("vcr.stubs") for frame, _ in frames)


def has_open_cassette() -> bool:
    """vcrpy takes its stubs away while it makes a real request."""
    return hasattr(http.client.HTTPConnection, "_baseclass") or _is_on_the_stack()


def is_recording() -> bool:
    """Asked just above the network: vcrpy is making this request, and will keep it."""
    return _was_kept.get() and _is_on_the_stack()


def count_as_played(method: str, path: str) -> None:
    """For a request that we answer while vcrpy has a file open, since tests assert on `all_played` and `play_count`."""
    cassette: Any = getattr(http.client.HTTPConnection, "cassette", None)
    for index, stored in enumerate(cassette.requests if cassette else ()):
        if not cassette.play_counts[index] and (stored.method, unquote(stored.path)) == (method, unquote(path)):
            with suppress(KeyError):
                cassette.play_response(stored)
            return


def without_stub(connection_class: Any) -> Any:
    return getattr(connection_class, "_baseclass", connection_class)


@contextmanager
def looking_away() -> Iterator[None]:
    token = _is_hidden.set(True)
    try:
        yield
    finally:
        _is_hidden.reset(token)


def patches(cassettes: ModuleType) -> Iterator[Patch]:
    def init(original: Any, cassette: Any, *arguments: Any, **options: Any) -> None:
        original(cassette, *arguments, **options)
        own_filter = cassette._before_record_request

        def kept(request: Any) -> Any:
            filtered = None if _is_hidden.get() else own_filter(request)
            _was_kept.set(bool(filtered))
            return filtered

        cassette._before_record_request = kept

    yield cassettes.Cassette, "__init__", init
