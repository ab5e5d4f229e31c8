"""Judges what passes through vcrpy: the requests as the client sent them, and the responses that it got."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from ..cassette.documents import Document
from ..cassette.foreign import http_records, interaction_of
from ..errors import FileError, ReplayError
from ..fake.core import Fake
from ..fake.responder import Bystander
from ..protocol.dialects import dialect_at, target_of
from ..protocol.traffic import Envelope, Interaction
from ..rules.rulebook import Rulebook
from ..transport.destination import takes_converse
from ..transport.libraries import vcrpy
from .activation import as_failure
from .keys import FAKE
from .options import settings_for

_OPTIONS = ("ignore", "levels", "expect")


def _interaction(entry: dict[str, Any]) -> Interaction | None:
    """The interaction in an entry, which vcrpy holds in memory as it does on disk. `None` for other traffic."""
    document = Document(Path("vcrpy"), b"")
    [record] = http_records({"interactions": [entry]}, document) or []
    interaction = interaction_of(record, document)
    if interaction is not None and "anthropic-version" in record.request.headers:
        # No filter has touched these headers. A key is not asked for, since replay needs none.
        interaction.envelope = Envelope.of(record.request.headers, complete=True)._replace(has_key=None)
    return interaction


def see(fake: Fake, entry: dict[str, Any]) -> None:
    """Have the fake judge a request that vcrpy has answered or refused."""
    try:
        interaction = _interaction(entry)
    except FileError:
        # The client is about to fail on this body by itself. Its request can still be judged.
        interaction = None
        if entry["response"] is not None:
            see(fake, entry | {"response": None})
    if interaction is not None:
        fake.observe(interaction)


def watched_beside_fake(item: pytest.Item) -> AbstractContextManager[None]:
    """Have a test's own fake judge the Converse traffic that stays on vcrpy. A recorded error is the test's subject."""

    def judge(entry: dict[str, Any]) -> None:
        if (fake := item.stash.get(FAKE, None)) is not None and not takes_converse(fake):
            with suppress(FileError):
                if (interaction := _interaction(entry)) and interaction.answer and interaction.answer.message:
                    fake.observe(interaction)

    return vcrpy.watched(lambda url: dialect_at(url).translates, judge)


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
        with vcrpy.watched(lambda url: target_of(url) is not None, partial(see, fake)):
            yield
    finally:
        del item.stash[FAKE]
