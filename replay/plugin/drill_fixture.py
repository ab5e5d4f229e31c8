"""What `messages_drill` gives a test. Imported only when a test uses the fixture."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pytest

from ..api import FindingsError, MessagesAPI
from ..drill.choices import AllowedTools, declared_tools
from ..drill.outcome import Grade, error_is_fair, outcome_of
from ..drill.responder import Drill
from ..drill.scenarios import FIRST_LOOK, Scenario, scenarios_named
from ..errors import ReplayError
from ..settings import listed
from ..words import printable
from .activation import activated, as_failure, settings_for
from .pytest_internals import skipped


class MessagesDrill:
    def __init__(self, scenario: Scenario, drill: Drill, api: MessagesAPI) -> None:
        self._scenario, self._drill, self._api = scenario, drill, api
        self._used = False

    @property
    def scenario(self) -> str:
        return self._scenario.name

    @contextmanager
    def __call__(
        self,
        *tools: str,
        inputs: Mapping[str, dict[str, Any] | Sequence[dict[str, Any]]] | None = None,
        answer: str | None = None,
        answer_tools: str | Iterable[str] = (),
    ) -> Iterator[MessagesAPI]:
        """Play the scenario to the loop in the block, calling only `tools`. Giving up after a fault is no failure."""
        __tracebackhide__ = True
        with as_failure():
            if self._used:
                raise ReplayError("`messages_drill` plays its scenario once in a test")
            self._used = True
            if not all(isinstance(name, str) for name in tools):
                raise ReplayError('`messages_drill` takes the names of tools, as in `messages_drill("a", "b")`')
            lists = {name: each if isinstance(each, Sequence) else [each] for name, each in (inputs or {}).items()}
            self._drill.allowed = AllowedTools(tools, lists, answer, listed(answer_tools))
            self._drill.scenario = self._scenario
        try:
            yield self._api
        except (Exception, SystemExit) as error:
            self._conclude(error)
            # A test's own assertion must be able to fail, whatever the scenario.
            if isinstance(error, AssertionError) or not error_is_fair(self._drill):
                raise
        else:
            self._conclude(None)

    def _conclude(self, error: BaseException | None) -> None:
        __tracebackhide__ = True
        drill = self._drill
        self._api._run.finish(cut_short=error is not None)
        if drill.judge.failures:
            raise FindingsError(drill.judge.failures) from error
        if error is not None and not drill.requests:
            return
        with as_failure():
            if problem := self._usage_problem():
                raise ReplayError(f"{problem}; the loop ended with {repr(error)[:200]}" if error else str(problem))
        outcome = outcome_of(self._api._run, drill, ended_in_error=error is not None)
        if outcome.grade is Grade.NOT_APPLICABLE:
            raise skipped(f"not applicable: {printable(outcome.detail)}")

    def _usage_problem(self) -> ReplayError | None:
        try:
            self._check_usage()
        except ReplayError as problem:
            return problem
        return None

    def _check_usage(self) -> None:
        drill = self._drill
        if not drill.requests:
            raise ReplayError("no request reached the fake")
        if drill.bad_input:
            raise drill.bad_input
        if not drill.allowed.tools and (declared := declared_tools(drill.requests)):
            raise ReplayError(f"tools really run, so name those that are safe to call: {', '.join(declared)}")
        drill.allowed.check_against(drill.requests)

    def _require_used(self) -> None:
        if not self._used:
            pytest.fail(
                'messages-replay: nothing was drilled; run the loop inside `with messages_drill("tool") as api:`',
                pytrace=False,
            )


@contextmanager
def drilled(request: pytest.FixtureRequest) -> Iterator[MessagesDrill]:
    with as_failure():
        if "messages_api" in request.fixturenames:
            raise ReplayError(
                "`messages_drill` brings its own fake, so its test cannot use `messages_api` or a cassette"
            )
        (scenario,) = scenarios_named([request.param])
        # Active from the start, so that a request before the block gets a plain answer and never leaves the machine.
        drill = Drill(scenario, AllowedTools())
        fake = drill.fake(settings_for(request.node))
        drill.scenario = FIRST_LOOK
    with activated(request.node, fake) as api:
        yield MessagesDrill(scenario, drill, api)
