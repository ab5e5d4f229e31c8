"""The parts of the page that stand for a conversation, a request, a message and a response."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..protocol.blocks import container_id
from ..protocol.exchange import Exchange
from ..protocol.traffic import Answer
from ..protocol.values import as_dict, as_text
from .page_blocks import Card, Spot, Tag
from .page_text import Redactor

STOP_TONES = {"end_turn": "good", "tool_use": "", "stop_sequence": "", "pause_turn": "warn", "compaction": "warn"}


@dataclass(eq=False)
class Entry(Spot):
    """A message, a response, or with no `role` a remark between them."""

    role: str = ""
    path: str = ""
    cards: list[Card] = field(default_factory=list)
    is_error: bool = False


@dataclass(eq=False)
class RequestStep(Spot):
    """One request, with only what is new in it."""

    number: int
    anchor: str
    is_rejected: bool = False
    # The tools, system prompt and parameters, where they differ from the request before.
    setup: list[Card] = field(default_factory=list)
    setup_summary: str = ""
    entries: list[Entry] = field(default_factory=list)


@dataclass(eq=False)
class Conversation:
    title: str
    latest: Exchange
    steps: list[RequestStep] = field(default_factory=list)


def items_of(value: object) -> list[Any]:
    """The blocks of `content` or `system` as they were sent, malformed ones too."""
    if isinstance(value, str):
        return [{"type": "text", "text": value}]
    return value if isinstance(value, list) else [] if value is None else [value]


def index_at(steps: Sequence[str], position: int) -> int | None:
    step = "".join(steps[position : position + 1])
    return int(step) if step.isdecimal() else None


def response_entry(answer: Answer, cards: list[Card], said: set[str], redactor: Redactor) -> Entry:
    """`said` has the messages of the request's findings, one of which an error often repeats."""
    label = redactor.label
    entry = Entry("assistant" if answer.message else "API", "response", is_error=answer.status != 200)
    if answer.message:
        entry.cards = cards
        if reason := answer.stop_reason:
            entry.tags.append(Tag(label(f"stop: {reason}"), STOP_TONES.get(reason, "bad")))
        if container := container_id(answer.message.get("container")):
            entry.tags.append(Tag(label(container), "script"))
    elif answer.status == 0:
        entry.tags.append(Tag("connection closed with no response", "bad"))
    elif error := as_dict(as_dict(answer.body).get("error")):
        text = as_text(error.get("message"))
        entry.tags.append(Tag(label(f"{answer.status} {as_text(error.get('type'))}"), "bad"))
        if redactor.text(text) not in said:
            passage = redactor.passage(text) if text else redactor.json(error)
            entry.cards.append(Card("text", passages=[passage]))
    else:
        entry.tags.append(Tag(f"status {answer.status}", "bad" if entry.is_error else ""))
        entry.cards.append(Card("text", passages=[redactor.json(answer.body)]))
    if answer.was_interrupted:
        cause = as_text(as_dict(as_dict(answer.stream["end"]).get("error")).get("type"))
        entry.tags.append(Tag(label(f"stream broke off: {cause}") if cause else "stream cut short", "bad"))
    return entry
