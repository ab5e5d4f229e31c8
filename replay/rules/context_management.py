"""Context management and compaction"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from ..protocol.blocks import of_type
from ..protocol.conversation import Block
from ..protocol.exchange import Exchange
from ..protocol.values import Json, as_dict
from .examples import Sending, assistant, body, editing, pick, sent
from .finding import Level
from .registry import DOCS, Phase, Violation, rule
from .request_facts import all_blocks

_ON_DEMAND_PAGE = f"{DOCS}/build-with-claude/compaction-on-demand"
_EDITING_BETA = "context-management-2025-06-27"
_ON_DEMAND_BETA = "compact-2026-09-04"
_SUMMARIZE = {"type": "summarize"}
_CLEAR_THINKING = "clear_thinking_20251015"
_COMPACT = "compact_20260112"

# Declares a rule on how a summary that was made on demand is sent back.
_summary_rule = partial(
    rule, needs="compaction", evidence="B: the page on compaction on demand; wording unknown", link=_ON_DEMAND_PAGE
)


@rule(
    "context-edit-invalid",
    Level.REJECTED,
    Phase.PARAMS,
    help="put the edit that clears thinking first, and send it only while thinking is on",
    evidence="B: the page on context editing; that it needs thinking is C",
    link=f"{DOCS}/build-with-claude/context-editing",
    example=lambda bad: sent(
        body(thinking={"type": pick(bad, "disabled", "adaptive")}, **editing(_CLEAR_THINKING)), _EDITING_BETA
    ),
)
def context_edit_invalid(exchange: Exchange) -> Iterator[Violation]:
    """`clear_thinking_20251015` is not the first edit, or thinking is off."""
    params = exchange.params
    if _CLEAR_THINKING not in params.context_edits:
        return
    index = params.context_edits.index(_CLEAR_THINKING)
    path = f"context_management.edits.{index}"
    if index > 0:
        yield Violation(f"context_management: `{_CLEAR_THINKING}` must be the first strategy in `edits`", path)
    if params.thinking.get("type") == "disabled" or (not params.thinking and params.model.thinks_by_default is False):
        yield Violation(f"`{_CLEAR_THINKING}` strategy requires `thinking` to be enabled or adaptive", path)


@rule(
    "compaction-unsupported",
    Level.REJECTED,
    Phase.PARAMS,
    help="use a model from 4.6 on, or shorten the history in the client",
    evidence="B: the pages on compaction; wording unknown",
    link=f"{DOCS}/build-with-claude/compaction",
    example=lambda bad: sent(
        body(model=pick(bad, "claude-haiku-4-5", "claude-sonnet-5"), **editing(_COMPACT)), "compact-2026-01-12"
    ),
)
def compaction_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """The request asks for compaction, at a threshold or on demand, from a model that has none."""
    params = exchange.params
    if not params.model.compaction and (_COMPACT in params.context_edits or params.data.get("compaction")):
        path = "compaction" if params.data.get("compaction") else "context_management.edits"
        yield Violation(f"'{params.model_id}' does not support compaction.", path)


@rule(
    "compaction-conflict",
    Level.REJECTED,
    unless_accepted=True,
    help="leave the field out of the request for a summary, and use one kind of compaction in a conversation",
    evidence="A: the SDK's request type, for `context_management`; the rest is B",
    link=_ON_DEMAND_PAGE,
    example=lambda bad: sent(
        body(compaction=_SUMMARIZE, **pick(bad, {"stop_sequences": ["END"]}, {})), _ON_DEMAND_BETA
    ),
)
def compaction_conflict(exchange: Exchange) -> Iterator[Violation]:
    """`compaction` comes with `context_management`, `stop_sequences`, a forced tool, an output format, or the
    `remaining` of a task budget, or with nothing to summarise. Or the history holds its signed summary, and the
    request has that `remaining` or compacts at a threshold.
    """
    params = exchange.params
    if params.data.get("compaction") is not None:
        subject = "`compaction`"
        if not exchange.is_partial and all(turn.role == "system" for turn in exchange.conversation.merged):
            message = "`compaction` needs a `user` or `assistant` message to summarize"
            yield Violation(message, "messages", details={"error_code": "compaction_nothing_to_summarize"})
        conflicts = {
            "context_management": params.data.get("context_management"),
            "stop_sequences": params.data.get("stop_sequences"),
            "tool_choice": params.forces_tool,
            "output_config.format": params.output_config.get("format"),
        }
    elif "compaction" in exchange.features and _signed_blocks(exchange):
        subject = "a signed `compaction` block"
        conflicts = {"context_management.edits": _COMPACT in params.context_edits}
    else:
        return
    remaining = as_dict(params.output_config.get("task_budget")).get("remaining")
    conflicts["output_config.task_budget.remaining"] = remaining is not None
    for path in filter(conflicts.get, conflicts):
        yield Violation(f"{subject} cannot be combined with `{path}`", path)


def _signed_blocks(exchange: Exchange) -> list[Block]:
    """The summaries that were made on demand. One that was made at a threshold stays where it came."""
    return [block for block in all_blocks(exchange, "compaction") if block.data.get("signature")]


def _echoed_summaries(exchange: Exchange) -> Iterator[tuple[Block, list[Json]]]:
    """Each fresh summary that has a signature, with all the signed summaries that the run has issued."""
    for block in exchange.conversation.fresh_blocks:
        if block.type == "compaction" and block.data.get("signature"):
            content = [each for source in exchange.issued.by_message_id.values() for each in source.content]
            yield block, [summary for summary in of_type(content, "compaction") if summary.get("signature")]


def _after_summary(*before: str, **changes: str) -> list[Sending]:
    def continuation(response: Json) -> Json:
        return body(*before, assistant(response["content"][0] | changes), "Go on")

    summary = {"type": "compaction", "content": "The user said hello.", "signature": "c2lnbmVk"}
    opening = sent(body(compaction=_SUMMARIZE, max_tokens=1024), _ON_DEMAND_BETA)
    reply = {"content": [summary], "stop_reason": "compaction"}
    return [opening._replace(reply=reply), Sending(continuation, opening.headers)]


@_summary_rule(
    "compaction-block-misplaced",
    Level.REJECTED,
    error_code="compaction_block_misplaced",
    help="replace the summarised messages with the newest summary, and do not append it to them",
    example=lambda bad: _after_summary(*["Hello"] * bad),
)
def compaction_block_misplaced(exchange: Exchange) -> Iterator[Violation]:
    """A signed `compaction` block, which is a summary made on demand, is not the first block of the history, or not
    its only `compaction` block.
    """
    # A thread holds the messages that the summary replaced.
    if exchange.continues_thread:
        return
    # Neither a message with only settings nor a listing of MCP tools is something that a summary replaces.
    first = next((block for block in all_blocks(exchange) if block.type != "mcp_tool_listing"), None)
    for block in all_blocks(exchange, "compaction") if _signed_blocks(exchange) else ():
        if first and block.path != first.path:
            problem = "the `compaction` block must be first in `messages`, and the only one"
            yield Violation(f"{block.wire_path}: {problem}", block.path)


@_summary_rule(
    "compaction-block-modified",
    Level.REJECTED,
    error_code="compaction_content_mismatch",
    help="send the `compaction` block back exactly as it came",
    example=lambda bad: _after_summary(**pick(bad, {"content": "Something else."}, {})),
)
def compaction_block_modified(exchange: Exchange) -> Iterator[Violation]:
    """A signed `compaction` block has other `content` than it was issued with."""
    for block, issued in _echoed_summaries(exchange):
        contents = [summary.get("content") for summary in issued if summary["signature"] == block.data["signature"]]
        if contents and block.data.get("content") not in contents:
            yield Violation(f"{block.wire_path}: the `content` does not match the block's `signature`", block.path)


@_summary_rule(
    "compaction-signature-invalid",
    Level.REJECTED,
    error_code="compaction_signature_invalid",
    unless_accepted=True,
    help="send the `compaction` block back exactly as it came",
    example=lambda bad: _after_summary(**pick(bad, {"signature": "c2lnbm"}, {})),
)
def compaction_signature_invalid(exchange: Exchange) -> Iterator[Violation]:
    """A summary that was issued in this run comes back with another `signature`. One from elsewhere passes."""
    for block, issued in _echoed_summaries(exchange):
        contents = {summary["signature"]: summary.get("content") for summary in issued}
        if block.data["signature"] not in contents and block.data.get("content") in contents.values():
            yield Violation(f"{block.wire_path}: Invalid `signature` in `compaction` block", block.path)
