"""Thinking blocks"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, pairwise

from ..protocol.blocks import CALL_TYPES, THINKING_TYPES, of_type, signature_of, signatures_of, type_of
from ..protocol.compare import Difference, content_differences, history_differences, tool_differences
from ..protocol.conversation import Block, MergedMessage
from ..protocol.exchange import Exchange
from ..protocol.history import Prefix
from ..protocol.values import Json
from .evidence import ERRORS_PAGE, LOGS, THINKING_PAGE
from .examples import Step, assistant, body, edit, pick, round_trip
from .finding import Level
from .registry import DOCS, Violation, rule

_SEND_BACK = "append `response.content` as it is, thinking blocks included"
_THOUGHT = {"type": "thinking"}
_CALL = {"name": "lookup"}


def _fresh_thinking(exchange: Exchange) -> list[Block]:
    return [block for block in exchange.conversation.fresh_blocks if block.type in THINKING_TYPES]


def _signatures_in(history: Prefix) -> list[str]:
    return [signature for prefix in history.tail() for signature in signatures_of(prefix.message.blocks)]


def _was_forged(block: Block, exchange: Exchange) -> bool:
    """A signature from elsewhere passes. One in the echo of a known response has to be that response's."""
    if signature_of(block.data) in exchange.issued.by_signature:
        return False
    source = exchange.issued.source_of(block.prefix, certain=True)
    return source is not None and signature_of(block.data) not in _signatures_in(source.prefix)


@rule(
    "thinking-signature-invalid",
    Level.REJECTED,
    needs="thinking",
    help="keep each thinking block's `signature` as it came; a stream sends it in a `signature_delta` event, "
    "which code that collects only `thinking_delta` loses",
    evidence=LOGS,
    link=THINKING_PAGE,
    example=lambda bad: round_trip(_THOUGHT, _CALL, change=edit(0, **pick(bad, {"signature": ""}, {}))),
)
def thinking_signature_invalid(exchange: Exchange) -> Iterator[Violation]:
    """A thinking block's `signature`, or a redacted block's `data`, is empty or is not the one issued."""
    for block in _fresh_thinking(exchange):
        key = "signature" if block.type == "thinking" else "data"
        if not signature_of(block.data):
            cause = f"`{key}` is empty: it was lost while the response was assembled, stored or converted"
        elif _was_forged(block, exchange):
            cause = f"`{key}` is not the one that came with this response: it was cut short, changed or made up"
        else:
            continue
        yield Violation(f"{block.wire_path}: Invalid `{key}` in `{block.type}` block", f"{block.path}.{key}", [cause])


def _may_be_resumed(exchange: Exchange) -> bool:
    """The last turn may be one that the API left unfinished, and now goes on with."""
    resumes = any(map(exchange.params.data.get, ("resumption", "fallback_credit_token", "compaction")))
    return (
        resumes or "server_tools" in exchange.features or (exchange.echoed is not None and exchange.echoed.is_waiting)
    )


@rule(
    "thinking-block-last",
    Level.REJECTED,
    needs="thinking",
    help="leave out a response that was cut off while it was thinking, and keep the blocks of any other in order",
    evidence="C: bug reports",
    link="https://github.com/tailcallhq/forgecode/pull/3073",
    example=lambda bad: [
        Step(body("Hi"), reply={"content": [_THOUGHT, "Hello"]}),
        Step(lambda response: body("Hi", assistant(*response["content"][: pick(bad, 1, None)]), "Go on")),
    ],
)
def thinking_block_last(exchange: Exchange) -> Iterator[Violation]:
    """An assistant turn ends in a `thinking` block. A turn that the API goes on with is exempt."""
    turns = exchange.conversation.recent_merged
    for turn in turns:
        ends_in_thinking = turn.role == "assistant" and turn.blocks and turn.blocks[-1].type == "thinking"
        if ends_in_thinking and not (turn is turns[-1] and _may_be_resumed(exchange)):
            problem = "The final block in an assistant message cannot be `thinking`."
            yield Violation(f"{turn.wire_path}: {problem}", turn.blocks[-1].path)


def _after_last_fallback(content: list[Json]) -> list[Json]:
    """The thinking before a `fallback` block is that of a model that declined, and a client is told to drop it."""
    starts = [index for index, block in enumerate(content) if type_of(block) == "fallback"]
    return content[max(starts, default=0) :]


def _allowed_sequences(source: Exchange) -> Iterator[list[str]]:
    """The signatures of a response, alone and after those of the responses that it resumed."""
    yield signatures_of(_after_last_fallback(source.content))
    sequence = signatures_of(source.content)
    yield sequence
    while source.echoed is not None and source.prefix.message.role == "assistant":
        source = source.echoed
        sequence = signatures_of(source.content) + sequence
        yield sequence


def _joined_thinking(turn: MergedMessage, source: Exchange) -> Block | None:
    """A thinking block that now follows another directly, though a `fallback` block, or a call that is still in the
    turn, was issued between the two.
    """
    calls = {block.id for block in turn.of_type(*CALL_TYPES)}
    dividers_before, count = {}, 0
    for block in source.content:
        count += block.get("id") in calls or type_of(block) == "fallback"
        if type_of(block) in THINKING_TYPES:
            dividers_before[signature_of(block)] = count
    for first, second in pairwise(turn.blocks):
        counts = [dividers_before.get(signature_of(block.data)) for block in (first, second)]
        if None not in counts and counts[0] != counts[1]:
            return second
    return None


def _modified(block: Block, note: str) -> Violation:
    return Violation(
        f"{block.wire_path}: `thinking` or `redacted_thinking` blocks in the latest assistant message cannot be "
        "modified. These blocks must remain as they were in the original response.",
        block.path,
        [note],
    )


@rule(
    "thinking-modified",
    Level.REJECTED,
    needs="thinking",
    help=_SEND_BACK,
    evidence="B: the errors page; that they may not be gathered is C",
    link=ERRORS_PAGE,
    example=lambda bad: round_trip(_THOUGHT, _CALL, change=lambda content: content[:bad] + content),
)
def thinking_modified(exchange: Exchange) -> Iterator[Violation]:
    """The thinking blocks of the latest assistant turn are reordered, repeated, partly dropped, mixed from
    two responses, or gathered in one place although calls stood between them.
    """
    assistant, _ = exchange.conversation.last_round
    if exchange.echoed is None or assistant is None:
        return
    blocks = [b for b in assistant.of_type(*THINKING_TYPES) if signature_of(b.data) in exchange.issued.by_signature]
    sent = [signature_of(block.data) for block in blocks]
    # A client may keep consecutive responses as consecutive messages, which the API merges.
    sources = dict.fromkeys(exchange.issued.source_of(prefix, certain=True) for prefix in assistant.prefixes)
    one_by_one = [signature for source in sources if source for signature in signatures_of(source.content)]
    if not sent or not any(sources):
        return
    if len(sent) > 1 and (moved := _joined_thinking(assistant, exchange.echoed)):
        yield _modified(moved, "a call or a `fallback` block stood between this block and the thinking before it")
        return
    for allowed in chain([one_by_one], _allowed_sequences(exchange.echoed)):
        # A finished turn may lose its thinking, oldest first.
        if sent == allowed or (not exchange.echoed.is_waiting and sent == allowed[-len(sent) :]):
            return
    wrong = next((b for b, s, issued in zip(blocks, sent, one_by_one, strict=False) if s != issued), blocks[-1])
    yield _modified(wrong, f"{len(one_by_one)} were issued for this turn, and {len(sent)} came back")


def _prefix_change(exchange: Exchange, source: Exchange, block: Block) -> Iterator[Difference | None]:
    """`None` stands for a gap among the earlier thinking blocks."""
    then, now = source.params, exchange.params
    before = exchange.prefix.truncated(source.prefix.length)
    if then.tools_end[0] != now.tools_end[0]:
        yield from tool_differences(then.tools, now.tools)
    yield from content_differences(then.system, now.system, "system")
    if before.digest == source.prefix.digest or source.prefix.message.role == "assistant":
        return
    before = block.prefix.truncated(block.prefix.merged_start)
    yield from history_differences(source.prefix.tail(), before.tail(), THINKING_TYPES)
    kept, issued_with = _signatures_in(before), _signatures_in(source.prefix)
    if kept and kept != issued_with[-len(kept) :]:
        yield None


@rule(
    "thinking-prefix-changed",
    Level.REJECTED,
    needs="thinking",
    help="only append to the history, or drop the thinking blocks that follow what you change",
    evidence="B: the page on prefix checks of preserved thinking",
    link=f"{DOCS}/build-with-claude/preserved-thinking/prefix-checks",
    example=lambda bad: round_trip(
        _THOUGHT, _CALL, first={"model": "claude-sonnet-5-6"}, second=pick(bad, {"system": "Be brief."}, {})
    ),
)
def thinking_prefix_changed(exchange: Exchange) -> Iterator[Violation]:
    """`system`, `tools` or an earlier message changed after a thinking block was produced, on a model that
    always binds thinking to its conversation.
    """
    params = exchange.params
    if not params.model.binds_thinking_to_prefix:
        return
    # With these the API itself edits the history, or drops a block that no longer fits.
    if params.thinking.get("block_binding") or "compaction" in exchange.prefix.features:
        return
    # The latest block is bound to everything before it.
    blocks = (b for turn in exchange.conversation.backwards() for b in reversed(turn.of_type(*THINKING_TYPES)))
    block = next(blocks, None)
    source = exchange.issued.by_signature.get(signature_of(block.data)) if block else None
    if block is None or source is None or source.params.model_id != params.model_id or source.is_partial:
        return
    for change in _prefix_change(exchange, source, block):
        problem = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
        notes = [] if change else ["an earlier thinking block was left out while an older one was kept"]
        yield Violation(f"{block.wire_path}: {problem}", change.path if change else block.path, notes, change)
        return


@rule(
    "thinking-text-edited",
    Level.ADVICE,
    needs="thinking",
    help=_SEND_BACK,
    evidence="A against C: the SDK and the documentation say 400, and logs of live calls show 200",
    link=THINKING_PAGE,
    example=lambda bad: round_trip(
        _THOUGHT | {"thinking": "Look it up."},
        _CALL,
        first={"thinking": {"type": "adaptive", "display": "summarized"}},
        change=edit(0, **pick(bad, {"thinking": "Guess."}, {})),
    ),
)
def thinking_text_edited(exchange: Exchange) -> Iterator[Violation]:
    """A thinking block's text was changed and its signature kept."""
    for block in _fresh_thinking(exchange):
        source = exchange.issued.by_signature.get(signature_of(block.data))
        issued = [b.get("thinking") for b in of_type(source.content, "thinking")] if source else []
        # Text may be put into a block that was issued empty.
        if block.type == "thinking" and issued and all(issued) and block.data["thinking"] not in issued:
            yield Violation("the text of a thinking block differs from what was issued", block.path)


@rule(
    "thinking-dropped",
    Level.HARMFUL,
    help=_SEND_BACK,
    evidence="B: the thinking page; the 200 is A",
    link=THINKING_PAGE,
    example=lambda bad: round_trip(_THOUGHT, _CALL, change=lambda content: content[bad:]),
)
def thinking_dropped(exchange: Exchange) -> Iterator[Violation]:
    """A response of the tool turn in progress came back without its thinking. The API answers, but the
    reasoning is lost, and manual thinking silently turns off.
    """
    if not exchange.issued.by_signature or exchange.echoed is None or not exchange.echoed.is_waiting:
        return
    for turn in reversed(exchange.conversation.fresh_merged):
        if turn.of_type(*THINKING_TYPES) or (turn.role == "user" and not turn.results):
            return
        for prefix in turn.prefixes if turn.role == "assistant" else ():
            source = exchange.issued.source_of(prefix, certain=True)
            # Thinking is of no use to another model.
            if source is None or source.params.model_id != exchange.params.model_id:
                continue
            if signatures_of(_after_last_fallback(source.content)):
                message = f"the response to request {source.number} came back without its thinking"
                yield Violation(message, f"messages.{prefix.length - 1}")
                return
