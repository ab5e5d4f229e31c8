"""Judges what passes through vcrpy: the requests as the client sent them, and the responses that it got."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import pytest

from ..cassette.documents import Document
from ..cassette.files import recording_in
from ..cassette.foreign import http_records, interaction_of
from ..cassette.format import STALE_KEY
from ..errors import FileError, ReplayError
from ..fake.core import Fake
from ..fake.responder import Bystander
from ..protocol.dialects import dialect_at, target_of
from ..protocol.traffic import Envelope, Interaction
from ..rules.rulebook import Rulebook
from ..transport.destination import takes_translated
from ..transport.lazy_server import in_the_loop
from ..transport.libraries import vcrpy
from .failing import as_failure
from .keys import FAKE
from .options import settings_for

_OPTIONS = ("ignore", "levels", "expect")


def _interaction(entry: dict[str, Any], stored: vcrpy.Stored | None = None) -> Interaction | None:
    """The interaction in an entry, which vcrpy holds in memory as it does on disk. `None` for other traffic."""
    document = Document(Path("vcrpy"), b"")
    [record] = http_records({"interactions": [entry]}, document) or []
    if (interaction := interaction_of(record, document)) is None:
        return None
    if "anthropic-version" in record.request.headers:
        # No filter has touched these headers. A key is not asked for, since replay needs none.
        interaction.envelope = Envelope.of(record.request.headers, complete=True)._replace(has_key=None)
    # The rules give way only to what the API answered to this very request.
    interaction.is_stale = stored is not None and not _was_recorded(interaction, stored)
    return interaction


@lru_cache(maxsize=4)
def _accepted_bodies(file: Path, source: bytes) -> list[Any]:
    """The bodies of the requests that were accepted into a file, which the API therefore never saw."""
    if STALE_KEY.encode() not in source:
        return []
    return [each.body for each in recording_in(Document(file, source)).interactions() if each.is_stale]


def _was_recorded(sent: Interaction, stored: vcrpy.Stored) -> bool:
    """Whether the request that vcrpy has just answered is the one for which it recorded the answer."""
    recorded = _interaction(stored.entry) if stored.entry else None
    if recorded is None or (recorded.target, recorded.body) != (sent.target, sent.body):
        return False
    # A file that keeps no headers says nothing of betas.
    if recorded.envelope.betas is not None and set(recorded.envelope.betas) != set(sent.envelope.betas or ()):
        return False
    files = (Path(file) for file in stored.files if os.path.isfile(file))  # noqa: PTH113 - its name may be too long
    return not any(sent.body in _accepted_bodies(file, file.read_bytes()) for file in files)


def see(fake: Fake, entry: dict[str, Any], stored: vcrpy.Stored | None = None) -> None:
    """Have the fake judge a request that vcrpy has answered or refused."""
    try:
        interaction = _interaction(entry, stored)
    except FileError:
        # The client is about to fail on this body by itself. Its request can still be judged.
        interaction = None
        if entry["response"] is not None:
            see(fake, entry | {"response": None})
    if interaction is not None:
        fake.observe(interaction)


def watched_beside_fake(item: pytest.Item) -> AbstractContextManager[None]:
    """Have a test's own fake judge the translated traffic left on vcrpy. A recorded error is the test's subject."""

    def judge(entry: dict[str, Any], stored: vcrpy.Stored | None) -> None:
        if (fake := item.stash.get(FAKE, None)) is not None and not takes_translated(fake):
            with suppress(FileError):
                if (interaction := _interaction(entry, stored)) and interaction.answer and interaction.answer.message:
                    fake.observe(interaction)

    return vcrpy.watched(lambda url: dialect_at(url).translates, partial(in_the_loop, judge))


@contextmanager
def watched(item: pytest.Item, marker_name: str) -> Iterator[None]:
    """Give a test on vcrpy a fake that only judges, with the verdict, the advice and the report of any other."""
    markers = list(item.iter_markers(marker_name))
    with as_failure():
        if any(marker.args or marker.kwargs.keys() - set(_OPTIONS) for marker in markers):
            raise ReplayError(f"`{marker_name}` takes only the keywords {', '.join(_OPTIONS)}")
        settings = settings_for(item, (marker.kwargs for marker in reversed(markers)))
        fake = Fake(Bystander(item.nodeid), Rulebook(settings)) if settings.check_vcr else None
    if fake is None:
        yield
        return
    item.stash[FAKE] = fake
    try:
        with vcrpy.watched(lambda url: target_of(url) is not None, partial(in_the_loop, see, fake)):
            yield
    finally:
        del item.stash[FAKE]
