from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

from .options import command_argument, fake_from, replay_options, rule_options, verdict_options
from .output import give_verdict, refuse_to_overwrite
from .program import run_program
from .report_command import report_option, write_run_report


@click.command("run")
@click.argument("cassette")
@command_argument
@rule_options
@verdict_options
@report_option
@replay_options
def command(program: tuple[str, ...], findings: Path | None, report: Path | None, **options: Any) -> None:
    """Run any program against the fake, and give the verdict.

    CASSETTE is a file, another tool's recording or a bundled name. The program finds the fake through
    ANTHROPIC_BASE_URL, and gets a dummy key.
    """
    fake = fake_from(**options)
    refuse_to_overwrite(options["cassette"], findings, report)
    status = run_program(program, fake)
    passed = give_verdict(fake.finish(), findings, status)
    write_run_report(report, fake, passed=passed, command_status=status)
    sys.exit(0 if passed else 1)
