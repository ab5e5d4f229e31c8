"""Runs a command to its end or its timeout, and leaves nothing of it running."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from tempfile import TemporaryFile
from typing import NamedTuple

_KEPT_BYTES = 8192


class Ending(NamedTuple):
    # `None` if the command was killed at the timeout.
    status: int | None
    # The end of stdout and stderr, as they interleaved.
    output: str


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    if sys.platform == "win32":  # pragma: no cover
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True, check=False)
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def supervise(start: Callable[..., subprocess.Popen[bytes]], timeout: float) -> Ending:
    """`start` takes `Popen`'s options."""
    # A file, since a pipe would fill up, or be held open by a grandchild.
    with TemporaryFile() as output:
        process = start(stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT, start_new_session=True)
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            _kill_group(process)
        start_of_tail = output.seek(max(0, output.seek(0, os.SEEK_END) - _KEPT_BYTES))
        text = output.read().decode(errors="replace")
        # The rest of a line that was cut could be the rest of a secret, which nothing would recognise.
        return Ending(status, text.partition("\n")[2] if start_of_tail else text)
