"""`freeze=True`: a test runs at the time of its recording."""

from __future__ import annotations

from contextlib import AbstractContextManager
from datetime import datetime, timezone

from ..errors import ReplayError
from ..fake.core import Fake
from .pytest_internals import TIMING_MODULE


def moment_for(fake: Fake) -> datetime:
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
