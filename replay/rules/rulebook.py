"""The user's say over rules: which are ignored, which have another level, which are expected."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ..errors import ReplayError, did_you_mean
from . import RULES
from .finding import Level
from .registry import Rule

IGNORE = "ignore"


def rule_named(name: str) -> Rule:
    if name not in RULES:
        hint = did_you_mean(str(name), RULES) or "; `messages-replay rules` lists them"
        raise ReplayError(f"there is no rule `{name}`{hint}")
    return RULES[name]


class Policy:
    def __init__(self, ignore: Iterable[str] = (), levels: Mapping[str, str] | None = None) -> None:
        self._levels: dict[str, Level | None] = {}
        self.expected: list[str] = []
        for name, level in {**(levels or {}), **dict.fromkeys(ignore, IGNORE)}.items():
            self.set_level(name, level)

    def set_level(self, name: str, level: str) -> None:
        choices = [*Level, IGNORE]
        if level not in choices:
            raise ReplayError(f"`{level}` is not a level for `{name}`; use one of {', '.join(choices)}")
        self._levels[rule_named(name).name] = None if level == IGNORE else Level(level)

    def expect(self, name: str) -> None:
        self.expected.append(rule_named(name).name)

    def level_of(self, rule: Rule, usual: Level | None = None) -> Level | None:
        """`None` for a rule that is turned off. `usual` is the level of one violation, where it has its own."""
        usual = usual or rule.level
        level = self._levels.get(rule.name, usual)
        # A test that expects a finding wants it, even where the project ignores the rule.
        return usual if level is None and rule.name in self.expected else level
