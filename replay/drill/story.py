"""What the model and the loop did in a run, in words."""

from __future__ import annotations

import re
import textwrap
from itertools import groupby, zip_longest

from ..protocol.blocks import of_type
from ..protocol.exchange import Exchange
from ..protocol.values import compact
from ..protocol.views import Request
from ..rules.finding import Finding
from ..words import counted
from .runs import Run
from .steps import CLIENT_CALLS, ERRORS, FINISHED_CALLS, ODD_INPUTS, PROBED, TEXTS, End, Kind, Step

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
    for kind, _ in (part for part in step.parts if part.kind not in PROBED):
        source = calls if kind in CLIENT_CALLS else server_calls if kind in (*FINISHED_CALLS, Kind.OPEN_CALL) else None
        block = next(source, {}) if source else {}
        words = _PARTS[kind].format(name=block.get("name"), input=textwrap.shorten(compact(block.get("input")), 60))
        parts.append("its answer" if step.is_answer and step.count_of(*TEXTS) == 1 and kind is Kind.TEXT else words)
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
            model += " Ctrl-C came." * (bool(reply.step.count_of(Kind.INTERRUPT)) and run.drill.may_end_early)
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
