"""What a rule has to say."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import ReplayError
from ..protocol.changes import Change
from ..words import TextEnum


class Level(TextEnum):
    """How grave a finding is: the API refuses the request, or it works badly, or it could be better."""

    REJECTED = "rejected"
    HARMFUL = "harmful"
    ADVICE = "advice"


def level_named(level: str, rule: str, *others: str) -> Level:
    if level not in list(Level):
        raise ReplayError(f"`{level}` is not a level for `{rule}`; use one of {', '.join([*Level, *others])}")
    return Level(level)


@dataclass(frozen=True)
class Finding:
    """One place where a rule was broken, with what went wrong and how to mend it."""

    rule: str
    level: Level
    # In the API's words where it has any. Indexes in those words count merged turns.
    message: str
    help: str
    # The place in the request as the client sent it, such as `messages.2.content.0`.
    path: str = ""
    # Counts from 1; `None` for a finding about the run as a whole.
    request: int | None = None
    # What the API's words leave out, and then the two lines of `diff`.
    notes: tuple[str, ...] = ()
    file: str | None = None
    line: int | None = None
    # An excerpt of what was expected, and one of what was sent.
    diff: tuple[str, str] | None = None
    # The whole of what `diff` is an excerpt of.
    change: Change | None = field(default=None, compare=False, repr=False)

    @property
    def failing(self) -> bool:
        """Whether its level fails a test, which all but advice does."""
        return self.level is not Level.ADVICE

    def as_json(self) -> dict[str, Any]:
        """The finding as it stands in the file that `--findings` writes."""
        return {key: value for key, value in vars(self).items() if key not in ("diff", "change")} | {
            "level": self.level.value,
            "notes": list(self.notes),
        }


def remarks_of(finding: Finding) -> tuple[str, ...]:
    """The notes without the diff."""
    return finding.notes[:-2] if finding.diff else finding.notes


def with_details(finding: Finding, remarks: Iterable[str], diff: tuple[str, str] | None) -> Finding:
    notes = (*remarks, *((f"- {diff[0]}", f"+ {diff[1]}") if diff else ()))
    return replace(finding, notes=notes, diff=diff, change=finding.change if diff else None)


def masked(finding: Finding, mask: Callable[[str], str]) -> Finding:
    diff = finding.diff and (mask(finding.diff[0]), mask(finding.diff[1]))
    change = finding.change and finding.change.shown(mask)
    headline = replace(finding, message=mask(finding.message), path=mask(finding.path), change=change)
    return with_details(headline, map(mask, remarks_of(finding)), diff)


def with_losses_first(findings: list[Finding]) -> list[Finding]:
    """The findings, with each rule's losses in its earliest places, since a summary may show only a rule's first."""
    by_rule: dict[str, deque[Finding]] = defaultdict(deque)
    for finding in sorted(findings, key=lambda finding: not (finding.change and finding.change.is_loss)):
        by_rule[finding.rule].append(finding)
    return [by_rule[finding.rule].popleft() for finding in findings]
