"""Moments, as seconds since the epoch and as the API writes them."""

from __future__ import annotations

from datetime import datetime, timezone


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="seconds").replace("+00:00", "Z")


def seconds_of(text: str) -> float:
    """The seconds since the epoch of a time in ISO 8601, in UTC unless it says otherwise. Raises `ValueError`."""
    # Python 3.10 cannot read the `Z`, or most fractions of a second.
    from dateutil.parser import isoparse

    moment = isoparse(text)
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
