"""How a rule is declared: name, level, explanation, remedy, evidence, example and check, all in one place."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from inspect import cleandoc
from typing import NamedTuple

from ..protocol.changes import Change
from ..protocol.exchange import Exchange
from ..protocol.model_facts import DOCS as DOCS
from .examples import Example
from .finding import Level

LOGS = "C: logs of live calls"
LOGS_AND_REPORTS = f"{LOGS} and bug reports"
CACHING_EVIDENCE = "B: the prompt caching page"

REFERENCE_PAGE = f"{DOCS}/api/messages/create"
ERRORS_PAGE = f"{DOCS}/api/errors"
TOOL_PAGES = f"{DOCS}/agents-and-tools/tool-use"
DEFINING_TOOLS_PAGE = f"{TOOL_PAGES}/define-tools"
HANDLING_CALLS_PAGE = f"{TOOL_PAGES}/handle-tool-calls"
SERVER_TOOLS_PAGE = f"{TOOL_PAGES}/server-tools"
CACHING_PAGE = f"{DOCS}/build-with-claude/prompt-caching"
STOP_REASONS_PAGE = f"{DOCS}/build-with-claude/handling-stop-reasons"
SYSTEM_MESSAGES_PAGE = f"{DOCS}/build-with-claude/mid-conversation-system-messages"
THINKING_PAGE = f"{DOCS}/build-with-claude/thinking"


class Phase(Enum):
    """When a check runs, and what it may take for granted."""

    # Headers, threads and the body as a whole. Nothing about the body is certain.
    ENVELOPE = auto()
    # Types and keys. A check here must cope with any JSON value.
    SHAPE = auto()
    # Well-shaped fields other than `messages`. Skipped for fields that an earlier request cleared.
    PARAMS = auto()
    # The well-shaped request. A check reads the fresh part of the conversation wherever it can.
    HISTORY = auto()
    # The exchange has its answer and has been through the cache.
    ANSWERED = auto()
    # The run is over. Called for each exchange.
    END = auto()
    # No check: the fake or a command raises the finding.
    RAISED = auto()


class Violation(NamedTuple):
    message: str
    path: str = ""
    notes: Sequence[str] = ()
    # Shown as a diff, after the notes.
    change: Change | None = None
    # For a case that is more or less grave than the rule's usual one. A level that the user set comes first.
    level: Level | None = None
    # A remedy that is more exact than the rule's own.
    help: str | None = None
    # More entries for the `details` of the API's error.
    details: dict[str, object] | None = None

    def as_advice(self, why: str) -> Violation:
        return self._replace(level=Level.ADVICE, notes=[*self.notes, why])


Check = Callable[[Exchange], Iterable[Violation]]


class Rule(NamedTuple):
    name: str
    level: Level
    explanation: str
    help: str
    evidence: str
    phase: Phase
    check: Check
    family: str
    status: int = 400
    error_code: str | None = None
    # Say it once in a run, however often it is true.
    once: bool = False
    # One of `Exchange.features`; a `departure` from the SDK's shapes; or a fresh part that is `unpaired`, as
    # `Conversation.is_paired_round` has it. Without it the check is skipped, so that a plain loop does not pay for it.
    needs: str | None = None
    # A public page that shows the evidence.
    link: str | None = None
    example: Example | None = None
    # `count_tokens` is known to make this check too. It makes all those up to `Phase.SHAPE`.
    when_counting: bool = False


registered: list[Rule] = []


def _as_advice_if_accepted(check: Check) -> Check:
    def lowered(exchange: Exchange) -> Iterable[Violation]:
        if not exchange.was_accepted:
            return check(exchange)
        return (found.as_advice("the API accepted this request when it was recorded") for found in check(exchange))

    return lowered


def rule(
    name: str,
    level: Level,
    phase: Phase = Phase.HISTORY,
    *,
    help: str,
    evidence: str,
    status: int = 400,
    error_code: str | None = None,
    once: bool = False,
    needs: str | None = None,
    link: str | None = None,
    example: Example | None = None,
    when_counting: bool = False,
    unless_accepted: bool = False,
) -> Callable[[Check], Rule]:
    """Register a check. Its docstring is the rule's explanation.

    With `unless_accepted`, a recording of the API accepting the very request makes a violation advice. It is for
    checks that the API has changed over time, and for bytes that recorders cut short.
    """

    def register(check: Check) -> Rule:
        explanation = " ".join(cleandoc(check.__doc__ or "").splitlines())
        run = _as_advice_if_accepted(check) if unless_accepted else check
        declared = (name, level, explanation, help, evidence, phase, run, check.__module__)
        registered.append(Rule(*declared, status, error_code, once, needs, link, example, when_counting))
        return registered[-1]

    return register


def raised_rule(name: str, level: Level, explanation: str, *, help: str, once: bool = False) -> Rule:
    """Register a rule of our own, whose findings the fake or a command raises."""
    evidence, family = "a rule of messages-replay, not of the API", f"{__package__}.replaying"
    registered.append(Rule(name, level, explanation, help, evidence, Phase.RAISED, lambda _: (), family, once=once))
    return registered[-1]
