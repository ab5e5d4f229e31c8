"""A model of the prompt cache: what each request would read and write."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import orjson

from .blocks import type_of
from .cache_use import CacheUse, Pass
from .exchange import Exchange
from .markers import LIFETIMES, Marker
from .models import alias_of
from .params import is_web_tool
from .tokens import PER_REQUEST
from .values import Json, as_count, as_dict, compact, to_json, without_nulls

LOOKBACK = 20
# For a model whose minimum is not known.
_USUAL_MINIMUM = 1024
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


def message_settings(exchange: Exchange) -> Json:
    """What invalidates cached messages when it changes, and leaves tools and system alone."""
    params = exchange.params
    choice = {key: value for key, value in params.tool_choice.items() if value}
    return {
        "tool_choice": choice if choice != {"type": "auto"} else {},
        "thinking": without_nulls(params.thinking),
        "output_config": as_dict(params.data.get("output_config")).get("effort"),
        "images": exchange.prefix.images > 0,
    }


def _canonical(settings: Json) -> bytes:
    return to_json(settings, option=orjson.OPT_SORT_KEYS)


class _Prompt:
    """The cache keys of one request. Each section's keys depend on all the sections before it."""

    def __init__(self, exchange: Exchange) -> None:
        self.params = params = exchange.params
        self.minimum = params.model.min_cached_tokens or _USUAL_MINIMUM
        self.messages_start = exchange.weight - PER_REQUEST - exchange.prefix.weight
        self.tools_seed = hash(alias_of(params.model_id))
        switches = [params.data.get("speed"), "citations" in exchange.prefix.features]
        switches += [type_of(tool) for tool in params.tools if is_web_tool(tool)]
        self.system_seed = hash((self.tools_seed, params.tools_end[0], compact(switches)))
        self.messages_seed = hash((self.system_seed, params.system_end[0], _canonical(message_settings(exchange))))

    def back_from(self, marker: Marker) -> Iterator[_Position]:
        """The end of the marked block, then of each block before it."""
        params = self.params
        if marker.prefix is not None:
            for prefix in marker.prefix.backwards():
                count = marker.block + 1 if prefix is marker.prefix else len(prefix.block_ends)
                for index in reversed(range(count)):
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
        use = CacheUse(passes, exchange.markers if markers is None else markers)
        if not (passes and use.markers):
            return CacheUse(passes)
        # A request without a timestamp is taken to follow the one before at once.
        self._now = self._now if exchange.time is None else exchange.time
        prompt = _Prompt(exchange)
        for each in passes:
            marked_tokens = self._run(prompt, each, [*use.markers, *filter(None, [each.result])], use)
            use.marked_tokens = use.marked_tokens or marked_tokens[: len(use.markers)]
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
        if not last.prefix.extends(marker.prefix):
            return False
        written = next(prompt.back_from(marker))
        is_behind = written.weight < next(prompt.back_from(last)).weight
        return is_behind and self._is_alive(written.key) and self._entries[written.key].tokens > use.read
