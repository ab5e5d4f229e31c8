"""A script that repeats is played from a copy each time, since no two responses of the API share an id."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from ..cassette.model import Turn
from ..cassette.scripted import scripted_id
from ..protocol.values import compact, from_json

_ID = re.compile(r'(?<=")((?:srv|mcp)?toolu|msg|container)_\w+(?=")')


def copies_of(turns: list[Turn], seed: str) -> list[Turn]:
    issued = {match[0] for turn in turns if turn.answer for match in _ID.finditer(compact(turn.answer.body))}

    def new_id(match: re.Match[str]) -> str:
        return scripted_id(f"{match[1]}_01", seed + match[0]) if match[0] in issued else match[0]

    def renewed(value: Any) -> Any:
        return from_json(_ID.sub(new_id, compact(value)))

    copies: dict[Turn | None, Turn] = {}
    for turn in turns:
        copies[turn] = replace(
            turn,
            parent=copies.get(turn.parent),
            answer=turn.answer and replace(turn.answer, body=renewed(turn.answer.body)),
            messages=renewed(turn.messages),
            holds=[],
        )
    return list(copies.values())
