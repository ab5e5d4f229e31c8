"""One script from its start to its end, the container that it runs in, and whose fault it is if it fails."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...cassette.model import Turn
from ...cassette.scripted import CODE_EXECUTION, file_content, file_outputs, scripted_id
from ...protocol.blocks import of_type, text_of, type_of
from ...protocol.exchange import Exchange
from ...protocol.tools import is_custom
from ...protocol.values import Json, as_dict, as_text
from ...rules.finding import Level
from ...rules.programmatic import SCRIPT_TIMEOUT_SECONDS
from ...rules.registry import Rule, Violation
from ...rules.replaying import ptc_script_failed, ptc_script_not_run
from .container import Container, ScriptEnding, ScriptState, ToolCall
from .cpython import CPythonContainer
from .sandbox import SandboxContainer

MAX_ROUNDS = 500
# A container is a process. Beyond this many idle ones, the oldest is reclaimed, as the API's are.
MAX_IDLE = 32
_OWN_SCRIPT_HELP = "make the tool give what the script reads; if the script is meant to fail, `expect` this rule"
_TRACEBACK_LINES = 8
_FIRST_KEYS_OF_PAGE = ("type", "url", "retrieved_at", "media_type")


@dataclass
class Workspace:
    """A container, and what is known of how its variables compare with those of the cassette's run."""

    container: Container
    is_idle: bool = False
    # The client has sent a script another result than the cassette has.
    has_other_results: bool = False
    # Some code did not run here, so later scripts may miss its variables.
    has_gaps: bool = False


class Workspaces:
    """The containers of a run, by their ids."""

    def __init__(self) -> None:
        self._issued: set[str] = set()
        # A test's own code and code that is data never share an interpreter. The latest to be used comes last.
        self._open: dict[tuple[str, bool], Workspace] = {}
        self._opened: set[str] = set()

    def __contains__(self, id: str) -> bool:
        return id in self._issued

    def id_for(self, exchange: Exchange, stored_id: str) -> str:
        """The id of the request's container. If it names none it gets a new one, under the cassette's id if free."""
        id = exchange.params.container_id
        if not id:
            is_free = stored_id and stored_id not in self._issued
            id = stored_id if is_free else scripted_id("container_011", f"{stored_id}/{len(self._issued)}", 21)
        elif id not in self._issued:
            # It comes from elsewhere, with variables that are not here.
            self._opened.add(id)
        self._issued.add(id)
        return id

    def open(self, id: str, exchange: Exchange, *, is_trusted: bool) -> Workspace:
        workspace = self._open.pop((id, is_trusted), None)
        if workspace is None:
            container = CPythonContainer() if is_trusted else SandboxContainer(exchange.time or 0.0)
            workspace = Workspace(container, has_gaps=id in self._opened)
        for key in [key for key, other in self._open.items() if other.is_idle][:-MAX_IDLE]:
            self._open.pop(key).container.close()
        self._opened.add(id)
        self._open[id, is_trusted] = workspace
        workspace.is_idle = False
        return workspace

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].container.close()


class ScriptRun:
    def __init__(self, block: Json, turn: Turn, workspace: Workspace, exchange: Exchange, stored: Json | None) -> None:
        """`stored` is the script's result in the cassette, where that has one."""
        self.id = as_text(block.get("id"))
        self._turn, self._workspace, self._stored = turn, workspace, stored
        self._rounds = 0
        self._timeouts: list[str] = []
        tools = [tool for _, tool in exchange.tools.callable_from_code if is_custom(tool) or turn.code is None]
        self._server_tools = {tool.get("name") for tool in tools if not is_custom(tool)}
        source = as_text(as_dict(block.get("input")).get("code"))
        self.step: ScriptState = workspace.container.start(source, [as_text(tool.get("name")) for tool in tools])

    def give_up(self, lack: str) -> None:
        self.step = ScriptEnding(stderr=f"NotImplementedError: the sandbox {lack}\n", return_code=1, unsupported=lack)

    def in_order_of_calls(self, blocks: Sequence[Json]) -> list[Json] | None:
        """`blocks`, one for each call that the script waits for, if they are those very calls."""
        left = [(ToolCall(as_text(block.get("name")), as_dict(block.get("input"))), block) for block in blocks]
        if isinstance(self.step, ScriptEnding) or len(left) != len(self.step):
            return None
        ordered = []
        for call in self.step:
            index = next((index for index, (stored, _) in enumerate(left) if stored == call), None)
            if index is None:
                return None
            ordered.append(left.pop(index)[1])
        return ordered

    def call_blocks(self) -> list[Json]:
        """The calls that the script waits for. There are none once it has ended."""
        if not isinstance(self.step, ScriptEnding) and (
            names := self._server_tools & {call.name for call in self.step}
        ):
            self.give_up(f"cannot call the server tool `{min(map(str, names))}`")
        caller = {"type": CODE_EXECUTION, "tool_id": self.id}
        return [
            {"type": "tool_use", "id": scripted_id("toolu_01", f"{self.id}/{self._rounds}/{index}")}
            | {"name": call.name, "input": call.input, "caller": caller}
            for index, call in enumerate([] if isinstance(self.step, ScriptEnding) else self.step)
        ]

    def take_client_results(self, calls: list[Json], exchange: Exchange, stored: dict[str, str]) -> None:
        """`stored` has the cassette's results by the id of their call."""
        assert exchange.echoed is not None
        if (exchange.time or 0.0) - (exchange.echoed.time or 0.0) > SCRIPT_TIMEOUT_SECONDS:
            names = [call["name"] for call in calls]
            self._timeouts.append(f"Calling tool {names} timed out (no response after {SCRIPT_TIMEOUT_SECONDS}s).")
            self._workspace.has_other_results = True
            self._resume(self._timeouts[-1:] * len(calls), timed_out=True)
            return
        sent = _sent_results(exchange)
        results = [sent.get(call["id"], "") for call in calls]
        self._workspace.has_other_results |= results != [stored.get(call["id"]) for call in calls]
        self._resume(results)

    def take_server_result(self, call: Json, result: Json) -> None:
        """The cassette has what a fetched page gave the script. What a search gave it is encrypted."""
        if type_of(result) == "web_fetch_tool_result" and self.in_order_of_calls([call]):
            self._resume([json.dumps(_in_order_of_api(result.get("content")))])
        elif not isinstance(self.step, ScriptEnding):
            self.give_up(f"cannot call the server tool `{call.get('name')}`")

    def _resume(self, results: list[str], *, timed_out: bool = False) -> None:
        self._rounds += 1
        self.step = self._workspace.container.resume(results, timed_out=timed_out)
        if self._rounds >= MAX_ROUNDS and not isinstance(self.step, ScriptEnding):
            why = f"still calls tools after {MAX_ROUNDS} rounds"
            self.step = ScriptEnding(stderr=f"TimeoutError: the script {why}\n", return_code=1, stopped=why)

    @property
    def _timed_out(self) -> bool:
        return isinstance(self.step, ScriptEnding) and any(map(self.step.error.endswith, self._timeouts))

    @property
    def reason_not_run(self) -> str:
        """Why the way in which the script ended says nothing about the client, if that is so."""
        ending = self.step
        if (
            not isinstance(ending, ScriptEnding)
            or ending.return_code == 0
            or self._timed_out
            or self._turn.code_is_trusted
        ):
            return ""
        if ending.unsupported:
            return f"the sandbox {ending.unsupported}"
        is_missing_name = ending.error.startswith("NameError")
        if self._workspace.has_gaps and is_missing_name:
            return f"it needs what an earlier script would have left ({ending.error})"
        # A recording proves that the script ran in the API's container, which allows more and has all of Python.
        if self._turn.scripted or self._stored is None:
            return ""
        if ending.stopped:
            return f"it {ending.stopped}, and was stopped"
        is_unprovoked = not (self._workspace.has_other_results or is_missing_name or self._failed_in_cassette)
        return f"it fails on the very results that were recorded ({ending.error})" if is_unprovoked else ""

    @property
    def _failed_in_cassette(self) -> bool:
        return bool(as_dict(as_dict(self._stored).get("content")).get("return_code"))

    def finish(self) -> Iterator[tuple[Rule, Violation]]:
        ending = self.step
        assert isinstance(ending, ScriptEnding)
        self._workspace.is_idle = True
        script = f"the script of turn {self._turn.number}"
        if reason := self.reason_not_run:
            self._workspace.has_gaps = True
            notes = ["its calls and output come from the cassette"] if self._stored else []
            yield ptc_script_not_run, Violation(f"{script} could not run: {reason}", notes=notes)
        elif ending.stopped:
            yield ptc_script_failed, Violation(f"{script} {ending.stopped}, and was stopped")
        elif ending.return_code and not (self._timed_out or self._failed_in_cassette):
            # A test's own script that fails before any tool has answered was written to fail.
            level = Level.ADVICE if self._turn.code_is_trusted and not self._workspace.has_other_results else None
            help = _OWN_SCRIPT_HELP if self._turn.code_is_trusted else None
            notes = ending.stderr.splitlines()[-_TRACEBACK_LINES:-1]
            message = f"{script} failed: {ending.error[:500]}"
            yield ptc_script_failed, Violation(message, notes=notes, level=level, help=help)

    @property
    def files(self) -> Json:
        made = self.step.files if isinstance(self.step, ScriptEnding) else {}
        return {name: file_content(content) for name, content in made.items()}

    def result_block(self) -> Json:
        ending = self.step
        assert isinstance(ending, ScriptEnding)
        if self._stored and self.reason_not_run:
            return self._stored
        if self._timed_out:
            # The documentation shows this error with no traceback, and with return code 0.
            ending = ending._replace(stderr=ending.error, return_code=0)
        output = {"stdout": ending.stdout, "stderr": ending.stderr, "return_code": ending.return_code}
        kind = "code_execution_result"
        content = {"type": kind, **output, "content": file_outputs(kind, self.files)}
        return {"type": "code_execution_tool_result", "tool_use_id": self.id, "content": content}


def _in_order_of_api(page: object) -> object:
    """Some recorders sort keys, and a script may print them."""
    if not isinstance(page, dict):
        return page
    return {key: _in_order_of_api(page[key]) for key in (*_FIRST_KEYS_OF_PAGE, *page) if key in page}


def result_texts(blocks: list[Json]) -> dict[str, str]:
    return {
        as_text(block.get("tool_use_id")): text_of(block.get("content")) for block in of_type(blocks, "tool_result")
    }


def _sent_results(exchange: Exchange) -> dict[str, str]:
    """The results by the ids that were issued, which a client may have replaced by its own."""
    assert exchange.echoed is not None
    assistant, reply = exchange.conversation.last_round
    sent = result_texts([result.data for result in reply.results] if reply else [])
    issued = of_type(exchange.echoed.content, "tool_use")
    echoed = assistant.calls[-len(issued) :] if assistant else []
    return {call["id"]: sent.get(echo.id, "") for call, echo in zip(issued, echoed, strict=False)} | sent
