"""What exploring found, in words."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, zip_longest
from pathlib import Path

from ..protocol.blocks import of_type
from ..protocol.exchange import Exchange
from ..protocol.values import compact
from ..protocol.views import Request
from ..report.text import describe
from ..words import counted
from .card import gone_lines, plain, quoted_output
from .causes import Cause, is_cut
from .exploring import Exploration
from .outcome import Grade, Outcome
from .steps import BEHAVIOURS, CLIENT_CALLS, ERRORS, FINISHED_CALLS, ODD_INPUTS, TEXTS, End, Kind, Step

_MOST_VARIANTS = 3
_CALLED_TOOL = re.compile("(?<=call to )`[^`]+`")
_PARTS = {
    Kind.CALL: "a call to `{name}`",
    Kind.TEXT: "text",
    Kind.THINKING: "thinking",
    Kind.REDACTED: "redacted thinking",
    Kind.BLANK_TEXT: "text that is only line breaks",
    Kind.AWKWARD_TEXT: "text that is not ASCII",
    Kind.LONG_TEXT: "a long text",
    Kind.CITED_TEXT: "text with a citation",
    Kind.REPEATED_CALL: "the same call to `{name}` again",
    **dict.fromkeys(ODD_INPUTS, "a call to `{name}` with {input}"),
    Kind.UNKNOWN_TOOL: "a call to the undeclared `{name}`",
    Kind.INVALID_INPUT: "a call to `{name}` whose input breaks the schema",
    Kind.SERVER_CALL: "a `{name}` with its result",
    Kind.SERVER_FAILURE: "a `{name}` that failed",
    Kind.OPEN_CALL: "a `{name}` with no result yet",
    Kind.SCRIPT_CALL: "a script's call to `{name}`",
    Kind.HIGH_USAGE: "a `usage` that nearly fills the context window",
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


def _listing(items: list[str]) -> str:
    runs = [(item, len(list(run))) for item, run in groupby(items)]
    *others, last = [item if count == 1 else f"{item} ({count} times)" for item, count in runs]
    return f"{', '.join(others)} and {last}" if others else last


def _what_the_model_did(step: Step, exchange: Exchange) -> str:
    if step.end in (*ERRORS, End.COMPACTION):
        return f"{_ENDS[step.end]}."
    calls, server_calls = (iter(of_type(exchange.content, kind)) for kind in ("tool_use", "server_tool_use"))
    parts = []
    for kind, _ in step.parts:
        source = calls if kind in CLIENT_CALLS else server_calls if kind in (*FINISHED_CALLS, Kind.OPEN_CALL) else None
        block = next(source, {}) if source else {}
        words = _PARTS[kind].format(name=block.get("name"), input=textwrap.shorten(compact(block.get("input")), 60))
        parts.append("its answer" if step.is_answer and step.count_of(*TEXTS) == 1 and kind is Kind.TEXT else words)
    parts = parts or ["the result of its server call" if exchange.content else "no content"]
    sent = f"The model sent {_listing(parts)}" + ", in chunks that end anywhere" * step.split
    if step.end is End.USUAL and exchange.stop_reason != "pause_turn":
        return f"{sent}."
    return f"{sent}; then {_ENDS.get(step.end) or f'it stopped on `{exchange.stop_reason}`'}."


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


def story_of(cause: Cause) -> list[str]:
    """One line for each response up to the failure. Lines that differ only in their tool are told once."""
    drill, failure = cause.run.drill, cause.run.outcome.failures[0]
    told = [exchange for exchange in cause.exchanges if exchange.number <= (failure.request or exchange.number)]
    lines = []
    for exchange, later in zip_longest(told, cause.exchanges[1 : len(told) + 1]):
        is_culprit = exchange.number == failure.request and not failure.path.startswith("response")
        if (reply := drill.replies.get(exchange)) and not is_culprit:
            deed = _what_the_loop_did(exchange, later) if later else f"Then {cause.run.ending.how}."
            lines.append(f"{_what_the_model_did(reply.step, exchange)} {deed}")
    numbered = []
    for general, run in groupby(enumerate(lines, 1), lambda pair: _CALLED_TOOL.sub("a tool", pair[1])):
        (first, line), *rest = run
        numbered.append(f"{first}-{rest[-1][0]}. In each round, t{general[1:]}" if rest else f"{first}. {line}")
    return list(map(plain, numbered))


def _account_of(cause: Cause, outcome: Outcome) -> str:
    seen = f"in {counted(cause.count, 'sequence')}" if cause.count else "while shrinking"
    if outcome.grade is Grade.KNOWN:
        return f"known   {cause.name}  ({cause.symptom.rule}, seen {seen})"
    title = f"FAILED  {cause.name}  (seen {seen}{'' if cause.is_shrunk else ', not fully shrunk'})"
    sections = [*story_of(cause), describe(outcome.failures[0]), quoted_output(outcome.output, "the output ends")]
    sections += [
        f"also after: {variant.name}  ({variant.run.outcome.detail})" for variant in cause.variants[:_MOST_VARIANTS]
    ]
    return "\n".join([title, *(textwrap.indent(section, "  ") for section in sections if section)])


def _wrapped(text: str) -> str:
    return textwrap.fill(plain(text, longest=None), 116, subsequent_indent="  ", break_on_hyphens=False)


def _coverage_of(exploration: Exploration) -> Iterator[str]:
    for cause in exploration.causes:
        if cause.excuse:
            yield _wrapped(f"Not a failure: after `{cause.name}` {cause.excuse}.")
    reached = [f"{name} {count}" for name in BEHAVIOURS if (count := exploration.reached[name])]
    if reached:
        yield _wrapped(f"Reached, with the number of sequences: {', '.join(reached)}.")
    missed: dict[str, list[str]] = {}
    for name in BEHAVIOURS:
        if not exploration.reached[name]:
            missed.setdefault(exploration.obstacles.get(name, ""), []).append(name)
    for reason, names in missed.items():
        yield _wrapped(f"Not reached{f', as {reason}' if reason else ''}: {', '.join(names)}.")


def report_of(
    exploration: Exploration,
    outcomes: Mapping[Cause, Outcome],
    saved: Mapping[str, Path],
    gone: Sequence[tuple[str, str]] = (),
) -> str:
    accounts = [
        _account_of(cause, outcome) + (f"\n  saved: {plain(str(saved[cause.name]))}" if cause.name in saved else "")
        for cause, outcome in outcomes.items()
    ]
    known = sum(outcome.grade is Grade.KNOWN for outcome in outcomes.values())
    found = counted(len(outcomes) - known, "failure") + f", {known} known" * bool(known)
    count = f"{counted(exploration.played, 'sequence')} with seed {exploration.seed}: {found}"
    return "\n\n".join(filter(None, [*accounts, "\n".join(_coverage_of(exploration)), gone_lines(gone), count]))
