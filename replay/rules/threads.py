"""Server-held threads"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from ..protocol.blocks import blocks_of, type_of
from ..protocol.differ import value_changes
from ..protocol.exchange import Exchange
from ..protocol.values import Json, as_dict
from .cache_markers import surplus_markers
from .examples import Sending, assistant, body, editing, pick, sent
from .finding import Level
from .registry import DOCS, Phase, Violation, rule
from .request_facts import was_written_by_fallback

_EVIDENCE = "B: the message threads page; wording unknown"
_PAGE = f"{DOCS}/build-with-claude/message-threads"
_BETA = "message-threads-2026-08-12"
_IDLE_SECONDS = 300
_FIXED_FIELDS = ("model", "tool_choice", "thinking", "output_config", "context_management", "cache_control")

_thread_rule = partial(rule, needs="thread", evidence=_EVIDENCE, link=_PAGE)


def _continued(*changes: Json, wait: float = 0, echo: bool = False) -> list[Sending]:
    """An example that creates a thread, and continues its response for each of `changes`. `echo` sends that again."""

    def continuation(change: Json) -> Sending:
        def request(response: Json) -> Json:
            history = [assistant(*response["content"])] * echo
            return body(*history, "Go on", thread={"type": "continue", "previous_message_id": response["id"]}) | change

        return Sending(request, opening.headers, wait=wait)

    opening = sent(body(thread={"type": "create"}), _BETA)
    return [opening, *map(continuation, changes)]


@_thread_rule(
    "thread-create-only-field",
    Level.REJECTED,
    Phase.ENVELOPE,
    help="leave the key out of a `continue` request; to change it, start a new thread with the whole history",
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
    if was_written_by_fallback(parent):
        return "a fallback model wrote that response, so the API did not store it"
    return None


@_thread_rule(
    "thread-not-found",
    Level.REJECTED,
    Phase.ENVELOPE,
    status=404,
    error_code="thread_not_found",
    help='on this error, send the whole history again with `thread: {"type": "create"}`',
    example=lambda bad: _continued({}, wait=pick(bad, 301, 290)),
)
def thread_not_found(exchange: Exchange) -> Iterator[Violation]:
    """The thread is unknown, was idle for 5 minutes, or ends in a response that was cut off or that a fallback
    model wrote. The finding becomes advice if the client then sends the whole history, as the SDK's runner does.
    """
    # Without an id the request has the wrong shape, which is a 400.
    named = exchange.thread.get("previous_message_id") if exchange.continues_thread else None
    if isinstance(named, str) and exchange.issued.complete and (reason := _why_gone(exchange)):
        message = f"No thread was found for message {named}"
        yield Violation(message, "thread.previous_message_id", [reason])


@_thread_rule(
    "thread-already-continued",
    Level.REJECTED,
    Phase.ENVELOPE,
    error_code="thread_already_continued",
    help="continue from the latest response, or branch by creating a new thread with the whole history",
    example=lambda bad: _continued(*[{}] * (1 + bad)),
)
def thread_already_continued(exchange: Exchange) -> Iterator[Violation]:
    """One response is continued twice. The finding becomes advice if the client then sends the whole history."""
    if exchange.thread_parent is not None and exchange.issued.was_continued(exchange.thread_parent):
        message = f"Message {exchange.thread['previous_message_id']} has already been continued"
        yield Violation(message, "thread.previous_message_id")


def _fingerprint(exchange: Exchange) -> Json:
    data = exchange.params.data
    betas = exchange.envelope.betas
    return {key: data.get(key) for key in _FIXED_FIELDS} | {
        "mcp_servers": [server | {"authorization_token": None} for server in blocks_of(data.get("mcp_servers"))],
        # The models may change, as long as every request has some.
        "fallbacks": "(any)" if data.get("fallbacks") else None,
        "container": {"skills": as_dict(data.get("container")).get("skills")},
        "anthropic-beta": sorted(set(betas or ())),
    }


@_thread_rule(
    "thread-field-changed",
    Level.REJECTED,
    Phase.ENVELOPE,
    error_code="thread_fingerprint_mismatch",
    help="send the same value on every request of a thread, or create a new thread",
    example=lambda bad: _continued(pick(bad, {"model": "claude-opus-5"}, {"max_tokens": 32})),
)
def thread_field_changed(exchange: Exchange) -> Iterator[Violation]:
    """A field that is fixed for the life of a thread differs: the model, `tool_choice`, `thinking`,
    `output_config`, `mcp_servers` but for their tokens, `context_management`, container skills, `cache_control`, the
    betas, or whether there are `fallbacks`.
    """
    if exchange.thread_parent is not None:
        changes = list(value_changes(_fingerprint(exchange.thread_parent), _fingerprint(exchange)))
        if fields := ", ".join(dict.fromkeys(change.path.partition(".")[0] for change in changes)):
            yield Violation(
                f"{fields}: differs from the request that created the thread", changes[0].path, change=changes[0]
            )


def _clearing_thinking(**fields: object) -> Sending:
    request = body(thread={"type": "create"}, **editing("clear_thinking_20251015", **fields))
    return sent(request, _BETA, "context-management-2025-06-27")


@_thread_rule(
    "thread-unsupported",
    Level.REJECTED,
    error_code="thread_unsupported_request",
    help="leave the feature out, or send the whole history without `thread`",
    example=lambda bad: _clearing_thinking(**pick(bad, {}, {"keep": "all"})),
)
def thread_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """A request with `thread` asks for compaction, sends back an on-demand compaction block, edits its context other
    than by keeping all thinking, or has more than 4 cache markers. Markers on messages that the thread holds don't
    count. The finding becomes advice if the client then goes on without a thread, as the SDK's runner does.
    """
    for feature, found in (("context_management", _context_changes), ("cache_control", surplus_markers)):
        yield from (violation._replace(details={"unsupported": [feature]}) for violation in found(exchange))


def _context_changes(exchange: Exchange) -> Iterator[Violation]:
    fields, problem = exchange.params.data, "is not supported when `thread` is set"
    if fields.get("compaction") is not None:
        yield Violation(f"thread: `compaction` {problem}", "compaction")
    if "compaction" in exchange.features and "compact-2026-09-04" in (exchange.envelope.betas or ()):
        yield Violation(f"thread: a `compaction` block {problem}", "messages")
    for index, edit in enumerate(blocks_of(as_dict(fields.get("context_management")).get("edits"))):
        kind = type_of(edit)
        keeps_all = kind.startswith("clear_thinking_") and edit.get("keep") in ("all", {"type": "all"})
        if not keeps_all:
            # The page lists compaction as unsupported, and then describes only the kind that is asked for.
            level = None if kind.startswith("clear_") else Level.ADVICE
            yield Violation(f"thread: `{kind}` {problem}", f"context_management.edits.{index}", level=level)


@_thread_rule(
    "thread-continued-wrongly",
    Level.REJECTED,
    help="send only the messages that follow the previous response",
    example=lambda bad: _continued({}, echo=bad),
)
def thread_continued_wrongly(exchange: Exchange) -> Iterator[Violation]:
    """A request that continues a thread starts with the previous response, or sends a user message while the turn is
    paused. It is only advice to continue after a refusal, which the thread may or may not hold.
    """
    if (parent := exchange.thread_parent) is None:
        return
    stored, first = (
        exchange.prefix.truncated(exchange.stored_messages),
        exchange.prefix.truncated(exchange.stored_messages + 1),
    )
    path = f"messages.{exchange.stored_messages}"
    if parent.stop_reason == "refusal":
        remedy = "create a new thread that leaves out or rephrases the refused turn"
        yield Violation("the thread is continued after a refusal", "thread", level=Level.ADVICE, help=remedy)
    elif first is stored:
        return
    elif first.message.role == "assistant" and first.message.digests == stored.message.digests:
        yield Violation("messages.0: the thread already holds this response", path)
    # With a server call still open, the API has words of its own: `server-tool-unresolved`.
    elif (
        first.message.role == "user"
        and parent.stop_reason == "pause_turn"
        and not exchange.conversation.open_server_calls
    ):
        remedy = 'resume the turn with `"messages": []`, and send the user message once it has ended'
        yield Violation("messages.0: a `user` message cannot follow a paused turn", path, help=remedy)
