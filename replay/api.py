"""`MessagesAPI`, the object that tests hold, and `check` for a request with no server."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

import orjson

from .cassette import schema
from .cassette.files import load_cassette, save_cassette
from .cassette.model import SCRIPTED, Cassette, Fault, Turn
from .errors import ReplayError
from .fake.budget import Budget
from .fake.clock import Clock
from .fake.core import Fake
from .fake.examples import example_input
from .fake.run import Run
from .fake.script import Block, call, content_of, results_of, server_call
from .fake.settings import find_settings
from .fake.views import Request, ToolResult
from .protocol.traffic import Envelope, Interaction, parse_body
from .protocol.values import without_nulls
from .report.text import describe_all
from .rules.finding import Finding, Level
from .rules.judge import Judge
from .rules.policy import IGNORE
from .transport import sdk
from .transport.server import Server

if TYPE_CHECKING:
    import anthropic

    from .fake.doubles import ToolDoubles

_PREFIX_RULES = ("cache-invalidated", "cache-history-rewritten", "cache-missed")


class FindingsError(AssertionError):
    """A run had failing findings."""

    def __init__(self, findings: list[Finding]) -> None:
        super().__init__(findings)
        self.findings = findings

    def __str__(self) -> str:
        return describe_all(self.findings)


def _plain(value: Any) -> Any:
    """The SDK's own objects, as the SDK would send them."""
    if hasattr(value, "model_dump"):
        return value.model_dump(
            mode="json", by_alias=True, exclude_unset=True, exclude=getattr(value, "__api_exclude__", None)
        )
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError


def _as_json(value: object) -> Any:
    try:
        return parse_body(orjson.dumps(value, default=_plain, option=orjson.OPT_NON_STR_KEYS))
    except orjson.JSONEncodeError as error:
        raise ReplayError(f"this cannot be sent as JSON: {error}") from None


def check(
    request: Mapping[str, Any],
    *,
    api_version: str | None = None,
    ignore: str | Iterable[str] = (),
    levels: Mapping[str, str] | None = None,
) -> list[Finding]:
    """The findings for one request body. As with the API, a request gets at most one rejection."""
    judge = Judge(find_settings().with_overrides(ignore=ignore, levels=levels).policy())
    judge.receive(Interaction(_as_json(request), envelope=Envelope(api_version)))
    return judge.findings


class MessagesAPI:
    """A fake Messages API. It plays a cassette (a path or a bundled name), a script, or one and then the other.

    Leaving its `with` block raises `FindingsError` if the client broke a rule, whatever the client caught.
    """

    def __init__(
        self,
        cassette: str | os.PathLike[str] | None = None,
        *,
        ignore: str | Iterable[str] = (),
        levels: Mapping[str, str] | None = None,
        expect: str | Iterable[str] = (),
        ignore_drift: str | Iterable[str] = (),
        max_requests: int | None = None,
        simulate_usage: bool | None = None,
    ) -> None:
        settings = find_settings().with_overrides(
            ignore=ignore,
            levels=levels,
            ignore_drift=ignore_drift,
            max_requests=max_requests,
            simulate_usage=simulate_usage,
        )
        loaded = Cassette() if cassette is None else load_cassette(cassette)
        self._start(Fake(loaded, settings, expect, name=None if cassette is None else str(cassette)))

    @classmethod
    def _over(cls, run: Run) -> Self:
        api = cls.__new__(cls)
        api._start(run)
        return api

    def _start(self, run: Run) -> None:
        self._run = run
        self._server: Server | None = None
        self._client: anthropic.Anthropic | None = None
        self._async_client: anthropic.AsyncAnthropic | None = None

    @property
    def client(self) -> anthropic.Anthropic:
        """A real SDK client that reaches the fake in process, with no socket."""
        if self._client is None or self._client.is_closed():
            self._client = sdk.sync_client(self._run)
        return self._client

    @property
    def async_client(self) -> anthropic.AsyncAnthropic:
        if self._async_client is None or self._async_client.is_closed():
            self._async_client = sdk.async_client(self._run)
        return self._async_client

    @property
    def url(self) -> str:
        """The base URL of a real server on loopback, which starts on first use."""
        with self._run.lock:
            if self._server is None:
                self._server = Server(self._run.handle)
                if self._run.finished:
                    self._server.close()
            return self._server.url

    @property
    def clock(self) -> Clock:
        return self._run.clock

    @cached_property
    def tools(self) -> ToolDoubles:
        """Tool handlers that give the cassette's results, and checks on how the loop runs them."""
        from .fake.doubles import ToolDoubles

        return ToolDoubles(self._run, self._run.cassette if isinstance(self._run, Fake) else Cassette())

    @property
    def requests(self) -> list[Request]:
        return [Request(exchange) for exchange in self._run.exchanges]

    @property
    def findings(self) -> list[Finding]:
        return list(self._run.judge.findings)

    def result(self, tool: str) -> ToolResult:
        """The latest result that the client sent for a call to `tool`."""
        for request in reversed(self.requests):
            for result in reversed(request.tool_results):
                if result.name == tool:
                    return result
        raise AssertionError(f"the client sent no result for `{tool}`")

    def expect(self, *rules: str) -> Self:
        """These rules must trip, and then do not fail the test."""
        for name in rules:
            self._run.judge.policy.expect(name)
        return self

    def ignore(self, *rules: str) -> Self:
        """From the next request on, these rules neither refuse nor report."""
        for name in rules:
            self._run.judge.policy.set_level(name, IGNORE)
        return self

    def budget(
        self,
        *,
        requests: int | None = None,
        input_tokens: int | None = None,
        usd: float | None = None,
        cache_reads: bool | float = False,
    ) -> Self:
        """Caps for the whole run. `cache_reads` is the least share of the input to be read from the cache."""
        self._run.budget = Budget(requests, input_tokens, usd, cache_reads)
        return self

    def assert_cache_prefix_stable(self) -> None:
        """No request so far lost a cached prefix, not even in the ways that are only advice."""
        if lost := [replace(f, level=Level.HARMFUL) for f in self.findings if f.rule in _PREFIX_RULES]:
            raise FindingsError(lost)

    @property
    def _cassette(self) -> Cassette:
        if not isinstance(self._run, Fake):
            raise ReplayError("a test that is being recorded cannot also script replies or faults")
        return self._run.cassette

    def _next_turn(self, *, opens: bool = False) -> Turn:
        """A turn that so far has only faults takes the next reply."""
        cassette = self._cassette
        if cassette.turns and cassette.turns[-1].answer is None and cassette.turns[-1].compute is None:
            turn = cassette.turns.pop()
            turn.parent = None if opens else turn.parent
            return turn
        return Turn(parent=None if opens else cassette.default_parent)

    def reply(
        self,
        *blocks: Block,
        stop_reason: str | None = None,
        container: bool = False,
        opens: bool = False,
        **fields: Any,
    ) -> Self:
        """Script the next response from text, `call(...)`, `thinking()`, `server_call(...)` and raw blocks.

        It answers the results of the reply before, if that one waits for any and `opens` is not set. `fields`
        are further fields of the message.
        """
        given = without_nulls({"stop_reason": stop_reason, "container": container or None})
        draft = _as_json({"content": content_of(blocks), **given, **fields})
        if problem := schema.problem_with(
            {"version": schema.VERSION, "origin": SCRIPTED, "turns": [{"response": draft}]}
        ):
            raise ReplayError(f"this reply cannot be scripted: {problem[0].replace('turns.0.response.', '')}")
        with self._run.lock:
            turn = self._next_turn(opens=opens)
            turn.results = results_of(blocks)
            self._cassette.add(turn, draft)
        return self

    def reply_with(self, compute: Callable[[Request], Block | Iterable[Block]], *, repeat: bool = False) -> Self:
        """Script a response that is computed from its request; with `repeat`, all further responses."""

        def content(exchange: Any) -> Any:
            blocks = compute(Request(exchange))
            is_one = isinstance(blocks, str | dict) or not isinstance(blocks, Iterable)
            return _as_json(content_of((blocks,) if is_one else tuple(blocks)))  # type: ignore[arg-type]

        with self._run.lock:
            turn = self._next_turn()
            turn.compute, turn.repeats = content, repeat
            self._cassette.add(turn)
        return self

    def pause(self, *blocks: Block, container: bool = False) -> Self:
        """Script a `pause_turn` that leaves a web search open; with `container`, a code execution."""
        pending = server_call("code_execution", code="# scripted") if container else server_call(query="scripted")
        return self.reply(*blocks, pending, stop_reason="pause_turn", container=container)

    def tool_rounds(self, rounds: int, *, parallel: int = 1, tool: str | None = None) -> Self:
        """Script `rounds` responses of `parallel` calls each, and then an answer to every further request.

        The calls go to `tool`, or else to the first tool that the request declares.
        """

        def calls(request: Request) -> list[Block]:
            declared = [
                entry for entry in request.tools if "input_schema" in entry and tool in (None, entry.get("name"))
            ]
            name = tool or (declared[0]["name"] if declared else "lookup")
            return [call(name, example_input(declared[0]["input_schema"]) if declared else {})] * parallel

        for _ in range(rounds):
            self.reply_with(calls)
        return self.reply_with(lambda _: "Done.", repeat=True)

    def fault(self, fault: Fault, *, turn: int | None = None) -> Self:
        """Make something go wrong before the next scripted reply, or before turn number `turn` of the cassette."""
        if not isinstance(fault, Fault):
            raise ReplayError(f"{fault!r} is not a fault; if it is a function such as `overloaded`, call it")
        with self._run.lock:
            cassette = self._cassette
            if turn is None:
                cassette.add(self._next_turn()).faults.append(fault)
            elif 1 <= turn <= len(cassette.turns):
                cassette.turns[turn - 1].faults.append(fault)
            else:
                raise ReplayError(f"there is no turn {turn}: `{cassette.name}` has turns 1 to {len(cassette.turns)}")
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the cassette or script, with its faults, as a cassette file."""
        cassette = self._cassette
        if computed := next((turn for turn in cassette.turns if turn.compute), None):
            raise ReplayError(f"turn {computed.number} is computed by a function, which a cassette cannot hold")
        is_scripted = any(turn.scripted and turn.answer for turn in cassette.turns)
        save_cassette(replace(cassette, origin=SCRIPTED) if is_scripted else cassette, Path(path))

    def _close(self, *, cut_short: bool) -> None:
        self._run.finish(cut_short=cut_short)
        if self._server is not None:
            self._server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        __tracebackhide__ = True
        self._close(cut_short=error is not None)
        verdict = verdict_of(self._run, error)
        if verdict is not None:
            raise verdict from error


def verdict_of(run: Run, error: BaseException | None) -> BaseException | None:
    """What a finished run raises in place of `error`, which is how the test's own code ended."""
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return None
    if isinstance(run, Fake) and run.script_error is not None:
        return run.script_error
    return FindingsError(failures) if (failures := run.judge.failures) else None
