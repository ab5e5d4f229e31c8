from __future__ import annotations

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from ..cassette.files import bundled_cassettes
from ..errors import FileError
from ..recording.attempt import RecordingAttempt, Settlement
from .options import command_argument, is_forced, rule_options, settings_from, verdict_options
from .output import give_verdict, print_outcome, refuse_to_overwrite
from .program import INTERRUPTED, as_ctrl_c, run_program


def _attempt_for(cassette: str, **options: Any) -> RecordingAttempt:
    file = Path(cassette)
    if cassette in bundled_cassettes() and not file.exists():
        raise FileError(cassette, f"it names a bundled cassette; record to a file, such as `{cassette}.yaml`")
    return RecordingAttempt(file, cassette, settings_from(**options), force=is_forced())


def _failure(attempt: RecordingAttempt, status: int) -> str | None:
    if status == INTERRUPTED:
        return "the run was interrupted"
    if not attempt.fake.verdict.passed:
        return "the loop broke a rule"
    return "the command failed" if status else None


@as_ctrl_c("SIGTERM")
def _record(program: tuple[str, ...], attempt: RecordingAttempt) -> tuple[int, Settlement]:
    """The first signal ends the command. One that comes while the traffic is being saved ends the saving."""
    status = INTERRUPTED
    try:
        with suppress(KeyboardInterrupt):
            status = run_program(program, attempt.fake)
        return status, attempt.settle(_failure(attempt, status))
    except KeyboardInterrupt:
        return status, attempt.settle("the run was interrupted")


@click.command("record")
@click.argument("cassette")
@command_argument
@click.option("--upstream", metavar="URL", help="Where requests go.  [default: the real API]")
@click.option("--scrub", multiple=True, metavar="REGEX", help="Keep what matches out of the cassette. Repeatable.")
@rule_options
@verdict_options
def command(program: tuple[str, ...], findings: Path | None, **options: Any) -> None:
    """Record a program's traffic as a cassette, through a pass-through proxy.

    The program keeps its own key, and finds the proxy through ANTHROPIC_BASE_URL. CASSETTE is written only if
    the program succeeds and breaks no rule; otherwise the traffic is kept beside it.
    """
    refuse_to_overwrite(str(options["cassette"]), findings)
    attempt = _attempt_for(**options)
    for line in attempt.left_over:
        print_outcome([line])
    # The traffic is saved before anything else is given the chance to fail.
    status, (adopted, lines) = _record(program, attempt)
    try:
        give_verdict(attempt.fake.verdict, findings, status)
    finally:
        print_outcome(lines, "" if adopted else "NOT RECORDED: ")
    sys.exit(0 if adopted else 1)
