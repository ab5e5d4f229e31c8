from __future__ import annotations

import click

from ..report import reference
from ..rules.rulebook import Rulebook
from ..settings import find_settings


@click.command("rules")
@click.argument("name", required=False)
@click.option("--markdown", is_flag=True, help="Print the whole reference, as in the docs.")
def command(name: str | None, markdown: bool) -> None:
    """List the rules, or explain one, with its evidence and examples."""
    if name is not None:
        click.echo(reference.explanation(Rulebook(find_settings()).rule_named(name)))
    else:
        click.echo(reference.markdown() if markdown else reference.listing())
