from __future__ import annotations

import signal
import sys
from pathlib import Path
from typing import Any

import click

from ..cassette.bundled import bundled_cassettes
from ..errors import FileError
from ..recording.attempt import RecordingAttempt
from ..words import printable
from .options import command_argument, rule_options, settings_from, verdict_options
from .output import give_verdict, refuse_to_overwrite
from .program import run_program

_INTERRUPTED = 130


def _attempt_for(cassette: str, **options: Any) -> RecordingAttempt:
    file = Path(cassette)
    if cassette in bundled_cassettes() and not file.exists():
        raise FileError(cassette, f"it names a bundled cassette; record to a file, such as `{cassette}.yaml`")
    return RecordingAttempt(file, cassette, settings_from(**options))


def _failure(attempt: RecordingAttempt, status: int) -> str | None:
    if status == _INTERRUPTED:
        return "the run was interrupted"
    if not attempt.fake.verdict.passed:
        return "the loop broke a rule"
    return "the command failed" if status else None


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
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status = run_program(program, attempt.fake)
    except KeyboardInterrupt:
        status = _INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, previous)
    # The traffic is saved before anything else is given the chance to fail.
    adopted, (headline, *details) = attempt.settle(_failure(attempt, status))
    try:
        give_verdict(attempt.fake.verdict, findings, status)
    finally:
        lines = [f"messages-replay: {'' if adopted else 'NOT RECORDED: '}{headline}", *(f"  {d}" for d in details)]
        click.echo("\n".join(map(printable, lines)), err=True)
    sys.exit(0 if adopted else 1)
