"""Whether a finding or a change rests on a part of the request that a trace does not hold.

`Envelope.unknown` names those parts: `messages`, `system`, `tools`, `signature`, `cache_control` and `is_error` as the
API does; `tool_options` for all of a tool but its name, description and schema; `fields` for any field that the
request lacks; and `added_text` for what the program put into the prompt as it sent it.
"""

from __future__ import annotations

from typing import Any

from ..protocol.changes import Change, Kind
from ..protocol.exchange import Exchange
from ..protocol.values import as_dict, as_list, as_text
from .finding import Level
from .registry import Rule, Violation

_ON_TOOL_OPTIONS = {"builtin_tools", "programmatic", "tool_references", "server-tool-undeclared"}
_ON_TOOL_OPTIONS |= {"server-result-modified", "running-without-wait-tool", "running-not-allowed"}
_ON_LAST_TURN = {"messages-empty", "prefill-unsupported", "prefill-trailing-whitespace", "prefill-with-output-format"}
_ON_ECHO = {"thinking-prefix-changed", "thinking-modified", "thinking-text-edited"}
# The rules, and the families of rules, that conclude something from the absence of a part.
READING = {
    "added_text": {"cache_use", "system_messages", *_ON_LAST_TURN, *_ON_ECHO},
    "cache_control": {"cache_use"},
    "fields": {"container-missing", "container-not-reused", "refused-request-repeated"},
    "is_error": {"error-not-flagged", "truncated-tool-use", "discarded-turn-executed"},
    "signature": {"thinking"},
    "tool_options": _ON_TOOL_OPTIONS,
    "tools": {"tools", *_ON_TOOL_OPTIONS},
}


def _is_held(path: str, exchange: Exchange) -> bool:
    """Whether the request has a value at the path, as far as the unknown parts go."""
    section, *steps = path.split(".")
    if section in ("", "messages", "response"):
        return not set(steps).intersection(exchange.envelope.unknown)
    value: Any = exchange.params.data.get(section)
    for step in steps:
        value = dict(enumerate(as_list(value))).get(int(step)) if step.isdecimal() else as_dict(value).get(step)
    return value is not None


def rests_on_unknown(rule: Rule, violation: Violation, exchange: Exchange) -> bool:
    unknown, recorded = exchange.envelope.unknown, exchange.recorded
    if not unknown:
        return False
    # If the API did not refuse the request, then what seems wrong with it is missing from the trace.
    is_refusal = (violation.level or rule.level) is Level.REJECTED
    if "messages" in unknown or (is_refusal and recorded and recorded.answer.status != rule.status):
        return True
    names = {rule.name, rule.family.rpartition(".")[2]}
    return any(names & READING.get(part, set()) for part in unknown) or not _is_held(violation.path, exchange)


def may_be_unchanged(change: Change, unknown: tuple[str, ...]) -> bool:
    """Whether a request differs from a trace's only in what the trace leaves out. No trace proves a thing absent."""
    if not unknown:
        return False
    old, new = ("".join(as_text(side).split()) for side in (change.old, change.new))
    has_more_text = "added_text" in unknown and bool(old) and old in new
    return change.kind is Kind.ADDED or has_more_text or change.path.rpartition(".")[2] in unknown
