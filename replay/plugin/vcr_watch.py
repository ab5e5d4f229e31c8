"""Judges what passes through vcrpy: the requests as the client sent them, and the responses that it got."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pytest

from ..cassette.documents import Document
from ..cassette.foreign import http_records, interaction_of
from ..errors import FileError, ReplayError
from ..fake.run import Run
from ..protocol.http import HttpReply, HttpRequest
from ..protocol.traffic import Envelope, Interaction, route_of
from ..words import printable
from .activation import settings_for
from .replaying import RUN

_OPTIONS = ("ignore", "levels", "expect")


def _interaction(request: Any, response: Any) -> Interaction | None:
    """vcrpy holds an entry in memory as it does on disk, so the reader of its files reads it."""
    document = Document(Path("vcrpy"), b"")
    entry = {"request": request._to_dict(), "response": response}
    if hasattr(request.body, "read"):
        entry["request"]["body"] = request.body.read()
    elif isinstance(request.body, Iterator):
        entry["request"]["body"] = b"".join(request.body)
    [record] = http_records({"interactions": [entry]}, document) or []
    interaction = interaction_of(record, document)
    if interaction is not None and "anthropic-version" in record.request.headers:
        # No filter has touched these headers. A key is not asked for, since replay needs none.
        interaction.envelope = Envelope.of(record.request.headers, complete=True)._replace(has_key=None)
    return interaction


class WatchedRun(Run):
    """A run whose answers come from vcrpy."""

    forwards = True

    def handle(self, request: HttpRequest) -> HttpReply:
        raise NotImplementedError("vcrpy answers")

    def see(self, request: Any, response: Any = None) -> None:
        if route_of(request.uri) is None:
            return
        try:
            interaction = _interaction(request, response)
        except FileError:
            # The client is about to fail on this body by itself. Its request can still be judged.
            if response is not None:
                self.see(request)
            return
        with self.lock:
            if interaction is not None and not self.finished:
                exchange = self.judge.observe(interaction)
                # A pause that was sent back is not abandoned, even where vcrpy had no answer.
                if interaction.answer is None:
                    self.judge.transcript.add_ending(exchange)


@contextmanager
def _watching(run: WatchedRun) -> Iterator[None]:
    """Every stub of vcrpy, sync or async, ends by playing a response, recording one, or refusing."""
    from vcr.cassette import Cassette
    from vcr.errors import CannotOverwriteExistingCassetteException as Miss

    real_play, real_append, real_load, real_miss = (
        Cassette.play_response,
        Cassette.append,
        Cassette._load,
        Miss.__init__,
    )
    loading = set()

    def play(cassette: Any, request: Any) -> Any:
        response = real_play(cassette, request)
        run.see(request, response)
        return response

    def append(cassette: Any, request: Any, response: Any) -> None:
        if id(cassette) not in loading:
            run.see(request, response)
        real_append(cassette, request, response)

    def load(cassette: Any) -> None:
        """Loading appends the file's entries, which this client never sent."""
        loading.add(id(cassette))
        try:
            real_load(cassette)
        finally:
            loading.discard(id(cassette))

    def miss(error: Any, *args: Any, **details: Any) -> None:
        """Where bodies are matched a broken request is a miss, which the SDK calls a connection error."""
        run.see(details["failed_request"])
        real_miss(error, *args, **details)

    with patch.multiple(Cassette, play_response=play, append=append, _load=load), patch.object(Miss, "__init__", miss):
        yield


def _run_for(item: pytest.Item, marker_name: str) -> WatchedRun | None:
    options: dict[str, Any] = {}
    for marker in reversed(list(item.iter_markers(marker_name))):
        if marker.args or marker.kwargs.keys() - set(_OPTIONS):
            raise ReplayError(f"`{marker_name}` takes only the keywords {', '.join(_OPTIONS)}")
        options |= marker.kwargs
    settings = settings_for(item, options)
    return WatchedRun(item.nodeid, settings, options.get("expect", ())) if settings.check_vcr else None


@contextmanager
def watched(item: pytest.Item, marker_name: str) -> Iterator[None]:
    """As the item's run, it gets the verdict, the advice and the report that any other does."""
    try:
        run = _run_for(item, marker_name)
    except ReplayError as error:
        raise pytest.fail.Exception(f"messages-replay: {printable(str(error))}", pytrace=False) from None
    if run is None:
        yield
        return
    item.stash[RUN] = run
    try:
        with _watching(run):
            yield
    finally:
        del item.stash[RUN]
