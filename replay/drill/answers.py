"""Whether a loop's output holds the model's answer, however it is laid out."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from ..protocol.blocks import of_type, text_of
from ..protocol.exchange import Exchange
from ..protocol.values import Json
from ..rules.drilling import answer_missing, fault_ignored, stream_error_ignored
from ..rules.finding import Level
from ..rules.registry import Rule, Violation
from .ending import Ending

_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ESCAPED_BREAKS = re.compile(r"\\[nrt]")
_FAILURE_WORDS = re.compile(
    "error|overload|fail|sorry|wrong|problem|again|unavailable"
    "|interrupt|incomplete|unfinished|truncat|cut (?:off|short)|rate.limit|max_tokens|busy",
    re.IGNORECASE,
)
_CUT_OFF = ("max_tokens", "model_context_window_exceeded")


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
    return (wrong[0], wrong[1].message) if wrong and wrong[0].name == drill["rule"] else None
