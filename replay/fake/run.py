"""What the fake and the recorder share: a judge, a clock, a budget, and an end."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from threading import RLock

from ..cost.budget import Budget
from ..protocol.compression import decompressed
from ..protocol.exchange import Exchange
from ..protocol.http import HttpReply, HttpRequest
from ..protocol.traffic import Envelope, Interaction, Route, parse_body
from ..rules.judge import Judge
from ..rules.replaying import budget_exceeded
from ..secrets.scanner import Scanner
from ..settings import Settings
from .clock import Clock


class Run(ABC):
    # Whether clients need their real key, because requests go on to an upstream.
    forwards = False

    def __init__(self, name: str, settings: Settings, expect: str | Iterable[str] = ()) -> None:
        # Findings name this as their file.
        self.name = name
        self.settings = settings
        # Credentials that passed through, which only a recording has.
        self.secrets: set[str] = set()
        self.judge = Judge(settings.policy(expect), issues_answers=not self.forwards, file=name, mask=self.mask)
        self.clock = Clock()
        self.budget = Budget()
        self.lock = RLock()
        self.finished = False
        # Each is told whether the run was cut short.
        self.end_checks: list[Callable[[bool], None]] = []

    @abstractmethod
    def handle(self, request: HttpRequest) -> HttpReply:
        """Safe to call from many threads."""

    def mask(self, text: str) -> str:
        return Scanner(self.settings.scrub, self.secrets).mask(text)

    @property
    def exchanges(self) -> list[Exchange]:
        return self.judge.transcript.exchanges

    def interaction_of(self, request: HttpRequest, route: Route) -> Interaction:
        sent, histories = decompressed(request).body, self.judge.transcript.histories
        body = parse_body(sent, request.oversize) if request.oversize else histories.parse(sent)
        return Interaction(body, route, Envelope.of(request.headers, complete=True), self.clock.now())

    def finish(self, *, cut_short: bool = False) -> None:
        """Raise the findings that only the end can show. Of a run `cut_short` by an error, little is expected."""
        with self.lock:
            if self.finished:
                return
            self.finished = True
            for check in self.end_checks:
                check(cut_short)
            self.judge_the_end(cut_short=cut_short)
            if not cut_short:
                for violation in self.budget.violations(self.exchanges, self.settings.prices):
                    self.judge.report(budget_exceeded, violation)
                self.judge.require_expected()

    def judge_the_end(self, *, cut_short: bool) -> None:
        # An abandoned pause is often the very reason why a test's own assertion failed.
        self.judge.finish()
