"""Findings for a terminal, and the outcome that every output shares."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..rules.finding import Finding, Level, remarks_of
from ..words import counted, printable

_MOST_NOTES = 8
_MOST_PLACES = 5
_LONGEST_LINE = 600


class Outcome(NamedTuple):
    """How a command ended, or one test, scenario or file of it.

    A command's last line, its exit code and the heading of its page all come from one such value.
    """

    # Such as "passed", "failed" or "skipped".
    word: str
    # The exit code. A part of a command has 1 if it makes the command fail.
    status: int = 0
    # What was counted, such as "2 requests, 1 failing finding".
    facts: str = ""
    # What the findings do not say, in any number of lines.
    reason: str = ""
    # How many requests were judged, where a page shows only some of them.
    requests: int | None = None
    # What exploring reached, and what it could not. A page keeps it folded.
    reach: str = ""

    @classmethod
    def of(cls, status: int, facts: str = "", reason: str = "") -> Outcome:
        return cls("failed" if status else "passed", status, facts, reason)


def _clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_LINE else f"{text[:_LONGEST_LINE]}…"


def place_of(finding: Finding) -> str:
    file = f"{finding.file}:{finding.line}" if finding.line else finding.file
    request = f"request {finding.request}" if finding.request else None
    return ", ".join(filter(None, (file, request, finding.path)))


def _briefly(finding: Finding) -> str:
    if not finding.request:
        return finding.message
    what = finding.change.summary if finding.change else ""
    return f"{place_of(finding)}: {_clipped(what)}" if what else place_of(finding)


def describe(finding: Finding, repeats: Sequence[Finding] = ()) -> str:
    """What, where and how to mend it. `repeats` are further findings of the same rule."""
    remarks = remarks_of(finding)
    lines = [f"{finding.level}[{finding.rule}]: {_clipped(finding.message)}"]
    lines += [f"  --> {place}"] if (place := place_of(finding)) else []
    lines += [f"  note: {_clipped(note)}" for note in remarks[:_MOST_NOTES]]
    lines += [f"  note: and {len(remarks) - _MOST_NOTES} more"] if remarks[_MOST_NOTES:] else []
    lines += [f"  - {finding.diff[0]}", f"  + {finding.diff[1]}"] if finding.diff else []
    lines += [f"  also: {_briefly(repeat)}" for repeat in repeats[:_MOST_PLACES]]
    lines += [f"  also: {counted(len(repeats) - _MOST_PLACES, 'more place')}"] if len(repeats) > _MOST_PLACES else []
    return "\n".join(map(printable, [*lines, f"  help: {finding.help}"]))


def by_rule(findings: Iterable[Finding]) -> list[list[Finding]]:
    groups: dict[tuple[str, Level], list[Finding]] = defaultdict(list)
    for finding in findings:
        groups[finding.rule, finding.level].append(finding)
    return list(groups.values())


def describe_all(findings: Iterable[Finding]) -> str:
    """For the findings of one run or file, where a rule that trips many times has one cause."""
    return "\n\n".join(describe(first, repeats) for first, *repeats in by_rule(findings))


def advice_summary(findings: Iterable[Finding]) -> str:
    """A summary of advice that shows each rule once, at its first place."""
    groups = by_rule(finding for finding in findings if not finding.failing)
    more = (f"\n  and {counted(len(repeats), 'more place')}" if repeats else "" for _, *repeats in groups)
    return "\n".join(describe(group[0]) + suffix for group, suffix in zip(groups, more, strict=True))
