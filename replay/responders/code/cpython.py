"""A container for a test's own code: a CPython process with no restrictions but a time limit.

In a process of its own, a script's output, event loop and working directory are apart from the test's.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ...protocol.values import Json
from .container import MAX_OUTPUT_BYTES, ScriptEnding, ScriptState, ToolCall, prelude

MAX_SECONDS = 30.0

_WORKER = Path(__file__).with_name("cpython_worker.py")


class CPythonContainer:
    def __init__(self) -> None:
        self._folder = TemporaryDirectory(prefix="messages-replay-", ignore_cleanup_errors=True)
        self._stdout, self._stderr, self._files = (Path(self._folder.name, n) for n in ("stdout", "stderr", "files"))
        self._outputs = Path(self._folder.name, "outputs")
        self._files.mkdir()
        self._outputs.mkdir()
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, source: str, tools: Collection[str]) -> ScriptState:
        path = [str(Path(entry).absolute()) for entry in sys.path]
        return self._send({"source": source, "prelude": prelude(tools), "tools": list(tools), "path": path})

    def resume(self, results: Sequence[str], *, timed_out: bool = False) -> ScriptState:
        return self._send({"results": list(results), "timed_out": timed_out})

    def close(self) -> None:
        self._end_process()
        self._folder.cleanup()

    def _send(self, message: Json) -> ScriptState:
        process = self._process = self._process or self._start_process()
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps(message).encode() + b"\n")
            process.stdin.flush()
        line = process.stdout.readline()
        reply: Json = json.loads(line) if line else {"return_code": process.wait()}
        if "calls" in reply:
            return [ToolCall(name, json.loads(input)) for name, input in reply["calls"]]
        ending = ScriptEnding(
            _take(self._stdout), _take(self._stderr), reply["return_code"], files=_take_files(self._outputs)
        )
        if line:
            return ending
        self._end_process()
        # This is how the worker's watchdog begins its report.
        is_late = "Timeout (" in ending.stderr
        return ending._replace(stopped=f"runs for more than {MAX_SECONDS:g} seconds") if is_late else ending

    def _start_process(self) -> subprocess.Popen[bytes]:
        self._stdout.touch()
        with self._stderr.open("ab") as stderr:
            return subprocess.Popen(
                [sys.executable, "-u", _WORKER, self._stdout, str(MAX_SECONDS)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                cwd=self._files,
                env={
                    **os.environ,
                    "PYTHONHASHSEED": "0",
                    "PYTHONIOENCODING": "utf-8",
                    "PYTHON_COLORS": "0",
                    "OUTPUT_DIR": str(self._outputs),
                },
            )

    def _end_process(self) -> None:
        if self._process is not None:
            with suppress(BrokenPipeError), self._process as process:
                process.kill()
            self._process = None


def _take_files(folder: Path) -> dict[str, bytes]:
    """Takes the files that a script left, from the top level alone, as the API does. The next finds none of them."""
    files = {file.name: file.read_bytes() for file in sorted(folder.glob("*")) if file.is_file()}
    for name in files:
        (folder / name).unlink()
    return files


def _take(file: Path) -> str:
    with file.open("r+b") as stream:
        output = stream.read(MAX_OUTPUT_BYTES)
        stream.truncate(0)
    return output.decode(errors="replace")
