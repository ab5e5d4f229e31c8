"""The program behind `CPythonContainer`. It is run by its path, and so imports nothing of this package.

It reads a JSON line for each script and for each round of results, and answers each with one.
"""

from __future__ import annotations

import ast
import asyncio
import faulthandler
import inspect
import json
import linecache
import os
import random
import selectors
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any


def _run_even_in_a_loop(main: Any, **options: Any) -> Any:
    """Stands in for `asyncio.run`: a script with top-level `await` is in a loop, and a thread can have only one."""
    if asyncio._get_running_loop() is None:
        return asyncio.runners.run(main, **options)
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: asyncio.runners.run(main, **options)).result()


class Worker:
    def __init__(self, stdout_file: str, max_seconds: float) -> None:
        self._max_seconds = max_seconds
        # The standard streams become the script's, so the pipes move to other descriptors.
        self._requests, self._replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(os.open(stdout_file, os.O_WRONLY | os.O_APPEND), 1)
        self._module = ModuleType("__main__")
        vars(self._module)["_call_tool"] = self._call_tool
        self._scripts = 0
        self._tools: list[str] = []
        self._waiting: dict[asyncio.Future[str], tuple[str, str]] = {}
        self._next_script: dict[str, Any] | None = None

    def serve(self) -> None:
        random.seed(0)
        sys.modules["__main__"] = self._module
        # `asyncio.run` makes its loop with this function.
        asyncio.new_event_loop = asyncio.events.new_event_loop = lambda: Loop(self)
        asyncio.run = _run_even_in_a_loop
        script = self._receive()
        while True:
            return_code = self._run(script)
            if self._next_script is None:
                script = self._ask({"return_code": return_code})
            else:
                script, self._next_script = self._next_script, None
                os.ftruncate(1, 0)
                os.ftruncate(2, 0)

    def _receive(self) -> Any:
        line = self._requests.readline()
        if not line:
            os._exit(0)
        faulthandler.dump_traceback_later(self._max_seconds, exit=True, file=2)
        return json.loads(line)

    def _ask(self, reply: dict[str, Any]) -> Any:
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(reply), file=self._replies, flush=True)
        return self._receive()

    def _run(self, script: dict[str, Any]) -> int:
        self._scripts += 1
        self._tools, self._waiting, sys.path[:] = script["tools"], {}, script["path"]
        source, file = script["source"], f"<script {self._scripts}>"
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        loop = Loop(self)
        asyncio.set_event_loop(loop)
        try:
            exec(script["prelude"], vars(self._module))
            code = compile(source, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
            coroutine = eval(code, vars(self._module))
            if code.co_flags & inspect.CO_COROUTINE:
                asyncio.run(coroutine)
        except SystemExit as exit:
            if not isinstance(exit.code, int | None):
                print(exit.code, file=sys.stderr)
            return exit.code if isinstance(exit.code, int) else int(exit.code is not None)
        except BaseException as error:
            trace = error.__traceback__
            while trace and not trace.tb_frame.f_code.co_filename.startswith("<script"):
                trace = trace.tb_next
            traceback.print_exception(type(error), error, trace)
            return 1
        finally:
            loop.close()
        return 0

    def _call_tool(self, name: str, input: str) -> asyncio.Future[str]:
        if name not in self._tools:
            raise NameError(f"name {name!r} is not defined")
        # Half of a surrogate pair cannot be sent, and is the script's own error.
        json.dumps(json.loads(input), ensure_ascii=False).encode()
        future = asyncio.get_running_loop().create_future()
        self._waiting[future] = (name, input)
        return future

    def fetch_results(self) -> bool:
        """Whether any call was waiting."""
        calls = {future: call for future, call in self._waiting.items() if not future.done()}
        self._waiting = {}
        if not calls:
            return False
        message = self._next_script or self._ask({"calls": list(calls.values())})
        if "source" in message:
            self._next_script = message
            raise SystemExit
        for future, result in zip(calls, message["results"], strict=True):
            if message["timed_out"]:
                future.set_exception(TimeoutError(result))
            else:
                future.set_result(result)
        return True


class Selector(selectors.DefaultSelector):
    """An event loop waits here when no task can go on, which is the time to ask for results or to skip a sleep."""

    def __init__(self, worker: Worker) -> None:
        super().__init__()
        self._worker = worker
        self.skipped_seconds = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout == 0 or self._worker.fetch_results():
            return super().select(0)
        # A thread or a connection needs real time. The loop always has one descriptor of its own.
        if timeout is None or threading.active_count() > 1 or len(self.get_map()) > 1:
            return super().select(timeout)
        self.skipped_seconds += timeout
        return []


class Loop(asyncio.SelectorEventLoop):
    def __init__(self, worker: Worker) -> None:
        self._idle = Selector(worker)
        super().__init__(self._idle)

    def time(self) -> float:
        return super().time() + self._idle.skipped_seconds


if __name__ == "__main__":
    Worker(sys.argv[1], float(sys.argv[2])).serve()
