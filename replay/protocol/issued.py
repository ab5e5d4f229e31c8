"""What has been issued so far, and which response a message sends back."""

from __future__ import annotations

from collections import defaultdict
from typing import Generic, NamedTuple, Protocol, TypeVar

from .blocks import CALL_TYPES, is_server_result, of_type, signature_of, signatures_of, text_of, type_of
from .history import Prefix
from .values import Json, as_text


class _Answered(Protocol):
    """What is read of an `Exchange`, which in turn holds the index."""

    opener: int
    prefix: Prefix

    @property
    def echoed(self) -> object: ...
    @property
    def response(self) -> Json: ...
    @property
    def content(self) -> list[Json]: ...
    @property
    def stop_reason(self) -> str: ...


Exchange = TypeVar("Exchange", bound=_Answered)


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


class IssuedResponses(Generic[Exchange]):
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
