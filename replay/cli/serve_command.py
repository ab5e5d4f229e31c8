from __future__ import annotations

import signal
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import click

from ..transport.server import Server
from .options import fake_from, replay_options, rule_options, verdict_options
from .output import give_verdict, refuse_to_overwrite
from .report_command import report_option, write_run_report


@click.command("serve")
@click.argument("cassette")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, or with 0, a free one.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@rule_options
@verdict_options
@report_option
@replay_options
def command(port: int, host: str, findings: Path | None, report: Path | None, **options: Any) -> None:
    """Serve a cassette until SIGINT or SIGTERM, then give the verdict.

    The first line of output is the base URL.
    """
    fake = fake_from(**options)
    refuse_to_overwrite(options["cassette"], findings, report)
    # A shell starts background jobs with SIGINT ignored, so both are set.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with closing(Server(fake.handle, host, port)) as server, suppress(KeyboardInterrupt):
        click.echo(server.url)
        while True:
            time.sleep(0.2)
    passed = give_verdict(fake.finish(), findings)
    write_run_report(report, fake, passed=passed)
    sys.exit(0 if passed else 1)
