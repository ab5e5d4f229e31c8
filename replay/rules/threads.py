"""Server-held threads"""

from __future__ import annotations

from collections.abc import Iterator

from ..protocol.blocks import type_of
from ..protocol.compare import differences
from ..protocol.exchange import Exchange
from ..protocol.values import Json, as_dict
from .examples import Step, body, pick, sent
from .finding import Level
from .registry import Phase, Violation, rule

_EVIDENCE = "B: the message threads page; wording unknown"
_IDLE_SECONDS = 300
_FIXED_FIELDS = (
    "model",
    "tool_choice",
    "thinking",
    "output_config",
    "mcp_servers",
    "context_management",
    "cache_control",
)


def _continued(*changes: Json, wait: float = 0) -> list[Step]:
    """A thread is created, and its first response is continued once for each of `changes`."""

    def continuation(change: Json) -> Step:
        def request(response: Json) -> Json:
            return body("Go on", thread={"type": "continue", "previous_message_id": response["id"]}) | change

        return Step(request, opening.headers, wait=wait)

    opening = sent(body(thread={"type": "create"}), "message-threads-2026-08-12")
    return [opening, *map(continuation, changes)]


@rule(
    "thread-create-only-field",
    Level.REJECTED,
    Phase.ENVELOPE,
    needs="thread",
    help="leave the key out of a `continue` request; to change it, start a new thread with the whole history",
    evidence=_EVIDENCE,
    example=lambda bad: _continued(pick(bad, {"system": None}, {})),
)
def thread_create_only_field(exchange: Exchange) -> Iterator[Violation]:
    """A request that continues a thread has `system` or `tools`, even as null."""
    for key in ("system", "tools"):
        if exchange.continues_thread and key in exchange.sent_keys:
            yield Violation(f"{key}: can only be set when a thread is created", key)


def _why_gone(exchange: Exchange) -> str | None:
    parent = exchange.thread_parent
    if parent is None:
        return "no thread request got a response with this id"
    if (exchange.time or 0) - (parent.time or 0) > _IDLE_SECONDS:
        return "the thread was idle for more than 5 minutes"
    if parent.answer and parent.answer.was_interrupted:
        return "that response broke off"
    if parent.stop_reason == "max_tokens" and parent.content and type_of(parent.content[-1]) == "tool_use":
        return "that response was cut off inside a call"
    return None


@rule(
    "thread-not-found",
    Level.REJECTED,
    Phase.ENVELOPE,
    needs="thread",
    status=404,
    error_code="thread_not_found",
    help='on this error, send the whole history again with `thread: {"type": "create"}`',
    evidence=_EVIDENCE,
    example=lambda bad: _continued({}, wait=pick(bad, 301, 290)),
)
def thread_not_found(exchange: Exchange) -> Iterator[Violation]:
    """The thread is unknown, was idle for 5 minutes, or ends in a response that was cut off.
    The finding becomes advice if the client then sends the whole history, as the SDK's runner does.
    """
    if exchange.continues_thread and exchange.issued.complete and (reason := _why_gone(exchange)):
        message = f"No thread was found for message {exchange.thread.get('previous_message_id')}"
        yield Violation(message, "thread.previous_message_id", [reason])


@rule(
    "thread-already-continued",
    Level.REJECTED,
    Phase.ENVELOPE,
    needs="thread",
    error_code="thread_already_continued",
    help="continue from the latest response, or branch by creating a new thread with the whole history",
    evidence=_EVIDENCE,
    example=lambda bad: _continued(*[{}] * (1 + bad)),
)
def thread_already_continued(exchange: Exchange) -> Iterator[Violation]:
    """One response is continued twice. The finding becomes advice if the client then sends the whole history."""
    if exchange.thread_parent is not None and exchange.thread_parent.thread_continued:
        message = f"Message {exchange.thread['previous_message_id']} has already been continued"
        yield Violation(message, "thread.previous_message_id")


def _fingerprint(exchange: Exchange) -> Json:
    data = exchange.params.data
    betas = exchange.envelope.betas
    return {key: data.get(key) for key in _FIXED_FIELDS} | {
        "container": {"skills": as_dict(data.get("container")).get("skills")},
        "anthropic-beta": sorted(set(betas or ())),
    }


@rule(
    "thread-field-changed",
    Level.REJECTED,
    Phase.ENVELOPE,
    needs="thread",
    error_code="thread_fingerprint_mismatch",
    help="send the same value on every request of a thread, or create a new thread",
    evidence=_EVIDENCE,
    example=lambda bad: _continued(pick(bad, {"model": "claude-opus-5"}, {"max_tokens": 32})),
)
def thread_field_changed(exchange: Exchange) -> Iterator[Violation]:
    """A field that is fixed for the life of a thread differs: the model, `tool_choice`, `thinking`,
    `output_config`, `mcp_servers`, `context_management`, container skills, `cache_control` or the betas.
    """
    if exchange.thread_parent is not None:
        for difference in differences(_fingerprint(exchange.thread_parent), _fingerprint(exchange)):
            message = f"{difference.path}: differs from the request that created the thread"
            yield Violation(message, difference.path, change=difference)
            return


RECOVERABLE = (thread_not_found, thread_already_continued)
