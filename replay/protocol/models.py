"""Everything that depends on the model or the API version. A model that is not here skips those rules."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

AS_OF = "2026-12-25"

OLD_VERSION = "2023-06-01"
NEW_VERSION = "2026-10-21"
API_VERSIONS = (NEW_VERSION, OLD_VERSION)


class Model(NamedTuple):
    """The defaults claim no restriction, which is what an unknown model gets."""

    min_cached_tokens: int | None = None
    max_output_tokens: int | None = None
    # The largest window on offer, betas included.
    context_window: int | None = None
    snapshot: str | None = None
    prefill: bool = True
    sampling: bool = True
    system_role: bool = True
    forced_tools: bool = True
    programmatic_calls: bool = True
    binds_thinking_to_prefix: bool = False
    refused_thinking: tuple[str, ...] = ()
    effort_levels: tuple[str, ...] | None = None


_V4_5 = Model(4096, 64_000, 200_000, refused_thinking=("adaptive", "between_tools"))
_V4_6 = Model(4096, 128_000, 1_000_000, prefill=False, system_role=False, refused_thinking=("between_tools",))
_V5 = Model(512, 128_000, 1_000_000, prefill=False, sampling=False, refused_thinking=("enabled", "between_tools"))
_ALWAYS_THINKS = _V5._replace(refused_thinking=("enabled", "disabled", "between_tools"))
_NEVER_FORCED = _ALWAYS_THINKS._replace(forced_tools=False)
_BINDS_THINKING = _NEVER_FORCED._replace(binds_thinking_to_prefix=True)

MODELS: dict[str, Model] = {
    "claude-opus-5-6": Model(),
    "claude-sonnet-5-6": Model(),
    "claude-fable-5-2": _BINDS_THINKING,
    "claude-mythos-5-2": _BINDS_THINKING,
    "claude-haiku-5-5": _V5,
    "claude-sonnet-5-5": _NEVER_FORCED._replace(refused_thinking=("enabled", "disabled")),
    "claude-opus-5-5": _NEVER_FORCED,
    "claude-fable-5-1": _NEVER_FORCED,
    "claude-mythos-5-1": _BINDS_THINKING,
    "claude-opus-5": _V5,
    "claude-sonnet-5": _V5._replace(min_cached_tokens=1024),
    "claude-fable-5": _ALWAYS_THINKS,
    "claude-mythos-5": _ALWAYS_THINKS,
    "claude-opus-4-8": _V5._replace(min_cached_tokens=1024),
    "claude-opus-4-7": _V5._replace(min_cached_tokens=2048, system_role=False),
    "claude-opus-4-6": _V4_6._replace(effort_levels=("high", "low", "max", "medium")),
    "claude-sonnet-4-6": _V4_6._replace(min_cached_tokens=1024),
    "claude-opus-4-5": _V4_5._replace(snapshot="20251101"),
    "claude-sonnet-4-5": _V4_5._replace(
        min_cached_tokens=1024, context_window=1_000_000, system_role=False, snapshot="20250929"
    ),
    "claude-haiku-4-5": _V4_5._replace(system_role=False, programmatic_calls=False, snapshot="20251001"),
}

# Clouds and gateways wrap an id: `us.anthropic.claude-haiku-4-5-20251001-v1:0`, `claude-opus-4-5@20251101`.
_WRAPPED_ID = re.compile(r"(claude-[a-z0-9-]{1,40}?)(?:[-@]\d{8}|-latest|@default)?(?:-v\d+(?::\d+)?)?$")
_GENERATION = re.compile(r"claude-[a-z]+-(\d{1,2})(?:-(\d{1,2}))?$")


@lru_cache(maxsize=256)
def alias_of(model_id: str) -> str:
    match = _WRAPPED_ID.search(model_id)
    return match[1] if match else model_id


def model_for(model_id: str) -> Model:
    return MODELS.get(alias_of(model_id), Model())


def dated_id(model_id: str) -> str:
    """The API answers an alias with its dated id."""
    snapshot = MODELS.get(model_id, Model()).snapshot
    return f"{model_id}-{snapshot}" if snapshot else model_id


def has_dense_tokenizer(model_id: str) -> bool:
    """Models from 4.7 on count more tokens for the same text."""
    match = _GENERATION.match(alias_of(model_id))
    return match is not None and (int(match[1]), int(match[2] or 0)) >= (4, 7)
