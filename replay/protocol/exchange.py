"""A request in its conversation, later its answer, and the index that finds the answer which a message sends back."""

from __future__ import annotations

from collections import defaultdict
from copy import copy
from functools import cached_property
from typing import NamedTuple

from . import tokens
from .blocks import (
    CALL_TYPES,
    calling_code_id,
    is_server_result,
    of_type,
    signature_of,
    signatures_of,
    text_of,
    type_of,
)
from .conversation import Block, Conversation
from .dialects.api import Dialect
from .history import Prefix
from .http import Sender
from .markers import CacheUse, Marker, markers_of
from .params import Params
from .tools import Tools
from .traffic import COUNT_TOKENS, Answer, Envelope, Unreadable
from .values import Json, as_text


class Recorded(NamedTuple):
    """What the real API answered, to this very request or to the recorded one that it matches."""

    answer: Answer
    # Of the request that got the answer.
    model_id: str
    # `None` where the recording has only the answer.
    weight: float | None
    # That request is this one, and does not merely match it.
    is_same: bool = True


class Exchange:
    """One request and its answer. Only the `Transcript` writes to it."""

    def __init__(
        self,
        number: int,
        dialect: Dialect,
        endpoint: str,
        envelope: Envelope,
        params: Params,
        prefix: Prefix,
        issued: IssuedResponses,
    ) -> None:
        self.number = number
        self.dialect = dialect
        self.endpoint = endpoint
        self.envelope = envelope
        self.params = params
        self.prefix = prefix
        self.issued = issued
        self.time: float | None = None
        self.unreadable: Unreadable | None = None
        # The request in its own shape, where its dialect `translates`.
        self.written: Json = {}
        # The top-level keys as sent; `params` and `prefix` have a thread's stored parts put back.
        self.sent_keys: tuple[str, ...] = ()
        self.thread: Json = {}
        self.thread_parent: Exchange | None = None
        # The exchange whose response this request sends back.
        self.echoed: Exchange | None = None
        # The exchange that was answered last before this one, in any conversation.
        self.previous = issued.latest
        # All the equal requests of the run, in order, this one among them.
        self.attempts = [self]
        # The attempt that this one repeats because the client did not wait for its answer.
        self.timed_out_attempt: Exchange | None = None
        # Equal for the attempts that went unchanged to one place, under one account.
        self.sent_as: tuple[object, ...] = ()
        self.sender = Sender()
        # The number of the request that opened the conversation.
        self.opener = number
        # Known before the rules run, since what the API accepted is never called invalid.
        self.recorded: Recorded | None = None
        # The fields of the request that the cassette gives for the turn that answers this one.
        self.turn_params: Params | None = None
        self.answer: Answer | None = None
        # How many later requests came before the answer ended.
        self.overlaps = 0
        self.cache_use: CacheUse | None = None
        # The part that no earlier request has cleared, and that the rules have to read.
        self.fresh_start = 0
        self.fresh_params = True

    @cached_property
    def conversation(self) -> Conversation:
        return Conversation(self.prefix, self.fresh_start)

    @cached_property
    def markers(self) -> list[Marker]:
        return markers_of(self.params, self.prefix)

    @cached_property
    def features(self) -> frozenset[str]:
        """What is in play, beyond plain text and direct calls."""
        beside_history = {
            "counting": self.endpoint == COUNT_TOKENS,
            "thread": self.thread,
            "unreadable": self.unreadable,
            "code": self.issued.containers,
            self.dialect.name: self.written,
            "assistant_last": self.prefix.message.role == "assistant",
        }
        return self.prefix.features.union(name for name, present in beside_history.items() if present)

    def forget_views(self) -> None:
        """Frees the cached views, which can be as large as the history. An exchange lasts the whole run."""
        for view in ("conversation", "pending_programmatic_calls"):
            vars(self).pop(view, None)

    @property
    def tools(self) -> Tools:
        """The tools in force: those of `tools`, and those that the messages add, replace or withdraw."""
        return self.params.tools_at(self.prefix)

    @property
    def was_accepted(self) -> bool:
        """Whether the real API answered this very request. It knows more than the rules do."""
        return self.recorded is not None and self.recorded.is_same and self.recorded.answer.status == 200

    @property
    def followed(self) -> bool:
        """Whether a later request sent the answer back, or asked for it again."""
        return self in self.issued.followed

    @property
    def body(self) -> Json:
        """The whole request, as a client without threads would have sent it."""
        if "messages" not in self.sent_keys:
            return dict(self.params.data)
        return {"messages": self.prefix.messages(), **self.params.data}

    @property
    def response(self) -> Json:
        return self.answer.message if self.answer else {}

    @property
    def content(self) -> list[Json]:
        return self.answer.content if self.answer else []

    @property
    def stop_reason(self) -> str:
        return as_text(self.response.get("stop_reason"))

    @property
    def is_waiting(self) -> bool:
        return self.answer is not None and self.answer.is_waiting

    @property
    def continues_thread(self) -> bool:
        return self.thread.get("type") == "continue"

    @property
    def is_partial(self) -> bool:
        """Whether the request continues a thread that began elsewhere, so that its history and tools are unknown."""
        return self.continues_thread and self.thread_parent is None

    @property
    def stored_messages(self) -> int:
        """How many messages came from the thread and not from the client."""
        return self.thread_parent.prefix.length + 1 if self.thread_parent else 0

    @property
    def weight(self) -> float:
        return prompt_weight(self.params, self.prefix)

    @property
    def estimated_tokens(self) -> int:
        return round(self.weight * self.params.token_scale)

    def with_history(self, prefix: Prefix) -> Exchange:
        """A copy that is no part of the transcript, for the pass that follows a compaction."""
        other = copy(self)
        other.prefix = prefix
        return other

    def calling_code_id(self, call: Block) -> str:
        """The script that made a call. Many clients drop `caller` from their echo, so what was issued comes first."""
        return calling_code_id(self.issued.issued_block(call.id, self) or call.data)

    @cached_property
    def pending_programmatic_calls(self) -> list[Block]:
        """The calls of the last round for which a script is waiting."""
        assistant, _ = self.conversation.last_round
        return [call for call in assistant.calls if self.calling_code_id(call)] if assistant else []


def prompt_weight(params: Params, prefix: Prefix) -> float:
    return tokens.PER_REQUEST + params.messages_start + prefix.weight


class IssuedFile(NamedTuple):
    """What is known of a file of the Files API."""

    mime_type: str = ""
    # When it was deleted, or will expire.
    gone_at: float | None = None


DELETED = IssuedFile(gone_at=0.0)


def _mark(block: Json) -> str:
    """What tells this block from all others, if anything does."""
    if is_server_result(block):
        return f"result of {block.get('tool_use_id')}"
    if type_of(block) == "compaction":
        return f"summary {block.get('content')}"
    return as_text(block.get("id")) if type_of(block) in CALL_TYPES else ""


def _words(blocks: list[Json]) -> str:
    """The text without its spacing, since clients merge, split, move and trim text blocks."""
    return "".join(text_of(blocks).split())


def _call_names(blocks: list[Json]) -> list[object]:
    return [call.get("name") for call in of_type(blocks, "tool_use")]


class IssuedResponses:
    """An index of the answers of a run. Only the `Transcript` writes to it."""

    def __init__(self, *, complete: bool) -> None:
        # Only the fake knows all that was ever issued. A recording can continue what began elsewhere.
        self.complete = complete
        # The exchanges whose answer a later request sent back, or asked for again.
        self.followed: set[Exchange] = set()
        self.latest: Exchange | None = None
        self.by_message_id: dict[str, Exchange] = {}
        self.by_signature: dict[str, Exchange] = {}
        # When each container was last used.
        self.containers: dict[str, float | None] = {}
        self.files: dict[str, IssuedFile] = {}
        # Ids repeat when a recorder replaced them by placeholders, and texts such as "ok" repeat anyway.
        self._by_mark: dict[str, list[Exchange]] = defaultdict(list)
        self._blocks: dict[tuple[str, int], Json] = {}
        self._by_words: dict[str, list[Exchange]] = defaultdict(list)
        # As `_by_words`, with the digest of the history that was answered.
        self._by_words_in_place: dict[tuple[str, int], list[Exchange]] = defaultdict(list)
        self._by_echoed: dict[object, list[Exchange]] = defaultdict(list)
        self._by_history: dict[int, list[Exchange]] = defaultdict(list)
        # Turns that ended with no content, by the digest of the history that they answered.
        self._empty: dict[int, Exchange] = {}

    def add(self, exchange: Exchange) -> None:
        content = exchange.content
        self.latest = exchange
        self.by_message_id[as_text(exchange.response.get("id"))] = exchange
        self.by_signature.update(dict.fromkeys(signatures_of(content), exchange))
        for mark, block in {_mark(block): block for block in reversed(content)}.items():
            if mark:
                self._by_mark[mark].append(exchange)
                self._blocks[mark, exchange.opener] = block
        texts = [_words(content)]
        # A client joins a turn that was resumed in one message.
        if exchange.prefix.message.role == "assistant" and (begun := _words(exchange.prefix.message.blocks)):
            texts.append(begun + texts[0])
        for words in texts:
            self._by_words[words].append(exchange)
            self._by_words_in_place[words, exchange.prefix.digest].append(exchange)
        self._by_echoed[exchange.echoed].append(exchange)
        self._by_history[exchange.prefix.digest].append(exchange)
        if not content and exchange.stop_reason == "end_turn":
            self._empty[exchange.prefix.prompt_digest] = exchange

    def was_continued(self, parent: Exchange) -> bool:
        """Whether a request that continued the thread from this exchange has had its answer."""
        return any(exchange.thread_parent is parent for exchange in self._by_echoed.get(parent, ()))

    def has_issued(self, call_id: str) -> bool:
        return call_id in self._by_mark

    def issued_block(self, mark: str, exchange: Exchange) -> Json | None:
        """A block as it was issued in the conversation of `exchange`. A call's mark is its id."""
        return self._blocks.get((mark, exchange.opener))

    def original_of(self, block: Json, exchange: Exchange) -> Json | None:
        return self.issued_block(_mark(block), exchange)

    def source_of(self, echo: Prefix, *, certain: bool = False) -> Exchange | None:
        """The exchange whose response the last message of `echo` repeats.

        Equal text after another history is a fair guess for matching, but is not `certain`.
        """
        blocks = echo.message.blocks
        before = echo.truncated(echo.length - 1).digest
        by_id = next(filter(None, (self._by_mark.get(_mark(block)) for block in reversed(blocks))), None)
        if by_id:
            candidates = [source for source in by_id if source.prefix.digest == before] or by_id
        elif (words := _words(blocks)) or not blocks:
            elsewhere = [] if certain else self._by_words.get(words, [])
            candidates = self._by_words_in_place.get((words, before), elsewhere)
        else:
            # Foreign calls with no text resemble every response that has none. Thinking alone shows its source.
            signed = None if of_type(blocks, *CALL_TYPES) else self.by_signature.get(signature_of(blocks[-1]))
            candidates = [signed] if signed and (signed.prefix.digest == before or not certain) else []
        if not candidates:
            return None
        # A response that the client threw away may share its text, or the result of an open server call, with the one
        # that it kept.
        if len(candidates) > 1 and (by_id or signatures_of(blocks)):
            said = _words(blocks), signatures_of(blocks)
            candidates = [s for s in candidates if (_words(s.content), signatures_of(s.content)) == said] or candidates
        # Of equal answers the client saw the latest that was not already sent back.
        return next((source for source in reversed(candidates) if source not in self.followed), candidates[-1])

    def echoed_by(self, prefix: Prefix) -> Exchange | None:
        """The exchange whose response is the last assistant message of this history."""
        if self._empty and (empty := self._left_out(prefix)):
            return empty
        echo = next((p for p in prefix.backwards() if p.message.role == "assistant"), None)
        if echo is None:
            return None
        if "compaction" in prefix.features and (summarised := self._awaited_summary(prefix)):
            return summarised
        # A client may spread one response over several messages.
        sources = (self.source_of(part) for part in reversed(echo.tail(echo.merged_start)))
        source = next(filter(None, sources), None) or self._renamed(echo)
        if source is not None and source in self.followed and source.stop_reason in ("pause_turn", "compaction"):
            return self._resumption(source, _words(echo.message.blocks)) or source
        return source

    def _awaited_summary(self, prefix: Prefix) -> Exchange | None:
        """The exchange that stopped on this history's summary. A client may put earlier messages behind that."""
        message, block = prefix.prompt_start
        blocks = prefix.truncated(message + 1).message.blocks
        sources = self._by_mark.get(_mark(blocks[block]), []) if blocks else []
        return next((s for s in reversed(sources) if s.stop_reason == "compaction" and s not in self.followed), None)

    def _left_out(self, prefix: Prefix) -> Exchange | None:
        """The exchange with an empty response, after which the client added "Please continue" to its own turn."""
        earlier = [digest for part in prefix.tail(prefix.merged_start) for digest, _ in part.block_ends][:-1]
        return next(filter(None, map(self._empty.get, reversed(earlier))), None)

    def _renamed(self, echo: Prefix) -> Exchange | None:
        """The exchange that made the same calls after the same history, since a client may give calls its own ids."""
        names = _call_names(echo.message.blocks)
        sources = self._by_history.get(echo.truncated(echo.length - 1).digest, []) if names else []
        return next((s for s in sources if s not in self.followed and _call_names(s.content) == names), None)

    def _resumption(self, paused: Exchange, words: str) -> Exchange | None:
        """The text-only ending of a paused response, where the client has joined both in one message."""
        endings = ((source, _words(source.content)) for source in self._by_echoed.get(paused, ()))
        return next((source for source, ending in endings if ending and words.endswith(ending)), None)
