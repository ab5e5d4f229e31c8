"""How a loop ended, and whether its output shows the answer or the failure."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ..protocol.blocks import of_type, text_of
from ..protocol.exchange import Exchange
from ..rules.finding import Level
from ..rules.registry import Rule, Violation
from ..rules.replaying import answer_missing, fault_ignored, stream_error_ignored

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
# Of the end of a command's stdout or stderr, so much is searched, and so much is quoted.
KEPT_BYTES = 1 << 22
_QUOTED_BYTES = 8192
# The exit status of a command that Ctrl-C ended, as a shell and as `Popen` give it.
INTERRUPTED = (130, -2)
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ESCAPED_BREAKS = re.compile(r"\\[nrt]")
_FAILURE_WORDS = re.compile(
    "error|overload|fail|sorry|wrong|problem|again|unavailable"
    "|interrupt|incomplete|unfinished|truncat|cut (?:off|short)|rate.limit|max_tokens|busy",
    re.IGNORECASE,
)
_CUT_OFF = ("max_tokens", "model_context_window_exceeded")


def tail(output: bytes, size: int = KEPT_BYTES) -> str:
    text = output[-size:].decode(errors="replace")
    # The rest of a line that was cut could be the rest of a secret, which nothing would recognise.
    return text.partition("\n")[2] if len(output) >= size else text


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

    @classmethod
    def of_command(cls, status: int | None, stdout: bytes, stderr: bytes) -> Ending:
        output = "\n".join(filter(None, (tail(stream, _QUOTED_BYTES).rstrip() for stream in (stdout, stderr))))
        return cls(status, f"the command exited with {status}", output, tail(stdout))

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


def _letters(text: str) -> str:
    """A text's letters and digits alone, since programs wrap, colour, frame and quote what they print."""
    return re.sub(r"\W+", "", _ESCAPED_BREAKS.sub("", _COLOURS.sub("", text))).casefold()


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)


def is_shown(answer: str, output: str) -> bool:
    """Whether the output holds the answer. Of JSON only the strings count, as a program lays out the rest itself."""
    texts = [answer]
    with suppress(ValueError):
        if isinstance(parsed := json.loads(answer), dict | list):
            texts = list(_strings(parsed))
    shown = _letters(output)
    return all(_letters(text) in shown or _letters(json.dumps(text)) in shown for text in texts)


def _shows_every_block(final: Exchange, answer: str, output: str) -> bool:
    """Whether the output holds the answer, whole or block by block, as it does with citations between the blocks."""
    blocks = [block["text"] for block in of_type(final.content, "text") if block["text"] in answer]
    return is_shown(answer, output) or (len(blocks) > 1 and all(is_shown(block, output) for block in blocks))


def wrong_output(final: Exchange, answer: str | None, ending: Ending) -> tuple[Rule, Violation] | None:
    """What is wrong with the output of a loop that ended with no error after `final`.

    `answer` is what the loop had to print: "" if the model gave no answer, and `None` if none is expected.
    """
    response, printed = final.answer, ending.printed or ""
    if response is None or not response.fault:
        if answer and not _shows_every_block(final, answer, printed):
            return answer_missing, Violation(f"the output lacks the model's final answer, {answer!r}")
        return None
    if _FAILURE_WORDS.search(ending.output):
        return None
    half, is_silent = text_of(final.content), not ending.output.strip()
    shows_half, as_if = bool(half.strip()) and is_shown(half, printed), f"{ending.how} as if all were well"
    if not response.message:
        what = f"the API answered {response.status}" if response.status else "the connection closed"
        level = Level.HARMFUL if is_silent and answer is not None else None
        return fault_ignored, Violation(f"{what}, and {as_if}", level=level)
    if not response.was_interrupted:
        is_cut = shows_half and final.stop_reason in _CUT_OFF and not of_type(final.content, "tool_use")
        return (
            (fault_ignored, Violation(f"the answer stopped on `{final.stop_reason}`, and {as_if}")) if is_cut else None
        )
    if response.stream["end"] != "cut" and (shows_half or is_silent):
        return stream_error_ignored, Violation(f"an `error` event ended the stream, and {as_if}")
    if answer and shows_half:
        return answer_missing, Violation(f"the stream broke off, and the output passes {half!r} off as the answer")
    return None
