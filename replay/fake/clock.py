"""The fake's time."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone
from numbers import Real

from ..errors import ReplayError


class Clock:
    """The wall clock plus what tests have added. It is read for each request, so it follows freezegun."""

    def __init__(self) -> None:
        self._ahead = 0.0

    def now(self) -> float:
        """Seconds since the epoch."""
        # Not `time.time`, which freezegun leaves running for callers near the top of a thread.
        return datetime.now(timezone.utc).timestamp() + self._ahead

    def advance(self, seconds: float | timedelta = 0, *, minutes: float = 0, hours: float = 0, days: float = 0) -> None:
        """Age threads, containers and cache entries, without waiting."""
        if not all(isinstance(amount, Real | timedelta) for amount in (seconds, minutes, hours, days)):
            raise ReplayError("`advance` takes numbers, or a `timedelta`")
        span = seconds if isinstance(seconds, timedelta) else timedelta(seconds=seconds)
        self._ahead += (span + timedelta(minutes=minutes, hours=hours, days=days)).total_seconds()
