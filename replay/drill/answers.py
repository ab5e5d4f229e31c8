"""Whether a loop's output holds the model's answer, however it is laid out."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from ..protocol.blocks import text_of
from ..protocol.exchange import Exchange
from ..protocol.values import Json
from ..rules.drilling import answer_missing, stream_error_ignored
from ..rules.registry import Rule
from .ending import Ending

_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ESCAPED_BREAKS = re.compile(r"\\[nrt]")
_FAILURE_WORDS = re.compile(
    "error|overload|fail|sorry|wrong|problem|again|unavailable"
    "|interrupt|incomplete|unfinished|truncat|cut (?:off|short)",
    re.IGNORECASE,
)


def _letters(text: str) -> str:
    """Programs wrap, colour, frame and quote what they print."""
    return re.sub(r"\W+", "", _ESCAPED_BREAKS.sub("", _COLOURS.sub("", text))).casefold()


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)


def is_shown(answer: str, output: str) -> bool:
    """Of an answer in JSON only the strings count, since a program prints the rest in its own way."""
    texts = [answer]
    with suppress(ValueError):
        if isinstance(parsed := json.loads(answer), dict | list):
            texts = list(_strings(parsed))
    shown = _letters(output)
    return all(_letters(text) in shown or _letters(json.dumps(text)) in shown for text in texts)


def wrong_output(final: Exchange, answer: str, ending: Ending) -> tuple[Rule, str] | None:
    """Of a loop that ended with no error after `final`. `answer` is what it had to print, if anything."""
    response, printed = final.answer, ending.printed or ""
    if response is None or not response.fault:
        is_missing = not is_shown(answer, printed)
        return (answer_missing, f"the output lacks the model's final answer, {answer!r}") if is_missing else None
    if not response.was_interrupted or _FAILURE_WORDS.search(ending.output):
        return None
    half = text_of(final.content)
    shows_half = bool(half.strip()) and is_shown(half, printed)
    if response.stream["end"] != "cut" and (shows_half or not ending.output.strip()):
        return stream_error_ignored, f"an `error` event ended the stream, and {ending.how} as if all were well"
    if answer and shows_half:
        return answer_missing, f"the stream broke off, and the output passes {half!r} off as the answer"
    return None


def wrong_output_again(exchanges: list[Exchange], drill: Json, ending: Ending) -> tuple[Rule, str] | None:
    """Whether the replay of a saved failure breaks the rule that it was saved for."""
    answer = drill.get("answer", "")
    # A side request, as for a title, may come after the answer.
    finals = [
        each
        for each in exchanges
        if (each is exchanges[-1] if each.answer and each.answer.fault else is_shown(answer, text_of(each.content)))
    ]
    wrong = wrong_output(finals[-1], answer, ending) if finals else None
    return wrong if wrong and wrong[0].name == drill["rule"] else None
