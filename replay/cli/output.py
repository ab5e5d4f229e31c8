"""What the commands print and write when they end."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

from ..cassette.bundled import bundled_cassettes
from ..cassette.files import write_atomically
from ..checking.files import CheckResult
from ..errors import ReplayError
from ..fake.verdict import Verdict
from ..report.formats import as_json
from ..report.text import advice_summary, describe_all
from ..secrets.scanner import Scanner
from ..settings import find_settings
from ..words import counted, printable


def print_error(error: ReplayError) -> None:
    patterns: Sequence[str] = ()
    # The error may be about the settings themselves.
    with suppress(ReplayError):
        patterns = find_settings().scrub
    click.echo(f"error: {printable(Scanner(patterns).mask(str(error)))}", err=True)


def refuse_to_overwrite(source: str, *outputs: Path | None) -> None:
    for output in filter(None, outputs):
        # A file that is not there cannot be lost, and writing will say what is wrong with a name.
        with suppress(OSError):
            if output.absolute() == Path(source).absolute() or output.samefile(bundled_cassettes().get(source, source)):
                raise ReplayError(f"the output would overwrite its own input, {source}; give it another file name")


def write_findings(result: CheckResult, file: Path | None) -> None:
    if file is not None:
        write_atomically(file, as_json(result) + "\n")


def give_verdict(verdict: Verdict, findings_file: Path | None, command_status: int = 0) -> bool:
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
    details = describe_all(failures) or advice_summary(findings)
    click.echo(f"\n{details}\n\n{line}" if details else line, err=True)
    return passed
