from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

from ..cassette.files import read_if_recording, read_recording, write_atomically
from ..checking.files import files_under
from ..errors import FileError
from ..recording.migration import Migration, Suite, SuiteTest, plan
from ..rules.replaying import turns_unplayed
from ..secrets.scanner import Scanner
from ..settings import TABLE, Settings, find_settings
from ..words import counted, printable
from .options import force_option, is_forced
from .output import print_error

_FAILED = "with an error"
_NOT_KEPT = (
    "A cassette keeps bodies, comments and the headers that change what the API or the SDK does. "
    "It does not keep hosts, query strings or other headers."
)


def _plans(paths: Sequence[str], settings: Settings, others: Counter[str]) -> tuple[list[Migration], set[SuiteTest]]:
    """A migration for each file with the API's traffic, and the tests that go on needing vcrpy."""
    suite, migrations, on_vcrpy = Suite(), [], []
    for name, named in files_under(paths).items():
        try:
            recording = read_recording(name) if named else read_if_recording(Path(name))
        except FileError as error:
            print_error(error)
            others[_FAILED] += 1
            continue
        if recording is not None and recording.cassette is not None:
            others["in our format already"] += 1
        elif recording is not None:
            migration = suite.migration_for(recording.document.file)
            if has_traffic := recording.found or recording.others:
                plan(migration, recording, settings, paths, force=is_forced())
                migrations.append(migration)
            else:
                others["with no Messages traffic"] += 1
            on_vcrpy += [migration.test] if migration.needs_vcrpy or not has_traffic else []
    tests = set(filter(None, on_vcrpy))
    for migration in migrations:
        # vcrpy opens the file of every case of a test that has its marker, and cannot read a cassette.
        if migration.conversion and migration.test and migration.test in tests:
            why = "reads the `vcr` fixture" if migration.test.reads_vcr_fixture else "also calls another service"
            migration.conversion, migration.obstacle = None, f"its test {why}, and so keeps `@pytest.mark.vcr`"
    return migrations, tests


def _file_lines(migration: Migration, *, written: bool) -> Iterator[str]:
    rules = f"; breaks {', '.join(sorted(migration.broken_rules))}" if migration.broken_rules else ""
    if (conversion := migration.conversion) is None:
        yield f"stays     {migration.file}: {migration.obstacle}{rules}"
        return
    verb, secrets = ("moved", "; secrets scrubbed") if written else ("can move", "; holds secrets")
    yield f"{verb:8}  {migration.file}: {counted(conversion.turns, 'turn')}{secrets * bool(conversion.removed)}{rules}"
    losses = [*conversion.removed, *(f"left out {it}" for it in conversion.left_out)]
    yield from (f"{'':12}{'' if written else '--write would have '}{line}" for line in losses)


def _settings_lines(migrations: Sequence[Migration], all_are_strict: bool) -> Iterator[str]:
    yield from ("1. Put these settings in pyproject.toml:", "", f"[tool.{TABLE}]")
    if all_are_strict:
        yield 'match = "exact"  # vcrpy compares the bodies of all these tests'
    yield f'levels.{turns_unplayed.name} = "advice"  # vcrpy lets a test leave responses unplayed'
    broken = Counter(rule for migration in migrations for rule in migration.broken_rules)
    for rule, files in sorted(broken.items()):
        yield f'levels.{rule} = "advice"  # broken in {counted(files, "file")}, named above'


def _marker_lines(migrations: Sequence[Migration], on_vcrpy: set[SuiteTest], all_are_strict: bool) -> Iterator[str]:
    edits: dict[str, dict[Path, set[str]]] = defaultdict(lambda: defaultdict(set))
    for migration in migrations:
        if (test := migration.test) is not None:
            options = '(match="exact")' if migration.is_strict and not all_are_strict else ""
            where = "beside" if test in on_vcrpy else "in place of"
            edits[f"`@pytest.mark.messages_cassette{options}` {where} `@pytest.mark.vcr`"][test.module].add(test.name)
    yield "2. Edit these tests:"
    for edit, modules in edits.items():
        yield f"   Put {edit} on"
        yield from (f"     {os.path.relpath(module)}: {', '.join(sorted(names))}" for module, names in modules.items())
    if unnamed := [migration for migration in migrations if migration.test is None]:
        yield "   No test is named after these files. Mark the test that plays each one as shown:"
    for migration in unnamed:
        beside = " beside vcrpy" if migration.needs_vcrpy else " in place of vcrpy"
        yield f"     `@pytest.mark.messages_cassette({Path(os.path.relpath(migration.file)).as_posix()!r})`{beside}"


def _advice(migrations: Sequence[Migration], on_vcrpy: set[SuiteTest]) -> Iterator[str]:
    all_are_strict = all(migration.is_strict for migration in migrations)
    yield from ("", *_settings_lines(migrations, all_are_strict), "")
    yield from _marker_lines(migrations, on_vcrpy, all_are_strict)
    yield ""
    yield "3. Run pytest. If it shows requests that have changed since they were recorded, and the changes were meant,"
    yield "   run `pytest --messages-accept=all` once."
    yield ""


def _summary(migrations: Sequence[Migration], others: Counter[str], *, written: bool) -> Iterator[str]:
    moving = sum(migration.conversion is not None for migration in migrations)
    facts = [f"{counted(moving, 'file')} {'moved' if written else 'can move'}", f"{len(migrations) - moving} cannot"]
    yield ", ".join([*facts, *(f"{count} {what}" for what, count in sorted(others.items()))])
    if moving and written:
        yield "vcrpy cannot read the files that moved, so its marker must be gone from their tests."
    elif moving:
        yield "Nothing was changed. Our marker plays the files as they are, and --write converts them."


@click.command("migrate")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--write", is_flag=True, help="Replace each file that can move with a cassette, under the same name.")
@force_option
def command(paths: tuple[str, ...], write: bool) -> None:
    """Say how to move a suite from vcrpy: which settings it needs, which tests to edit, and which files can move.

    PATH is a file or a folder. A file moves only if the cassette holds all of its traffic. --write scrubs secrets.
    """
    settings = find_settings()
    mask = Scanner(settings.scrub).mask

    def say(lines: Iterable[str]) -> None:
        for line in lines:
            click.echo(printable(mask(line)))

    others: Counter[str] = Counter()
    migrations, on_vcrpy = _plans(paths, settings, others)
    say([_NOT_KEPT] if any(migration.conversion for migration in migrations) else [])
    for migration in migrations:
        say(_file_lines(migration, written=write))
        try:
            if write and migration.conversion is not None:
                write_atomically(migration.file, migration.conversion.text)
        except FileError as error:
            print_error(error)
            migration.conversion = None
            others[_FAILED] += 1
    say([*(_advice(migrations, on_vcrpy) if migrations else ()), *_summary(migrations, others, written=write)])
    if others[_FAILED]:
        raise click.exceptions.Exit(2)
