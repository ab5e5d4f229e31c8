"""How a run ended. The plugin, the commands and `MessagesAPI` only differ in how they show it."""

from __future__ import annotations

from typing import NamedTuple

from ..rules.finding import Finding


class Verdict(NamedTuple):
    name: str
    requests: int
    findings: list[Finding]
    # The failing findings that the test did not expect.
    failures: list[Finding]
    # What was raised inside a request, whatever the client made of the 400 that it got.
    error: BaseException | None

    @property
    def passed(self) -> bool:
        return not self.failures and self.error is None
