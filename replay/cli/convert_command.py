from __future__ import annotations

import json
import re
from pathlib import Path

import click

from ..cassette.files import read_recording, require_replaceable, write_atomically
from ..cassette.model import Cassette
from ..cassette.traces import last_failed_tool
from ..checking.files import judge_recording
from ..protocol.blocks import of_type
from ..protocol.values import as_text
from ..recording.conversion import Conversion
from ..rules.finding import Finding
from ..settings import find_settings
from ..words import counted, printable
from .options import OUTPUT_FILE, force_option, is_forced

_TEST = """
import pytest


@pytest.mark.messages_cassette({path})
def test_{name}(messages_api):
    run_agent()  # Call your own code here, with the input that it had. Its requests go to the fake."""
_ASSERTION = """
    failed = [result.name for request in messages_api.requests for result in request.tool_results if result.is_error]
    assert {tool} not in failed"""


def _print_test(cassette: Cassette, file: Path, failures: list[Finding]) -> None:
    """Prints the test on stdout, unless the cassette went there, and on stderr what to know before running it."""
    calls = [call for turn in cassette.turns for call in of_type(turn.content, "tool_use")]
    tools = ", ".join(dict.fromkeys(as_text(call.get("name")) for call in calls))
    lines = [cassette.description, *([f"Your code will really run the calls in it: {tools}."] if tools else [])]
    if failures:
        first = failures[0]
        lines.append(f"Request {first.request} of the trace breaks `{first.rule}`; `check` on the trace explains it.")
    lines.append("This test plays it. If it passes before the fix, add an assertion on what went wrong.")
    click.echo("\n".join(map(printable, lines)), err=True)
    test = _TEST.format(path=json.dumps(file.as_posix()), name=re.sub(r"\W+", "_", file.stem, flags=re.ASCII))
    if tool := last_failed_tool(cassette):
        test += _ASSERTION.format(tool=json.dumps(tool))
    click.echo(test, err=not file.is_file())


@click.command("convert")
@click.argument("source")
@click.argument("dest", type=OUTPUT_FILE)
@click.option("--to", type=click.Choice(["cassette", "vcrpy"]), default="cassette", show_default=True)
@click.option("--stream/--no-stream", default=None, help="For vcrpy: write every response as a stream, or none.")
@force_option
def command(source: str, dest: Path, to: str, stream: bool | None) -> None:
    """Turn any recording into a cassette, or into a file that vcrpy replays. Secrets are scrubbed.

    SOURCE is whatever `check` reads. DEST is YAML, or JSON if it ends in `.json`. From a trace, the cassette plays up
    to the failure, and a test for it is printed.
    """
    if stream is not None and to != "vcrpy":
        raise click.UsageError("--stream and --no-stream need --to vcrpy; a cassette serves both ways")
    recording = read_recording(source)
    settings = find_settings()
    conversion = Conversion(recording, dest, settings.scrub, to_vcrpy=to == "vcrpy", stream=stream)
    if not is_forced():
        require_replaceable(dest, conversion.holds, force="--force")
    write_atomically(dest, conversion.text)
    noun = "turn" if recording.run else f"{conversion.cassette.origin} turn"
    headline = f"wrote {counted(conversion.turns, noun)} to {dest}"
    lines = ["; left out ".join([headline, *conversion.left_out]), *(f"  {line}" for line in conversion.removed)]
    click.echo("\n".join(map(printable, lines)), err=True)
    if recording.run and to == "cassette":
        _print_test(conversion.cassette, dest, judge_recording(recording, source, settings).failures)
