"""Drilling and exploring in a test's own process, and replaying what exploring saved. Imported only when used."""

from __future__ import annotations

import asyncio
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from functools import cached_property, partial
from pathlib import Path
from types import FrameType
from typing import Any, TextIO

import pytest

from ..api import MessagesAPI, raise_for
from ..drill.allowed import AllowedTools
from ..drill.card import quoted_output, report_of
from ..drill.ending import INTERRUPTED, Ending, is_shown
from ..drill.exploring import Exploration
from ..drill.responder import Drill, drill_rulebook
from ..drill.runs import Baseline, Grade, NoRequest, Series, error_is_fair, graded_run
from ..drill.saving import judge_replay, save
from ..drill.scenarios import FIRST_LOOK, Scenario, scenarios_named
from ..drill.supervising import interrupting_in_process
from ..errors import ReplayError
from ..fake.core import Fake
from ..protocol.http import HttpReply, HttpRequest
from ..rules.registry import Violation
from ..settings import listed
from ..words import printable
from .activation import activated
from .failing import as_failure
from .options import settings_for
from .pytest_internals import skipped

Inputs = Mapping[str, dict[str, Any] | Sequence[dict[str, Any]]]

_EXPLORE = Scenario("explore")
_HOW_TO_EXPLORE = '`@pytest.mark.parametrize("messages_drill", ["explore"], indirect=True)`'
_HOW_TO_SHOW = (
    "return the model's whole answer from the loop to the test, or print it; join every text block of the response"
)


class ForwardingFake(Fake):
    """A client keeps the address that it was built with, while each sequence needs a fake of its own."""

    current: Fake | None = None
    # What exploring found, for the report page of a test that passes.
    account = ""

    @cached_property
    def watchers(self) -> list[Callable[[Fake], None]]:
        """Functions that are called with the fake of each sequence, once it has been played."""
        return []

    def handle(self, request: HttpRequest) -> HttpReply:
        return self.current.handle(request) if self.current else super().handle(request)


def ending_after(error: BaseException) -> Ending:
    frames = traceback.extract_tb(error.__traceback__)[1:]
    lines = [*traceback.format_list(frames), *traceback.format_exception_only(type(error), error)]
    is_assertion = isinstance(error, AssertionError | pytest.fail.Exception)
    output = "".join(["Traceback (most recent call last):\n", *lines])
    return Ending(1, f"the loop raised `{type(error).__name__}`", output, failed_assertion=is_assertion)


def run_loop(
    loop: Callable[[MessagesAPI], object], front: ForwardingFake, fake: Fake, drill: Drill, *, returns_answer: bool
) -> Ending:
    front.current, api = fake, MessagesAPI._over(fake)
    try:
        with interrupting_in_process(drill):
            returned = loop(api)
            returned = asyncio.run(returned) if asyncio.iscoroutine(returned) else returned
    except (Exception, SystemExit, pytest.fail.Exception) as error:
        ending = ending_after(error)
    except BaseException as error:
        if drill.interrupted_after is None:
            raise
        ending = ending_after(error)._replace(status=INTERRUPTED[0])
    else:
        text = None if returned is None and not returns_answer else str(returned)
        ending = Ending(0, "the loop returned", text or "", text)
    front.current = None
    api._close(cut_short=ending.status != 0)
    for watch in front.watchers:
        watch(fake)
    return ending


def explore(exploration: Exploration, sequences: int, folder: Path | None, front: ForwardingFake) -> None:
    """Explores, and fails the test for what it finds. The summary of a test that passes goes to its captured output."""
    __tracebackhide__ = True
    found = exploration.search(sequences, Baseline(None))
    found.require_played()
    try:
        if folder:
            save(found.failures, exploration.look, folder)
    except ReplayError:
        # A folder that cannot be written must not cost the minutes that exploring took.
        print(report_of(found))
        raise
    if not found.is_whole:
        pytest.exit(f"this is what exploring found so far\n\n{report_of(found)}")
    if not found.passed:
        pytest.fail(report_of(found), pytrace=False)
    front.account = report_of(found)
    print(front.account)
    # The test's own fake takes the advice to pytest's summary, and to the report page.
    for cause in found.advice:
        finding, notes = cause.finding, [f"seen after `{cause.name}`"]
        rule = front.judge.rulebook.rule_named(finding.rule)
        front.judge.report(rule, Violation(finding.message, notes=notes, level=finding.level, help=finding.help))


def _usage_problem(drill: Drill) -> ReplayError | None:
    if not drill.requests:
        return ReplayError("no request reached the fake")
    if not drill.allowed.tools and drill.declared_tools:
        return ReplayError(f"tools really run, so name those that are safe to call: {', '.join(drill.declared_tools)}")
    try:
        drill.allowed.check_against(drill.declared_tools)
    except ReplayError as problem:
        return drill.bad_input or problem
    return drill.bad_input


class MessagesDrill:
    """The `messages_drill` fixture. Put the loop in its block: `with messages_drill("tool") as api:`."""

    def __init__(self, scenario: Scenario, drill: Drill, fake: ForwardingFake, api: MessagesAPI) -> None:
        self._scenario, self._drill, self._fake, self._api = scenario, drill, fake, api
        self._used = False

    @property
    def scenario(self) -> str:
        """The name of the scenario that this run of the test plays."""
        return self._scenario.name

    def _use(
        self, tools: tuple[str, ...], inputs: Inputs | None, answer: str | None, answer_tools: str | Iterable[str]
    ) -> AllowedTools:
        if self._used:
            raise ReplayError("`messages_drill` plays its scenario once in a test")
        self._used = True
        if not all(isinstance(name, str) for name in tools):
            raise ReplayError('`messages_drill` takes the names of tools, as in `messages_drill("a", "b")`')
        lists = {name: each if isinstance(each, Sequence) else [each] for name, each in (inputs or {}).items()}
        return AllowedTools(tools, lists, answer, listed(answer_tools))

    @contextmanager
    def __call__(
        self,
        *tools: str,
        inputs: Inputs | None = None,
        answer: str | None = None,
        answer_tools: str | Iterable[str] = (),
    ) -> Iterator[MessagesAPI]:
        """Play the scenario to the loop in the block, calling only `tools`. Giving up after a fault is no failure."""
        __tracebackhide__ = True
        with as_failure():
            if self._scenario is _EXPLORE:
                raise ReplayError('a block runs once, so to explore call `messages_drill.explore(loop, "tool")`')
            self._drill.allowed = self._use(tools, inputs, answer, answer_tools)
            self._drill.scenario = self._scenario
        try:
            yield self._api
        except (Exception, SystemExit) as error:
            self._conclude(error)
            if not error_is_fair(self._drill, ending_after(error)):
                raise
        else:
            self._conclude(None)

    def _conclude(self, error: BaseException | None) -> None:
        __tracebackhide__ = True
        drill = self._drill
        # `sys.exit` is a way to give up, and must not hide a finding.
        raise_for(self._fake.finish(cut_short=error is not None), None if isinstance(error, SystemExit) else error)
        if error is not None and not drill.requests:
            return
        with as_failure():
            if problem := _usage_problem(drill):
                raise ReplayError(f"{problem}; the loop ended with {repr(error)[:200]}" if error else str(problem))
        # The loop's own exception says more than `loop-crashed` would.
        run = graded_run(self._fake, drill, Ending(0))
        if run.grade is Grade.NOT_APPLICABLE:
            raise skipped(f"not applicable: {printable(run.detail)}")

    def explore(
        self,
        loop: Callable[[MessagesAPI], object],
        *tools: str,
        sequences: int = 200,
        seed: int = 0,
        expect_answer: bool = False,
        save: str | os.PathLike[str] | None = None,
        inputs: Inputs | None = None,
        answer: str | None = None,
        answer_tools: str | Iterable[str] = (),
    ) -> None:
        """Call `loop` once for each generated sequence, and fail the test with the shortest form of each failure."""
        __tracebackhide__ = True
        with as_failure():
            if self._scenario is not _EXPLORE:
                raise ReplayError(f"a test that explores runs once, and not for each scenario; add {_HOW_TO_EXPLORE}")
            if not callable(loop) or not isinstance(sequences, int) or sequences < 1:
                raise ReplayError("`explore` takes a function of `api`, the names of tools, and `sequences` from 1 up")
            allowed = self._use(tools, inputs, answer, answer_tools)
            run = partial(run_loop, loop, self._fake, returns_answer=expect_answer)
            series = Series(run, allowed, self._fake.settings, expect_answer)
            try:
                look = series.run()
            except NoRequest as error:
                shown = quoted_output(error.ending.output, "the output ends")
                pytest.fail(f"messages-replay: {error.ending.how}, and no request reached the fake\n{shown}", False)
            if look.fails_every_scenario:
                raise_for(look.fake.verdict, None)
            if problem := _usage_problem(look.drill):
                raise problem
            explore(Exploration(series, look, seed), sequences, None if save is None else Path(save), self._fake)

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
        (scenario,) = [_EXPLORE] if request.param == _EXPLORE.name else scenarios_named([request.param])
        # Active from the start, so that a request before the block gets a plain answer and never leaves the machine.
        drill = Drill(scenario, AllowedTools())
        fake = ForwardingFake(drill, drill_rulebook(settings_for(request.node)))
        drill.scenario = FIRST_LOOK
    with activated(request.node, fake) as api:
        yield MessagesDrill(scenario, drill, fake, api)


class _Copying:
    """A stream that passes on what is written to it, and keeps a copy."""

    def __init__(self, stream: TextIO, copy: list[str]) -> None:
        self._stream, self._copy = stream, copy

    def write(self, text: str) -> int:
        self._copy.append(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def judging_the_output(item: pytest.Item, fake: Fake) -> Iterator[None]:
    """Watches the test's function, so that the verdict can break the rule for which the cassette was saved.

    A command has stdout. A test has what it prints, what its calls return to it, and what it holds in variables.
    """
    function = inspect.unwrap(item.function) if isinstance(item, pytest.Function) else None
    code, printed, values = getattr(function, "__code__", None), list[str](), list[object]()
    if code is None:
        yield
        return
    # A test that spells the answer out asserts it by itself, perhaps on a mock.
    answer = fake.responder.cassette.drill.get("answer") if fake.responder.cassette else None
    spelt_out = [*code.co_consts, *map(getattr(function, "__globals__", {}).get, code.co_names)]
    values += [each for each in spelt_out if isinstance(each, str) and answer and is_shown(answer, each)]

    def on_event(frame: FrameType, event: str, value: object) -> None:
        if event == "return" and frame.f_code is code:
            values.extend(frame.f_locals.values())
        elif event == "return" and frame.f_back and frame.f_back.f_code is code:
            values.append(value)

    def judge() -> None:
        shown = ["".join(printed)]
        for value in filter(lambda value: value is not None, values):
            with suppress(Exception):
                # The default `repr` says nothing, and would make a silent loop seem to have spoken.
                shown += [] if type(value).__repr__ is object.__repr__ else [str(value)]
        text = "\n".join(shown)
        judge_replay(fake, Ending(0, "the test ended", text, text), help=_HOW_TO_SHOW)

    fake.end_checks.append(judge)
    profile = sys.getprofile()
    sys.setprofile(on_event)
    try:
        with redirect_stdout(_Copying(sys.stdout, printed)):
            yield
    finally:
        sys.setprofile(profile)
