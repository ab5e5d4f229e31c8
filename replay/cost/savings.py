"""What would make a run cheaper: better caching, programmatic tool calling, or fewer of the Agent SDK's own tools."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from typing import NamedTuple

from ..protocol import tokens
from ..protocol.agent_sdk import is_users_tool
from ..protocol.blocks import blocks_of, calling_code_id, is_summary, of_type, text_of, type_of
from ..protocol.conversation import paired
from ..protocol.exchange import Exchange
from ..protocol.history import Prefix
from ..protocol.markers import LIFETIMES, CacheUse, Marker, automatic_marker, can_be_marked
from ..protocol.params import Params
from ..protocol.tokens import tool_weight
from ..protocol.tools import is_callable_from_code, is_custom
from ..protocol.usage import PromptCache, cached_input, prompt_usage
from ..protocol.validation import reference_cycle
from ..protocol.values import Json, as_dict, as_list, as_text, compact
from ..rules.finding import Finding
from .requests import Bill, RequestCost, Saving

# A simpler plan wins unless another costs less than this share of it.
_CLEARLY_LESS = 0.98

_CODE_EXECUTION = "code_execution_20260120"
_MANY_CALLS = 5
_MOST = 0.5
# Shorter values, such as small numbers, occur in any result by chance.
_TELLING_LENGTH = 4
_WORD = re.compile(r"\w+")
# What is assumed of a script that nobody has written yet.
_SCRIPT_TOKENS = 300
_PRINTED_SHARE = 0.05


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
    """The ways to place cache markers, the simplest first."""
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
    """The saving if each request whose marked tools or system changed had kept those of the request before."""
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


def _allows_calls_from_code(exchange: Exchange, name: str) -> bool:
    params = exchange.params
    tool = exchange.tools.named(name)
    if tool is None or not is_custom(tool) or is_callable_from_code(tool) or tool.get("strict"):
        return False
    if params.forces_tool or params.tool_choice.get("disable_parallel_tool_use"):
        return False
    is_known = bool(params.model.name)
    return is_known and params.model.programmatic_calls and not reference_cycle(as_dict(tool.get("input_schema")))


def _values(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in (*as_dict(value).values(), *as_list(value)):
            yield from _values(item)
    elif isinstance(value, str | int) and not isinstance(value, bool) and len(str(value)) >= _TELLING_LENGTH:
        yield str(value)


class _Origins:
    """Where each word of a conversation first stood: in the result of a tool, or in other text, named ""."""

    def __init__(self) -> None:
        self._first: dict[str, tuple[int, str]] = {}

    def add(self, text: str, tool: str = "") -> None:
        origin = (len(self._first), tool)
        for word in _WORD.findall(text):
            self._first.setdefault(word, origin)

    def of(self, value: str) -> str:
        """A value cannot be older than the newest of its words. One with an unseen word is the model's own."""
        origins = [self._first.get(word, (len(self._first), "")) for word in _WORD.findall(value)]
        return max(origins, default=(0, ""))[1]


def _independent_calls(last: Exchange) -> dict[str, list[str]]:
    """For each tool, the ids of the calls whose input did not come out of an earlier result of that same tool."""
    blocks = [block for prefix in last.prefix.tail() for block in prefix.message.blocks]
    direct_calls = {id(result): call for call, result in paired(blocks) if not calling_code_id(call)}
    found: dict[str, list[str]] = defaultdict(list)
    origins = _Origins()
    origins.add(text_of(last.params.system))
    depends: set[str] = set()
    for block in blocks:
        if type_of(block) == "text":
            origins.add(as_text(block.get("text")))
        elif type_of(block) == "tool_use" and not calling_code_id(block):
            values = list(_values(block.get("input")))
            depends.update([as_text(block.get("id"))] if as_text(block.get("name")) in map(origins.of, values) else [])
            origins.add(" ".join(values))
        elif call := direct_calls.get(id(block)):
            content, name = blocks_of(block.get("content")), as_text(call.get("name"))
            origins.add(text_of(content), name)
            # A script can be given nothing but text.
            if as_text(call.get("id")) not in depends and content == of_type(content, "text"):
                found[name].append(as_text(call.get("id")))
    return {name: each for name, each in found.items() if len(each) >= _MANY_CALLS}


class _Scripted:
    """The blocks of the given types that would pass through a script, and how much of each history they are."""

    def __init__(self, call_ids: list[str], *types: str) -> None:
        self._ids, self._types = set(call_ids), types
        self._weights: dict[Prefix, float] = {}

    def weight_in(self, history: Prefix) -> float:
        unknown = []
        while history.parent is not None and history not in self._weights:
            unknown.append(history)
            history = history.parent
        weight = self._weights.get(history, 0.0)
        for prefix in reversed(unknown):
            for block, own in zip(prefix.message.blocks, prefix.message.weights, strict=True):
                weight = 0.0 if is_summary(block) else weight + own * self.holds(block)
            self._weights[prefix] = weight
        return weight

    def holds(self, block: Json) -> bool:
        return type_of(block) in self._types and as_text(block.get("id") or block.get("tool_use_id")) in self._ids

    def is_round_of_code(self, exchange: Exchange) -> bool:
        """Once the script has begun, a response that only makes more of its calls needs no model."""
        calls = of_type(exchange.content, "tool_use")
        return bool(calls) and all(map(self.holds, calls)) and self.weight_in(exchange.prefix) > 0


def _with_code(exchange: Exchange, use: CacheUse, scripted: _Scripted, cache: PromptCache) -> CacheUse:
    if not use.passes or scripted.is_round_of_code(exchange):
        return CacheUse()
    scale, removed = exchange.params.token_scale, scripted.weight_in(exchange.prefix)
    has_tool = exchange.tools.declares("code_execution")
    added = (0 if has_tool else tokens.tool_weight({"type": _CODE_EXECUTION})) * scale + _SCRIPT_TOKENS * bool(removed)
    kept = 1 - removed * (1 - _PRINTED_SHARE) / exchange.weight
    prompt = use.passes[0].tokens
    change = round(prompt * kept + added) - prompt
    return cache.use(exchange, [each._replace(tokens=each.tokens + change, known_cached=0) for each in use.passes])


def programmatic_calling(bill: Bill) -> Saving | None:
    by_tool: dict[str, list[str]] = defaultdict(list)
    last_requests = {exchange.opener: exchange for exchange in bill.exchanges}
    scripts = 0
    for last in last_requests.values():
        fit = {name: calls for name, calls in _independent_calls(last).items() if _allows_calls_from_code(last, name)}
        scripts += bool(fit)
        for name, calls in fit.items():
            by_tool[name] += calls
    calls = [call for each in by_tool.values() for call in each]
    scripted, results = _Scripted(calls, "tool_use", "tool_result"), _Scripted(calls, "tool_result")
    share = sum(results.weight_in(e.prefix) for e in bill.exchanges) / sum(e.weight for e in bill.exchanges)
    if share < _MOST:
        return None
    cache = PromptCache()
    uses = [(exchange, _with_code(exchange, use, scripted, cache)) for exchange, use in bill.uses]
    names = ", ".join(f"`{name}`" for name in by_tool)
    message = (
        f"Use programmatic tool calling: the results of {len(calls)} independent calls to {names}"
        f" are {share:.0%} of the input. Declare the tool `{_CODE_EXECUTION}` and name it in"
        " `allowed_callers`, so that a script gets the results and the model only what the script prints."
    )
    return bill.saving("programmatic-calling", message, bill.amount_for(uses, scripts * _SCRIPT_TOKENS))


def _is_from_agent_sdk(exchange: Exchange) -> bool:
    """A transcript keeps the program's betas, and not all of its system prompt."""
    has_beta = any(beta.startswith("claude-code-") for beta in exchange.envelope.betas or ())
    return has_beta or exchange.params.is_from_agent_sdk


def idle_built_in_tools(exchanges: list[Exchange], costs: list[RequestCost], input_tokens: int) -> str | None:
    """A note for a run whose input is mostly built-in tools that it never called. There is a cost for each exchange."""
    called = {as_text(call.get("name")) for exchange in exchanges for call in of_type(exchange.content, "tool_use")}
    idle: dict[str, None] = {}
    tokens = 0.0
    for exchange, cost in zip(exchanges, costs, strict=True):
        for tool in exchange.params.tools if _is_from_agent_sdk(exchange) else ():
            name = as_text(tool.get("name"))
            # A deferred tool is not in the prompt.
            if not (name in called or is_users_tool(name) or tool.get("defer_loading")):
                idle[name] = None
                tokens += cost.parts["tools"] * tool_weight(tool) / exchange.params.tools_end[1]
    if tokens * 2 <= input_tokens:
        return None
    return (
        f"Built-in tools that were never called make up an estimated {tokens / input_tokens:.0%} of the input: "
        f"{', '.join(idle)}. Name the ones that the agent needs in the Agent SDK's option `tools`."
    )
