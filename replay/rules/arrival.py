"""Whether what a tool returned reaches the model, under its own call's id."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping

from ..protocol.blocks import of_type, reports_failure, text_of
from ..protocol.exchange import Exchange

# How Python and JavaScript print a value that was never awaited, called or serialised.
_STAND_IN = re.compile(
    r"<(?:[\w.<> ]+ at 0x[0-9a-fA-F]+|(?:Task|Future) (?:pending|finished))|\[object (?:Promise|Object)\]"
)
# A longer text may be a log or a file that quotes such a value.
_LONGEST_STAND_IN = 200


def stand_in_of(text: str) -> str:
    """The words in a result that stand where a tool's output should, such as `[object Promise]`, or ""."""
    found = _STAND_IN.search(text) if len(text) <= _LONGEST_STAND_IN else None
    return found[0].partition(" at 0x")[0].lstrip("<") if found else ""


def misplaced_results(
    exchange: Exchange,
    marks: Mapping[str, set[str]],
    marks_in: Callable[[str], set[str]],
    common: Collection[str] = (),
) -> Iterator[tuple[str, str, str]]:
    """The results of a request that belong to another call: each as its id, the id of that call, and its path.

    `marks` has, for each call of the echoed response, the words by which its own result is known, and `marks_in` finds
    such words in a result. `common` marks could be any text's, and convict no result. One result with another call's
    marks proves nothing, since a tool may list what another has stored: it must be a copy, or part of a swap.
    """
    if exchange.echoed is None or len(marks) < 2 or not any(marks.values()):
        return
    tools = {call["id"]: call["name"] for call in of_type(exchange.echoed.content, "tool_use")}
    _, reply = exchange.conversation.last_round
    results = {result.id: result for result in reply.results if result.id in marks} if reply else {}
    texts = {key: text_of(result.data.get("content")) for key, result in results.items()}
    held = {key: marks_in(text) for key, text in texts.items()}
    strays = [key for key in results if not held[key] & marks[key] and any(held[key] & each for each in marks.values())]
    for key in strays:
        for owner in (other for other in results if held[key] & marks[other].difference(common)):
            is_copy = texts[key] == texts[owner] and bool(marks[key])
            has_no_tool = not exchange.params.tool_named(tools[key]) and not reports_failure(results[key].data)
            if is_copy or has_no_tool or (owner in strays and marks[key]):
                yield key, owner, results[key].path
                break
