"""Each run of a tool handler, tied to the `tool_use` block that asked for it."""

from __future__ import annotations

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from ..protocol.blocks import of_type
from ..protocol.exchange import Exchange
from ..protocol.misplaced import call_text, content_text, words_of
from ..protocol.values import Json, as_dict, compact
from ..rules.replaying import STAND_IN


@dataclass(eq=False)
class ToolRun:
    """One run of a handler."""

    name: str
    input: Json
    # `None` when no response asked for it.
    tool_use_id: str | None = None
    error: BaseException | None = None
    # What it returned, and that as text at the time. The text is empty where the value cannot be read.
    _value: object = field(default=None, repr=False)
    _output: str = field(default="", repr=False)
    # The loop changed the input so much that the run could as well be another call's.
    _is_guess: bool = field(default=False, repr=False)
    # Places in the order of all starts and ends. They are not times.
    _started: int = field(default=0, repr=False)
    _ended: int | None = field(default=None, repr=False)
    _source: Exchange | None = field(default=None, repr=False)


def calls_of(exchange: Exchange, names: tuple[str, ...] = ()) -> list[Json]:
    return [call for call in of_type(exchange.content, "tool_use") if not names or call.get("name") in names]


def _fields(value: object) -> object:
    """What JSON can hold of an object. Its own `__repr__` is not asked, since that may run a query."""
    if hasattr(value, "__dict__"):
        return {name: each for name, each in vars(value).items() if not name.startswith("_")} or None
    return None if STAND_IN.search(text := str(value)) else text


def text_of_value(value: object) -> str:
    """A handler's input or output as text, or "" if it is `None` or cannot be read."""
    if isinstance(value, str):
        return value
    with suppress(Exception):
        text = json.dumps(value, default=_fields, ensure_ascii=False, skipkeys=True)
        data = json.loads(text)
        is_content = isinstance(data, list) and data and all(as_dict(b).get("type") in ("text", "image") for b in data)
        return content_text(data) if is_content else "" if data is None else text
    return ""


class ToolLog:
    def __init__(self, exchanges: list[Exchange]) -> None:
        self.exchanges = exchanges
        self.runs: list[ToolRun] = []
        self.names: set[str] = set()
        # By the name and input of the call, in whichever response.
        self.runs_by_call: dict[str, list[ToolRun]] = defaultdict(list)
        self._runs_by_id: dict[tuple[Exchange, str | None], list[ToolRun]] = defaultdict(list)
        self._order = count()

    def start(self, name: str, arguments: Json) -> ToolRun:
        run = ToolRun(name, arguments, _started=next(self._order))
        self.runs.append(run)
        self.names.add(name)
        # A handler is not told the call's id. It belongs to a call that still waits for its result.
        waiting = [exchange for exchange in self.exchanges if not exchange.followed] or self.exchanges[-1:]
        candidates = [(source, call) for source in reversed(waiting) for call in calls_of(source, (name,))]
        if closest := _closest(candidates, arguments):
            run._source, call = min(closest, key=lambda candidate: bool(self.runs_for(*candidate)))
            run.tool_use_id = call.get("id")
            rivals = closest if _has_values(arguments, as_dict(call.get("input"))) else candidates
            run._is_guess = any(other.get("input") != call.get("input") for _, other in rivals)
            self._runs_by_id[run._source, run.tool_use_id].append(run)
            self.runs_by_call[call_text(call)].append(run)
        return run

    def end(self, run: ToolRun, error: BaseException | None) -> None:
        run.error, run._ended = error, next(self._order)

    def runs_for(self, source: Exchange, call: Json) -> list[ToolRun]:
        return self._runs_by_id.get((source, call.get("id")), [])

    def run_for(self, source: Exchange, call: Json) -> ToolRun | None:
        """The last run for this call."""
        return next(reversed(self.runs_for(source, call)), None)


def _has_values(arguments: Json, given: Json) -> bool:
    """Whether a handler's arguments hold the values of a call's input, under whatever names."""
    if given.items() <= arguments.items():
        return True
    return set(words_of(compact(list(given.values())))) <= set(words_of(text_of_value(arguments)))


def _closest(candidates: list[tuple[Exchange, Json]], arguments: Json) -> list[tuple[Exchange, Json]]:
    """The calls whose input is most like a handler's arguments. Loops add defaults, rename keys and convert values."""
    inputs = [as_dict(call.get("input")) for _, call in candidates]
    fits = [len(each) if each.items() <= arguments.items() else -1 for each in inputs]
    if max(fits, default=0) < 0:
        given = set(words_of(text_of_value(arguments)))
        fits = [-len(set(words_of(compact(each))) ^ given) for each in inputs]
    best = max(fits, default=0)
    return [candidate for candidate, fit in zip(candidates, fits, strict=True) if fit == best]
