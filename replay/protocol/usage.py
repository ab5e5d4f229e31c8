"""Simulated usage and cache diagnostics for the request that the client sends today."""

from __future__ import annotations

from itertools import pairwise

from . import tokens
from .blocks import calling_code_id, is_programmatic_round, is_server_result
from .cache import PromptCache, cached_input, message_settings, total_input
from .cache_use import CacheUse, Pass
from .exchange import Exchange
from .history import Message
from .markers import Marker
from .models import alias_of
from .traffic import Answer
from .values import Json, as_count, as_dict, as_text

# These bear on the price, and not on the cache.
_BILLING_KEYS = ("iterations", "service_tier", "inference_geo", "speed")


def recorded_usage(answer: Answer | None) -> Json:
    return as_dict(answer.message.get("usage")) if answer else {}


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
    """A recorded total among the passes. The prompt is better estimated than what server tools bring in."""
    prompt = min(weights[0] * scale, total / len(weights))
    growth = [weight - weights[0] for weight in weights]
    per_weight = (total - prompt * len(weights)) / (sum(growth) or 1)
    earlier = [int(prompt + grown * per_weight) for grown in growth[:-1]]
    return [*earlier, total - sum(earlier)]


def meter(cache: PromptCache, exchange: Exchange, answer: Answer, recorded_weight: float | None = None) -> None:
    """Put the exchange through the cache.

    A recorded total is the truth for the request that was recorded, whose weight is `recorded_weight` if it
    is not the present one. Only the difference between the two is estimated.
    """
    content, recorded, scale = answer.content, total_input(recorded_usage(answer)), exchange.params.token_scale
    if is_programmatic_round(content) and not recorded:
        exchange.cache_use = CacheUse()
        return
    passes = _passes(exchange, content)
    weights = [weight for weight, _ in passes]
    if recorded:
        change = (exchange.weight - (recorded_weight or exchange.weight)) * len(passes)
        # Files and server tools can put a recording far from the estimate, which says nothing about new text.
        per_weight = min(max(recorded / (sum(weights) - change), scale / 2), scale * 2)
        sizes = _share_out(max(1, recorded + round(change * per_weight)), weights, scale)
    else:
        sizes = [round(weight * scale) for weight in weights]
    known = cached_input(recorded_usage(answer)) if recorded_weight == exchange.weight and len(passes) == 1 else 0
    sized = [Pass(size, weight, result, known) for size, (weight, result) in zip(sizes, passes, strict=True)]
    exchange.cache_use = cache.use(exchange, sized)


def simulated_usage(exchange: Exchange, answer: Answer, use: CacheUse | None = None) -> Json:
    """`usage` from the cache model, for an exchange that `meter` has seen. `use` is from another run of the model."""
    use = use or exchange.cache_use
    assert use is not None
    if not use.passes:
        return {"input_tokens": 0, "output_tokens": 0}
    recorded = recorded_usage(answer)
    written = [block for block in answer.content if not calling_code_id(block)]
    output = as_count(recorded.get("output_tokens")) or tokens.output_tokens(written, exchange.params.model_id)
    usage = use.usage(output) | {key: recorded[key] for key in _BILLING_KEYS if recorded.get(key)}
    searches = sum(block.get("type") == "web_search_tool_result" for block in answer.content)
    if server_use := recorded.get("server_tool_use") or (searches and {"web_search_requests": searches}):
        usage["server_tool_use"] = {"web_fetch_requests": 0} | as_dict(server_use)
    return usage


def served_usage(exchange: Exchange, answer: Answer) -> Json:
    """The answer's own usage. The model fills in only what a scripted turn leaves out."""
    usage = recorded_usage(answer)
    is_complete = "output_tokens" in usage and ("input_tokens" in usage or total_input(usage))
    return usage if is_complete else simulated_usage(exchange, answer) | usage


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
    if message_settings(exchange) != message_settings(previous):
        return {"cache_miss_reason": {"type": "unavailable"}}
    return None
