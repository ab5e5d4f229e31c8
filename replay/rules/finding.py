"""What a rule has to say."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from ..errors import ReplayError
from ..words import TextEnum


class Level(TextEnum):
    REJECTED = "rejected"
    HARMFUL = "harmful"
    ADVICE = "advice"


def level_named(level: str, rule: str, *others: str) -> Level:
    if level not in list(Level):
        raise ReplayError(f"`{level}` is not a level for `{rule}`; use one of {', '.join([*Level, *others])}")
    return Level(level)


@dataclass(frozen=True)
class Finding:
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

    @property
    def remarks(self) -> tuple[str, ...]:
        """The notes without the diff."""
        return self.notes[:-2] if self.diff else self.notes

    def with_details(self, remarks: Iterable[str], diff: tuple[str, str] | None) -> Finding:
        return replace(self, notes=(*remarks, *((f"- {diff[0]}", f"+ {diff[1]}") if diff else ())), diff=diff)

    def masked(self, mask: Callable[[str], str]) -> Finding:
        finding = replace(self, message=mask(self.message), path=mask(self.path))
        return finding.with_details(map(mask, self.remarks), self.diff and (mask(self.diff[0]), mask(self.diff[1])))

    @property
    def failing(self) -> bool:
        return self.level is not Level.ADVICE

    def as_json(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "diff"} | {
            "level": self.level.value,
            "notes": list(self.notes),
        }
