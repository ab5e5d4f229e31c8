"""Cache use"""

from __future__ import annotations

from collections.abc import Iterator
from os.path import commonprefix

from ..protocol.cache import LOOKBACK, cached_input, message_settings, total_input
from ..protocol.compare import (
    Difference,
    content_differences,
    differences,
    history_differences,
    tool_differences,
)
from ..protocol.exchange import Exchange
from ..protocol.markers import LIFETIMES
from ..protocol.models import alias_of
from ..protocol.usage import prompt_tokens, recorded_usage
from ..protocol.values import Json, as_count, compact
from .finding import Level
from .registry import Phase, Violation, rule

_PAGE = "B: the prompt caching page"
_NEARLY_ALL = 0.9


def _observed_usage(exchange: Exchange) -> Json:
    """What the API said of this very request. The usage that the fake replays belongs to an older one."""
    return {} if exchange.issued.complete else recorded_usage(exchange.answer)


def _digest(ends: list[tuple[int, float]], index: int | None) -> int | None:
    """Of a section up to `index`, or of all of it."""
    covered = ends if index is None else ends[index : index + 1]
    return covered[-1][0] if covered else None


def _marked_change(earlier: Exchange, exchange: Exchange) -> Difference | None:
    """The first change to the tools or system that the earlier request had under its last marker."""
    then, now = earlier.params, exchange.params
    if then is now or not (earlier.markers and exchange.markers) or earlier.is_partial or exchange.is_partial:
        return None
    last = earlier.markers[-1]
    index = last.block if last.section == "tools" else None
    if (_digest(then.tool_ends, index) or 0) != (_digest(now.tool_ends, index) or 0):
        section, found = "tools", tool_differences(then.tools, now.tools)
    elif last.section == "tools":
        return None
    else:
        index = last.block if last.section == "system" else None
        if _digest(then.system_ends, index) == _digest(now.system_ends, index):
            return None
        section, found = "system", _system_differences(earlier, exchange)
    return next(found, Difference(section, "one layout or key order", "another"))


def _system_differences(earlier: Exchange, exchange: Exchange) -> Iterator[Difference]:
    """The cache sees blocks, so a difference belongs to a block and not to the text as a whole."""
    then, now = earlier.params.system, exchange.params.system
    in_blocks = isinstance(exchange.params.data.get("system"), list)
    for index, (before, after) in enumerate(zip(then, now, strict=False)):
        yield from differences(before.get("text"), after.get("text"), f"system.{index}.text" if in_blocks else "system")
    yield from content_differences(then, now, "system")


@rule(
    "cache-invalidated",
    Level.HARMFUL,
    help="keep tools and system the same, in the same order; move what varies, such as the time, behind the marker",
    evidence=_PAGE,
)
def cache_invalidated(exchange: Exchange) -> Iterator[Violation]:
    """Tools or system changed under a cache marker, within one conversation. The request pays for a write and
    gets no read, and nothing says so.
    """
    if exchange.echoed is not None and (change := _marked_change(exchange.echoed, exchange)):
        message = f"`{change.path}` changed under a cache marker, so the cached prefix is lost"
        yield Violation(message, change.path, change=change)


@rule(
    "cache-history-rewritten",
    Level.ADVICE,
    help="only append to the history, or trim it rarely and in large steps",
    evidence=_PAGE,
)
def cache_history_rewritten(exchange: Exchange) -> Iterator[Violation]:
    """An earlier message changed under a cache marker, so everything from there on is written again."""
    if exchange.echoed is None or not (exchange.echoed.markers and exchange.markers) or exchange.is_partial:
        return
    marker = exchange.echoed.markers[-1]
    if marker.prefix is None:
        return
    # A marker in the middle of a message does not cover the rest of it.
    same_place = exchange.prefix.truncated(marker.prefix.length)
    if _digest(same_place.block_ends, marker.block) == _digest(marker.prefix.block_ends, marker.block):
        return
    pairs = zip(marker.prefix.tail(), exchange.prefix.tail(), strict=False)
    before, after = next(((a, b) for a, b in pairs if a.digest != b.digest), (marker.prefix, exchange.prefix))
    layout = Difference(f"messages.{after.length - 1}", "one layout or key order", "another")
    change = next(history_differences([before], [after]), layout)
    yield Violation(f"`{change.path}` changed under a cache marker", change.path, change=change)


def _is_small(change: Difference) -> bool:
    before, after = compact(str(change.before)), compact(str(change.after))
    shared = len(commonprefix([before, after])) + len(commonprefix([before[::-1], after[::-1]]))  # noqa: RUF071
    return shared >= _NEARLY_ALL * max(len(before), len(after))


@rule(
    "cache-missed",
    Level.ADVICE,
    Phase.ANSWERED,
    help="keep what stands before a marker the same; in a long turn, add a marker at least every 20 blocks",
    evidence=_PAGE,
)
def cache_missed(exchange: Exchange) -> Iterator[Violation]:
    """A marker reads less than it could: the model or a setting changed within a conversation, the last write
    lies beyond the 20-block lookback, or the marked prompt differs slightly from one conversation to the next.
    """
    use, earlier = exchange.cache_use, exchange.echoed or exchange.previous
    if use is None or not use.markers or earlier is None or earlier.cache_use is None:
        return
    # Nothing is lost if nothing was cached, or if the API read all of it after all.
    read = as_count(_observed_usage(exchange).get("cache_read_input_tokens"))
    observed = _observed_usage(earlier)
    if not earlier.markers or read >= (cached_input(observed) if total_input(observed) else earlier.cache_use.cached):
        return
    if exchange.echoed is None:
        if not use.read and (change := _marked_change(earlier, exchange)) and _is_small(change):
            yield Violation(
                f"`{change.path}` differs slightly from the conversation before", change.path, change=change
            )
    elif alias_of(earlier.params.model_id) != alias_of(exchange.params.model_id):
        yield Violation("the model changed, and each model has its own cache", "model")
    elif use.beyond_lookback:
        yield Violation(f"the last write lies more than {LOOKBACK} blocks before the marker", use.markers[-1].path)
    elif earlier.markers[-1].prefix is not None:
        for change in differences(message_settings(earlier), message_settings(exchange)):
            key = change.path.partition(".")[0]
            path = "messages" if key == "images" else key
            yield Violation(f"`{key}` changed, so the cached messages are lost", path, change=change)
            return


@rule(
    "cache-prefix-too-short",
    Level.ADVICE,
    Phase.ANSWERED,
    once=True,
    help="put the marker behind more of the prompt; if the whole prompt is shorter, the marker is idle but free",
    evidence=_PAGE,
)
def cache_prefix_too_short(exchange: Exchange) -> Iterator[Violation]:
    """No marker covers as many tokens as the model needs to cache anything. The API gives no notice."""
    use, minimum = exchange.cache_use, exchange.params.model.min_cached_tokens
    if use is None or not use.markers or not minimum or exchange.is_partial:
        return
    # A marker that moves along with a tool loop may yet pass the minimum.
    grows = exchange.is_waiting and use.markers[-1].prefix is exchange.prefix
    if not (grows or use.cached or cached_input(_observed_usage(exchange))):
        message = f"the marker covers an estimated {use.marked_tokens[-1]} tokens, and this model caches from {minimum}"
        notes = [f"the whole prompt is an estimated {prompt_tokens(exchange)} tokens"]
        yield Violation(message, use.markers[-1].path, notes)


def _repeated_share(earlier: Exchange, exchange: Exchange) -> float:
    """How much of the earlier prompt a marker could have let this request read."""
    then, now = earlier.params, exchange.params
    if alias_of(then.model_id) != alias_of(now.model_id) or then.tools_end[0] != now.tools_end[0]:
        return 0.0
    if then.system_end[0] != now.system_end[0]:
        return then.tools_end[1] / earlier.weight
    if exchange.prefix.extends(earlier.prefix) and message_settings(earlier) == message_settings(exchange):
        return 1.0
    return then.system_end[1] / earlier.weight


@rule(
    "cache-not-used",
    Level.ADVICE,
    Phase.ANSWERED,
    once=True,
    help='add `cache_control={"type": "ephemeral"}` to the request, or to the last tool or system block',
    evidence=_PAGE,
)
def cache_not_used(exchange: Exchange) -> Iterator[Violation]:
    """A prefix that is long enough to cache is sent again with no marker, at the full price."""
    earlier, minimum = exchange.echoed or exchange.previous, exchange.params.model.min_cached_tokens
    if exchange.markers or earlier is None or not minimum or cached_input(_observed_usage(exchange)):
        return
    if exchange.time is not None and earlier.time is not None and exchange.time - earlier.time > LIFETIMES["1h"]:
        return
    repeated = min(prompt_tokens(exchange), round(prompt_tokens(earlier) * _repeated_share(earlier, exchange)))
    if repeated >= minimum:
        yield Violation(f"an estimated {repeated} tokens are sent again with no cache marker", "cache_control")
