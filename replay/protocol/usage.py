"""A model of the prompt cache, and the usage and diagnostics that it gives the request which the client sends today."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, pairwise, takewhile
from typing import NamedTuple

import orjson

from . import tokens
from .blocks import (
    KEPT,
    blocks_of,
    calling_code_id,
    is_programmatic_round,
    is_server_result,
    is_summary,
    of_type,
    type_of,
)
from .exchange import Exchange
from .history import Message
from .markers import LIFETIMES, CacheUse, Marker, Pass
from .models import alias_of
from .params import Params
from .tokens import PER_REQUEST
from .tools import is_web_tool
from .traffic import Answer
from .values import Json, as_count, as_dict, as_text, to_json, without_nulls

LOOKBACK = 20
# For a model whose own are not known.
_USUAL_MINIMUM = 1024
_USUAL_EFFORT = "high"
_NEAR = 0.7
_INPUT_KEYS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
# These bear on the price, and not on the cache.
_BILLING_KEYS = ("iterations", "service_tier", "inference_geo", "speed")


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


def recorded_usage(answer: Answer | None) -> Json:
    return as_dict(answer.message.get("usage")) if answer else {}


def has_counts(answer: Answer | None) -> bool:
    usage = recorded_usage(answer)
    return "output_tokens" in usage and ("input_tokens" in usage or total_input(usage) > 0)


def is_made_up(answer: Answer) -> bool:
    """Whether someone wrote the message. Whatever the API sent counts its tokens, and only Converse names no model."""
    return ("model" not in answer.message and KEPT not in answer.stream) or not has_counts(answer)


def prompt_usage(answer: Answer | None) -> Json:
    """The recorded usage for the prompt that was sent. After a compaction, the totals count only the summary."""
    usage = recorded_usage(answer)
    steps = of_type(blocks_of(usage["iterations"]), "compaction") if "iterations" in usage else []
    return steps[0] if steps else usage


def _passes(exchange: Exchange, content: list[Json]) -> list[tuple[float, Marker | None]]:
    """The weight of the prompt each time that the model begins to write, and the server result that it follows."""
    if not any(map(is_server_result, content)):
        return [(exchange.weight, None)]
    answered = exchange.prefix.extended(Message({"role": "assistant", "content": content}, b""), set())
    start = exchange.weight - exchange.prefix.weight
    passes: list[tuple[float, Marker | None]] = []
    # What a script calls, and gets back, does not bring the model in.
    seen = [(index, block) for index, block in enumerate(content) if not calling_code_id(block)]
    for (index, before), (_, block) in pairwise([(-1, {}), *seen]):
        if is_server_result(block):
            continue
        if index < 0:
            passes.append((exchange.weight, None))
        elif is_server_result(before):
            passes.append((start + answered.block_ends[index][1], Marker({}, "", "messages", index, answered)))
    return passes or [(exchange.weight, None)]


def _share_out(total: int, weights: list[float], scale: float) -> list[int]:
    """Shares a recorded total among the passes. The prompt is better estimated than what server tools bring in."""
    if len(weights) == 1:
        return [total]
    prompt = min(weights[0] * scale, total / len(weights))
    growth = [weight - weights[0] for weight in weights]
    per_weight = (total - prompt * len(weights)) / (sum(growth) or 1)
    earlier = [int(prompt + grown * per_weight) for grown in growth[:-1]]
    return [*earlier, total - sum(earlier)]


def _use(
    cache: PromptCache, exchange: Exchange, content: list[Json], usage: Json, recorded_weight: float | None
) -> CacheUse:
    recorded, scale = total_input(usage), exchange.params.token_scale
    if is_programmatic_round(content) and not recorded:
        return CacheUse()
    passes = _passes(exchange, content)
    weights = [weight for weight, _ in passes]
    if recorded:
        change = (exchange.weight - (recorded_weight or exchange.weight)) * len(passes)
        # Files and server tools can put a recording far from the estimate, which says nothing about new text.
        per_weight = min(max(recorded / (sum(weights) - change), scale / 2), scale * 2)
        sizes = _share_out(max(1, recorded + round(change * per_weight)), weights, scale)
    else:
        sizes = [round(weight * scale) for weight in weights]
    known = cached_input(usage) if recorded_weight == exchange.weight and len(passes) == 1 else 0
    sized = [Pass(size, weight, result, known) for size, (weight, result) in zip(sizes, passes, strict=True)]
    return cache.use(exchange, sized)


def _split_after_summary(content: list[Json]) -> tuple[list[Json], list[Json]]:
    """The last summary and all before it, which may be nothing, and the rest."""
    end = max((index + 1 for index, block in enumerate(content) if is_summary(block)), default=0)
    return content[:end], content[end:]


def meter(cache: PromptCache, exchange: Exchange, answer: Answer, recorded_weight: float | None = None) -> CacheUse:
    """Put the exchange through the cache.

    A recorded total is the truth for the request that was recorded, whose weight is `recorded_weight` if it
    is not the present one. Only the difference between the two is estimated.
    """
    summary, rest = _split_after_summary(answer.content)
    use = _use(cache, exchange, summary or rest, prompt_usage(answer), recorded_weight)
    if summary and rest:
        compacted = exchange.prefix.extended(Message({"role": "assistant", "content": summary}, b""), set())
        use.after_compaction = _use(cache, exchange.with_history(compacted), rest, recorded_usage(answer), None)
    elif summary:
        use.after_compaction = CacheUse()
    return use


def _billing(exchange: Exchange, recorded: Json) -> Json:
    """What the request asks for today comes before what was recorded."""
    fields, model = exchange.params.data, exchange.params.model
    usage = {"service_tier": "standard", "inference_geo": "global" if model.inference_geo else "not_available"}
    usage |= {key: recorded[key] for key in _BILLING_KEYS if recorded.get(key)}
    usage |= {key: fields[key] for key in ("inference_geo", "speed") if as_text(fields.get(key))}
    # Some models accept `fast`, and run and bill at the standard speed.
    return usage | {"speed": "standard"} if "speed" in usage and model.fast_mode == "standard" else usage


def _output_tokens(exchange: Exchange, content: list[Json], recorded: Json) -> int:
    if exchange.params.data.get("max_tokens") == 0:
        return 0
    written = [block for block in content if not calling_code_id(block)]
    return as_count(recorded.get("output_tokens")) or tokens.output_tokens(written, exchange.params.model_id)


def simulated_usage(exchange: Exchange, answer: Answer, use: CacheUse | None = None) -> Json:
    """`usage` from the cache model, for an exchange that has its `cache_use`. `use` is from another run of it."""
    assert exchange.cache_use is not None
    use, after_compaction = use or exchange.cache_use, exchange.cache_use.after_compaction
    if not use.passes:
        return {"input_tokens": 0, "output_tokens": 0}
    recorded = recorded_usage(answer)
    if after_compaction is None:
        usage = use.usage(_output_tokens(exchange, answer.content, recorded)) | _billing(exchange, recorded)
    else:
        summary, rest = _split_after_summary(answer.content)
        summarising = use.usage(_output_tokens(exchange, summary, prompt_usage(answer))) | {"type": "compaction"}
        answering = after_compaction.usage(_output_tokens(exchange, rest, recorded) if rest else 0)
        iterations = [summarising, answering | {"type": "message"}] if rest else [summarising]
        usage = answering | _billing(exchange, recorded) | {"iterations": iterations}
    kinds = [block.get("type") for block in answer.content]
    counts = {f"{tool}_requests": kinds.count(f"{tool}_tool_result") for tool in ("web_search", "web_fetch")}
    if given := as_dict(recorded.get("server_tool_use")):
        usage["server_tool_use"] = dict.fromkeys(counts, 0) | given
    elif any(counts.values()):
        usage["server_tool_use"] = counts
    return usage


def served_usage(exchange: Exchange, answer: Answer) -> Json:
    """The answer's own usage. The model fills in only what a scripted turn leaves out."""
    usage = recorded_usage(answer)
    if not has_counts(answer):
        return simulated_usage(exchange, answer) | usage
    return _billing(exchange, usage) | usage if is_made_up(answer) else usage


def prompt_tokens(exchange: Exchange) -> int:
    """The size of the prompt, which is less than the total input when server tools ran."""
    return exchange.cache_use.passes[0].tokens if exchange.cache_use and exchange.cache_use.passes else 0


def diagnose(exchange: Exchange) -> Json | None:
    """The answer to `diagnostics: {previous_message_id}`; null when nothing diverged."""
    previous_id = as_text(as_dict(exchange.params.data.get("diagnostics")).get("previous_message_id"))
    if not previous_id:
        return None
    previous = exchange.issued.by_message_id.get(previous_id)
    if previous is None:
        return {"cache_miss_reason": {"type": "previous_message_not_found"}}
    now, then = exchange.params, previous.params
    changes = {
        "model_changed": alias_of(now.model_id) != alias_of(then.model_id),
        "tools_changed": now.tools_end[0] != then.tools_end[0],
        "system_changed": now.system_end[0] != then.system_end[0],
        "messages_changed": not exchange.prefix.extends(previous.prefix),
    }
    if cause := next((name for name, changed in changes.items() if changed), None):
        shared = min(prompt_tokens(exchange), prompt_tokens(previous))
        missed = max(0, shared - (exchange.cache_use.read if exchange.cache_use else 0))
        return {"cache_miss_reason": {"type": cause, "cache_missed_input_tokens": missed}}
    if cache_settings(exchange) != cache_settings(previous):
        return {"cache_miss_reason": {"type": "unavailable"}}
    return None
