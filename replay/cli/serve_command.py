from __future__ import annotations

import re
import signal
import sys
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ..errors import ReplayError
from ..protocol.http import Handler
from ..transport.server import Server
from ..words import counted
from .options import (
    fake_from,
    replay_options,
    report_option,
    rule_options,
    settings_and_budget,
    verbose_option,
    verdict_options,
)
from .output import errors_on_page, give_verdict, refuse_to_overwrite, write_findings, write_run_page


def _serve_until_stopped(handle: Handler, host: str, port: int) -> None:
    # A shell starts background jobs with SIGINT ignored, so both are set.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with closing(Server(handle, host, port)) as server, suppress(KeyboardInterrupt):
        click.echo(server.url)
        while True:
            time.sleep(0.2)


def _serve_cassette(
    host: str, port: int, findings: Path | None, report: Path | None, verbose: bool, **options: Any
) -> bool:
    if click.get_current_context().get_parameter_source("token") is ParameterSource.COMMANDLINE:
        raise ReplayError("`--token` guards the control routes, which are served only when no CASSETTE is named")
    fake = fake_from(**options)
    refuse_to_overwrite(options["cassette"], findings, report)
    with errors_on_page(write_page := partial(write_run_page, report, fake)):
        _serve_until_stopped(fake.handle, host, port)
        outcome = give_verdict(fake.finish(), findings, verbose=verbose)
    write_page(outcome)
    return not outcome.status


def _serve_suite(
    token: str | None, host: str, port: int, findings: Path | None, report: Path | None, **options: Any
) -> bool:
    from ..control.fakes import Maker
    from ..control.routes import Control, failure_text, result_of
    from ..transport.sockets import is_loopback

    if report is not None:
        raise ReplayError("`--report` shows one run, so it needs a CASSETTE")
    if token is None and not is_loopback(host):
        raise ReplayError(f"other machines can reach `--host {host}`, so the control routes need `--token`")
    if token is not None and not re.fullmatch("[!-~]+", token):
        raise ReplayError("`--token` goes in a header, so it must be printable ASCII, with no spaces")
    refuse_to_overwrite(None, findings)
    settings, budget = settings_and_budget(**options)
    maker = Maker(settings, Path.cwd().resolve(), budget)
    # What would be wrong with every fake is said once, before any test runs.
    maker.make({}).finish()
    control = Control(maker, token)
    _serve_until_stopped(control.handle, host, port)
    left_open = control.fakes.end_all()
    write_findings(result_of(left_open), findings)
    failed = [verdict for verdict in left_open if not verdict.passed]
    if failed:
        click.echo(f"\n{failure_text(failed)}\n", err=True)
    if strays := control.fakes.strays:
        click.echo(f"messages-replay: refused {counted(strays, 'request')} for which no fake was open", err=True)
    if left_open:
        facts = f"{counted(len(left_open), 'fake')} that no test ended, of which {len(failed):,} failed"
        click.echo(f"messages-replay: {'FAILED' if failed else 'passed'}: {facts}", err=True)
    return not failed


@click.command("serve")
@click.argument("cassette", required=False)
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, or with 0, a free one.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--token",
    envvar="MESSAGES_REPLAY_TOKEN",
    show_envvar=True,
    help="The control routes ask for this bearer token. Needed unless the host is loopback.",
)
@rule_options
@verdict_options
@report_option
@replay_options
@verbose_option
def command(cassette: str | None, token: str | None, verbose: bool, **options: Any) -> None:
    """Serve one cassette, or a whole test suite, until SIGINT or SIGTERM.

    The first line of output is the server's URL. With CASSETTE, that is a client's base URL, and the verdict comes
    when the server stops.

    With no CASSETTE, each test makes a fake of its own with `POST /_replay/fakes`, and ends it for the verdict.
    The other options then apply to every fake, and cassettes are read from the working directory.
    """
    passed = (
        _serve_suite(token, **options)
        if cassette is None
        else _serve_cassette(cassette=cassette, verbose=verbose, **options)
    )
    sys.exit(0 if passed else 1)
