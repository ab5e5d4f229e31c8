"""A whole recording's cost, as JSON and for a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from ..protocol.usage import has_counts, total_input
from ..protocol.values import Json, as_count, as_text
from ..rules.judge import Judge
from ..words import counted, printable
from .prices import PER_WEB_SEARCH, Prices, steps_billed_apart, total_usd, usd, web_searches
from .requests import PARTS, Bill, RequestCost, Saving, request_costs
from .savings import better_markers, idle_built_in_tools, idle_markers, programmatic_calling, stable_prefix

_SPLIT = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")
_SPLIT_TITLES = ("uncached", "written", "read", "output")
_ESTIMATE = "~"
_WIDTH = 100


def _input_usd(requests: list[RequestCost], prices: Prices) -> tuple[float | None, float | None]:
    """The price of the input as it was sent, and with nothing cached."""
    as_sent, uncached = [], []
    for cost in requests:
        usage = cost.recorded | {"output_tokens": 0, "server_tool_use": None, "iterations": None}
        no_cache = {"input_tokens": total_input(usage), "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}
        as_sent.append(usd(usage, cost.model, prices))
        uncached.append(usd(usage | no_cache, cost.model, prices))
    return total_usd(as_sent), total_usd(uncached)


@dataclass(frozen=True)
class CostSummary:
    name: str
    requests: list[RequestCost]
    # The requests whose usage the file does not give.
    estimated: frozenset[int]
    savings: list[Saving]
    input_usd: float | None
    # What the same input would cost with no cache marker.
    uncached_input_usd: float | None
    idle_markers: str | None
    idle_tools: str | None
    # The requests come from a trace, which leaves parts of them out.
    is_partial: bool
    # The ids of a trace's replies, one for each request. A run that was resumed repeats them in another file.
    reply_ids: list[str]

    @classmethod
    def of(cls, name: str, judge: Judge, prices: Prices) -> CostSummary:
        """The cost of the traffic that `judge` has seen, which holds at least one answered request."""
        requests = request_costs(judge.transcript.exchanges, prices)
        bill = Bill(judge.transcript.exchanges, requests, prices)
        estimated = frozenset(exchange.number for exchange in bill.exchanges if not has_counts(exchange.answer))
        is_partial = any(exchange.envelope.unknown for exchange in bill.exchanges)
        # What a change would save cannot be told without the request that it changes.
        savings = (
            ()
            if is_partial
            else (better_markers(bill), stable_prefix(bill, judge.findings), programmatic_calling(bill))
        )
        return cls(
            name,
            requests,
            estimated,
            list(filter(None, savings)),
            *_input_usd(requests, prices),
            idle_markers(bill),
            idle_built_in_tools(bill.exchanges, requests, sum(total_input(cost.simulated) for cost in requests)),
            is_partial,
            [as_text(each.response.get("id")) if is_partial else "" for each in bill.exchanges],
        )

    @property
    def usd(self) -> float | None:
        return total_usd(cost.usd for cost in self.requests)

    @property
    def simulated_usd(self) -> float | None:
        return total_usd(cost.simulated_usd for cost in self.requests)

    @property
    def web_searches(self) -> int:
        return sum(web_searches(cost.recorded) for cost in self.requests)

    @property
    def web_search_usd(self) -> float:
        """The fees for searching, which `usd` includes."""
        return self.web_searches * PER_WEB_SEARCH

    @property
    def input_tokens(self) -> int:
        return sum(total_input(cost.recorded) for cost in self.requests)

    @property
    def parts(self) -> dict[str, int]:
        return {part: sum(cost.parts[part] for cost in self.requests) for part in PARTS}

    def total(self, key: str) -> int:
        return sum(as_count(cost.recorded.get(key)) for cost in self.requests)

    def as_json(self) -> Json:
        return {
            "file": self.name,
            "requests": [asdict(cost) | {"estimated": cost.number in self.estimated} for cost in self.requests],
            "usd": self.usd,
            "simulated_usd": self.simulated_usd,
            "web_searches": self.web_searches,
            "web_search_usd": self.web_search_usd,
            "input_usd": self.input_usd,
            "uncached_input_usd": self.uncached_input_usd,
            "input_tokens": self.input_tokens,
            "parts": self.parts,
            "idle_tools": self.idle_tools,
            "savings": [saving._asdict() for saving in self.savings],
        }


def _dollars(amount: float | None, mark: str = "") -> str:
    if amount is None:
        return "unknown"
    # A small amount must not read as free.
    return f"{mark}${amount:,.4f}" if amount >= 0.00005 or not amount else f"{mark}<$0.0001"


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    rows = [[printable(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip() for row in rows]


def _row(title: str, split: list[int], amount: float | None, parts: dict[str, int], *, estimated: bool) -> list[str]:
    mark = _ESTIMATE if estimated else ""
    counts = [f"{mark}{count:,}" if count else "0" for count in (sum(split[:3]), *split)]
    return [title, *counts, _dollars(amount, mark), *(f"{_ESTIMATE}{n:,}" if n else "0" for n in parts.values())]


def _saving_lines(number: int, saving: Saving) -> list[str]:
    # Rounding must not promise that a run becomes free.
    saved = f"{min(saving.share, 0.99):.0%} of the cost"
    saved = f"{saved}, at the usual ratios of prices" if saving.usd is None else f"{_dollars(saving.usd)}, {saved}"
    saved += f", and {saving.input_tokens:,} input tokens" if saving.input_tokens else ""
    text = printable(f"{number}. {saving.message}")
    lines = textwrap.wrap(text, _WIDTH, subsequent_indent="   ", break_long_words=False, break_on_hyphens=False)
    return [*lines, f"   Estimated saving: {saved}."]


def _notes(summary: CostSummary) -> list[str]:
    notes = [f"{_ESTIMATE} marks an estimate. Any other number is the usage that the file gives, or its price."]
    if summary.web_searches:
        fees, searches = _dollars(summary.web_search_usd), f"{summary.web_searches:,} at ${PER_WEB_SEARCH} each"
        notes.append(f"Web search fees are {fees} of the cost: {searches}.")
    if apart := sum(total_input(step) for cost in summary.requests for step in steps_billed_apart(cost.recorded)):
        mark = _ESTIMATE if summary.estimated else ""
        notes.append(f"The cost includes {mark}{apart:,} further input tokens, read for compaction or by an advisor.")
    missing = summary.input_tokens - sum(summary.parts.values()) if summary.is_partial else 0
    parts = summary.parts | ({"what the trace does not hold": missing} if missing > 0 else {})
    if total := sum(parts.values()):
        shares = (f"{part.replace('_', ' ')} {count / total:.0%}" for part, count in parts.items())
        notes.append(f"The input is made of, by estimate: {', '.join(shares)}.")
    if summary.idle_tools:
        notes += textwrap.wrap(printable(summary.idle_tools), _WIDTH, break_long_words=False, break_on_hyphens=False)
    if summary.input_usd != summary.uncached_input_usd:
        mark = _ESTIMATE if summary.estimated else ""
        amounts = _dollars(summary.input_usd, mark), _dollars(summary.uncached_input_usd, mark)
        notes.append("The input alone costs {}; with no cache marker it would cost {}.".format(*amounts))
    if summary.idle_markers:
        notes.append(summary.idle_markers)
    simulated = None if summary.is_partial else summary.simulated_usd
    if summary.usd and simulated and abs(simulated / summary.usd - 1) > 0.05:
        notes.append(f"From an empty cache, the model puts the cost at {_dollars(simulated, _ESTIMATE)}.")
    return notes + _unpriced(summary.requests)


def _unpriced(costs: Sequence[RequestCost]) -> list[str]:
    models = dict.fromkeys(cost.model for cost in costs if cost.usd is None)
    return [
        printable(f"No price is known for `{model}` as it is used here: give one with --price.") for model in models
    ]


def cost_text(summary: CostSummary) -> str:
    models = ", ".join(dict.fromkeys(cost.model for cost in summary.requests))
    rows = [["request", "input", *_SPLIT_TITLES, "cost", "tools", "system", "history", "results"]]
    for cost in summary.requests:
        split = [as_count(cost.recorded.get(key)) for key in _SPLIT]
        rows.append(_row(str(cost.number), split, cost.usd, cost.parts, estimated=cost.number in summary.estimated))
    totals = [summary.total(key) for key in _SPLIT]
    rows.append(_row("total", totals, summary.usd, summary.parts, estimated=bool(summary.estimated)))
    lines = [printable(f"{summary.name}: {counted(len(summary.requests), 'request')} to {models}"), ""]
    lines += [*_table(rows), "", *_notes(summary)]
    if summary.savings or not (summary.is_partial or summary.idle_tools):
        lines += ["", "What would help, each taken alone:" if summary.savings else "No change was found that saves 5%."]
    for number, saving in enumerate(summary.savings, 1):
        lines += _saving_lines(number, saving)
    return "\n".join(lines)


def _counted_once(summaries: Sequence[CostSummary]) -> list[RequestCost]:
    pairs = (pair for summary in summaries for pair in zip(summary.reply_ids, summary.requests, strict=True))
    return list({reply_id or id(cost): cost for reply_id, cost in pairs}.values())


def folder_json(name: str, summaries: Sequence[CostSummary]) -> Json:
    costs = _counted_once(summaries)
    return {
        "folder": name,
        "files": [summary.as_json() for summary in summaries],
        "usd": total_usd(cost.usd for cost in costs),
        "input_tokens": sum(total_input(cost.recorded) for cost in costs),
    }


def folder_text(summaries: Sequence[CostSummary]) -> str:
    """A row for each file, with the dearest first."""

    def row(title: str, costs: Sequence[RequestCost], *, estimated: bool) -> list[str]:
        split = [sum(as_count(cost.recorded.get(key)) for cost in costs) for key in _SPLIT]
        name, *cells = _row(title, split, total_usd(cost.usd for cost in costs), {}, estimated=estimated)
        return [name, f"{len(costs):,}", *cells]

    costs, ranked = _counted_once(summaries), sorted(summaries, key=lambda summary: -(summary.usd or 0))
    rows = [["file", "requests", "input", *_SPLIT_TITLES, "cost"]]
    rows += [row(summary.name, summary.requests, estimated=bool(summary.estimated)) for summary in ranked]
    rows.append(row("total", costs, estimated=any(summary.estimated for summary in summaries)))
    notes = [f"{_ESTIMATE} marks an estimate. For what would cost less, name one file."]
    if repeats := sum(len(summary.requests) for summary in summaries) - len(costs):
        notes.append(f"The total leaves out {counted(repeats, 'request')} that another file holds too.")
    return "\n".join([*_table(rows), "", *notes, *_unpriced(costs)])


def _change(before: float | None, after: float | None) -> str:
    if not before or after is None:
        return ""
    if after and before >= 2 * after:
        return f"{before / after:,.1f} times less"
    return f"{after / before:,.1f} times more" if after >= 2 * before else f"{after / before - 1:+.0%}"


def comparison_text(first: CostSummary, second: CostSummary) -> str:
    both = (first, second)
    marks = [_ESTIMATE if summary.estimated else "" for summary in both]

    def row(title: str, counts: Sequence[int], marks: Sequence[str] = marks) -> list[str]:
        cells = (f"{mark}{count:,}" if count else "0" for mark, count in zip(marks, counts, strict=True))
        return [title, *cells, _change(*counts)]

    rows = [["", first.name, second.name, "change"], row("requests", [len(s.requests) for s in both], ["", ""])]
    rows.append(row("input tokens", [summary.input_tokens for summary in both]))
    for title, key in zip(_SPLIT_TITLES[:3], _SPLIT, strict=False):
        rows.append(row(f"  {title}", [summary.total(key) for summary in both]))
    for part in PARTS:
        rows.append(row(f"  in {part.replace('_', ' ')}", [summary.parts[part] for summary in both], [_ESTIMATE] * 2))
    rows.append(row("output tokens", [summary.total("output_tokens") for summary in both]))
    if any(summary.web_searches for summary in both):
        fees = [summary.web_search_usd for summary in both]
        rows.append(["web search fees", *map(_dollars, fees), _change(*fees)])
    rows.append(["cost", *map(_dollars, (first.usd, second.usd), marks), _change(first.usd, second.usd)])
    return "\n".join([*_table(rows), "", f"{_ESTIMATE} marks an estimate."])


def comparison_json(first: CostSummary, second: CostSummary) -> Json:
    """Two recordings' costs as JSON, in which the first keeps the shape that it has alone."""
    change = {
        "requests": len(second.requests) - len(first.requests),
        "input_tokens": second.input_tokens - first.input_tokens,
        "usd": None if first.usd is None or second.usd is None else second.usd - first.usd,
    }
    return first.as_json() | {"other": second.as_json(), "change": change}
