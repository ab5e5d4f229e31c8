from __future__ import annotations

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import click
import orjson

from ..checking.files import CheckResult
from ..drill import card
from ..drill.choices import AllowedTools, declared_tools
from ..drill.outcome import Grade, Outcome
from ..drill.responder import Drill
from ..drill.scenarios import SCENARIOS, Scenario, scenarios_named
from ..drill.series import NoRequest, Series
from ..errors import FileError, ReplayError
from ..protocol.values import from_json
from ..settings import Settings
from .options import OUTPUT_FILE, command_argument, rule_options, settings_from
from .output import print_error, write_findings
from .program import start

_EPILOG = "\b\nScenarios:\n" + "\n".join(f"  {name:16}{each.description}" for name, each in SCENARIOS.items())


def _parse_inputs(flags: tuple[str, ...]) -> dict[str, list[Any]]:
    inputs: dict[str, list[Any]] = {}
    for flag in flags:
        name, equals, text = flag.partition("=")
        if not equals:
            raise ReplayError(f"an input is given as NAME=JSON or NAME=@FILE, and not as `{flag}`")
        file = text[1:] if text.startswith("@") else None
        try:
            value = from_json(text if file is None else Path(file).read_bytes())
        except OSError as error:
            raise FileError(file, error.strerror or str(error)) from None
        except orjson.JSONDecodeError as error:
            problem = f"the input for `{name}` is not JSON: {error}"
            raise (ReplayError(problem) if file is None else FileError(file, problem, error.lineno)) from None
        inputs.setdefault(name, []).extend(value if isinstance(value, list) else [value])
    return inputs


@contextmanager
def _interruptible() -> Iterator[None]:
    """The command has a process group of its own, so only the drill's clean-up can end it."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    before = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _require_tools(look: Drill, *, scenarios_chosen: bool) -> None:
    hint = f"; {look.dead_end}, and if that tool is safe to call, name it with `--answer-tool`" if look.dead_end else ""
    if not look.allowed.tools and not scenarios_chosen:
        if not (tools := declared_tools(look.requests)):
            raise ReplayError("the command declares no client tool; `--scenario pause` and the other pauses need none")
        click.echo(card.tool_listing(tools))
        raise ReplayError(
            f"nothing was drilled: tools really run, so name those that are safe with `--tool NAME`{hint}"
        )
    try:
        look.allowed.check_against(look.requests)
    except ReplayError as error:
        raise ReplayError(f"{error}{hint}") from None


def _outcomes(series: Series, scenarios: list[Scenario], *, scenarios_chosen: bool) -> Iterator[Outcome]:
    look, failure = series.first_look()
    if failure is not None:
        yield failure
        return
    _require_tools(look, scenarios_chosen=scenarios_chosen)
    for scenario in scenarios:
        yield series.play(scenario, look.requests)


def _write_files(outcomes: list[Outcome], findings: Path | None, report: Path | None, settings: Settings) -> None:
    names = [outcome.scenario for outcome in outcomes if outcome.exchanges]
    requests = sum(len(outcome.exchanges) for outcome in outcomes)
    write_findings(CheckResult(names, requests, [each for outcome in outcomes for each in outcome.findings]), findings)
    if report is not None:
        card.write_page(report, outcomes, settings)


@click.command("drill", epilog=_EPILOG)
@command_argument
@click.option("--tool", "tools", multiple=True, metavar="NAME", help="A tool that is safe to call. Repeatable.")
@click.option("--input", "inputs", multiple=True, metavar="NAME=JSON", help="Input for a tool, or NAME=@FILE.")
@click.option("--scenario", "chosen", multiple=True, metavar="NAME", help="Play only this scenario. Repeatable.")
@click.option("--answer", metavar="TEXT", help="The model's final answer, for a command that parses it.")
@click.option(
    "--answer-tool", "answer_tools", multiple=True, metavar="NAME", help="A tool whose call is the model's answer."
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=60,
    show_default=True,
    help="Seconds for each run of the command.",
)
@click.option("--max-requests", type=click.IntRange(1), help="Stop a runaway loop after this many requests.")
@rule_options
@click.option("--findings", type=OUTPUT_FILE, help="Write the findings to this file, as JSON.")
@click.option("--report", type=OUTPUT_FILE, help="Write every scenario's traffic to this file, as HTML.")
def command(
    program: tuple[str, ...],
    tools: tuple[str, ...],
    inputs: tuple[str, ...],
    chosen: tuple[str, ...],
    answer: str | None,
    answer_tools: tuple[str, ...],
    timeout: float,
    findings: Path | None,
    report: Path | None,
    **options: Any,
) -> None:
    """Drive a tool loop through hard scenarios, with no cassette.

    COMMAND runs once for each scenario, and finds the fake through ANTHROPIC_BASE_URL. Its tools really run,
    so only those named with --tool are called. With none named, its tools are listed.
    """
    allowed = AllowedTools(tuple(dict.fromkeys(tools)), _parse_inputs(inputs), answer, answer_tools)
    series = Series(partial(start, program), allowed, settings_from(**options), timeout)
    outcomes = []
    try:
        with _interruptible():
            for outcome in _outcomes(series, scenarios_named(chosen), scenarios_chosen=bool(chosen)):
                outcomes.append(outcome)
                click.echo(card.row(outcome))
    except NoRequest as error:
        print_error(error)
        if quoted := card.quoted_output(error.ending.output):
            click.echo(quoted, err=True)
        sys.exit(2 if error.ending.status == 0 else 1)
    click.echo(f"\n{card.summary(outcomes)}")
    _write_files(outcomes, findings, report, series.settings)
    grades = {outcome.grade for outcome in outcomes}
    if grades == {Grade.NOT_APPLICABLE}:
        raise ReplayError("nothing was drilled: no scenario applies to this command")
    sys.exit(1 if Grade.FAILED in grades else 0)
