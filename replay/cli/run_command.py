from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any

import click

from ..cassette.files import resolve
from ..drill.ending import KEPT_BYTES, Ending, tail
from ..fake.core import Fake
from ..report.text import Outcome
from ..rules.finding import Level
from .options import (
    command_argument,
    fake_from,
    replay_options,
    report_option,
    rule_options,
    verbose_option,
    verdict_options,
)
from .output import errors_on_page, give_verdict, print_outcome, refuse_to_overwrite, write_run_page
from .program import run_program

_LAST_LINES = 30


@contextmanager
def _passed_on(kept: bytearray, *, err: bool) -> Iterator[int]:
    """A pipe for the command's stdout or stderr, which is passed on as it comes. Its end is left in `kept`."""
    reading, writing = os.pipe()

    def pass_on() -> None:
        while chunk := os.read(reading, 8192):
            kept.extend(chunk)
            del kept[:-KEPT_BYTES]
            with suppress(OSError):
                click.echo(chunk, nl=False, err=err)
        os.close(reading)

    (reader := Thread(target=pass_on, daemon=True)).start()
    try:
        yield writing
    finally:
        os.close(writing)
        # A process that the command left behind may hold the pipe open.
        reader.join(timeout=2)


def _run(program: tuple[str, ...], fake: Fake, *, has_page: bool) -> tuple[int, str]:
    """Gives the exit status, and for the page what the command said if it failed."""
    is_saved_failure = bool(fake.responder.cassette and fake.responder.cassette.drill)
    printed, errors = bytearray(), bytearray()
    # The command keeps its terminal for each stream that nobody reads.
    with (
        _passed_on(printed, err=False) if is_saved_failure else nullcontext() as stdout,
        _passed_on(errors, err=True) if is_saved_failure or has_page else nullcontext() as stderr,
    ):
        status = run_program(program, fake, stdout=stdout, stderr=stderr)
    if is_saved_failure:
        from ..drill.saving import judge_replay

        judge_replay(fake, Ending.of_command(status, bytes(printed), bytes(errors)))
    # The traceback that follows a refusal only repeats the finding.
    if not status or any(finding.level is Level.REJECTED for finding in fake.verdict.failures):
        return status, ""
    lines = click.unstyle(fake.judge.mask(tail(bytes(errors)))).rstrip().splitlines()[-_LAST_LINES:]
    return status, "\n".join(lines) or "The command wrote nothing to stderr."


def _accept(name: str, fake: Fake, outcome: Outcome) -> Outcome:
    """Writes the drift of a run that passed into its cassette. The run fails if that cannot be done."""
    from ..recording.accepting import accept, proposal_of

    if outcome.status:
        print_outcome([f"{name} is unchanged: nothing is accepted from a run that failed"])
        return outcome
    accepted = accept(resolve(name), name, list(filter(None, [proposal_of(fake)])))
    print_outcome(accepted.lines or [f"{name} is unchanged: there was nothing to accept"])
    return Outcome.of(0 if accepted.adopted else 1, outcome.facts, "\n".join(accepted.lines))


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
    fake = fake_from(accept=accept, **options)
    refuse_to_overwrite(options["cassette"], findings, report)
    with errors_on_page(write_page := partial(write_run_page, report, fake)):
        status, said = _run(program, fake, has_page=report is not None)
        outcome = give_verdict(fake.finish(), findings, status, verbose=verbose)._replace(reason=said)
        if accept:
            outcome = _accept(options["cassette"], fake, outcome)
    write_page(outcome)
    sys.exit(outcome.status)
