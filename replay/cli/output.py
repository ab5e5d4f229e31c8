"""What the commands print and write when they end."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

from ..cassette.files import require_replaceable, write_atomically
from ..checking.files import CheckResult
from ..errors import ReplayError
from ..fake.core import Fake, Verdict
from ..report.changes import change_rows, sightings
from ..report.formats import as_json
from ..report.text import advice_summary, describe_all
from ..rules.replaying import request_drift
from ..secrets.scanner import Scanner
from ..settings import find_settings
from ..words import counted, printable
from .options import is_forced


def print_error(error: ReplayError) -> None:
    patterns: Sequence[str] = ()
    # The error may be about the settings themselves.
    with suppress(ReplayError):
        patterns = find_settings().scrub
    click.echo(f"error: {printable(Scanner(patterns).mask(str(error)))}", err=True)


def print_outcome(lines: Sequence[str], label: str = "") -> None:
    """Prints what became of a cassette: a headline, and its details."""
    shown = [f"messages-replay: {label}{lines[0]}", *(f"  {detail}" for detail in lines[1:])]
    click.echo("\n".join(map(printable, shown)), err=True)


def refuse_to_overwrite(source: str | None, *outputs: Path | None) -> None:
    """Checks a command's pages and findings files before any work is done, since a run may cost time or money."""
    for output in filter(None, outputs):
        if source and os.path.realpath(output) == os.path.realpath(source):
            raise ReplayError(f"the output would overwrite its own input, {source}; give it another file name")
        if not is_forced():
            require_replaceable(output, force="--force")


def write_findings(result: CheckResult, file: Path | None) -> None:
    if file is not None:
        write_atomically(file, as_json(result) + "\n")


def give_verdict(
    verdict: Verdict, findings_file: Path | None, command_status: int = 0, *, verbose: bool = False
) -> bool:
    """Print the verdict, on stderr since stdout is the command's. Says whether the run passed."""
    name, requests, findings, failures, error = verdict
    write_findings(CheckResult([name], requests, findings), findings_file)
    if error is not None:
        raise error
    facts = [counted(requests, "request"), counted(len(failures), "failing finding")]
    facts += [f"the command exited with {command_status}"] if command_status else []
    passed = verdict.passed and not command_status
    line = f"messages-replay: {'passed' if passed else 'FAILED'}: {', '.join(facts)}"
    # Advice would only bury a failure.
    advice = [finding for finding in findings if finding.rule != request_drift.name]
    rows = "\n".join(change_rows(sightings(findings, in_full=verbose), "request"))
    details = "\n\n".join(filter(None, [describe_all(failures) or advice_summary(advice), rows]))
    click.echo(f"\n{details}\n\n{line}" if details else line, err=True)
    return passed


def write_run_report(page: Path | None, fake: Fake, *, passed: bool, command_status: int = 0) -> None:
    if page is None:
        return
    # Imported late, so that `serve` starts without the template engine.
    from ..report.page import Section, write_report

    detail = f"The command exited with {command_status}." if command_status else ""
    section = Section.of_run(fake.name, fake, "passed" if passed else "failed", detail)
    write_report(page, fake.name, [section], prices=fake.settings.prices, scrub=fake.settings.scrub)
