"""The rules of one run, ours and the user's: which are ignored, which have another level, which are expected."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from inspect import getdoc
from pathlib import Path

from ..errors import ReplayError, calling_back, did_you_mean
from ..protocol.exchange import Exchange
from ..protocol.views import Request
from ..settings import Settings
from . import RULES
from .finding import Level, level_named
from .registry import Phase, Rule, Violation

IGNORE = "ignore"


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
    """The rules of a user's module. `root` is put on the path, which pytest does and a command does not."""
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


@cache
def _own_rules_for(phase: Phase, features: frozenset[str]) -> list[Rule]:
    rules = [rule for rule in RULES.values() if rule.phase is phase and rule.needs in (None, *features)]
    if "counting" in features and phase in (Phase.PARAMS, Phase.HISTORY):
        return [rule for rule in rules if rule.when_counting]
    return rules


class Rulebook:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._levels: dict[str, Level | None] = {}
        self.expected: list[str] = []
        with settings.locating_errors():
            self.user_rules = user_rules(settings)
            for name, level in {**settings.levels, **dict.fromkeys(settings.ignore, IGNORE)}.items():
                self.set_level(name, level)
        for name in settings.expect:
            self.expect(name)

    def rule_named(self, name: str) -> Rule:
        if found := RULES.get(name) or self.user_rules.get(name):
            return found
        hint = did_you_mean(str(name), [*RULES, *self.user_rules]) or "; `messages-replay rules` lists them"
        raise ReplayError(f"there is no rule `{name}`{hint}")

    def rules_for(self, phase: Phase, features: frozenset[str]) -> Iterable[Rule]:
        own = _own_rules_for(phase, features)
        if phase is not Phase.HISTORY or not self.user_rules or "counting" in features:
            return own
        return [*own, *filter(self.level_of, self.user_rules.values())]

    def set_level(self, name: str, level: str) -> None:
        self._levels[self.rule_named(name).name] = None if level == IGNORE else level_named(level, name, IGNORE)

    def expect(self, name: str) -> None:
        self.expected.append(self.rule_named(name).name)

    def level_of(self, rule: Rule, usual: Level | None = None) -> Level | None:
        """A rule's level in this run, or `None` if it is off. `usual` is a violation's own level, if it has one."""
        usual = usual or rule.level
        level = self._levels.get(rule.name, usual)
        # A test that expects a finding wants it, even where the project ignores the rule.
        return usual if level is None and rule.name in self.expected else level
