"""What it takes to run a script, whichever interpreter does it."""

from __future__ import annotations

import json
import keyword
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from ...protocol.values import Json

MAX_OUTPUT_BYTES = 10 * 1024 * 1024

# The one function that an interpreter provides. It takes a tool's name and its input as JSON text.
CALL_TOOL = "_call_tool"

# In a traceback, the frames are indented and the exception that follows them is not.
_LINE_AFTER_FRAMES = re.compile(r'^  File ".*\n(?:  (?!File ").*\n)*(\S.*)', re.MULTILINE)

# The documentation's scripts use `json` and `asyncio` without importing them.
_PRELUDE = f"""\
import asyncio, json
from json import dumps as _dumps

def _tool(name):
    async def call(input=None, /, **fields):
        if input is not None and not isinstance(input, dict):
            raise TypeError(name + "() takes one dict of arguments")
        return await {CALL_TOOL}(name, _dumps({{**(input or {{}}), **fields}}, allow_nan=False))
    return call
"""


class ToolCall(NamedTuple):
    name: str
    input: Json


class ScriptEnding(NamedTuple):
    stdout: str = ""
    stderr: str = ""
    return_code: int = 0
    # What the script did that is not allowed, such as "opens `/data`".
    stopped: str = ""
    # What the script needs and the interpreter lacks.
    unsupported: str = ""
    # What it left in `$OUTPUT_DIR`, by name.
    files: Mapping[str, bytes] = {}

    @property
    def error(self) -> str:
        """The line that names the exception. More of its message, and its notes, may follow in the traceback."""
        lines: list[str] = _LINE_AFTER_FRAMES.findall(self.stderr) or self.stderr.strip().splitlines()
        return lines[-1] if lines else f"return code {self.return_code}"


# A script runs until it ends, or until it can go no further without the results of these calls.
ScriptState = ScriptEnding | list[ToolCall]


class Container(Protocol):
    """Runs one script at a time, and keeps its variables for the next."""

    def start(self, source: str, tools: Collection[str]) -> ScriptState:
        """The script can call `tools`. One that is still waiting is dropped."""

    def resume(self, results: Sequence[str], *, timed_out: bool = False) -> ScriptState:
        """Goes on with a text for each awaited call. With `timed_out`, each is the message of a `TimeoutError`."""

    def close(self) -> None: ...


def prelude(tools: Collection[str]) -> str:
    """Source that defines a function for each tool. What cannot stand in a Python name becomes `_`."""
    functions = {re.sub(r"\W|^(?=\d)|^$", "_", tool, flags=re.ASCII): tool for tool in tools}
    lines = (f"{name}{'_' * keyword.iskeyword(name)} = _tool({json.dumps(tool)})\n" for name, tool in functions.items())
    return _PRELUDE + "".join(lines)
