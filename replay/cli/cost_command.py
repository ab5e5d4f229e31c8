from __future__ import annotations

import math
from dataclasses import replace
from os.path import isdir

import click

from ..checking.files import judge_recording, recordings_at
from ..cost.summary import CostSummary, comparison_json, comparison_text, cost_text, folder_json, folder_text
from ..errors import FileError
from ..rules import RULES
from ..rules.finding import Level
from ..settings import PRICE_KEYS, Settings, find_settings
from ..words import printable_json, printable_lines

_PRICE_FORM = "MODEL=INPUT,OUTPUT[,READ[,WRITE_5M[,WRITE_1H]]]"


def _price(flag: str) -> tuple[str, dict[str, float]]:
    model, _, written = flag.rpartition("=")
    try:
        amounts = [float(amount) for amount in written.split(",")]
    except ValueError:
        amounts = []
    if not (model and 2 <= len(amounts) <= len(PRICE_KEYS) and all(0 <= amount < math.inf for amount in amounts)):
        raise click.BadParameter(f"{flag!r} is not {_PRICE_FORM}, such as my-model=3,15", param_hint="--price")
    return model, dict(zip(PRICE_KEYS, amounts, strict=False))


def _summaries(path: str, settings: Settings) -> list[CostSummary]:
    summaries = []
    for name, recording in recordings_at(path):
        # The history of a logged request holds the replies to those before it.
        is_answered = any(interaction.answer for interaction in recording.found)
        judge = judge_recording(recording if is_answered else replace(recording, found=recording.run), name, settings)
        if any(exchange.cache_use for exchange in judge.transcript.exchanges):
            summaries.append(CostSummary.of(name, judge, settings.prices))
    if not summaries:
        raise FileError(path, "it holds no answered request of the Messages API, so there is nothing to price")
    return summaries


@click.command("cost")
@click.argument("path")
@click.argument("other", required=False)
@click.option("--format", "output", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option("--price", multiple=True, metavar="MODEL=IN,OUT", help=f"Dollars per million tokens: {_PRICE_FORM}.")
def command(path: str, other: str | None, output: str, price: tuple[str, ...]) -> None:
    """Show tokens, cache use and dollars for each request, and what would cost less.

    PATH is a cassette, a bundled name, another tool's recording, a trace or a folder. With OTHER, compare two files.
    """
    settings = find_settings()
    # Refusals have no bearing on the price, and after each one the whole history would be judged again.
    refusals = tuple(name for name, rule in RULES.items() if rule.level is Level.REJECTED)
    settings = replace(settings, prices={**settings.prices, **dict(map(_price, price))}, ignore=refusals)
    folders = list(filter(isdir, [path, other or ""]))
    if folders and other is not None:
        raise click.UsageError("two files can be compared, but no folders")
    summaries = _summaries(path, settings)
    if folders:
        text = printable_json(folder_json(path, summaries)) if output == "json" else folder_text(summaries)
        click.echo(text)
        return
    first, second = summaries[0], None if other is None else _summaries(other, settings)[0]
    if output == "json":
        click.echo(printable_json(comparison_json(first, second) if second else first.as_json()))
    else:
        click.echo(printable_lines(comparison_text(first, second) if second else cost_text(first)))
