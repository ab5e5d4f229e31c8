"""What a drill or an exploration found, for a terminal and as a page."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..protocol.values import Json, as_text
from ..report.text import Outcome, advice_summary, describe, describe_all
from ..secrets.patterns import mask
from ..settings import Settings
from ..words import counted, printable
from .causes import RootCause
from .ending import INTERRUPTED
from .exploring import Discoveries
from .runs import Grade, Results, Run
from .scenarios import SCENARIOS
from .steps import BEHAVIOURS

_NAME_WIDTH = max(map(len, SCENARIOS))
_GRADE_WIDTH = max(map(len, Grade))
_MOST_LINES = 15
_LONGEST_LINE = 300
_MOST_VARIANTS = 3


def plain(text: str, longest: int | None = _LONGEST_LINE) -> str:
    return printable(mask(text))[:longest]


def row(run: Run) -> str:
    grade = run.grade.upper() if run.grade is Grade.FAILED else run.grade
    return f"{run.name:{_NAME_WIDTH}}  {grade:{_GRADE_WIDTH}}  {plain(run.detail)}".rstrip()


def quoted_output(output: str, title: str = "the command's output ends") -> str:
    lines = mask(output).rstrip().splitlines()[-_MOST_LINES:]
    return "\n".join([f"{title}:", *(f"  | {plain(line.expandtabs())}" for line in lines)]) if lines else ""


def _gone_lines(gone: Sequence[tuple[str, str]]) -> str:
    lines = [plain(f"gone: `{rule}` in {name} is in the baseline, and did not come up") for name, rule in gone]
    return "\n".join([*lines, "  help: `--update-baseline` takes it out"]) if lines else ""


def _outcome_of_scenarios(results: Results) -> Outcome:
    grades = Counter(run.grade for run in results.runs)
    count = ", ".join(f"{grades[grade]} {grade}" for grade in Grade if grades[grade] or grade is not Grade.KNOWN)
    return Outcome.of(0 if results.passed else 1, count, _gone_lines(results.gone))


def summary(results: Results) -> str:
    """What follows the rows: each failing rule once with its remedy, the advice likewise, and the count."""
    findings, outcome = results.findings, _outcome_of_scenarios(results)
    runs = [run for run in results.runs if run.grade is not Grade.KNOWN]
    sections = [describe_all(finding for finding in findings if finding.failing)]
    # One cause tends to fail many scenarios, with output that ends in the same line.
    outputs = {tuple(run.output.strip().splitlines()[-1:]): run for run in reversed(runs)}
    sections += [
        quoted_output(run.output, f"in {run.name}, the command's output ends")
        for run in runs
        if any(run is first for first in outputs.values())
    ]
    return "\n\n".join(filter(None, [*sections, advice_summary(findings), outcome.reason, outcome.facts]))


def tool_listing(tools: dict[str, Json]) -> str:
    width = max(map(len, tools), default=0)
    lines = (
        f"{name:{width}}  {' '.join(as_text(tool.get('description')).split())[:80]}" for name, tool in tools.items()
    )
    return "\n".join(plain(line).rstrip() for line in lines)


def _seen(cause: RootCause) -> str:
    return f"seen in {counted(cause.count, 'sequence')}" if cause.count else "seen in an extra run"


def _details_of(cause: RootCause, finding: str = "") -> str:
    """The plain account of a cause, with `finding` in its place. A page shows the finding elsewhere."""
    sections = [*map(plain, cause.story), finding]
    if cause.finding.failing and cause.run.grade is Grade.KNOWN:
        sections = []
    elif cause.finding.failing:
        sections += [quoted_output(cause.run.output, "the output ends")]
        sections += [f"also after: {each.name}  ({each.run.detail})" for each in cause.variants[:_MOST_VARIANTS]]
    sections += [plain(f"saved: {cause.saved}")] if cause.saved else []
    return "\n".join(filter(None, sections))


def _account_of(cause: RootCause) -> str:
    if not cause.finding.failing:
        title = f"advice  {cause.name}  ({_seen(cause)})"
    elif cause.run.grade is Grade.KNOWN:
        title = f"known   {cause.name}  ({cause.symptom.rule}, {_seen(cause)})"
    else:
        title = f"FAILED  {cause.name}  ({_seen(cause)}{'' if cause.is_shrunk else ', not fully shrunk'})"
    return f"{title}\n{textwrap.indent(_details_of(cause, describe(cause.finding)), '  ')}".rstrip()


def _wrapped(lines: Iterable[str]) -> str:
    wrapper = textwrap.TextWrapper(116, subsequent_indent="  ", break_on_hyphens=False)
    return "\n".join(wrapper.fill(plain(line, longest=None)) for line in lines)


def _excuses_of(found: Discoveries) -> list[str]:
    return [f"Not a failure: after `{cause.name}` {cause.excuse}." for cause in found.excused]


def _coverage_of(found: Discoveries) -> Iterator[str]:
    yield from _excuses_of(found)
    if reached := [f"{name} {count}" for name in BEHAVIOURS if (count := found.reached[name])]:
        yield f"Reached, with the number of sequences: {', '.join(reached)}."
    missed: dict[str, list[str]] = {}
    for name in BEHAVIOURS:
        if not found.reached[name]:
            missed.setdefault(found.obstacles.get(name, ""), []).append(name)
    for reason, names in missed.items():
        yield f"Not reached{f', as {reason}' if reason else ''}: {', '.join(names)}."


def _outcome_of_exploring(found: Discoveries) -> Outcome:
    known = sum(cause.run.grade is Grade.KNOWN for cause in found.failures)
    failures = counted(len(found.failures) - known, "failure") + f", {known} known" * bool(known)
    count = f"{counted(found.sequences, 'sequence')} with seed {found.seed}: {failures}"
    outcome = Outcome.of(0 if found.passed else 1, count, _gone_lines(found.gone))
    if found.passed and not found.is_whole:
        outcome = outcome._replace(word="interrupted", status=INTERRUPTED[0])
    return outcome._replace(requests=found.requests, reach=_wrapped(_coverage_of(found)))


def report_of(found: Discoveries) -> str:
    """For a terminal. Advice and what was reached would bury a failure, so after one only a page has them in full."""
    outcome = _outcome_of_exploring(found)
    if found.passed:
        rest = [*map(_account_of, found.advice), outcome.reach]
    else:
        rules = ", ".join(dict.fromkeys(cause.symptom.rule for cause in found.advice))
        rest = [_wrapped(_excuses_of(found)), rules and f"Advice, told in full once nothing fails: {rules}."]
    return "\n\n".join(filter(None, [*map(_account_of, found.failures), *rest, outcome.reason, outcome.facts]))


def outcome_of(results: Results) -> Outcome:
    return _outcome_of_exploring(results) if isinstance(results, Discoveries) else _outcome_of_scenarios(results)


def write_page(file: Path | None, settings: Settings, outcome: Outcome, results: Results | None = None) -> None:
    """Writes one section for each run. A run of exploring has its causes' accounts, and only their advice."""
    if file is None:
        return
    from ..report.page import Section, write_report

    sections = []
    for run in results.runs if results else ():
        own = Outcome(str(run.grade), int(run.grade is Grade.FAILED), run.detail, quoted_output(run.output))
        findings = run.fake.verdict.findings
        if isinstance(results, Discoveries):
            causes = [cause for cause in results.failures if cause.run is run]
            causes += [cause for cause in results.advice if cause.run.name == run.name]
            facts = "; ".join(f"{cause.finding.rule}, {_seen(cause)}" for cause in causes)
            own = own._replace(facts=facts, reason="\n".join(dict.fromkeys(filter(None, map(_details_of, causes)))))
            findings = [*run.failures, *(cause.finding for cause in causes if not cause.finding.failing)]
        origin = "scripted by the drill" if run.fake.exchanges else ""
        sections.append(replace(Section.of_run(run.name, run.fake, own), findings=findings, origin=origin))
    write_report(file, "Drill", outcome, sections, prices=settings.prices, scrub=settings.scrub)
