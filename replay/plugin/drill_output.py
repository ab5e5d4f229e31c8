"""What a test's loop showed, for a cassette that exploring saved because of a wrong output.

A command has stdout. A test has what it prints, what its calls return to it, and what it holds in variables.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from types import FrameType
from typing import Any, TextIO

import pytest

from ..drill.ending import Ending, is_shown
from ..drill.saving import judge_replay
from ..fake.core import Fake

_HELP = "return the model's whole answer from the loop to the test, or print it; join every text block of the response"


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
    """Watches the test's function, so that the verdict can break the rule for which the cassette was saved."""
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
        judge_replay(fake, Ending(0, "the test ended", text, text), help=_HELP)

    fake.end_checks.append(judge)
    profile = sys.getprofile()
    sys.setprofile(on_event)
    try:
        with redirect_stdout(_Copying(sys.stdout, printed)):
            yield
    finally:
        sys.setprofile(profile)
