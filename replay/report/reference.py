"""The rule reference, made from the rules themselves."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from ..cassette.scripted import complete
from ..protocol.models import AS_OF
from ..protocol.traffic import Unreadable, parse_body
from ..protocol.values import Json
from ..rules import FAMILIES, RULES
from ..rules.examples import Sending, steps_of
from ..rules.registry import Rule

_INTRODUCTION = f"""\
# Rules

<!-- Made by `make docs` from the rules in `replay/rules/`. Edit those, not this page. -->

[Findings](findings.md) explains the levels and how to change them. What depends on the model is as of {AS_OF}.
Evidence is graded: **A** is a recorded response or the SDK's source, **B** the official documentation, **C** a public
report or log, and **D** an inference. Only A to C may refuse a request. `messages-replay rules NAME` shows a request
that trips a rule, and one that does not.
"""
_WIDTH = 100
_LONGEST_TEXT, _LONGEST_LIST, _DEEPEST = 200, 8, 16


def _families() -> list[tuple[str, list[Rule]]]:
    return [(f"{f.__doc__}", [rule for rule in RULES.values() if rule.family == f.__name__]) for f in FAMILIES]


def listing(user_rules: Iterable[Rule]) -> str:
    families = [(title, rules) for title, rules in [*_families(), ("Your own rules", list(user_rules))] if rules]
    width = max(len(rule.name) for _, rules in families for rule in rules)
    return "\n\n".join(
        "\n".join([title, *(f"  {rule.name:{width}}  {rule.level}" for rule in rules)]) for title, rules in families
    )


def _shortened(value: Any, depth: int = 0) -> Any:
    if isinstance(value, str) and len(value) > _LONGEST_TEXT:
        return f"{value[:40]}... ({len(value):,} characters)"
    if isinstance(value, dict | list) and depth > _DEEPEST:
        return "... (nested further)"
    if isinstance(value, dict):
        return {key: _shortened(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        kept = value if len(value) <= _LONGEST_LIST else [*value[:2], f"... ({len(value):,} items)"]
        return [_shortened(item, depth + 1) for item in kept]
    return value


def abridged(payload: bytes) -> Any:
    """A request's body, with what is too long to read left out and marked."""
    body = parse_body(payload)
    return _shortened(payload.decode(errors="replace") if isinstance(body, Unreadable) else body)


def _laid_out(value: Any, indent: str, lead: str = "") -> str:
    """JSON that breaks only where a line would be too long."""
    flat = f"{indent}{lead}{json.dumps(value)}"
    if len(flat) <= _WIDTH or not isinstance(value, dict | list):
        return flat
    if isinstance(value, dict):
        ends, parts = "{}", [_laid_out(item, indent + "  ", f"{json.dumps(key)}: ") for key, item in value.items()]
    else:
        ends, parts = "[]", [_laid_out(item, indent + "  ") for item in value]
    return "\n".join([f"{indent}{lead}{ends[0]}", ",\n".join(parts), f"{indent}{ends[1]}"])


def _example_lines(steps: list[Sending]) -> Iterator[str]:
    first_response: Json = {}
    for number, step in enumerate(steps, 1):
        if len(steps) > 1:
            yield f"  request {number}" + (f", {step.wait:,.0f} seconds later:" if step.wait else ":")
        if step.path != Sending._field_defaults["path"]:
            yield f"  POST {step.path}"
        for name, value in step.headers.items():
            yield f"  {name}: {value}" if value is not None else f"  (no {name} header)"
        yield _laid_out(abridged(step.payload(first_response)), "  ")
        response = complete(step.reply or "ok", str(number), [], "")
        first_response = first_response or response
        if step.reply:
            yield "  the model replies:"
            yield _laid_out(_shortened({key: response[key] for key in ("content", "stop_reason")}), "  ")


def explanation(rule: Rule) -> str:
    prose = [rule.explanation, *(f"{key}: {text}" for key in ("help", "evidence") if (text := getattr(rule, key)))]
    parts = [f"{rule.name} ({rule.level})", *(textwrap.fill(text, _WIDTH) for text in prose)]
    if rule.link:
        parts[-1] += f"\n{rule.link}"
    for bad, heading in ((True, "This trips it:"), (False, "This does not:")):
        if rule.example:
            parts.append("\n".join([heading, *_example_lines(steps_of(rule.example, bad=bad))]))
    return "\n\n".join(parts)


def markdown() -> str:
    def cell(text: str) -> str:
        return text.replace("|", r"\|")

    lines = [_INTRODUCTION]
    for title, rules in _families():
        lines += [f"## {title}", "", "| Rule | Level | When | Remedy | Evidence |", "|---|---|---|---|---|"]
        for rule in rules:
            evidence = f"[{rule.evidence}]({rule.link})" if rule.link else rule.evidence
            cells = (f"`{rule.name}`", rule.level, rule.explanation, rule.help, evidence)
            lines.append(f"| {' | '.join(map(cell, cells))} |")
        lines.append("")
    return "\n".join(lines[:-1])
