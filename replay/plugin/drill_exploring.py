"""Exploring a loop in the test's own process."""

from __future__ import annotations

import asyncio
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import pytest

from ..api import MessagesAPI
from ..drill.card import report_of
from ..drill.ending import INTERRUPTED, Ending
from ..drill.exploring import Exploration
from ..drill.interrupting import interrupting_in_process
from ..drill.responder import Drill
from ..drill.runs import Baseline
from ..drill.saving import save
from ..fake.core import Fake
from ..protocol.http import HttpReply, HttpRequest
from ..rules.registry import Violation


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
    is_whole = False
    with suppress(KeyboardInterrupt):
        exploration.explore(sequences)
        is_whole = True
    found = exploration.discoveries(Baseline(None), is_whole=is_whole)
    if folder:
        save(found.failures, exploration.look, folder)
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
