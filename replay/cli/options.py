"""Options that several commands share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from ..cassette.files import load_cassette
from ..cost.budget import Budget
from ..fake.core import Fake
from ..responders.cassette import replaying
from ..rules.rulebook import Rulebook
from ..settings import MATCH_MODES, Settings, find_settings, parse_levels

Command = TypeVar("Command", bound=Callable[..., Any])


def _together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)


def is_forced() -> bool:
    return bool(click.get_current_context().meta.get("force"))


force_option = click.option(
    "--force",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=lambda ctx, _, value: ctx.meta.update(force=value),
    help="Replace a file even if something in it is lost.",
)
verbose_option = click.option("-v", "--verbose", is_flag=True, help="Show every change from the cassette in full.")
findings_option = click.option("--findings", type=OUTPUT_FILE, help="Write the findings to this file, as JSON.")
report_option = click.option("--report", type=OUTPUT_FILE, help="Write the run to this file, as an HTML page.")
rule_options = _together(
    click.option("--ignore", multiple=True, metavar="RULE", help="Turn a rule off. Repeatable."),
    click.option("--level", multiple=True, metavar="RULE=LEVEL", help="Make a rule rejected, harmful or advice."),
    click.option("--rules", multiple=True, metavar="MODULE", help="A module with rules of your own. Repeatable."),
)
verdict_options = _together(
    click.option("--expect", multiple=True, metavar="RULE", help="This rule must trip, and then fails nothing."),
    findings_option,
    force_option,
)
replay_options = _together(
    click.option(
        "--match", type=click.Choice(MATCH_MODES), help="Which drift from the cassette fails.  [default: structure]"
    ),
    click.option("--ignore-drift", multiple=True, metavar="PATH", help="A request path that may differ."),
    click.option("--max-requests", type=click.IntRange(1), help="Stop a runaway loop after this many requests."),
    click.option(
        "--simulate-usage", is_flag=True, default=None, help="Serve the cache model's usage, not the recorded."
    ),
    click.option("--run-code", is_flag=True, default=None, help="Run the cassette's scripts in the sandbox."),
    click.option("--budget-requests", type=click.IntRange(0), help="Fail above this many requests."),
    click.option("--budget-input-tokens", type=click.IntRange(0), help="Fail above this many estimated input tokens."),
    click.option("--budget-usd", type=click.FloatRange(0), help="Fail above this many estimated dollars."),
    click.option("--require-cache-reads", is_flag=True, help="Fail unless some request would read from the cache."),
)
command_argument = click.argument("program", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)


def settings_from(level: Iterable[str], **options: Any) -> Settings:
    flags = {f"--{name.replace('_', '-')}": value for name, value in options.items()}
    settings = find_settings().with_options({"levels": parse_levels(level), **flags})
    # A misspelt rule is an error before any work is done.
    Rulebook(settings)
    return settings


def settings_and_budget(**options: Any) -> tuple[Settings, Budget]:
    """The settings and the budget of a command that takes `replay_options`."""
    keys = ("budget_requests", "budget_input_tokens", "budget_usd", "require_cache_reads")
    budget = Budget(*(options.pop(key) for key in keys))
    return settings_from(**options), budget


def fake_from(cassette: str, **options: Any) -> Fake:
    settings, budget = settings_and_budget(**options)
    fake = replaying(load_cassette(cassette), settings, cassette)
    fake.end_checks.append(partial(budget.judge, fake.judge))
    return fake
