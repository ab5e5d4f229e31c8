"""Mock servers as processes of their own, on loopback. None is given an upstream."""

import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

HOST = "127.0.0.1"

_SCRIPTS = Path(sysconfig.get_path("scripts"))
_AIMOCK = Path(sys.prefix, "node_modules", "@copilotkit", "aimock", "dist", "cli.js")
# Far more than any needs, so that a busy machine does not end the run.
_START_SECONDS = 600

Command = list[str | Path]


def ours(cassette: str) -> Command:
    return [_SCRIPTS / "messages-replay", "serve", cassette]


def aimock(fixtures: str) -> Command:
    return ["node", _AIMOCK, "--fixtures", fixtures, "--strict", "--log-level", "silent"]


def fakellm(config: str) -> Command:
    return [_SCRIPTS / "fakellm", "serve", "--config", config]


def llmock() -> Command:
    return [_SCRIPTS / "llmock", "serve", "--log-level", "error", "--response-style", "echo"]


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def running(command: Command, folder: Path) -> Iterator[int]:
    """Gives the port as soon as it accepts a connection."""
    port, log = _free_port(), folder / "server.log"
    with log.open("wb") as output:
        address = ["--host", HOST, "--port", str(port)]
        process = subprocess.Popen([*command, *address], cwd=folder, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not _accepts(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command} did not start:\n{log.read_text()}")
            time.sleep(0.001)
        yield port
    finally:
        process.kill()
        process.wait()
