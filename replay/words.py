"""Words for people."""

import re
from enum import Enum

# These reorder text or hide in it. The joiners are left out, since words and emoji need them.
INVISIBLE = "\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u206f\ufeff\ufff9-\ufffb\U000e0000-\U000e007f"
_CONTROL = re.compile(f"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff{INVISIBLE}]")
_WITHIN_LINE = re.compile(r"[^\n\t]+")


class TextEnum(str, Enum):
    """Python 3.11's `StrEnum`."""

    def __str__(self) -> str:
        return str(self.value)


def printable(text: str) -> str:
    """Users' text stays text: it cannot move the cursor, start a line of its own or reorder one."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def printable_lines(text: str) -> str:
    """For text that is meant to take several lines."""
    return _WITHIN_LINE.sub(lambda match: printable(match[0]), text.replace("\r\n", "\n"))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
