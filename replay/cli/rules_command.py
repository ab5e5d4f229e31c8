from __future__ import annotations

import click

from ..report import reference
from ..rules.rulebook import Rulebook
from ..settings import find_settings


@click.command("rules")
@click.argument("name", required=False)
@click.option("--markdown", is_flag=True, help="Print the whole reference, as in the docs.")
@click.option("--rules", multiple=True, metavar="MODULE", help="A module with rules of your own. Repeatable.")
def command(name: str | None, markdown: bool, rules: tuple[str, ...]) -> None:
    """List the rules, or explain one, with its evidence and examples."""
    rulebook = Rulebook(find_settings().with_options({"--rules": rules}))
    if name is not None:
        click.echo(reference.explanation(rulebook.rule_named(name)))
    else:
        click.echo(reference.markdown() if markdown else reference.listing(rulebook.user_rules.values()))
