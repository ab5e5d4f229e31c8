"""The Batches and Files APIs"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from ..protocol.blocks import of_type
from ..protocol.exchange import DELETED, Exchange
from ..protocol.media import attachments
from ..protocol.traffic import Unreadable
from ..protocol.values import as_dict, as_text
from .finding import Level
from .registry import DOCS, Phase, Violation, rule

_BATCHES = f"{DOCS}/build-with-claude/batch-processing"
_MOST_ENTRIES = 100_000
_LONGEST_ID = 64
_ID = f"^[a-zA-Z0-9_-]{{1,{_LONGEST_ID}}}$"
_UNSUPPORTED = ("fallbacks", "store", "previous_thread_event_id", "cache_hint", "context_hint")
_FILES = f"{DOCS}/build-with-claude/files"
_FITTING = {
    "document": ("application/pdf", "text/plain"),
    "image": ("image/jpeg", "image/png", "image/gif", "image/webp"),
}
UNKNOWN_TYPE = "application/octet-stream"


@rule(
    "batch-invalid",
    Level.REJECTED,
    Phase.RAISED,
    help="give each entry `params` and a `custom_id` of its own, of at most 64 letters, digits, `_` and `-`",
    evidence="B: the batch page; wording C",
    link=f"{_BATCHES}#prepare-and-create-your-batch",
)
def batch_invalid(_: Exchange) -> tuple[()]:
    """A batch has no entries or too many, or a `custom_id` is missing, malformed or used twice.

    The API refuses the whole batch. A mistake inside an entry's `params` fails only that entry.
    """
    return ()


def _entry_problems(entry: object) -> Iterator[tuple[str, str]]:
    fields = as_dict(entry)
    yield from ((key, "Field required") for key in ("custom_id", "params") if key not in fields)
    if not isinstance(custom_id := fields.get("custom_id"), str):
        yield "custom_id", "Input should be a valid string"
    elif len(custom_id) > _LONGEST_ID:
        yield "custom_id", f"String should have at most {_LONGEST_ID} characters"
    elif not re.fullmatch(_ID, custom_id):
        yield "custom_id", f"String should match pattern '{_ID}'"
    if not isinstance(fields.get("params"), dict):
        yield "params", "Input should be a valid dictionary"


def _violation(path: str, problem: str) -> Violation:
    return Violation(f"{path}: {problem}", path)


def entry_violation(entries: list[Any]) -> Violation | None:
    """The first fault in an entry for which the API would refuse the whole batch."""
    seen = set()
    for index, entry in enumerate(entries):
        for key, problem in _entry_problems(entry):
            return _violation(f"requests.{index}.{key}", problem)
        if (custom_id := entry["custom_id"]) in seen:
            problem = f"requests: custom_id's must be unique within a batch. Duplicate custom_id found: {custom_id}"
            return Violation(problem, f"requests.{index}.custom_id")
        seen.add(custom_id)
    return None


def batch_violation(body: object) -> Violation | None:
    """The first reason for which the API would refuse a whole batch."""
    if isinstance(body, Unreadable):
        return Violation(f"The request body is not valid JSON: {body.detail}")
    if not isinstance(entries := as_dict(body).get("requests"), list):
        return _violation("requests", "Field required" if entries is None else "Input should be a valid list")
    if not 1 <= len(entries) <= _MOST_ENTRIES:
        limit = f"most {_MOST_ENTRIES} items" if entries else "least 1 item"
        return _violation("requests", f"List should have at {limit} after validation, not {len(entries)}")
    return entry_violation(entries)


@rule(
    "batch-param-unsupported",
    Level.REJECTED,
    Phase.PARAMS,
    help="leave the parameter out of a batch's entries",
    evidence="B: the pages on batches, threads and fallbacks; A: the SDK, for `bill_to`; wording C in part",
    link=f"{_BATCHES}#what-can-be-batched",
    unless_accepted=True,
)
def batch_param_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """An entry of a batch asks for a stream, fast mode, no tokens, a thread, `fallbacks`, or a bill to a user
    profile.
    """
    if not exchange.envelope.is_batch:
        return
    fields = exchange.params.data
    if exchange.params.stream:
        yield Violation('"stream=True" is not supported in the Message Batches API', "stream")
    if fields.get("max_tokens") == 0:
        yield Violation("max_tokens: must be greater than or equal to 1", "max_tokens")
    asked = {key: fields.get(key) for key in _UNSUPPORTED} | {
        "speed": fields.get("speed") == "fast",
        "thread": exchange.thread,
        "billing_policy.bill_to": as_dict(fields.get("billing_policy")).get("bill_to") == "user_profile",
    }
    for path in filter(asked.get, asked):
        yield _violation(path, "not supported in the Message Batches API")


def not_found(file_id: str) -> str:
    return f"File `{file_id}` not found."


def _used_files(exchange: Exchange) -> Iterator[tuple[str, str, str]]:
    """The id, the type of block and the path of each use of a file that the run has seen.

    A use before the latest summary does not count, since the API drops those blocks.
    """
    if not exchange.issued.files:
        return
    uses = [
        (placed.attachment.source.get("file_id"), placed.attachment.type, f"{placed.path}.source.file_id")
        for placed in attachments(exchange.prefix)
    ]
    uses += [
        (block.get("file_id"), block["type"], f"messages.{part.length - 1}.content.{index}.file_id")
        for part in exchange.prefix.tail()
        for index, block in enumerate(part.message.blocks)
        if of_type([block], "container_upload")
    ]
    for id, kind, path in uses:
        _, message, _, index, *_ = path.split(".")
        if as_text(id) in exchange.issued.files and (int(message), int(index)) >= exchange.prefix.prompt_start:
            yield as_text(id), kind, path


@rule(
    "file-not-found",
    Level.REJECTED,
    status=404,
    help="delete a file only after the last request whose history names it",
    evidence="B: the Files page, with its wording",
    link=f"{_FILES}#error-handling",
)
def file_not_found(exchange: Exchange) -> Iterator[Violation]:
    """A `file_id` names a file that was deleted or has expired. An id that the run never saw passes."""
    for id, _, path in _used_files(exchange):
        file = exchange.issued.files[id]
        # On replay, the recorded answer to an equal request says nothing of today's files.
        level = Level.ADVICE if exchange.was_accepted and not exchange.issued.complete else None
        if file.gone_at is not None and file.gone_at <= (exchange.time or 0.0):
            yield Violation(
                not_found(id), path, ["it was deleted" if file == DELETED else "it has expired"], level=level
            )


@rule(
    "file-type-mismatch",
    Level.REJECTED,
    help="send a PDF or `text/plain` in a `document`, an image in an `image`, and other files in a `container_upload`",
    evidence="B: the Files page; wording C for documents",
    link=f"{_FILES}#file-types-and-content-blocks",
    unless_accepted=True,
)
def file_type_mismatch(exchange: Exchange) -> Iterator[Violation]:
    """An uploaded file is used in a block that does not take its type.

    It is only advice for a file that was uploaded as `application/octet-stream`, whose type the API may detect.
    """
    for id, kind, path in _used_files(exchange):
        mime_type = exchange.issued.files[id].mime_type.partition(";")[0].strip().lower()
        if mime_type and mime_type not in _FITTING.get(kind, [mime_type]):
            supported = "PDF and plaintext documents" if kind == "document" else "JPEG, PNG, GIF and WebP images"
            message = f"Unsupported {kind} file format: {mime_type}. Only {supported} are supported."
            yield Violation(message, path, level=Level.ADVICE if mime_type == UNKNOWN_TYPE else None)


@rule(
    "file-upload-invalid",
    Level.REJECTED,
    Phase.RAISED,
    help="send a form with the part `file`, under a plain name",
    evidence="B: the Files page and the SDK's types",
    link=f"{_FILES}#error-handling",
)
def file_upload_invalid(_: Exchange) -> tuple[()]:
    """An upload has no file, a name that is too long or has a forbidden character, or an expiry out of range."""
    return ()
