from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from ..cassette.files import read_recording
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

    PATH is a cassette, a bundled name, another tool's recording or a request body. Findings do not change the
    exit code; `check` is for that.
    """
    refuse_to_overwrite(path, output)
    settings = settings_from(**options)
    section = Section.of_recording(path, read_recording(path), settings)
    if not section.exchanges:
        raise FileError(path, "it holds no traffic of the Messages API")
    write_report(output, path, [section], prices=settings.prices, scrub=settings.scrub)
