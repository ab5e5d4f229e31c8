"""A history as the API reads it: merged turns of blocks, each of which knows where the client put it."""

from __future__ import annotations

from functools import cached_property
from itertools import groupby, pairwise

from .blocks import SERVER_CALL_TYPES, is_server_result, type_of
from .history import Prefix
from .values import Json, as_text


class Block:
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

    def __init__(self, prefixes: list[Prefix]) -> None:
        self.prefixes = prefixes
        self.role = prefixes[0].message.role
        self.index = prefixes[0].merged_index
        self.start = prefixes[0].length - 1
        self.blocks: list[Block] = []
        for prefix in prefixes:
            for index, data in enumerate(prefix.message.blocks):
                self.blocks.append(Block(data, prefix, index, len(self.blocks)))
        self.calls = self.of_type("tool_use") if self.role == "assistant" else []
        self.results = self.of_type("tool_result") if self.role == "user" else []

    def of_type(self, *types: str) -> list[Block]:
        return [block for block in self.blocks if block.type in types]

    @property
    def path(self) -> str:
        return f"messages.{self.start}"

    @property
    def wire_path(self) -> str:
        return f"messages.{self.index}"


def _merge(prefixes: list[Prefix]) -> list[MergedMessage]:
    return [MergedMessage(list(group)) for _, group in groupby(prefixes, lambda prefix: prefix.merged_index)]


class Conversation:
    """Messages before `fresh_start` passed the rules in an earlier request, and are not judged again."""

    def __init__(self, prefix: Prefix, fresh_start: int) -> None:
        self.prefix = prefix
        self.fresh_start = fresh_start
        # The last judged turn can still grow, and its results pair with the turn before it.
        judged = prefix.truncated(fresh_start).merged_start
        self.recent_merged = _merge(prefix.tail(prefix.truncated(judged).merged_start))
        self.fresh_merged = [turn for turn in self.recent_merged if turn.prefixes[-1].length > fresh_start]
        self.fresh_messages = prefix.tail(fresh_start)
        self.fresh_blocks = [
            block for turn in self.fresh_merged for block in turn.blocks if block.message_index >= fresh_start
        ]
        self.fresh_results = [block for block in self.fresh_blocks if block.type == "tool_result"]
        self.fresh_calls = [block for block in self.fresh_blocks if block.type == "tool_use"]

    @cached_property
    def merged(self) -> list[MergedMessage]:
        return _merge(self.prefix.tail())

    @cached_property
    def fresh_rounds(self) -> list[tuple[MergedMessage | None, MergedMessage]]:
        """Each fresh turn, with the one before it."""
        first = self.fresh_merged[0].index if self.fresh_merged else self.prefix.merged_index + 1
        pairs = pairwise([None, *self.recent_merged])
        return [(before, turn) for before, turn in pairs if turn is not None and turn.index >= first]

    @cached_property
    def last_round(self) -> tuple[MergedMessage | None, MergedMessage | None]:
        """The latest assistant turn, and the user turn that answers it."""
        assistant = next((p for p in self.prefix.backwards() if p.message.role == "assistant"), None)
        if assistant is None:
            return None, None
        turns = [turn for turn in self.recent_merged if turn.index >= assistant.merged_index]
        if turns[0].index != assistant.merged_index:
            turns = _merge(self.prefix.tail(assistant.merged_start))
        return turns[0], next((turn for turn in turns if turn.role == "user"), None)

    @cached_property
    def server_blocks(self) -> list[Block]:
        """Every server call and server result, in order."""
        if "server_tools" not in self.prefix.features:
            return []
        return [
            block
            for turn in self.merged
            if turn.role == "assistant"
            for block in turn.blocks
            if block.type in SERVER_CALL_TYPES or is_server_result(block.data)
        ]

    @cached_property
    def open_server_calls(self) -> list[Block]:
        answered = {block.id for block in self.server_blocks if is_server_result(block.data)}
        return [block for block in self.server_blocks if block.id not in answered]

    @cached_property
    def late_results(self) -> set[str]:
        """The paths of results for a call that an earlier result left `running`."""
        late: set[str] = set()
        running: set[str] = set()
        for turn in self.merged if "running" in self.prefix.features else ():
            for result in turn.results:
                if result.id in running:
                    late.add(result.path)
                (running.add if result.data.get("status") == "running" else running.discard)(result.id)
        return late
