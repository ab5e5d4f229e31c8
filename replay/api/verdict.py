"""How a run's findings become an exception."""

from __future__ import annotations

from ..fake.core import Fake
from ..fake.run import Run
from ..report.text import describe_all
from ..rules.finding import Finding


class FindingsError(AssertionError):
    """A run had failing findings."""

    def __init__(self, findings: list[Finding]) -> None:
        super().__init__(findings)
        self.findings = findings

    def __str__(self) -> str:
        return describe_all(self.findings)


def verdict_of(run: Run, error: BaseException | None) -> BaseException | None:
    """What a finished run raises in place of `error`, which is how the test's own code ended."""
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return None
    if isinstance(run, Fake) and run.script_error is not None:
        return run.script_error
    return FindingsError(failures) if (failures := run.judge.failures) else None
