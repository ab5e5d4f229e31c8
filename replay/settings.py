"""`[tool.messages-replay]` in `pyproject.toml`, and what a test or a flag adds to it."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from .cost.prices import PRICE_KEYS, Prices
from .errors import FileError, ReplayError, did_you_mean
from .protocol.values import as_dict
from .rules.rulebook import Policy

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

TABLE = "messages-replay"


@dataclass(frozen=True)
class Settings:
    ignore: tuple[str, ...] = ()
    levels: Mapping[str, str] = field(default_factory=dict)
    ignore_drift: tuple[str, ...] = ()
    max_requests: int | None = None
    simulate_usage: bool = False
    prices: Prices = field(default_factory=dict)
    scrub: tuple[str, ...] = ()
    upstream: str | None = None
    cassette_dir: str = "cassettes"
    check_vcr: bool = False

    def policy(self, expect: str | Iterable[str] = ()) -> Policy:
        policy = Policy(self.ignore, self.levels)
        for name in names(expect):
            policy.expect(name)
        return policy

    def with_overrides(
        self,
        *,
        ignore: str | Iterable[str] = (),
        levels: Mapping[str, str] | None = None,
        ignore_drift: str | Iterable[str] = (),
        **others: Any,
    ) -> Settings:
        """Lists add up, a level that is given beats an `ignore` from further out, and `None` changes nothing."""
        return replace(
            self,
            ignore=(*(name for name in self.ignore if name not in (levels or {})), *names(ignore)),
            levels={**self.levels, **(levels or {})},
            ignore_drift=(*self.ignore_drift, *names(ignore_drift)),
            **{key: value for key, value in others.items() if value is not None},
        )


def names(value: str | Iterable[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)


def _is_texts(value: object) -> bool:
    return isinstance(value, str) or (isinstance(value, list) and all(isinstance(item, str) for item in value))


def _is_price(price: object) -> bool:
    amounts = as_dict(price)
    are_numbers = all(type(amount) in (int, float) and amount >= 0 for amount in amounts.values())
    return are_numbers and {"input", "output"} <= amounts.keys() <= set(PRICE_KEYS)


_TEXTS = ("a list of strings", _is_texts)
_TEXT = ("a string", lambda value: isinstance(value, str))
_SWITCH = ("true or false", lambda value: isinstance(value, bool))
_KEYS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "ignore": _TEXTS,
    "levels": ("a table of rule names and levels", lambda value: isinstance(value, dict)),
    "ignore-drift": _TEXTS,
    "max-requests": ("a whole number above 0", lambda value: type(value) is int and value > 0),
    "simulate-usage": _SWITCH,
    "prices": (
        f"a table of models, each with dollars per million tokens for {', '.join(PRICE_KEYS)} (the first two at least)",
        lambda value: isinstance(value, dict) and all(map(_is_price, value.values())),
    ),
    "scrub": _TEXTS,
    "upstream": _TEXT,
    "cassette-dir": _TEXT,
    "check-vcr": _SWITCH,
}


def _from_table(table: Any) -> Settings:
    if not isinstance(table, dict):
        raise ReplayError("it must be a table")
    values: dict[str, Any] = {}
    for written, value in table.items():
        key = written.replace("_", "-")
        if key not in _KEYS:
            raise ReplayError(f"unknown key `{written}`{did_you_mean(key, _KEYS)}")
        if not _KEYS[key][1](value):
            raise ReplayError(f"`{written}` must be {_KEYS[key][0]}")
        values[key.replace("-", "_")] = names(value) if _KEYS[key] is _TEXTS else value
    settings = Settings(**values)
    settings.policy()
    for number, pattern in enumerate(settings.scrub, 1):
        try:
            re.compile(pattern)
        except re.error as error:
            raise ReplayError(f"pattern {number} of `scrub` is not a regular expression: {error}") from None
    return settings


@lru_cache(maxsize=16)
def _parse(file: Path, source: bytes) -> Settings:
    try:
        text = source.decode("utf-8-sig")
        tools = as_dict(tomllib.loads(text).get("tool"))
    except ValueError as error:
        raise FileError(file, f"not valid TOML in UTF-8: {error}") from None
    try:
        return _from_table(tools.get(TABLE, tools.get(TABLE.replace("-", "_"), {})))
    except ReplayError as error:
        # TOML readers give no positions, so this is the first line that has what the message quotes.
        quoted = re.findall("`([^`]+)`", str(error))[:1] or [TABLE]
        start = max(0, text.find(f"tool.{TABLE}"))
        line = text.count("\n", 0, max(start, text.find(quoted[0], start))) + 1
        raise FileError(file, f"in [tool.{TABLE}], {error}", line) from None


def find_settings(start: Path | None = None) -> Settings:
    """From the nearest `pyproject.toml` at or above `start`, which is the working directory by default."""
    folder = (start or Path()).absolute()
    for file in (parent / "pyproject.toml" for parent in (folder, *folder.parents)):
        if file.is_file():
            try:
                return _parse(file, file.read_bytes())
            except OSError as error:
                raise FileError(file, error.strerror or str(error)) from None
    return Settings()


def parse_levels(flags: Iterable[str]) -> dict[str, str]:
    """From flags of the form `RULE=LEVEL`."""
    for flag in flags:
        if "=" not in flag:
            raise ReplayError(f"a level is given as RULE=LEVEL, such as `request-drift=harmful`, and not as `{flag}`")
    return {rule.strip(): level.strip() for rule, _, level in (flag.partition("=") for flag in flags)}
