"""One difference between two requests, as a value that can be shown, grouped and applied."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from enum import Enum
from os.path import commonprefix
from typing import Any, NamedTuple
from zlib import crc32

from ..secrets.patterns import Mask, mask
from ..words import TextEnum
from .blocks import blocks_of
from .values import Json, compact, with_texts

_EXCERPT = 80
_LEAD_IN = 30
_BASE64 = re.compile(r"[A-Za-z0-9+/]{400,}=*")


class _Absent(Enum):
    ABSENT = "(absent)"


ABSENT: Any = _Absent.ABSENT


class Kind(TextEnum):
    ADDED = "added"
    REMOVED = "removed"
    REPLACED = "replaced"
    REORDERED = "reordered"


class Edit(NamedTuple):
    """A value to put into the old request. `ABSENT` removes what is there, and a fractional index inserts."""

    steps: tuple[str | float, ...]
    value: Any


class Change(NamedTuple):
    # The place in the new request, such as `tools.2.description`. For what was removed, the place that it had.
    path: str
    old: Any
    new: Any
    kind: Kind = Kind.REPLACED
    # What happened, with names but no values or indexes, so that one cause reads the same in every request.
    summary: str = ""
    # The model now gets less than it did, or something of another kind.
    is_loss: bool = False
    edits: tuple[Edit, ...] = ()
    # The values are a tool's output, which differs from test to test even where the cause is one.
    is_data: bool = False

    def shown(self, mask: Mask) -> Change:
        """A copy of the change for people, which cannot be applied: each side is whole, as text without secrets."""
        old, new = (mask(_as_text(with_texts(side, lambda text: mask(_brief(text))))) for side in (self.old, self.new))
        return self._replace(path=mask(self.path), old=old, new=new, summary=mask(self.summary), edits=())

    def excerpts(self, mask: Mask = mask) -> tuple[str, str]:
        """A short line of the old value and one of the new, which start just before the two part."""
        # Masking comes first: a secret that is escaped or cut in half matches nothing.
        old, new = (
            ABSENT.value if side is ABSENT else mask(compact(with_texts(side, mask))) for side in (self.old, self.new)
        )
        start = max(0, len(commonprefix([old, new])) - _LEAD_IN)  # noqa: RUF071 - not paths

        def cut(text: str) -> str:
            return "…" * (start > 0) + text[start : start + _EXCERPT] + "…" * (len(text) > start + _EXCERPT)

        return cut(old), cut(new)


def _brief(text: str) -> str:
    """The text or, for base64, its length and checksum: a reader only needs to see whether such bytes differ."""
    return f"({len(text):,} characters of base64, CRC {crc32(text.encode()):08x})" if _BASE64.fullmatch(text) else text


def _as_text(value: Any) -> str:
    if value is ABSENT:
        return str(ABSENT.value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def _edited(value: Any, edits: list[Edit]) -> Any:
    inner: dict[Any, list[Edit]] = defaultdict(list)
    for steps, new in edits:
        # An edit of the whole holds all the edits of its parts.
        if not steps:
            return new
        inner[steps[0]].append(Edit(steps[1:], new))
    if isinstance(value, str):
        # Content that is a string was compared as one block of text.
        blocks = _edited(blocks_of(value), edits)
        return blocks[0]["text"] if len(blocks) == 1 and blocks[0].keys() == {"type", "text"} else blocks
    items = dict(enumerate(value)) if isinstance(value, list) else dict(value or {})
    items |= {step: _edited(items.get(step), below) for step, below in inner.items()}
    kept = {step: item for step, item in items.items() if item is not ABSENT}
    return [kept[index] for index in sorted(kept)] if isinstance(value, list) else kept


def applied(changes: Iterable[Change], request: Json) -> Json:
    """A copy of the old request with any of its changes made. Keys keep their order, and unchanged parts are shared."""
    edited: Json = _edited(request, [edit for change in changes for edit in change.edits])
    return edited


def path_matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """A test for paths. In a pattern `*` stands for one step, and a pattern covers everything below it."""
    steps = (r"\.".join("[^.]+" if step == "*" else re.escape(step) for step in p.split(".")) for p in patterns)
    expression = re.compile("|".join(rf"{step}(?:\.|$)" for step in steps) or "(?!)")
    return lambda path: expression.match(path) is not None
