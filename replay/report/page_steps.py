"""The parts of the page that stand for a conversation, a request, a message and a response."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from ..protocol.blocks import calling_code_id, container_id
from ..protocol.exchange import Exchange
from ..protocol.traffic import Answer
from ..protocol.values import Json, as_dict, as_text, compact
from ..words import counted
from .page_blocks import Card, Redactor, Spot, Tag, block_card, tool_card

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
class ShownConversation:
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


class Calls:
    """Links each tool call on the page with its results."""

    def __init__(self) -> None:
        self._pair_numbers = count(1)
        self._calls: dict[str, Card] = {}
        self._calls_of: dict[ShownConversation, dict[str, Card]] = defaultdict(dict)
        # Each call with no result so far, its conversation, and the exchange whose response made it, if one did.
        self._unanswered: dict[Card, tuple[ShownConversation, Exchange | None]] = {}

    def add_call(self, card: Card, call: Json, conversation: ShownConversation, issuer: Exchange | None) -> None:
        call_id = as_text(call.get("id"))
        # A client may send a call back in a changed form, and it is still the same call.
        if issuer is None and (issued := self._calls_of[conversation].get(call_id)):
            card.pair = issued.pair
            return
        card.pair = next(self._pair_numbers)
        self._calls_of[conversation][call_id] = self._calls[call_id] = card
        self._unanswered[card] = conversation, issuer
        if code_id := calling_code_id(call):
            script = self._calls_of[conversation].get(code_id)
            card.tags.append(
                Tag(f"from script {script.pair}", "script", script.anchor) if script else Tag("from a script", "script")
            )

    def add_result(self, result: Card, call_id: str, conversation: ShownConversation) -> None:
        call = self._calls_of[conversation].get(call_id) or self._calls.get(call_id)
        if call is None:
            result.tags.append(Tag("no such call", "" if conversation.latest.is_partial else "bad"))
            return
        self._unanswered.pop(call, None)
        result.name, result.pair = call.name, call.pair
        if call.kind.endswith("scripted"):
            result.kind += " scripted"
            result.tags.append(Tag("goes to the script", "script"))
        result.tags.append(Tag("call ↑", link=call.anchor))
        call.tags.append(
            Tag("error ↓", "bad", result.anchor) if result.failed else Tag("result ↓", "good", result.anchor)
        )

    def mark_unanswered(self) -> None:
        for card, (conversation, issuer) in self._unanswered.items():
            # The call of a broken response needs no result, and that of the last one has had no chance of one.
            is_due = issuer is None or (issuer.is_waiting and conversation.latest is not issuer)
            card.tags.append(Tag("no result", "bad" if is_due and card.label == "call" else ""))


class Setups:
    """Shows the tools, system prompt and parameters of a request, where they differ from the request before."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        # For each tool and system block, the request that shows it in full.
        self._first_steps: dict[tuple[str, str], RequestStep] = {}

    def add(
        self, step: RequestStep, exchange: Exchange, before: Exchange | None, paths: list[tuple[str, ...]]
    ) -> dict[tuple[str, ...], Spot]:
        """Gives the cards by the paths that findings name."""
        spots: dict[tuple[str, ...], Spot] = {}
        data, earlier = exchange.params.data, before.params.data if before else {}
        summary = []
        makers: dict[str, Callable[[object, Redactor], Card]] = {"tools": tool_card, "system": block_card}
        for key, make in makers.items():
            flagged = {index_at(path, 1) or 0 for path in paths if path[0] == key}
            is_changed = data.get(key) != earlier.get(key)
            items = items_of(data.get(key))
            for index, item in enumerate(items if is_changed or flagged else ()):
                if is_changed or index in flagged:
                    card = self._card(step, key, item, make, in_full=index in flagged)
                    spots[key, str(index)] = card
                    step.setup.append(card)
            if key == "system" and len(items) == 1 and (key, "0") in spots:
                spots[key,] = spots[key, "0"]
            if is_changed or (flagged and items):
                name = counted(len(items), "tool") if key == "tools" else "system prompt"
                summary.append(f"{name} (changed)" if before and is_changed else name)
        others, earlier_others = (
            {key: value for key, value in side.items() if key not in (*makers, "container", "stream")}
            for side in (data, earlier)
        )
        if others != earlier_others and not exchange.unreadable:
            step.setup.append(Card("other", "parameters", passages=[self._redactor.json(others)]))
            spots |= {(key,): step.setup[-1] for key in others}
            model = self._redactor.label(exchange.params.model_id) or "parameters"
            summary.insert(0, "parameters (changed)" if before else model)
        step.setup_summary = " · ".join(summary)
        return spots

    def _card(
        self, step: RequestStep, key: str, item: object, make: Callable[[object, Redactor], Card], *, in_full: bool
    ) -> Card:
        first = self._first_steps.setdefault((key, compact(item)), step)
        if first is step or in_full:
            card = make(item, self._redactor)
        else:
            card = Card("other", "tool", self._redactor.label(as_dict(item).get("name", "")))
            card.tags.append(Tag(f"as in request {first.number}", link=first.anchor))
        card.label = "system" if key == "system" else card.label
        return card
