"""Why a sequence failed: its story in words, what tells one cause from another, and which are no fault of the loop."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby, pairwise, zip_longest
from pathlib import Path
from typing import NamedTuple

from ..protocol.blocks import of_type
from ..protocol.exchange import Exchange
from ..protocol.values import compact
from ..protocol.views import Request
from ..rules.cache_use import cache_not_used
from ..rules.finding import Finding, Level
from ..words import counted
from .generating import contains, size_of
from .runs import Run
from .steps import (
    BROKEN_STREAMS,
    CLIENT_CALLS,
    EARLY_STOPS,
    ENDLESS_ROUNDS,
    ERRORS,
    FINISHED_CALLS,
    LONG,
    ODD_INPUTS,
    PROBED,
    TEXTS,
    Act,
    End,
    Step,
    Steps,
    behaviours_of,
    name_of,
)

_CALLED_TOOL = re.compile("(?<=call to )`[^`]+`")
_PARTS = {
    Act.CALL: "a call to `{name}`",
    Act.TEXT: "text",
    Act.THINKING: "thinking",
    Act.REDACTED: "redacted thinking",
    Act.BLANK_TEXT: "text that is only line breaks",
    Act.AWKWARD_TEXT: "text that is not ASCII",
    Act.LONG_TEXT: "a long text",
    Act.CITED_TEXT: "text with a citation",
    Act.REPEATED_CALL: "the same call to `{name}` again",
    **dict.fromkeys(ODD_INPUTS, "a call to `{name}` with {input}"),
    Act.UNKNOWN_TOOL: "a call to the undeclared `{name}`",
    Act.INVALID_INPUT: "a call to `{name}` whose input breaks the schema",
    Act.SERVER_CALL: "a `{name}` with its result",
    Act.SERVER_FAILURE: "a `{name}` that failed",
    Act.OPEN_CALL: "a `{name}` with no result yet",
    Act.SCRIPT_CALL: "a script's call to `{name}`",
    Act.HIGH_USAGE: "a `usage` that nearly fills the context window",
}
_ENDS = {
    End.CUT_STREAM: "the stream broke off",
    End.STREAM_ERROR: "an `error` event ended the stream",
    End.COMPACTION: "The API summarised the history, and stopped on `compaction`",
    End.OVERLOADED: "The API answered 529, overloaded",
    End.RATE_LIMITED: "The API answered 429, rate limited",
    End.SERVER_ERROR: "The API answered 500",
    End.DROPPED: "The connection closed with no response",
    End.RETRY_AFTER: "The API answered 429, and asked for a wait of 1 s",
    End.TOO_LONG: "The API answered 400, prompt too long",
    End.THREAD_LOST: "The API answered that it had lost the thread",
    End.THREAD_UNSUPPORTED: "The API answered that the request cannot use a thread",
    End.CONTAINER_EXPIRED: "The API answered that the container had expired",
}

LIMIT = "the loop stops, which is taken for a limit of its own"
GIVES_UP = "the loop ends in an error, which counts as giving up"

# What a loop is found guilty of when it merely stops.
_STOPS = ("turns-unplayed", "pause-turn-abandoned", "loop-crashed")
# A loop may stop after this many pauses, equal rounds or calls.
_FEWEST_REPEATS = 3
_FEWEST_CALLS = 8
# A failure that needs this many responses comes from the length of the history.
_MANY_RESPONSES = 6
# Nearly every sequence has these, so sharing one says nothing.
_COMMON = {Act.CALL, Act.TEXT, "answer", "parallel-calls", "same-tool-twice"}
# To most loops these are one thing.
_ALIKE: dict[str, str] = {
    Act.SCRIPT_CALL: Act.OPEN_CALL,
    Act.REDACTED: Act.THINKING,
    Act.INVALID_INPUT: Act.UNKNOWN_TOOL,
    **dict.fromkeys((*EARLY_STOPS, *BROKEN_STREAMS), End.MAX_TOKENS),
}


def _listing(items: list[str]) -> str:
    runs = [(item, len(list(run))) for item, run in groupby(items)]
    *others, last = [item if count == 1 else f"{item} ({count} times)" for item, count in runs]
    return f"{', '.join(others)} and {last}" if others else last


def _what_the_model_did(step: Step, exchange: Exchange) -> str:
    if step.end in (*ERRORS, End.COMPACTION):
        return f"{_ENDS[step.end]}."
    calls, server_calls = (iter(of_type(exchange.content, kind)) for kind in ("tool_use", "server_tool_use"))
    parts = []
    for kind, _ in (part for part in step.parts if part.kind not in PROBED):
        source = calls if kind in CLIENT_CALLS else server_calls if kind in (*FINISHED_CALLS, Act.OPEN_CALL) else None
        block = next(source, {}) if source else {}
        words = _PARTS[kind].format(name=block.get("name"), input=textwrap.shorten(compact(block.get("input")), 60))
        parts.append("its answer" if step.is_answer and step.count_of(*TEXTS) == 1 and kind is Act.TEXT else words)
    parts = parts or ["the result of its server call" if exchange.content else "no content"]
    sent = f"The model sent {_listing(parts)}" + ", in chunks that end anywhere" * step.split
    if step.end is End.USUAL and exchange.stop_reason != "pause_turn":
        return f"{sent}."
    return f"{sent}; then {_ENDS.get(step.end) or f'it stopped on `{exchange.stop_reason}`'}."


def is_cut(earlier: Exchange, later: Exchange) -> bool:
    """Whether the loop left out messages that it had sent before."""
    is_shorter = later.prefix.length < earlier.prefix.length
    has_grown = later.echoed is earlier and earlier.prefix.message.role != "assistant"
    return is_shorter or (has_grown and later.prefix.length == earlier.prefix.length)


def _what_the_loop_did(earlier: Exchange, later: Exchange) -> str:
    results = Request(later).tool_results
    failed = sum(result.is_error for result in results)
    if later.prefix.digest == earlier.prefix.digest:
        deed = "asked again"
    elif later.prefix.message.role == "assistant":
        deed = "sent the response back"
    elif results and later.echoed is earlier:
        deed = f"sent {counted(len(results), 'result')}" + f" ({failed} with `is_error`)" * bool(failed)
    else:
        deed = "sent a new message" if later.echoed is earlier else "asked again with another history"
    if is_cut(earlier, later):
        deed += f", and cut its history to {counted(later.prefix.length, 'message')}"
    return f"The loop {deed}."


def exchanges_around(finding: Finding, run: Run) -> list[Exchange]:
    """The exchanges that bear on a finding. Its own belongs to no conversation if the loop cut too much."""
    own = {*run.drill.conversation, *run.drill.summaries, *run.drill.played_aside}
    return [exchange for exchange in run.drill.exchanges if exchange in own or exchange.number == finding.request]


def story_of(finding: Finding, run: Run) -> list[str]:
    """One line for each response up to the finding. Lines that differ only in their tool are told once."""
    exchanges = exchanges_around(finding, run)
    told = [exchange for exchange in exchanges if exchange.number <= (finding.request or exchange.number)]
    lines = []
    for exchange, later in zip_longest(told, exchanges[1 : len(told) + 1]):
        is_culprit = exchange.number == finding.request and not finding.path.startswith("response")
        if (reply := run.drill.replies.get(exchange)) and not is_culprit:
            model = _what_the_model_did(reply.step, exchange)
            model = model.replace("its answer", "the summary") if exchange in run.drill.summaries else model
            model += " Ctrl-C came." * (bool(reply.step.count_of(Act.INTERRUPT)) and run.drill.may_end_early)
            if later is None:
                deed = f"Then {run.ending.how}."
            elif later in run.drill.summaries or later in run.drill.played_aside:
                deed = f"The loop {'asked for a summary' if later in run.drill.summaries else 'sent a side request'}."
            else:
                deed = _what_the_loop_did(exchange, later)
            lines.append(f"{model} {deed}")
    numbered = []
    for general, alike in groupby(enumerate(lines, 1), lambda pair: _CALLED_TOOL.sub("a tool", pair[1])):
        (first, line), *rest = alike
        numbered.append(f"{first}-{rest[-1][0]}. In each round, t{general[1:]}" if rest else f"{first}. {line}")
    return numbered


class Symptom(NamedTuple):
    rule: str
    # For a crash: whether nobody meant it, the error's name, and the line that raised it.
    is_mistake: bool = False
    error: str = ""
    place: str = ""
    # For advice: its remedy, which parts the causes that share a rule.
    remedy: str = ""

    @classmethod
    def of_advice(cls, finding: Finding) -> Symptom:
        return cls(finding.rule, remedy=finding.help)

    @classmethod
    def of(cls, run: Run) -> Symptom:
        rule, ending = run.failures[0].rule, run.ending
        # A loop that trips at a pause abandons it too, but only as a consequence.
        if rule == "loop-crashed" or (rule in _STOPS and ending.is_mistake):
            return cls("loop-crashed", ending.is_mistake, ending.error_name, ending.error_place)
        return cls(rule)

    @property
    def is_about_size(self) -> bool:
        """Whether any history that is long enough shows it, so that no one sequence is its cause."""
        return bool(self.remedy) and self.rule == cache_not_used.name

    @property
    def is_a_stop(self) -> bool:
        return self.rule in _STOPS and not self.is_mistake


def _is_one_call(step: Step) -> bool:
    return name_of((step,)) == Act.CALL


@dataclass(eq=False)
class RootCause:
    """One thing that is wrong with a loop, with the shortest sequence known to show it and the run that did."""

    steps: Steps
    symptom: Symptom
    run: Run
    # How many of the generated sequences it failed.
    count: int = 0
    is_shrunk: bool = False
    # Other short sequences that seem to show the same bug.
    variants: tuple[RootCause, ...] = ()
    saved: Path | None = None

    @property
    def name(self) -> str:
        return LONG if self.symptom.is_about_size and self.steps else name_of(self.steps)

    @property
    def finding(self) -> Finding:
        if self.symptom.remedy:
            return next(each for each in self.run.advice if Symptom.of_advice(each) == self.symptom)
        return self.run.failures[0]

    @property
    def story(self) -> list[str]:
        is_told = not self.symptom.is_about_size and len(self.steps) < ENDLESS_ROUNDS
        return story_of(self.finding, self.run) if is_told else []

    @property
    def excuse(self) -> str:
        """Why this is no failure, if it is none. A correct loop may have limits, and may give up at a fault."""
        if self.run.ending.failed_assertion or not self.steps:
            return ""
        *before, last = self.steps
        if self.symptom.is_mistake:
            is_bare = len(last.parts) <= 1 and len(before) <= 1 and all(map(_is_one_call, before))
            # Such a response is well formed, and holds nothing that a loop has to refuse.
            is_readable = last.end in EARLY_STOPS and not last.count_of(*CLIENT_CALLS)
            return GIVES_UP if last.is_fault and is_bare and not is_readable else ""
        is_at_a_limit = (
            sum(End.PAUSE in behaviours_of(step) for step in self.steps) >= _FEWEST_REPEATS
            or (len(self.steps) >= _FEWEST_REPEATS and name_of((last,)) == name_of((before[-1],)))
            or sum(step.count_of(*CLIENT_CALLS) for step in self.steps) >= _FEWEST_CALLS
        )
        return LIMIT if self.symptom.is_a_stop and is_at_a_limit else ""

    def explains(self, steps: Steps, symptom: Symptom) -> bool:
        """Whether a failure can be put down to this cause without shrinking it."""
        if self.excuse == LIMIT and symptom.is_a_stop:
            counts_rounds = all(map(_is_one_call, self.steps))
            return (counts_rounds and len(steps) >= len(self.steps)) or contains(steps, self.steps)
        return symptom == self.symptom and contains(steps, self.steps)

    @property
    def _traits(self) -> set[str]:
        return {_ALIKE.get(name, name) for step in self.steps for name in behaviours_of(step)} - _COMMON

    @property
    def _comes_from_length(self) -> bool:
        """Whether the history had grown or been cut. A wrong cut breaks one rule or another, by what stood there."""
        pairs = pairwise(exchanges_around(self.finding, self.run))
        is_after_a_cut = any(is_cut(*pair) for pair in pairs if pair[1].number == self.finding.request)
        return is_after_a_cut or len(self.steps) >= _MANY_RESPONSES

    def resembles(self, other: RootCause) -> bool:
        if self._comes_from_length and other._comes_from_length:
            return True
        if self.symptom.is_mistake and self.symptom.place and not self.run.ending.failed_assertion:
            return self.symptom.place == other.symptom.place
        shares_a_trait, is_special_case = bool(self._traits & other._traits), contains(other.steps, self.steps)
        mine, theirs = self.finding, other.finding
        # The API names one fault in a request, and which one depends on what the response held.
        is_same_refusal = mine.level is theirs.level is Level.REJECTED and mine.request == theirs.request
        if is_same_refusal and shares_a_trait and is_special_case:
            return True
        is_alike = mine.help == theirs.help and self.symptom.error == other.symptom.error
        return is_alike and (shares_a_trait or is_special_case)


def distinct(causes: Iterable[RootCause]) -> list[RootCause]:
    """One cause for each group of causes that resemble one another: the smallest, with the others as its variants."""
    groups: list[list[RootCause]] = []
    for cause in sorted(causes, key=lambda cause: size_of(cause.steps)):
        related = [group for group in groups if any(each.resembles(cause) for each in group)]
        first, *others = related or [[]]
        first += [*(each for group in others for each in group), cause]
        groups = [group for group in groups if group not in others] + [first] * (not related)
    return [
        replace(first, count=sum(each.count for each in (first, *rest)), variants=tuple(rest))
        for first, *rest in groups
    ]
