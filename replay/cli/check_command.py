from __future__ import annotations

import sys
from os.path import isfile
from pathlib import Path
from typing import Any

import click

from ..cassette.readers import KINDS
from ..checking.files import check_each, combined, drop_known, files_under, require_no_other_file, write_baseline
from ..errors import ReplayError
from ..report.formats import FORMATS, as_text, outcome_of
from .options import OUTPUT_FILE, force_option, is_forced, rule_options, settings_from
from .output import print_error


@click.command("check")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--format", "output", type=click.Choice(list(FORMATS)), default="text", show_default=True)
@click.option("--advice", is_flag=True, help="Show each piece of advice, not only a summary.")
@click.option("--baseline", type=OUTPUT_FILE, help="Leave out the findings that this file lists.")
@click.option("--update-baseline", is_flag=True, help="First write today's failing findings to the baseline.")
@click.option(
    "--skip-unrelated", is_flag=True, help="Treat named files as if found in a folder, and allow checking none."
)
@force_option
@rule_options
def command(
    paths: tuple[str, ...],
    output: str,
    advice: bool,
    baseline: Path | None,
    update_baseline: bool,
    skip_unrelated: bool,
    **options: Any,
) -> None:
    """Check recordings for schema errors, broken rules and secrets.

    A PATH is a cassette, a bundled name, a vcrpy, VCR, go-vcr or HAR recording, an agent's transcript,
    OpenTelemetry spans, a request body, JSON Lines of request bodies or batch entries, or a folder.
    """
    if update_baseline and baseline is None:
        raise click.UsageError("--update-baseline needs --baseline FILE")
    if update_baseline and baseline is not None and not is_forced():
        require_no_other_file(baseline)
    settings = settings_from(**options)
    # A name that is no file is a bundled cassette or a mistake, and never unrelated.
    found = files_under(paths)
    files = list((found | dict.fromkeys(filter(isfile, found) if skip_unrelated else (), False)).items())
    results = check_each(files, settings)
    if sys.stderr.isatty() and len(files) > 1:
        with click.progressbar(results, len(files), show_pos=True, file=sys.stderr) as shown:
            result = combined(shown)
    else:
        result = combined(results)
    checked_nothing = not (result.files or result.findings or result.errors or skip_unrelated)
    # A baseline from a run that missed files would forget what it knows of them.
    if baseline is not None and update_baseline and not (result.errors or checked_nothing):
        write_baseline(result, baseline)
    if baseline is not None and (baseline.exists() or not update_baseline):
        drop_known(result, baseline)
    click.echo(as_text(result, all_advice=advice) if output == "text" else FORMATS[output](result))
    for error in result.errors:
        print_error(error)
    if checked_nothing:
        raise ReplayError(f"nothing was checked: there is no Messages API traffic in {', '.join(paths)}. {KINDS}")
    sys.exit(outcome_of(result).status)
