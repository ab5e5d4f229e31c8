"""What better caching would save, found by running the cache model again on changed requests."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from typing import NamedTuple

from ..protocol.exchange import Exchange
from ..protocol.markers import LIFETIMES, Marker, automatic_marker, can_be_marked
from ..protocol.params import Params
from ..protocol.usage import PromptCache, cached_input, prompt_usage
from ..protocol.values import Json, compact
from ..rules.finding import Finding
from .requests import Bill, Saving

# A simpler plan wins unless another costs less than this share of it.
_CLEARLY_LESS = 0.98


class _Place(NamedTuple):
    """Somewhere that a client can put a marker in every request."""

    words: str
    markers: Callable[[Exchange, Json], list[Marker]]


def _last_of(section: str, blocks: list[Json], value: Json) -> list[Marker]:
    indexes = [index for index, block in enumerate(blocks) if can_be_marked(block)]
    return [Marker(value, f"{section}.{index}", section, index) for index in indexes[-1:]]


_TOOLS = _Place("on the last tool", lambda exchange, value: _last_of("tools", exchange.params.tools, value))
_SYSTEM = _Place(
    "on the last block of `system`", lambda exchange, value: _last_of("system", exchange.params.system, value)
)
_AUTOMATIC = _Place("at the top level of the request", lambda exchange, value: automatic_marker(value, exchange.prefix))


def _shared_opening(exchanges: list[Exchange]) -> _Place:
    """The end of what several conversations begin with, such as a document or examples."""
    openers = {exchange.number: exchange for exchange in exchanges if exchange.opener == exchange.number}
    users: dict[int, set[int]] = defaultdict(set)
    for opener in openers.values():
        for prefix in opener.prefix.backwards():
            for digest, _ in prefix.block_ends:
                users[digest].add(opener.number)

    def markers(exchange: Exchange, value: Json) -> list[Marker]:
        opening = exchange.prefix.truncated(openers.get(exchange.opener, exchange).prefix.length)
        for prefix in opening.backwards():
            for index, (digest, _) in reversed(list(enumerate(prefix.block_ends))):
                if len(users[digest]) > 1 and can_be_marked(prefix.message.blocks[index]):
                    return [Marker(value, f"messages.{prefix.length - 1}.content.{index}", "messages", index, prefix)]
        return []

    return _Place("on the last block that the conversations share", markers)


def _marker_values(exchanges: list[Exchange]) -> list[Json]:
    short, long = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
    # Whoever chose an hour knows of pauses that a short recording does not show.
    if any(marker.ttl == "1h" for exchange in exchanges for marker in exchange.markers):
        return [long]
    times = [exchange.time for exchange in exchanges if exchange.time is not None]
    return [short, long] if times and max(times) - min(times) > LIFETIMES["5m"] else [short]


def _plans(exchanges: list[Exchange]) -> Iterator[tuple[tuple[_Place, ...], Json]]:
    """The simplest first."""
    fixed = [place for place in (_TOOLS, _SYSTEM, _shared_opening(exchanges)) if _first_path(place, exchanges)]
    for value in _marker_values(exchanges):
        yield from (((place,), value) for place in (*fixed, _AUTOMATIC))
        yield from (((place, _AUTOMATIC), value) for place in fixed)


def _first_path(place: _Place, exchanges: list[Exchange]) -> str:
    return next((marker.path for exchange in exchanges for marker in place.markers(exchange, {})), "")


def _where(place: _Place, exchanges: list[Exchange]) -> str:
    return place.words if place is _AUTOMATIC else f"{place.words} (`{_first_path(place, exchanges)}`)"


def better_markers(bill: Bill) -> Saving | None:
    exchanges, best = bill.exchanges, None
    read_now = sum(use.read for _, use in bill.uses)
    for places, value in _plans(exchanges):
        cache = PromptCache()
        uses = [
            (exchange, cache.use(exchange, use.passes, [m for place in places for m in place.markers(exchange, value)]))
            for exchange, use in bill.uses
        ]
        # Writing less would save too, but a write that is not read here may be read by the next run.
        if sum(use.read for _, use in uses) * _CLEARLY_LESS <= read_now:
            continue
        amount = bill.amount_for(uses)
        if best is None or amount.for_ranking < best[0].for_ranking * _CLEARLY_LESS:
            best = amount, places, value
    if best is None:
        return None
    amount, places, value = best
    where = " and ".join(_where(place, exchanges) for place in places)
    instead = ", in place of the present markers" if any(exchange.markers for exchange in exchanges) else ""
    return bill.saving("caching", f'Put `"cache_control": {compact(value)}` {where}{instead}.', amount)


def idle_markers(bill: Bill) -> str | None:
    """A note for a run that has cache markers, none of which covers enough to be cached."""
    marked = [(exchange, use) for exchange, use in bill.uses if use.markers]
    if not marked or any(use.cached or cached_input(prompt_usage(exchange.answer)) for exchange, use in marked):
        return None
    exchange, use = max(marked, key=lambda pair: pair[1].marked_tokens[-1])
    if not (minimum := exchange.params.model.min_cached_tokens):
        return None
    covered = f"an estimated {use.marked_tokens[-1]:,} tokens at most"
    return f"The marked prefix is too short to cache: {covered}, and the model caches from {minimum:,}."


def stable_prefix(bill: Bill, findings: Iterable[Finding]) -> Saving | None:
    """As if each request whose marked tools or system changed had kept those of the request before."""
    changed = {
        finding.request: finding.path
        for finding in findings
        if finding.rule in ("cache-invalidated", "cache-missed") and finding.path.startswith(("tools", "system"))
    }
    if not changed:
        return None
    cache, uses = PromptCache(), []
    steady: dict[Exchange, Params] = {}
    for exchange, use in bill.uses:
        earlier, stand_in = exchange.echoed or exchange.previous, copy(exchange)
        if earlier in steady and (exchange.number in changed or _same_prompt(earlier.params, exchange.params)):
            stand_in.params = steady[earlier]
        steady[exchange] = stand_in.params
        vars(stand_in).pop("markers", None)
        shift = stand_in.weight - exchange.weight
        passes = [each._replace(weight=each.weight + shift) for each in use.passes]
        uses.append((exchange, cache.use(stand_in, passes)))
    message = f"Keep `{next(iter(changed.values()))}` the same from request to request, or move it behind the marker."
    return bill.saving("stable-prefix", message, bill.amount_for(uses))


def _same_prompt(then: Params, now: Params) -> bool:
    return (then.model_id, then.tools_end, then.system_end) == (now.model_id, now.tools_end, now.system_end)
