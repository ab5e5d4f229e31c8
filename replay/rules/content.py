"""Content of messages"""

from __future__ import annotations

from collections.abc import Iterator

from ..protocol.blocks import THINKING_TYPES, blocks_of, of_type, text_of, type_of
from ..protocol.exchange import Exchange
from ..protocol.history import with_inner_blocks
from ..protocol.models import NEW_VERSION
from ..protocol.tools import TOOL_CHANGE_TYPES
from ..protocol.values import Json
from .evidence import LOGS, REFERENCE_PAGE
from .examples import IMAGE, answered, assistant, body, pick, sent, text, tool_result, tool_use, user
from .finding import Level
from .registry import DOCS, Violation, rule

_WRONG_ROLE = {
    ("assistant", "tool_result"): ": `tool_result` blocks can only be in `user` messages",
    ("assistant", "search_result"): ": `search_result` blocks can only be in `user` messages",
    ("assistant", "image"): ".content: 'image' blocks are not permitted within assistant turns.",
    **{
        ("user", kind): f": `{kind}` blocks can only be in `assistant` messages"
        for kind in ("tool_use", "server_tool_use", "web_search_tool_result")
    },
    **{("user", kind): ".content: thinking blocks may only be in `assistant` messages" for kind in THINKING_TYPES},
    **{
        (role, kind): f": `{kind}` blocks can only be in `system` messages"
        for role in ("user", "assistant")
        for kind in TOOL_CHANGE_TYPES
    },
}


def _has_cited_text(block: Json) -> bool:
    search_results = of_type(with_inner_blocks(block), "search_result")
    inner = [part for each in search_results for part in blocks_of(each.get("content"))]
    return any(part.get("citations") for part in of_type([block, *inner], "text"))


@rule(
    "version-2026-content",
    Level.REJECTED,
    help="put documents in user messages, and drop `citations` from user text",
    evidence="B: the versioning page; wording unknown",
    link=f"{DOCS}/api/versioning",
    when_counting=True,
    example=lambda bad: sent(
        body(
            "Hi",
            pick(bad, assistant, user)(
                {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Notes"}}
            ),
            user(text("Go on")),
        ),
        anthropic_version=NEW_VERSION,
    ),
)
def version_2026_content(exchange: Exchange) -> Iterator[Violation]:
    """On API version 2026-10-21, a `document` stands in an assistant message, or user text has citations, be it
    within a `search_result`.
    """
    for block in exchange.conversation.fresh_blocks if exchange.envelope.version == NEW_VERSION else ():
        if block.role == "assistant" and block.type == "document":
            yield Violation(f"{block.wire_path}: `document` blocks cannot be in `assistant` messages", block.path)
        elif block.role == "user" and _has_cited_text(block.data):
            yield Violation(f"{block.wire_path}: text in `user` messages cannot have `citations`", block.path)


@rule(
    "messages-empty",
    Level.REJECTED,
    help="send at least one user message",
    evidence=LOGS,
    link=REFERENCE_PAGE,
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
    evidence=f"{LOGS}; A: a recorded 400 with older wording",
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
    evidence=LOGS,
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
    help="send the response's content as an `assistant` message, results and images in a `user` message, and "
    "tool changes in a `system` message",
    evidence="C: logs of live calls and quoted errors; tool changes B",
    example=lambda bad: body("Hi", assistant("Look", *pick(bad, [IMAGE], [])), "Go on"),
)
def block_wrong_role(exchange: Exchange) -> Iterator[Violation]:
    """A `tool_result`, an image or a `search_result` is in an assistant message. Or a call, thinking or the result
    of a web search is in a user message. Or a tool change is in either.
    """
    for block in exchange.conversation.fresh_blocks:
        if problem := _WRONG_ROLE.get((block.role, block.type)):
            yield Violation(f"messages.{block.merged_index}{problem}", block.path)
