"""Thinking blocks"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise, takewhile

from ..protocol.blocks import CALL_TYPES, THINKING_TYPES, of_type, signature_of, signatures_of, type_of
from ..protocol.changes import Change, Kind
from ..protocol.conversation import Block, MergedMessage
from ..protocol.differ import history_changes, system_changes, tool_changes
from ..protocol.exchange import Exchange
from ..protocol.history import Prefix
from ..protocol.params import Params
from ..protocol.tools import key_of
from ..protocol.values import Json, as_dict, as_text
from .examples import Sending, assistant, body, edit, pick, round_trip
from .finding import Level
from .registry import DOCS, ERRORS_PAGE, LOGS, THINKING_PAGE, Violation, rule
from .request_facts import all_blocks, found_tools, was_written_by_fallback

_SEND_BACK = "append `response.content` as it is, thinking blocks included"
_CONTROLS = "thinking-binding-controls-2026-08-01"
_THOUGHT = {"type": "thinking"}
_CALL = {"name": "lookup"}


def _fresh_thinking(exchange: Exchange) -> list[Block]:
    return [block for block in exchange.conversation.fresh_blocks if block.type in THINKING_TYPES]


def _signatures_in(history: Prefix) -> list[str]:
    return [signature for prefix in history.tail() for signature in signatures_of(prefix.message.blocks)]


def _was_forged(block: Block, exchange: Exchange) -> bool:
    """Whether a block in the echo of a known response has a signature that was not issued. Others pass."""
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
    """Whether the last turn may be one that the API left unfinished, and now goes on with."""
    resumes = any(map(exchange.params.data.get, ("resumption", "fallback_credit_token", "compaction")))
    return (
        resumes or "server_tools" in exchange.features or (exchange.echoed is not None and exchange.echoed.is_waiting)
    )


def _may_end_in_progress_update(turn: MergedMessage, exchange: Exchange) -> bool:
    """Whether this may be a turn of a newer model that was cut off during tool use, and so ends in a note on that."""
    uses_tools = turn.of_type(*CALL_TYPES) or (turn.previous is not None and turn.previous.results)
    return bool(uses_tools) and exchange.params.model.thinks_by_default is not False


@rule(
    "thinking-block-last",
    Level.REJECTED,
    needs="thinking",
    help="leave out a response that was cut off while it was thinking, and keep the blocks of any other in order",
    evidence="C: bug reports",
    link="https://github.com/tailcallhq/forgecode/pull/3073",
    example=lambda bad: [
        Sending(body("Hi"), reply={"content": [_THOUGHT, "Hello"]}),
        Sending(lambda response: body("Hi", assistant(*response["content"][: pick(bad, 1, None)]), "Go on")),
    ],
)
def thinking_block_last(exchange: Exchange) -> Iterator[Violation]:
    """An assistant turn ends in a `thinking` block. A turn that the API goes on with is exempt. So is one that was cut
    off during tool use on a model that writes progress updates, when a user message follows it.
    """
    turns = exchange.conversation.recent_merged
    for turn in turns:
        ends_in_thinking = turn.role == "assistant" and turn.blocks and turn.blocks[-1].type == "thinking"
        if not ends_in_thinking:
            continue
        if not (_may_be_resumed(exchange) if turn is turns[-1] else _may_end_in_progress_update(turn, exchange)):
            problem = "The final block in an assistant message cannot be `thinking`."
            yield Violation(f"{turn.wire_path}: {problem}", turn.blocks[-1].path)


def _after_last_fallback(content: list[Json]) -> list[Json]:
    """The content from the last `fallback` block on. A client is told to drop the thinking before that."""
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


def _signer(echo: Prefix, exchange: Exchange) -> Exchange | None:
    """The exchange that produced the first thinking block in the last message of `echo`."""
    return next(map(exchange.issued.by_signature.get, signatures_of(echo.message.blocks)), None)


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
    two responses, or gathered in one place although calls stood between them. A finished turn may lose its oldest
    thinking. To leave out its newest is only advice, since one page allows that and another does not.
    """
    assistant, _ = exchange.conversation.last_round
    if exchange.echoed is None or assistant is None:
        return
    blocks = [b for b in assistant.of_type(*THINKING_TYPES) if signature_of(b.data) in exchange.issued.by_signature]
    sent = [signature_of(block.data) for block in blocks]
    # A client may keep consecutive responses as consecutive messages, which the API merges.
    certain = [exchange.issued.source_of(prefix, certain=True) for prefix in assistant.prefixes]
    if not sent or not any(certain):
        return
    # A response that is kept behind a summary no longer follows the history that it answered.
    sources = (source or _signer(prefix, exchange) for source, prefix in zip(certain, assistant.prefixes, strict=True))
    one_by_one = [each for source in dict.fromkeys(sources) if source for each in signatures_of(source.content)]
    if len(sent) > 1 and (moved := _joined_thinking(assistant, exchange.echoed)):
        yield _modified(moved, "a call or a `fallback` block stood between this block and the thinking before it")
        return
    originals = [one_by_one, *_allowed_sequences(exchange.echoed)]
    is_finished = not exchange.echoed.is_waiting
    if any(sent == (original[-len(sent) :] if is_finished else original) for original in originals):
        return
    wrong = next((b for b, s, issued in zip(blocks, sent, one_by_one, strict=False) if s != issued), blocks[-1])
    violation = _modified(wrong, f"{len(one_by_one)} were issued for this turn, and {len(sent)} came back")
    is_unbroken = any(sent == each[start : start + len(sent)] for each in originals for start in range(len(each)))
    yield violation._replace(level=Level.ADVICE) if is_finished and is_unbroken else violation


def _mismatch_behavior(params: Params) -> str:
    return as_text(as_dict(params.thinking.get("block_binding")).get("prefix_mismatch_behavior"))


def _referenced_tools(history: Prefix) -> set[str]:
    """The names of the tools that a search has found, or that a message has added or removed."""
    names = {name for prefix in history.tail() for block in prefix.message.blocks for name in found_tools(block)}
    return names | {key_of(change.target) for change in history.tool_changes()}


def _tools_in_prompt(params: Params, referenced: set[str]) -> list[Json]:
    """The tools as the prefix check has them. It compares the list that an MCP server gave, pinned or not."""
    shown = (tool for tool in params.tools if not tool.get("defer_loading") or key_of(tool) in referenced)
    return [tool | {"tools": None, "defer_loading": tool.get("defer_loading") or None} for tool in shown]


def _checked_source(exchange: Exchange, signature: str) -> Exchange | None:
    """The exchange that produced a thinking block, if this request's model reads the block. The API drops any other."""
    source, model = exchange.issued.by_signature.get(signature), exchange.params.model
    if source is None or was_written_by_fallback(source):
        return None
    return source if source.params.model.name in (model.name, *model.reads_thinking_of) else None


def _changes_before(source: Exchange, block: Block) -> Iterator[Change | None]:
    """How the messages before `block` differ from those it was produced after. `None` is a gap in the thinking."""
    before = block.prefix.truncated(block.prefix.merged_start)
    # A turn that was resumed has no one place at which it began.
    if source.prefix.merged_role == "assistant":
        return
    if block.prefix.truncated(source.prefix.length).digest != source.prefix.digest:
        yield from history_changes(source.prefix.tail(), before.tail(), THINKING_TYPES)
        # To leave out a block that the model never read makes no gap.
        kept, issued_with = (
            [signature for signature in _signatures_in(history) if _checked_source(source, signature)]
            for history in (before, source.prefix)
        )
        # What the API dropped itself was not before the block.
        if kept and kept != issued_with[-len(kept) :] and _mismatch_behavior(source.params) != "drop_block":
            yield None
    if block.index == block.position:
        issued = takewhile(lambda each: signature_of(each) != signature_of(block.data), source.content)
        sides = issued, block.prefix.message.blocks[: block.index]
        then, now = ([each for each in side if type_of(each) not in (*THINKING_TYPES, "fallback")] for side in sides)
        yield from (each._replace(path=f"messages.{block.message_index}.content") for each in system_changes(then, now))


def _open_with_one_summary(first: Exchange, second: Exchange) -> bool:
    openings = [each.prefix.truncated(1).message for each in (first, second) if each.prefix.prompt_start == (0, 0)]
    return len(openings) == 2 and openings[0].digests[:1] == openings[1].digests[:1]


def _prefix_changes(exchange: Exchange, block: Block) -> Iterator[Change | None]:
    """Why a thinking block fails the prefix check. A block that the check does not cover has no changes."""
    source = _checked_source(exchange, signature_of(block.data))
    if source is None or source.is_partial or exchange.is_partial:
        return
    # The API ignores what comes before a summary.
    if (block.message_index, block.index) < exchange.prefix.prompt_start:
        return
    then, now = source.params, exchange.params
    if then is not now and then.tools != now.tools:
        referenced = _referenced_tools(source.prefix) | _referenced_tools(block.prefix)
        changes = tool_changes(_tools_in_prompt(then, referenced), _tools_in_prompt(now, referenced))
        # One page has the check compare the set of tools, and none says that their order counts.
        yield from (each for each in changes if each.kind is not Kind.REORDERED or each.path.count(".") > 1)
    if then is not now:
        yield from system_changes(then.system, now.system)
    # The API accepts its own summary in place of the messages that a block was produced after.
    is_swapped = "compaction" in exchange.prefix.features and not _open_with_one_summary(source, exchange)
    for change in () if is_swapped else _changes_before(source, block):
        # It compares the bytes that it fetched, so a freshly signed URL is no change.
        if change is None or not change.path.endswith(".source.url"):
            yield change


def _fails_prefix_check(exchange: Exchange, block: Block) -> bool:
    return any(True for _ in _prefix_changes(exchange, block))


def input_transformations(exchange: Exchange) -> list[Json]:
    """What the response to an accepted request says of the thinking blocks in it that failed a check."""
    model, found = exchange.params.model, []
    drops = _mismatch_behavior(exchange.params) == "drop_block" or exchange.envelope.is_batch
    for block in all_blocks(exchange, *THINKING_TYPES) if "thinking" in exchange.features else ():
        source = exchange.issued.by_signature.get(signature_of(block.data))
        if model.preserves_thinking and _fails_prefix_check(exchange, block):
            kind = "thinking_dropped" if drops else "thinking_mismatch_allowed"
            found.append({"type": kind, "path": block.path, "reason": "prefix_binding_mismatch"})
        # No model from before preserved thinking can read the blocks of one that has it.
        elif model.name and not model.preserves_thinking and source and source.params.model.preserves_thinking:
            found.append({"type": "thinking_dropped", "path": block.path, "reason": "model_binding_mismatch"})
    return found


def _telling_blocks(exchange: Exchange) -> Iterator[Block]:
    """The thinking blocks that show whether any fails the prefix check. The latest that the model reads is bound to
    all before it, unless the request that produced it had failing blocks dropped.
    """
    for turn in exchange.conversation.backwards():
        for block in reversed(turn.of_type(*THINKING_TYPES)):
            if (source := _checked_source(exchange, signature_of(block.data))) is not None:
                yield block
                if _mismatch_behavior(source.params) != "drop_block":
                    return
            elif signature_of(block.data) not in exchange.issued.by_signature:
                return


def _mismatch_level(exchange: Exchange) -> Level | None:
    """How grave a failed prefix check is for this request, if the check runs at all."""
    model, behavior = exchange.params.model, _mismatch_behavior(exchange.params)
    if behavior == "drop_block" or not (model.preserves_thinking or model.binds_thinking_to_prefix):
        return None
    is_certain = behavior == "error" or (model.binds_thinking_to_prefix and not exchange.envelope.is_batch)
    return Level.REJECTED if is_certain else Level.ADVICE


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
    """`system`, `tools` or an earlier message changed after a thinking block was produced, on a model with preserved
    thinking. The request is refused if the model always does that, or `prefix_mismatch_behavior` is `error`. On the
    other models, where only some accounts get the 400, and in a batch, this is advice. Key order, cache markers, the
    URL of a file and deferred tools that nothing has referred to are no change.
    """
    if (level := _mismatch_level(exchange)) is None:
        return
    for block, change in ((b, change) for b in _telling_blocks(exchange) for change in _prefix_changes(exchange, b)):
        first = next(each for each in all_blocks(exchange, *THINKING_TYPES) if _fails_prefix_check(exchange, each))
        message = (
            f"{first.wire_path}: Invalid `signature` in `thinking` block. The block is bound to a different "
            'conversation. Remove the block, or set `thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
        )
        if exchange.envelope.betas is not None and _CONTROLS not in exchange.envelope.betas:
            message += f" That setting requires the `{_CONTROLS}` value in the `anthropic-beta` header."
        notes = [] if change else ["an earlier thinking block was left out while an older one was kept"]
        if level is Level.ADVICE:
            notes.append("this request may also be answered, with its thinking dropped or out of date")
        yield Violation(message, change.path if change else block.path, notes, change, level)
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


def _has_lost_its_prefix(source: Exchange, echo: Prefix, exchange: Exchange) -> bool:
    """Whether the response's thinking would now fail the prefix check, so that the documentation says to remove it."""
    then, now = source.params, exchange.params
    is_same = echo.extends(source.prefix) and (then.tools_end, then.system_end) == (now.tools_end, now.system_end)
    return now.model.preserves_thinking and not is_same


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
    reasoning is lost, and manual thinking silently turns off. Thinking that would fail the check of preserved
    thinking may be left out.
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
            if signatures_of(_after_last_fallback(source.content)) and not _has_lost_its_prefix(
                source, prefix, exchange
            ):
                message = f"the response to request {source.number} came back without its thinking"
                yield Violation(message, f"messages.{prefix.length - 1}")
                return
