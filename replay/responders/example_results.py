"""Results that went to the wrong call, as far as the made-up inputs that they quote can show."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..protocol.blocks import of_type, reports_failure, text_of
from ..protocol.exchange import Exchange
from ..protocol.values import compact
from ..rules.registry import Violation

_MADE_UP = re.compile(r"\bexample(?:-\d+)?\b")


def swapped_results(exchange: Exchange) -> Iterator[Violation]:
    """One result that quotes another call proves nothing, since a tool may list what another has stored."""
    calls = {call["id"]: call for call in of_type(exchange.echoed.content, "tool_use")} if exchange.echoed else {}
    given = {key: set(_MADE_UP.findall(compact(call["input"]))) for key, call in calls.items()}
    if len(calls) < 2 or not any(given.values()):
        return
    _, reply = exchange.conversation.last_round
    results = {result.id: result for result in reply.results if result.id in calls} if reply else {}
    texts = {key: text_of(result.data.get("content")) for key, result in results.items()}
    quoted = {key: set(_MADE_UP.findall(text)) for key, text in texts.items()}
    strays = [
        key for key in results if not quoted[key] & given[key] and any(quoted[key] & each for each in given.values())
    ]
    for key in strays:
        # The word alone could be any text's.
        for owner in (other for other in results if quoted[key] & given[other] - {"example"}):
            is_copy = texts[key] == texts[owner] and bool(given[key])
            has_no_tool = not exchange.params.tool_named(calls[key]["name"]) and not reports_failure(results[key].data)
            if is_copy or has_no_tool or (owner in strays and given[key]):
                yield Violation(
                    f"the result for `{key}` quotes the input of `{owner}`, and not its own", results[key].path
                )
                return
