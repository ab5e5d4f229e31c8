"""What the commands print and write when they end."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from ..cassette.files import require_replaceable, write_atomically
from ..checking.files import CheckResult
from ..errors import ReplayError
from ..fake.core import Fake, Verdict
from ..report.changes import change_rows, sightings
from ..report.formats import as_json
from ..report.text import Outcome, advice_summary, describe_all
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
) -> Outcome:
    """Prints the verdict, on stderr since stdout is the command's."""
    name, requests, findings, failures, error = verdict
    write_findings(CheckResult([name], requests, findings), findings_file)
    if error is not None:
        raise error
    facts = [counted(requests, "request"), counted(len(failures), "failing finding")]
    facts += [f"the command exited with {command_status}"] if command_status else []
    outcome = Outcome.of(0 if verdict.passed and not command_status else 1, ", ".join(facts))
    line = f"messages-replay: {outcome.word.upper() if outcome.status else outcome.word}: {outcome.facts}"
    # Advice would only bury a failure.
    advice = [finding for finding in findings if finding.rule != request_drift.name]
    rows = "\n".join(change_rows(sightings(findings, in_full=verbose), "request"))
    details = "\n\n".join(filter(None, [describe_all(failures) or advice_summary(advice), rows]))
    click.echo(f"\n{details}\n\n{line}" if details else line, err=True)
    return outcome


@contextmanager
def errors_on_page(write_page: Callable[[Outcome], None]) -> Iterator[None]:
    """Writes the page of a command that ends in an error, or an earlier run's green page would stand for this one."""
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        if isinstance(error, ReplayError):
            outcome = Outcome("error", 2, reason=str(error))
        elif isinstance(error, KeyboardInterrupt):
            outcome = Outcome("interrupted", 1, reason="The command was stopped before it had a verdict.")
        else:
            outcome = Outcome("error", 1, reason="".join(traceback.format_exception(error)))
        # A page that cannot be written must not hide the first error.
        with suppress(ReplayError):
            write_page(outcome)
        raise


def write_run_page(page: Path | None, fake: Fake, outcome: Outcome) -> None:
    if page is None:
        return
    # Imported late, so that `serve` starts without the template engine.
    from ..report.page import Section, write_report

    section = Section.of_run(fake.name, fake, Outcome(outcome.word, outcome.status))
    outcome = outcome._replace(reason=fake.judge.mask(outcome.reason))
    write_report(page, fake.name, outcome, [section], prices=fake.settings.prices, scrub=fake.settings.scrub)
