"""A container for code that is data: pydantic-monty's interpreter, which has no files, network or environment."""

from __future__ import annotations

import builtins
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from datetime import datetime, timezone
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from ...errors import ReplayError
from ...protocol.values import from_json, require_shallow
from .container import CALL_TOOL, MAX_OUTPUT_BYTES, ScriptEnding, ScriptState, ToolCall, prelude

if TYPE_CHECKING:
    import pydantic_monty as monty

MAX_SECONDS = 5.0
MAX_MEMORY_BYTES = 256 * 1024 * 1024
_MAX_SUSPENSIONS = 50_000

_NETWORK_MODULES = {"socket", "ssl", "http", "urllib.request", "urllib3", "requests", "httpx", "aiohttp"}
_PROCESS_MODULES = {"subprocess", "multiprocessing", "ctypes"}
_MISSING_ATTRIBUTE = re.compile(r"'(\w+)'(?: object)? has no attribute '(\w+)'")


def require_sandbox() -> None:
    if find_spec("pydantic_monty") is None:
        raise ReplayError(
            "`run-code` needs the sandbox, which is not installed; "
            "run `pip install 'messages-replay[sandbox]'` on Python 3.11 or later"
        )


class _Stopped(Exception):
    """The script does what is not allowed. It is never resumed, so it cannot catch the refusal and try again."""


class _Unsupported(Exception):
    pass


class SandboxContainer:
    def __init__(self, now: float) -> None:
        self._now = now
        self._resources = ExitStack()
        self._session: monty.MontySession | None = None
        self._tools: Collection[str] = ()
        self._paused: monty.FutureSnapshot | None = None
        self._calls: dict[int, ToolCall] = {}
        # The variables as they were before the script that is waiting.
        self._before = b""

    def start(self, source: str, tools: Collection[str]) -> ScriptState:
        import pydantic_monty as monty

        self._tools, self._calls, self._output = tools, {}, monty.CollectStreams(MAX_OUTPUT_BYTES)

        def begin() -> monty.SyncSnapshot:
            session = self._idle_session()
            session.feed_run(prelude(tools))
            self._before = session.dump()
            return session.feed_start(source, print_callback=self._output)

        return self._run(begin)

    def resume(self, results: Sequence[str], *, timed_out: bool = False) -> ScriptState:
        paused, calls = self._paused, self._calls
        assert paused is not None
        self._paused, self._calls = None, {}
        values: list[Any] = [{"exception": TimeoutError(r)} if timed_out else {"return_value": r} for r in results]
        return self._run(lambda: paused.resume(dict(zip(calls, values, strict=True))))

    def close(self) -> None:
        self._session = self._paused = None
        self._resources.close()

    def _idle_session(self) -> monty.MontySession:
        import pydantic_monty as monty

        if self._paused is not None:
            self.close()
        if self._session is None:
            pool = self._resources.enter_context(monty.Monty(max_processes=1, request_timeout=MAX_SECONDS + 10))
            session = pool.checkout(
                limits={
                    "max_feed_duration_secs": MAX_SECONDS,
                    "max_memory": MAX_MEMORY_BYTES,
                    "max_suspensions": _MAX_SUSPENSIONS,
                },
                os_policy={
                    "datetime": datetime.fromtimestamp(self._now, timezone.utc),
                    "sleep": "zero",
                    "random_start": {"seed": 0},
                },
                assert_message_annotations=False,
            )
            self._session = self._resources.enter_context(session)
            if self._before:
                self._session.load_session(self._before)
        return self._session

    def _run(self, go: Callable[[], monty.SyncSnapshot]) -> ScriptState:
        import pydantic_monty as monty

        try:
            return self._until_waiting(go())
        except _Stopped as error:
            ending = self._ending(f"PermissionError: the script {error}")._replace(stopped=str(error))
        except _Unsupported as error:
            ending = self._ending(f"NotImplementedError: the sandbox {error}")._replace(unsupported=str(error))
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            cause = error.exception()
            # Unlike CPython, the interpreter shows a missing key without its quotes.
            trace = (
                error.display().removesuffix(error.display("msg")) + str(cause)
                if isinstance(cause, KeyError)
                else error.display()
            )
            ending = self._ending(trace)._replace(stopped=_limit_met(cause), unsupported=_lack_behind(cause))
            if not ending.stopped:
                return ending
        except monty.MontyError as error:
            is_late = getattr(error, "timed_out", False)
            ending = self._ending(str(error))._replace(stopped=_too_slow() if is_late else "crashes the sandbox")
        # The interpreter was left in the middle of something.
        self.close()
        return ending

    def _until_waiting(self, snapshot: monty.SyncSnapshot) -> ScriptState:
        import pydantic_monty as monty

        input_bytes = 0
        while not isinstance(snapshot, monty.MontyComplete):
            if isinstance(snapshot, monty.FutureSnapshot):
                self._calls = {id: call for id, call in self._calls.items() if id in snapshot.pending_call_ids}
                if not self._calls:
                    raise _Stopped("waits for something that never comes")
                self._paused = snapshot
                return list(self._calls.values())
            if isinstance(snapshot, monty.NameLookupSnapshot):
                snapshot = snapshot.resume()
            elif snapshot.is_os_function:
                raise _refusal(snapshot.function_name, snapshot.args)
            elif snapshot.function_name == CALL_TOOL and (call := self._tool_call(snapshot.args)):
                input_bytes += len(snapshot.args[1])
                if input_bytes > MAX_OUTPUT_BYTES:
                    raise _Stopped(f"sends more than {MAX_OUTPUT_BYTES >> 20} MB to its tools at once")
                self._calls[snapshot.call_id] = call
                snapshot = snapshot.resume({"future": ...})
            else:
                name = snapshot.args[0] if snapshot.function_name == CALL_TOOL and snapshot.args else None
                snapshot = snapshot.resume(
                    {"exception": NameError(f"name {name or snapshot.function_name!r} is not defined")}
                )
        return self._ending()

    def _tool_call(self, arguments: tuple[Any, ...]) -> ToolCall | None:
        """The script can reach past the prelude, so nothing about the arguments is certain."""
        try:
            name, text = arguments
            input = from_json(text)
            require_shallow(input)
        except (TypeError, ValueError):
            raise _Stopped("gives a tool an input that is not plain JSON") from None
        return ToolCall(name, input) if name in list(self._tools) and isinstance(input, dict) else None

    def _ending(self, error: str = "") -> ScriptEnding:
        stdout, stderr = ("".join(t for s, t in self._output.output if s == stream) for stream in ("stdout", "stderr"))
        return ScriptEnding(stdout, f"{stderr}{error}\n", 1) if error else ScriptEnding(stdout, stderr)


def _too_slow() -> str:
    return f"runs for more than {MAX_SECONDS:g} seconds"


def _refusal(function: str, arguments: tuple[Any, ...]) -> Exception:
    subject = str(arguments[0])[:200] if arguments else ""
    if function == "import":
        names = {subject, subject.partition(".")[0]}
        if names & _NETWORK_MODULES:
            return _Stopped(f"imports `{subject}` to reach the network")
        if names & _PROCESS_MODULES:
            return _Stopped(f"imports `{subject}` to run other programs")
        return _Unsupported(f"has no module `{subject}`")
    if function == "open" or function.startswith("Path."):
        return _Stopped(f"opens the file `{subject}`")
    return _Stopped(f"reaches outside the sandbox with `{function}`")


def _limit_met(error: BaseException) -> str:
    if isinstance(error, TimeoutError) and "time limit exceeded" in str(error):
        return _too_slow()
    if isinstance(error, MemoryError):
        return f"uses more than {MAX_MEMORY_BYTES >> 20} MB of memory, or prints more than {MAX_OUTPUT_BYTES >> 20} MB"
    return "never ends" if isinstance(error, RuntimeError) and "suspension" in str(error) else ""


def _lack_behind(error: BaseException) -> str:
    """The interpreter has only a part of Python, and some of its errors would not happen in CPython."""
    text = str(error)
    if isinstance(error, AttributeError) and (match := _MISSING_ATTRIBUTE.search(text)):
        is_lack = text.startswith("module") or hasattr(getattr(builtins, match[1], None), match[2])
    elif isinstance(error, NameError):
        is_lack = any(hasattr(builtins, name) for name in re.findall(r"'(\w+)'", text)[:1])
    else:
        is_lack = isinstance(error, NotImplementedError | ImportError) or bool(re.search("(?i)monty|not yet", text))
    return f"has only a part of Python ({type(error).__name__}: {text})" if is_lack else ""
