from __future__ import annotations

from pathlib import Path

import click

from ..cassette.documents import MAX_FILE_DEPTH
from ..cassette.files import read_recording, require_replaceable, write_atomically
from ..cassette.format import cassette_data, cassette_text
from ..cassette.leaks import known_secrets, leaks_in
from ..cassette.model import Cassette
from ..cassette.scrubbing import scrubbed
from ..cassette.yaml_writer import to_json_text, to_yaml
from ..errors import FileError
from ..recording.vcrpy_export import vcrpy_data, vcrpy_json
from ..settings import find_settings
from ..words import counted, printable
from .options import OUTPUT_FILE


def _as_cassette(cassette: Cassette, *, as_json: bool) -> tuple[str, int]:
    # Making the YAML is also what validates.
    text = cassette_text(cassette)
    return to_json_text(cassette_data(cassette)) if as_json else text, len(cassette.turns)


def _as_vcrpy(cassette: Cassette, *, as_json: bool, stream: bool | None) -> tuple[str, int]:
    data = vcrpy_data(cassette, stream=stream)
    return vcrpy_json(data) if as_json else to_yaml(data, shared_from_depth=MAX_FILE_DEPTH), len(data["interactions"])


@click.command("convert")
@click.argument("source")
@click.argument("dest", type=OUTPUT_FILE)
@click.option("--to", type=click.Choice(["cassette", "vcrpy"]), default="cassette", show_default=True)
@click.option("--stream/--no-stream", default=None, help="For vcrpy: write every response as a stream, or none.")
def command(source: str, dest: Path, to: str, stream: bool | None) -> None:
    """Turn any recording into a cassette, or into a file that vcrpy replays. Secrets are scrubbed.

    SOURCE is whatever `check` reads. DEST is YAML, or JSON if it ends in `.json`.
    """
    if stream is not None and to != "vcrpy":
        raise click.UsageError("--stream and --no-stream need --to vcrpy; a cassette serves both ways")
    patterns = find_settings().scrub
    recording = read_recording(source)
    # A key from a header may come again in a body, where nothing marks it.
    cassette = scrubbed(recording.as_cassette(), patterns, known_secrets(recording, leaks_in(recording)))
    as_json = dest.suffix.lower() in (".json", ".har")
    if to == "vcrpy":
        text, turns = _as_vcrpy(cassette, as_json=as_json, stream=stream)
    else:
        text, turns = _as_cassette(cassette, as_json=as_json)
    if not turns:
        raise FileError(source, "it holds no response to convert")
    require_replaceable(dest)
    write_atomically(dest, text)
    requests = len(recording.found) + len(recording.others) or len(cassette.turns)
    left_out = {
        "request{} to other APIs": recording.for_other_services,
        "request{} with no answer to replay": requests - turns,
        "fault{}, which vcrpy cannot play": sum(len(turn.faults) for turn in cassette.turns) if to == "vcrpy" else 0,
    }
    notes = [f"; left out {count:,} {what.format('s' * (count > 1))}" for what, count in left_out.items() if count]
    click.echo(printable(f"wrote {counted(turns, f'{cassette.origin} turn')} to {dest}{''.join(notes)}"), err=True)
