"""Simulated usage and cache diagnostics for the request that the client sends today."""

from __future__ import annotations

from . import tokens
from .blocks import SERVER_CALL_TYPES, is_script_round, is_server_result, of_type, script_of
from .cache import CacheUse, PromptCache, message_settings, total_input
from .exchange import Exchange
from .models import alias_of
from .traffic import Answer
from .values import Json, as_count, as_dict, as_text


def recorded_usage(answer: Answer | None) -> Json:
    return as_dict(answer.message.get("usage")) if answer else {}


def meter(cache: PromptCache, exchange: Exchange, answer: Answer, recorded_weight: float | None = None) -> None:
    """Put the exchange through the cache.

    A recorded total is the truth for the request that was recorded, whose weight is `recorded_weight` if it
    is not the present one. Only the difference between the two is estimated.
    """
    if is_script_round(answer.content) and not total_input(recorded_usage(answer)):
        exchange.cache_use = CacheUse(0, [], [])
        return
    recorded = total_input(recorded_usage(answer))
    if not recorded:
        exchange.cache_use = cache.use(exchange, exchange.estimated_tokens)
        return
    weight = recorded_weight or exchange.weight
    scale = exchange.params.token_scale
    # Files and server tools can put a recording far from the estimate, which says nothing about new text.
    per_weight = min(max(recorded / weight, scale / 2), scale * 2)
    total = max(1, recorded + round((exchange.weight - weight) * per_weight))
    # With server tools the total covers several passes over the prompt, and only the first one is marked.
    passes = any(of_type([block], *SERVER_CALL_TYPES) or is_server_result(block) for block in answer.content)
    exchange.cache_use = cache.use(exchange, min(total, exchange.estimated_tokens) if passes else total)
    exchange.cache_use.total = total


def simulated_usage(exchange: Exchange, answer: Answer) -> Json:
    """`usage` from the cache model, for an exchange that `meter` has seen."""
    assert exchange.cache_use is not None
    if exchange.cache_use.total == 0:
        return {"input_tokens": 0, "output_tokens": 0}
    recorded = recorded_usage(answer)
    written = [block for block in answer.content if not script_of(block)]
    output = as_count(recorded.get("output_tokens")) or tokens.output_tokens(written, exchange.params.model_id)
    usage = exchange.cache_use.usage(output)
    searches = sum(block.get("type") == "web_search_tool_result" for block in answer.content)
    if server_use := recorded.get("server_tool_use") or (searches and {"web_search_requests": searches}):
        usage["server_tool_use"] = {"web_fetch_requests": 0} | as_dict(server_use)
    return usage


def served_usage(exchange: Exchange, answer: Answer) -> Json:
    """The answer's own usage. The model fills in only what a scripted turn leaves out."""
    usage = recorded_usage(answer)
    is_complete = "output_tokens" in usage and ("input_tokens" in usage or total_input(usage))
    return usage if is_complete else simulated_usage(exchange, answer) | usage


def diagnose(exchange: Exchange) -> Json | None:
    """The answer to `diagnostics: {previous_message_id}`; null when nothing diverged."""
    previous_id = as_text(as_dict(exchange.params.data.get("diagnostics")).get("previous_message_id"))
    if not previous_id:
        return None
    previous = exchange.ledger.by_message_id.get(previous_id)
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
        shared = min(use.total if (use := e.cache_use) else 0 for e in (exchange, previous))
        missed = max(0, shared - (exchange.cache_use.read if exchange.cache_use else 0))
        return {"cache_miss_reason": {"type": cause, "cache_missed_input_tokens": missed}}
    if message_settings(exchange) != message_settings(previous):
        return {"cache_miss_reason": {"type": "unavailable"}}
    return None
