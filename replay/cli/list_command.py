from __future__ import annotations

import click

from ..cassette.files import bundled_cassettes, load_cassette
from ..cassette.schema import SCHEMAS
from ..words import counted


@click.command("list")
@click.option("--schemas", is_flag=True, help="Print the folder of the JSON Schemas instead.")
def command(schemas: bool) -> None:
    """List the bundled cassettes, which work by name from any folder."""
    if schemas:
        click.echo(SCHEMAS)
        return
    cassettes = [load_cassette(file) for file in bundled_cassettes().values()]
    width = max(len(cassette.name) for cassette in cassettes)
    for cassette in cassettes:
        size = counted(len(cassette.turns), "request")
        click.echo(f"{cassette.name:{width}}  {cassette.origin}, {size:11}  {cassette.description}")
