"""A baseline: the failures of a loop that are known, so that only new ones fail a drill."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ..checking.baseline import read_entries, write_entries
from .outcome import Grade, Outcome

# It starts the name of a sequence that exploring found, where a scenario's name would stand.
EXPLORED = "explore: "


def _keys(outcome: Outcome) -> set[tuple[str, str]]:
    """No request number and no path, since a longer prompt would change those."""
    return {(outcome.scenario, finding.rule) for finding in outcome.failures}


class Baseline:
    """With `update`, every failure counts as known, and `save` writes them down."""

    def __init__(self, file: Path | None, *, update: bool = False) -> None:
        self._file, self._update = file, update
        is_new = update and file is not None and not (file.is_file() and file.stat().st_size)
        self._entries = sorted(read_entries(file)) if file and not is_new else []
        self._known = {(name, rule) for name, rule, _ in self._entries}

    def graded(self, outcome: Outcome) -> Outcome:
        is_known = outcome.grade is Grade.FAILED and (self._update or _keys(outcome) <= self._known)
        return replace(outcome, grade=Grade.KNOWN) if is_known else outcome

    def gone(self, outcomes: Iterable[Outcome], *, explored: bool) -> list[tuple[str, str]]:
        """The known failures that this drill could have shown, and did not."""
        found = {outcome.scenario: _keys(outcome) for outcome in outcomes}
        tried = (key for key in sorted(self._known) if (key[0].startswith(EXPLORED) if explored else key[0] in found))
        return [key for key in tried if key not in found.get(key[0], ())]

    def save(self, outcomes: list[Outcome], *, explored: bool) -> None:
        """What the file knows of other scenarios stays."""
        if self._file and self._update:
            gone = self.gone(outcomes, explored=explored)
            kept = [entry for entry in self._entries if entry[:2] not in gone]
            new = {(*key, "") for outcome in outcomes for key in _keys(outcome) - self._known}
            write_entries([*kept, *new], self._file)
