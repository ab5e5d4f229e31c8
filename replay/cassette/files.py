"""Finding, reading and writing the files that users name."""

from __future__ import annotations

import gzip
import os
import re
import shutil
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import orjson

from ..errors import FileError, did_you_mean
from ..protocol.traffic import ABSENT, Interaction, parse_body
from ..protocol.values import as_dict, as_list, as_text, to_json
from .build import cassette_from_interactions
from .bundled import bundled_cassettes
from .compression import GZIP_START
from .documents import Document
from .foreign import ORIGIN_HEADER, HttpRecord, bare_responses, http_records, interaction_of
from .format import cassette_data, cassette_text, read_cassette
from .model import RECORDED, SCRIPTED, Cassette

_DATA_SUFFIXES = {".yaml", ".yml", ".json", ".har"}
# How the formats that we read begin. A file that has one of these and cannot be parsed is damaged, not unrelated.
_SIGNATURE = re.compile(
    rb'^(?:\xef\xbb\xbf)?(?:interactions|http_interactions|requests):\s|^origin: (?:recorded|scripted)|"message_start"'
    rb'|"(?:http_)?interactions"\s*:\s*\[|"log"\s*:\s*\{\s*"(?:_|version|creator|entries)'
    rb'|"origin"\s*:\s*"(?:recorded|scripted)"',
    re.MULTILINE,
)
_HEAD_BYTES = 4096


@dataclass
class Recording:
    """Whatever a file holds of Messages traffic: one of our cassettes, another tool's, or a bare request."""

    document: Document
    data: Any = None
    cassette: Cassette | None = None
    # All the entries of another tool's recording, whatever service they went to.
    records: list[HttpRecord] = field(default_factory=list)
    found: list[Interaction] = field(default_factory=list)

    def interactions(self, *, fill_in: bool = False) -> Iterable[Interaction]:
        if self.cassette is not None:
            return self.cassette.interactions(fill_in=fill_in)
        if fill_in and any(interaction.body is ABSENT for interaction in self.found):
            return self.as_cassette().interactions(fill_in=True)
        return self.found

    @property
    def other_traffic(self) -> int:
        return max(0, len(self.records) - len(self.found))

    def as_cassette(self) -> Cassette:
        if self.cassette is not None:
            return self.cassette
        cassette = cassette_from_interactions(self.found, self.document.file.stem)
        if not cassette.turns:
            raise FileError(self.document.file, "it holds no response of the Messages API")
        if any(record.response.headers.get(ORIGIN_HEADER) == SCRIPTED for record in self.records):
            return read_cassette(cassette_data(replace(cassette, origin=SCRIPTED)), self.document)
        return cassette


def _is_cassette(data: Any, *, named: bool) -> bool:
    fields = as_dict(data)
    has_replies = any(as_dict(turn).keys() & {"response", "error", "faults"} for turn in as_list(fields.get("turns")))
    if fields.get("origin") in (RECORDED, SCRIPTED) or (has_replies and "version" in fields):
        return True
    return named and bool(fields.keys() & {"turns", "origin"})


def _is_request(data: Any, *, named: bool) -> bool:
    fields = as_dict(data)
    # A folder may hold other vendors' requests, which look much the same.
    in_folder = "messages" in fields and "claude" in as_text(fields.get("model"))
    return in_folder or (named and bool(fields.keys() & {"messages", "model", "max_tokens"}))


def _parse(document: Document) -> Any:
    answers = bare_responses(document)
    return document.parse() if answers is None else [Interaction(ABSENT, answer=answer) for answer in answers]


def _recognise(document: Document, data: Any, *, named: bool) -> Recording | None:
    if as_list(data) and isinstance(data[0], Interaction):
        return Recording(document, found=data)
    if (records := http_records(data, document)) is not None:
        found = [interaction for record in records if (interaction := interaction_of(record, document))]
        return Recording(document, data, records=records, found=found)
    if _is_cassette(data, named=named):
        return Recording(document, data, read_cassette(data, document))
    if not _is_request(data, named=named):
        return None
    try:
        return Recording(document, data, found=[Interaction(parse_body(to_json(data)))])
    except orjson.JSONEncodeError as error:
        raise document.error(f"it holds a value that a request cannot: {error}") from None


def resolve(name: str | os.PathLike[str]) -> Path:
    """A file comes before a bundled cassette of the same name."""
    path, bundled = Path(name), bundled_cassettes()
    if os.path.exists(path):  # noqa: PTH110 - `Path.exists` raises for a name that is too long
        return path
    if str(name) in bundled:
        return bundled[str(name)]
    hint = did_you_mean(str(name), bundled, 0.75) or f"; to record it, run `messages-replay record {name} -- COMMAND`"
    raise FileError(name, f"no such file or bundled cassette{hint}")


def read_recording(name: str | os.PathLike[str]) -> Recording:
    """For a file that the user named, which therefore has to be readable."""
    document = Document.open(resolve(name))
    recording = _recognise(document, _parse(document), named=True)
    if recording is None:
        raise FileError(name, "it is not a cassette (`version`, `origin`, `turns`), a recording or a request body")
    return recording


def _head(file: Path) -> bytes:
    with file.open("rb") as opened:
        is_gzip = opened.peek(2).startswith(GZIP_START)
        return (gzip.GzipFile(fileobj=opened) if is_gzip else opened).read(_HEAD_BYTES)


def read_if_recording(file: Path) -> Recording | None:
    """For a file that was found in a folder. `None` when it is unrelated."""
    is_data = bool({suffix.lower() for suffix in file.suffixes} & _DATA_SUFFIXES)
    try:
        head = _head(file)
    except (OSError, EOFError, zlib.error) as error:
        if not is_data:
            return None
        raise FileError(file, getattr(error, "strerror", None) or f"damaged gzip: {error}") from None
    has_signature = _SIGNATURE.search(head) is not None
    # vcrpy names a cassette as its user says, so an ending proves nothing.
    begins_as_one = head.startswith((b"interactions:", b"---\nhttp_interaction"))
    if not (is_data or begins_as_one or (has_signature and file.suffix in ("", ".txt", ".jsonl", ".gz"))):
        return None
    try:
        document = Document.open(file)
        data = _parse(document)
    except FileError:
        if begins_as_one or (is_data and (has_signature or b"\nturns:" in head)):
            raise
        return None
    return _recognise(document, data, named=False)


def load_cassette(name: str | os.PathLike[str]) -> Cassette:
    return read_recording(name).as_cassette()


def write_atomically(file: Path, text: str) -> None:
    """At no moment is `file` anything but its old content or all of the new."""
    target = file.resolve()
    temporary = target.with_name(f".{os.getpid()}-{os.urandom(4).hex()}.tmp")
    try:
        # `/dev/stdout` and the like are written to, never replaced.
        if file.exists() and not file.is_file():
            file.write_bytes(text.encode())
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as opened:
                opened.write(text.encode())
                opened.flush()
                os.fsync(opened.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(file, f"cannot be written: {error.strerror or error}") from None


def require_replaceable(file: Path) -> None:
    """A slip in a name must not cost an unrelated file."""
    if os.path.isfile(file) and file.stat().st_size and read_if_recording(file) is None:  # noqa: PTH113
        raise FileError(file, "it is not a recording, so it is not replaced; delete it, or choose another name")


def save_cassette(cassette: Cassette, file: Path) -> None:
    require_replaceable(file)
    write_atomically(file, cassette_text(cassette))
