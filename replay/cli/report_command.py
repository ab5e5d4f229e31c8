from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from ..checking.files import recordings_at
from ..errors import FileError
from ..report.page import Section, write_report
from .options import OUTPUT_FILE, force_option, rule_options, settings_from
from .output import refuse_to_overwrite


@click.command("report")
@click.argument("path")
@click.option("-o", "--output", type=OUTPUT_FILE, required=True, metavar="FILE.html", help="Where the page goes.")
@force_option
@rule_options
def command(path: str, output: Path, **options: Any) -> None:
    """Write one self-contained HTML page: the conversations, the findings and the tokens.

    PATH is a cassette, a bundled name, another tool's recording, a trace, a request body or a folder. Findings do
    not change the exit code; `check` is for that.
    """
    refuse_to_overwrite(path, output)
    settings = settings_from(**options)
    found = (Section.of_recording(name, recording, settings) for name, recording in recordings_at(path))
    if not (sections := [section for section in found if section.exchanges]):
        raise FileError(path, "it holds no traffic of the Messages API")
    write_report(output, path, sections, prices=settings.prices, scrub=settings.scrub)
