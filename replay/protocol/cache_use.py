"""What one request read from the prompt cache and wrote to it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .markers import Marker
from .values import Json


class Pass(NamedTuple):
    """One reading of the prompt. After each server tool's result the model reads all of it again."""

    tokens: int
    weight: float
    # The server tool's result at which this pass ends, and which the API marks if the request has any marker.
    result: Marker | None = None
    # What the API cached of this very prompt when it was recorded.
    known_cached: int = 0


@dataclass
class CacheUse:
    """One request's input, split as `usage` splits it."""

    # Empty for a round in which only a script ran.
    passes: Sequence[Pass] = ()
    markers: list[Marker] = field(default_factory=list)
    # The tokens up to each marker.
    marked_tokens: list[int] = field(default_factory=list)
    read: int = 0
    # Of `read`, the part of the first pass.
    prompt_read: int = 0
    written_5m: int = 0
    written_1h: int = 0
    # An entry that this request could have read lies further back than the API looks.
    beyond_lookback: bool = False
    # For a response that compacts, the rest describes the summarising, and this the answer from the summary.
    after_compaction: CacheUse | None = None

    @property
    def total(self) -> int:
        return sum(each.tokens for each in self.passes)

    @property
    def cached(self) -> int:
        return self.read + self.written_5m + self.written_1h

    def usage(self, output_tokens: int) -> Json:
        return {
            "input_tokens": self.total - self.cached,
            "cache_creation_input_tokens": self.written_5m + self.written_1h,
            "cache_read_input_tokens": self.read,
            "cache_creation": {
                "ephemeral_5m_input_tokens": self.written_5m,
                "ephemeral_1h_input_tokens": self.written_1h,
            },
            "output_tokens": output_tokens,
        }
