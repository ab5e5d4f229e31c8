"""Keeps a recording's traffic on disk while it runs, since a process that is killed outright cannot save it."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from threading import Event, Thread

from ..errors import ReplayError
from ..responders.upstream import Recorder
from . import saving

INTERVAL_SECONDS = 1.0


class Autosave:
    """Saves from a thread of its own, so that no request waits for the disk."""

    def __init__(self, recorder: Recorder, file: Path) -> None:
        self._recorder, self._file = recorder, file
        self._saved: Path | None = None
        self._stopping = Event()
        self._thread = Thread(target=self._save_as_it_grows, name="messages-replay autosave", daemon=True)
        self._thread.start()

    def _save_as_it_grows(self) -> None:
        saved_responses = 0
        while not self._stopping.wait(INTERVAL_SECONDS):
            responses = sum(bool(exchange.response) for exchange in self._recorder.judge.transcript.exchanges)
            if responses > saved_responses:
                saved_responses = responses
                # The final save meets the same error, and reports it.
                with suppress(ReplayError):
                    latest = saving.keep_aside(self._recorder.recording(), self._file)
                    self.discard_for(latest)
                    self._saved = latest

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def discard_for(self, successor: Path) -> None:
        """`successor` holds all that the last save did."""
        if self._saved is not None and self._saved != successor:
            with suppress(OSError):
                self._saved.unlink()
