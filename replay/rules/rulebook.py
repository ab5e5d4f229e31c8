"""The rules of one run, ours and the user's: which are ignored, which have another level, which are expected."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

from ..errors import ReplayError, did_you_mean
from ..settings import Settings
from . import RULES
from .finding import Level, level_named
from .registry import Phase, Rule
from .user_rules import user_rules

IGNORE = "ignore"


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
        """`None` for a rule that is turned off. `usual` is the level of one violation, where it has its own."""
        usual = usual or rule.level
        level = self._levels.get(rule.name, usual)
        # A test that expects a finding wants it, even where the project ignores the rule.
        return usual if level is None and rule.name in self.expected else level
