"""Runs a command to its end or its timeout, and leaves nothing of it running."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from tempfile import TemporaryFile
from threading import Event
from typing import IO

from .ending import Ending

Watch = Callable[[subprocess.Popen[bytes]], None]

_QUOTED_BYTES = 8192
_SEARCHED_BYTES = 1 << 22


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    if sys.platform == "win32":  # pragma: no cover
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True, check=False)
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _wait(process: subprocess.Popen[bytes], timeout: float, cancelled: Event, watch: Watch) -> int | None:
    deadline = time.monotonic() + timeout
    while process.poll() is None and time.monotonic() < deadline:
        watch(process)
        if cancelled.wait(0.005):
            raise CancelledError
    return process.returncode


def _tail(file: IO[bytes], size: int) -> str:
    start = file.seek(max(0, file.seek(0, os.SEEK_END) - size))
    text = file.read().decode(errors="replace")
    # The rest of a line that was cut could be the rest of a secret, which nothing would recognise.
    return text.partition("\n")[2] if start else text


def ending_of(status: int | None, how: str, stdout: IO[bytes], stderr: IO[bytes]) -> Ending:
    output = "\n".join(filter(None, (_tail(file, _QUOTED_BYTES).rstrip() for file in (stdout, stderr))))
    return Ending(status, f"the command {how or f'exited with {status}'}", output, _tail(stdout, _SEARCHED_BYTES))


def supervise(start: Callable[..., subprocess.Popen[bytes]], timeout: float, cancelled: Event, watch: Watch) -> Ending:
    """Runs the command that `start` starts with `Popen`'s options, and calls `watch` often while it runs."""
    # Files, since a pipe would fill up, or be held open by a grandchild.
    with TemporaryFile() as stdout, TemporaryFile() as stderr:
        process = start(stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, start_new_session=True)
        try:
            status = _wait(process, timeout, cancelled, watch)
        finally:
            _kill_group(process)
        return ending_of(status, f"was killed after {timeout:g} s" if status is None else "", stdout, stderr)
