from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from ..checking.files import check_recording, combined, recordings_at
from ..errors import FileError
from ..report.formats import outcome_of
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
    results, sections = [], []
    for name, recording in recordings_at(path):
        results.append(check_recording(recording, name, settings))
        section = Section.of_recording(name, recording, results[-1], settings)
        sections += [section] if section.exchanges or section.findings else []
    if not sections:
        raise FileError(path, "it holds no traffic of the Messages API")
    sections.sort(key=lambda section: not section.outcome.status)
    write_report(output, path, outcome_of(combined(results)), sections, prices=settings.prices, scrub=settings.scrub)
