"""Supervises one run of a loop: a command's timeout and what it leaves running, and Ctrl-C while a tool runs."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile
from threading import Event
from types import FrameType
from typing import IO

from ..protocol.http import HttpReply, HttpRequest
from ..protocol.values import Json
from .ending import IN_A_LIBRARY, KEPT_BYTES, Ending
from .responder import Drill

Watch = Callable[[subprocess.Popen[bytes]], None]

# A command that has been silent for this long after a call is inside the tool.
_SECONDS_INTO_A_TOOL = 0.5
# The time that a signal is given to land.
_SECONDS_TO_LAND = 0.1
_OUR_PACKAGE = f"{__name__.partition('.')[0]}."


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


def _end_of(file: IO[bytes]) -> bytes:
    file.seek(max(0, file.seek(0, os.SEEK_END) - KEPT_BYTES))
    return file.read()


def supervise(start: Callable[..., subprocess.Popen[bytes]], timeout: float, cancelled: Event, watch: Watch) -> Ending:
    """Runs the command that `start` starts with `Popen`'s options, and calls `watch` often while it runs."""
    # Files, since a pipe would fill up, or be held open by a grandchild.
    with TemporaryFile() as stdout, TemporaryFile() as stderr:
        process = start(stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, start_new_session=True)
        try:
            status = _wait(process, timeout, cancelled, watch)
        finally:
            _kill_group(process)
        ending = Ending.of_command(status, _end_of(stdout), _end_of(stderr))
    return ending._replace(how=f"the command was killed after {timeout:g} s") if status is None else ending


class CommandInterrupter:
    """Sends SIGINT as a terminal would. A tool that is too quick to be met has its next request held instead."""

    def __init__(self, drill: Drill, handle: Callable[[HttpRequest], HttpReply]) -> None:
        self._drill, self._handle = drill, handle
        self._process: subprocess.Popen[bytes] | None = None
        self._due_at: float | None = None

    def handle(self, request: HttpRequest) -> HttpReply:
        if self._interrupt(requests_under_way=1):
            time.sleep(_SECONDS_TO_LAND)
        return self._handle(request)

    def watch(self, process: subprocess.Popen[bytes]) -> None:
        """Call this every few milliseconds while the command runs."""
        self._process = process
        if self._drill.call_to_interrupt:
            self._due_at = self._due_at or time.monotonic() + _SECONDS_INTO_A_TOOL
            if time.monotonic() > self._due_at:
                self._interrupt(requests_under_way=0)

    def _interrupt(self, *, requests_under_way: int) -> bool:
        if sys.platform == "win32" or self._process is None or not self._drill.take_interrupt(requests_under_way):
            return False
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGINT)
        return True


def _runs_the_tool(frame: FrameType, call: Json) -> bool:
    """Whether a function that has just begun has the tool's name, or is the user's and was given the call's input."""
    if str(frame.f_globals.get("__name__")).startswith(_OUR_PACKAGE):
        return False
    if frame.f_code.co_name == call["name"].rpartition("__")[2]:
        return True
    if not call["input"] or IN_A_LIBRARY.search(frame.f_code.co_filename):
        return False
    # Only plain values are compared, since any other's `==` could do anything.
    given = {
        name: value for name, value in frame.f_locals.items() if type(value) in (str, int, float, bool, list, dict)
    }
    has_input = call["input"] in given.values() or call["input"].items() <= given.items()
    # A function that also gets the tool's name only chooses the tool.
    return has_input and call["name"] not in given.values()


@contextmanager
def interrupting_in_process(drill: Drill) -> Iterator[None]:
    """Sends this process SIGINT when the tool's function begins, so that the loop's own handlers take part."""
    main = threading.main_thread()
    if not drill.scenario.interrupts or sys.platform == "win32" or threading.current_thread() is not main:
        yield
        return
    lock, ended = threading.Lock(), threading.Event()

    def on_event(frame: FrameType, event: str, _: object) -> None:
        if ended.is_set():
            sys.setprofile(None)
        elif event == "call" and (call := drill.call_to_interrupt) and _runs_the_tool(frame, call):
            # In a worker, the main thread gets time to begin its wait, and then to notice.
            wait = 0 if threading.current_thread() is main else _SECONDS_TO_LAND
            time.sleep(wait)
            with lock:
                if not ended.is_set() and drill.take_interrupt(0) and main.ident:
                    signal.pthread_kill(main.ident, signal.SIGINT)
                    time.sleep(wait)

    # The handler in place may be the test runner's, or may ignore the signal, as in a background job.
    handler, profile, threads_profile = signal.getsignal(signal.SIGINT), sys.getprofile(), threading.getprofile()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.setprofile(on_event)
    sys.setprofile(on_event)
    try:
        yield
    finally:
        try:
            with lock:
                ended.set()
        finally:
            ended.set()
            sys.setprofile(profile)
            threading.setprofile(threads_profile)
            signal.signal(signal.SIGINT, signal.SIG_DFL if handler is None else handler)
