"""A model of the prompt cache: what each request would read and write."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, takewhile
from typing import NamedTuple

import orjson

from .blocks import type_of
from .exchange import Exchange
from .markers import LIFETIMES, CacheUse, Marker, Pass
from .models import alias_of
from .params import Params
from .tokens import PER_REQUEST
from .tools import is_web_tool
from .values import Json, as_count, as_dict, to_json, without_nulls

LOOKBACK = 20
# For a model whose own are not known.
_USUAL_MINIMUM = 1024
_USUAL_EFFORT = "high"
_NEAR = 0.7
_INPUT_KEYS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def total_input(usage: Json) -> int:
    return sum(max(0, as_count(usage[key])) for key in _INPUT_KEYS if key in usage)


def cached_input(usage: Json) -> int:
    return total_input(usage | {"input_tokens": 0})


class _Position(NamedTuple):
    key: int
    weight: float
    block_type: str = ""


@dataclass
class _Entry:
    tokens: int
    lifetime: float
    used_at: float


def cache_settings(exchange: Exchange) -> dict[str, Json]:
    """Beside the text of the prompt, what the cache depends on, under the first section that a change invalidates.

    A default is the same whether it is written out or not.
    """
    return _prompt_of(exchange).settings


def _settings(params: Params, has_citations: bool, has_images: bool) -> dict[str, Json]:
    choice = {key: value for key, value in params.tool_choice.items() if value}
    effort = as_dict(params.data.get("output_config")).get("effort")
    return {
        "tools": {"output_config.format": params.output_format or None},
        "system": {
            "speed": "fast" if params.data.get("speed") == "fast" else None,
            "citations": has_citations,
            "web tools": [type_of(tool) for tool in params.tools if is_web_tool(tool)],
        },
        "messages": {
            "tool_choice": choice if choice != {"type": "auto"} else {},
            "thinking": without_nulls(params.thinking),
            "output_config.effort": None if effort == (params.model.default_effort or _USUAL_EFFORT) else effort,
            "images": has_images,
        },
    }


def _canonical(settings: Json) -> bytes:
    return to_json(settings, option=orjson.OPT_SORT_KEYS)


class _Prompt:
    """The cache keys of requests that differ only in their messages. A section's keys depend on all before it."""

    def __init__(self, params: Params, has_citations: bool, has_images: bool) -> None:
        self.params = params
        self.minimum = params.model.min_cached_tokens or _USUAL_MINIMUM
        self.messages_start = params.messages_start
        self.settings = _settings(params, has_citations, has_images)
        settings = {section: _canonical(values) for section, values in self.settings.items()}
        self.tools_seed = hash((alias_of(params.model_id), settings["tools"]))
        self.system_seed = hash((self.tools_seed, params.tools_end[0], settings["system"]))
        self.messages_seed = hash((self.system_seed, params.system_end[0], settings["messages"]))

    def back_from(self, marker: Marker) -> Iterator[_Position]:
        """The end of the marked block, then of each block before it."""
        params = self.params
        if marker.prefix is not None:
            start = marker.prefix.prompt_start
            for prefix in takewhile(lambda prefix: prefix.length > start[0], marker.prefix.backwards()):
                first = start[1] if prefix.length - 1 == start[0] else 0
                count = marker.block + 1 if prefix is marker.prefix else len(prefix.block_ends)
                for index in reversed(range(first, count)):
                    digest, weight = prefix.block_ends[index]
                    kind = type_of(prefix.message.blocks[index])
                    yield _Position(hash((self.messages_seed, digest)), self.messages_start + weight, kind)
        if marker.section != "tools":
            count = marker.block + 1 if marker.section == "system" else len(params.system)
            for digest, weight in reversed(params.system_ends[:count]):
                yield _Position(hash((self.system_seed, digest)), weight)
        count = marker.block + 1 if marker.section == "tools" else len(params.tools)
        for digest, weight in reversed(params.tool_ends[:count]):
            yield _Position(hash((self.tools_seed, digest)), weight)


_shared_prompt = lru_cache(maxsize=16)(_Prompt)


def _prompt_of(exchange: Exchange) -> _Prompt:
    return _shared_prompt(exchange.params, "citations" in exchange.prefix.features, exchange.prefix.images > 0)


class PromptCache:
    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}
        self._now = 0.0

    def use(self, exchange: Exchange, passes: Sequence[Pass], markers: list[Marker] | None = None) -> CacheUse:
        """Read and write as the API would, with the request's own markers or with others."""
        markers = exchange.markers if markers is None else markers
        # A marker before the latest compaction block is dropped with the history around it.
        start = exchange.prefix.prompt_start
        use = CacheUse(passes, [m for m in markers if m.prefix is None or (m.prefix.length - 1, m.block) >= start])
        if not (passes and use.markers):
            return CacheUse(passes)
        # A request without a timestamp is taken to follow the one before at once.
        self._now = self._now if exchange.time is None else exchange.time
        prompt = _prompt_of(exchange)
        for each in passes:
            marked_tokens = self._run(prompt, each, [*use.markers, *filter(None, [each.result])], use)
            if not use.marked_tokens:
                use.marked_tokens, use.prompt_read = marked_tokens[: len(use.markers)], use.read
        use.beyond_lookback = self._missed_previous_write(prompt, exchange, use)
        return use

    def _run(self, prompt: _Prompt, one: Pass, markers: list[Marker], use: CacheUse) -> list[int]:
        """Adds one pass to `use`, and gives the tokens up to each marker."""
        ends, hits = [], []
        for marker in markers:
            positions = prompt.back_from(marker)
            ends.append(next(positions))
            if hit := self._look_back(chain(ends[-1:], positions)):
                hits.append(hit)
                self._entries[hit.key].used_at = self._now
        best = max(hits, key=lambda hit: hit.weight, default=_Position(0, 0.0))
        cached = read = min(one.tokens, self._entries[best.key].tokens) if hits else 0
        use.read += read
        # What was read is known, and so are the few tokens that open the answer. The estimate shares out the rest.
        unknown = max(0.0, one.tokens - PER_REQUEST - read)
        unknown_weight = max(1.0, one.weight - PER_REQUEST - best.weight)
        marked_tokens = []
        for marker, end in zip(markers, ends, strict=True):
            if end.weight > best.weight:
                tokens = read + round(unknown * min(1.0, (end.weight - best.weight) / unknown_weight))
            else:
                tokens = round(read * end.weight / best.weight) if best.weight else 0
            # An estimate that falls just short of the minimum must not undo what the recording shows.
            if one.known_cached * _NEAR <= tokens < prompt.minimum <= one.known_cached:
                tokens = one.known_cached
            marked_tokens.append(tokens)
            if tokens < prompt.minimum or self._is_alive(end.key):
                continue
            self._entries[end.key] = _Entry(tokens, LIFETIMES[marker.ttl], self._now)
            if marker.ttl == "1h":
                use.written_1h += max(0, tokens - cached)
            else:
                use.written_5m += max(0, tokens - cached)
            cached = max(cached, tokens)
        return marked_tokens

    def _is_alive(self, key: int) -> bool:
        entry = self._entries.get(key)
        return entry is not None and self._now - entry.used_at <= entry.lifetime

    def _look_back(self, positions: Iterator[_Position]) -> _Position | None:
        left, previous_type = LOOKBACK, ""
        for position in positions:
            # A run of calls is one position, and so is a run of results.
            if position.block_type != previous_type or previous_type not in ("tool_use", "tool_result"):
                left -= 1
            if left < 0:
                break
            if self._is_alive(position.key):
                return position
            previous_type = position.block_type
        return None

    def _missed_previous_write(self, prompt: _Prompt, exchange: Exchange, use: CacheUse) -> bool:
        previous = exchange.echoed
        if previous is None or previous.cache_use is None or not previous.cache_use.markers:
            return False
        marker, last = previous.cache_use.markers[-1], use.markers[-1]
        if marker.prefix is None or last.prefix is None or use.read >= previous.cache_use.marked_tokens[-1]:
            return False
        if not last.prefix.extends(marker.prefix) or last.prefix.prompt_start != marker.prefix.prompt_start:
            return False
        written = next(prompt.back_from(marker))
        is_behind = written.weight < next(prompt.back_from(last)).weight
        return is_behind and self._is_alive(written.key) and self._entries[written.key].tokens > use.read
