"""Messages and their order"""

from __future__ import annotations

from collections.abc import Iterator

from ..protocol.blocks import SERVER_CALL_TYPES, THINKING_TYPES, is_server_result, text_of, type_of
from ..protocol.conversation import MergedMessage
from ..protocol.exchange import Exchange
from ..protocol.values import Json, as_dict
from .examples import IMAGE, answered, assistant, body, pick, text, tool_result, tool_use, user
from .finding import Level
from .registry import DOCS, Violation, rule
from .schemas import formatted_as, output_format

_LOGS = "C: logs of live calls"
_SYSTEM_MESSAGES = f"{DOCS}/build-with-claude/mid-conversation-system-messages"
_BE_BRIEF = {"role": "system", "content": "Be brief."}
_WRONG_ROLE = {
    ("assistant", "tool_result"): ": `tool_result` blocks can only be in `user` messages",
    ("assistant", "search_result"): ": `search_result` blocks can only be in `user` messages",
    ("assistant", "image"): ".content: 'image' blocks are not permitted within assistant turns.",
    ("user", "tool_use"): ": `tool_use` blocks can only be in `assistant` messages",
    **{("user", kind): ".content: thinking blocks may only be in `assistant` messages" for kind in THINKING_TYPES},
}


@rule(
    "messages-empty",
    Level.REJECTED,
    help="send at least one user message",
    evidence=_LOGS,
    link=f"{DOCS}/api/messages/create",
    example=lambda bad: body() | pick(bad, {"messages": []}, {}),
)
def messages_empty(exchange: Exchange) -> Iterator[Violation]:
    """`messages` is empty, and the request does not continue a thread."""
    if exchange.prefix.length == 0 and not exchange.continues_thread:
        yield Violation("messages: at least one message is required", "messages")


@rule(
    "user-content-empty",
    Level.REJECTED,
    help="append a user message only when there are results or text; after `pause_turn`, append none",
    evidence=f"{_LOGS}; A: a recorded 400 with older wording",
    example=lambda bad: body("Hi", assistant("Hello"), user(*pick(bad, [], ["Go on"]))),
)
def user_content_empty(exchange: Exchange) -> Iterator[Violation]:
    """A user turn has no content. A loop that collects results after a response without calls sends this."""
    for turn in exchange.conversation.fresh_merged:
        if turn.role == "user" and not turn.blocks:
            yield Violation(f"{turn.wire_path}: user messages must have non-empty content", turn.path)


@rule(
    "text-empty",
    Level.REJECTED,
    help="leave out text blocks that have no text",
    evidence="C: bug reports",
    example=lambda bad: answered(tool_result(), calls=[text(pick(bad, "", "Looking")), tool_use()]),
)
def text_empty(exchange: Exchange) -> Iterator[Violation]:
    """A message has a text block with `""`, even beside other blocks; or `system` has one."""
    for index, part in enumerate(exchange.params.system if exchange.fresh_params else ()):
        if part.get("text") == "":
            yield Violation("system: text content blocks must be non-empty", f"system.{index}")
    for block in exchange.conversation.fresh_blocks:
        if block.type == "text" and block.data.get("text") == "":
            yield Violation("messages: text content blocks must be non-empty", block.path)


def _is_blank(blocks: list[Json]) -> bool:
    return all(type_of(block) == "text" for block in blocks) and text_of(blocks).isspace()


@rule(
    "text-whitespace",
    Level.REJECTED,
    help="send real text, or leave the message out",
    evidence=_LOGS,
    example=lambda bad: body(pick(bad, " ", "Hi")),
)
def text_whitespace(exchange: Exchange) -> Iterator[Violation]:
    """A turn, or `system`, holds nothing but whitespace."""
    problem = "text content blocks must contain non-whitespace text"
    if exchange.fresh_params and _is_blank(exchange.params.system):
        yield Violation(f"system: {problem}", "system")
    for turn in exchange.conversation.fresh_merged:
        if _is_blank([block.data for block in turn.blocks]):
            yield Violation(f"messages: {problem}", turn.path)


@rule(
    "block-wrong-role",
    Level.REJECTED,
    help="send the response's content as an `assistant` message, and results and images in a `user` message",
    evidence="C: logs of live calls and quoted errors",
    example=lambda bad: body("Hi", assistant("Look", *pick(bad, [IMAGE], [])), "Go on"),
)
def block_wrong_role(exchange: Exchange) -> Iterator[Violation]:
    """A result, an image or a search result is in an assistant message, or a call or thinking is in a user message."""
    for block in exchange.conversation.fresh_blocks:
        if problem := _WRONG_ROLE.get((block.role, block.type)):
            yield Violation(f"messages.{block.merged_index}{problem}", block.path)


@rule(
    "system-message-unsupported",
    Level.REJECTED,
    needs="system_role",
    help="put the instruction in the top-level `system`, or in a user message",
    evidence=_LOGS,
    link=_SYSTEM_MESSAGES,
    example=lambda bad: body("Hi", _BE_BRIEF, model=pick(bad, "claude-opus-4-7", "claude-opus-4-8")),
)
def system_message_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """A message has the role `system` on a model that does not take it."""
    for turn in () if exchange.params.model.system_role else exchange.conversation.fresh_merged:
        if turn.role == "system" and turn.index > 0:
            yield Violation("role 'system' is not supported on this model", turn.path)


def _gives_instructions(turn: MergedMessage | None) -> bool:
    """A system message that only carries settings may stand anywhere."""
    return turn is not None and turn.role == "system" and bool(turn.blocks)


@rule(
    "system-message-placement",
    Level.REJECTED,
    needs="system_role",
    help="put a `system` message right after a user turn; the opening prompt goes in the top-level `system`",
    evidence="B: the page on mid-conversation system messages; wording C",
    link=_SYSTEM_MESSAGES,
    example=lambda bad: body("Hi", _BE_BRIEF, *pick(bad, [], [assistant("Hello")]), "Go on", model="claude-opus-5"),
)
def system_message_placement(exchange: Exchange) -> Iterator[Violation]:
    """A `system` message must follow a user turn, or an assistant turn that ends in a server result. It must
    be last or come before an assistant turn.
    """
    for before, turn in exchange.conversation.fresh_rounds:
        if before is not None and _gives_instructions(before) and turn.role != "assistant":
            problem = "role 'system' must precede an 'assistant' message or end the array"
            yield Violation(f"{before.wire_path}: {problem}", before.path)
        if not _gives_instructions(turn):
            continue
        if before is None and not exchange.is_partial:
            yield Violation("messages.0: use the top-level 'system' parameter for the initial system prompt", turn.path)
        elif before and before.role != "user" and not (before.blocks and is_server_result(before.blocks[-1].data)):
            problem = "role 'system' must follow a 'user' message or an 'assistant' message ending in a server result"
            yield Violation(f"{turn.wire_path}: {problem}", turn.path)


def prefill(exchange: Exchange) -> MergedMessage | None:
    """The last turn, which is the assistant's, if it is text that the model is to go on from."""
    turn = exchange.conversation.recent_merged[-1]
    resumes = exchange.echoed is not None and exchange.echoed.stop_reason in ("pause_turn", "compaction")
    # A token lets a client send back a turn that stopped early, or one that another model refused to finish.
    fields = exchange.params.data
    resumes |= bool(as_dict(fields.get("resumption")).get("token") or fields.get("fallback_credit_token"))
    # Without knowing what was issued, any turn with server blocks may be a paused one.
    may_resume = any(b.type in (*SERVER_CALL_TYPES, "compaction") or is_server_result(b.data) for b in turn.blocks)
    # Asking for a summary of the history is not asking for more of the turn.
    summarises = fields.get("compaction") is not None
    return turn if turn.of_type("text") and not (resumes or may_resume or summarises or turn.calls) else None


@rule(
    "prefill-unsupported",
    Level.REJECTED,
    needs="assistant_last",
    help="end with a user message; for a fixed format, use `output_config.format`",
    evidence="A: a recorded 400",
    link=f"{DOCS}/api/errors",
    example=lambda bad: body("Hi", assistant("{"), model=pick(bad, "claude-sonnet-5", "claude-haiku-4-5")),
)
def prefill_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """The last message is assistant text, on a model from 4.6 on. A paused turn is exempt."""
    if not exchange.params.model.prefill and (turn := prefill(exchange)):
        yield Violation(
            "This model does not support assistant message prefill. The conversation must end with a user message.",
            turn.path,
        )


@rule(
    "prefill-trailing-whitespace",
    Level.REJECTED,
    needs="assistant_last",
    help="strip the end of the prefill",
    evidence=_LOGS,
    example=lambda bad: body("Hi", assistant(pick(bad, "It is ", "It is")), model="claude-haiku-4-5"),
)
def prefill_trailing_whitespace(exchange: Exchange) -> Iterator[Violation]:
    """A prefill ends in whitespace."""
    if (turn := prefill(exchange)) and text_of([turn.blocks[-1].data])[-1:].isspace():
        yield Violation("messages: final assistant content cannot end with trailing whitespace", turn.blocks[-1].path)


@rule(
    "prefill-with-output-format",
    Level.REJECTED,
    needs="assistant_last",
    help="end with a user message; the output format already fixes how the answer starts",
    evidence="B: the structured outputs page; wording C",
    link=f"{DOCS}/build-with-claude/structured-outputs#feature-compatibility",
    example=lambda bad: body(
        "Hi", *pick(bad, [assistant("{")], []), model="claude-haiku-4-5", **formatted_as(answer={"type": "string"})
    ),
)
def prefill_with_output_format(exchange: Exchange) -> Iterator[Violation]:
    """The last message is assistant text, and the request has an output format. A paused turn is exempt."""
    if output_format(exchange.params)[1] and (turn := prefill(exchange)):
        yield Violation(
            "Your API request included an `assistant` message in the final position, which would pre-fill the "
            "`assistant` response. When using output format, pre-filling the `assistant` response is not supported.",
            turn.path,
        )
