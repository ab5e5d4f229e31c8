from __future__ import annotations

import json
import math
import os
from contextlib import closing
from importlib.metadata import version

import click

from ..checking.verification import Comparison, Plan, error_words, plan_for, verify
from ..errors import ReplayError
from ..protocol.clouds import API_URL
from ..protocol.values import Json
from ..report.reference import abridged
from ..responders.upstream_client import Upstream
from ..rules import RULES
from ..rules.rulebook import Rulebook
from ..secrets.patterns import SCRUBBED, mask
from ..settings import find_settings
from ..words import counted, printable


def _dollars(plan: Plan) -> float:
    return math.ceil(plan.most_usd * 100) / 100


def _announcement(plan: Plan, url: str) -> str:
    lines = [
        f"{counted(plan.requests, 'request')} to {url}, for {counted(len(plan.trials) // 2, 'rule')}, "
        f"at an estimated cost of at most ${_dollars(plan):.2f}."
    ]
    for reason in dict.fromkeys(plan.skipped.values()):
        names = [name for name, why in plan.skipped.items() if why == reason]
        lines.append(f"Not sent, since {reason}: {', '.join(names)}")
    return "\n".join(lines)


def _entry(comparison: Comparison) -> Json:
    rule, theirs = comparison.trial.rule, comparison.theirs
    return {
        "rule": rule.name,
        "example": "trips" if comparison.trial.bad else "neighbour",
        "difference": comparison.difference,
        "rulebook": {"status": comparison.our_status, "message": error_words(comparison.ours)},
        "api": {"status": theirs.status, "message": error_words(theirs), "request_id": theirs.headers["request-id"]},
        "path": comparison.step.path,
        "headers": comparison.step.all_headers(SCRUBBED),
        "request": abridged(comparison.payload),
        "evidence": rule.evidence,
        "link": rule.link,
    }


def _table(entries: list[Json]) -> list[str]:
    rows = [("rule", "example", "differs in", "answer")] if entries else []
    for entry in entries:
        ours, theirs = (f"{entry[side]['status']} {entry[side]['message']}".strip() for side in ("rulebook", "api"))
        rows += [(entry["rule"], entry["example"], entry["difference"], f"rulebook: {ours}")]
        rows += [("", "", "", f"API:      {printable(theirs)}")]
    width = max((len(row[0]) for row in rows), default=0)
    return [f"{rule:{width}}  {example:9}  {difference:10}  {answer}" for rule, example, difference, answer in rows]


def _report(plan: Plan, url: str, comparisons: list[Comparison], output: str) -> str:
    entries = [_entry(comparison) for comparison in comparisons if comparison.difference]
    unanswered = sum(entry["difference"] == "unanswered" for entry in entries)
    counts = {"agree": len(comparisons) - len(entries), "disagree": len(entries) - unanswered, "unanswered": unanswered}
    if output == "text":
        summary = ", ".join(f"{count} {name}" for name, count in counts.items())
        return "\n".join(
            [*_table(entries), f"{len(comparisons)} of {counted(len(plan.trials), 'example')} sent: {summary}"]
        )
    about = {"messages_replay": version("messages-replay"), "upstream": url, "requests": plan.requests}
    about |= {
        "most_usd": _dollars(plan),
        "skipped": plan.skipped,
        "examples": len(plan.trials),
        "sent": len(comparisons),
    }
    return json.dumps(about | counts | {"differences": entries}, indent=2)


def _key() -> str:
    key = os.environ.get("ANTHROPIC_API_KEY", "").strip()
    if not (key and key.isascii() and key.isprintable()):
        raise ReplayError("set ANTHROPIC_API_KEY to the key that pays for these requests")
    return key


@click.command("verify")
@click.argument("names", metavar="[RULE]...", nargs=-1)
@click.option("--upstream", "url", metavar="URL", default=API_URL, show_default=True, help="The API to ask.")
@click.option("--yes", is_flag=True, help="Send the requests, which costs money.")
@click.option("--format", "output", type=click.Choice(["text", "json"]), default="text", show_default=True)
def command(names: tuple[str, ...], url: str, yes: bool, output: str) -> None:
    """Send the rules' examples to the live API, and show where it disagrees.

    It uses the key in ANTHROPIC_API_KEY. Without --yes it only says what it would send, and the most that this
    can cost. It exits with 1 if the API and the rulebook differ in a status or in words.
    """
    settings = find_settings()
    prices, rulebook = settings.prices, Rulebook(settings)
    rules = [rulebook.rule_named(name) for name in dict.fromkeys(names)] or [r for r in RULES.values() if r.example]
    comparisons: list[Comparison] = []
    with closing(Upstream(url)) as upstream:
        plan = plan_for(rules, prices, are_named=bool(names))
        click.echo(_announcement(plan, url), err=output == "json")
        if not yes:
            click.echo("Nothing was sent. Add --yes to send them.", err=output == "json")
            if output == "json":
                click.echo(_report(plan, url, [], output))
            return
        if not plan.trials:
            raise ReplayError("none of these rules has an example that can be sent")
        key = _key()
        try:
            for comparison in verify(plan, upstream, key, prices):
                comparisons.append(comparison)
        finally:
            click.echo(mask(_report(plan, url, comparisons, output).replace(key, SCRUBBED)))
    if any(comparison.difference for comparison in comparisons):
        raise SystemExit(1)
