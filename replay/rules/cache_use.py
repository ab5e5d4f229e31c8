"""Cache use"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from os.path import commonprefix
from typing import NamedTuple

from ..protocol.blocks import is_summary
from ..protocol.changes import Change, Kind
from ..protocol.differ import history_changes, system_changes, tool_changes, unmarked, value_changes
from ..protocol.exchange import Exchange
from ..protocol.markers import LIFETIMES
from ..protocol.models import alias_of
from ..protocol.usage import LOOKBACK, cache_settings, cached_input, prompt_tokens, prompt_usage, total_input
from ..protocol.values import Json, as_count, compact
from .examples import LONG, MARK, Sending, body, pick, round_trip, text, user
from .finding import Level
from .registry import CACHING_EVIDENCE, CACHING_PAGE, Phase, Violation, rule
from .request_facts import earlier_in_conversation

_NEARLY_ALL = 0.9
# Times of day, dates, seconds since 1970, and random ids.
_TIMESTAMP = re.compile(
    r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?|\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}|\d{9,}(?:\.\d+)?"
    r"|[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
)
_SECTIONS = ("tools", "system", "messages")
_SETTING_PATHS = {"images": "messages", "citations": "messages", "web tools": "tools"}

# What a request read and wrote is known only once it has its answer.
_cache_rule = partial(rule, phase=Phase.ANSWERED, evidence=CACHING_EVIDENCE, link=CACHING_PAGE)


def _observed_usage(exchange: Exchange) -> Json:
    """What the API said of this very request. The usage that the fake replays belongs to an older one."""
    return {} if exchange.issued.complete else prompt_usage(exchange.answer)


def _digest(ends: list[tuple[int, float]], index: int | None) -> int | None:
    """The digest of a section up to `index`, or of all of it."""
    covered = ends if index is None else ends[index : index + 1]
    return covered[-1][0] if covered else None


def _marked_change(earlier: Exchange, exchange: Exchange) -> Change | None:
    """The first change to the tools or system that the earlier request had under its last marker."""
    then, now = earlier.params, exchange.params
    if then is now or not (earlier.markers and exchange.markers) or earlier.is_partial or exchange.is_partial:
        return None
    last = earlier.markers[-1]
    index = last.block if last.section == "tools" else None
    if (_digest(then.tool_ends, index) or 0) != (_digest(now.tool_ends, index) or 0):
        section, found = "tools", tool_changes(then.tools, now.tools)
    elif last.section == "tools":
        return None
    else:
        index = last.block if last.section == "system" else None
        if _digest(then.system_ends, index) == _digest(now.system_ends, index):
            return None
        section, found = "system", _system_changes(earlier, exchange)
    return next(found, Change(section, "one layout or key order", "another"))


def _system_changes(earlier: Exchange, exchange: Exchange) -> Iterator[Change]:
    """The changes to `system`, block by block first, since the cache sees blocks and not the text as a whole."""
    then, now = earlier.params.system, exchange.params.system
    in_blocks = isinstance(exchange.params.data.get("system"), list)
    for index, (before, after) in enumerate(zip(then, now, strict=False)):
        yield from value_changes(
            before.get("text"), after.get("text"), f"system.{index}.text" if in_blocks else "system"
        )
    yield from system_changes(then, now)


def _is_small(change: Change) -> bool:
    before, after = compact(str(change.old)), compact(str(change.new))
    shared = len(commonprefix([before, after])) + len(commonprefix([before[::-1], after[::-1]]))  # noqa: RUF071
    return shared >= _NEARLY_ALL * max(len(before), len(after))


def _read_before(exchange: Exchange) -> Exchange | None:
    """The last request of the conversation that the model read. It reads none in which only a script ran."""
    read = (each for each in earlier_in_conversation(exchange) if each.cache_use is None or each.cache_use.passes)
    return next(read, None)


def _lost_tokens(earlier: Exchange, exchange: Exchange) -> int:
    """How much of what the earlier request left in the cache is still alive, and has to be written again."""
    then, now = earlier.cache_use, exchange.cache_use
    if then is None or now is None or not (then.markers and now.markers):
        return 0
    idle = 0.0 if exchange.time is None or earlier.time is None else exchange.time - earlier.time
    pairs = zip(then.markers, then.marked_tokens, strict=True)
    held = max((tokens for marker, tokens in pairs if idle <= LIFETIMES[marker.ttl]), default=0)
    observed = _observed_usage(earlier)
    if "cache_creation_input_tokens" in observed or "cache_read_input_tokens" in observed:
        held = min(held, cached_input(observed))
    elif not then.cached:
        return 0
    read = max(now.prompt_read, as_count(_observed_usage(exchange).get("cache_read_input_tokens")))
    return max(0, min(held, now.marked_tokens[-1]) - read)


class _Loss(NamedTuple):
    earlier: Exchange
    change: Change
    tokens: int


def _loss(exchange: Exchange) -> _Loss | None:
    earlier = _read_before(exchange)
    if earlier is None or not (change := _marked_change(earlier, exchange)):
        return None
    tokens = _lost_tokens(earlier, exchange)
    return _Loss(earlier, change, tokens) if tokens else None


def _pieces(exchange: Exchange, section: str) -> list[str]:
    """The words and marks of the tools or the system prompt, up to the last marker, without timestamps."""
    last = exchange.markers[-1]
    end = last.block + 1 if last.section == section else None
    blocks = [unmarked(block) for block in getattr(exchange.params, section)[:end]]
    # As JSON, a line break would join the word behind it.
    return re.findall(r"\w+|\S", _TIMESTAMP.sub("0", compact(blocks).replace("\\n", " ")))


def _tool_names(exchange: Exchange) -> list[object]:
    return [tool.get("name") for tool in exchange.params.tools]


def _accident(loss: _Loss, exchange: Exchange) -> str | None:
    """What shows that nobody meant to lose the entry."""
    section = loss.change.path.partition(".")[0]
    before, after = _pieces(loss.earlier, section), _pieces(exchange, section)
    if before == after:
        return "only in a timestamp, an id or its layout"
    if sorted(before) == sorted(after):
        return "only in its order"
    # A loop may load one more tool in every round.
    if section == "tools" and loss.change.kind is Kind.ADDED and loss.change.path.count(".") == 1:
        return None
    previous = _loss(loss.earlier)
    # A conversation that goes back to an earlier agent rewrites nothing.
    if previous is None or not _marked_change(previous.earlier, exchange):
        return None
    # Two hand-offs in a row are likely enough. Two edits of one text in a row, or three changes of any kind, are not.
    same_place = previous.change.path == loss.change.path and _tool_names(loss.earlier) == _tool_names(exchange)
    if (same_place and _is_small(previous.change) and _is_small(loss.change)) or _loss(previous.earlier):
        return "does so with each request"
    return None


def _marked_system(words: str = "") -> Json:
    return {"system": [text(LONG + words, **MARK)]}


@_cache_rule(
    "cache-invalidated",
    Level.HARMFUL,
    help="keep tools and system the same, in the same order; move what varies, such as the time, behind the marker",
    example=lambda bad: round_trip(
        {"name": "lookup"}, first=_marked_system("It is 10:00."), second=_marked_system(f"It is 10:0{bad:d}.")
    ),
)
def cache_invalidated(exchange: Exchange) -> Iterator[Violation]:
    """Tools or system changed within one conversation, and a cache entry that covered them is lost. The request
    pays for a write and gets no read, and nothing says so. This is harmful when it is an accident: another order,
    a timestamp, or a rewrite that repeats. A change made once, such as a hand-off or an added tool, is advice.
    """
    if loss := _loss(exchange):
        accident, path = _accident(loss, exchange), loss.change.path
        cost = f"an estimated {loss.tokens:,} cached tokens are lost, and a write costs over 12 times as much as a read"
        if accident:
            yield Violation(f"`{path}` changed under a cache marker, and {accident}: {cost}", path, change=loss.change)
        else:
            message = f"`{path}` changed under a cache marker, which is fine if it is meant, but {cost}"
            yield Violation(message, path, change=loss.change, level=Level.ADVICE)


@_cache_rule(
    "cache-history-rewritten",
    Level.ADVICE,
    help="only append to the history, or trim it rarely and in large steps",
    example=lambda bad: round_trip(
        {"name": "lookup"}, prompts=[user(text(LONG + end, **MARK)) for end in ("", "!" * bad)]
    ),
)
def cache_history_rewritten(exchange: Exchange) -> Iterator[Violation]:
    """An earlier message changed under a cache marker, so everything from there on is written again."""
    if exchange.echoed is None or exchange.is_partial or not _lost_tokens(exchange.echoed, exchange):
        return
    # The API itself drops what stands before a new summary.
    if any(map(is_summary, exchange.echoed.content)):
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
    layout = Change(f"messages.{after.length - 1}", "one layout or key order", "another")
    change = next(history_changes([before], [after]), layout)
    yield Violation(f"`{change.path}` changed under a cache marker", change.path, change=change)


def _changed_settings(earlier: Exchange, exchange: Exchange) -> Iterator[tuple[str, Change]]:
    """The changed settings, each with the first section that it invalidates, up to the earlier request's marker."""
    then, now = cache_settings(earlier), cache_settings(exchange)
    if then == now:
        return
    for section in _SECTIONS[: _SECTIONS.index(earlier.markers[-1].section) + 1]:
        for name, before in then[section].items():
            if before != now[section][name]:
                yield section, Change(name, before, now[section][name])


@_cache_rule(
    "cache-missed",
    Level.ADVICE,
    help="keep what stands before a marker the same; in a long turn, add a marker at least every 20 blocks",
    example=lambda bad: [Sending(body(**_marked_system(time))) for time in ("10:00", f"10:0{bad:d}")],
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
    else:
        for section, change in islice(_changed_settings(earlier, exchange), 1):
            message = f"`{change.path}` changed, so the cache is lost from `{section}` on"
            yield Violation(message, _SETTING_PATHS.get(change.path, change.path), change=change)


@_cache_rule(
    "cache-prefix-too-short",
    Level.ADVICE,
    once=True,
    help="put the marker behind more of the prompt",
    example=lambda bad: body(LONG, system=[text(pick(bad, "Short", LONG), **MARK)]),
)
def cache_prefix_too_short(exchange: Exchange) -> Iterator[Violation]:
    """The prompt is long enough to cache, but no marker covers as many tokens as the model needs. The API gives no
    notice. If the whole prompt is too short, its markers are idle but free, and only `cost` mentions them.
    """
    use, minimum = exchange.cache_use, exchange.params.model.min_cached_tokens
    if use is None or not use.markers or not minimum or exchange.is_partial:
        return
    if not (use.cached or cached_input(_observed_usage(exchange))) and (whole := prompt_tokens(exchange)) >= minimum:
        message = f"the marker covers an estimated {use.marked_tokens[-1]} tokens, and this model caches from {minimum}"
        yield Violation(message, use.markers[-1].path, [f"the whole prompt is an estimated {whole} tokens"])


def _repeated_share(earlier: Exchange, exchange: Exchange) -> float:
    """How much of the earlier prompt a marker could have let this request read."""
    then, now = earlier.params, exchange.params
    if alias_of(then.model_id) != alias_of(now.model_id) or then.tools_end[0] != now.tools_end[0]:
        return 0.0
    if then.system_end[0] != now.system_end[0]:
        return then.tools_end[1] / earlier.weight
    if exchange.prefix.extends(earlier.prefix) and cache_settings(earlier) == cache_settings(exchange):
        return 1.0
    return then.system_end[1] / earlier.weight


@_cache_rule(
    "cache-not-used",
    Level.ADVICE,
    once=True,
    help='add `cache_control={"type": "ephemeral"}` to the request, or to the last tool or system block',
    example=lambda bad: [Sending(body(**pick(bad, {"system": LONG}, _marked_system())))] * 2,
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
