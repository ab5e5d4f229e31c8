"""Results that went to the wrong call, as far as the made-up inputs that they quote can show."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice

from ..protocol.blocks import of_type
from ..protocol.exchange import Exchange
from ..protocol.values import compact
from ..rules.arrival import misplaced_results
from ..rules.registry import Violation

_MADE_UP = re.compile(r"\bexample(?:-\d+)?\b")


def _made_up_words(text: str) -> set[str]:
    return set(_MADE_UP.findall(text))


def swapped_results(exchange: Exchange) -> Iterator[Violation]:
    calls = of_type(exchange.echoed.content, "tool_use") if exchange.echoed else []
    marks = {call["id"]: _made_up_words(compact(call["input"])) for call in calls}
    for key, owner, path in islice(misplaced_results(exchange, marks, _made_up_words, common={"example"}), 1):
        yield Violation(f"the result for `{key}` quotes the input of `{owner}`, and not its own", path)
