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
from ..fake.core import Fake
from ..fake.responder import Responder
from ..protocol.traffic import Envelope, Interaction, target_of
from ..rules.rulebook import Rulebook
from .activation import as_failure
from .keys import FAKE
from .options import settings_for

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


class WatchedByVcrpy(Responder):
    """vcrpy answers, so requests never come through the fake, and are shown to its judge afterwards."""

    forwards = True

    def __init__(self, name: str) -> None:
        self.name = name

    def see(self, request: Any, response: Any = None) -> None:
        if target_of(request.uri) is None:
            return
        try:
            interaction = _interaction(request, response)
        except FileError:
            # The client is about to fail on this body by itself. Its request can still be judged.
            if response is not None:
                self.see(request)
            return
        with self.lock:
            if interaction is not None:
                exchange = self.judge.observe(interaction)
                # A pause that was sent back is not abandoned, even where vcrpy had no answer.
                if interaction.answer is None:
                    self.judge.transcript.add_ending(exchange)


@contextmanager
def _watching(responder: WatchedByVcrpy) -> Iterator[None]:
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
        responder.see(request, response)
        return response

    def append(cassette: Any, request: Any, response: Any) -> None:
        if id(cassette) not in loading:
            responder.see(request, response)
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
        responder.see(details["failed_request"])
        real_miss(error, *args, **details)

    with patch.multiple(Cassette, play_response=play, append=append, _load=load), patch.object(Miss, "__init__", miss):
        yield


@contextmanager
def watched(item: pytest.Item, marker_name: str) -> Iterator[None]:
    """As the item's fake, it gets the verdict, the advice and the report that any other does."""
    markers, responder = list(item.iter_markers(marker_name)), WatchedByVcrpy(item.nodeid)
    with as_failure():
        if any(marker.args or marker.kwargs.keys() - set(_OPTIONS) for marker in markers):
            raise ReplayError(f"`{marker_name}` takes only the keywords {', '.join(_OPTIONS)}")
        settings = settings_for(item, (marker.kwargs for marker in reversed(markers)))
        fake = Fake(responder, Rulebook(settings)) if settings.check_vcr else None
    if fake is None:
        yield
        return
    item.stash[FAKE] = fake
    try:
        with _watching(responder):
            yield
    finally:
        del item.stash[FAKE]
