"""`freeze=True`: a test runs at the time of its recording."""

from __future__ import annotations

from contextlib import AbstractContextManager
from datetime import datetime, timezone

import pytest

from ..errors import ReplayError
from ..fake.core import Fake
from .pytest_internals import TIMING_MODULE

# For a test that records into a shared cassette, whose one time has to serve the other tests too.
SHARED_TIME: pytest.StashKey[float | None] = pytest.StashKey()


def moment_for(fake: Fake, item: pytest.Item | None = None) -> datetime:
    if item and (seconds := item.stash.get(SHARED_TIME, None)):
        return datetime.fromtimestamp(seconds, timezone.utc)
    if (cassette := fake.responder.cassette) is None:
        # The cassette keeps whole seconds, and the prompt may show all that there is.
        return datetime.now(timezone.utc).replace(microsecond=0)
    if cassette.recorded_at is None:
        raise ReplayError(f"`freeze=True` needs a cassette with `recorded_at`, and {fake.name} has none")
    return datetime.fromtimestamp(cassette.recorded_at, timezone.utc)


def frozen_at(moment: datetime) -> AbstractContextManager[object]:
    from freezegun import freeze_time

    # Without `real_asyncio`, async retries hang and async timeouts never fire.
    return freeze_time(moment, real_asyncio=True, ignore=[TIMING_MODULE])
