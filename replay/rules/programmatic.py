"""Programmatic tool calling and containers"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from ..protocol.blocks import blocks_of, calling_code_id, container_id, type_of
from ..protocol.conversation import Block
from ..protocol.exchange import Exchange
from ..protocol.tools import is_custom
from ..protocol.validation import reference_cycle
from ..protocol.values import Json, as_list
from .examples import CODE, IMAGE, SEARCH, Sending, body, pick, round_trip, text, tool
from .finding import Level
from .registry import TOOL_PAGES, Phase, Violation, rule

_EVIDENCE = "B: the programmatic tool calling page"
SCRIPT_TIMEOUT_SECONDS = 270
_CONTAINER_SECONDS = 30 * 24 * 3600
_PAGE = f"{TOOL_PAGES}/programmatic-tool-calling"
_CODE_EXECUTION_PAGE = f"{TOOL_PAGES}/code-execution-tool"
_FOR_SCRIPTS = tool(allowed_callers=[CODE["type"]])

# Declares a rule on how a client answers a script.
_script_rule = partial(rule, needs="code", link=_PAGE)
# Declares a rule on the tools that a script may call.
_callable_rule = partial(rule, phase=Phase.PARAMS, link=_PAGE)


def _from_code(**options: Any) -> list[Sending]:
    """An example in which a script calls a tool, and the client answers."""
    return round_trip({"name": "lookup", "from_code": True}, first={"tools": [CODE, _FOR_SCRIPTS]}, **options)


def _linked_to(target: str) -> Json:
    definitions = {"Node": {"type": "object", "properties": {"next": {"$ref": f"#/$defs/{target}"}}}, "End": {}}
    return {"type": "object", "properties": {"head": {"$ref": "#/$defs/Node"}}, "$defs": definitions}


def _after_code(*, reuse: bool) -> list[Sending]:
    script = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "code_execution", "input": {"code": "print(1)"}}
    output = {"type": "code_execution_result", "stdout": "1", "stderr": "", "return_code": 0, "content": []}
    result = {"type": "code_execution_tool_result", "tool_use_id": script["id"], "content": output}
    second = {} if reuse else {"container": None}
    return round_trip(script, result, "Done", after_results=["Go on"], first={"tools": [CODE]}, second=second)


def _issued_container(exchange: Exchange) -> str:
    return container_id(exchange.echoed.response.get("container")) if exchange.echoed else ""


def _open_code_executions(exchange: Exchange) -> list[Block]:
    return [call for call in exchange.conversation.open_server_calls if call.name == "code_execution"]


def _code_is_waiting(exchange: Exchange) -> bool:
    """Whether a script waits for results, or is still open and shares its turn with a direct call."""
    if exchange.pending_programmatic_calls:
        return True
    assistant, _ = exchange.conversation.last_round
    # The client cannot send a container that it was never given.
    had_container = exchange.echoed is None or bool(_issued_container(exchange))
    return bool(assistant and assistant.calls and had_container and _open_code_executions(exchange))


@_script_rule(
    "ptc-only-tool-results",
    Level.REJECTED,
    help="send the results alone, and keep any text for after the script has ended",
    evidence=f"{_EVIDENCE}; wording C",
    example=lambda bad: _from_code(after_results=["Here it is"] * bad),
)
def ptc_only_tool_results(exchange: Exchange) -> Iterator[Violation]:
    """The reply to a waiting script holds something besides results, even trailing text."""
    _, reply = exchange.conversation.last_round
    for block in reply.blocks if reply and exchange.pending_programmatic_calls else ():
        if block.type != "tool_result":
            message = "When responding to programmatic tool calling, only tool_result blocks are allowed."
            yield Violation(message, block.path)


@_script_rule(
    "ptc-result-non-text",
    Level.REJECTED,
    help="give a script its result as a string or as text blocks",
    evidence=f"{_EVIDENCE}; wording unknown",
    example=lambda bad: _from_code(result={"content": [pick(bad, IMAGE, text("fine"))]}),
)
def ptc_result_non_text(exchange: Exchange) -> Iterator[Violation]:
    """The result for a script's call holds an image or another block that is not text."""
    _, reply = exchange.conversation.last_round
    pending = {call.id for call in exchange.pending_programmatic_calls}
    for result in reply.results if reply and pending else ():
        if result.id in pending and any(type_of(b) != "text" for b in blocks_of(result.data.get("content"))):
            yield Violation(f"{result.wire_path}: the result of a call from code execution must be text", result.path)


@_script_rule(
    "ptc-caller-source-missing",
    Level.REJECTED,
    help="keep the `server_tool_use` block in the history for as long as any call from it is there",
    evidence="C: quoted errors, for server tools called from a script",
    example=lambda bad: _from_code(
        change=lambda content: [b for b in content if b["type"] != "server_tool_use" or not bad]
    ),
)
def ptc_caller_source_missing(exchange: Exchange) -> Iterator[Violation]:
    """A call's `caller.tool_id` names no `server_tool_use` in the history."""
    conversation = exchange.conversation
    calls = [b for b in conversation.fresh_blocks if b.type.endswith("tool_use") and calling_code_id(b.data)]
    scripts = {b.id for b in conversation.server_blocks if b.type == "server_tool_use"} if calls else set()
    for call in () if exchange.is_partial else calls:
        if calling_code_id(call.data) not in scripts:
            yield Violation(
                f"source tool `{calling_code_id(call.data)}` not found for tool use block `{call.id}`", call.path
            )


@_script_rule(
    "container-missing",
    Level.REJECTED,
    help="send `container=response.container.id` with every request that follows a response with a container",
    evidence=f"{_EVIDENCE}; wording C",
    example=lambda bad: _from_code(second=pick(bad, {"container": None}, {})),
)
def container_missing(exchange: Exchange) -> Iterator[Violation]:
    """A script is waiting for results, and `container` is absent or null."""
    if not exchange.params.container_id and _code_is_waiting(exchange):
        issued = _issued_container(exchange)
        yield Violation(
            "container_id is required when there are pending tool uses generated by code execution with tools.",
            "container",
            [f"the last response named `{issued}`"] if issued else [],
        )


@rule(
    "container-unknown",
    Level.REJECTED,
    needs="code",
    status=404,
    help="send the id from the latest response of this conversation",
    evidence="B: the code execution page; the status and wording are C, and reports differ",
    link=_CODE_EXECUTION_PAGE,
    example=lambda bad: _from_code(second=pick(bad, {"container": "container_other"}, {})),
)
def container_unknown(exchange: Exchange) -> Iterator[Violation]:
    """A script is waiting in another container than the one named, or the container was last used more than
    30 days ago. Other ids pass, since they may come from elsewhere.
    """
    named, issued = exchange.params.container_id, _issued_container(exchange)
    if not named:
        return
    last_used = exchange.issued.containers.get(named)
    if issued and named != issued and _code_is_waiting(exchange):
        yield Violation(f"Container not found: {named}", "container", [f"the script is waiting in `{issued}`"])
    elif last_used and exchange.time and exchange.time - last_used > _CONTAINER_SECONDS:
        yield Violation(f"Container not found: {named}", "container", ["it has expired"])


@_script_rule(
    "ptc-code-tool-dropped",
    Level.REJECTED,
    help="send the same `tools` until the script has ended",
    evidence=f"{_EVIDENCE}; wording D",
    example=lambda bad: _from_code(second=pick(bad, {"tools": [_FOR_SCRIPTS]}, {})),
)
def ptc_code_tool_dropped(exchange: Exchange) -> Iterator[Violation]:
    """A script is open, and the code execution tool has left `tools`."""
    tools, source = exchange.tools, exchange.echoed
    if tools.declares("code_execution") or exchange.is_partial:
        return
    # A recording shows that `allowed_callers` alone can bring the tool with it.
    dropped = source.tools.declares("code_execution") if source else not tools.can_run_code
    for script in _open_code_executions(exchange) if dropped else ():
        message = f"{script.wire_path}: `{script.id}` is still running, but no `code_execution` tool was provided"
        yield Violation(message, "tools")


@rule(
    "container-without-code-tool",
    Level.REJECTED,
    unless_accepted=True,
    help="send `container` only with a request whose `tools` can run code",
    evidence="C: bug reports and logs of live calls",
    link=_CODE_EXECUTION_PAGE,
    example=lambda bad: body(container=pick(bad, "container_1", None)),
)
def container_without_code_tool(exchange: Exchange) -> Iterator[Violation]:
    """`container` names a container, and nothing in `tools` brings code execution. Usually a follow-up request
    drops the tools and keeps the id.
    """
    if not exchange.params.container_id or exchange.tools.can_run_code or exchange.is_partial:
        return
    # A cassette can give a container to a request that runs no code. That is not the client's doing.
    source = exchange.echoed
    is_excused = source is not None and not source.tools.can_run_code
    # An open script whose tool is gone is `ptc-code-tool-dropped`.
    if not (is_excused or _open_code_executions(exchange)):
        problem = "Container identifier can only be provided when using the code execution tool"
        yield Violation(f"container: {problem}", "container")


@_callable_rule(
    "ptc-disable-parallel",
    Level.REJECTED,
    help='drop `disable_parallel_tool_use`, or give every tool `allowed_callers: ["direct"]`',
    evidence=f"{_EVIDENCE}; wording C",
    example=lambda bad: body(
        tools=[SEARCH | pick(bad, {"type": "web_search_20260209"}, {})],
        tool_choice={"type": "auto", "disable_parallel_tool_use": True},
    ),
)
def ptc_disable_parallel(exchange: Exchange) -> Iterator[Violation]:
    """`disable_parallel_tool_use` is set while a script may call a tool. The web tools from 20260209 on count."""
    is_serial = exchange.params.tool_choice.get("disable_parallel_tool_use") is True
    if is_serial and exchange.tools.callable_from_code:
        message = "tool_choice.disable_parallel_tool_use: true cannot be used with programmatic tool calling"
        yield Violation(message, "tool_choice.disable_parallel_tool_use")


@_callable_rule(
    "ptc-forced-tool",
    Level.REJECTED,
    help="add `direct` to the tool's `allowed_callers`, or don't force it",
    evidence=f"{_EVIDENCE}; wording unknown",
    example=lambda bad: body(
        tools=[CODE, pick(bad, _FOR_SCRIPTS, tool())], tool_choice={"type": "tool", "name": "lookup"}
    ),
)
def ptc_forced_tool(exchange: Exchange) -> Iterator[Violation]:
    """`tool_choice` names a tool that only a script may call."""
    choice = exchange.params.tool_choice
    tool = exchange.tools.named(choice["name"]) if choice.get("type") == "tool" else None
    if tool is not None and (callers := as_list(tool.get("allowed_callers"))) and "direct" not in callers:
        message = f"tool_choice: tool '{choice['name']}' cannot be forced, as its `allowed_callers` lacks `direct`"
        yield Violation(message, "tool_choice.name")


@_callable_rule(
    "ptc-recursive-schema",
    Level.REJECTED,
    help="unroll the schema to a fixed depth, or make the tool direct only",
    evidence=_EVIDENCE,
    example=lambda bad: body(tools=[CODE, _FOR_SCRIPTS | {"input_schema": _linked_to(pick(bad, "Node", "End"))}]),
)
def ptc_recursive_schema(exchange: Exchange) -> Iterator[Violation]:
    """A tool that a script may call has a `$ref` cycle."""
    for path, entry in exchange.tools.callable_from_code:
        if is_custom(entry) and (cycle := reference_cycle(entry["input_schema"])):
            yield Violation(
                f"{path}.custom.input_schema: Circular $ref detected: {cycle}",
                f"{path}.input_schema",
            )


@rule(
    "ptc-model-unsupported",
    Level.REJECTED,
    Phase.PARAMS,
    help='use another model, or set `allowed_callers: ["direct"]` on these tools',
    evidence="B: the code execution page; wording C",
    link=_CODE_EXECUTION_PAGE,
    example=lambda bad: body(model="claude-haiku-4-5", tools=[CODE, pick(bad, _FOR_SCRIPTS, tool())]),
)
def ptc_model_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """A script may call a tool, on a model without programmatic tool calling."""
    params, from_code = exchange.params, exchange.tools.callable_from_code
    if from_code and not params.model.programmatic_calls:
        names = ", ".join(str(tool.get("name")) for _, tool in from_code)
        yield Violation(
            f"'{params.model_id}' does not support programmatic tool calling. "
            f"The following tools have `allowed_callers` that require it: {names}.",
            from_code[0].path,
        )


@_callable_rule(
    "ptc-strict-tool",
    Level.HARMFUL,
    help="take `strict` off the tool, or make it direct only",
    evidence=f"{_EVIDENCE}; a 400 is likely, but was not seen",
    example=lambda bad: body(
        tools=[CODE, _FOR_SCRIPTS | {"strict": bad, "input_schema": {"type": "object", "additionalProperties": False}}]
    ),
)
def ptc_strict_tool(exchange: Exchange) -> Iterator[Violation]:
    """A tool that a script may call has `strict: true`, which is documented as unsupported."""
    for path, entry in exchange.tools.callable_from_code:
        if is_custom(entry) and entry.get("strict") is True:
            yield Violation(f"`{entry['name']}` is strict, and a script may call it", f"{path}.strict")


@_script_rule(
    "ptc-result-late",
    Level.HARMFUL,
    help="give slow tools a timeout of their own, and answer the script with an error in time",
    evidence=_EVIDENCE,
    example=lambda bad: _from_code(wait=pick(bad, 271, 0)),
)
def ptc_result_late(exchange: Exchange) -> Iterator[Violation]:
    """A script waited more than 270 seconds for its results, and so got a `TimeoutError`."""
    issued_at = exchange.echoed.time if exchange.echoed else None
    if issued_at is None or exchange.time is None or not exchange.issued.complete:
        # A recording says when a request began, and the response may have taken most of the time.
        return
    if (waited := exchange.time - issued_at) > SCRIPT_TIMEOUT_SECONDS and exchange.pending_programmatic_calls:
        yield Violation(
            f"the script waited {waited:.0f} seconds for its results",
            f"messages.{exchange.prefix.length - 1}",
        )


@_script_rule(
    "ptc-caller-stripped",
    Level.ADVICE,
    once=True,
    help="append `response.content` as it is",
    evidence="D: several frameworks do this, and the API's answer is not known",
    example=lambda bad: _from_code(
        change=lambda content: [{k: v for k, v in b.items() if k != "caller" or not bad} for b in content]
    ),
)
def ptc_caller_stripped(exchange: Exchange) -> Iterator[Violation]:
    """The echo of a script's call has lost its `caller`. The other rules still treat it as a script's call."""
    for call in exchange.conversation.fresh_calls:
        if not calling_code_id(call.data) and exchange.calling_code_id(call):
            yield Violation(f"`{call.id}` was made by a script, and came back without its `caller`", call.path)


@rule(
    "container-not-reused",
    Level.ADVICE,
    needs="code",
    help="send the container id again, if later code should see earlier files and variables",
    evidence=f"{_EVIDENCE}; logs of live calls",
    link=_CODE_EXECUTION_PAGE,
    example=lambda bad: _after_code(reuse=not bad),
)
def container_not_reused(exchange: Exchange) -> Iterator[Violation]:
    """Code ran earlier in the conversation, nothing is waiting, and no container is named. The API starts a
    new one.
    """
    if exchange.params.container_id or _code_is_waiting(exchange):
        return
    if exchange.echoed is None:
        had_container = any(block.name.endswith("code_execution") for block in exchange.conversation.server_blocks)
    else:
        # A request that dropped the tools for running code may not name the container.
        has_dropped = exchange.echoed.tools.can_run_code and not exchange.tools.can_run_code
        had_container = bool(_issued_container(exchange)) and not has_dropped
    if had_container:
        yield Violation("the earlier container is not sent, so its files and variables are lost", "container")
