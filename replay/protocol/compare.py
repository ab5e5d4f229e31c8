"""The differ under its earlier names, until its callers have moved to `differ.py`."""

from __future__ import annotations

from .changes import ABSENT, Change
from .differ import Changes, history_changes, system_changes, tool_changes, unmarked, value_changes

__all__ = ["ABSENT", "unmarked"]
Difference = Change
differences, history_differences, tool_differences = value_changes, history_changes, tool_changes


def content_differences(before: object, after: object, path: str) -> Changes:
    return system_changes(before, after)
