"""Simulated usage and cache diagnostics for the request that the client sends today."""

from __future__ import annotations

from itertools import pairwise

from . import tokens
from .blocks import KEPT, blocks_of, calling_code_id, is_programmatic_round, is_server_result, is_summary, of_type
from .cache import PromptCache, cache_settings, cached_input, total_input
from .exchange import Exchange
from .history import Message
from .markers import CacheUse, Marker, Pass
from .models import alias_of
from .traffic import Answer
from .values import Json, as_count, as_dict, as_text

# These bear on the price, and not on the cache.
_BILLING_KEYS = ("iterations", "service_tier", "inference_geo", "speed")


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
