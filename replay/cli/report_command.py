from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from ..cassette.files import read_recording
from ..errors import FileError
from ..fake.core import Fake
from .options import OUTPUT_FILE, rule_options, settings_from
from .output import refuse_to_overwrite

report_option = click.option("--report", type=OUTPUT_FILE, help="Write the run to this file, as an HTML page.")


def write_run_report(page: Path | None, fake: Fake, *, passed: bool, command_status: int = 0) -> None:
    if page is None:
        return
    # Imported late, so that `serve` starts without the template engine.
    from ..report.page import Section, write_report

    detail = f"The command exited with {command_status}." if command_status else ""
    section = Section.of_run(fake.name, fake, "passed" if passed else "failed", detail)
    write_report(page, fake.name, [section], prices=fake.settings.prices, scrub=fake.settings.scrub)


@click.command("report")
@click.argument("path")
@click.option("-o", "--output", type=OUTPUT_FILE, required=True, metavar="FILE.html", help="Where the page goes.")
@rule_options
def command(path: str, output: Path, **options: Any) -> None:
    """Write one self-contained HTML page: the conversations, the findings and the tokens.

    PATH is a cassette, a bundled name, another tool's recording or a request body. Findings do not change the
    exit code; `check` is for that.
    """
    from ..report.page import Section, write_report

    refuse_to_overwrite(path, output)
    settings = settings_from(**options)
    section = Section.of_recording(path, read_recording(path), settings)
    if not section.exchanges:
        raise FileError(path, "it holds no traffic of the Messages API")
    write_report(output, path, [section], prices=settings.prices, scrub=settings.scrub)
