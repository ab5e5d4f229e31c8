"""A model of the prompt cache: what each request would read and write."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

import orjson

from .blocks import type_of
from .cache_use import CacheUse, Pass
from .exchange import Exchange
from .markers import LIFETIMES, Marker
from .models import alias_of
from .params import Params, is_web_tool
from .tokens import PER_REQUEST
from .values import Json, as_count, as_dict, to_json, without_nulls

LOOKBACK = 20
# For a model whose own are not known.
_USUAL_MINIMUM = 1024
_USUAL_EFFORT = "high"
_NEAR = 0.7
_INPUT_KEYS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def total_input(usage: Json) -> int:
    return sum(max(0, as_count(usage.get(key))) for key in _INPUT_KEYS)


def cached_input(usage: Json) -> int:
    return total_input(usage | {"input_tokens": 0})


class _Position(NamedTuple):
    key: int
    weight: float
    block_type: str = ""


class _Entry(NamedTuple):
    tokens: int
    lifetime: float
    used_at: float


def output_format(params: Params) -> object:
    return as_dict(params.data.get("output_config")).get("format") or params.data.get("output_format")


def cache_settings(exchange: Exchange) -> dict[str, Json]:
    """Beside the text of the prompt, what the cache depends on, under the first section that a change invalidates.

    A default is the same whether it is written out or not.
    """
    params = exchange.params
    choice = {key: value for key, value in params.tool_choice.items() if value}
    effort = as_dict(params.data.get("output_config")).get("effort")
    return {
        "tools": {"output_config.format": output_format(params)},
        "system": {
            "speed": "fast" if params.data.get("speed") == "fast" else None,
            "citations": "citations" in exchange.prefix.features,
            "web tools": [type_of(tool) for tool in params.tools if is_web_tool(tool)],
        },
        "messages": {
            "tool_choice": choice if choice != {"type": "auto"} else {},
            "thinking": without_nulls(params.thinking),
            "output_config.effort": None if effort == (params.model.default_effort or _USUAL_EFFORT) else effort,
            "images": exchange.prefix.images > 0,
        },
    }


def _canonical(settings: Json) -> bytes:
    return to_json(settings, option=orjson.OPT_SORT_KEYS)


class _Prompt:
    """The cache keys of one request. Each section's keys depend on all the sections before it."""

    def __init__(self, exchange: Exchange) -> None:
        self.params = params = exchange.params
        self.minimum = params.model.min_cached_tokens or _USUAL_MINIMUM
        self.messages_start = exchange.weight - PER_REQUEST - exchange.prefix.weight
        settings = {section: _canonical(values) for section, values in cache_settings(exchange).items()}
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
        prompt = _Prompt(exchange)
        for each in passes:
            marked_tokens = self._run(prompt, each, [*use.markers, *filter(None, [each.result])], use)
            if not use.marked_tokens:
                use.marked_tokens, use.prompt_read = marked_tokens[: len(use.markers)], use.read
        use.beyond_lookback = self._missed_previous_write(prompt, exchange, use)
        return use

    def _run(self, prompt: _Prompt, one: Pass, markers: list[Marker], use: CacheUse) -> list[int]:
        """Adds one pass to `use`, and gives the tokens up to each marker."""
        hits = [hit for marker in markers if (hit := self._look_back(prompt, marker))]
        for hit in hits:
            self._entries[hit.key] = self._entries[hit.key]._replace(used_at=self._now)
        best = max(hits, key=lambda hit: hit.weight, default=_Position(0, 0.0))
        cached = read = min(one.tokens, self._entries[best.key].tokens) if hits else 0
        use.read += read
        # What was read is known, and so are the few tokens that open the answer. The estimate shares out the rest.
        unknown = max(0.0, one.tokens - PER_REQUEST - read)
        unknown_weight = max(1.0, one.weight - PER_REQUEST - best.weight)
        marked_tokens = []
        for marker in markers:
            end = next(prompt.back_from(marker))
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

    def _look_back(self, prompt: _Prompt, marker: Marker) -> _Position | None:
        positions, previous_type = LOOKBACK, ""
        for position in prompt.back_from(marker):
            # A run of calls is one position, and so is a run of results.
            if position.block_type != previous_type or previous_type not in ("tool_use", "tool_result"):
                positions -= 1
            if positions < 0:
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
