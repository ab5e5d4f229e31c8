"""`MessagesAPI` and `check`, through which a test gets its findings."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, NoReturn

from ..cassette.files import load_cassette, resolve
from ..cassette.model import Cassette
from ..cost.budget import Budget
from ..errors import hides_our_frames
from ..fake.clock import Clock
from ..fake.core import Fake, Verdict
from ..protocol.dialects import logged_interaction
from ..protocol.traffic import Envelope
from ..protocol.views import Request, ToolResult
from ..report.text import describe, describe_all
from ..responders.cassette import replaying
from ..rules.finding import Finding, Level
from ..rules.judge import Judge
from ..rules.registry import Rule, Violation
from ..rules.replaying import answer_missing, fault_ignored, stream_error_ignored
from ..rules.rulebook import IGNORE, Rulebook
from ..settings import TEST_OPTIONS, Settings, find_settings, listed
from ..transport import sdk
from ..transport.lazy_server import LazyServer
from .harness import harnesses
from .scripting import Scripting, as_json

if TYPE_CHECKING:
    import anthropic
    from typing_extensions import Self

    from ..tools.doubles import ToolDoubles

_OUTPUT_RULES = {rule.name: rule for rule in (answer_missing, fault_ignored, stream_error_ignored)}
_OUTPUT_UNSEEN = Violation(
    "the cassette was saved for a wrong output, and `MessagesAPI` cannot see the loop's output",
    level=Level.ADVICE,
    help="play the file with the marker `messages_cassette` or with `messages-replay run`, which see the output; "
    "or assert on the loop's output yourself, and `ignore` this rule",
)

__tracebackhide__ = hides_our_frames
_PREFIX_RULES = ("cache-invalidated", "cache-history-rewritten", "cache-missed")


class FindingsError(AssertionError):
    """A run had failing findings."""

    def __init__(self, findings: list[Finding]) -> None:
        super().__init__(findings)
        self.findings = findings

    def __str__(self) -> str:
        return describe_all(self.findings)


def judge_saved_failure(fake: Fake, rule_name: str) -> None:
    """Judges the replay of a cassette that exploring saved, as far as the traffic alone allows."""
    from ..drill.ending import Ending
    from ..drill.saving import judge_replay

    judge_replay(fake, Ending(None))
    if (rule := _OUTPUT_RULES.get(rule_name)) and (finding := fake.judge.report(rule, _OUTPUT_UNSEEN)):
        # Nothing else prints a bare block's advice. `warn` would fail a correct loop where warnings are errors.
        warnings.showwarning(UserWarning(describe(finding)), UserWarning, fake.name, 0)


def raise_for(verdict: Verdict, error: BaseException | None) -> None:
    """Raises in place of `error`, which is how the test's own code ended, unless the run passed."""
    __tracebackhide__ = True
    if verdict.passed or isinstance(error, KeyboardInterrupt | SystemExit):
        return
    if verdict.error is not None:
        raise verdict.error
    raise FindingsError(verdict.failures) from error


def _settings(file: Path | None = None) -> Settings:
    """The project's settings, and then the flags of the pytest run, if there is one."""
    return find_settings().with_options(harnesses[-1].flags(file))


def check(
    request: Mapping[str, Any],
    *,
    api_version: str | None = None,
    ignore: str | Iterable[str] = (),
    levels: Mapping[str, str] | None = None,
    rules: Rule | Iterable[Rule] = (),
) -> list[Finding]:
    """The findings for one request body. As with the API, a request gets at most one rejection."""
    judge = Judge(Rulebook(_settings().with_options({"ignore": ignore, "levels": levels, "rules": rules})))
    judge.observe(logged_interaction(as_json(request), Envelope(api_version)))
    return judge.findings


def _names(rules: tuple[object, ...]) -> list[str]:
    """The names of the rules. As in the options, a list may stand for its items, and a user's rule for its name."""
    return [str(getattr(rule, "name", rule)) for each in rules for rule in listed(each)]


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
        match: str | None = None,
        ignore_drift: str | Iterable[str] = (),
        max_requests: int | None = None,
        simulate_usage: bool | None = None,
        run_code: bool | None = None,
        rules: Rule | Iterable[Rule] = (),
        models: Mapping[str, Mapping[str, object]] | None = None,
        **unknown: NoReturn,
    ) -> None:
        given = locals()
        file = None if cassette is None else resolve(cassette).absolute()
        settings = _settings(file).with_options({name: given[name] for name in TEST_OPTIONS} | unknown, TEST_OPTIONS)
        loaded = Cassette() if cassette is None else load_cassette(cassette)
        self._start(replaying(loaded, settings, None if cassette is None else str(cassette)))
        if file is not None:
            harnesses[-1].opened(self._fake, file)
        if loaded.drill:
            self._fake.end_checks.append(partial(judge_saved_failure, self._fake, loaded.drill["rule"]))

    @classmethod
    def _over(cls, fake: Fake) -> Self:
        api = cls.__new__(cls)
        api._start(fake)
        return api

    def _start(self, fake: Fake) -> None:
        self._fake = fake
        self._budget: Budget | None = None
        fake.end_checks.append(self._judge_budget)
        self._server = LazyServer.of(fake)
        self._client: anthropic.Anthropic | None = None
        self._async_client: anthropic.AsyncAnthropic | None = None

    @property
    def client(self) -> anthropic.Anthropic:
        """A real SDK client that reaches the fake in process, with no socket."""
        if self._client is None or self._client.is_closed():
            self._client = sdk.sync_client(self._server)
        return self._client

    @property
    def async_client(self) -> anthropic.AsyncAnthropic:
        """An async SDK client that reaches the fake in process, as `client` does."""
        if self._async_client is None or self._async_client.is_closed():
            self._async_client = sdk.async_client(self._server)
        return self._async_client

    @property
    def url(self) -> str:
        """The base URL of a real server on loopback, which starts on first use."""
        return self._server.url

    @property
    def clock(self) -> Clock:
        """The fake's clock, which a test can move forward."""
        return self._fake.clock

    @cached_property
    def tools(self) -> ToolDoubles:
        """Tool handlers that give the cassette's results, and checks on how the loop runs them."""
        from ..tools.doubles import ToolDoubles

        return ToolDoubles(self._fake)

    @property
    def requests(self) -> list[Request]:
        """Every request so far, in the order of arrival."""
        return [Request(exchange) for exchange in self._fake.exchanges]

    @property
    def findings(self) -> list[Finding]:
        """What the rules have found so far, advice included."""
        return self._fake.verdict.findings

    def result(self, tool: str) -> ToolResult:
        """The latest result that the client sent for a call to `tool`."""
        for request in reversed(self.requests):
            for result in reversed(request.tool_results):
                if result.name == tool:
                    return result
        raise AssertionError(f"the client sent no result for `{tool}`")

    def expect(self, *rules: str) -> Self:
        """Name rules that must trip, and that then do not fail the test."""
        for name in _names(rules):
            self._fake.judge.rulebook.expect(name)
        return self

    def ignore(self, *rules: str) -> Self:
        """From the next request on, these rules neither refuse nor report."""
        for name in _names(rules):
            self._fake.judge.rulebook.set_level(name, IGNORE)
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
        self._budget = Budget(requests, input_tokens, usd, cache_reads)
        return self

    def _judge_budget(self) -> None:
        if self._budget is not None:
            self._budget.judge(self._fake.judge)

    def assert_cache_prefix_stable(self) -> None:
        """No request so far lost a cached prefix, not even in the ways that are only advice."""
        if lost := [replace(f, level=Level.HARMFUL) for f in self.findings if f.rule in _PREFIX_RULES]:
            raise FindingsError(lost)

    def _close(self, *, cut_short: bool) -> None:
        self._fake.finish(cut_short=cut_short)
        self._server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        __tracebackhide__ = True
        self._close(cut_short=error is not None)
        raise_for(self._fake.verdict, error)
