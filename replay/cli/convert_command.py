from __future__ import annotations

from pathlib import Path

import click

from ..cassette.files import read_recording, require_replaceable, write_atomically
from ..recording.conversion import Conversion
from ..settings import find_settings
from ..words import counted, printable
from .options import OUTPUT_FILE, force_option, is_forced


@click.command("convert")
@click.argument("source")
@click.argument("dest", type=OUTPUT_FILE)
@click.option("--to", type=click.Choice(["cassette", "vcrpy"]), default="cassette", show_default=True)
@click.option("--stream/--no-stream", default=None, help="For vcrpy: write every response as a stream, or none.")
@force_option
def command(source: str, dest: Path, to: str, stream: bool | None) -> None:
    """Turn any recording into a cassette, or into a file that vcrpy replays. Secrets are scrubbed.

    SOURCE is whatever `check` reads. DEST is YAML, or JSON if it ends in `.json`.
    """
    if stream is not None and to != "vcrpy":
        raise click.UsageError("--stream and --no-stream need --to vcrpy; a cassette serves both ways")
    conversion = Conversion(read_recording(source), dest, find_settings().scrub, to_vcrpy=to == "vcrpy", stream=stream)
    if not is_forced():
        require_replaceable(dest, conversion.holds, force="--force")
    write_atomically(dest, conversion.text)
    headline = f"wrote {counted(conversion.turns, f'{conversion.origin} turn')} to {dest}"
    lines = ["; left out ".join([headline, *conversion.left_out]), *(f"  {line}" for line in conversion.removed)]
    click.echo("\n".join(map(printable, lines)), err=True)
