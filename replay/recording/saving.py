"""How a recording takes the place of a cassette, or is kept beside it. Nothing here scrubs."""

from __future__ import annotations

import hashlib
import os
import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..cassette.documents import Document
from ..cassette.editing import edited_text
from ..cassette.files import (
    Recording,
    bundled_cassettes,
    checked_text,
    read_recording,
    recording_in,
    unadopted_name,
    write_atomically,
)
from ..cassette.format import cassette_data
from ..cassette.model import RECORDED, Cassette, Turn
from ..cassette.schema import problem_with
from ..cassette.yaml_writer import to_json_text
from ..errors import FileError, ReplayError
from ..protocol.values import Json
from ..words import counted
from .journal import is_journal
from .revision import Revision, conversations, part_of, revised
from .vcrpy_files import revised_data

_OUR_HEADER = re.compile(rb'^origin: (?:recorded|scripted)|"origin"\s*:\s*"(?:recorded|scripted)"', re.MULTILINE)
_HEAD_BYTES = 4096
# Only pytest records into files of vcrpy, and only `record` has `--force`.
_REMEDIES = {True: "choose another name", False: "choose another name, or add --force"}


def begins_as_cassette(file: Path) -> bool:
    try:
        with file.open("rb") as opened:
            return _OUR_HEADER.search(opened.read(_HEAD_BYTES)) is not None
    except OSError:
        return False


def replaceable(file: Path, *, or_vcrpy: bool = False, force: bool = False) -> Recording | None:
    """What a recording would replace; `None` if nothing of the file is to be kept. Raises if it must stay."""
    if os.path.realpath(file) in map(os.path.realpath, bundled_cassettes().values()):
        raise FileError(file, "it is a bundled cassette, which is never recorded over")
    if not os.path.exists(file):  # noqa: PTH110 - `Path.exists` raises for a name that is too long
        return None
    if not file.is_file():
        raise FileError(file, "it is not a file")
    try:
        recording = read_recording(file)
    except FileError:
        # A merge conflict is a good reason to record again.
        if force or begins_as_cassette(file) or not file.stat().st_size:
            return None
        raise FileError(file, f"it is not a cassette, and is not recorded over; {_REMEDIES[or_vcrpy]}") from None
    if recording.cassette is not None or (or_vcrpy and recording.is_vcrpy and recording.as_cassette()):
        return recording
    if force:
        return None
    raise FileError(file, f"it is another tool's file, and is not recorded over; convert it, or {_REMEDIES[or_vcrpy]}")


def require_writable(file: Path) -> None:
    """Raises if `file` cannot be written, so that this shows before the first request is paid for."""
    try:
        folder = next(parent for parent in file.resolve().parents if parent.exists())
        # From Python 3.14 on, `exists` hides every error, such as a name that is too long.
        with suppress(FileNotFoundError, NotADirectoryError):
            file.stat()
    except (OSError, RuntimeError) as error:
        raise FileError(file, f"cannot be written: {getattr(error, 'strerror', error)}") from None
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise FileError(file, f"cannot be written: {folder} is not a folder that may be written to")


def _turn_as_written(turn: Turn, written: Json, old: Json, new: Json) -> Json:
    """`new`, in the words that the file has for each part that is as it was. People omit ids and repeat fields."""
    sides = {key: written if old.get(key) == new.get(key) else new for key in new | written}
    data = {key: side[key] for key, side in sides.items() if key in side}
    if "continues" in data and turn.parent:
        data["continues"] = turn.parent.number
    if "request" in new and not turn.other:
        repeated = {key: value for key, value in (turn.fields or {}).items() if key in written.get("request", ())}
        data["request"] = repeated | new["request"]
    return data


def _revised_cassette_data(old: Recording, revision: Revision) -> Json:
    before, after = cassette_data(old.as_cassette()), cassette_data(revision.cassette)
    for turn, number in revision.origins.items():
        written, index = old.data["turns"][number - 1], turn.number - 1
        after["turns"][index] = _turn_as_written(turn, written, before["turns"][number - 1], after["turns"][index])
    if problem := problem_with(after):
        raise ReplayError(f"`{revision.cassette.name}` cannot be saved as a cassette: {problem[0]}")
    unchanged = {key: value for key, value in old.data.items() if key != "turns" and before.get(key) == after.get(key)}
    return after | unchanged


def is_worth_editing(old: Recording) -> bool:
    """Whether a new recording has anything to keep of the file. A script, a journal or an archive is just replaced."""
    is_plain = old.document.file.suffix.lower() != ".gz" and not is_journal(old.document.source)
    return is_plain and (old.cassette is None or old.cassette.origin == RECORDED)


def write_revision(old: Recording, revision: Revision, patterns: Sequence[str] = ()) -> None:
    """Edits the file of `old`, which stays of its kind: vcrpy may still play its other traffic."""
    document, file = old.document, old.document.file
    if file.suffix.lower() == ".gz" or not (old.cassette or old.is_vcrpy):
        raise FileError(file, "only a cassette or a plain file of vcrpy can be edited; `convert` it first")
    if old.cassette is None:
        text = edited_text(document, old.data, revised_data(old, revision, patterns))
    else:
        text = edited_text(document, old.data, _revised_cassette_data(old, revision), flow_from_depth=4)
    written = recording_in(Document(file, text.encode()))
    if written.cassette and cassette_data(written.cassette) != cassette_data(revision.cassette):
        raise FileError(file, "the new cassette does not read back as it was written")
    now = file.read_bytes()
    text = "\ufeff" * now.startswith(BOM_UTF8) + text
    if text.encode() != now:
        write_atomically(file, text)


def drop_replaced(file: Path, original: Path, recorded: set[str], played: set[str] | None) -> str:
    """Removes from a shared cassette the conversations that were neither `recorded` nor `played`, and says so.

    `played` is `None` unless all its tests have run. `original` is a copy of the file from before they recorded, whose
    ids and layout come back where a new conversation only rewords an old one.
    """
    old, now = recording_in(Document(file, original.read_bytes())), read_recording(file).as_cassette()
    before = old.as_cassette()
    left = conversations(before.turns).keys() - recorded
    if played is None:
        return f"keeps {counted(len(left), 'old conversation')}, which other tests may play" if left else ""
    if left <= played:
        return ""
    new = part_of(now, conversations(now.turns).keys() - left)
    write_revision(old, revised(before, new, played & left))
    return f"no longer holds {counted(len(left - played), 'old conversation')} that no test plays"


def keep_aside(cassette: Cassette, file: Path) -> Path:
    """Saves a cassette beside `file`, under a name from its content, so that no attempt overwrites another."""
    try:
        text, suffix = checked_text(cassette, file.with_suffix(".yaml")), ".yaml"
    except ReplayError:
        # What is no valid cassette was paid for all the same.
        text, suffix = to_json_text(cassette_data(cassette)), ".json"
    aside = unadopted_name(file, hashlib.sha256(text.encode()).hexdigest()[:8], suffix)
    write_atomically(aside, text)
    return aside
