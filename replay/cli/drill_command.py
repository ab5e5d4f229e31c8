from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from random import randrange
from threading import Event
from typing import Any

import click

from ..checking.files import CheckResult
from ..drill import card
from ..drill.allowed import AllowedTools
from ..drill.ending import Ending
from ..drill.exploring import Discoveries, Exploration
from ..drill.responder import Drill
from ..drill.runs import Baseline, Grade, NoRequest, Results, Run, Series
from ..drill.saving import save
from ..drill.scenarios import SCENARIOS, scenarios_named
from ..drill.supervising import CommandInterrupter, supervise
from ..errors import FileError, ReplayError
from ..fake.core import Fake
from ..protocol.values import from_json
from ..report.text import Outcome
from ..transport.server import Server
from .options import (
    OUTPUT_FILE,
    command_argument,
    findings_option,
    force_option,
    is_forced,
    report_option,
    rule_options,
    settings_from,
)
from .output import errors_on_page, print_error, refuse_to_overwrite, write_findings
from .program import as_ctrl_c, start

# The command has a process group of its own, which only our clean-up ends. In a background job SIGINT is ignored, which
# the command would inherit, and so seem to ignore the drill's.
_ENDING_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")
_EPILOG = "\b\nScenarios:\n" + "\n".join(f"  {name:22}{each.description}" for name, each in SCENARIOS.items())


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
        except ValueError as error:
            problem = f"the input for `{name}` is not JSON: {error}"
            raise (ReplayError(problem) if file is None else FileError(file, problem)) from None
        inputs.setdefault(name, []).extend(value if isinstance(value, list) else [value])
    return inputs


def _require_tools(look: Drill, *, needs_none: bool) -> None:
    hint = f"; {look.dead_end}, and if that tool is safe to call, name it with `--answer-tool`" if look.dead_end else ""
    if not look.allowed.tools and not needs_none:
        if not look.declared_tools:
            raise ReplayError("the command declares no client tool; `--scenario pause` and the other pauses need none")
        click.echo(card.tool_listing(look.judge.mask.value(look.declared_tools)))
        raise ReplayError(
            f"nothing was drilled: tools really run, so name those that are safe with `--tool NAME`{hint}"
        )
    try:
        look.allowed.check_against(look.declared_tools)
    except ReplayError as error:
        raise ReplayError(f"{error}{hint}") from None


def _run_command(program: Sequence[str], timeout: float, cancelled: Event, fake: Fake, drill: Drill) -> Ending:
    interrupter = CommandInterrupter(drill, fake.handle)
    with closing(Server(interrupter.handle)) as server:
        return supervise(partial(start, program, fake, server), timeout, cancelled, interrupter.watch)


@contextmanager
def _workers(jobs: int, cancelled: Event) -> Iterator[ThreadPoolExecutor]:
    executor = ThreadPoolExecutor(jobs, "messages-replay drill")
    try:
        yield executor
    finally:
        cancelled.set()
        executor.shutdown(cancel_futures=True)


@contextmanager
def _exit_if_no_request(write_page: Callable[[Outcome], None]) -> Iterator[None]:
    """Ends the drill of a command that sent no request, with what that command said."""
    try:
        yield
    except NoRequest as error:
        print_error(error)
        if quoted := card.quoted_output(error.ending.output):
            click.echo(quoted, err=True)
        status = 2 if error.ending.status == 0 else 1
        write_page(Outcome("error", status, reason=f"{error}\n{quoted}".strip()))
        sys.exit(status)


def _print_card(runs: Iterable[Run], baseline: Baseline) -> Results:
    graded = []
    for run in map(baseline.graded, runs):
        graded.append(run)
        click.echo(card.row(run))
    results = Results.of_scenarios(graded, baseline)
    click.echo(f"\n{card.summary(results)}")
    return results


def _explore(exploration: Exploration, count: int, baseline: Baseline) -> Discoveries:
    """Explores with a progress bar, if there is a terminal to show it."""
    if not sys.stderr.isatty():
        return exploration.search(count, baseline)

    def status(_: object) -> str:
        is_shrinking = any(not cause.is_shrunk for cause in exploration.causes)
        return f"{len(exploration.failures)} found{', shrinking' * is_shrinking}, {exploration.runs} runs"

    with click.progressbar(
        length=count, label="exploring", show_pos=True, item_show_func=status, file=sys.stderr
    ) as bar:

        def advance() -> None:
            bar.update(exploration.played - bar.pos)
            bar.render_progress()

        found = exploration.search(count, baseline, advance)
        advance()
    return found


def _print_discoveries(found: Discoveries, look: Drill, folder: Path | None) -> None:
    if not found.is_whole:
        click.echo("\ninterrupted; this is what was found so far\n", err=True)
    try:
        if folder:
            save(found.failures, look, folder, force=is_forced())
    finally:
        # A folder that cannot be written must not cost the minutes that exploring took.
        click.echo(card.report_of(found))


def _check_result(results: Results) -> CheckResult:
    known = sum(len(run.failures) for run in results.runs if run.grade is Grade.KNOWN)
    names = [run.name for run in results.runs if run.fake.exchanges]
    return CheckResult(names, results.requests, results.findings, known=known)


def _check_flags(**given: object) -> None:
    for flag, needed in (("seed", "explore"), ("save", "explore"), ("update_baseline", "baseline")):
        if given[flag] is not None and given[needed] is None:
            raise click.UsageError(f"--{flag.replace('_', '-')} needs --{needed}")
    if given["explore"] and given["scenario"]:
        raise click.UsageError("--explore makes up its own scenarios, and so cannot go with --scenario")


@click.command("drill", epilog=_EPILOG)
@command_argument
@click.option("--tool", "tools", multiple=True, metavar="NAME", help="A tool that is safe to call. Repeatable.")
@click.option("--input", "inputs", multiple=True, metavar="NAME=JSON", help="Input for a tool, or NAME=@FILE.")
@click.option("--scenario", "chosen", multiple=True, metavar="NAME", help="Play only this scenario. Repeatable.")
@click.option("--answer", metavar="TEXT", help="The model's final answer, for a command that parses it.")
@click.option(
    "--answer-tool", "answer_tools", multiple=True, metavar="NAME", help="A tool whose call is the model's answer."
)
@click.option("--expect-answer", is_flag=True, help="Fail unless the command prints the model's final answer.")
@click.option("--explore", type=click.IntRange(1), metavar="N", help="Play N generated sequences, not the scenarios.")
@click.option("--seed", type=int, help="Repeat the exploration that printed this seed.")
@click.option(
    "--save",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write each failure that exploring finds to this folder, as a cassette.",
)
@click.option("--jobs", type=click.IntRange(1, 64), default=1, help="Run the command this many times at once.")
@click.option("--baseline", "known", type=OUTPUT_FILE, help="Accept the failures that this file lists.")
@click.option("--update-baseline", is_flag=True, help="Write today's failures to the baseline.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=60,
    show_default=True,
    help="Seconds for each run of the command.",
)
@click.option("--max-requests", type=click.IntRange(1), help="Stop a runaway loop after this many requests.")
@rule_options
@findings_option
@report_option
@force_option
def command(
    program: tuple[str, ...],
    tools: tuple[str, ...],
    inputs: tuple[str, ...],
    chosen: tuple[str, ...],
    answer: str | None,
    answer_tools: tuple[str, ...],
    expect_answer: bool,
    explore: int | None,
    seed: int | None,
    folder: Path | None,
    jobs: int,
    known: Path | None,
    update_baseline: bool,
    timeout: float,
    findings: Path | None,
    report: Path | None,
    **options: Any,
) -> None:
    """Drive a tool loop through hard scenarios, with no cassette.

    COMMAND runs once for each scenario, and finds the fake through ANTHROPIC_BASE_URL. Its tools really run,
    so only those named with --tool are called. With none named, its tools are listed.

    With --explore, the scenarios are generated, and each failure is shrunk to the fewest responses that show it.
    """
    _check_flags(
        explore=explore,
        seed=seed,
        save=folder,
        scenario=chosen,
        baseline=known,
        update_baseline=update_baseline or None,
    )
    refuse_to_overwrite(None, findings, report)
    scenarios, cancelled = scenarios_named(chosen), Event()
    baseline = Baseline(known, update=update_baseline, force=is_forced())
    allowed = AllowedTools(tuple(dict.fromkeys(tools)), _parse_inputs(inputs), answer, answer_tools)
    series = Series(
        partial(_run_command, program, timeout, cancelled), allowed, settings_from(**options), expect_answer
    )
    write_page = partial(card.write_page, report, series.settings)
    with (
        errors_on_page(write_page),
        _exit_if_no_request(write_page),
        as_ctrl_c(*_ENDING_SIGNALS),
        _workers(jobs, cancelled) as executor,
    ):
        look = series.run()
        if look.fails_every_scenario:
            # Nothing else is tried, so a baseline that accepted this would pass any loop.
            results = _print_card([look], baseline := Baseline(None))
        elif explore:
            has_only_server_tools = bool(look.drill.conversation) and not look.drill.declared_tools
            _require_tools(look.drill, needs_none=has_only_server_tools)
            exploration = Exploration(series, look, randrange(10**6) if seed is None else seed, executor, jobs)
            results = _explore(exploration, explore, baseline)
        else:
            _require_tools(look.drill, needs_none=bool(chosen))
            results = _print_card(executor.map(partial(series.run, look=look.drill), scenarios), baseline)
    with errors_on_page(write_page := partial(write_page, results=results)):
        if isinstance(results, Discoveries):
            _print_discoveries(results, look.drill, folder)
        write_findings(_check_result(results), findings)
        results.require_played()
        baseline.save(results)
    write_page(outcome := card.outcome_of(results))
    sys.exit(outcome.status)
