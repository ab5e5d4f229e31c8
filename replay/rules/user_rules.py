"""Your own rules"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from inspect import getdoc
from pathlib import Path

from ..errors import ReplayError, calling_back
from ..protocol.exchange import Exchange
from ..protocol.views import Request
from ..settings import Settings
from . import RULES
from .finding import level_named
from .registry import Phase, Rule, Violation


def rule(
    name: str, *, level: str = "harmful", help: str = ""
) -> Callable[[Callable[[Request], Iterable[str] | str | None]], Rule]:
    """Make a rule of a function that gets each request and yields a message for each thing that is wrong with it.

    The function's docstring explains the rule, and `help` says how to mend a request that breaks it.
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
        raise ReplayError('a rule needs a name of letters, digits and hyphens, as in `@replay.rule("no-email")`')
    if name in RULES:
        raise ReplayError(f"`{name}` is the name of one of our rules; give yours another")

    def declare(function: Callable[[Request], Iterable[str] | str | None]) -> Rule:
        def check(exchange: Exchange) -> list[Violation]:
            with calling_back(f"on request {exchange.number}, the rule `{name}`"):
                found = function(Request(exchange)) or ()
                return [Violation(str(message)) for message in ([found] if isinstance(found, str) else found)]

        explanation = " ".join((getdoc(function) or "").split())
        remedy, evidence = help or f"see the rule in {function.__module__}", f"your own rule, in {function.__module__}"
        return Rule(name, level_named(level, name), explanation, remedy, evidence, Phase.HISTORY, check, __name__)

    return declare


def _rules_in(module: str, root: Path) -> list[Rule]:
    """A command, unlike pytest, does not have the project on its path."""
    sys.path.append(str(root))
    try:
        with calling_back(f"importing `{module}`, which `rules` names,"):
            values = vars(import_module(module.removesuffix(".py").replace("/", "."))).values()
    finally:
        sys.path.remove(str(root))
    if found := [value for value in values if isinstance(value, Rule)]:
        return found
    raise ReplayError(f"`{module}` holds no rule; make one with `@replay.rule(...)`")


def user_rules(settings: Settings) -> dict[str, Rule]:
    rules: dict[str, Rule] = {}
    for entry in settings.rules:
        for each in _rules_in(entry, settings.root) if isinstance(entry, str) else [entry]:
            if not isinstance(each, Rule):
                raise ReplayError(f"{each!r} is not a rule; make one with `@replay.rule(...)`")
            if rules.setdefault(each.name, each) is not each:
                raise ReplayError(f"two rules are named `{each.name}`")
    return rules
