"""The rules for one request body, with no server."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ..protocol.traffic import Envelope, Interaction
from ..rules.finding import Finding
from ..rules.judge import Judge
from ..secrets.scanner import Scanner
from ..settings import find_settings
from .json_values import as_json


def check(
    request: Mapping[str, Any],
    *,
    api_version: str | None = None,
    ignore: str | Iterable[str] = (),
    levels: Mapping[str, str] | None = None,
) -> list[Finding]:
    """The findings for one request body. As with the API, a request gets at most one rejection."""
    settings = find_settings().with_overrides(ignore=ignore, levels=levels)
    judge = Judge(settings.policy(), mask=Scanner(settings.scrub).mask)
    judge.receive(Interaction(as_json(request), envelope=Envelope(api_version)))
    return judge.findings
