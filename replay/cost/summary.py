"""A whole recording's cost, as JSON and for a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from ..protocol.usage import total_input
from ..protocol.values import Json, as_dict, as_text, with_texts
from ..rules.judge import Judge
from ..secrets.patterns import mask
from ..words import counted, printable
from .prices import PER_WEB_SEARCH, Prices, steps_billed_apart, total_usd, usd
from .requests import PARTS, Bill, RequestCost, Saving, Totals, request_costs
from .savings import better_markers, idle_built_in_tools, idle_markers, programmatic_calling, stable_prefix

_USAGE_TITLES = ("input", "uncached", "written", "read", "output")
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


def _totals(costs: Sequence[RequestCost]) -> Totals:
    return Totals.sum(map(Totals.of, costs))


@dataclass(frozen=True)
class CostSummary:
    name: str
    requests: list[RequestCost]
    totals: Totals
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
            _totals(requests),
            list(filter(None, savings)),
            *_input_usd(requests, prices),
            idle_markers(bill),
            idle_built_in_tools(bill.exchanges, requests, sum(total_input(cost.simulated) for cost in requests)),
            is_partial,
            [as_text(each.response.get("id")) if is_partial else "" for each in bill.exchanges],
        )

    @property
    def simulated_usd(self) -> float | None:
        return total_usd(cost.simulated_usd for cost in self.requests)

    def as_json(self) -> Json:
        figures = {
            "file": self.name,
            "requests": list(map(asdict, self.requests)),
            "usd": self.totals.usd,
            "simulated_usd": self.simulated_usd,
            "web_searches": self.totals.searches,
            "web_search_usd": self.totals.search_usd,
            "input_usd": self.input_usd,
            "uncached_input_usd": self.uncached_input_usd,
            "input_tokens": self.totals.input,
            "parts": self.totals.parts,
            "idle_tools": self.idle_tools,
            "savings": [saving._asdict() for saving in self.savings],
        }
        return as_dict(with_texts(figures, mask))


def _mark(totals: Totals) -> str:
    return _ESTIMATE if totals.estimated else ""


def _count(count: int, mark: str = "") -> str:
    return f"{mark}{count:,}" if count else "0"


def _dollars(amount: float | None, mark: str = "") -> str:
    if amount is None:
        return "unknown"
    # A small amount must not read as free.
    return f"{mark}${amount:,.4f}" if amount >= 0.00005 or not amount else f"{mark}<$0.0001"


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    rows = [[printable(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip() for row in rows]


def _usage_cells(totals: Totals) -> list[str]:
    """The cells under `_USAGE_TITLES`, and the cost."""
    counts = (totals.input, totals.uncached, totals.written, totals.read, totals.output)
    return [*(_count(count, _mark(totals)) for count in counts), _dollars(totals.usd, _mark(totals))]


def _saving_lines(number: int, saving: Saving) -> list[str]:
    # Rounding must not promise that a run becomes free.
    saved = f"{min(saving.share, 0.99):.0%} of the cost"
    saved = f"{saved}, at the usual ratios of prices" if saving.usd is None else f"{_dollars(saving.usd)}, {saved}"
    saved += f", and {saving.input_tokens:,} input tokens" if saving.input_tokens else ""
    text = printable(f"{number}. {saving.message}")
    lines = textwrap.wrap(text, _WIDTH, subsequent_indent="   ", break_long_words=False, break_on_hyphens=False)
    return [*lines, f"   Estimated saving: {saved}."]


def _notes(summary: CostSummary) -> list[str]:
    totals, mark = summary.totals, _mark(summary.totals)
    notes = [f"{_ESTIMATE} marks an estimate. Any other number is the usage that the file gives, or its price."]
    if totals.searches:
        fees, searches = _dollars(totals.search_usd), f"{totals.searches:,} at ${PER_WEB_SEARCH} each"
        notes.append(f"Web search fees are {fees} of the cost: {searches}.")
    if apart := sum(total_input(step) for cost in summary.requests for step in steps_billed_apart(cost.recorded)):
        notes.append(f"The cost includes {mark}{apart:,} further input tokens, read for compaction or by an advisor.")
    missing = totals.input - sum(totals.parts.values()) if summary.is_partial else 0
    parts = totals.parts | ({"what the trace does not hold": missing} if missing > 0 else {})
    if total := sum(parts.values()):
        shares = (f"{part.replace('_', ' ')} {count / total:.0%}" for part, count in parts.items())
        notes.append(f"The input is made of, by estimate: {', '.join(shares)}.")
    if summary.idle_tools:
        notes += textwrap.wrap(printable(summary.idle_tools), _WIDTH, break_long_words=False, break_on_hyphens=False)
    if summary.input_usd != summary.uncached_input_usd:
        amounts = _dollars(summary.input_usd, mark), _dollars(summary.uncached_input_usd, mark)
        notes.append("The input alone costs {}; with no cache marker it would cost {}.".format(*amounts))
    if summary.idle_markers:
        notes.append(summary.idle_markers)
    simulated = None if summary.is_partial else summary.simulated_usd
    if totals.usd and simulated and abs(simulated / totals.usd - 1) > 0.05:
        notes.append(f"From an empty cache, the model puts the cost at {_dollars(simulated, _ESTIMATE)}.")
    return notes + _unpriced(summary.requests)


def _unpriced(costs: Sequence[RequestCost]) -> list[str]:
    models = dict.fromkeys(cost.model for cost in costs if cost.usd is None)
    return [
        printable(f"No price is known for `{model}` as it is used here: give one with --price.") for model in models
    ]


def cost_text(summary: CostSummary) -> str:
    def row(title: str, totals: Totals) -> list[str]:
        return [title, *_usage_cells(totals), *(_count(count, _ESTIMATE) for count in totals.parts.values())]

    models = ", ".join(dict.fromkeys(cost.model for cost in summary.requests))
    rows = [["request", *_USAGE_TITLES, "cost", "tools", "system", "history", "results"]]
    rows += [row(str(cost.number), Totals.of(cost)) for cost in summary.requests]
    rows.append(row("total", summary.totals))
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
    totals = _totals(_counted_once(summaries))
    return {
        "folder": name,
        "files": [summary.as_json() for summary in summaries],
        "usd": totals.usd,
        "input_tokens": totals.input,
    }


def folder_text(summaries: Sequence[CostSummary]) -> str:
    """A row for each file, with the dearest first."""

    def row(title: str, totals: Totals) -> list[str]:
        return [title, _count(totals.requests), *_usage_cells(totals)]

    costs, ranked = _counted_once(summaries), sorted(summaries, key=lambda summary: -(summary.totals.usd or 0))
    rows = [["file", "requests", *_USAGE_TITLES, "cost"]]
    rows += [row(summary.name, summary.totals) for summary in ranked]
    rows.append(row("total", _totals(costs)))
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
    old, new = first.totals, second.totals
    marks = _mark(old), _mark(new)

    def row(title: str, field: str, marks: Sequence[str] = marks) -> list[str]:
        counts = getattr(old, field), getattr(new, field)
        return [title, *map(_count, counts, marks), _change(*counts)]

    rows = [["", first.name, second.name, "change"], row("requests", "requests", ["", ""])]
    rows.append(row("input tokens", "input"))
    rows += [row(f"  {billing}", billing) for billing in ("uncached", "written", "read")]
    rows += [row(f"  in {part.replace('_', ' ')}", part, [_ESTIMATE] * 2) for part in PARTS]
    rows.append(row("output tokens", "output"))
    if old.searches or new.searches:
        fees = old.search_usd, new.search_usd
        rows.append(["web search fees", *map(_dollars, fees), _change(*fees)])
    rows.append(["cost", *map(_dollars, (old.usd, new.usd), marks), _change(old.usd, new.usd)])
    return "\n".join([*_table(rows), "", f"{_ESTIMATE} marks an estimate."])


def comparison_json(first: CostSummary, second: CostSummary) -> Json:
    """Two recordings' costs as JSON, in which the first keeps the shape that it has alone."""
    old, new = first.totals, second.totals
    change = {
        "requests": new.requests - old.requests,
        "input_tokens": new.input - old.input,
        "usd": None if old.usd is None or new.usd is None else new.usd - old.usd,
    }
    return first.as_json() | {"other": second.as_json(), "change": change}
