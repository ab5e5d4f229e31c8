"""Which item of a new collection takes the place of which item of an old one."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

Key = TypeVar("Key")


def partners(old: Mapping[Key, Any], new: Mapping[Key, Any], *likenesses: Callable[[Any], Hashable]) -> dict[Key, Key]:
    """The key in `old` of each new item's partner, by the item's key in `new`.

    Each likeness in turn pairs, in order, the items that are left and for which it gives one value that is not empty.
    """
    pairs: dict[Key, Key] = {}
    for likeness in likenesses:
        if len(pairs) == min(len(old), len(new)):
            break
        taken = set(pairs.values())
        waiting: dict[Hashable, deque[Key]] = defaultdict(deque)
        for key in (key for key in old if key not in taken):
            waiting[likeness(old[key])].append(key)
        for key in (key for key in new if key not in pairs):
            if (value := likeness(new[key])) and waiting[value]:
                pairs[key] = waiting[value].popleft()
    return pairs
