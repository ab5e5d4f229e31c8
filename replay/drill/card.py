"""The report card, for a terminal and as a page."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..protocol.values import Json, as_text
from ..report.text import advice_summary, describe_all
from ..secrets.patterns import mask
from ..settings import Settings
from ..words import printable
from .outcome import Grade, Outcome
from .scenarios import SCENARIOS

_NAME_WIDTH = max(map(len, SCENARIOS))
_GRADE_WIDTH = max(map(len, Grade))
_MOST_LINES = 15
_LONGEST_LINE = 300


def plain(text: str, longest: int | None = _LONGEST_LINE) -> str:
    return printable(mask(text))[:longest]


def row(outcome: Outcome) -> str:
    grade = outcome.grade.upper() if outcome.grade is Grade.FAILED else outcome.grade
    return f"{outcome.scenario:{_NAME_WIDTH}}  {grade:{_GRADE_WIDTH}}  {plain(outcome.detail)}".rstrip()


def quoted_output(output: str, title: str = "the command's output ends") -> str:
    lines = mask(output).rstrip().splitlines()[-_MOST_LINES:]
    return "\n".join([f"{title}:", *(f"  | {plain(line.expandtabs())}" for line in lines)]) if lines else ""


def gone_lines(gone: Sequence[tuple[str, str]]) -> str:
    lines = [plain(f"gone: `{rule}` in {name} is in the baseline, and did not come up") for name, rule in gone]
    return "\n".join([*lines, "  help: `--update-baseline` takes it out"]) if lines else ""


def summary(outcomes: Sequence[Outcome], gone: Sequence[tuple[str, str]]) -> str:
    """What follows the rows: each failing rule once with its remedy, or else the advice; then the count."""
    grades = Counter(outcome.grade for outcome in outcomes)
    outcomes = [outcome for outcome in outcomes if outcome.grade is not Grade.KNOWN]
    findings = [finding for outcome in outcomes for finding in outcome.findings]
    sections = [describe_all(finding for finding in findings if finding.failing) or advice_summary(findings)]
    # One cause tends to fail many scenarios, with output that ends in the same line.
    outputs = {tuple(outcome.output.strip().splitlines()[-1:]): outcome for outcome in reversed(outcomes)}
    sections += [
        quoted_output(outcome.output, f"in {outcome.scenario}, the command's output ends")
        for outcome in outcomes
        if any(outcome is first for first in outputs.values())
    ]
    count = ", ".join(f"{grades[grade]} {grade}" for grade in Grade if grades[grade] or grade is not Grade.KNOWN)
    return "\n\n".join(filter(None, [*sections, gone_lines(gone), count]))


def tool_listing(tools: dict[str, Json]) -> str:
    width = max(map(len, tools), default=0)
    lines = (
        f"{name:{width}}  {' '.join(as_text(tool.get('description')).split())[:80]}" for name, tool in tools.items()
    )
    return "\n".join(plain(line).rstrip() for line in lines)


def write_page(file: Path, outcomes: Sequence[Outcome], settings: Settings) -> None:
    from ..report.page import Section, write_report

    sections = []
    for each in outcomes:
        section = Section.of_run(each.scenario, each.fake) if each.fake else Section(each.scenario, [], [])
        verdict = ": ".join(filter(None, (each.grade, each.detail)))
        origin = "scripted by the drill" if each.fake else ""
        sections.append(replace(section, outcome=verdict, detail=quoted_output(each.output), origin=origin))
    write_report(file, "Drill", sections, prices=settings.prices, scrub=settings.scrub)
