"""What a request is known to take: the schema that ships with the package, or a newer SDK's, and the betas.

The facts about betas are dated: those that the SDK does not list, those that a cloud lacks, and what each unlocks.
"""

from __future__ import annotations

import re
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..protocol.clouds import Platform
from ..protocol.model_facts import REPORTS, SDK, Source, page
from .schema import Schema, Shape, from_text, merged

SAVED_FILE = Path(__file__).with_name("request_schema.json")

_NUMBER = {"integer": True, "number": True}
# The API takes these from other clients and older SDKs.
_GONE_FROM_THE_SDK: dict[str, dict[str, Shape]] = {
    "messages": {
        "temperature": _NUMBER,
        "top_p": _NUMBER,
        "top_k": {"integer": True},
        "output_format": {"object": True, "null": True},
    },
    "count_tokens": {"output_format": {"object": True, "null": True}},
}
_AGENT_SDK = Source("what the Claude Agent SDK and Claude Code send", "2026-12-30")

# Their features are stable now, or the betas belong to one client. The API still takes them.
UNLISTED_BETAS = {
    page("api/beta"): (
        *("message-batches-2024-09-24", "prompt-caching-2024-07-31", "pdfs-2024-09-25", "token-counting-2024-11-01"),
        *("token-efficient-tools-2025-02-19", "extended-cache-ttl-2025-04-11", "files-api-2025-04-14"),
        *("skills-2025-10-02", "cache-diagnosis-2026-04-07"),
    ),
    page("release-notes/overview"): (
        *("max-tokens-3-5-sonnet-2024-07-15", "fine-grained-tool-streaming-2025-05-14", "search-results-2025-06-09"),
        *("effort-2025-11-24", "advanced-tool-use-2025-11-20"),
    ),
    page("agents-and-tools/tool-use/code-execution-tool"): ("code-execution-2025-08-25",),
    SDK: ("oauth-2025-04-20",),
    Source("what public clients send, in recordings and source code", "2026-12-25"): (
        *("structured-outputs-2025-12-15", "web-fetch-2025-09-10", "web-search-2025-03-05"),
        *("tools-2024-04-04", "tools-2024-05-16", "messages-2023-12-15"),
        *("claude-code-20250219", "prompt-caching-scope-2026-01-05"),
        *("tool-search-tool-2025-10-19", "tool-examples-2025-10-29"),
    ),
    _AGENT_SDK: (
        *("per-turn-control-2026-07-01", "mid-conversation-system-2026-04-07"),
        *("timing-2026-09-09", "dangerous-tool-use-2026-09-03"),
    ),
}


@cache
def saved_schema() -> Schema:
    schema = from_text(SAVED_FILE.read_text("utf-8"))
    for endpoint, keys in _GONE_FROM_THE_SDK.items():
        schema.bodies[endpoint]["object"][""]["keys"] |= keys
    return schema


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def _installed_version() -> str:
    if version := getattr(sys.modules.get("anthropic"), "__version__", None):
        return str(version)
    from importlib import metadata

    return next((found.version for found in metadata.distributions(name="anthropic")), "")


@cache
def widest_schema() -> Schema | None:
    """The saved schema widened by a newer SDK's types, or `None` if those cannot be read.

    A newer SDK is imported for it, so ask only of a request that the saved schema faults.
    """
    saved = saved_schema()
    if _release(_installed_version()) <= _release(saved.sdk_version):
        return saved
    try:
        from .sdk_types import installed_schema

        newer = installed_schema()
    except Exception:  # A later SDK may lay out its types in any way.
        return None
    bodies = {endpoint: merged(shape, newer.bodies[endpoint]) for endpoint, shape in saved.bodies.items()}
    return newer._replace(bodies=bodies, betas=saved.betas + newer.betas)


class MissingBetas(NamedTuple):
    """Betas that some platforms are reported to refuse. That varies with the model, the region and the month."""

    platforms: tuple[Platform, ...]
    # Without their dates.
    names: tuple[str, ...]
    source: Source


_BEDROCK = (Platform.BEDROCK, Platform.MANTLE)
_GATEWAY_TABLE = Source("https://github.com/BerriAI/litellm, its table of betas by provider", "2026-12-30")
MISSING_BETAS = (
    MissingBetas(
        (*_BEDROCK, Platform.VERTEX),
        (
            *("advanced-tool-use", "advisor-tool", "code-execution", "files-api"),
            *("mcp-client", "prompt-caching-scope", "skills", "web-fetch"),
        ),
        _GATEWAY_TABLE,
    ),
    MissingBetas(_BEDROCK, ("fast-mode",), _GATEWAY_TABLE),
    MissingBetas((Platform.BEDROCK,), ("web-search",), _GATEWAY_TABLE),
    MissingBetas((Platform.FOUNDRY,), ("advisor-tool",), _GATEWAY_TABLE),
    MissingBetas(
        (Platform.BEDROCK,),
        ("extended-cache-ttl",),
        Source("https://github.com/anthropics/claude-code/issues/56595", "2026-05-06"),
    ),
    MissingBetas(_BEDROCK, ("message-threads",), page("build-with-claude/message-threads", "2026-12-30")),
    MissingBetas(
        (*_BEDROCK, Platform.VERTEX),
        ("server-side-fallback",),
        page("build-with-claude/refusals-and-fallback", "2026-12-30"),
    ),
)


def name_of(beta: str) -> str:
    """A beta without its date."""
    return beta[: -len("-2026-01-01")]


class Feature(NamedTuple):
    """Something in a request that needs a beta: an object of some kind, a key of it, or one value of that key."""

    # As `Part.kind`.
    kinds: tuple[str, ...]
    key: str | None
    # Any one will do. The first is the one to recommend.
    betas: tuple[str, ...]
    source: Source
    # A string, or a JSON type.
    value: str | type | None = None
    # Empty for all models.
    models: tuple[str, ...] = ()
    # The API's words, where they are not the usual ones.
    problem: str | None = None


def _objects(kinds: str, betas: tuple[str, ...], source: Source) -> Feature:
    return Feature(tuple(kinds.split()), None, betas, source)


_REQUEST = ("request",)
_THINKING = ("thinking:adaptive", "thinking:enabled")
_EDITING = ("context-management-2025-06-27",)
_COMPACTING = ("compact-2026-01-12", "compact-2026-09-04")
_MCP = ("mcp-client-2025-11-20", "mcp-client-2026-09-15", "mcp-client-2026-11-21")
_FALLBACKS = ("server-side-fallback-2026-07-01", "server-side-fallback-2026-06-01")
_CREDIT = ("fallback-credit-2026-07-01", "fallback-credit-2026-06-01")
_INLINE_TOOLS = ("inline-tools-2026-09-15",)
_DISPLAYS = ("thinking-display-updates-2026-08-18", "thinking-display-titles-2026-12-01")
_STABLE_DISPLAYS = "Input should be 'summarized', 'omitted'"

_EDITING_PAGE = page("build-with-claude/context-editing")
_COMPACTION_PAGE = page("build-with-claude/compaction")
_ON_DEMAND_PAGE = page("build-with-claude/compaction-on-demand", "2026-12-30")
_MCP_PAGE = page("agents-and-tools/mcp-connector")
_FALLBACK_PAGE = page("build-with-claude/refusals-and-fallback")
_TOOLS_PAGE = page("agents-and-tools/tool-use/tool-reference")

FEATURES = (
    Feature(_REQUEST, "context_management", _EDITING + _COMPACTING, _EDITING_PAGE),
    _objects("edits:clear_tool_uses_20250919 edits:clear_thinking_20251015", _EDITING, _EDITING_PAGE),
    _objects("edits:compact_20260112 content:compaction", _COMPACTING, _COMPACTION_PAGE),
    Feature(
        _REQUEST,
        "compaction",
        _COMPACTING[1:],
        _ON_DEMAND_PAGE,
        problem=f"this parameter requires anthropic-beta: {_COMPACTING[1]}",
    ),
    Feature(("content:compaction",), "signature", _COMPACTING[1:], _ON_DEMAND_PAGE),
    Feature(_REQUEST, "mcp_servers", (*_MCP, "mcp-client-2025-04-04"), _MCP_PAGE),
    _objects("tools:mcp_toolset", _MCP, _MCP_PAGE),
    _objects("definition:mcp_toolset content:mcp_tool_listing", _MCP[1:], SDK),
    Feature(_REQUEST, "thread", ("message-threads-2026-08-12",), SDK),
    Feature(_REQUEST, "resumption", ("resumption-2026-10-08",), SDK),
    Feature(_REQUEST, "fallbacks", _FALLBACKS, _FALLBACK_PAGE),
    Feature(_REQUEST, "fallbacks", _FALLBACKS[:1], _FALLBACK_PAGE, "default", problem="Input should be a valid array"),
    Feature(_REQUEST, "fallback_credit_token", _CREDIT + _FALLBACKS, page("build-with-claude/fallback-credit")),
    Feature(
        _REQUEST,
        "fallback_credit_token",
        _CREDIT[:1] + _FALLBACKS[:1],
        SDK,
        dict,
        problem="Input should be a valid string",
    ),
    Feature(
        _REQUEST,
        "speed",
        ("fast-mode-2026-02-01",),
        page("build-with-claude/fast-mode"),
        "fast",
        models=("claude-opus-5", "claude-opus-4-8"),
    ),
    Feature(
        _REQUEST,
        "output_format",
        ("structured-outputs-2025-11-13", "structured-outputs-2025-12-15"),
        REPORTS,
        problem="This field is deprecated. Use 'output_config.format' instead.",
    ),
    Feature(("output_config:",), "task_budget", ("task-budgets-2026-03-13",), page("build-with-claude/task-budgets")),
    Feature(_THINKING, "block_binding", ("thinking-binding-controls-2026-08-01",), REPORTS),
    Feature(_THINKING, "display", _DISPLAYS, REPORTS, "updates", problem=_STABLE_DISPLAYS),
    Feature(_THINKING, "display", _DISPLAYS[1:], REPORTS, "titles", problem=_STABLE_DISPLAYS),
    Feature(("messages:system",), "clear_at", ("mid-conversation-system-clear-at-2026-08-21",), REPORTS),
    Feature(
        ("messages:system",),
        "output_config",
        ("mid-conversation-output-config-2026-07-01", "per-turn-control-2026-07-01"),
        _AGENT_SDK,
    ),
    _objects(
        "content:tool_addition content:tool_removal",
        ("mid-conversation-tool-changes-2026-07-01", *_INLINE_TOOLS),
        page("build-with-claude/mid-conversation-system-messages"),
    ),
    _objects("tool:tool_definition", _INLINE_TOOLS, SDK),
    _objects(
        "tools:advisor_20260301 definition:advisor_20260301 content:advisor_tool_result",
        ("advisor-tool-2026-03-01",),
        page("agents-and-tools/tool-use/advisor-tool"),
    ),
    _objects("tools:computer_20251124", ("computer-use-2025-11-24",), _TOOLS_PAGE),
    _objects("tools:computer_20250124", ("computer-use-2025-01-24",), _TOOLS_PAGE),
    _objects(
        "tools:computer_20241022 tools:bash_20241022 tools:text_editor_20241022", ("computer-use-2024-10-22",), SDK
    ),
)
