"""Pairing calls and results"""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..protocol.blocks import reports_failure, type_of
from ..protocol.conversation import Block, MergedMessage
from ..protocol.exchange import Exchange
from ..protocol.values import Json
from .examples import Sending, answered, assistant, body, edit, pick, round_trip, tool_result, tool_use, user
from .finding import Level
from .registry import DOCS, HANDLING_CALLS_PAGE, LOGS, REFERENCE_PAGE, STOP_REASONS_PAGE, TOOL_PAGES, Violation, rule

_ID_PATTERN = "^[a-zA-Z0-9_-]+$"
_SERVER_ID_PATTERN = "^srvtoolu_[a-zA-Z0-9_]+$"
_VALID_ID = re.compile(_ID_PATTERN)
_NOT_UNIQUE = {
    "tool_use": "`tool_use` ids must be unique",
    "server_tool_use": "`server_tool_use` ids must be unique per assistant turn",
}
_DISCARDING_STOP_REASONS = ("schema_enforcement_failed", "refusal", "model_context_window_exceeded")


def _answered_rounds(exchange: Exchange) -> Iterator[tuple[MergedMessage, MergedMessage]]:
    return ((before, turn) for before, turn in exchange.conversation.fresh_rounds if before and before.calls)


def _without_results(place: MergedMessage, calls: list[Block]) -> str:
    return (
        f"{place.wire_path}: `tool_use` ids were found without `tool_result` blocks immediately after: "
        f"{', '.join(call.id for call in calls)}. Each `tool_use` block must have a corresponding "
        "`tool_result` block in the next message."
    )


def _two_calls(*replies: Json) -> Json:
    return body("Hi", assistant(tool_use("a"), tool_use("b")), *replies)


def _call_stopped_on(stop_reason: str, *, ran: bool) -> list[Sending]:
    result = {"content": pick(ran, "fine", "It was not run."), "is_error": not ran}
    return round_trip({"name": "lookup"}, result=result, stop_reason=stop_reason)


@rule(
    "tool-use-id-pattern",
    Level.REJECTED,
    unless_accepted=True,
    help="keep the ids that the API issued; in ids from elsewhere, replace other characters by `_`",
    evidence=LOGS,
    link=REFERENCE_PAGE,
    example=lambda bad: answered(tool_result(pick(bad, "a.1", "a_1")), calls=[tool_use(pick(bad, "a.1", "a_1"))]),
)
def tool_use_id_pattern(exchange: Exchange) -> Iterator[Violation]:
    """A call's id is empty, or has a character other than letters, digits, `_` and `-`. Or the id of a
    server call does not start with `srvtoolu_`.
    """
    for call in exchange.conversation.fresh_calls:
        # A recorder may have put a placeholder where the API's id was.
        if not _VALID_ID.fullmatch(call.id) and not exchange.issued.has_issued(call.id):
            yield Violation(f"{call.wire_path}.tool_use.id: String should match pattern '{_ID_PATTERN}'", call.path)
    for call in exchange.conversation.fresh_blocks if "server_tools" in exchange.prefix.features else ():
        is_foreign = call.type == "server_tool_use" and not exchange.issued.has_issued(call.id)
        if is_foreign and not call.id.startswith("srvtoolu_"):
            message = f"{call.wire_path}.server_tool_use.id: String should match pattern '{_SERVER_ID_PATTERN}'"
            yield Violation(message, call.path, help="turn another provider's server calls and their results into text")


@rule(
    "tool-use-id-duplicate",
    Level.REJECTED,
    needs="unpaired",
    help="append each response to the history once",
    evidence="C: bug reports",
    example=lambda bad: answered(tool_result(), calls=[tool_use()] * pick(bad, 2, 1)),
)
def tool_use_id_duplicate(exchange: Exchange) -> Iterator[Violation]:
    """The id of a call, or of a server call, comes twice in one assistant turn."""
    for turn in exchange.conversation.fresh_merged:
        seen = set()
        for call in turn.of_type(*_NOT_UNIQUE) if turn.role == "assistant" else ():
            if call.id in seen:
                yield Violation(f"{call.wire_path}: {_NOT_UNIQUE[call.type]}", call.path, [f"`{call.id}` comes twice"])
            seen.add(call.id)


def _server_call_help(result: Block, exchange: Exchange) -> str | None:
    """The remedy if a result answers a server call. A client may have dropped that, so the id's form counts too."""
    in_history = any(block.id == result.id for block in exchange.conversation.server_blocks)
    if not (in_history or result.id.startswith(("srvtoolu_", "mcptoolu_"))):
        return None
    return (
        "send results only for `tool_use` blocks; keep a `server_tool_use` or `mcp_tool_use` block and its result in "
        "the assistant message, as they came"
    )


def _why_orphaned(result: Block, before: MergedMessage | None, exchange: Exchange) -> str:
    if _server_call_help(result, exchange):
        return "this is the id of a server tool call, which the API answers itself"
    if any(call.id == result.id for turn in exchange.conversation.merged for call in turn.calls):
        return "the call is in the history, but not in the turn just before"
    if before is not None and before.calls:
        return "the turn before has " + ", ".join(f"`{call.id}` ({call.name})" for call in before.calls)
    return "no assistant message with this call comes before it: the response was not appended, or was trimmed away"


@rule(
    "tool-result-orphan",
    Level.REJECTED,
    needs="unpaired",
    when_counting=True,
    help="append the response before its results, copy each id from its call, and trim calls and results together",
    evidence="A: a recorded 400",
    link=HANDLING_CALLS_PAGE,
    example=lambda bad: answered(tool_result(), *pick(bad, [tool_result("toolu_2")], [])),
)
def tool_result_orphan(exchange: Exchange) -> Iterator[Violation]:
    """A result's id is not among the calls of the assistant turn before it."""
    for before, turn in exchange.conversation.fresh_rounds:
        if before is None and exchange.is_partial:
            continue
        ids = {call.id for call in before.calls} if before else set()
        for result in turn.results:
            if result.id not in ids and result.path not in exchange.conversation.late_results:
                yield Violation(
                    f"{result.wire_path}: unexpected `tool_use_id` found in `tool_result` blocks: {result.id}. Each "
                    "`tool_result` block must have a corresponding `tool_use` block in the previous message.",
                    result.path,
                    [_why_orphaned(result, before, exchange)],
                    help=_server_call_help(result, exchange),
                )


@rule(
    "tool-result-duplicate",
    Level.REJECTED,
    needs="unpaired",
    help="send one result for each call; when a tool is retried, replace its result",
    evidence=LOGS,
    example=lambda bad: answered(*[tool_result()] * pick(bad, 2, 1)),
)
def tool_result_duplicate(exchange: Exchange) -> Iterator[Violation]:
    """One call has two results, and the first was not `running`."""
    for turn in exchange.conversation.fresh_merged:
        seen = set()
        for result in turn.results:
            if result.id in seen and result.path not in exchange.conversation.late_results:
                yield Violation(
                    f"{result.wire_path}: each tool_use must have a single result. "
                    f"Found multiple `tool_result` blocks with id: {result.id}",
                    result.path,
                )
            seen.add(result.id)


@rule(
    "tool-result-missing",
    Level.REJECTED,
    needs="unpaired",
    when_counting=True,
    help="send one `tool_result` for every `tool_use` block, with `is_error: true` if it failed or was skipped",
    evidence="B: the tool use pages; logs of live calls",
    link=HANDLING_CALLS_PAGE,
    example=lambda bad: _two_calls(user(*map(tool_result, pick(bad, "a", "ab")))),
)
def tool_result_missing(exchange: Exchange) -> Iterator[Violation]:
    """A call has no result in the next user turn. Usually the loop reads only the first call of a response,
    or an exception or a cancellation skipped the rest.
    """
    rounds = list(_answered_rounds(exchange))
    if exchange.prefix.merged_role == "assistant":
        last = exchange.conversation.recent_merged[-1]
        rounds.append((last, last))
    for calls, reply in rounds:
        result_ids = {result.id for result in reply.results}
        if missing := [call for call in calls.calls if call.id not in result_ids]:
            notes = [f"`{call.id}` ({call.name}) is unanswered" for call in missing]
            yield Violation(_without_results(reply, missing), reply.path, notes)


@rule(
    "tool-result-not-first",
    Level.REJECTED,
    needs="unpaired",
    when_counting=True,
    help="put all the results first, and any text or images after them",
    evidence="B: the page on handling tool calls",
    link=HANDLING_CALLS_PAGE,
    example=lambda bad: answered("Here", tool_result()) if bad else answered(tool_result(), "Here"),
)
def tool_result_not_first(exchange: Exchange) -> Iterator[Violation]:
    """Text or an image comes before or between the results. The API words this as missing results."""
    for calls, reply in _answered_rounds(exchange):
        intruder = next((block for block in reply.blocks if block.type != "tool_result"), None)
        if intruder is None:
            continue
        in_time = {result.id for result in reply.results if result.position < intruder.position}
        late = {result.id for result in reply.results} - in_time
        if displaced := [call for call in calls.calls if call.id in late]:
            note = f"the results are there, but a `{intruder.type}` block comes before them"
            yield Violation(_without_results(reply, displaced), intruder.path, [note])


@rule(
    "tool-results-split",
    Level.HARMFUL,
    needs="unpaired",
    help="collect the results of one response, and append them as one user message",
    evidence="B: the parallel tool use page; the 200 is C",
    link=f"{TOOL_PAGES}/parallel-tool-use",
    example=lambda bad: _two_calls(*(user(*map(tool_result, ids)) for ids in pick(bad, ["a", "b"], ["ab"]))),
)
def tool_results_split(exchange: Exchange) -> Iterator[Violation]:
    """One turn's results are spread over several user messages. The API merges them and answers, but the model
    learns to call tools one at a time, and Bedrock Converse refuses the request.
    """
    for calls, reply in _answered_rounds(exchange):
        results = [r for _, r in reply.answers if r.path not in exchange.conversation.late_results]
        if len(messages := sorted({result.message_index for result in results})) > 1:
            message = f"the results of {len(calls.calls)} calls are split over {len(messages)} user messages"
            yield Violation(message, f"messages.{messages[1]}")


@rule(
    "tool-use-id-reused",
    Level.ADVICE,
    needs="known_call_id",
    help="give each call an id of its own",
    evidence="C: a recording has a 200, while reports blame it for a 400",
    example=lambda bad: body(
        *answered(tool_result("a"), calls=[tool_use("a")])["messages"],
        assistant(tool_use(pick(bad, "a", "b"))),
        user(tool_result(pick(bad, "a", "b"))),
    ),
)
def tool_use_id_reused(exchange: Exchange) -> Iterator[Violation]:
    """The id of a call from an earlier turn comes again."""
    conversation = exchange.conversation
    if not conversation.fresh_calls:
        return
    judged = exchange.prefix.truncated(conversation.fresh_start)
    earlier = {call_id for prefix in judged.tail() for call_id in prefix.message.call_ids}
    for call in conversation.fresh_calls:
        if call.id in earlier:
            yield Violation(f"`{call.id}` is the id of an earlier call too", call.path)
        earlier.add(call.id)


@rule(
    "text-after-tool-use",
    Level.ADVICE,
    help="append `response.content` as it is",
    evidence="C: a 200 on one model, and a misleading prefill 400 with thinking on another",
    example=lambda bad: answered(tool_result(), calls=[tool_use(), "Wait"] if bad else ["Wait", tool_use()]),
)
def text_after_tool_use(exchange: Exchange) -> Iterator[Violation]:
    """The client rebuilt an assistant turn so that text follows its calls."""
    for turn in exchange.conversation.fresh_merged:
        if turn.calls and turn.blocks[-1].type == "text":
            source = exchange.issued.source_of(turn.blocks[-1].prefix, certain=True)
            if source is None or not source.content or type_of(source.content[-1]) != "text":
                yield Violation("text follows the calls of an assistant turn", turn.blocks[-1].path)


@rule(
    "tool-use-input-lost",
    Level.HARMFUL,
    help="when assembling a stream, parse the joined `partial_json` and put it in the block's `input`",
    evidence="D: the API takes any object there, and the model then reads a call that it never made",
    link=f"{DOCS}/build-with-claude/streaming#input-json-delta",
    example=lambda bad: round_trip({"name": "lookup", "input": {"day": 1}}, change=edit(0, input={}) if bad else list),
)
def tool_use_input_lost(exchange: Exchange) -> Iterator[Violation]:
    """A call that was issued with input came back with `{}`. It is only advice for a call of an earlier round, which
    a loop may have cleared to save tokens, and for a response that was cut off.
    """
    source = exchange.echoed
    for call in exchange.conversation.fresh_calls:
        if call.data.get("input") == {} and (exchange.issued.issued_block(call.id, exchange) or {}).get("input"):
            is_new = source and source.is_waiting and not source.followed
            level = None if source and is_new and any(b.get("id") == call.id for b in source.content) else Level.ADVICE
            yield Violation(f"`{call.id}` ({call.name}) came back without its input", f"{call.path}.input", level=level)


def _run_although(cause: str, exchange: Exchange) -> Iterator[Violation]:
    """A violation for each fresh result that shows that a tool ran. An error result is how a loop declines a call."""
    _, reply = exchange.conversation.last_round
    for _, result in reply.answers if reply and reply.start >= exchange.fresh_start else ():
        if not reports_failure(result.data):
            yield Violation(f"`{result.id}` was run, although its response {cause}", result.path)


@rule(
    "truncated-tool-use",
    Level.HARMFUL,
    help="run tools only when `stop_reason` is `tool_use`; otherwise ask again with a higher `max_tokens`",
    evidence="B: the page on stop reasons",
    link=STOP_REASONS_PAGE,
    example=lambda bad: _call_stopped_on("max_tokens", ran=bad),
)
def truncated_tool_use(exchange: Exchange) -> Iterator[Violation]:
    """The client ran a call from a response that stopped on `max_tokens` or broke off. Its input may be
    incomplete.
    """
    source = exchange.echoed
    if source is None or source.answer is None:
        return
    if source.stop_reason == "max_tokens":
        yield from _run_although("stopped on `max_tokens`", exchange)
    elif source.answer.was_interrupted and not source.stop_reason:
        yield from _run_although("broke off", exchange)


@rule(
    "discarded-turn-executed",
    Level.HARMFUL,
    help="run tools only when `stop_reason` is `tool_use`",
    evidence="A: the SDK's tool runner",
    link=STOP_REASONS_PAGE,
    example=lambda bad: _call_stopped_on("refusal", ran=bad),
)
def discarded_turn_executed(exchange: Exchange) -> Iterator[Violation]:
    """The client ran calls from a response that ended in `refusal`, `schema_enforcement_failed` or
    `model_context_window_exceeded`.
    """
    if exchange.echoed is not None and (reason := exchange.echoed.stop_reason) in _DISCARDING_STOP_REASONS:
        yield from _run_although(f"stopped on `{reason}`", exchange)
