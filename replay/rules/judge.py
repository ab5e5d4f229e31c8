"""Runs the rules over a transcript as it grows, and keeps the findings."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from ..protocol import agent_sdk
from ..protocol.exchange import Exchange
from ..protocol.history import Prefix
from ..protocol.params import Params
from ..protocol.traffic import Answer, Interaction
from ..protocol.transcript import Transcript
from ..secrets.known import credentials_in
from ..secrets.scanner import Scanner
from .converse_wording import as_converse_has_it
from .finding import Finding, Level, masked, with_details, with_losses_first
from .models import fallback_credit_mismatch
from .registry import Phase, Rule, Violation
from .replaying import expected_finding_missing
from .rulebook import Rulebook
from .shape_faults import fresh_walk
from .threads import thread_already_continued, thread_not_found, thread_unsupported
from .unknown import rests_on_unknown

# A file of bare requests never gets its answers. One that comes later is read when the client sends it back.
_MOST_AWAITED = 16
# The documentation tells a client how to go on after these errors.
_RECOVERABLE = (thread_not_found, thread_already_continued, thread_unsupported, fallback_credit_mismatch)
_SECTION_ORDER = {"tools": 0, "messages": 1, "system": 2}
# The dialects that word or weigh a violation in their own way.
_IN_OWN_WORDS = {"converse": as_converse_has_it}
_MESSAGE_INDEX = re.compile(r"^messages\.(\d+)")


class TrafficMask:
    """Hides what scrubbing would: a secret that only its place gives away is hidden wherever it is quoted.

    It reads the exchanges only when there is something to mask, and each of them once.
    """

    def __init__(self, scanner: Scanner, exchanges: Sequence[Exchange]) -> None:
        self._scanner, self._exchanges = scanner, exchanges
        self._exchanges_read = 0
        self._params_read: set[Params] = set()
        self._prefixes_read: set[Prefix] = set()
        self._awaited: deque[Exchange] = deque(maxlen=_MOST_AWAITED)

    def __call__(self, text: str) -> str:
        self.catch_up()
        return self._scanner.mask(text)

    def value(self, value: Any) -> Any:
        """A masked copy of data that is to be written as JSON, whose numbers and punctuation must stay."""
        self.catch_up()
        return self._scanner.mask_value(value)

    def catch_up(self) -> None:
        if values := list(self._unread()):
            hits = self._scanner.hits(values)
            self._scanner.learn([hit.text[secret.start : secret.end] for hit in hits for secret in hit.secrets])

    def _unread(self) -> Iterator[object]:
        new = self._exchanges[self._exchanges_read :]
        self._exchanges_read += len(new)
        for exchange in new:
            # An object that comes twice would make the scanner give up its quick glance.
            if exchange.params not in self._params_read:
                self._params_read.add(exchange.params)
                yield exchange.params.data
            prefixes = list(takewhile(lambda prefix: prefix not in self._prefixes_read, exchange.prefix.backwards()))
            self._prefixes_read.update(prefixes)
            yield from (prefix.message.data for prefix in prefixes)
        awaited, self._awaited = [*self._awaited, *new], deque(maxlen=_MOST_AWAITED)
        for exchange in awaited:
            if exchange.answer is None:
                self._awaited.append(exchange)
            else:
                yield exchange.answer.body


def _shape_order(violation: Violation) -> list[int]:
    """A key that sorts violations as the API finds them: tools, then messages, then system, then the rest."""
    section, *steps = violation.path.split(".")
    return [_SECTION_ORDER.get(section, 3), *(int(step) for step in steps if step.isdecimal())]


def _in_client_terms(violation: Violation, exchange: Exchange) -> Violation:
    """The violation with the client's own indexes: a request on a thread holds only the end of the history."""
    match = _MESSAGE_INDEX.match(violation.path)
    if not match or not exchange.stored_messages:
        return violation
    index = int(match[1]) - exchange.stored_messages
    if index < 0:
        return violation._replace(notes=[*violation.notes, "the path counts the messages that the thread holds"])
    return violation._replace(path=f"messages.{index}{violation.path[match.end() :]}")


def _in_own_words(rule: Rule, violation: Violation, exchange: Exchange) -> Violation:
    worded = _IN_OWN_WORDS.get(exchange.dialect.name)
    return worded(rule, violation, exchange) if worded else violation


def _is_beyond_the_user(rule: Rule, violation: Violation, exchange: Exchange) -> bool:
    """Whether the finding is about what the Claude Agent SDK does of itself, and not about the user's prompt."""
    if exchange.params.is_from_agent_sdk and rule.name in agent_sdk.OWN_REFUSALS:
        return True
    if not (exchange.params.is_from_agent_sdk and rule.name.startswith(agent_sdk.OWN_RULES)):
        return False
    if (violation.level or rule.level) is Level.REJECTED:
        return False
    change = violation.change if violation.path.startswith("system") else None
    old, new = (agent_sdk.users_system(str(side)) for side in (change.old, change.new)) if change else ("", "")
    return old == new or agent_sdk.is_preset(new)


class Judge:
    def __init__(self, rulebook: Rulebook, *, issues_answers: bool = False, file: str | None = None) -> None:
        self.file = file
        self.rulebook = rulebook
        # Findings quote requests, and go to terminals and files. It learns the keys that headers carry.
        self.scanner = Scanner(rulebook.settings.scrub)
        self.credentials: set[str] = set()
        self.transcript = Transcript(complete=issues_answers, models=rulebook.settings.catalogue)
        self.mask = TrafficMask(self.scanner, self.transcript.exchanges)
        self._findings: list[Finding] = []
        self._mask_has_grown = False
        self._headers: set[tuple[str, str]] = set()
        self._said: set[tuple[object, ...]] = set()
        # What has a wrong shape, and was let through because the user turned that rule off or lowered it.
        self._misshapen: set[Params | Prefix] = set()
        self._awaiting_recovery: list[tuple[Exchange, int]] = []

    @property
    def findings(self) -> list[Finding]:
        # A finding may quote a secret that only a later request gives away.
        if self._mask_has_grown:
            self._mask_has_grown = False
            self._findings[:] = [masked(finding, self.mask) for finding in self._findings]
        return self._findings

    def add_credentials(self, headers: Iterable[tuple[str, str]]) -> None:
        unseen = set(headers) - self._headers
        self._headers |= unseen
        if new := set(credentials_in(unseen)) - self.credentials:
            self.credentials |= new
            self.scanner.learn(new)
            self._mask_has_grown = True

    def review(self, exchange: Exchange) -> Answer | None:
        """Judge a request of the transcript. Gives the API's refusal, if it would refuse."""
        self._note_recovery(exchange)
        refusal = self._refusal(exchange)
        if refusal is None:
            self.transcript.add_pass(exchange)
        else:
            self.transcript.add_ending(exchange)
        exchange.forget_views()
        return refusal

    def answered(self, exchange: Exchange, answer: Answer) -> None:
        if answer.message and exchange.cache_use is None:
            self.transcript.add_cache_use(exchange, answer)
        self.transcript.add_answer(exchange, answer)
        if answer.message:
            for rule, violation in self._violations(Phase.ANSWERED, exchange):
                self.report(rule, violation, exchange)
        exchange.forget_views()

    def observe(self, interaction: Interaction) -> Exchange:
        """Judge traffic that someone else answered."""
        exchange = self.transcript.add_request(interaction)
        self.review(exchange)
        if interaction.answer is not None:
            self.answered(exchange, interaction.answer)
        return exchange

    def finish(self) -> None:
        for exchange in self.transcript.exchanges:
            for rule, violation in self._violations(Phase.END, exchange):
                self.report(rule, violation, exchange)
        self._findings = with_losses_first(self._findings)
        self._mask_has_grown = True

    def require_expected(self) -> None:
        found = {finding.rule for finding in self.findings}
        for name in self.rulebook.expected:
            if name not in found:
                self.report(expected_finding_missing, Violation(f"`{name}` was expected, and did not trip"))

    @property
    def failures(self) -> list[Finding]:
        return [f for f in self.findings if f.failing and f.rule not in self.rulebook.expected]

    def _level(self, rule: Rule, violation: Violation, exchange: Exchange | None) -> Level | None:
        """A violation's level. `None` if the rule is off, cannot tell, or finds what the user cannot change."""
        if exchange and (rests_on_unknown(rule, violation, exchange) or _is_beyond_the_user(rule, violation, exchange)):
            return None
        return self.rulebook.level_of(rule, violation.level)

    def report(self, rule: Rule, violation: Violation, exchange: Exchange | None = None) -> Finding | None:
        level = self._level(rule, violation, exchange)
        if level is None:
            return None
        if exchange is not None:
            violation = _in_client_terms(violation, exchange)
            violation = _in_own_words(rule, violation, exchange) if rule.phase is Phase.RAISED else violation
        diff = violation.change.excerpts(self.mask) if violation.change else None
        # Each refusal is a failed request. Anything else is said once for its place in a conversation.
        place = (exchange.opener if exchange else None, violation.path, violation.message, *violation.notes, diff)
        key = (rule.name,) if rule.once else (rule.name, *place)
        if key in self._said and (rule.once or level is not Level.REJECTED):
            return None
        self._said.add(key)
        number = exchange.number if exchange else None
        help = violation.help or rule.help
        path = exchange.dialect.finding_path(violation.path, exchange.written) if exchange else violation.path
        finding = Finding(rule.name, level, violation.message, help, path, number, file=self.file)
        finding = replace(finding, change=violation.change)
        self._findings.append(masked(with_details(finding, violation.notes, diff), self.mask))
        return self._findings[-1]

    def _violations(
        self, phase: Phase, exchange: Exchange, also: str | None = None
    ) -> Iterator[tuple[Rule, Violation]]:
        """What the rules of a phase find. `also` is one more feature of the request, which is known only by now."""
        for rule in self.rulebook.rules_for(phase, exchange.features | {also} if also else exchange.features):
            try:
                for violation in rule.check(exchange):
                    yield rule, _in_own_words(rule, violation, exchange)
            except (AttributeError, LookupError, TypeError, ValueError):
                # A rule may take shapes for granted. On a request that has them, this is a bug in the rule.
                if not self._is_misshapen(exchange):
                    raise

    def _is_misshapen(self, exchange: Exchange) -> bool:
        return exchange.params in self._misshapen or not self._misshapen.isdisjoint(exchange.prefix.backwards())

    def _all_violations(self, exchange: Exchange) -> Iterator[tuple[Rule, Violation]]:
        yield from self._violations(Phase.ENVELOPE, exchange)
        if exchange.unreadable is not None:
            return
        departure = "departure" if fresh_walk(exchange).departures else None
        misshapen = sorted(self._violations(Phase.SHAPE, exchange, departure), key=lambda pair: _shape_order(pair[1]))
        yield from misshapen
        # A request only gets this far with a wrong shape if it was answered, or the user has lowered that rule.
        for rule, violation in misshapen:
            if (violation.level or rule.level) is Level.REJECTED or exchange.was_accepted:
                match = _MESSAGE_INDEX.match(violation.path)
                self._misshapen.add(exchange.prefix.truncated(int(match[1]) + 1) if match else exchange.params)
        if exchange.fresh_params:
            yield from self._violations(Phase.PARAMS, exchange)
        unpaired = None if exchange.conversation.is_paired_round else "unpaired"
        yield from self._violations(Phase.HISTORY, exchange, unpaired)

    def _refusal(self, exchange: Exchange) -> Answer | None:
        lesser = []
        for rule, violation in self._all_violations(exchange):
            if self._level(rule, violation, exchange) is not Level.REJECTED:
                lesser.append((rule, violation))
                continue
            # Whatever else tripped may only be a consequence.
            if self.report(rule, violation, exchange) and rule in _RECOVERABLE:
                self._awaiting_recovery.append((exchange, len(self._findings) - 1))
            return Answer.error(rule.status, self.mask(violation.message), rule.error_code, violation.details)
        for rule, violation in lesser:
            self.report(rule, violation, exchange)
        return None

    def _note_recovery(self, exchange: Exchange) -> None:
        """Makes advice of a lost thread or credit once the loop sends the whole history, or a simpler retry."""
        for entry in [] if exchange.continues_thread else self._awaiting_recovery:
            refused, position = entry
            same_place = refused.echoed is not None and refused.echoed is exchange.echoed
            is_retry = not refused.thread and exchange.prefix in (refused.prefix, refused.prefix.parent)
            if is_retry or same_place or refused.prefix.message.digests in ((), exchange.prefix.message.digests):
                finding = self.findings[position]
                way = "sending the whole history" if refused.thread else "trying again"
                notes = (*finding.notes, f"request {exchange.number} recovered by {way}")
                self.findings[position] = replace(finding, level=Level.ADVICE, notes=notes)
                self._awaiting_recovery.remove(entry)
                return
