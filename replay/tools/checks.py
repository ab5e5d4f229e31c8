"""What a test can demand of how the loop runs its tools."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from threading import Event

from ..protocol.blocks import calling_code_id
from ..protocol.exchange import Exchange
from ..protocol.views import Request, ToolResult
from ..rules.registry import Violation
from .log import ToolLog, ToolRun, calls_of

Found = tuple[Violation, Exchange | None]

_LEAST_USEFUL_WORDS = 3


class Concurrency:
    """Each call waits inside its handler until the others of its response are inside theirs."""

    def __init__(self, names: tuple[str, ...], at_least: int | None, timeout: float) -> None:
        self.names, self.at_least, self.timeout = names, at_least, timeout
        self._arrived: dict[Exchange, set[str | None]] = defaultdict(set)
        self._met: dict[Exchange, Event] = defaultdict(Event)
        self._missed: dict[Exchange, int] = {}

    def _needed(self, source: Exchange) -> int:
        calls = len(calls_of(source, self.names))
        return min(calls, self.at_least or calls)

    def arrive(self, run: ToolRun) -> bool:
        """Whether the run has to `wait`."""
        source = run._source
        if source is None or (self.names and run.name not in self.names) or self._needed(source) < 2:
            return False
        self._arrived[source].add(run.tool_use_id)
        met = self._met[source]
        # One miss settles the matter, so a sequential loop waits only once.
        if len(self._arrived[source]) >= self._needed(source) or self._missed:
            met.set()
        return not met.is_set()

    def wait(self, run: ToolRun) -> None:
        assert run._source is not None
        if not self._met[run._source].wait(self.timeout):
            self._missed.setdefault(run._source, len(self._arrived[run._source]))
            self._met[run._source].set()

    def violations(self, _: ToolLog) -> Iterator[Found]:
        for source, arrived in self._missed.items():
            yield Violation(f"only {arrived} of {self._needed(source)} calls were running at once", "response"), source
        if not self._arrived:
            yield Violation("no response had two of these calls run by a double, so nothing was shown"), None


class Sequence:
    """Each call stays in its handler for a moment, so that a loop which overlaps calls is seen to."""

    def __init__(self, names: tuple[str, ...], hold: float) -> None:
        self.names, self.hold = names, hold
        self._overtaken: dict[Exchange, Event] = {}

    def arrive(self, run: ToolRun) -> bool:
        source = run._source
        if source is None or (self.names and run.name not in self.names) or len(calls_of(source, self.names)) < 2:
            return False
        if source in self._overtaken:
            self._overtaken[source].set()
            return False
        self._overtaken[source] = Event()
        return True

    def wait(self, run: ToolRun) -> None:
        assert run._source is not None
        self._overtaken[run._source].wait(self.hold)

    def violations(self, log: ToolLog) -> Iterator[Found]:
        for source in self._overtaken:
            runs = filter(None, (log.run_for(source, call) for call in calls_of(source, self.names)))
            for earlier, later in pairwise(runs):
                if earlier._ended is None or later._started < earlier._ended:
                    yield Violation(f"`{later.name}` started before `{earlier.name}` had ended", "response"), source
                    break
        if not self._overtaken:
            yield Violation("no response had two of these calls run by a double, so nothing was shown"), None


def _is_useful(result: ToolResult, run: ToolRun) -> bool:
    """A loop may word the failure itself, but a bare "error" gives the model nothing to act on."""
    quotes = any(part and part in result.text for part in (str(run.error), type(run.error).__name__))
    return quotes or len(result.text.split()) >= _LEAST_USEFUL_WORDS


def unreported_failure(run: ToolRun, log: ToolLog) -> Iterator[Found]:
    source = run._source
    if source is None:
        return
    reply = next((exchange for exchange in reversed(log.exchanges) if exchange.echoed is source), None)
    if reply is None:
        yield Violation(f"`{run.name}` raised, and the loop ended without telling the model", "response"), source
        return
    path = f"messages.{reply.prefix.length - 1}"
    results = {result.tool_use_id: result for result in Request(reply).tool_results}
    own = results.get(run.tool_use_id or "")
    for call in calls_of(source):
        result, other = results.get(call.get("id", "")), log.run_for(source, call)
        if result is None or own is None:
            continue
        if other is run:
            # The documentation itself gives a script its errors as plain text.
            if not result.is_error and not calling_code_id(call):
                yield Violation(f"`{run.name}` raised, and its result lacks `is_error: true`", path), reply
            elif not _is_useful(result, run):
                yield Violation(f"`{run.name}` raised, and its result says only {result.text!r}", path), reply
        elif result.is_error and (result.text == own.text if other is None else other.error is None):
            yield Violation(f"the result of `{result.name}` was lost when `{run.name}` raised", path), reply
