"""Server tools and `pause_turn`"""

from __future__ import annotations

from collections.abc import Iterator

from ..protocol.blocks import calling_code_id, is_server_result
from ..protocol.exchange import Exchange
from ..protocol.values import Json, as_dict, as_list
from ..words import counted
from .examples import SEARCH, assistant, body, edit, pick, round_trip, tool
from .finding import Level
from .registry import LOGS, SERVER_TOOLS_PAGE, STOP_REASONS_PAGE, TOOL_PAGES, Phase, Violation, rule
from .request_facts import earlier_in_conversation

_EVIDENCE = "B: the server tools page"
_SEARCHING = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}}
_NOTHING_FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}


def _pages(encrypted_content: str) -> list[Json]:
    page = {"type": "web_search_result", "url": "https://example.com/", "title": "Tides"}
    return [page | {"encrypted_content": encrypted_content}]


@rule(
    "server-result-orphan",
    Level.REJECTED,
    needs="server_tools",
    help="keep a `server_tool_use` and its result together; after a pause, append the response and replace nothing",
    evidence="C: quoted errors",
    link=SERVER_TOOLS_PAGE,
    example=lambda bad: body(
        "Hi", assistant(*pick(bad, [], [_SEARCHING]), _NOTHING_FOUND, "Nothing."), "More", tools=[SEARCH]
    ),
)
def server_result_orphan(exchange: Exchange) -> Iterator[Violation]:
    """The result of a server tool has no `server_tool_use` before it."""
    called = set()
    for block in () if exchange.is_partial else exchange.conversation.server_blocks:
        if not is_server_result(block.data):
            called.add(block.id)
        elif block.id not in called:
            call_type = "mcp_tool_use" if block.type == "mcp_tool_result" else "server_tool_use"
            yield Violation(
                f"{block.wire_path}: unexpected `tool_use_id` found in `{block.type}` blocks: {block.id}. "
                f"Each `{block.type}` block must have a corresponding `{call_type}` block before it.",
                block.path,
            )


@rule(
    "server-tool-unresolved",
    Level.REJECTED,
    needs="server_tools",
    help="after `pause_turn`, send the assistant turn back with no user message; in a mixed turn, send results alone",
    evidence=_EVIDENCE,
    link=SERVER_TOOLS_PAGE,
    example=lambda bad: body("Hi", assistant(_SEARCHING), *pick(bad, ["Continue"], []), tools=[SEARCH]),
)
def server_tool_unresolved(exchange: Exchange) -> Iterator[Violation]:
    """User content other than results follows a server call that has no result yet: a "continue" after a
    pause, or text after the results of a turn that also called a server tool.
    """
    for call in exchange.conversation.open_server_calls:
        later = (turn for turn in exchange.conversation.merged[call.merged_index :] if turn.role == "user")
        if intruder := next((b for turn in later for b in turn.blocks if b.type != "tool_result"), None):
            name = "mcp" if call.type == "mcp_tool_use" else call.name
            result = "tool_search" if name.startswith("tool_search") else name
            subject = "`mcp_tool_use`" if call.type == "mcp_tool_use" else f"`{name}` tool use"
            yield Violation(
                f"messages.{call.merged_index}: {subject} with id `{call.id}` was found without a "
                f"corresponding `{result}_tool_result` block",
                intruder.path,
                [f"the call at {call.path} is still open, and this `{intruder.type}` block ends its turn"],
            )


def _provides(exchange: Exchange, name: str) -> bool:
    tools = exchange.tools
    # The code execution tool brings `bash_code_execution` and `text_editor_code_execution` with it.
    return tools.named(name) is not None or (name.endswith("code_execution") and tools.can_run_code)


@rule(
    "server-tool-undeclared",
    Level.REJECTED,
    needs="server_tools",
    help="send the same `tools` until the turn has ended",
    evidence=_EVIDENCE,
    link=SERVER_TOOLS_PAGE,
    example=lambda bad: body("Hi", assistant(_SEARCHING), tools=pick(bad, [], [SEARCH])),
)
def server_tool_undeclared(exchange: Exchange) -> Iterator[Violation]:
    """A server call is still open, and its tool has left `tools`."""
    for call in () if exchange.is_partial else exchange.conversation.open_server_calls:
        if call.type != "server_tool_use" or call.name == "code_execution" or calling_code_id(call.data):
            continue
        # A cassette can call a tool that this client never declared. That is not the client's doing.
        was_declared = exchange.echoed is None or _provides(exchange.echoed, call.name)
        if was_declared and not _provides(exchange, call.name):
            message = f"{call.wire_path}: `{call.id}` is still open, but no `{call.name}` tool was provided"
            yield Violation(message, "tools")


def _encrypted(result: Json) -> list[object]:
    return [as_dict(item).get("encrypted_content") for item in as_list(result.get("content"))]


@rule(
    "server-result-modified",
    Level.REJECTED,
    needs="server_tools",
    help="send search results back unchanged; to save tokens, drop a call and its result together",
    evidence=LOGS,
    link=f"{TOOL_PAGES}/web-search-tool",
    example=lambda bad: round_trip(
        _SEARCHING,
        _NOTHING_FOUND | {"content": _pages("abc")},
        {"name": "lookup"},
        change=edit(1, content=_pages(pick(bad, "ab", "abc"))),
        first={"tools": [SEARCH, tool()]},
    ),
)
def server_result_modified(exchange: Exchange) -> Iterator[Violation]:
    """The `encrypted_content` of a search result differs from what was issued."""
    for block in exchange.conversation.fresh_blocks:
        original = exchange.issued.original_of(block.data, exchange) if is_server_result(block.data) else None
        if original is not None and any(value not in _encrypted(original) for value in _encrypted(block.data)):
            yield Violation(f"{block.wire_path}: Invalid `encrypted_content` in `search_result` block", block.path)


@rule(
    "pause-turn-abandoned",
    Level.HARMFUL,
    Phase.END,
    help="on `pause_turn`, append the response's content as an assistant message and send the request again",
    evidence="B: the page on stop reasons",
    link=STOP_REASONS_PAGE,
    example=lambda bad: round_trip(_SEARCHING, first={"tools": [SEARCH]}, stop_reason="pause_turn")[: pick(bad, 1, 2)],
)
def pause_turn_abandoned(exchange: Exchange) -> Iterator[Violation]:
    """A response stopped on `pause_turn`, and no request sent it back. The API raises no error, but the answer
    is unfinished or the work is done again. It is only advice if the loop resumed an earlier pause of the
    conversation, since a loop may cap its resumptions. A client that hung up on the response is exempt.
    """
    if exchange.stop_reason != "pause_turn" or exchange.followed or (exchange.answer and exchange.answer.was_cancelled):
        return
    violation = Violation("the response stopped on `pause_turn`, and no request sent it back", "response.stop_reason")
    if resumed := sum(each.stop_reason == "pause_turn" for each in earlier_in_conversation(exchange)):
        note = f"the loop gave up after {counted(resumed, 'resumption')}"
        remedy = "if this is the loop's cap, let its caller know that the answer is unfinished"
        violation = violation._replace(notes=[note], level=Level.ADVICE, help=remedy)
    yield violation
