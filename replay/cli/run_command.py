from __future__ import annotations

import sys
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import click

from ..cassette.files import resolve
from ..fake.core import Fake
from .options import (
    command_argument,
    fake_from,
    replay_options,
    report_option,
    rule_options,
    verbose_option,
    verdict_options,
)
from .output import give_verdict, print_outcome, refuse_to_overwrite, write_run_report
from .program import run_program


def _run_and_judge_output(program: tuple[str, ...], fake: Fake) -> int:
    """For a failure that exploring saved. The output is shown once the command has ended."""
    from ..drill.process import ending_of
    from ..drill.saving import judge_replay

    with TemporaryFile() as stdout, TemporaryFile() as stderr:
        status = run_program(program, fake, stdout=stdout, stderr=stderr)
        for file in stdout, stderr:
            file.seek(0)
            click.echo(file.read(), nl=False, err=file is stderr)
        ending = ending_of(status, "", stdout, stderr)
    judge_replay(fake, ending)
    return status


def _accept(name: str, fake: Fake, *, passed: bool) -> bool:
    """Writes the drift of a run that passed into its cassette. Says whether all went well."""
    from ..recording.accepting import accept, proposal_of

    if not passed:
        print_outcome([f"{name} is unchanged: nothing is accepted from a run that failed"])
        return False
    outcome = accept(resolve(name), name, list(filter(None, [proposal_of(fake)])))
    print_outcome(outcome.lines or [f"{name} is unchanged: there was nothing to accept"])
    return outcome.adopted


@click.command("run")
@click.argument("cassette")
@command_argument
@click.option(
    "--accept",
    multiple=True,
    metavar="WHAT",
    help="If the run passes, write today's requests into CASSETTE: `all`, or paths such as `model,system`.",
)
@rule_options
@verdict_options
@report_option
@replay_options
@verbose_option
def command(
    program: tuple[str, ...],
    findings: Path | None,
    report: Path | None,
    accept: tuple[str, ...],
    verbose: bool,
    **options: Any,
) -> None:
    """Run any program against the fake, and give the verdict.

    CASSETTE is a file, another tool's recording or a bundled name. The program finds the fake through
    ANTHROPIC_BASE_URL, and gets a dummy key.
    """
    fake = fake_from(accept=",".join(accept).replace(",", " ").split(), **options)
    refuse_to_overwrite(options["cassette"], findings, report)
    drill = fake.responder.cassette.drill if fake.responder.cassette else {}
    status = _run_and_judge_output(program, fake) if drill else run_program(program, fake)
    passed = give_verdict(fake.finish(), findings, status, verbose=verbose)
    write_run_report(report, fake, passed=passed, command_status=status)
    if accept:
        passed = _accept(options["cassette"], fake, passed=passed)
    sys.exit(0 if passed else 1)
