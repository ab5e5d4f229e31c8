"""The rule reference, made from the rules themselves."""

from __future__ import annotations

import textwrap

from ..protocol.models import AS_OF
from ..rules import FAMILIES, RULES
from ..rules.registry import Rule

_INTRODUCTION = f"""\
# Rules

<!-- Made by `make docs` from the rules in `replay/rules/`. Edit those, not this page. -->

[Findings](findings.md) explains the levels and how to change them. What depends on the model is as of {AS_OF}.
Evidence is graded: **A** is a recorded response or the SDK's source, **B** the official documentation, **C** a public
report or log, and **D** an inference. Only A to C may refuse a request.
"""


def listing() -> str:
    width = max(map(len, RULES))
    lines = []
    for family in FAMILIES:
        rules = [rule for rule in RULES.values() if rule.family == family.__name__]
        lines += ["", f"{family.__doc__}", *(f"  {rule.name:{width}}  {rule.level}" for rule in rules)]
    return "\n".join(lines[1:])


def explanation(rule: Rule) -> str:
    paragraphs = [rule.explanation, f"help: {rule.help}", f"evidence: {rule.evidence}"]
    return "\n\n".join([f"{rule.name} ({rule.level})", *(textwrap.fill(text, 100) for text in paragraphs)])


def markdown() -> str:
    def cell(text: str) -> str:
        return text.replace("|", r"\|")

    lines = [_INTRODUCTION]
    for family in FAMILIES:
        lines += [f"## {family.__doc__}", "", "| Rule | Level | When | Remedy | Evidence |", "|---|---|---|---|---|"]
        for rule in (rule for rule in RULES.values() if rule.family == family.__name__):
            cells = (f"`{rule.name}`", rule.level, rule.explanation, rule.help, rule.evidence)
            lines.append(f"| {' | '.join(map(cell, cells))} |")
        lines.append("")
    return "\n".join(lines[:-1])
