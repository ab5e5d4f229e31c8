"""A model of the prompt cache: what each request would read and write."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from .blocks import type_of
from .markers import LIFETIMES, Marker
from .models import alias_of
from .params import is_web_tool
from .values import Json, as_count, as_dict, compact

if TYPE_CHECKING:
    from .exchange import Exchange

LOOKBACK = 20
# For a model whose minimum is not known.
_USUAL_MINIMUM = 1024
_INPUT_KEYS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def total_input(usage: Json) -> int:
    return sum(as_count(usage.get(key)) for key in _INPUT_KEYS)


@dataclass
class CacheUse:
    """One request's input, split as `usage` splits it."""

    total: int
    markers: list[Marker]
    # The tokens up to each marker.
    marked_tokens: list[int]
    read: int = 0
    written_5m: int = 0
    written_1h: int = 0
    # An entry that this request could have read lies further back than the API looks.
    beyond_lookback: bool = False

    def usage(self, output_tokens: int) -> Json:
        written = self.written_5m + self.written_1h
        return {
            "input_tokens": self.total - self.read - written,
            "cache_creation_input_tokens": written,
            "cache_read_input_tokens": self.read,
            "cache_creation": {
                "ephemeral_5m_input_tokens": self.written_5m,
                "ephemeral_1h_input_tokens": self.written_1h,
            },
            "output_tokens": output_tokens,
        }


class _Position(NamedTuple):
    key: int
    weight: float
    block_type: str = ""


class _Entry(NamedTuple):
    tokens: int
    lifetime: float
    used_at: float


def message_settings(exchange: Exchange) -> Json:
    """What invalidates cached messages when it changes, and leaves tools and system alone."""
    params = exchange.params
    return {
        "tool_choice": params.tool_choice if params.tool_choice != {"type": "auto"} else {},
        "thinking": params.thinking,
        "output_config": as_dict(params.data.get("output_config")).get("effort"),
        "images": exchange.prefix.images > 0,
    }


class _Prompt:
    """The cache keys of one request. Each section's keys depend on all the sections before it."""

    def __init__(self, exchange: Exchange) -> None:
        self.params = params = exchange.params
        self.tools_seed = hash(alias_of(params.model_id))
        switches = [params.data.get("speed"), "citations" in exchange.prefix.features]
        switches += [type_of(tool) for tool in params.tools if is_web_tool(tool)]
        self.system_seed = hash((self.tools_seed, params.tools_end[0], compact(switches)))
        self.messages_seed = hash((self.system_seed, params.system_end[0], compact(message_settings(exchange))))

    def back_from(self, marker: Marker) -> Iterator[_Position]:
        """The end of the marked block, then of each block before it."""
        params = self.params
        if marker.prefix is not None:
            for prefix in marker.prefix.backwards():
                count = marker.block + 1 if prefix is marker.prefix else len(prefix.block_ends)
                for index in reversed(range(count)):
                    digest, weight = prefix.block_ends[index]
                    kind = type_of(prefix.message.blocks[index])
                    yield _Position(hash((self.messages_seed, digest)), params.system_end[1] + weight, kind)
        if marker.section != "tools":
            count = marker.block + 1 if marker.section == "system" else len(params.system)
            for digest, weight in reversed(params.system_ends[:count]):
                yield _Position(hash((self.system_seed, digest)), weight)
        count = marker.block + 1 if marker.section == "tools" else len(params.tools)
        for digest, weight in reversed(params.tool_ends[:count]):
            yield _Position(hash((self.tools_seed, digest)), weight)


class PromptCache:
    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}

    def use(self, exchange: Exchange, total: int, markers: list[Marker] | None = None) -> CacheUse:
        """Read and write as the API would for a request of `total` tokens, with its own or other markers."""
        markers = exchange.markers if markers is None else markers
        if not markers:
            return CacheUse(total, [], [])
        prompt = _Prompt(exchange)
        # A recording without timestamps is taken to have happened at once.
        now = exchange.time or 0.0
        hits = [hit for marker in markers if (hit := self._look_back(prompt, marker, now, LOOKBACK))]
        for hit in hits:
            self._entries[hit.key] = self._entries[hit.key]._replace(used_at=now)
        best = max(hits, key=lambda hit: hit.weight, default=_Position(0, 0.0))
        use = CacheUse(total, markers, [], read=min(total, self._entries[best.key].tokens) if hits else 0)
        # What was read is known; the rest of the total is shared out by the estimate.
        per_weight = (total - use.read) / (exchange.weight - best.weight)
        minimum = exchange.params.model.min_cached_tokens or _USUAL_MINIMUM
        cached = use.read
        for marker in markers:
            end = next(prompt.back_from(marker))
            if end.weight > best.weight:
                tokens = use.read + round((end.weight - best.weight) * per_weight)
            else:
                tokens = round(use.read * end.weight / best.weight) if best.weight else 0
            use.marked_tokens.append(tokens)
            if tokens < minimum or self._is_alive(end.key, now):
                continue
            self._entries[end.key] = _Entry(tokens, LIFETIMES[marker.ttl], now)
            if marker.ttl == "1h":
                use.written_1h += max(0, tokens - cached)
            else:
                use.written_5m += max(0, tokens - cached)
            cached = max(cached, tokens)
        use.beyond_lookback = self._missed_previous_write(exchange, use, now)
        return use

    def _is_alive(self, key: int, now: float) -> bool:
        entry = self._entries.get(key)
        return entry is not None and now - entry.used_at <= entry.lifetime

    def _look_back(self, prompt: _Prompt, marker: Marker, now: float, positions: int) -> _Position | None:
        previous_type = ""
        for position in prompt.back_from(marker):
            # A run of calls is one position, and so is a run of results.
            if position.block_type != previous_type or previous_type not in ("tool_use", "tool_result"):
                positions -= 1
            if positions < 0:
                break
            if self._is_alive(position.key, now):
                return position
            previous_type = position.block_type
        return None

    def _missed_previous_write(self, exchange: Exchange, use: CacheUse, now: float) -> bool:
        previous = exchange.echoed
        if previous is None or previous.cache_use is None or not previous.cache_use.markers:
            return False
        marker = previous.cache_use.markers[-1]
        if marker.prefix is None or use.read >= previous.cache_use.marked_tokens[-1]:
            return False
        if use.markers[-1].prefix is None or not exchange.prefix.extends(marker.prefix):
            return False
        written = next(_Prompt(exchange).back_from(marker))
        return self._is_alive(written.key, now) and self._entries[written.key].tokens > use.read
