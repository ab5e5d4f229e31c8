"""Runs the user's command against a run."""

from __future__ import annotations

import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from shutil import which

from ..errors import ReplayError
from ..fake.core import Fake
from ..transport.environment import child_environment, program_variables
from ..transport.server import Server

INTERRUPTED = 130


@contextmanager
def as_ctrl_c(*names: str) -> Iterator[None]:
    """Turns the named signals, where the system has them, into `KeyboardInterrupt`."""
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    before = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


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
    with closing(Server(fake.handle)) as server, as_ctrl_c("SIGTERM"):
        process = start(program, fake, server, **options)
        try:
            status = _wait(process)
        except KeyboardInterrupt:
            process.terminate()
            try:
                process.wait(timeout=5)
            except (subprocess.TimeoutExpired, KeyboardInterrupt):
                process.kill()
            status = INTERRUPTED
        fake.finish(cut_short=status != 0)
    return status
