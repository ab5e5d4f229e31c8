"""What a rule has to say."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..words import TextEnum


class Level(TextEnum):
    REJECTED = "rejected"
    HARMFUL = "harmful"
    ADVICE = "advice"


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
    # What the API's words leave out.
    notes: tuple[str, ...] = ()
    file: str | None = None
    line: int | None = None

    @property
    def failing(self) -> bool:
        return self.level is not Level.ADVICE

    def as_json(self) -> dict[str, Any]:
        return {**vars(self), "level": self.level.value, "notes": list(self.notes)}
