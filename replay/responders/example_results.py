"""Results that went to the wrong call, as far as a cassette's results or the drill's made-up inputs can show."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..cassette.model import Turn
from ..protocol.blocks import of_type
from ..protocol.exchange import Exchange
from ..protocol.misplaced import content_text
from ..protocol.values import compact
from ..rules.registry import Violation
from ..rules.replaying import answered, final_results, misplaced_results

_MADE_UP = re.compile(r"\bexample(?:-\d+)?\b")


def swapped_results(exchange: Exchange) -> Iterator[Violation]:
    """Results that quote the made-up input of another call, and not their own."""
    results = {}
    for call, result in final_results(exchange):
        # It is certain that nothing is due from a tool that does not exist.
        has_tool = exchange.tools.named(call["name"]) is not None
        due = " ".join(_MADE_UP.findall(compact(call["input"]))) if has_tool else None
        results[result.id] = answered(call, result, due, is_certain=not has_tool)
    return misplaced_results(exchange, results)


def swapped_against(turn: Turn, exchange: Exchange) -> Iterator[Violation]:
    """Results that are what the turn which answers the request has for another call."""
    if turn.parent is None or len(of_type(turn.parent.content, "tool_use")) < 2:
        return iter(())
    stored = [*(turn.parent.result_blocks("") or ()), *of_type(turn.sent_blocks, "tool_result")]
    due = {block.get("tool_use_id"): content_text(block.get("content")) for block in stored}
    pairs = final_results(exchange) if any(due.values()) else []
    return misplaced_results(exchange, {r.id: answered(call, r, due.get(r.id, "")) for call, r in pairs})
