"""How a recording takes the place of a cassette, or is kept beside it. Nothing here scrubs."""

from __future__ import annotations

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from ..cassette.bundled import bundled_cassettes
from ..cassette.files import checked_text, read_recording, write_atomically
from ..cassette.format import cassette_data
from ..cassette.model import Cassette
from ..cassette.unadopted import unadopted_name
from ..cassette.yaml_writer import to_json_text
from ..errors import FileError, ReplayError
from .vcrpy_refresh import refreshed_text

_OUR_HEADER = re.compile(rb'^origin: (?:recorded|scripted)|"origin"\s*:\s*"(?:recorded|scripted)"', re.MULTILINE)
_HEAD_BYTES = 4096


def begins_as_cassette(file: Path) -> bool:
    try:
        with file.open("rb") as opened:
            return _OUR_HEADER.search(opened.read(_HEAD_BYTES)) is not None
    except OSError:
        return False


def replaceable_cassette(file: Path, *, or_vcrpy: bool = False) -> Cassette | None:
    """What a recording would replace; `None` if that is nothing, or a damaged cassette. Raises if it must stay."""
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
        if begins_as_cassette(file) or not file.stat().st_size:
            return None
        raise FileError(file, "it is not a cassette, and is not recorded over; choose another name") from None
    if or_vcrpy and recording.is_vcrpy:
        return recording.as_cassette()
    if recording.cassette is None:
        raise FileError(file, "it is another tool's file, and is not recorded over; convert it, or choose another name")
    return recording.cassette


def require_writable(file: Path) -> None:
    """Asked before the first request is paid for."""
    try:
        folder = next(parent for parent in file.resolve().parents if parent.exists())
        # From Python 3.14 on, `exists` hides every error, such as a name that is too long.
        with suppress(FileNotFoundError, NotADirectoryError):
            file.stat()
    except (OSError, RuntimeError) as error:
        raise FileError(file, f"cannot be written: {getattr(error, 'strerror', error)}") from None
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise FileError(file, f"cannot be written: {folder} is not a folder that may be written to")


def adopt(cassette: Cassette, file: Path) -> None:
    """A vcrpy file stays one, as vcrpy may still play its other traffic."""
    text = checked_text(cassette, file)
    if file.exists() and file.stat().st_size and not begins_as_cassette(file):
        old = read_recording(file)
        text = refreshed_text(old, cassette) if old.is_vcrpy else text
    write_atomically(file, text)


def keep_aside(cassette: Cassette, file: Path) -> Path:
    """Named by its content, so that no attempt overwrites another."""
    try:
        text, suffix = checked_text(cassette, file.with_suffix(".yaml")), ".yaml"
    except ReplayError:
        # What is no valid cassette was paid for all the same.
        text, suffix = to_json_text(cassette_data(cassette)), ".json"
    aside = unadopted_name(file, hashlib.sha256(text.encode()).hexdigest()[:8], suffix)
    write_atomically(aside, text)
    return aside
