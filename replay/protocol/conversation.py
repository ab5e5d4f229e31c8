"""A history as the API reads it: merged turns of blocks, each of which knows where the client put it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import takewhile

from .blocks import SERVER_CALL_TYPES, is_server_result, type_of
from .history import Prefix
from .values import Json, as_text


def paired(blocks: Iterable[Json]) -> Iterator[tuple[Json, Json]]:
    """The pairs of a call and a `tool_result` among `blocks`. The call is the latest before with that id, or `{}`."""
    calls: dict[str, Json] = {}
    for block in blocks:
        if type_of(block) == "tool_use":
            calls[as_text(block.get("id"))] = block
        elif type_of(block) == "tool_result":
            yield calls.get(as_text(block.get("tool_use_id")), {}), block


class Block:
    """A content block, with its place in the client's messages and in the API's merged turns."""

    __slots__ = ("data", "id", "index", "merged_index", "message_index", "position", "prefix", "role", "type")

    def __init__(self, data: Json, prefix: Prefix, index: int, position: int) -> None:
        self.data = data
        self.prefix = prefix
        self.type = type_of(data)
        self.role = prefix.message.role
        self.message_index = prefix.length - 1
        self.index = index
        self.merged_index = prefix.merged_index
        self.position = position
        # A call's own id, or the id that a result answers.
        self.id = as_text(data.get("tool_use_id" if self.type.endswith("tool_result") else "id"))

    @property
    def name(self) -> str:
        return as_text(self.data.get("name"))

    @property
    def path(self) -> str:
        return f"messages.{self.message_index}.content.{self.index}"

    @property
    def wire_path(self) -> str:
        """The API's own errors count merged turns."""
        return f"messages.{self.merged_index}.content.{self.position}"


class MergedMessage:
    """Consecutive messages of one role."""

    def __init__(self, prefixes: list[Prefix], previous: MergedMessage | None) -> None:
        self.prefixes = prefixes
        self.previous = previous
        self.role = prefixes[0].message.role
        self.index = prefixes[0].merged_index
        self.start = prefixes[0].length - 1
        self.blocks: list[Block] = []
        for prefix in prefixes:
            for index, data in enumerate(prefix.message.blocks):
                self.blocks.append(Block(data, prefix, index, len(self.blocks)))
        self.calls = self.of_type("tool_use") if self.role == "assistant" else []
        self.results = self.of_type("tool_result") if self.role == "user" else []
        # Every server call and server result up to the end of this turn, in order.
        self.server_blocks_so_far: tuple[Block, ...] = previous.server_blocks_so_far if previous else ()
        if self.role == "assistant" and "server_tools" in prefixes[-1].features:
            own = (block for block in self.blocks if block.type in SERVER_CALL_TYPES or is_server_result(block.data))
            self.server_blocks_so_far += tuple(own)

    def of_type(self, *types: str) -> list[Block]:
        return [block for block in self.blocks if block.type in types]

    @cached_property
    def answers(self) -> list[tuple[Block, Block]]:
        """The pairs of a call of the turn before and its result in this turn."""
        calls = {call.id: call for call in self.previous.calls} if self.previous else {}
        return [(calls[result.id], result) for result in self.results if result.id in calls]

    @property
    def path(self) -> str:
        return f"messages.{self.start}"

    @property
    def wire_path(self) -> str:
        return f"messages.{self.index}"


def _last_turn(history: Prefix) -> MergedMessage | None:
    """The last merged turn of a history. A turn is made once and kept, since every later request has it too."""
    unmade = []
    while history.last_turn is None and history.length:
        unmade.append(history)
        history = history.truncated(history.merged_start)
    turn: MergedMessage | None = history.last_turn
    for end in reversed(unmade):
        turn = end.last_turn = MergedMessage(end.tail(end.merged_start), turn)
    return turn


class Conversation:
    """The turns of one request. Messages before `fresh_start` passed the rules in an earlier request, and are
    not judged again.
    """

    def __init__(self, prefix: Prefix, fresh_start: int) -> None:
        self.prefix = prefix
        self.fresh_start = fresh_start
        self.last_turn = _last_turn(prefix)
        # The last judged turn counts as fresh if it has grown.
        self.fresh_merged = [*takewhile(lambda turn: turn.prefixes[-1].length > fresh_start, self.backwards())][::-1]
        # Each fresh turn, with the one before it.
        self.fresh_rounds = [(turn.previous, turn) for turn in self.fresh_merged]
        self.fresh_messages = prefix.tail(fresh_start)
        self.fresh_blocks = [
            block for turn in self.fresh_merged for block in turn.blocks if block.message_index >= fresh_start
        ]
        self.fresh_results = [block for block in self.fresh_blocks if block.type == "tool_result"]
        self.fresh_calls = [block for block in self.fresh_blocks if block.type == "tool_use"]
        # The paths of results for a call that an earlier result left `running`.
        self.late_results = set(self._late_results() if "running" in prefix.features else ())

    def backwards(self) -> Iterator[MergedMessage]:
        turn = self.last_turn
        while turn is not None:
            yield turn
            turn = turn.previous

    @cached_property
    def merged(self) -> list[MergedMessage]:
        return [*self.backwards()][::-1]

    @property
    def recent_merged(self) -> list[MergedMessage]:
        """The merged turns from the one before the last that was judged."""
        first = self.prefix.truncated(self.fresh_start).merged_index - 1
        return [*takewhile(lambda turn: turn.index >= first, self.backwards())][::-1]

    @property
    def is_paired_round(self) -> bool:
        """Whether all that is new is an assistant turn, and one message with one result for each call, in order."""
        if len(self.fresh_merged) != 2:
            return False
        assistant, reply = self.fresh_merged
        ids = [call.id for call in assistant.calls]
        is_only_results = len(reply.prefixes) == 1 and len(reply.results) == len(reply.blocks) == len(set(ids)) > 0
        return is_only_results and ids == [result.id for result in reply.results]

    @cached_property
    def last_round(self) -> tuple[MergedMessage | None, MergedMessage | None]:
        """The latest assistant turn, and the user turn that answers it."""
        reply = None
        for turn in self.backwards():
            if turn.role == "assistant":
                return turn, reply
            reply = turn if turn.role == "user" else reply
        return None, None

    @property
    def server_blocks(self) -> tuple[Block, ...]:
        """Every server call and server result, in order."""
        return self.last_turn.server_blocks_so_far if self.last_turn else ()

    @cached_property
    def open_server_calls(self) -> list[Block]:
        answered = {block.id for block in self.server_blocks if block.type not in SERVER_CALL_TYPES}
        return [block for block in self.server_blocks if block.id not in answered]

    def _late_results(self) -> Iterator[str]:
        running: set[str] = set()
        for result in (result for turn in self.merged for result in turn.results):
            if result.id in running:
                yield result.path
            (running.add if result.data.get("status") == "running" else running.discard)(result.id)
