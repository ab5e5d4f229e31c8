"""Content of messages, and prefill"""

from __future__ import annotations

from collections.abc import Iterator

from ..protocol.blocks import THINKING_TYPES, blocks_of, of_type, text_of, type_of
from ..protocol.exchange import Exchange
from ..protocol.history import with_inner_blocks
from ..protocol.models import NEW_VERSION
from ..protocol.tools import TOOL_CHANGE_TYPES
from ..protocol.values import Json
from .examples import IMAGE, answered, assistant, body, formatted_as, pick, sent, text, tool_result, tool_use, user
from .finding import Level
from .registry import DOCS, ERRORS_PAGE, LOGS, REFERENCE_PAGE, Violation, rule
from .request_facts import prefill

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


@rule(
    "prefill-unsupported",
    Level.REJECTED,
    needs="assistant_last",
    help="end with a user message; for a fixed format, use `output_config.format`",
    evidence="A: a recorded 400",
    link=ERRORS_PAGE,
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
    evidence=LOGS,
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
    if exchange.params.output_format and (turn := prefill(exchange)):
        yield Violation(
            "Your API request included an `assistant` message in the final position, which would pre-fill the "
            "`assistant` response. When using output format, pre-filling the `assistant` response is not supported.",
            turn.path,
        )
