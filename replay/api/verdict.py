"""How a verdict becomes an exception."""

from __future__ import annotations

from ..fake.core import Verdict
from ..report.text import describe_all
from ..rules.finding import Finding


class FindingsError(AssertionError):
    """A run had failing findings."""

    def __init__(self, findings: list[Finding]) -> None:
        super().__init__(findings)
        self.findings = findings

    def __str__(self) -> str:
        return describe_all(self.findings)


def raise_for(verdict: Verdict, error: BaseException | None) -> None:
    """Raises in place of `error`, which is how the test's own code ended, unless the run passed."""
    __tracebackhide__ = True
    if verdict.passed or isinstance(error, KeyboardInterrupt | SystemExit):
        return
    if verdict.error is not None:
        raise verdict.error
    raise FindingsError(verdict.failures) from error
