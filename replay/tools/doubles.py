"""Tool handlers for tests, which give the cassette's results or wrap the real ones, and check how a loop runs them."""

from __future__ import annotations

import asyncio
import inspect
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from itertools import pairwise
from threading import Event
from typing import TYPE_CHECKING, Any

from ..cassette.model import Cassette
from ..errors import ReplayError
from ..fake.core import Fake
from ..protocol.blocks import calling_code_id, of_type, reports_failure, text_of
from ..protocol.conversation import paired
from ..protocol.exchange import Exchange
from ..protocol.values import Json, as_dict, as_text, compact
from ..protocol.views import Request, ToolResult
from ..responders.cassette import CassetteResponder
from ..rules.registry import Violation
from ..rules.replaying import reply_impossible, tool_error_unreported, tools_not_concurrent, tools_not_in_sequence
from .arrival import outputs_astray
from .log import ToolLog, ToolRun, calls_of, text_of_value

if TYPE_CHECKING:
    from typing_extensions import Self

Found = tuple[Violation, Exchange | None]

_LEAST_USEFUL_WORDS = 3


class Concurrency:
    """The check for `expect_concurrent`: a call waits in its handler until its response's others are in theirs."""

    def __init__(self, names: tuple[str, ...], at_least: int | None, timeout: float) -> None:
        self.names, self.at_least, self.timeout = names, at_least, timeout
        self._arrived: dict[Exchange, set[str | None]] = defaultdict(set)
        self._met: dict[Exchange, Event] = defaultdict(Event)
        self._missed: dict[Exchange, int] = {}

    def _needed(self, source: Exchange) -> int:
        calls = len(calls_of(source, self.names))
        return min(calls, self.at_least or calls)

    def arrive(self, run: ToolRun) -> bool:
        """Notes that a run has begun, and says whether it has to `wait`."""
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
    """The check for `expect_sequential`: a call stays in its handler for a moment, so that an overlap shows."""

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
    """Whether an error's result gives the model something to act on, as a bare "error" does not."""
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


class ToolFailure(Exception):
    """What a double raises for a result that is an error, or when a test makes it fail."""


def _recorded_results(cassette: Cassette) -> Iterator[tuple[Json, Json]]:
    """The cassette's calls, each with its result, which is `{}` where the cassette does not say."""
    for turn in cassette.turns:
        blocks = [block for child in cassette.turns if child.parent is turn for block in child.sent_blocks]
        results = of_type(blocks, "tool_result") + [b for b in turn.result_blocks("") or () if b["content"]]
        answers = {id(call): result for call, result in paired([*turn.content, *results])}
        yield from ((call, answers.get(id(call), {})) for call in of_type(turn.content, "tool_use"))


def _arguments(handler: Callable[..., Any], args: tuple[Any, ...], kwargs: Json) -> Json:
    """The input of a call, which loops pass as keywords, as one dict, or by position."""
    if len(args) == 1 and isinstance(args[0], Mapping) and not kwargs:
        return dict(args[0])
    return dict(zip(inspect.signature(handler).parameters, args, strict=False)) | kwargs if args else kwargs


def _toolless_request(cassette: Cassette, exchanges: list[Exchange]) -> Exchange | None:
    """The first request that had no tools, and was lent a call which the cassette made to a request with tools."""
    turns = (turn for turn in cassette.turns if as_dict(turn.fields).get("tools"))
    ids = {call.get("id") for turn in turns for call in of_type(turn.content, "tool_use")}
    lent = (each for each in exchanges if each.turn_params is each.params and not each.params.tools)
    return next((each for each in lent if any(call.get("id") in ids for call in calls_of(each))), None)


class ToolDoubles:
    """What `api.tools` gives: stand-ins for the client's tools, and checks on how the loop runs them."""

    def __init__(self, fake: Fake) -> None:
        self._fake, self._cassette = fake, fake.responder.cassette or Cassette()
        self._log = ToolLog(fake.exchanges)
        self._failures: dict[str, BaseException] = {}
        self._planned_errors: list[ToolRun] = []
        self._orderings: list[Concurrency | Sequence] = []
        self._results: tuple[int, list[tuple[Json, Json]]] = (0, [])
        # Doubles know what each tool returned, and so judge the results better than the fake alone can.
        fake.end_checks[fake.end_checks.index(fake.judge_results)] = self._judge

    @property
    def calls(self) -> list[ToolRun]:
        """Every run of a handler, in the order of their starts."""
        return list(self._log.runs)

    def _names(self) -> list[str]:
        return list(dict.fromkeys(as_text(call.get("name")) for call, _ in self._recorded()))

    @property
    def handlers(self) -> dict[str, Callable[..., Any]]:
        """A sync handler for each tool that the cassette or the script, as it is so far, calls."""
        return {name: self.handler(name) for name in self._names()}

    @property
    def async_handlers(self) -> dict[str, Callable[..., Awaitable[Any]]]:
        """An async handler for each tool that the cassette or the script, as it is so far, calls."""
        return {name: self.async_handler(name) for name in self._names()}

    def handler(self, name: str) -> Callable[..., Any]:
        """One double, which may also be for a tool that only a computed reply calls."""
        return self._sync(name, None)

    def async_handler(self, name: str) -> Callable[..., Awaitable[Any]]:
        """One async double, which may also be for a tool that only a computed reply calls."""
        return self._async(name, None)

    def wrap(self, handlers: Mapping[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
        """The real handlers, sync or async, with the log and the checks around them."""
        return {
            name: wraps(real)((self._async if inspect.iscoroutinefunction(real) else self._sync)(name, real))
            for name, real in handlers.items()
        }

    def fail(self, name: str, error: BaseException | None = None) -> Self:
        """`name` raises. The loop must then send `is_error: true` with a useful message, and keep other results."""
        self._failures[name] = error or ToolFailure(f"{name} is unavailable")
        return self

    def expect_concurrent(self, *names: str, at_least: int | None = None, timeout: float = 5.0) -> Self:
        """The calls of one response, all or `at_least` so many, must be inside their handlers at once.

        They wait for each other there. Only a loop that fails this sits out the `timeout`.
        """
        self._orderings.append(Concurrency(names, at_least, timeout))
        return self

    def expect_sequential(self, *names: str, hold: float = 0.2) -> Self:
        """The calls of one response must run in its order, each after the one before has ended."""
        self._orderings.append(Sequence(names, hold))
        return self

    def assert_ran_once(self, name: str, /, **arguments: Any) -> None:
        """The tool ran exactly once, across retries and faults. With `arguments`, only runs that had those count."""
        __tracebackhide__ = True
        runs = [run for run in self._log.runs if run.name == name and arguments.items() <= run.input.items()]
        if len(runs) != 1:
            mask = self._fake.judge.mask
            inputs = "".join(f"\n  {mask(repr(mask.value(run.input)))}" for run in runs)
            raise AssertionError(f"`{name}` ran {len(runs)} times, not once{inputs}")

    def _recorded(self) -> list[tuple[Json, Json]]:
        if self._fake.responder.cassette is None:
            raise ReplayError("a test that is being recorded has no recorded results; use `tools.wrap`")
        if self._results[0] != len(self._cassette.turns):
            self._results = len(self._cassette.turns), list(_recorded_results(self._cassette))
        return self._results[1]

    def _result(self, run: ToolRun) -> Any:
        same_tool = [pair for pair in self._recorded() if pair[0].get("name") == run.name]
        fitting = [pair for pair in same_tool if pair[0].get("input") == run.input]
        _, result = next(
            iter([p for p in fitting + same_tool if p[0].get("id") == run.tool_use_id] or fitting), ({}, {})
        )
        if reports_failure(result):
            self._planned_errors.append(run)
            raise ToolFailure(text_of(result.get("content")))
        content = result.get("content", f"{run.name} ran")
        if isinstance(responder := self._fake.responder, CassetteResponder):
            responder.requests.from_doubles.add(compact(content))
        return content

    @contextmanager
    def _running(self, name: str, arguments: Json) -> Iterator[tuple[ToolRun, list[Concurrency | Sequence]]]:
        """Logs one run, and gives it with the orderings for which it has to wait."""
        with self._fake.lock:
            run = self._log.start(name, arguments)
            orderings = [ordering for ordering in self._orderings if ordering.arrive(run)]
        error = None
        try:
            yield run, orderings
        except BaseException as raised:
            error = raised
            raise
        finally:
            self._log.end(run, error)

    def _fail_if_planned(self, run: ToolRun) -> None:
        if run.name in self._failures:
            self._planned_errors.append(run)
            if run._source is not None:
                self._fake.responder.holding_fault.add(run._source.opener)
            raise self._failures[run.name]

    def _returned(self, run: ToolRun, output: Any) -> Any:
        run._value, run._output = output, text_of_value(output)
        return output

    async def _awaited(self, run: ToolRun, output: Awaitable[Any]) -> Any:
        return self._returned(run, await output)

    def _sync(self, name: str, real: Callable[..., Any] | None) -> Callable[..., Any]:
        def handler(*args: Any, **kwargs: Any) -> Any:
            with self._running(name, _arguments(real or handler, args, kwargs)) as (run, orderings):
                for ordering in orderings:
                    ordering.wait(run)
                self._fail_if_planned(run)
                output = real(*args, **kwargs) if real else self._result(run)
                # A plain function may hand on the coroutine of an async one.
                return self._awaited(run, output) if inspect.iscoroutine(output) else self._returned(run, output)

        handler.__name__ = handler.__qualname__ = name
        return handler

    def _async(self, name: str, real: Callable[..., Any] | None) -> Callable[..., Any]:
        async def handler(*args: Any, **kwargs: Any) -> Any:
            with self._running(name, _arguments(real or handler, args, kwargs)) as (run, orderings):
                for ordering in orderings:
                    await asyncio.to_thread(ordering.wait, run)
                self._fail_if_planned(run)
                return self._returned(run, await real(*args, **kwargs) if real else self._result(run))

        handler.__name__ = handler.__qualname__ = name
        return handler

    def _judge(self) -> None:
        judge = self._fake.judge
        # After another failure, what the tools did or never got to do is only a consequence.
        if any(finding.failing for finding in judge.findings):
            return
        toolless = _toolless_request(self._cassette, self._fake.exchanges)
        if toolless and "tools" not in self._fake.settings.ignore_drift:
            message = "the request declares no tools, so the model could not have called the test's doubles"
            judge.report(reply_impossible, Violation(message, "tools", help="send `tools` in every request"), toolless)
        for run in self._log.runs:
            # A tool may return an object that it changes later, and the loop may have read it either way.
            if (final := text_of_value(run._value)) != run._output:
                run._output += f"\n{final}"
        for rule, violation, reply in outputs_astray(self._log):
            judge.report(rule, violation, reply)
        for run in self._planned_errors:
            for violation, exchange in unreported_failure(run, self._log):
                judge.report(tool_error_unreported, violation, exchange)
        for name in self._failures.keys() - {run.name for run in self._log.runs}:
            judge.report(tool_error_unreported, Violation(f"`{name}` was to fail, but no double of that name ran"))
        for ordering in self._orderings:
            rule = tools_not_concurrent if isinstance(ordering, Concurrency) else tools_not_in_sequence
            for violation, exchange in ordering.violations(self._log):
                judge.report(rule, violation, exchange)
