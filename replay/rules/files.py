"""Files"""

from __future__ import annotations

from collections.abc import Iterator

from ..protocol.blocks import of_type
from ..protocol.exchange import Exchange
from ..protocol.issued import DELETED
from ..protocol.media import attachments
from ..protocol.values import as_text
from .finding import Level
from .recordings import was_accepted
from .registry import DOCS, Phase, Violation, rule

_FILES = f"{DOCS}/build-with-claude/files"
_FITTING = {
    "document": ("application/pdf", "text/plain"),
    "image": ("image/jpeg", "image/png", "image/gif", "image/webp"),
}
UNKNOWN_TYPE = "application/octet-stream"


def not_found(file_id: str) -> str:
    return f"File `{file_id}` not found."


def _used_files(exchange: Exchange) -> Iterator[tuple[str, str, str]]:
    """The id, the type of block and the path of each use of a file that the run has seen."""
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
    yield from ((as_text(id), kind, path) for id, kind, path in uses if as_text(id) in exchange.issued.files)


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
        level = Level.ADVICE if was_accepted(exchange) and not exchange.issued.complete else None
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
        mime_type = exchange.issued.files[id].mime_type.partition(";")[0]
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
