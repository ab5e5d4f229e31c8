"""Lets one test of a pytest run record a cassette that several share, in whichever process they run."""

from __future__ import annotations

import hashlib
import os
import sqlite3
from pathlib import Path

_POLL_SECONDS = 0.2


class Claim:
    """Waits for the cassette. SQLite's lock works on every system, and ends with a worker that crashes."""

    def __init__(self, folder: Path, cassette: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        name = hashlib.sha256(os.fsencode(os.path.realpath(cassette))).hexdigest()
        self._recorded = folder / f"{name}.recorded"
        self._lock = sqlite3.connect(folder / name, timeout=_POLL_SECONDS, isolation_level=None)
        # Short waits leave room for Ctrl-C.
        while not self._try_lock():
            pass

    def _try_lock(self) -> bool:
        try:
            self._lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if "locked" not in str(error):
                raise
            return False
        return True

    @property
    def was_recorded(self) -> bool:
        return self._recorded.exists()

    def release(self, *, recorded: bool = False) -> None:
        if recorded:
            self._recorded.touch()
        self._lock.close()
