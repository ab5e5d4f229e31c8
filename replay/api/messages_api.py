"""`MessagesAPI`, the object that tests hold."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from types import TracebackType
from typing import TYPE_CHECKING

from ..cassette.files import load_cassette
from ..cassette.model import Cassette
from ..cost.budget import Budget
from ..fake.clock import Clock
from ..fake.core import Fake
from ..fake.run import Run
from ..protocol.views import Request, ToolResult
from ..rules.finding import Finding, Level
from ..rules.rulebook import IGNORE
from ..settings import find_settings
from ..transport import sdk
from ..transport.server import Server
from .scripting import Scripting
from .verdict import FindingsError, verdict_of

if TYPE_CHECKING:
    import anthropic
    from typing_extensions import Self

    from ..tools.doubles import ToolDoubles

_PREFIX_RULES = ("cache-invalidated", "cache-history-rewritten", "cache-missed")


class MessagesAPI(Scripting):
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
        from ..tools.doubles import ToolDoubles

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
