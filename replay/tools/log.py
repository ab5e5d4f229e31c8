"""Each run of a tool handler, tied to the `tool_use` block that asked for it."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import count

from ..protocol.blocks import of_type
from ..protocol.exchange import Exchange
from ..protocol.values import Json, as_dict


@dataclass(eq=False)
class ToolRun:
    """One run of a handler."""

    name: str
    input: Json
    # `None` when no response asked for it.
    tool_use_id: str | None = None
    error: BaseException | None = None
    _output: object = field(default=None, repr=False)
    # Places in the order of all starts and ends. They are not times.
    _started: int = field(default=0, repr=False)
    _ended: int | None = field(default=None, repr=False)
    _source: Exchange | None = field(default=None, repr=False)


def calls_of(exchange: Exchange, names: tuple[str, ...] = ()) -> list[Json]:
    return [call for call in of_type(exchange.content, "tool_use") if not names or call.get("name") in names]


class ToolLog:
    def __init__(self, exchanges: list[Exchange]) -> None:
        self.exchanges = exchanges
        self.runs: list[ToolRun] = []
        self._latest: dict[tuple[Exchange | None, str | None], ToolRun] = {}
        self._order = count()

    def start(self, name: str, arguments: Json) -> ToolRun:
        run = ToolRun(name, arguments, _started=next(self._order))
        # A handler is not told the call's id. It belongs to a call that still waits for its result.
        waiting = [exchange for exchange in self.exchanges if not exchange.followed] or self.exchanges[-1:]
        candidates = [(source, call) for source in reversed(waiting) for call in calls_of(source, (name,))]

        def misfit(candidate: tuple[Exchange, Json]) -> tuple[bool, bool]:
            source, call = candidate
            # Frameworks add defaults to the input.
            differs = any(arguments.get(key) != value for key, value in as_dict(call.get("input")).items())
            return differs, self.run_for(source, call) is not None

        if candidates:
            run._source, call = min(candidates, key=misfit)
            run.tool_use_id = call.get("id")
        self.runs.append(run)
        self._latest[run._source, run.tool_use_id] = run
        return run

    def end(self, run: ToolRun, error: BaseException | None) -> None:
        run.error, run._ended = error, next(self._order)

    def run_for(self, source: Exchange, call: Json) -> ToolRun | None:
        """The last run for this call."""
        return self._latest.get((source, call.get("id")))
