"""One attempt to record one cassette, from the checks before it to the file after it."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..cassette.model import RECORDED, Cassette
from ..errors import ReplayError
from ..fake.core import Fake
from ..responders.upstream import Recorder
from ..rules.rulebook import Rulebook
from ..settings import Settings
from ..words import counted
from . import fitness, saving
from .changes import changes
from .journal import Journal, left_over_journals


class Outcome(NamedTuple):
    adopted: bool
    # A headline and its details. They quote users' text.
    lines: list[str]


class RecordingAttempt:
    def __init__(self, file: Path, name: str, settings: Settings, *, refreshes_vcrpy: bool = False) -> None:
        self._refreshes_vcrpy = refreshes_vcrpy
        self._old = saving.replaceable_cassette(file, or_vcrpy=refreshes_vcrpy)
        saving.require_writable(file)
        # A test may change the working directory.
        self._file = file.absolute()
        self.recorder = Recorder(name, settings.upstream)
        self.fake = Fake(self.recorder, Rulebook(settings))
        # Lines for the user about earlier attempts that were killed.
        self.left_over = [
            f"a recording of {name} did not finish; what it had got is in {self._shown(journal)}"
            for journal in left_over_journals(self._file)
        ]
        self._journal = Journal(self._file, self.fake.judge)
        self.recorder.on_traffic = self._journal.note
        self._began_to_settle = False

    @property
    def replaces(self) -> bool:
        return self._old is not None

    @cached_property
    def _new(self) -> Cassette:
        self.fake.finish(cut_short=True)
        # What a script says of itself is not true of a recording.
        description = self._old.description if self._old and self._old.origin == RECORDED else ""
        return replace(self.recorder.recording(), description=description)

    def obstacle(self) -> str | None:
        """Why the traffic is no cassette, however well the client behaved. Ends the run."""
        unfitness = fitness.emptiness(self._new, self._old) or fitness.incompleteness(self.fake.exchanges, self._old)
        return "; ".join(self.recorder.problems) or unfitness or fitness.lost_batch_results(self._new, self._old)

    def settle(self, failure: str | None) -> Outcome:
        """Adopt the recording or keep it aside. `failure` says how the test or command went wrong, if it did.

        If this is interrupted, a second call only says where the traffic is.
        """
        if self._began_to_settle:
            return Outcome(False, [f"the saving of {self.recorder.name} was interrupted", *self._in_journal()])
        self._began_to_settle = True
        obstacle = self.obstacle()
        reason = obstacle if self.recorder.problems else failure or obstacle
        if reason is None:
            try:
                # The file may have come into being since the start.
                saving.replaceable_cassette(self._file, or_vcrpy=self._refreshes_vcrpy)
                outcome = Outcome(True, self._adopted_lines())
                saving.adopt(self._new, self._file)
                self._journal.discard()
                return outcome
            except ReplayError as error:
                reason = str(error)
        state = "is unchanged" if self._file.exists() else "was not written"
        return Outcome(False, [f"{self.recorder.name} {state}: {reason}", *self._keep_aside()])

    def _adopted_lines(self) -> list[str]:
        lines = [f"recorded {self.recorder.name}: {counted(len(self._new.turns), 'turn')}"]
        if self._old is not None:
            lines[0] += f", in place of {len(self._old.turns)}{'' if self._old.origin == RECORDED else ' scripted'}"
            lines += changes(self.recorder.without_secrets(self._old), self._new)
        if others := sorted(set(self.recorder.unrecorded)):
            lines.append(f"passed on but not recorded: {', '.join(others[:5])}{', …' * (len(others) > 5)}")
        return lines

    def _keep_aside(self) -> list[str]:
        if not fitness.has_responses(self._new):
            return self._in_journal()
        try:
            aside = saving.keep_aside(self._new, self._file)
        except ReplayError as error:
            return self._in_journal() or [f"the traffic could not be kept: {error}"]
        self._journal.discard()
        return [self._kept(len(self._new.turns), aside)]

    def _in_journal(self) -> list[str]:
        journal = self._journal
        return [self._kept(journal.turns_written, journal.file)] if journal.file.exists() else []

    def _kept(self, turns: int, file: Path) -> str:
        return f"the traffic ({counted(turns, 'turn')}) is kept in {self._shown(file)}"

    def _shown(self, beside: Path) -> Path:
        return Path(self.recorder.name).with_name(beside.name)
