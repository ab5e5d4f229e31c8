"""Exchanges as conversations in which each message appears once, however often the client sent it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import count
from typing import Any

from ..protocol.blocks import CALL_TYPES, is_server_result, text_of, type_of
from ..protocol.exchange import Exchange
from ..protocol.history import Message, Prefix, block_digest
from ..protocol.traffic import MESSAGES, Answer
from ..protocol.values import Json, as_dict, as_text
from ..rules.finding import Finding, Level
from ..words import counted
from .page_blocks import Card, Redactor, Spot, Tag, block_card
from .page_steps import (
    STOP_TONES,
    Calls,
    Entry,
    RequestStep,
    Setups,
    ShownConversation,
    index_at,
    items_of,
    response_entry,
)

_UNREADABLE = {
    "absent": "The recording does not hold this request.",
    "size": "The body is too large to read.",
    "depth": "The body nests too deeply to read.",
}


def _key(prefix: Prefix) -> tuple[int, int]:
    """Equal for histories that differ only in cache markers, which loops move with every request."""
    return prefix.digest, prefix.length


def _in_key_order(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _in_key_order(value[key]) for key in sorted(value) if value[key] is not None}
    return list(map(_in_key_order, value)) if isinstance(value, list) else value


def _block_key(block: Json) -> int:
    """An SDK rebuilds the server's own objects when it sends them back, with its own order and nulls."""
    return block_digest(_in_key_order(block) if is_server_result(block) or block.get("citations") else block)


class Timeline:
    def __init__(
        self,
        exchanges: Iterable[Exchange],
        findings: Sequence[Finding],
        faults: Mapping[int, str],
        anchor: str,
        redactor: Redactor,
    ) -> None:
        self.conversations: list[ShownConversation] = []
        self._anchor, self._redactor, self._faults = anchor, redactor, faults
        self._card_numbers = count(1)
        self._conversation_of: dict[Exchange, ShownConversation] = {}
        # For each history, the first request that held it, and the latest that ended with it.
        self._first_with: dict[tuple[int, int], RequestStep] = {}
        self._latest_ending: dict[tuple[int, int], Exchange] = {}
        self._block_cards: dict[int, Card] = {}
        self._keys_of: Callable[[Message], list[int]] = cache(lambda message: list(map(_block_key, message.blocks)))
        self._setups, self._calls = Setups(redactor), Calls()
        self._findings: dict[int | None, list[tuple[int, Finding]]] = defaultdict(list)
        for position, finding in enumerate(findings):
            self._findings[finding.request].append((position, finding))
        for exchange in exchanges:
            self._add(exchange)
        self._calls.mark_unanswered()
        # What no request claimed is about the run as a whole.
        self.general = Spot(findings=[entry for entries in self._findings.values() for entry in entries])

    def _add(self, exchange: Exchange) -> None:
        shared = next((p for p in exchange.prefix.backwards() if _key(p) in self._first_with), None)
        conversation, before = self._place(exchange, shared)
        step = RequestStep(exchange.number, f"{self._anchor}-r{exchange.number}", tags=self._request_tags(exchange))
        conversation.steps.append(step)
        findings = self._findings.pop(exchange.number, [])
        was_served = exchange.answer is not None and exchange.answer.status == 200
        step.is_rejected = not was_served and any(finding.level is Level.REJECTED for _, finding in findings)
        paths = [self._path_of(finding, exchange) for _, finding in findings]
        spots = self._setups.add(step, exchange, before, paths)
        spots |= self._add_messages(step, exchange, shared, paths)
        if exchange.answer is not None:
            step.entries.append(self._response(exchange, exchange.answer, {f.message for _, f in findings}))
            spots["response",] = step.entries[-1]
        for entry, path in zip(findings, paths, strict=True):
            nearest = (spots.get(path[:length]) for length in range(len(path), 0, -1))
            next(filter(None, nearest), step).findings.append(entry)

    @staticmethod
    def _path_of(finding: Finding, exchange: Exchange) -> tuple[str, ...]:
        """With indexes into the whole history, of which a thread request sends only the end."""
        steps = finding.path.split(".")
        is_absolute = any("messages that the thread holds" in note for note in finding.notes)
        if steps[0] == "messages" and (index := index_at(steps, 1)) is not None and not is_absolute:
            steps[1] = str(index + exchange.stored_messages)
        return tuple(steps)

    def _place(self, exchange: Exchange, shared: Prefix | None) -> tuple[ShownConversation, Exchange | None]:
        """An exchange's conversation, and the request before it there."""
        earlier = exchange.echoed
        if earlier is None and shared is not None and (candidate := self._latest_ending.get(_key(shared))):
            # A retry sends nothing back, and neither does a loop that forgets to.
            was_whole = bool(candidate.response) and candidate.stop_reason in STOP_TONES
            earlier = candidate if not was_whole or exchange.prefix.length > shared.length else None
        conversation = self._conversation_of.get(earlier) if earlier else None
        before = conversation.latest if conversation else None
        if conversation is None:
            prompt = text_of(exchange.prefix.message.blocks) or text_of(exchange.prefix.truncated(1).message.blocks)
            conversation = ShownConversation(self._redactor.label(prompt), exchange)
            self.conversations.append(conversation)
        conversation.latest = self._latest_ending[_key(exchange.prefix)] = exchange
        self._conversation_of[exchange] = conversation
        return conversation, before

    def _request_tags(self, exchange: Exchange) -> list[Tag]:
        params, label = exchange.params, self._redactor.label
        tags = [Tag("counts tokens")] * (exchange.endpoint != MESSAGES) + [Tag("streamed")] * params.stream
        tags += [Tag("retry", "warn")] * exchange.envelope.is_retry
        if exchange.thread:
            tags.append(Tag("continues a thread" if exchange.continues_thread else "opens a thread"))
        if params.container_id:
            tags.append(Tag(label(params.container_id), "script"))
        return tags

    def _add_messages(
        self, step: RequestStep, exchange: Exchange, shared: Prefix | None, paths: list[tuple[str, ...]]
    ) -> dict[tuple[str, ...], Spot]:
        step.entries += [Entry(tags=[tag]) for tag in self._remarks(exchange, shared)]
        start = shared.length if shared else 0
        flagged = {index for path in paths if path[0] == "messages" and (index := index_at(path, 1)) is not None}
        flagged_earlier = [exchange.prefix.truncated(index + 1) for index in sorted(flagged) if index < start]
        # What follows the last assistant message is new even where its words are not, as with a second "go on".
        last_echo = next((p.length for p in exchange.prefix.backwards() if p.message.role == "assistant"), 0)
        spots: dict[tuple[str, ...], Spot] = {}
        shown: dict[int, Card] = {}
        for prefix in [*flagged_earlier, *exchange.prefix.tail(start)]:
            message, index = prefix.message, prefix.length - 1
            self._first_with.setdefault(_key(prefix), step)
            is_old = prefix.length <= max(start, last_echo)
            keys = self._keys_of(message)
            is_known = is_old and keys and all(key in self._block_cards for key in keys)
            if is_known and index not in flagged:
                continue
            in_full = {index_at(path, 3) for path in paths if path[:2] == ("messages", str(index))}
            entry = self._message(exchange, message, index, in_full if is_old else None)
            step.entries.append(entry)
            spots["messages", str(index)] = entry
            for position, card in enumerate(entry.cards):
                spots["messages", str(index), "content", str(position)] = card
            shown |= {key: card for key, card in zip(keys, entry.cards, strict=False) if card.anchor}
        # Only now, or a message that one history holds twice would be shown once.
        self._block_cards |= shown
        return spots

    def _remarks(self, exchange: Exchange, shared: Prefix | None) -> Iterable[Tag]:
        if (unreadable := exchange.unreadable) is not None:
            yield Tag(
                _UNREADABLE.get(unreadable.cause)
                or f"The body is unreadable: {self._redactor.label(unreadable.detail)}"
            )
        if exchange.is_partial:
            yield Tag("The thread began elsewhere, so its earlier messages are unknown.")
        echoed = exchange.echoed
        if shared is not None and (echoed is None or shared.length == exchange.prefix.length):
            first = self._first_with[_key(shared)]
            is_all = shared.length == exchange.prefix.length
            what = "The same messages as" if is_all else f"Begins with {counted(shared.length, 'message')} of"
            yield Tag(f"{what} request {first.number}.", link=first.anchor)
        elif echoed is not None:
            link = f"{self._anchor}-r{echoed.number}"
            if not exchange.prefix.extends(echoed.prefix):
                yield Tag(f"The history differs from that of request {echoed.number}. What is new in it:", "warn", link)
            elif lost := self._not_echoed(exchange, echoed):
                yield Tag(f"Sends back response {echoed.number}, with its {lost} left out or changed.", "warn", link)
            elif exchange.prefix.message.role == "assistant":
                yield Tag(f"Sends back response {echoed.number}, and adds nothing.", link=link)

    def _not_echoed(self, exchange: Exchange, echoed: Exchange) -> str:
        sent = {key for prefix in exchange.prefix.tail(echoed.prefix.length) for key in self._keys_of(prefix.message)}
        kinds = dict.fromkeys(type_of(block) for block in echoed.content if _block_key(block) not in sent)
        return self._redactor.label(", ".join(kinds))

    def _message(self, exchange: Exchange, message: Message, index: int, in_full: set[int | None] | None) -> Entry:
        """Unless `in_full` is `None`, blocks that are on the page already shrink to a link, but for those in it."""
        own_index = index - exchange.stored_messages
        role = self._redactor.label(message.role) or "no role"
        entry = Entry(role, f"messages.{own_index}" if own_index >= 0 else "on the thread")
        if not isinstance(message.data, dict):
            entry.cards.append(Card("other", "not a message", passages=[self._redactor.json(message.data)]))
        for position, block in enumerate(items_of(as_dict(message.data).get("content"))):
            is_block = bool(type_of(as_dict(block))) and position < len(message.blocks)
            first = (
                self._block_cards.get(self._keys_of(message)[position]) if is_block and in_full is not None else None
            )
            if first is None:
                entry.cards.append(self._block(block, exchange))
                continue
            is_flagged = position in (in_full or ())
            card = block_card(block, self._redactor) if is_flagged else Card(first.kind, first.label or "text")
            card.name, card.pair, card.call_id = first.name, first.pair, first.call_id
            card.tags.append(Tag("as above", link=first.anchor))
            entry.cards.append(card)
        if not entry.cards:
            entry.tags.append(Tag("no content", "warn"))
        return entry

    def _block(self, block: object, exchange: Exchange, *, in_response: bool = False) -> Card:
        card = block_card(block, self._redactor)
        card.anchor = f"{self._anchor}-b{next(self._card_numbers)}"
        fields, conversation = as_dict(block), self._conversation_of[exchange]
        if type_of(fields) in CALL_TYPES:
            self._calls.add_call(card, fields, conversation, exchange if in_response else None)
        elif card.label == "result":
            self._calls.add_result(card, as_text(fields.get("tool_use_id")), conversation)
        return card

    def _response(self, exchange: Exchange, answer: Answer, said: set[str]) -> Entry:
        cards = [self._block(block, exchange, in_response=True) for block in items_of(answer.message.get("content"))]
        self._block_cards.update(zip(map(_block_key, answer.content), cards, strict=False))
        entry = response_entry(answer, cards, said, self._redactor)
        if fault := self._faults.get(exchange.number):
            entry.tags.append(Tag(self._redactor.label(fault), "warn"))
        return entry
