"""How findings reach a test: as the list that `check` gives, as an exception, or as a warning."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from ..fake.core import Fake, Verdict
from ..protocol.traffic import Envelope, Interaction
from ..report.text import describe, describe_all
from ..rules.finding import Finding, Level
from ..rules.judge import Judge
from ..rules.registry import Rule, Violation
from ..rules.replaying import answer_missing, fault_ignored, stream_error_ignored
from ..rules.rulebook import Rulebook
from ..settings import find_settings
from .scripting import as_json

_OUTPUT_RULES = {rule.name: rule for rule in (answer_missing, fault_ignored, stream_error_ignored)}
_OUTPUT_UNSEEN = Violation(
    "the cassette was saved for a wrong output, and `MessagesAPI` cannot see the loop's output",
    level=Level.ADVICE,
    help="play the file with the marker `messages_cassette` or with `messages-replay run`, which see the output; "
    "or assert on the loop's output yourself, and `ignore` this rule",
)


class FindingsError(AssertionError):
    """A run had failing findings."""

    def __init__(self, findings: list[Finding]) -> None:
        super().__init__(findings)
        self.findings = findings

    def __str__(self) -> str:
        return describe_all(self.findings)


def judge_saved_failure(fake: Fake, rule_name: str) -> None:
    """Judges the replay of a cassette that exploring saved, as far as the traffic alone allows."""
    from ..drill.ending import Ending
    from ..drill.saving import judge_replay

    judge_replay(fake, Ending(None))
    if (rule := _OUTPUT_RULES.get(rule_name)) and (finding := fake.judge.report(rule, _OUTPUT_UNSEEN)):
        # Nothing else prints a bare block's advice. `warn` would fail a correct loop where warnings are errors.
        warnings.showwarning(UserWarning(describe(finding)), UserWarning, fake.name, 1)


def raise_for(verdict: Verdict, error: BaseException | None) -> None:
    """Raises in place of `error`, which is how the test's own code ended, unless the run passed."""
    __tracebackhide__ = True
    if verdict.passed or isinstance(error, KeyboardInterrupt | SystemExit):
        return
    if verdict.error is not None:
        raise verdict.error
    raise FindingsError(verdict.failures) from error


def check(
    request: Mapping[str, Any],
    *,
    api_version: str | None = None,
    ignore: str | Iterable[str] = (),
    levels: Mapping[str, str] | None = None,
    rules: Rule | Iterable[Rule] = (),
) -> list[Finding]:
    """The findings for one request body. As with the API, a request gets at most one rejection."""
    judge = Judge(Rulebook(find_settings().with_options({"ignore": ignore, "levels": levels, "rules": rules})))
    judge.observe(Interaction(as_json(request), envelope=Envelope(api_version)))
    return judge.findings
