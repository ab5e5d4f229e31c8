"""The one detector of results that were sent under another call's id.

A loop may wrap, serialise, shorten or summarise what a tool returned, so texts are compared by their words. One result
that resembles another call's output proves nothing: it must be part of a swap, or a copy, or have left its own place.
"""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from .blocks import blocks_of, type_of
from .values import Json, as_text, compact

# An id or a date is one word. Chinese and Japanese put no spaces between words, and have one for each character.
_WORD = re.compile(r"[\u3040-\u9fff]|(?:-(?=\d))?[^\W_\u3040-\u9fff]+(?:[-.]\d+)*|[\u2600-\u27bf\U0001f300-\U0001faff]")
_ESCAPES = re.compile(r"(?:\\{1,4}u[0-9a-fA-F]{4})+|\\{1,4}[nrt]")
_NUMBER = re.compile(r"-?[\d.]+")
# A loop may say any of these by itself, whatever the tool returned. `example` is the drill's first made-up value.
_COMMON = {"ok", "done", "success", "status", "result", "true", "false", "yes", "no", "none", "null", "example"}
_OPPOSITES = ({"true", "false"}, {"yes", "no"})
# How much of what sets an output apart a result must have, or be made of.
_MOST = 2 / 3


def _unescaped(escapes: re.Match[str]) -> str:
    return str(json.loads('"' + re.sub(r"\\+", r"\\", escapes[0]) + '"'))


def words_of(text: str) -> list[str]:
    """The words of a text, which stay the same when it is written as JSON."""
    return [word.removesuffix(".0") for word in _WORD.findall(_ESCAPES.sub(_unescaped, text).lower())]


def content_text(content: object) -> str:
    """A result's content as one text, in which an image or a document stands as its JSON."""
    return "\n".join(as_text(b.get("text")) if type_of(b) == "text" else compact(b) for b in blocks_of(content))


def call_text(call: Json) -> str:
    return f"{call.get('name')} {compact(call.get('input'))}"


class Answered(NamedTuple):
    """A call, with what was sent for it and what should have been."""

    # Its name and input, which a loop or a tool may quote.
    call: str
    sent: str
    # What the tool returned. It is empty where that is nothing, and `None` for a call that no tool answered.
    due: str | None
    # Whether `due` is from this run. A cassette only has what the tool returned once.
    is_certain: bool = False
    # An error, or a result of an earlier round. It can be the source of a misplaced result, but is not one.
    is_exempt: bool = False


class _Words:
    """A call, its result and its tool's output, read as words."""

    def __init__(self, answered: Answered) -> None:
        self.answered = answered
        self.call = set(words_of(answered.call))
        self.sent_in_order, self.due_in_order = (
            tuple(words_of(text) or text.split()) for text in (answered.sent, answered.due or "")
        )
        self.sent, self.due = set(self.sent_in_order), set(self.due_in_order)

    @cached_property
    def foreign(self) -> set[str]:
        """The words that were sent, and that neither the output nor a quote of the call explains."""
        return self.sent - self.due - self.call

    def quotes_input_of(self, other: _Words) -> bool:
        """Whether the result names the other call's input, where the tool is known to name its own."""
        return bool(self.foreign & other.call & other.due and self.due & self.call - other.call)

    def resembles(self, other: _Words) -> bool:
        """Whether the result is more like the other call's output than like its own."""
        if self.sent_in_order == other.due_in_order != self.due_in_order:
            return True
        # A wrapper may quote the call. In a cassette's results that quote is all that ties today's values to it.
        own = self.due - other.due - (self.call if self.answered.is_certain else set())
        taken = self.foreign & other.due
        if self.sent & own or not taken:
            return False
        is_most = len(taken) >= _MOST * min(len(other.due - self.due), len(self.foreign))
        return is_most or self.quotes_input_of(other)

    def has_more_than_a_figure_of(self, other: _Words) -> bool:
        """Whether the result has words of the other output that no count or rounding of its own would give."""
        taken = (self.sent - self.due) & other.due
        if self.due | other.due in _OPPOSITES:
            return bool(taken)
        if self.sent == other.due or not self.due or not all(map(_NUMBER.fullmatch, taken)):
            return bool(taken - _COMMON)
        # The outputs differ only in their numbers, and the result has all those of the other.
        return bool(taken) and taken == other.due - self.due and all(map(_NUMBER.fullmatch, self.due - other.due))

    def copies(self, other: _Words) -> bool:
        """Whether the other call's output was sent for both, in the same wrapping but for ids and numbers."""
        taken = (self.sent - self.due) & other.due
        wrapping = self.sent ^ other.sent
        is_same = taken <= other.sent and not any(map(str.isalpha, wrapping - self.call - other.call))
        if not (is_same and self.has_more_than_a_figure_of(other)):
            return False
        if not self.answered.is_certain:
            # Today's tool may well give two calls one answer.
            return not self.sent & (self.due - other.due) and self.quotes_input_of(other)
        # A loop may answer equal calls with one run.
        return self.call != other.call if self.answered.due is None else bool(self.due - other.due)

    def took_from(self, other: _Words) -> bool:
        """Whether the other call's output is in this result, and missing from its own."""
        taken = (self.sent - self.due) & other.due
        is_known = self.answered.is_certain and self.answered.due != ""
        return is_known and not taken & other.sent and self.has_more_than_a_figure_of(other)


def misplaced(results: Mapping[str, Answered]) -> Iterator[tuple[str, str]]:
    """The ids of the calls whose results are another's, each with the id of that other call."""
    suspects = [key for key, each in results.items() if each.sent != each.due and not each.is_exempt]
    if not suspects or len(results) < 2:
        return
    read = {key: _Words(answered) for key, answered in results.items()}
    # A response can have hundreds of calls, so each result is only compared with the outputs that are most like it.
    holders: dict[object, list[str]] = defaultdict(list)
    for key, words in read.items():
        for mark in (*words.due, words.due_in_order) if words.due else ():
            holders[mark].append(key)

    def sources(key: str) -> list[str]:
        own = read[key]
        shared = Counter(other for word in own.foreign for other in holders.get(word, ()))
        most = max(shared.values(), default=0)
        near = [*holders.get(own.sent_in_order, ()), *(other for other in shared if shared[other] == most)]
        return [other for other in near if own.resembles(read[other])]

    strays = {key: sources(key) for key in suspects}
    for key, others in strays.items():
        for other in others:
            own, theirs = read[key], read[other]
            # The runs of equal calls cannot be told apart, so either may be a call's own.
            are_distinct = own.answered.call != theirs.answered.call
            is_swap = bool(strays.get(other)) and bool(own.due)
            if own.copies(theirs) or (are_distinct and (is_swap or own.took_from(theirs))):
                yield key, other
                break
