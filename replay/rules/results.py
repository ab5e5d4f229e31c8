"""Result content, `is_error` and `status`"""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..protocol.blocks import blocks_of, text_of, type_of
from ..protocol.conversation import Block
from ..protocol.exchange import Exchange
from ..protocol.tools import is_custom
from ..protocol.values import compact
from .examples import IMAGE, WAIT, answered, pick, text, tool, tool_result, tool_use
from .finding import Level
from .registry import HANDLING_CALLS_PAGE, REFERENCE_PAGE, Violation, rule
from .request_facts import calls_with_results

_RESULT_TYPE = "A: the SDK's result type; wording unknown"
_READS_AS_FAILURE = re.compile(r"Traceback \(most recent call last\)|[A-Za-z]{0,40}(?:Error|Exception)[:(]")


def _in_result(result: Block, problem: str) -> Violation:
    return Violation(f"{result.wire_path}.tool_result: {problem}", result.path)


@rule(
    "is-error-empty-content",
    Level.REJECTED,
    needs="is_error",
    help="say what went wrong; `str(error)` is empty for many exceptions, and `repr(error)` never is",
    evidence="C: bug reports",
    example=lambda bad: answered(tool_result(content=pick(bad, "", "It failed."), is_error=True)),
)
def is_error_empty_content(exchange: Exchange) -> Iterator[Violation]:
    """A result has `is_error: true` and no content."""
    for result in exchange.conversation.fresh_results:
        if result.data.get("is_error") is True and not result.data.get("content"):
            yield _in_result(result, "content cannot be empty if `is_error` is true")


@rule(
    "is-error-non-text",
    Level.REJECTED,
    needs="is_error",
    help="describe the failure in text, and send any image after the results",
    evidence="C: a quoted error with its request id",
    example=lambda bad: answered(tool_result(content=[text("Look"), IMAGE], is_error=bad)),
)
def is_error_non_text(exchange: Exchange) -> Iterator[Violation]:
    """A result has `is_error: true` and an image or another block that is not text."""
    for result in exchange.conversation.fresh_results:
        content = blocks_of(result.data.get("content")) if result.data.get("is_error") is True else []
        if any(type_of(block) != "text" for block in content):
            yield _in_result(result, "all content must be type `text` if `is_error` is true")


@rule(
    "is-error-not-boolean",
    Level.HARMFUL,
    needs="is_error",
    help="send `true` or `false`, or leave the key out",
    evidence="D: the field is a non-nullable boolean, and the API refuses such values in other fields",
    link=REFERENCE_PAGE,
    example=lambda bad: answered(tool_result(is_error="true" if bad else True)),
)
def is_error_not_boolean(exchange: Exchange) -> Iterator[Violation]:
    """`is_error` is a string, a number or null. A 400 is very likely, but nobody has shown one."""
    for result in exchange.conversation.fresh_results:
        if not isinstance(value := result.data.get("is_error", False), bool):
            message = f"{result.wire_path}.tool_result.is_error: Input should be a valid boolean"
            yield Violation(message, f"{result.path}.is_error", [f"it is {compact(value)[:40]}"])


@rule(
    "error-not-flagged",
    Level.ADVICE,
    help="set `is_error: true` on a result that reports a failure",
    evidence="B: the page on handling tool calls",
    link=HANDLING_CALLS_PAGE,
    example=lambda bad: answered(tool_result(content="KeyError: 'site'", is_error=not bad)),
)
def error_not_flagged(exchange: Exchange) -> Iterator[Violation]:
    """A result starts like an exception and has no `is_error`. This is a guess from its text."""
    for call, result in calls_with_results(exchange):
        flagged = result.data.get("is_error") or result.data.get("status")
        if (
            not flagged
            and _READS_AS_FAILURE.match(text_of(result.data.get("content")))
            and not exchange.calling_code_id(call)
        ):
            yield Violation(f"the result of `{call.name}` reads like a failure, but has no `is_error`", result.path)


@rule(
    "status-with-is-error",
    Level.REJECTED,
    needs="is_error",
    help='send one of them; `status: "failed"` means `is_error: true`',
    evidence=_RESULT_TYPE,
    example=lambda bad: answered(tool_result(status="failed") | pick(bad, {"is_error": True}, {})),
)
def status_with_is_error(exchange: Exchange) -> Iterator[Violation]:
    """A result has both `status` and `is_error`."""
    for result in exchange.conversation.fresh_results:
        if result.data.get("status") is not None and result.data.get("is_error") is not None:
            yield _in_result(result, "`status` and `is_error` cannot be sent together")


@rule(
    "running-without-wait-tool",
    Level.REJECTED,
    needs="running",
    help='declare `{"type": "wait_20261101", "name": "wait"}` for as long as the history has a `running` result',
    evidence="A: the SDK's wait tool type; wording unknown",
    example=lambda bad: answered(tool_result(status="running"), tools=[tool(), *pick(bad, [], [WAIT])]),
)
def running_without_wait_tool(exchange: Exchange) -> Iterator[Violation]:
    """The history has a `running` result, and `tools` lacks the wait tool."""
    if not (exchange.tools.declares("wait_") or exchange.is_partial):
        for result in (result for turn in exchange.conversation.merged for result in turn.results):
            if result.data.get("status") == "running":
                yield _in_result(result, "a `running` result requires the `wait` tool")


@rule(
    "running-not-allowed",
    Level.REJECTED,
    needs="running",
    help="wait for this tool, and send its final result",
    evidence=_RESULT_TYPE,
    example=lambda bad: answered(tool_result(status="running"), tools=[WAIT, tool(pick(bad, "other", "lookup"))]),
)
def running_not_allowed(exchange: Exchange) -> Iterator[Violation]:
    """`running` answers a call from a script, or a call to anything but a declared custom tool."""
    for call, result in calls_with_results(exchange):
        declared = exchange.tools.named(call.name)
        is_own_tool = exchange.is_partial or (declared is not None and is_custom(declared))
        if result.data.get("status") == "running" and (exchange.calling_code_id(call) or not is_own_tool):
            problem = "`running` is only allowed for a direct call to a custom tool that the request defines"
            yield _in_result(result, problem)


@rule(
    "toolset-name-missing",
    Level.REJECTED,
    needs="toolset_name",
    help="copy `toolset_name` from the call to its result",
    evidence="B: the page on handling tool calls; wording unknown",
    link=HANDLING_CALLS_PAGE,
    example=lambda bad: answered(
        tool_result(**pick(bad, {}, {"toolset_name": "computer"})),
        calls=[tool_use(name="wait", input={"duration": 1}, toolset_name="computer")],
        tools=[{"type": "computer_toolset_20260801"}],
    ),
)
def toolset_name_missing(exchange: Exchange) -> Iterator[Violation]:
    """A call to a computer or browser tool has `toolset_name`, and its result does not repeat it."""
    for call, result in calls_with_results(exchange):
        if (toolset := call.data.get("toolset_name")) and result.data.get("toolset_name") != toolset:
            yield Violation(
                f"{result.wire_path}.tool_result.toolset_name: must be '{toolset}', as on its call",
                result.path,
            )
