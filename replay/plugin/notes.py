"""Notes, which carry what a test has found to the end of the run, and the sections in which that is printed.

A fake is dropped after its test, and under xdist the summary is another process's. So a note rides on the test's
report, and its value may hold only built-in types.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import pytest

from .keys import FAKE

if TYPE_CHECKING:
    from ..fake.core import Fake

Value = TypeVar("Value")
Report = pytest.TestReport | pytest.CollectReport

_ATTRIBUTE = "messages_notes"
_COLLECTED: pytest.StashKey[dict[str, dict[str, Any]]] = pytest.StashKey()


class Note(Generic[Value]):
    def __init__(self, name: str) -> None:
        self._name = name

    def put(self, report: Report, value: Value | None) -> None:
        if value is not None:
            vars(report).setdefault(_ATTRIBUTE, {})[self._name] = value

    def take(self, report: Report) -> Value | None:
        """The value on one report, which is then not collected."""
        value: Value | None = getattr(report, _ATTRIBUTE, {}).pop(self._name, None)
        return value

    def by_test(self, config: pytest.Config) -> dict[str, Value]:
        """The last value of each test that has had one so far."""
        return config.stash[_COLLECTED][self._name]


_readers: dict[Note[Any], Callable[[pytest.Item, pytest.TestReport, Fake], Any]] = {}


def from_each_fake(read: Callable[[pytest.Item, pytest.TestReport, Fake], Value | None]) -> Note[Value]:
    """Turns a function into a note. It is called when the body of a test that has a fake has ended."""
    note = Note[Value](read.__name__)
    _readers[note] = read
    return note


class NoteTaker:
    def __init__(self, config: pytest.Config) -> None:
        self._collected: dict[str, dict[str, Any]] = defaultdict(dict)
        config.stash[_COLLECTED] = self._collected

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "call" and FAKE in item.stash:
            for note, read in _readers.items():
                note.put(report, read(item, report, item.stash[FAKE]))
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for name, value in getattr(report, _ATTRIBUTE, {}).items():
            self._collected[name][report.nodeid] = value


def print_section(terminalreporter: pytest.TerminalReporter, title: str, lines: Iterable[str]) -> None:
    """Prints a section of the summary, unless it has no lines."""
    if lines := list(lines):
        terminalreporter.section(title)
        terminalreporter.line("\n".join(lines))


def print_entries(terminalreporter: pytest.TerminalReporter, title: str, entries: Iterable[list[str]]) -> None:
    """Prints a section of entries that are each a headline and its details."""
    from ..words import printable

    lines = []
    for headline, *details in sorted(set(map(tuple, entries))):
        lines += [headline, *(f"  {detail}" for detail in details)]
    print_section(terminalreporter, title, map(printable, lines))
