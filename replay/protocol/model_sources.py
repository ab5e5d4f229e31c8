"""Where the facts about models and betas come from."""

from __future__ import annotations

from typing import Any, NamedTuple

DOCS = "https://platform.claude.com/docs/en"


class Fact(NamedTuple):
    source: str
    # When the copy of the source that we read was made or, if that is unknown, when we read it.
    date: str
    models: tuple[str, ...]
    # Fields of `Model`.
    values: dict[str, Any]


class Source(NamedTuple):
    place: str
    date: str

    def says(self, models: str | tuple[str, ...], **values: Any) -> Fact:
        names = (models,) if isinstance(models, str) else models
        return Fact(self.place, self.date, tuple(f"claude-{name}" for name in names), values)


def page(path: str, date: str = "2026-08-22") -> Source:
    return Source(f"{DOCS}/{path}", date)


SDK = Source("the types of the `anthropic` package, version 2.25.0", "2026-12-25")
LIVE_CALLS = Source("public logs of live calls", "2026-10-11")
REPORTS = Source("errors quoted in public bug reports", "2026-12-26")
