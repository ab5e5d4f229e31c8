"""vcrpy, which may record what no fake takes, must not see our own recorder's requests, and can be watched."""

from __future__ import annotations

import http.client
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import MethodType, ModuleType
from typing import Any, NamedTuple
from urllib.parse import unquote

from ..patching import Patch, wrapped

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
    """Whether the request that is about to reach the network is one that vcrpy is making, and will keep."""
    return _was_kept.get() and _is_on_the_stack()


def _open_requests(method: str, path: str) -> Iterator[tuple[Any, int, Any]]:
    """The requests to this path in vcrpy's open file, each after the file and its index there."""
    cassette: Any = getattr(http.client.HTTPConnection, "cassette", None)
    for index, stored in enumerate(cassette.requests if cassette else ()):
        if (stored.method, unquote(stored.path)) == (method, unquote(path)):
            yield cassette, index, stored


def holds(method: str, path: str) -> bool:
    return any(_open_requests(method, path))


def count_as_played(method: str, path: str) -> None:
    """Count our answer to a request in vcrpy's open file, since tests assert on `all_played` and `play_count`."""
    for cassette, index, stored in _open_requests(method, path):
        if not cassette.play_counts[index]:
            with suppress(KeyError):
                cassette.play_response(stored)
            return


def without_stub(connection_class: Any) -> Any:
    return getattr(connection_class, "_baseclass", connection_class)


def unstubbed_methods(client: Any) -> dict[str, MethodType]:
    """The method of an httpx client that vcrpy replaces before version 8, as it was without the stub."""
    stub: Any = getattr(type(client), name := "_send_single_request", None)
    return {name: MethodType(inspect.unwrap(stub), client)} if hasattr(stub, "__wrapped__") else {}


@contextmanager
def looking_away() -> Iterator[None]:
    token = _is_hidden.set(True)
    try:
        yield
    finally:
        _is_hidden.reset(token)


def entry_of(request: Any, response: Any) -> dict[str, Any]:
    body = request.body.read() if hasattr(request.body, "read") else request.body
    sent = {
        "method": request.method,
        "uri": request.uri,
        "headers": {name: [value] for name, value in request.headers.items()},
    }
    return {"request": sent | {"body": b"".join(body) if isinstance(body, Iterator) else body}, "response": response}


class Stored(NamedTuple):
    """The request with which a played response was saved. By default vcrpy matches without bodies, so it may differ."""

    # As an entry of a vcrpy file, with no response. `None` if a project's own patch has replaced the response.
    entry: dict[str, Any] | None
    # It stands in one of these files.
    files: list[str]


def _stored_with(response: Any, cassette: Any) -> Stored:
    entries = (entry_of(request, None) for request, each in cassette.data if each is response)
    # pytest-recording also loads the files that its marker names.
    files = [cassette._path, *getattr(cassette._persister, "extra_paths", ())]
    return Stored(next(entries, None), files)


@contextmanager
def watched(is_wanted: Callable[[str], bool], see: Callable[[dict[str, Any], Stored | None], None]) -> Iterator[None]:
    """Show `see` the traffic to the wanted URLs, unfiltered, as entries of a vcrpy file.

    Every stub of vcrpy, sync or async, ends by playing a response, recording one, or refusing.
    """
    from vcr.cassette import Cassette
    from vcr.errors import CannotOverwriteExistingCassetteException as Miss

    def show(request: Any, response: Any, played_from: Any = None) -> Any:
        if is_wanted(request.uri):
            see(entry_of(request, response), None if played_from is None else _stored_with(response, played_from))
        return response

    def play(original: Any, cassette: Any, request: Any) -> Any:
        return show(request, original(cassette, request), cassette)

    def append(original: Any, cassette: Any, request: Any, response: Any) -> None:
        # Loading a file appends its entries too, which this client never sent.
        if _is_on_the_stack():
            show(request, response)
        original(cassette, request, response)

    def miss(original: Any, error: Any, *arguments: Any, **details: Any) -> None:
        """Where bodies are matched a broken request is a miss, which the SDK calls a connection error."""
        show(details["failed_request"], None)
        original(error, *arguments, **details)

    with wrapped(Cassette, "play_response", play), wrapped(Cassette, "append", append), wrapped(Miss, "__init__", miss):
        yield


def patches(cassettes: ModuleType) -> Iterator[Patch]:
    def init(original: Any, cassette: Any, *arguments: Any, before_record_request: Any = None, **options: Any) -> None:
        def kept(request: Any) -> Any:
            filtered = (
                None if _is_hidden.get() else before_record_request(request) if before_record_request else request
            )
            _was_kept.set(bool(filtered))
            return filtered

        original(cassette, *arguments, before_record_request=kept, **options)

    yield cassettes.Cassette, "__init__", init
