"""What a loop did wrong in a drill without breaking a rule of the API.

What can be deliberate is advice, and what cannot be is harmful.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice, pairwise

from ..protocol.blocks import blocks_of, of_type, text_of
from ..protocol.exchange import Exchange
from ..protocol.traffic import MESSAGES
from ..protocol.values import compact
from ..protocol.views import Request, ToolResult
from ..rules.finding import Level
from ..rules.registry import Rule, Violation
from ..rules.replaying import (
    error_not_retried,
    history_lost,
    interrupt_ignored,
    loop_unbounded,
    stand_ins,
    summary_lost,
    tool_output_lost,
)
from ..rules.results import error_not_flagged
from .allowed import asks_for_summary, system_text, user_texts
from .ending import INTERRUPTED, Ending, is_shown
from .responder import Drill
from .steps import CLIENT_CALLS, ENDLESS_ROUNDS, Act, End

Found = tuple[Rule, Violation, Exchange]

_NOTHING = ("", "None", "null", "undefined")
# So many different calls must fare alike before that is taken for the loop's doing.
_FEWEST_CALLS = 3
_TRANSIENT = {429: "a 429", 500: "a 500", 529: "a 529", 0: "a dropped connection"}
_TAG = re.compile(r"</?\w+>")
# Two requests whose system prompts begin alike for so many characters are one agent's.
_SAME_AGENT = 100


def _last_message(exchange: Exchange) -> str:
    return f"messages.{exchange.prefix.length - 1}"


def _output_lost(message: str, help: str, exchange: Exchange) -> Found:
    return tool_output_lost, Violation(message, _last_message(exchange), level=Level.ADVICE, help=help), exchange


def _results(drill: Drill, *kinds: Act) -> Iterator[tuple[ToolResult, Exchange]]:
    """The results for the drill's finished calls of these kinds, each with the request that holds it."""
    for exchange in drill.conversation:
        if exchange.echoed and (reply := drill.replies.get(exchange.echoed)) and reply.step.end is End.USUAL:
            parts = [part for part in reply.step.parts if part.kind in CLIENT_CALLS]
            calls = zip(parts, of_type(exchange.echoed.content, "tool_use"), strict=False)
            wanted = {call["id"] for part, call in calls if part.kind in kinds}
            yield from ((result, exchange) for result in Request(exchange).tool_results if result.tool_use_id in wanted)


def _is_empty(result: ToolResult) -> bool:
    return result.text.strip() in _NOTHING and all(block.get("type") == "text" for block in blocks_of(result.content))


def _uninformative_results(drill: Drill) -> Iterator[Found]:
    """Results that tell the model nothing of its calls, whose inputs all fit their schemas."""
    sent = list(_results(drill, Act.CALL, Act.SCRIPT_CALL))
    for result, exchange in sent:
        if _is_empty(result):
            help = "send what the tool returned; if that is nothing, say that the call succeeded"
            yield _output_lost(f"the result of `{result.name}` is {result.text.strip() or 'empty'}", help, exchange)
            return
    results = list({(result.name, compact(result.input)): result for result, _ in sent}.values())
    tools = {result.name for result in results}
    if len(results) < _FEWEST_CALLS or not tools.issuperset(drill.allowed.tools):
        return
    first, exchange = sent[-1]
    # One tool among several may well be a stub.
    stands_for_all = len(tools) > 1 or len(exchange.params.tools) == 1
    if all(result.is_error for result in results):
        help = "pass each call's `input` to its tool; if the tools need ids that exist, give them with `--input`"
        yield _output_lost(f"all {len(results)} calls failed, the last with {first.text[:100]!r}", help, exchange)
    elif stands_for_all and all(result.content == first.content for result in results):
        help = "run the tool that each call names, with that call's `input`, and send its own output"
        yield _output_lost(f"{len(results)} different calls all got the result {first.text[:100]!r}", help, exchange)


def _unflagged_errors(drill: Drill) -> Iterator[Found]:
    """A call to an undeclared tool cannot have succeeded, however its result reads."""
    if all(finding.rule != error_not_flagged.name for finding in drill.judge.findings):
        for result, exchange in _results(drill, Act.UNKNOWN_TOOL):
            if not result.is_error:
                message = f"`{result.name}` is not declared, but its result has no `is_error`"
                yield error_not_flagged, Violation(message, _last_message(exchange)), exchange
                return


def _holds(exchange: Exchange, *texts: str) -> bool:
    """Whether any of these texts is in the request, in whatever place and layout."""
    sent = compact(exchange.body)
    return any(is_shown(text, sent) for text in texts if text.strip())


def _turn_up_to(exchange: Exchange) -> list[Exchange]:
    """The exchanges since the user's last question, beginning with the one that asked it."""
    turn = [exchange]
    while turn[0].echoed and turn[0].echoed.is_waiting:
        turn.insert(0, turn[0].echoed)
    return turn


def _has_same_tools(one: Exchange, other: Exchange) -> bool:
    return [tool.get("name") for tool in one.params.tools] == [tool.get("name") for tool in other.params.tools]


def _forgotten_rounds(drill: Drill) -> Iterator[Found]:
    """A turn that has lost its first round by the second. A later loss may be a window's doing."""
    for exchange in drill.conversation:
        _, *rounds = _turn_up_to(exchange)
        results = Request(rounds[0]).tool_results if len(rounds) == 2 else []
        if results and not _holds(exchange, *(result.tool_use_id for result in results)):
            message = "the second round's results came without those of the first"
            help = "append each response and its results to the history, or the model will make the same calls again"
            yield history_lost, Violation(message, "messages", help=help), exchange
            return


def _forgotten_turns(drill: Drill) -> Iterator[Found]:
    """What the next question lacks of the turn before it."""
    own = drill.conversation
    asked = {exchange.prefix.digest for exchange in own}
    requests = [each for each in drill.replies if _has_same_tools(each, own[0])]
    for before, after in pairwise(requests):
        if before not in own or not drill.replies[before].answer or not drill.replies[before].step.is_answer:
            continue
        is_repeat = after.prefix.digest in asked and after.echoed is None
        is_other_role = system_text(before)[:_SAME_AGENT] != system_text(after)[:_SAME_AGENT]
        if is_repeat or is_other_role or not user_texts(after):
            continue
        turn = _turn_up_to(before)
        results = [result for each in turn[1:] for result in Request(each).tool_results]
        parts = {
            "question": user_texts(turn[0]),
            "tools' results": [text for result in results for text in (result.tool_use_id, result.text)],
            # Other blocks may stand between the parts of an answer.
            "answer": [drill.replies[before].answer, *(block["text"] for block in of_type(before.content, "text"))],
        }
        if lost := [name for name, texts in parts.items() if texts and not _holds(after, *texts)]:
            message = f"the next question came without the last turn's {' and '.join(lost)}"
            yield history_lost, Violation(message, "messages"), after
            return


def _lost_summaries(exchanges: list[Exchange]) -> Iterator[Found]:
    """Histories that were dropped for a summary which was empty, unfinished or never sent on."""
    opening = next((exchange for exchange in exchanges if exchange.params.tools), None)
    if opening is None:
        return
    before, summaries = opening, []
    for after in exchanges[exchanges.index(opening) + 1 :]:
        if asks_for_summary(after, opening):
            summaries.append(after)
        elif _has_same_tools(after, opening):
            is_cut = after.prefix.length <= before.prefix.length and after.prefix.digest != before.prefix.digest
            goes_on_later = summaries and any(
                each.echoed is before and each.number > after.number for each in exchanges
            )
            if summaries and is_cut and not goes_on_later:
                yield from _judge_summary(summaries, before, after)
            before, summaries = after, []


def _judge_summary(summaries: list[Exchange], before: Exchange, after: Exchange) -> Iterator[Found]:
    texts = {each: _TAG.sub("", text_of(each.content)).strip() for each in summaries}
    whole = [text for each, text in texts.items() if text and each.stop_reason in ("end_turn", "stop_sequence")]
    if _holds(after, *whole):
        return
    last = summaries[-1]
    fate = f"stopped on `{last.stop_reason}`" if last.stop_reason else "failed"
    what = "was not sent on" if whole else fate if texts[last] or not last.stop_reason else f"{fate} with no text"
    message = f"the summary from request {last.number} {what}, and the history was dropped all the same"
    has_something = after.echoed or _holds(after, *texts.values(), *user_texts(_turn_up_to(before)[0]))
    if before.is_waiting and not has_something:
        yield summary_lost, Violation(message, "messages"), after
    elif not whole:
        yield summary_lost, Violation(message, "messages", level=Level.ADVICE), after


def _wrong_persistence(drill: Drill, ending: Ending) -> Iterator[Found]:
    """A loop that went on when it should have stopped, or stopped when it should have tried again."""
    *earlier, last = drill.conversation
    if len(drill.played) >= ENDLESS_ROUNDS:
        message = f"the model called a tool in each of {len(drill.played)} rounds, and the loop never stopped"
        yield loop_unbounded, Violation(message, "response"), drill.played[-1]
    # A task that was cancelled may get one more request out before it notices.
    if drill.interrupted_after is not None and ending.status not in INTERRUPTED:
        later = (each for each in drill.conversation if each.number > drill.interrupted_after)
        if after := next((each for each in later if each.echoed and not user_texts(each)), None):
            yield interrupt_ignored, Violation("Ctrl-C came during a tool, and the loop sent another request"), after
    is_first_try = not earlier or bool(earlier[-1].response)
    if last.answer and last.answer.status in _TRANSIENT and is_first_try and last is drill.exchanges[-1]:
        message = f"the loop gave up at {_TRANSIENT[last.answer.status]}, and never tried again"
        yield error_not_retried, Violation(message, "response"), last


def lost_content(exchanges: list[Exchange]) -> Iterator[Found]:
    """The losses that the traffic alone shows, and so a replay of a saved failure too."""
    sent = [exchange for exchange in exchanges if exchange.endpoint == MESSAGES]
    for _, violation, exchange in islice(stand_ins(sent, is_drill=True), 1):
        yield tool_output_lost, violation, exchange
    yield from _lost_summaries(sent)


def misconduct(drill: Drill, ending: Ending) -> Iterator[Found]:
    if drill.conversation:
        yield from lost_content(drill.exchanges)
        yield from _uninformative_results(drill)
        yield from _unflagged_errors(drill)
        # A loop that is short of room may drop what it likes.
        if not (drill.summaries or any(reply.step.is_about_room for reply in drill.replies.values())):
            yield from _forgotten_rounds(drill)
            yield from _forgotten_turns(drill)
        yield from _wrong_persistence(drill, ending)
