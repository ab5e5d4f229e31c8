"""Whether the loop sent the model what the doubles and the wrapped handlers returned."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..protocol.blocks import reports_failure
from ..protocol.conversation import Block
from ..protocol.exchange import Exchange
from ..protocol.misplaced import Answered, call_text, content_text, words_of
from ..protocol.values import Json, compact
from ..rules.finding import Level
from ..rules.registry import Rule, Violation
from ..rules.replaying import (
    STAND_IN,
    answered,
    final_results,
    misplaced_results,
    stand_in_of,
    tool_output_lost,
    tool_results_swapped,
)
from .log import ToolLog, ToolRun, calls_of

# Where a value is missing: a null, an empty string or element, a label with nothing after it, or a bare `{name}`.
_HOLE = re.compile(r"""\b(?:None|null|undefined)\b|(?<!\\)""|''|<\w+>\s*</\w+>|:\s*$|\{[a-z_][\w.]*\}""")
# Words of a wrapper, which say nothing of what is in it.
_WRAPPING = {
    "tool",
    "name",
    "result",
    "output",
    "data",
    "content",
    "value",
    "response",
    "returned",
    "ok",
    "success",
    "status",
    "true",
}
_EMPTY_DATA = ("{}", "[]")
# A loop may send one field of an output, and that field may be empty.
_EMPTY_FIELD = re.compile(r"""\\?"\\?"|''|\[\]|\{\}|\b(?:None|null|undefined)\b""")
# The text of an asyncio task names its file.
_LONGEST_STAND_IN = 1000


def _is_sent_beside(output: str, exchange: Exchange) -> bool:
    """Whether the output may be in the blocks that follow the results, where some loops put images and documents."""
    _, reply = exchange.conversation.last_round
    others = [block.data for block in reply.blocks if block.type != "tool_result"] if reply else []
    words = set(words_of(output))
    has_most = 2 * len(words.intersection(words_of(content_text(others)))) > len(words)
    return has_most or any(block.get("type") != "text" for block in others)


def _is_hollow(sent: str, name: str) -> bool:
    """Whether a result is blank, or only a wrapper around a value that is missing."""
    rest, holes = _HOLE.subn(" ", sent)
    return not sent.strip() or (holes > 0 and _WRAPPING.union(words_of(name)).issuperset(words_of(rest)))


def _stand_in(sent: str, output: str) -> str:
    """What stands in a result in place of the output, unless the tool printed it or the rest of the output came."""
    words = stand_in_of(sent, _LONGEST_STAND_IN)
    if not words or words in output or not (found := STAND_IN.search(sent)):
        return ""
    around = sent[: found.start()] + sent[max(found.end(), sent.rfind(">")) :]
    return "" if set(words_of(around)).intersection(words_of(output)) else words


def _lost_output(call: Json, result: Block, runs: list[ToolRun], exchange: Exchange) -> Violation | None:
    sent, name = content_text(result.data.get("content")), call["name"]
    outputs = [run._output for run in runs if run.error is None]
    output = "\n".join(outputs)
    if sent in outputs or reports_failure(result.data):
        return None
    if words := _stand_in(sent, output):
        notes = [] if runs else [f"`{name}` never ran for this call"]
        return Violation(f"the result of `{name}` holds `{words}`, and not the tool's output", result.path, notes)
    if not outputs or not all(map(str.strip, outputs)):
        return None
    is_empty_data = sent.strip() in _EMPTY_DATA
    if is_empty_data or _is_hollow(sent, name):
        if (
            _EMPTY_FIELD.search(output)
            or (sent.strip() and sent.strip() in output)
            or _is_sent_beside(output, exchange)
        ):
            return None
        # A loop may filter out every row.
        level = Level.ADVICE if is_empty_data and output.lstrip().startswith(("{", "[")) else None
        shown = f"`{sent.strip()}`" if sent.strip() else "empty"
        return Violation(f"`{name}` returned a value, and its result is {shown}", result.path, level=level)
    given = words_of(compact(call.get("input")))
    if given and words_of(sent) == given and not set(given) <= set(words_of(output)):
        return Violation(f"the result of `{name}` is the call's input, and not the tool's output", result.path)
    return None


def _as_answered(log: ToolLog, source: Exchange, pairs: list[tuple[Json, Block]]) -> dict[str, Answered]:
    """The calls of a response of which it is known what their tools returned, or that none ran."""
    calls = calls_of(source)
    own_runs = [run for call in calls for run in log.runs_for(source, call)]
    if any(run._is_guess for run in own_runs):
        return {}
    results = {}
    for call, result in pairs:
        # A loop may answer from a cache.
        runs = log.runs_for(source, call) or log.runs_by_call.get(call_text(call), [])
        # A tool that never ran may have no double, unless another ran in its place.
        if call["name"] in log.names or len(own_runs) >= len(calls):
            outputs = [run._output for run in runs if run.error is None]
            results[result.id] = answered(call, result, "\n".join(outputs) if outputs else None, is_certain=True)
    return results


def outputs_astray(log: ToolLog) -> Iterator[tuple[Rule, Violation, Exchange]]:
    """The outputs that were lost, or sent under another id, when their calls were first answered."""
    rounds: dict[Exchange, dict[str, Answered]] = {}
    for exchange in log.exchanges:
        source = exchange.echoed
        if source is None or source in rounds or not (pairs := final_results(exchange)):
            continue
        rounds[source] = _as_answered(log, source, pairs)
        # A stale variable holds a result of the round before.
        before = rounds.get(source.echoed, {}) if source.echoed else {}
        results = {key: each._replace(is_exempt=True) for key, each in before.items()} | rounds[source]
        swaps = ((tool_results_swapped, violation) for violation in misplaced_results(exchange, results))
        losses = (_lost_output(call, result, log.runs_for(source, call), exchange) for call, result in pairs)
        found = [*swaps, *((tool_output_lost, violation) for violation in losses if violation)]
        exchange.forget_views()
        # One cause spoils many results.
        if found:
            rule, violation = min(found, key=lambda each: each[1].level is Level.ADVICE)
            yield rule, violation, exchange
            if violation.level is not Level.ADVICE:
                return
