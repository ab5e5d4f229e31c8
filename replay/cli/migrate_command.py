from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from ..cassette.files import read_if_recording, read_recording, write_atomically
from ..checking.files import files_under
from ..errors import FileError
from ..recording.migration import Migration, migration_of, source_that_matches_bodies
from ..rules.replaying import turns_unplayed
from ..secrets.scanner import Scanner
from ..settings import TABLE, find_settings
from ..words import counted, printable
from .output import print_error

_FAILED = "with an error"


def _line(migration: Migration, *, written: bool) -> str:
    if migration.obstacle is not None:
        return f"stays     {migration.file}: {migration.obstacle}"
    facts = [counted(migration.turns, "turn"), *(["secrets scrubbed"] if migration.has_secrets else [])]
    facts += [f"breaks {', '.join(sorted(migration.failing_rules))}"] if migration.failing_rules else []
    return f"{'moved   ' if written else 'can move'}  {migration.file}: {'; '.join(facts)}"


def _settings_lines(migrations: Sequence[Migration]) -> Iterator[str]:
    yield "These settings in pyproject.toml keep the tests as strict as they are on vcrpy:"
    yield ""
    yield f"[tool.{TABLE}]"
    if source := source_that_matches_bodies(migration.file for migration in migrations):
        yield f'match = "exact"  # {os.path.relpath(source)} has vcrpy compare bodies'
    else:
        yield 'match = "loose"  # no `match_on` with the body was found; "structure" catches more'
    yield f'levels.{turns_unplayed.name} = "advice"  # vcrpy lets a test leave responses unplayed'
    broken = Counter(rule for migration in migrations for rule in migration.failing_rules)
    for rule, files in sorted(broken.items()):
        yield f'levels.{rule} = "advice"  # broken in {counted(files, "file")}; `messages-replay check` shows where'


def _summary(migrations: Sequence[Migration], others: Counter[str], *, written: bool) -> Iterator[str]:
    moving = sum(migration.obstacle is None for migration in migrations)
    facts = [f"{counted(moving, 'file')} {'moved' if written else 'can move'}", f"{len(migrations) - moving} cannot"]
    yield ", ".join([*facts, *(f"{count} {what}" for what, count in sorted(others.items()))])
    if moving and written:
        yield "vcrpy cannot read them now: give their tests `@pytest.mark.messages_cassette` in place of its marker."
    elif moving:
        yield "Nothing was changed. `@pytest.mark.messages_cassette` plays them as they are, and --write converts them."


@click.command("migrate")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--write", is_flag=True, help="Replace each file that can move with a cassette, under the same name.")
def command(paths: tuple[str, ...], write: bool) -> None:
    """Say which of a suite's vcrpy files can become cassettes, and which settings keep its strictness.

    PATH is a file or a folder. A file moves only if the cassette holds all of its traffic. Secrets are scrubbed.
    """
    settings = find_settings()
    mask = Scanner(settings.scrub).mask
    migrations: list[Migration] = []
    others: Counter[str] = Counter()
    for name, named in files_under(paths).items():
        try:
            recording = read_recording(name) if named else read_if_recording(Path(name))
            if recording is not None and recording.cassette is not None:
                others["in our format already"] += 1
            elif recording is not None and not (recording.found or recording.others):
                others["with no Messages traffic"] += 1
            elif recording is not None:
                migration = migration_of(recording, settings)
                if write and migration.text is not None:
                    write_atomically(migration.file, migration.text)
                click.echo(printable(mask(_line(migration, written=write))))
                migration.text = None
                migrations.append(migration)
        except FileError as error:
            print_error(FileError(error.file, mask(error.problem), error.line))
            others[_FAILED] += 1
    advice = ["", *_settings_lines(migrations), ""] if migrations else []
    for line in [*advice, *_summary(migrations, others, written=write)]:
        click.echo(printable(line))
    if others[_FAILED]:
        raise click.exceptions.Exit(2)
