"""What the words of a request ask of the model, where its fields do not say: a summary, or an answer with no call."""

from __future__ import annotations

import re

from ..protocol import agent_sdk
from ..protocol.blocks import blocks_of, of_type, text_of
from ..protocol.exchange import Exchange
from ..protocol.values import as_text

_SUMMARY = re.compile(
    r"\bsummari[sz](?:e|er|ing)\b|\b(?:compact|condense|compress|recap) (?:the|this|our)\b"
    r"|\b(?:write|create|give|provide|produce|generate|make|return|(?:reply|respond) with)\b[\w ,-]{0,40}\bsummary\b",
    re.IGNORECASE,
)
_NO_CALL = re.compile(
    r"\b(?:do not|don.t|never|without|no more) (?:(?:call|us|invok)(?:e|ing)? )?(?:any |more |further )*tool"
    r"|\bcall no tool|\btext only\b",
    re.IGNORECASE,
)
_LENGTH_OF_A_PURPOSE = 30


def user_texts(exchange: Exchange) -> list[str]:
    """The texts that the user's side has added since the model last spoke, without a harness's reminders."""
    texts: list[str] = []
    for part in exchange.prefix.backwards():
        if part.message.role == "assistant":
            break
        if part.message.role == "user":
            texts[:0] = [as_text(block.get("text")) for block in of_type(part.message.blocks, "text")]
    return list(filter(None, map(agent_sdk.users_text, texts)))


def system_text(exchange: Exchange) -> str:
    return text_of(blocks_of(exchange.params.data.get("system")))


def _instructions(exchange: Exchange, opening: Exchange) -> str:
    """What a request says that the loop's `opening` request did not, since the user's own task may be to summarise."""
    said = {system_text(opening), *user_texts(opening)}
    # With tools, the system prompt is an agent's, and says nothing of this one request.
    texts = user_texts(exchange) if exchange.params.tools else [system_text(exchange), *user_texts(exchange)]
    return "\n".join(text for text in texts if text not in said)


def asks_for_summary(exchange: Exchange, opening: Exchange) -> bool:
    return bool(_SUMMARY.search(_instructions(exchange, opening)))


def forbids_calls(exchange: Exchange, opening: Exchange) -> bool:
    return bool(_NO_CALL.search(_instructions(exchange, opening)))


def purpose_of(exchange: Exchange) -> tuple[str, str]:
    """What tells one sort of side request from another: how its system prompt and its last text begin."""
    last = "".join(user_texts(exchange)[-1:])
    system = system_text(exchange)[:_LENGTH_OF_A_PURPOSE]
    # With a system prompt of its own, the text is the material and differs each time.
    return system, "" if system and not exchange.params.tools else last[:_LENGTH_OF_A_PURPOSE]
