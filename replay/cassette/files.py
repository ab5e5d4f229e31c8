"""Finding, reading and writing the files that users name, and those that unfinished recordings leave beside them."""

from __future__ import annotations

import glob
import gzip
import os
import pickle
import re
import shutil
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import orjson

from ..errors import FileError, did_you_mean
from ..protocol.values import as_dict, to_json
from .documents import GZIP_START, JSON_LINES_SUFFIXES, LFS_POINTER, Document, as_utf8, why_no_content
from .format import STALE_KEY, cassette_data, cassette_text
from .model import SCRIPTED, Cassette
from .readers import KINDS, recognise
from .readers import Recording as Recording
from .schema import BUNDLED
from .yaml_writer import to_json_text

UNADOPTED = ".unadopted-"
_DATA_SUFFIXES = {".yaml", ".yml", ".json", ".har"}
# How the formats that we read begin. A file that has one of these and cannot be parsed is damaged, not unrelated.
_SIGNATURE = re.compile(
    rb'^(?:interactions|http_interactions|requests):\s|^origin: (?:recorded|scripted)|"message_start"'
    rb'|"(?:http_)?interactions"\s*:\s*\[|"log"\s*:\s*\{\s*"(?:_|version|creator|entries)'
    rb'|"origin"\s*:\s*"(?:recorded|scripted)"|"(?:parentUuid|leafUuid|resourceSpans|resourceLogs)"\s*:'
    rb'|"context": \{\s+"trace_id"',
    re.MULTILINE,
)
# A transcript may begin with long rows that are no part of its conversation.
_ROW_OF_TRANSCRIPT = re.compile(rb'"type": ?"(?:queue-operation|file-history-snapshot)"|"session(?:Id|_id)": ?"')
_BEGINNING = re.compile(rb"interactions:|" + STALE_KEY.encode() + rb":|---\r?\nhttp_interaction")
# A request has all of these, in JSON or YAML.
_REQUEST_SIGNATURE = [
    re.compile(key)
    for key in (rb'messages"? *:', rb'max_tokens"? *:', rb"""model"? *: *["']?[\w./-]{0,40}claude|anthropic_version""")
]
_OUR_RESULTS = re.compile(
    rb'\s*(?:<!doctype html>.*? messages-replay</title>|\{\s*"checked":\s*\{\s*"files":[^}]*\},\s*"skipped")', re.DOTALL
)
_RECORDINGS_FOLDER = re.compile("cassette|recordings|vcr", re.IGNORECASE)
_DESCRIPTOR = re.compile(r"/dev/std(?:out|err)|/(?:dev|proc/\w+)/fd/\d+")
FOR_EDITORS = "# yaml-language-server:"
_SCHEMA = "schemas/cassette.schema.json"
_HEAD_BYTES = 4096
_MOST_NEIGHBOURS = 100
_MOST_CACHED_BYTES = 4 * 1024**2


def bundled_cassettes() -> dict[str, Path]:
    return {file.stem: file for file in sorted((BUNDLED / "cassettes").glob("*.yaml"))}


def _beginning(cassette: Path) -> str:
    return f"{cassette.stem[:200]}{UNADOPTED}"


def unadopted_name(cassette: Path, tag: str, suffix: str = ".yaml") -> Path:
    return cassette.with_name(f"{_beginning(cassette)}{tag}{suffix}")


def unadopted_beside(cassette: Path) -> list[Path]:
    names = glob.glob(f"{glob.escape(_beginning(cassette))}*", root_dir=cassette.parent)  # noqa: PTH207 - never raises
    return [cassette.parent / name for name in sorted(names)]


def unadopted_hint(cassette: Path) -> str:
    """A suffix for the error about a missing cassette, so that nobody pays again for what is there."""
    names = ", ".join(file.name for file in unadopted_beside(cassette)[:3])
    return f"; an earlier attempt left its traffic beside it, in {names}" if names else ""


def _folders_beside(path: Path) -> list[str]:
    return [str(path.parent / name) for name in next(os.walk(path.parent), ("", [], []))[1]]


def resolve(name: str | os.PathLike[str]) -> Path:
    """The file that a name stands for. A file of the user's comes before a bundled cassette of the same name."""
    path = Path(name)
    if os.path.exists(path):  # noqa: PTH110 - `Path.exists` raises for a name that is too long
        return path
    if str(name) in (bundled := bundled_cassettes()):
        return bundled[str(name)]
    nearby = [Path("cassettes", f"{name}{suffix}") for suffix in ("", ".yaml")]
    hint = next((f"; did you mean `{file}`?" for file in nearby if os.path.isfile(file)), "")  # noqa: PTH113
    hint = hint or did_you_mean(str(name), [*bundled, *_folders_beside(path)], 0.75)
    hint = hint or f"; to record it, run `messages-replay record {name} -- COMMAND`"
    raise FileError(name, f"no such file or bundled cassette{hint}{unadopted_hint(path)}")


def read_recording(name: str | os.PathLike[str]) -> Recording:
    """The recording in a file that the user named, which therefore has to be readable."""
    return recording_in(Document.open(resolve(name)))


def recording_in(document: Document) -> Recording:
    problem = "it is not a cassette (`version`, `origin`, `turns`), a recording or a trace"
    unknown_kind = document.error(f"{problem}. {KINDS}")
    try:
        data = document.parse()
    except FileError as error:
        # To call a file invalid YAML helps only if it was meant to be that.
        is_meant = document.is_json or _is_data(document.file) or _SIGNATURE.search(document.source[:_HEAD_BYTES])
        raise (error if is_meant or not error.problem.startswith("not valid") else unknown_kind) from None
    if (recording := recognise(document, data, named=True)) is None:
        raise unknown_kind
    return recording


def _is_data(file: Path) -> bool:
    return not _DATA_SUFFIXES.isdisjoint(suffix.lower() for suffix in file.suffixes)


def _head(file: Path) -> bytes:
    with file.open("rb") as opened:
        is_gzip = opened.peek(2).startswith(GZIP_START)
        return as_utf8((gzip.GzipFile(fileobj=opened) if is_gzip else opened).read(_HEAD_BYTES), "ignore")


def _is_for_recordings(folder: Path) -> bool:
    """Whether a folder is one of recordings, where an empty file is a loss. An empty `values.yaml` elsewhere is not."""
    if _RECORDINGS_FOLDER.search(f"{folder} {folder.absolute().name}"):
        return True
    heads = []
    for file in islice(folder.glob("[!.]*"), _MOST_NEIGHBOURS):
        with suppress(OSError, EOFError, zlib.error):
            heads += [_head(file)] if file.is_file() else []
    heads = [head for head in heads if not why_no_content(head)]
    return not heads or any(_SIGNATURE.search(head) or _has_request(head) for head in heads)


def _has_request(source: bytes) -> bool:
    return all(key.search(source) for key in _REQUEST_SIGNATURE)


def read_if_recording(file: Path) -> Recording | None:
    """The recording in a file that was found in a folder, or `None` if the file is unrelated."""
    suffixes = {suffix.lower() for suffix in file.suffixes}
    is_data = _is_data(file)
    try:
        head = _head(file)
    except (OSError, EOFError, zlib.error) as error:
        if not is_data:
            return None
        raise FileError(file, getattr(error, "strerror", None) or f"damaged gzip: {error}") from None
    is_lines = not suffixes.isdisjoint(JSON_LINES_SUFFIXES)
    if (len(head) < _HEAD_BYTES or not any(head)) and (problem := why_no_content(head)):
        is_bare_pointer = not suffixes and head.startswith(LFS_POINTER) and not file.name.startswith(".")
        if (is_data or is_lines or is_bare_pointer) and _is_for_recordings(file.parent):
            raise FileError(file, problem)
        return None
    has_signature = bool(_SIGNATURE.search(head) or (is_lines and _ROW_OF_TRANSCRIPT.search(head)))
    # vcrpy names a cassette as its user says, so an ending proves nothing.
    begins_as_one = _BEGINNING.match(head) is not None
    is_data = is_data or (is_lines and (b"parentUuid" in head or any(key.search(head) for key in _REQUEST_SIGNATURE)))
    if not (is_data or begins_as_one or (has_signature and (is_lines or file.suffix in ("", ".txt", ".gz")))):
        return None
    document = None
    try:
        document = Document.open(file)
        data = document.parse()
    except FileError:
        is_ours = document is not None and (document.conflict_line or _has_request(document.source))
        if begins_as_one or is_ours or (is_data and (has_signature or b"\nturns:" in head)):
            raise
        return None
    return recognise(document, data, named=False)


@lru_cache(maxsize=16)
def _pickled_cassette(file: Path, source: bytes) -> list[bytes]:
    """The place for a file's pickled cassette, which is empty until the first test that uses the file fills it."""
    return []


def load_cassette(name: str | os.PathLike[str]) -> Cassette:
    """A file's cassette. Tests that share a file have it parsed once, and each gets a copy, which it may add to."""
    document = Document.open(resolve(name))
    pickled = _pickled_cassette(document.file, document.source) if len(document.source) <= _MOST_CACHED_BYTES else None
    cassette: Cassette = pickle.loads(pickled[0]) if pickled else recording_in(document).as_cassette()
    if pickled == []:
        pickled.append(pickle.dumps(cassette))
    return cassette


def _is_stream(file: Path) -> bool:
    """Whether `file` is `/dev/stdout` or the like, which is added to even where the shell points it at a file."""
    return _DESCRIPTOR.fullmatch(str(file)) is not None or (os.path.exists(file) and not file.is_file())  # noqa: PTH110


def write_atomically(file: Path, text: str) -> None:
    """At no moment is `file` anything but its old content or all of the new."""
    target = file.resolve()
    temporary = target.with_name(f".{os.getpid()}-{os.urandom(4).hex()}.tmp")
    try:
        if _is_stream(file):
            with file.open("ab") as opened:
                opened.write(text.encode())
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


def traffic_of(cassette: Cassette) -> Counter[str]:
    """What a cassette holds, in a form that does not depend on the kind of its file."""
    parts: list[Any] = [[other.method, other.path, other.request, other.response] for other in cassette.others]
    turns = [turn for turn in cassette.turns if not turn.other]
    for turn, interaction in zip(turns, cassette.interactions(fill_in=True), strict=True):
        request = {key: value for key, value in as_dict(interaction.body).items() if key != "stream"}
        answer = turn.answer and [turn.answer.status, turn.content or turn.answer.body]
        parts += filter(
            None, [[request, answer], *map(vars, turn.faults), turn.when and turn.when.as_data(), turn.code]
        )
    return Counter(to_json(part, option=orjson.OPT_SORT_KEYS).decode() for part in parts)


def require_replaceable(file: Path, is_held: Callable[[Recording], bool] = lambda _: False, *, force: str = "") -> None:
    """The one rule for outputs: each may replace a page or findings of ours, or a recording that it holds whole.

    `force` names the flag that lifts the rule, where there is one.
    """
    if _is_stream(file) or not os.path.isfile(file) or not file.stat().st_size:  # noqa: PTH113
        return
    problem = "it is not a recording, nor a report or findings of messages-replay"
    with suppress(FileError, OSError, EOFError, zlib.error):
        if _OUR_RESULTS.match(_head(file)):
            return
        old = read_if_recording(file)
        if old is not None and (old.cassette or old.records or any(each.answer for each in old.found)):
            problem = "it holds traffic that the output would not"
            if not (old.for_other_services or old.run) and is_held(old):
                return
    remedy = f"choose another name, or add {force}" if force else "choose another name, or delete it"
    raise FileError(file, f"{problem}, so it is not replaced; {remedy}")


def _schema_line(file: Path) -> str:
    """A comment that points editors at the format's schema, where the project has a copy in a folder above."""
    folders = enumerate(file.absolute().parents)
    steps = next((steps for steps, folder in folders if os.path.isfile(folder / _SCHEMA)), None)  # noqa: PTH113
    return "" if steps is None else f"{FOR_EDITORS} $schema={'../' * steps}{_SCHEMA}\n"


def checked_text(cassette: Cassette, file: Path) -> str:
    """The text for `file`, as YAML or as JSON, which has been read back."""
    text, written = cassette_text(cassette), cassette_data(cassette)
    text = to_json_text(written) if Document(file, b"").is_json else _schema_line(file) + text
    if Document(file, text.encode()).parse() != written:
        raise FileError(file, "the new cassette does not read back as it was written")
    return text


def save_cassette(cassette: Cassette, file: Path) -> None:
    """Writes a script to `file`, where it may also take the place of an earlier script."""

    def is_held(old: Recording) -> bool:
        return old.as_cassette().origin == SCRIPTED or traffic_of(old.as_cassette()) <= traffic_of(cassette)

    require_replaceable(file, is_held)
    write_atomically(file, checked_text(cassette, file))
