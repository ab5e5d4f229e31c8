"""The context window"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..protocol.blocks import is_server_result, type_of
from ..protocol.cache import total_input
from ..protocol.exchange import Exchange, Recorded
from ..protocol.usage import recorded_usage
from .examples import body, pick
from .finding import Level
from .recordings import recorded_for_model
from .registry import DOCS, Violation, rule

# The share by which an estimate may be too high, from `scripts/measure_tokens.py` on prompts of 1,000 tokens or
# more. For text and client tools the worst case is 11%, and the p90 of held-out sources 14%.
_ERROR_OF_TEXT = 0.15
# With images or server tools the worst case is 27%.
_ERROR_OF_THE_REST = 0.3
_COUNT_IN_REFUSAL = re.compile(r"prompt is too long: (\d{1,12}) tokens")


class _Size(NamedTuple):
    """The tokens of a prompt: those that the API counted, and an estimate of what differs from that request."""

    counted: int
    estimated: float


def _recorded_count(recorded: Recorded) -> int:
    """The size of the recorded prompt, or 0 if the answer does not show it."""
    answer = recorded.answer
    if refusal := _COUNT_IN_REFUSAL.match(recorded.answer.error_message):
        return int(refusal[1])
    usage = recorded_usage(answer)
    # Server tools and compaction go over the prompt several times, and the usage adds those up.
    is_one_pass = not any(is_server_result(block) or type_of(block) == "compaction" for block in answer.content)
    return total_input(usage) if is_one_pass and not usage.get("server_tool_use") else 0


def _size_of(exchange: Exchange) -> _Size:
    params = exchange.params
    for source in (exchange, exchange.echoed):
        recorded = recorded_for_model(source, params.model_id)
        if recorded and recorded.weight is not None and (count := _recorded_count(recorded)):
            return _Size(count, (exchange.weight - recorded.weight) * params.token_scale)
    return _Size(0, exchange.weight * params.token_scale)


def _thinking_tokens(exchange: Exchange) -> float:
    messages = (prefix.message for prefix in exchange.prefix.backwards())
    blocks = (pair for message in messages for pair in zip(message.blocks, message.weights, strict=True))
    return sum(weight for block, weight in blocks if type_of(block) == "thinking") * exchange.params.token_scale


@rule(
    "prompt-too-long",
    Level.REJECTED,
    help="trim the history or shorten large tool results",
    evidence="A: a recorded 400",
    link=f"{DOCS}/build-with-claude/context-windows",
    example=lambda bad: body("word " * pick(bad, 250_000, 250), model="claude-haiku-4-5"),
)
def prompt_too_long(exchange: Exchange) -> Iterator[Violation]:
    """The input exceeds the context window. The count of a recording is used where there is one. An estimate
    must be over by more than its measured error, which is 15%, or 30% with images or server tools; inside that
    margin this is advice. What precedes a compaction does not count.
    """
    window = exchange.params.model.context_window
    counted, estimated = _size_of(exchange)
    if not window or counted + estimated <= window:
        return
    if any(edit.startswith(("compact", "clear_tool_uses")) for edit in exchange.params.context_edits):
        return
    error = _ERROR_OF_THE_REST if exchange.features & {"image", "server_tools"} else _ERROR_OF_TEXT
    # The API may leave earlier thinking out of the prompt.
    sure = estimated - min(_thinking_tokens(exchange), max(estimated, 0))
    least = counted + (sure / (1 + error) if sure >= 0 else sure * (1 + error))
    message = f"prompt is too long: {round(counted + estimated)} tokens > {window} maximum"
    recorded = recorded_for_model(exchange, exchange.params.model_id)
    if recorded and recorded.answer.message and (counted > window or exchange.weight <= (recorded.weight or 0)):
        if counted:
            yield Violation(message, "messages", ["the API took it when it was recorded"], level=Level.ADVICE)
    elif least > window:
        yield Violation(message, "messages", ["the number of tokens is an estimate"] if estimated else [])
    else:
        notes = [f"the number of tokens is an estimate, which may be {error:.0%} too high, so the prompt may fit"]
        yield Violation(message, "messages", notes, level=Level.ADVICE)
