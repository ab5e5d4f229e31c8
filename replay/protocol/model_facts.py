"""What is known of each model: the catalogue's data, by the source that states it.

A later fact overrides an earlier one, except that the fields in `ADDED_UP` add up. What no source states stays
unset, and an unset value refuses nothing.
"""

from __future__ import annotations

from itertools import takewhile
from typing import Any, NamedTuple

DOCS = "https://platform.claude.com/docs/en"


class Fact(NamedTuple):
    """What one source says of some models."""

    source: str
    # When the copy of the source that we read was made or, if that is unknown, when we read it.
    date: str
    models: tuple[str, ...]
    # Fields of `Model`.
    values: dict[str, Any]


class Source(NamedTuple):
    """Where a fact about a model or a beta comes from."""

    place: str
    date: str

    def says(self, models: str | tuple[str, ...], **values: Any) -> Fact:
        names = (models,) if isinstance(models, str) else models
        return Fact(self.place, self.date, _ids(*names), values)


def _ids(*names: str) -> tuple[str, ...]:
    return tuple(f"claude-{name}" for name in names)


def page(path: str, date: str = "2026-08-22") -> Source:
    return Source(f"{DOCS}/{path}", date)


SDK = Source("the types of the `anthropic` package, version 2.25.0", "2026-12-25")
LIVE_CALLS = Source("public logs of live calls", "2026-10-11")
REPORTS = Source("errors quoted in public bug reports", "2026-12-26")

ADDED_UP = ("refused_tools", "refused_advisors", "disputed")

_V5_6 = ("opus-5-6", "sonnet-5-6")
_V5_2 = ("fable-5-2", "mythos-5-2")
_V5_5 = ("haiku-5-5", "sonnet-5-5", "opus-5-5")
_V5_1 = ("fable-5-1", "mythos-5-1")
_V5_0 = ("opus-5", "sonnet-5", "fable-5", "mythos-5")
_V5 = (*_V5_6, *_V5_2, *_V5_5, *_V5_1, *_V5_0)
_FROM_4_7 = (*_V5, "opus-4-8", "opus-4-7")
_V4_6 = ("opus-4-6", "sonnet-4-6")
_FROM_4_6 = (*_FROM_4_7, *_V4_6)
_V4_5 = ("opus-4-5", "sonnet-4-5", "haiku-4-5")
_V4 = ("opus-4-1", "opus-4", "sonnet-4")
_V3 = ("3-7-sonnet", "3-5-haiku", "3-5-sonnet", "3-haiku", "3-opus", "3-sonnet")
_V2 = ("2.1", "2.0", "1.3", "1.2", "1.1", "1.0", "instant-1.2", "instant-1.1", "instant-1.0")
_UP_TO_4_5 = (*_V4_5, *_V4, *_V3)
_FABLE_AND_MYTHOS = (*_V5_2, *_V5_1, "fable-5", "mythos-5")

_TOOLS_OF_2024 = ("bash_20241022", "computer_20241022", "text_editor_20241022")
_OLD_TOOLS = (*_TOOLS_OF_2024, "text_editor_20250124", "text_editor_20250429")
_TOOLSETS = ("browser_toolset_20260801", "computer_toolset_20260801")
_TOOL_SEARCH = tuple(f"tool_search_tool_{kind}{date}" for kind in ("bm25", "regex") for date in ("", "_20251119"))

_OVERVIEW = page("about-claude/models/overview")
_DEPRECATIONS = page("about-claude/model-deprecations")
_LATER_DEPRECATIONS = page("about-claude/model-deprecations", "2026-11-15")
_MIGRATION = page("about-claude/models/migration-guide")
_ERRORS = page("api/errors", "2026-12-30")
_WINDOWS = page("build-with-claude/context-windows")
_CACHING = page("build-with-claude/prompt-caching", "2026-12-25")
_VISION = page("build-with-claude/vision")
_THINKING = page("build-with-claude/thinking-troubleshooting")
_EFFORT = page("build-with-claude/effort")
_FAST_MODE = page("build-with-claude/fast-mode", "2026-12-30")
_COMPUTER = page("agents-and-tools/tool-use/computer-use-tool", "2026-12-30")
_ADVISOR = page("agents-and-tools/tool-use/advisor-tool", "2026-12-30")
_FALLBACKS = page("build-with-claude/fallback-credit", "2026-12-30")
_PREFIX_CHECKS = page("build-with-claude/preserved-thinking/prefix-checks", "2026-12-30")
_TASK_BUDGETS = page("build-with-claude/task-budgets", "2026-12-30")
_FABLE_5_2 = page("models/fable-5-2/whats-new-fable-5-2", "2026-12-30")
_OPUS_5_5 = page("models/opus-5-5/migration-guide", "2026-12-26")
_SONNET_5_5 = page("models/sonnet-5-5/whats-new-sonnet-5-5", "2026-12-26")
_OPUS_5_6 = page("models/opus-5-6/whats-new-opus-5-6", "2026-12-26")
_SONNET_5_6 = page("models/sonnet-5-6/whats-new-sonnet-5-6", "2026-12-26")


def _retired(models: str | tuple[str, ...], deprecated_on: str, retires_on: str, replacement: str) -> Fact:
    dates = {"deprecated_on": deprecated_on, "retires_on": retires_on}
    return _DEPRECATIONS.says(models, lifecycle="retired", replacement=f"claude-{replacement}", **dates)


# The least capable first. An advisor must rank with the model that it advises, or above it.
_ADVISOR_RANKS = (
    _UP_TO_4_5,
    ("sonnet-4-6",),
    ("opus-4-6",),
    ("sonnet-5", "haiku-5-5"),
    ("opus-4-7", "opus-4-8"),
    ("sonnet-5-5",),
    ("opus-5", "opus-5-5", "fable-5", "mythos-5"),
    _V5_1,
    _V5_2,
)


def _weaker_than(model: str) -> tuple[str, ...]:
    lower = takewhile(lambda rank: model not in rank, _ADVISOR_RANKS)
    return _ids(*(name for rank in lower for name in rank))


# From the release notes and each model's own page.
_RELEASES: dict[str | tuple[str, ...], str] = {
    _V5_6: "2026-12-21",
    _V5_2: "2026-11-09",
    "haiku-5-5": "2026-10-07",
    "sonnet-5-5": "2026-09-28",
    "opus-5-5": "2026-09-22",
    _V5_1: "2026-09-01",
    "opus-5": "2026-07-24",
    "sonnet-5": "2026-06-30",
    ("fable-5", "mythos-5"): "2026-06-09",
    "opus-4-8": "2026-05-28",
    "opus-4-7": "2026-04-16",
    "mythos-preview": "2026-04-07",
    "sonnet-4-6": "2026-02-17",
    "opus-4-6": "2026-02-05",
    "opus-4-5": "2025-11-24",
    "haiku-4-5": "2025-10-15",
    "sonnet-4-5": "2025-09-29",
    "opus-4-1": "2025-08-05",
    ("opus-4", "sonnet-4"): "2025-05-22",
    "3-7-sonnet": "2025-02-24",
}
_SNAPSHOTS = {
    "opus-4-5": "20251101",
    "sonnet-4-5": "20250929",
    "haiku-4-5": "20251001",
    "opus-4-1": "20250805",
    "opus-4": "20250514",
    "sonnet-4": "20250514",
    "3-7-sonnet": "20250219",
    "3-5-haiku": "20241022",
    "3-5-sonnet": "20241022",
    "3-haiku": "20240307",
    "3-opus": "20240229",
    "3-sonnet": "20240229",
}

FACTS = (
    # Which models there are, newest first, and until when.
    *(page("release-notes/overview", "2026-12-30").says(names, released_on=day) for names, day in _RELEASES.items()),
    SDK.says(_FROM_4_6, lifecycle="active"),
    _DEPRECATIONS.says("mythos-preview", lifecycle="deprecated", replacement="claude-mythos-5"),
    *(_DEPRECATIONS.says(name, snapshot=snapshot) for name, snapshot in _SNAPSHOTS.items()),
    SDK.says("opus-4-5", lifecycle="deprecated", retires_on="2027-01-22"),
    # The date has passed, but we have seen no source say that the retirement took place.
    _LATER_DEPRECATIONS.says(
        "sonnet-4-5",
        lifecycle="deprecated",
        deprecated_on="2026-09-30",
        retires_on="2026-11-30",
        replacement="claude-sonnet-5-5",
    ),
    _retired("opus-4-1", "2026-06-05", "2026-08-05", "opus-4-8"),
    _retired("opus-4", "2026-04-14", "2026-06-15", "opus-4-8"),
    _retired("sonnet-4", "2026-04-14", "2026-06-15", "sonnet-4-6"),
    _retired("3-haiku", "2026-02-19", "2026-04-20", "haiku-4-5"),
    _retired("3-5-haiku", "2025-12-19", "2026-02-19", "haiku-4-5"),
    _retired("3-7-sonnet", "2025-10-28", "2026-02-19", "sonnet-4-6"),
    _retired("3-5-sonnet", "2025-08-13", "2025-10-28", "sonnet-4-6"),
    _retired("3-opus", "2025-06-30", "2026-01-05", "opus-4-8"),
    _retired("3-sonnet", "2025-01-21", "2025-07-21", "sonnet-4-6"),
    _retired(_V2[:2], "2025-01-21", "2025-07-21", "opus-4-8"),
    _retired(_V2[2:], "2024-09-04", "2024-11-06", "haiku-4-5"),
    # Sizes. The beta that gave Sonnet 4 and 4.5 a million tokens ended on 2026-04-30.
    _WINDOWS.says((*_FROM_4_6, "mythos-preview"), context_window=1_000_000, max_output_tokens=128_000),
    _WINDOWS.says(_UP_TO_4_5, context_window=200_000),
    _OVERVIEW.says(_V4_5, max_output_tokens=64_000),
    page("models/sonnet-5-6/overview", "2026-12-26").says(
        "sonnet-5-6", context_window=1_000_000, max_output_tokens=128_000
    ),
    Source("https://docs.sim.ai/models/anthropic/claude-opus-5-6.md", "2026-12-21").says(
        "opus-5-6", context_window=1_000_000, max_output_tokens=128_000, default_effort="medium"
    ),
    page("build-with-claude/batch-processing", "2026-12-30").says(
        (*_V5_5, "opus-5", "sonnet-5", "opus-4-8", "opus-4-7", *_V4_6), max_batch_output_tokens=300_000
    ),
    _CACHING.says((*_V5_2, *_V5_5, *_V5_1, *_V5_0), min_cached_tokens=512),
    _CACHING.says(("sonnet-5", "opus-4-8", "sonnet-4-6", "sonnet-4-5", *_V4), min_cached_tokens=1024),
    _CACHING.says(("opus-4-7", "mythos-preview"), min_cached_tokens=2048),
    _CACHING.says(("opus-4-6", "opus-4-5", "haiku-4-5"), min_cached_tokens=4096),
    # Sampling, prefill and roles.
    _DEPRECATIONS.says((*_FROM_4_7, "mythos-preview"), sampling=False),
    _MIGRATION.says((*_V4_6, *_V4_5, "opus-4-1"), temperature_with_top_p=False),
    page("models/haiku-5-5/migration-guide", "2026-10-07").says(
        "haiku-5-5", top_p_of_one=False, temperature_with_top_p=False
    ),
    _ERRORS.says((*_FROM_4_6, "mythos-preview"), prefill=False),
    page("build-with-claude/mid-conversation-system-messages", "2026-12-30").says(_UP_TO_4_5, system_role=False),
    LIVE_CALLS.says(("opus-4-7", *_V4_6, "sonnet-4-5", "haiku-4-5"), system_role=False),
    # The page leaves both out of its list, yet a live call to Sonnet 5 was answered.
    page("build-with-claude/mid-conversation-system-messages").says(
        ("sonnet-5", "mythos-preview"), system_role=False, disputed=("system_role",)
    ),
    # Thinking.
    _THINKING.says((*_V5, "mythos-preview"), thinks_by_default=True),
    _THINKING.says(("opus-4-8", "opus-4-7", *_V4_6, *_UP_TO_4_5), thinks_by_default=False),
    _ERRORS.says(_UP_TO_4_5, refused_thinking=("adaptive", "between_tools")),
    _ERRORS.says(_V4_6, refused_thinking=("between_tools",)),
    _ERRORS.says(_FROM_4_7, refused_thinking=("enabled", "between_tools")),
    _ERRORS.says((*_FABLE_AND_MYTHOS, "opus-5-5"), refused_thinking=("enabled", "disabled", "between_tools")),
    _ERRORS.says("sonnet-5-5", refused_thinking=("enabled", "disabled")),
    _ERRORS.says("mythos-preview", refused_thinking=("disabled", "between_tools")),
    page("build-with-claude/extended-thinking").says(("haiku-4-5", "opus-4-6"), interleaved_budget=False),
    _PREFIX_CHECKS.says((*_V5_2, *_V5_5, *_V5_1), preserves_thinking=True),
    _PREFIX_CHECKS.says((*_V5_2, "mythos-5-1"), binds_thinking_to_prefix=True),
    _FABLE_5_2.says(_V5_2, reads_thinking_of=_ids(*_V5_2, *_V5_5, *_V5_1)),
    page("build-with-claude/preserved-thinking", "2026-12-30").says(_V5_1, reads_thinking_of=_ids(*_V5_1)),
    page("models/haiku-5-5/migration-guide", "2026-12-30").says(
        ("opus-5-5", "sonnet-5-5"), reads_thinking_of=_ids("haiku-5-5")
    ),
    # Effort.
    _EFFORT.says((*_V5_0, "opus-4-8", "opus-4-7"), effort_levels=("high", "low", "max", "medium", "xhigh")),
    _EFFORT.says((*_V4_6, "mythos-preview"), effort_levels=("high", "low", "max", "medium")),
    _EFFORT.says("opus-4-5", effort_levels=("high", "low", "medium")),
    _EFFORT.says(("sonnet-4-5", "haiku-4-5", *_V4, *_V3), effort_levels=()),
    _EFFORT.says((*_V5_0, "opus-4-8", "opus-4-7", *_V4_6, "opus-4-5", "mythos-preview"), default_effort="high"),
    _SONNET_5_5.says("sonnet-5-5", default_effort="high"),
    _OPUS_5_5.says("opus-5-5", default_effort="medium"),
    _FABLE_5_2.says(_V5_2, default_effort="high"),
    page("models/overview", "2026-12-30").says(_V5_1, default_effort="high"),
    page("models/overview", "2026-12-30").says("haiku-5-5", default_effort="medium"),
    page("build-with-claude/effort-per-message", "2026-12-30").says(
        ("sonnet-5", "fable-5", "mythos-5", "mythos-preview", "opus-4-8", "opus-4-7", *_V4_6, *_UP_TO_4_5),
        effort_per_message=False,
    ),
    _EFFORT.says("opus-5", top_effort_needs_thinking=True),
    _ERRORS.says(("sonnet-5-5", "haiku-5-5"), top_effort_needs_thinking=True, effort_change_needs_thinking=True),
    # Other parameters.
    _FAST_MODE.says((*_FROM_4_6, "mythos-preview", *_UP_TO_4_5), fast_mode="refused"),
    _FAST_MODE.says((*_V5_2, "opus-5-5", "opus-5"), fast_mode="fast"),
    # Its end was set for 2026-11-30, but we have seen no source say that it took place.
    Source("https://code.claude.com/docs/en/fast-mode", "2026-12-30").says("opus-4-8", disputed=("fast_mode",)),
    _FAST_MODE.says("opus-4-6", fast_mode="standard"),
    page("build-with-claude/data-residency").says(_UP_TO_4_5, inference_geo=False),
    _TASK_BUDGETS.says(("sonnet-5", *_V4_6, *_UP_TO_4_5), task_budgets=False),
    LIVE_CALLS.says("sonnet-5", disputed=("task_budgets",)),
    _FALLBACKS.says(
        ("fable-5-2", "fable-5-1", "fable-5", "opus-5-5"), fallback_targets=("claude-opus-4-8", "claude-opus-5")
    ),
    _FALLBACKS.says("opus-5", fallback_targets=("claude-opus-4-8",)),
    _FALLBACKS.says("sonnet-5-5", fallback_targets=("claude-sonnet-5",)),
    page("build-with-claude/refusals-and-fallback", "2026-12-30").says("haiku-5-5", fallback_targets=()),
    page("build-with-claude/compaction").says(_UP_TO_4_5, compaction=False),
    page("build-with-claude/structured-outputs").says(("opus-4", "sonnet-4", *_V3), structured_outputs=False),
    _VISION.says(_FROM_4_7, high_resolution=True),
    _VISION.says((*_V4_6, *_UP_TO_4_5), high_resolution=False),
    # Tools.
    _ERRORS.says((*_V5_2, *_V5_1, "opus-5-5", "sonnet-5-5"), forced_tools=False),
    page("agents-and-tools/tool-use/define-tools").says("mythos-preview", forced_tools=False),
    page("agents-and-tools/tool-use/code-execution-tool").says(("haiku-4-5", *_V4, *_V3), programmatic_calls=False),
    page("build-with-claude/mid-conversation-system-messages").says("sonnet-5", tool_changes=False),
    REPORTS.says((*_FROM_4_6, *_V4_5), refused_tools=_OLD_TOOLS),
    page("agents-and-tools/tool-use/bash-tool").says((*_V4, "3-7-sonnet"), refused_tools=_TOOLS_OF_2024),
    _COMPUTER.says((*_FROM_4_6, "opus-4-5"), refused_tools=("computer_20250124",)),
    _COMPUTER.says(("sonnet-4-5", "haiku-4-5", *_V4, *_V3), refused_tools=("computer_20251124",)),
    _COMPUTER.says(("opus-4-7", *_V4_6, *_UP_TO_4_5), refused_tools=_TOOLSETS),
    _ERRORS.says((*_V5_2, *_V5_5), refused_tools=("computer_20251124",), tools_on_bedrock=("computer_20251124",)),
    page("agents-and-tools/tool-use/tool-search-tool").says((*_V4, *_V3), refused_tools=_TOOL_SEARCH),
    _ADVISOR.says(("opus-4-5", "sonnet-4-5", *_V4, *_V3), refused_tools=("advisor_20260301",)),
    *(_ADVISOR.says(names, refused_advisors=_weaker_than(names[0])) for names in _ADVISOR_RANKS[1:-1]),
    _ADVISOR.says("haiku-4-5", refused_advisors=_weaker_than("sonnet-4-6")),
    _FABLE_5_2.says(_V5_2, refused_advisors=_weaker_than("fable-5-2")),
    # The 5.6 models.
    *(
        source.says(
            name,
            refused_thinking=("enabled", "disabled", "between_tools"),
            preserves_thinking=True,
            binds_thinking_to_prefix=True,
            forced_tools=False,
            refuses_nonstandard_keywords=True,
            refused_tools=("computer_20251124",),
        )
        for source, name in zip((_OPUS_5_6, _SONNET_5_6), _V5_6, strict=True)
    ),
    _SONNET_5_6.says("sonnet-5-6", default_effort="medium"),
    # Their pages list no change from the 5.5 models here, except that Sonnet 5.6 refuses more advisors.
    _OPUS_5_6.says("opus-5-6", min_cached_tokens=512, refused_advisors=_weaker_than("opus-5-5")),
    _SONNET_5_6.says("sonnet-5-6", min_cached_tokens=512, refused_advisors=_weaker_than("sonnet-5-5")),
    # Opus 5.6 has fast mode on Google Cloud alone, whose requests may look like the API's. Sonnet 5.6 has no price
    # for it, and no page that we have read says what the API answers.
    Source("the `genai-prices` package, version 0.4.2", "2026-12-30").says(_V5_6, disputed=("fast_mode",)),
)
