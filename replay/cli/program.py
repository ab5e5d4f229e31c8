"""Runs the user's command against a run."""

from __future__ import annotations

import signal
import subprocess
from collections.abc import Sequence
from contextlib import closing, suppress
from shutil import which

from ..errors import ReplayError
from ..fake.core import Fake
from ..transport.environment import child_environment, program_variables
from ..transport.server import Server

_INTERRUPTED = 130


def start(program: Sequence[str], fake: Fake, server: Server, **options: object) -> subprocess.Popen[bytes]:
    environment = child_environment(program_variables(server.url, fake))
    try:
        # `which` finds `npm.cmd` and the like on Windows.
        arguments = [which(program[0]) or program[0], *program[1:]]
        process: subprocess.Popen[bytes] = subprocess.Popen(arguments, env=environment, **options)  # type: ignore[call-overload]
    except OSError as error:
        raise ReplayError(f"cannot run `{program[0]}`: {error.strerror or error}") from None
    return process


def _wait(process: subprocess.Popen[bytes]) -> int:
    # A signal can land on one of the server's threads, which would not wake a wait without a timeout.
    while True:
        with suppress(subprocess.TimeoutExpired):
            return process.wait(timeout=0.1)


def run_program(program: Sequence[str], fake: Fake, **options: object) -> int:
    """Serve `fake` while the command runs, then finish it. Gives the exit status. `options` are `Popen`'s."""
    with closing(Server(fake.handle)) as server:
        process = start(program, fake, server, **options)
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            status = _wait(process)
        except KeyboardInterrupt:
            process.terminate()
            try:
                process.wait(timeout=5)
            except (subprocess.TimeoutExpired, KeyboardInterrupt):
                process.kill()
            status = _INTERRUPTED
        finally:
            signal.signal(signal.SIGTERM, previous)
        fake.finish(cut_short=status != 0)
    return status
