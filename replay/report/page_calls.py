"""Links each tool call on the page with its results."""

from __future__ import annotations

from collections import defaultdict
from itertools import count

from ..protocol.blocks import calling_code_id
from ..protocol.exchange import Exchange
from ..protocol.values import Json, as_text
from .page_blocks import Card, Tag
from .page_steps import Conversation


class Calls:
    def __init__(self) -> None:
        self._pair_numbers = count(1)
        self._calls: dict[str, Card] = {}
        self._calls_of: dict[Conversation, dict[str, Card]] = defaultdict(dict)
        # Each call with no result so far, its conversation, and the exchange whose response made it, if one did.
        self._unanswered: dict[Card, tuple[Conversation, Exchange | None]] = {}

    def add_call(self, card: Card, call: Json, conversation: Conversation, issuer: Exchange | None) -> None:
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

    def add_result(self, result: Card, call_id: str, conversation: Conversation) -> None:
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
