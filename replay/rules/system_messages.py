"""System messages"""

from __future__ import annotations

from collections.abc import Iterator

from ..protocol.blocks import is_server_result, of_type, type_of
from ..protocol.conversation import MergedMessage
from ..protocol.exchange import Exchange
from ..protocol.values import as_dict, without_nulls
from .evidence import LOGS, SYSTEM_MESSAGES_PAGE
from .examples import MARK, Step, assistant, body, pick, sent, text
from .finding import Level
from .registry import Violation, rule

_BE_BRIEF = {"role": "system", "content": "Be brief."}


def _with_reminder(**fields: object) -> Step:
    reminder = {"role": "system", "content": [text("Be brief.", **fields)], "clear_at": "next_user_message"}
    return sent(body("Hi", reminder, model="claude-opus-5"), "mid-conversation-system-clear-at-2026-08-21")


@rule(
    "system-message-invalid",
    Level.REJECTED,
    needs="system_role",
    help="give the message text, and move settings, tool changes and markers to a message without `clear_at`",
    evidence="B: the page on system messages; A: the SDK's type; C: logs of live calls",
    link=SYSTEM_MESSAGES_PAGE,
    example=lambda bad: _with_reminder(**pick(bad, MARK, {})),
)
def system_message_invalid(exchange: Exchange) -> Iterator[Violation]:
    """A `system` message has neither content nor settings, has a block of blank text, or sets the effort on a model
    that cannot change it. Or it lasts for one turn (`clear_at`), and holds anything but text without a cache marker.
    """
    scope = "(clear_at: 'next_user_message')"
    for prefix in exchange.conversation.fresh_messages:
        message, path = prefix.message, f"messages.{prefix.length - 1}"
        if message.role != "system":
            continue
        settings = without_nulls(as_dict(message.data.get("output_config")))
        if not (message.blocks or settings):
            yield Violation(f"{path}: system content must contain at least one block", path)
        if any(block["text"].isspace() for block in of_type(message.blocks, "text")):
            problem = "system text blocks must contain non-whitespace text"
            yield Violation(f"{path}: {problem}", path, help="leave out text blocks that have no text")
        if "effort" in settings and not exchange.params.model.effort_per_message:
            yield Violation(
                "output_config.effort requires a model that supports per-turn effort; this model does not",
                f"{path}.output_config.effort",
                help="set the effort in the top-level `output_config`",
            )
        if message.data.get("clear_at") != "next_user_message":
            continue
        if settings:
            yield Violation(f"{path}: output_config is not permitted on a turn-scoped system message {scope}", path)
        for index, block in enumerate(message.blocks):
            place = f"{path}.content.{index}"
            if type_of(block) != "text":
                yield Violation(f"{path}: a turn-scoped system message supports text blocks only {scope}", place)
            elif block.get("cache_control"):
                yield Violation(
                    f"{place}: cache_control is not permitted on a turn-scoped system message {scope}", place
                )


@rule(
    "system-message-unsupported",
    Level.REJECTED,
    needs="system_role",
    help="put the instruction in the top-level `system`, or in a user message",
    evidence=LOGS,
    link=SYSTEM_MESSAGES_PAGE,
    example=lambda bad: body("Hi", _BE_BRIEF, model=pick(bad, "claude-opus-4-7", "claude-opus-4-8")),
)
def system_message_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """A message has the role `system` on a model that does not take it."""
    for prefix in () if exchange.params.model.system_role else exchange.conversation.fresh_messages:
        if prefix.message.role == "system" and prefix.length > 1:
            yield Violation("role 'system' is not supported on this model", f"messages.{prefix.length - 1}")


def _gives_instructions(turn: MergedMessage | None) -> bool:
    """A system message that only carries settings may stand anywhere."""
    return turn is not None and turn.role == "system" and bool(turn.blocks)


@rule(
    "system-message-placement",
    Level.REJECTED,
    needs="system_role",
    help="put a `system` message right after a user turn; the opening prompt goes in the top-level `system`",
    evidence="B: the page on mid-conversation system messages; wording C",
    link=SYSTEM_MESSAGES_PAGE,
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
