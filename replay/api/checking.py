"""The rules for one request body, with no server."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ..protocol.traffic import Envelope, Interaction
from ..rules.finding import Finding
from ..rules.judge import Judge
from ..rules.registry import Rule
from ..rules.rulebook import Rulebook
from ..settings import find_settings
from .json_values import as_json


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
