"""The JSON that the control routes read and write, and their refusals."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from ..cassette.documents import Document
from ..checking.files import CheckResult
from ..errors import FileError, ReplayError, did_you_mean
from ..fake.core import Fake, Verdict
from ..protocol.http import HttpRequest
from ..protocol.values import MAX_BODY_BYTES, Json
from ..protocol.views import Request
from ..report.formats import as_json
from ..report.text import advice_summary, describe_all
from ..rules.finding import masked
from ..words import printable


class Refusal(ReplayError):
    """A control request that fails with another status than 400."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers or {}


def read_body(request: HttpRequest, keys: Sequence[str]) -> Json:
    """A control request's fields. Keys may be written with `-`, as in `pyproject.toml`, and a null is no key."""
    if request.oversize:
        raise Refusal(413, f"the body is larger than {MAX_BODY_BYTES // 1024**2} MB")
    try:
        data = Document(Path("body.json"), request.body).parse() if request.body.strip() else {}
    except FileError as error:
        raise ReplayError(f"the body{f', at line {error.line}' if error.line else ''}: {error.problem}") from None
    except ValueError as error:
        raise ReplayError(f"the body cannot be read: {error}") from None
    if not isinstance(data, dict):
        raise ReplayError('the body must be one JSON object, such as {"turns": [{"response": "Hello"}]}')
    fields = {key.replace("-", "_"): value for key, value in data.items() if value is not None}
    if "rules" in fields:
        raise Refusal(403, "`rules` would import code, so only whoever starts the server can name them, with `--rules`")
    for key in fields:
        if key not in keys:
            hint = did_you_mean(key[:200], keys) or f"; this route takes {', '.join(keys)}"
            raise ReplayError(f"unknown key `{key}`{hint}")
    return fields


def _request_json(request: Request) -> Json:
    plain = ("number", "endpoint", "body", "text", "status", "response")
    results = [vars(result) for result in request.tool_results]
    return {name: getattr(request, name) for name in plain} | {"tool_results": results}


def progress_json(fake: Fake) -> Json:
    with fake.lock:
        return {
            "requests": [_request_json(Request(exchange)) for exchange in fake.exchanges],
            # A later request may have shown that an earlier finding quotes a secret.
            "findings": [masked(finding, fake.judge.mask).as_json() for finding in fake.verdict.findings],
        }


def result_of(verdicts: Sequence[Verdict]) -> CheckResult:
    return CheckResult(
        [verdict.name for verdict in verdicts],
        sum(verdict.requests for verdict in verdicts),
        [finding for verdict in verdicts for finding in verdict.findings],
        [FileError(verdict.name, str(verdict.error)) for verdict in verdicts if verdict.error],
    )


def failure_text(verdicts: Sequence[Verdict]) -> str:
    """What failed the fakes, with each cause once."""
    errors = dict.fromkeys(f"error: {printable(str(verdict.error))}" for verdict in verdicts if verdict.error)
    failures = describe_all(failure for verdict in verdicts for failure in verdict.failures)
    return "\n\n".join(filter(None, (*errors, failures)))


def verdict_json(verdict: Verdict) -> Json:
    text = failure_text([verdict]) or advice_summary(verdict.findings)
    return {"passed": verdict.passed, **json.loads(as_json(result_of([verdict]))), "text": text}
