"""Threads that a test leaves at work. What they send later belongs to no other test."""

from __future__ import annotations

import inspect
import queue
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# For each such thread, the frame of its job. A pool's thread is free again once that frame has returned.
_jobs: dict[threading.Thread, FrameType] = {}


def _stack(frame: FrameType | None) -> list[FrameType]:
    """From the innermost frame outwards."""
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _has_empty_queue(frame: FrameType) -> bool:
    """`SimpleQueue.get` is not written in Python, so a wait in it shows only in what its caller can reach."""
    names = frame.f_code.co_names
    values = [*frame.f_locals.values(), *map(frame.f_globals.get, names)]
    values += [inspect.getattr_static(value, name, None) for value in values for name in names]
    return any(isinstance(value, queue.SimpleQueue) and value.empty() for value in values)


def _job(frames: list[FrameType]) -> FrameType | None:
    """`None` for a worker that waits for its next job, which may well come from the next test."""
    own = [frame for frame in frames if _module(frame) not in ("threading", "concurrent.futures.thread")]
    if not own or any(_module(frame) in ("queue", "socketserver", "asyncio.base_events") for frame in own):
        return None
    return None if _has_empty_queue(own[0]) else own[-1]


@contextmanager
def watching_threads() -> Iterator[None]:
    before = set(threading.enumerate())
    try:
        yield
    finally:
        for ended in [thread for thread in _jobs if not thread.is_alive()]:
            del _jobs[ended]
        for thread in set(threading.enumerate()) - before:
            frames = _stack(sys._current_frames().get(thread.ident or 0))
            # A timer that has yet to fire is all job.
            if job := frames[-1] if frames and isinstance(thread, threading.Timer) else _job(frames):
                _jobs[thread] = job


def is_left_over() -> bool:
    job = _jobs.get(threading.current_thread())
    return job is not None and job in _stack(inspect.currentframe())
