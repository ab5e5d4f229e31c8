"""Which of a suite's vcrpy files can become cassettes with nothing lost, and how strict the suite is today."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from ..cassette.files import Recording
from ..cassette.leaks import known_secrets, leaks_in
from ..cassette.model import Cassette
from ..cassette.scrubbing import scrubbed
from ..checking.files import judge_recording
from ..errors import FileError
from ..settings import Settings
from ..words import counted
from .saving import checked_text
from .vcrpy_refresh import is_vcrpy_file

# As an argument, a key or an attribute. Custom matchers have names such as `json_body`.
_MATCHES_BODIES = re.compile(r"match_on\W+[^\])\n]*body")
_MOST_PLACES = 3


@dataclass
class Migration:
    """What becomes of one file. It has either a `text` to be replaced with, or an `obstacle`."""

    file: Path
    text: str | None = None
    obstacle: str | None = None
    turns: int = 0
    has_secrets: bool = False
    # The rules that its requests break, as they were recorded.
    failing_rules: frozenset[str] = frozenset()


def _other_traffic(recording: Recording) -> str:
    kept = {item.place for item in recording.found} | {item.place for item in recording.others}
    places = Counter(_place(record.url) for record in recording.records if tuple(record.request.place) not in kept)
    named = ", ".join(place for place, _ in places.most_common(_MOST_PLACES))
    return f"{counted(recording.for_other_services, 'request')} to {named}{', …' * (len(places) > _MOST_PLACES)}"


def _place(url: str) -> str:
    """With no user, query or deep path, which may hold a secret."""
    with suppress(ValueError):
        parts = urlsplit(url)
        return f"{parts.hostname}{'/'.join(parts.path.split('/')[:3]) if parts.hostname == 'api.anthropic.com' else ''}"
    return "a URL that cannot be read"


def _whole_cassette(recording: Recording) -> Cassette:
    """Raises where the cassette would hold less than the file."""
    file = recording.document.file
    if not is_vcrpy_file(recording, file):
        raise FileError(file, "it is not a plain file of vcrpy; `convert` writes a cassette beside it")
    if recording.for_other_services:
        raise FileError(
            file, f"it also holds {_other_traffic(recording)}; keep `@pytest.mark.vcr` on its test, beside our marker"
        )
    cassette = recording.as_cassette()
    if lost := len(recording.found) + len(recording.others) - len(cassette.turns):
        raise FileError(file, f"a cassette cannot hold {counted(lost, 'request')} of it, whose body or answer is lost")
    return cassette


def _failing_rules(recording: Recording, settings: Settings) -> frozenset[str]:
    """A request is refused for one rule, and the next shows only once that is lowered."""
    rules: frozenset[str] = frozenset()
    while True:
        lowered = settings.with_options({"levels": dict.fromkeys(rules, "advice")})
        failures = judge_recording(recording, str(recording.document.file), lowered).failures
        if not (more := {finding.rule for finding in failures} - rules):
            return rules
        rules |= more


def migration_of(recording: Recording, settings: Settings) -> Migration:
    file = recording.document.file
    migration = Migration(file, failing_rules=_failing_rules(recording, settings))
    leaks = list(leaks_in(recording, settings.scrub))
    try:
        cassette = scrubbed(_whole_cassette(recording), settings.scrub, known_secrets(recording, leaks))
        migration.text = checked_text(cassette, file)
        migration.turns, migration.has_secrets = len(cassette.turns), bool(leaks)
    except FileError as error:
        migration.obstacle = error.problem
    return migration


def _sources_for(files: Iterable[Path]) -> Iterator[Path]:
    """The Python files in the folders above the recordings, up to the project's root."""
    seen: set[Path] = set()
    for file in files:
        for folder in file.absolute().parents:
            if folder in seen:
                break
            seen.add(folder)
            yield from sorted(folder.glob("*.py"))
            if (folder / "pyproject.toml").exists() or (folder / ".git").exists():
                break


def source_that_matches_bodies(files: Iterable[Path]) -> Path | None:
    """Where the tests of these recordings tell vcrpy to compare request bodies, if they do."""
    for source in _sources_for(files):
        with suppress(OSError, SyntaxError, ValueError):
            text = source.read_bytes()
            # Parsing drops comments, and puts each statement on one line.
            if b"match_on" in text and _MATCHES_BODIES.search(ast.unparse(ast.parse(text))):
                return source
    return None
