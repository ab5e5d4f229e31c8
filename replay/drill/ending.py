"""How a loop ended, and what can be read from its output."""

from __future__ import annotations

import re
from typing import NamedTuple

# As Python, JavaScript, Ruby, Java and Go name the errors that nobody raises on purpose.
_MISTAKES = re.compile(
    r"\b(?:(?:Index|Key|Type|Attribute|Name|UnboundLocal|ZeroDivision|Recursion|UnicodeDecode|JSONDecode|Reference"
    r"|Range|Syntax|NoMethod)Error|StopIteration|(?:NullPointer|\w*OutOfBounds|ClassCast|NoSuchElement)Exception"
    r"|panic: runtime error|index out of range)\b"
)
_ERROR_LINE = re.compile(r"^(?:[\w.]+\.)?(\w*(?:Error|Exception)|StopIteration)\b.*", re.MULTILINE)
_PYTHON_FRAME = re.compile(r'^ *File (".+", line \d+.*)', re.MULTILINE)
_JAVASCRIPT_FRAME = re.compile(r"^ +at (.+:\d+):\d+\)?$", re.MULTILINE)
IN_A_LIBRARY = re.compile(r"(?:site|dist)-packages|[/\\]lib[/\\]python|node_modules|node:|in __getattr__$")
_LAST_LINES = 40
# The exit status of a command that Ctrl-C ended, as a shell and as `Popen` give it.
INTERRUPTED = (130, -2)


class Ending(NamedTuple):
    # `None` if the command was killed at the timeout. A loop in this process that raised has 1.
    status: int | None
    # For a message, such as "the command exited with 1".
    how: str = ""
    # The end of stdout and then of stderr, or a traceback.
    output: str = ""
    # The whole of stdout, or what the loop returned. `None` where nobody can tell.
    printed: str | None = None
    # A test's own assertion failed, which nothing excuses.
    failed_assertion: bool = False

    @property
    def _last_error(self) -> str:
        """The output from the last traceback on, since only the last error of a chain ended the loop."""
        tail = self.output.rpartition("Traceback (most recent call last)")[2]
        return "\n".join(tail.splitlines()[-_LAST_LINES:])

    @property
    def is_mistake(self) -> bool:
        """Whether the loop tripped, as opposed to stopping with an error of its own choice."""
        lines = [match[0] for match in _ERROR_LINE.finditer(self._last_error)]
        final = lines[-1].partition(": ")[0] if lines else self._last_error
        return self.status != 0 and (self.failed_assertion or bool(_MISTAKES.search(final)))

    @property
    def error_name(self) -> str:
        return next(reversed(_ERROR_LINE.findall(self._last_error)), "")

    @property
    def error_place(self) -> str:
        """The innermost line of the loop's own code, since many of its lines may fail in one line of a library."""
        frames = _PYTHON_FRAME.findall(self._last_error)[::-1] or _JAVASCRIPT_FRAME.findall(self._last_error)
        return next((frame for frame in frames if not IN_A_LIBRARY.search(frame)), "")
