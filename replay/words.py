"""Words for people. Whatever is printed passes through `printable`, or one of its kin."""

import json
import re
from enum import Enum

from .secrets.patterns import mask

# These reorder text or hide in it. The joiners are left out, since words and emoji need them.
INVISIBLE = "\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u206f\ufeff\ufff9-\ufffb\U000e0000-\U000e007f"
_CONTROL = re.compile(f"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff{INVISIBLE}]")
# The start of a command to a CI runner. GitHub obeys `##[error]` anywhere in a line, as Azure does `##vso[` and
# TeamCity `##teamcity[`, and it obeys `::error::` where a line begins.
_CI_COMMAND = re.compile(r"##(?=\w{0,12}\[)|^[^\S\n]*:(?=:[\w-]+(?: [^\n]*)?::)", re.MULTILINE)
_WITHIN_LINE = re.compile(r"[^\n\t]+")


class TextEnum(str, Enum):
    """Python 3.11's `StrEnum`."""

    def __str__(self) -> str:
        return str(self.value)


def _visible(text: str) -> str:
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def visible_lines(text: str) -> str:
    """`text` with escapes for its control characters, but for line ends and tabs. It is not masked."""
    return _WITHIN_LINE.sub(lambda match: _visible(match[0]), text.replace("\r\n", "\n"))


def printable(text: str) -> str:
    """`text` as one line with no secret in it, which cannot move the cursor, reorder the line or command a runner."""
    return _CI_COMMAND.sub(r"\g<0> ", _visible(mask(text)))


def printable_lines(text: str) -> str:
    """The same as `printable`, for text that is meant to take several lines."""
    return _CI_COMMAND.sub(r"\g<0> ", visible_lines(mask(text)))


def printable_json(value: object) -> str:
    """`value`, which has been masked, as JSON that commands no runner and still parses to the same value."""
    return json.dumps(value, indent=2).replace("##", "#\\u0023")


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
