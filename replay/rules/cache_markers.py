"""Cache markers"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from ..protocol.blocks import THINKING_TYPES, blocks_of, type_of
from ..protocol.exchange import Exchange
from ..protocol.markers import Marker
from ..protocol.media import attachments
from ..protocol.tools import defined_by
from ..protocol.values import Json
from .examples import HOUR, LONG, MARK, answered, attached, body, pick, text, tool, tool_result, user
from .finding import Level
from .media import media_rule
from .registry import CACHING_EVIDENCE, CACHING_PAGE, LOGS, Phase, Violation, rule

_MOST_MARKERS = 4
_MOVE_MARKER = "take the marker off the older message when you mark a newer one"


def _markers_sent(exchange: Exchange) -> list[Marker]:
    """The markers that the API checks: all but those on messages that a thread already holds."""
    stored = exchange.stored_messages
    return [m for m in exchange.markers if m.automatic or m.prefix is None or m.prefix.length > stored]


def _doubled(markers: list[Marker]) -> bool:
    """Whether the automatic marker falls on a block that has one already."""
    return len(markers) > 1 and markers[-1].automatic and markers[-1].path == markers[-2].path


def _misplaced_markers(holder: Json, content: object) -> Iterator[int]:
    """The indexes of inner blocks that may not have their marker. One on the last counts as the holder's own."""
    blocks = blocks_of(content)
    last_is_free = holder.get("cache_control") is None
    for index, inner in enumerate(blocks[:-1] if last_is_free else blocks):
        if inner.get("cache_control") is not None:
            yield index


@rule(
    "cache-inside-tool-result",
    Level.REJECTED,
    needs="markers",
    help="move the marker to the `tool_result` block itself",
    evidence=LOGS,
    link=CACHING_PAGE,
    example=lambda bad: answered(tool_result(content=[text("a"), text("b", **MARK)][:: pick(bad, -1, 1)]), system=LONG),
)
def cache_inside_tool_result(exchange: Exchange) -> Iterator[Violation]:
    """A marker is on a block inside a result's content. Only the last may have one, if the result itself has none."""
    for result in exchange.conversation.fresh_results:
        for index in _misplaced_markers(result.data, result.data.get("content")):
            yield Violation(
                f"{result.wire_path}.content.{index}.cache_control: cache_control may not be specified within "
                "`tool_result.content`. Instead, place it directly on `tool_result`",
                f"{result.path}.content.{index}.cache_control",
            )


@media_rule(
    "cache-inside-document",
    Level.REJECTED,
    help="move the marker to the `document` block itself",
    evidence="C: a quoted error",
    link=CACHING_PAGE,
    example=lambda bad: body(
        user(attached("document", type="content", content=[text("a", **pick(bad, MARK, {})), text("b")]), "Hi")
    ),
)
def cache_inside_document(exchange: Exchange) -> Iterator[Violation]:
    """A marker is on a block inside a document. Only the last may have one, if the document itself has none."""
    for placed in attachments(exchange.prefix, exchange.fresh_start):
        for index in _misplaced_markers(placed.attachment.data, placed.attachment.source.get("content")):
            yield Violation(
                f"{placed.wire_path}: cache_control may not be specified within the content of a document. "
                "Instead, place it directly on `document`",
                f"{placed.path}.source.content.{index}.cache_control",
            )


@rule(
    "cache-on-ineligible-block",
    Level.REJECTED,
    help="put the marker on the nearest block that has content and is not thinking",
    evidence=f"{CACHING_EVIDENCE}; wording C",
    link=CACHING_PAGE,
    example=lambda bad: body(tools=[tool("a"), tool("b", description=LONG, defer_loading=bad, **MARK)]),
)
def cache_on_ineligible_block(exchange: Exchange) -> Iterator[Violation]:
    """A marker is on a thinking block, on empty text or on a deferred tool."""
    params = exchange.params
    for marker in exchange.markers:
        blocks = marker.prefix.message.blocks if marker.prefix else getattr(params, marker.section)
        block, path = blocks[marker.block], f"{marker.path}.cache_control"
        block = defined_by(block) or block
        if marker.automatic:
            continue
        if type_of(block) in THINKING_TYPES:
            yield Violation(f"{marker.path}.{block['type']}.cache_control: Extra inputs are not permitted", path)
        elif type_of(block) == "text" and not block.get("text"):
            yield Violation(f"{marker.path}.text: cache_control cannot be set for empty text blocks", path)
        elif block.get("defer_loading") is True:
            yield Violation(f"{marker.path}: cache_control cannot be set on a tool with defer_loading=true", path)


def surplus_markers(exchange: Exchange) -> Iterator[Violation]:
    """The violation of a request with more markers than it may have."""
    markers = _markers_sent(exchange)
    if (count := len(markers) - _doubled(markers)) > _MOST_MARKERS:
        limit = f"maximum of {_MOST_MARKERS} blocks with cache_control may be provided"
        message = f"thread: a {limit} when `thread` is set" if exchange.thread else f"A {limit}"
        places = ["the top level" if marker.automatic else marker.path for marker in markers[:10]]
        yield Violation(
            f"{message}. Found {count}.",
            "cache_control" if markers[_MOST_MARKERS].automatic else markers[_MOST_MARKERS].path,
            [f"markers are at {', '.join(places)}"],
            help=_MOVE_MARKER,
        )


@rule(
    "cache-too-many-breakpoints",
    Level.REJECTED,
    help=_MOVE_MARKER,
    evidence=f"{CACHING_EVIDENCE}; wording C",
    link=CACHING_PAGE,
    example=lambda bad: body(user(LONG, *[text("a", **MARK)] * 4, *["b"] * bad), **MARK),
)
def cache_too_many_breakpoints(exchange: Exchange) -> Iterator[Violation]:
    """There are more than 4 markers, counting the automatic one. Usually old markers stay in the history."""
    # On a thread this is `thread-unsupported`, which has an error code.
    if not exchange.thread:
        yield from surplus_markers(exchange)


@rule(
    "cache-auto-ttl-conflict",
    Level.REJECTED,
    help="give both the same `ttl`, or drop one of them",
    evidence=f"{CACHING_EVIDENCE}; wording unknown",
    link=CACHING_PAGE,
    example=lambda bad: body(user(text(LONG, **HOUR)), **pick(bad, MARK, HOUR)),
)
def cache_auto_ttl_conflict(exchange: Exchange) -> Iterator[Violation]:
    """The top-level `cache_control` has another lifetime than the marker on the last block."""
    markers = _markers_sent(exchange)
    if _doubled(markers) and markers[-1].ttl != markers[-2].ttl:
        yield Violation(f"cache_control.ttl: differs from the ttl of the marker at {markers[-1].path}", "cache_control")


@rule(
    "cache-ttl-order",
    Level.REJECTED,
    help="put the 1-hour markers first, in the order tools, system, messages",
    evidence=f"{CACHING_EVIDENCE}; wording C",
    link=CACHING_PAGE,
    example=lambda bad: body(user(*[text(LONG, **HOUR), text("b", **MARK)][:: pick(bad, -1, 1)])),
)
def cache_ttl_order(exchange: Exchange) -> Iterator[Violation]:
    """A 1-hour marker follows a 5-minute or default one."""
    for earlier, marker in pairwise(_markers_sent(exchange)):
        if (earlier.ttl, marker.ttl) == ("5m", "1h"):
            path = "cache_control.ttl" if marker.automatic else f"{marker.path}.cache_control.ttl"
            problem = "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block."
            yield Violation(f"{path}: {problem}", path, [f"the 5-minute marker is at {earlier.path}"])


@rule(
    "cache-prewarm-conflict",
    Level.REJECTED,
    Phase.PARAMS,
    help="warm the cache with a plain request",
    evidence=f"{CACHING_EVIDENCE}; wording unknown",
    link=CACHING_PAGE,
    example=lambda bad: body(max_tokens=1 - bad, stream=True),
)
def cache_prewarm_conflict(exchange: Exchange) -> Iterator[Violation]:
    """`max_tokens: 0` is combined with streaming, manual thinking, an output format or a forced tool."""
    params = exchange.params
    conflicts = {
        "stream": params.stream,
        "thinking": params.thinking.get("type") == "enabled",
        "output_config.format": params.output_format,
        "tool_choice": params.forces_tool,
    }
    for path, conflicting in conflicts.items():
        if conflicting and params.data.get("max_tokens") == 0:
            yield Violation(f"{path}: cannot be used when max_tokens is 0", path)
