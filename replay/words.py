"""Words for people."""

import re
from enum import Enum

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class TextEnum(str, Enum):
    """Python 3.11's `StrEnum`."""

    def __str__(self) -> str:
        return str(self.value)


def printable(text: str) -> str:
    """Users' text stays text: it cannot move the cursor, start a line of its own or reorder one."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
