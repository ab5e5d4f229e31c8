"""Whether what a tool returned reaches the model, under its own call's id."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import islice

from ..protocol.blocks import of_type, reports_failure
from ..protocol.conversation import Block
from ..protocol.exchange import Exchange
from ..protocol.misplaced import Answered, call_text, content_text, misplaced
from ..protocol.values import Json
from ..words import counted
from .registry import Violation

# How Python and JavaScript print a value that was never awaited, called or serialised.
STAND_IN = re.compile(
    r"<(?:[\w.<> ]{1,200} at 0x[0-9a-fA-F]+|(?:Task|Future|_GatheringFuture) (?:pending|finished))"
    r"|\[object (?:Promise|Object)\]"
)
# A longer text may be a log or a file that quotes such a value.
_LONGEST_STAND_IN = 200


def stand_in_of(text: str, longest: int = _LONGEST_STAND_IN) -> str:
    """The words in a result that stand where a tool's output should, such as `[object Promise]`, or ""."""
    found = STAND_IN.search(text) if len(text) <= longest else None
    return found[0].partition(" at 0x")[0].lstrip("<") if found else ""


def final_results(exchange: Exchange) -> list[tuple[Json, Block]]:
    """The calls of the response that a request sends back, as they were issued, each with its result."""
    _, reply = exchange.conversation.last_round
    if exchange.echoed is None or reply is None:
        return []
    results = {result.id: result for result in reply.results if result.data.get("status") != "running"}
    calls = of_type(exchange.echoed.content, "tool_use")
    return [(call, results[call["id"]]) for call in calls if call.get("id") in results]


def answered(call: Json, result: Block, due: str | None, *, is_certain: bool = False) -> Answered:
    sent = content_text(result.data.get("content"))
    return Answered(call_text(call), sent, due, is_certain, is_exempt=reports_failure(result.data))


def misplaced_results(exchange: Exchange, results: Mapping[str, Answered]) -> Iterator[Violation]:
    """One violation for all the results of a request that belong to other calls. `results` are by the calls' ids."""
    found = list(misplaced(results))
    for key, owner in islice(found, 1):
        path = next(result.path for _, result in final_results(exchange) if result.id == key)
        names = [results[each].call.partition(" ")[0] for each in (key, owner)]
        notes = [f"{counted(len(found), 'result')} of this request are misplaced"] if found[1:] else []
        yield Violation(f"`{key}` ({names[0]}) got the result of `{owner}` ({names[1]})", path, notes)
