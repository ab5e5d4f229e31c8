"""A request in its conversation, and later its answer: what rules read and reports show."""

from __future__ import annotations

from copy import copy
from functools import cached_property
from typing import NamedTuple

from . import tokens
from .blocks import calling_code_id
from .conversation import Block, Conversation
from .dialects.api import Dialect
from .history import Prefix
from .http import Sender
from .issued import IssuedResponses
from .markers import CacheUse, Marker, markers_of
from .params import Params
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
        issued: IssuedResponses[Exchange],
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
        self.thread_continued = False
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
