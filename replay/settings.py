"""The options of a run. They come from `pyproject.toml`, flags, markers and arguments, and are checked here."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from .errors import FileError, ReplayError, did_you_mean
from .protocol.models import Catalogue, catalogue_with
from .protocol.values import as_dict
from .secrets.scanner import compiled

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

TABLE = "messages-replay"
PRICE_KEYS = ("input", "output", "cache-read", "cache-write-5m", "cache-write-1h")
MATCH_MODES = ("loose", "structure", "exact")
# What the marker and `MessagesAPI` take.
TEST_OPTIONS = (
    "match",
    "ignore",
    "levels",
    "expect",
    "ignore_drift",
    "max_requests",
    "simulate_usage",
    "run_code",
    "rules",
    "models",
)


def listed(value: Any) -> tuple[Any, ...]:
    """One item may stand for a list of one. A rule is a named tuple, and counts as one item."""
    is_one = isinstance(value, str | Mapping) or hasattr(value, "_fields") or not isinstance(value, Iterable)
    return (value,) if is_one else tuple(value)


def _option(default: Any, wanted: str, accepts: Callable[[Any], bool]) -> Any:
    """`wanted` says in words what `accepts` tests."""
    return field(default_factory=lambda: default, metadata={"wanted": wanted, "accepts": accepts})


def _texts() -> Any:
    return _option((), "a list of strings", lambda values: all(isinstance(value, str) for value in values))


def _text(default: str | None) -> Any:
    return _option(default, "a string", lambda value: isinstance(value, str))


def _switch() -> Any:
    return _option(False, "true or false", lambda value: isinstance(value, bool))


def _table(wanted: str, accepts: Callable[[Any], bool]) -> Any:
    return _option({}, wanted, lambda table: isinstance(table, Mapping) and all(map(accepts, table.values())))


def _is_price(price: Any) -> bool:
    is_table = isinstance(price, dict) and {"input", "output"} <= price.keys() <= set(PRICE_KEYS)
    return is_table and all(type(amount) in (int, float) and amount >= 0 for amount in price.values())


@dataclass(frozen=True)
class Settings:
    ignore: tuple[str, ...] = _texts()
    levels: Mapping[str, str] = _table("a table of rule names and levels", lambda level: isinstance(level, str))
    expect: tuple[str, ...] = _texts()
    # Users' rules, or the modules that hold them.
    rules: tuple[Any, ...] = _option((), "a list", lambda _: True)
    # Unset, it is `structure`, but for a bundled cassette.
    match: str | None = _option(None, f"one of {', '.join(MATCH_MODES)}", lambda value: value in MATCH_MODES)
    ignore_drift: tuple[str, ...] = _texts()
    # The paths whose drift is to be written into the cassette, or `all`.
    accept: tuple[str, ...] = _texts()
    max_requests: int | None = _option(None, "a whole number above 0", lambda value: type(value) is int and value > 0)
    simulate_usage: bool = _switch()
    run_code: bool = _switch()
    prices: Mapping[str, Mapping[str, float]] = _table(
        f"a table of models, each with dollars per million tokens for {', '.join(PRICE_KEYS)} (the first two at least)",
        _is_price,
    )
    models: Mapping[str, Mapping[str, Any]] = _table("a table of models, each with what is known of it", lambda _: True)
    scrub: tuple[str, ...] = _texts()
    upstream: str | None = _text(None)
    cassette_dir: str = _text("cassettes")
    check_vcr: bool = _switch()
    offline: bool | None = _option(None, "true or false", lambda value: isinstance(value, bool))
    # The `pyproject.toml` that was read, and its text.
    source: tuple[Path, str] | None = field(default=None, repr=False)

    @property
    def root(self) -> Path:
        return self.source[0].parent if self.source else Path.cwd()

    @cached_property
    def catalogue(self) -> Catalogue:
        return catalogue_with(self.models)

    def with_options(self, options: Mapping[str, Any], known: Iterable[str] | None = None) -> Settings:
        """Lists and tables add up, a level beats an `ignore` from further out, and `None` changes nothing."""
        changes: dict[str, Any] = {}
        for written, value in options.items():
            name = written.removeprefix("--").replace("-", "_")
            if name not in (known or _OPTIONS):
                choices = [choice.replace("_", "_" if "_" in written else "-") for choice in known or _OPTIONS]
                raise ReplayError(f"unknown key `{written}`{did_you_mean(written, choices)}")
            if value is not None:
                changes[name] = self._merged(name, written, value)
        if overridden := [name for name in self.ignore if name in (options.get("levels") or ())]:
            added = changes.get("ignore", self.ignore)[len(self.ignore) :]
            changes["ignore"] = (*(name for name in self.ignore if name not in overridden), *added)
        return replace(self, **changes) if changes else self

    def _merged(self, name: str, written: str, value: Any) -> Any:
        before, option = getattr(self, name), _OPTIONS[name]
        value = listed(value) if isinstance(before, tuple) else value
        if not option["accepts"](value):
            hint = did_you_mean(str(value), MATCH_MODES) if name == "match" else ""
            raise ReplayError(f"`{written}` must be {option['wanted']}{hint}")
        if name == "accept":
            value = tuple(" ".join(value).replace(",", " ").split())
        if name == "scrub":
            compiled(value, written)
        if name == "models":
            catalogue_with({**before, **value})
        if isinstance(before, dict):
            return {**before, **value}
        return before + value if isinstance(before, tuple) else value

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """An error that quotes a word of the project's table gets that file and line. TOML readers give no places."""
        try:
            yield
        except ReplayError as error:
            file, text = self.source or (None, "")
            quoted = re.escape(next(iter(re.findall("`([^`]+)`", str(error))), ""))
            table = re.search(r"tool\.\W?messages.replay", text)
            word = re.compile(rf"(?<![\w-]){quoted}(?![\w-])").search(text, table.end()) if table else None
            if word is None:
                raise
            raise FileError(file, f"in [tool.{TABLE}], {error}", text.count("\n", 0, word.start()) + 1) from None


_OPTIONS = {each.name: each.metadata for each in fields(Settings) if each.metadata}


def _table_in(project: dict[str, Any], file: Path) -> dict[str, Any]:
    """A misspelt name would turn every setting off without a word."""
    for prefix, tables in ("", project), ("tool.", project.get("tool")), ("tools.", project.get("tools")):
        for name in as_dict(tables):
            is_alike = did_you_mean(name.lower().replace("_", "-"), [TABLE], cutoff=0.9)
            if is_alike and prefix + name != f"tool.{TABLE}":
                raise FileError(file, f"[{prefix}{name}] is not read; write one table, named [tool.{TABLE}]")
    table = as_dict(project.get("tool")).get(TABLE, {})
    if not isinstance(table, dict):
        raise FileError(file, f"[tool.{TABLE}] must be a table")
    return table


@lru_cache(maxsize=16)
def _parse(file: Path, source: bytes) -> Settings:
    try:
        text = source.decode("utf-8-sig")
        project = tomllib.loads(text)
    except ValueError as error:
        raise FileError(file, f"not valid TOML in UTF-8: {error}") from None
    table, settings = _table_in(project, file), Settings(source=(file, text))
    with settings.locating_errors():
        return settings.with_options(table, [name for name in _OPTIONS if name not in ("expect", "accept")])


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
