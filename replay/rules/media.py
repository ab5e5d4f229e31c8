"""Images and documents"""

from __future__ import annotations

import base64
import re
import struct
import zlib
from collections.abc import Iterator
from functools import partial
from io import BytesIO

from ..protocol.blocks import type_of
from ..protocol.clouds import Platform
from ..protocol.exchange import Exchange
from ..protocol.media import HIGH_RESOLUTION, STANDARD_RESOLUTION, Contents, Placed, attachments
from ..protocol.values import Json, as_dict, as_text
from .examples import IMAGE, PNG, attached, body, counting, pick, text, user
from .finding import Level
from .registry import DOCS, LOGS_AND_REPORTS, Violation, rule
from .request_facts import is_shortened_by_api, with_fallbacks

_VISION = f"{DOCS}/build-with-claude/vision"
_PDF_SUPPORT = f"{DOCS}/build-with-claude/pdf-support#check-pdf-requirements"

_MEGABYTE = 1024 * 1024
_MOST_IMAGE_MEGABYTES, _MOST_IMAGE_MEGABYTES_ON_BEDROCK = 10, 5
_MOST_PIXELS, _MANY_IMAGES, _MOST_PIXELS_AMONG_MANY = 8000, 20, 3000
_MOST_PAGES, _MOST_PAGES_IN_SMALL_WINDOW, _LARGE_WINDOW = 600, 100, 1_000_000
# Bytes that are no image and are shorter than this are taken for a test's placeholder.
_PLACEHOLDER_BYTES = 32
_PLACEHOLDER_TEXT = re.compile(r"<[\w -]{1,40}>|\$\w{1,40}|\.\.\.")

# Declares a rule on images, documents or search results, whose bytes a recorder may have cut short.
media_rule = partial(rule, needs="media", unless_accepted=True)


def _fresh(exchange: Exchange, *types: str) -> Iterator[Placed]:
    return (placed for placed in attachments(exchange.prefix, exchange.fresh_start) if placed.attachment.type in types)


def _decoded(exchange: Exchange, kind: str) -> Iterator[tuple[Placed, Contents]]:
    for placed in _fresh(exchange, kind):
        if (contents := placed.attachment.contents) and contents.length:
            yield placed, contents


def _in_source(placed: Placed, key: str, problem: str, *notes: str, level: Level | None = None) -> Violation:
    """A violation in base64 data, whose path in the API's words goes on from `source.base64` with `key`."""
    kind = "pdf" if placed.attachment.type == "document" else "image"
    message = f"{placed.wire_path}.{kind}.source.base64{key}: {problem}"
    return Violation(message, f"{placed.path}.source.data", notes, level=level)


def _block(kind: str, media_type: str, data: str | bytes) -> Json:
    encoded = data if isinstance(data, str) else base64.b64encode(data).decode()
    return attached(kind, type="base64", media_type=media_type, data=encoded)


def _png(width: int, height: int, padding: int = 0) -> Json:
    """For examples: a black image, with `padding` bytes in a chunk that readers skip."""
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0),
        *([b"paDd" + bytes(padding)] if padding else []),
        b"IDAT" + zlib.compress(bytes((1 + (width + 7) // 8) * height)),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return _block("image", "image/png", b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def _pdf(pages: int) -> Json:
    """For examples: a document of blank pages."""
    from pypdf import PdfWriter

    writer, file = PdfWriter(), BytesIO()
    for _ in range(pages):
        writer.add_blank_page(72, 72)
    writer.write(file)
    return _block("document", "application/pdf", file.getvalue())


def _why_not_base64(encoded: str) -> str:
    if encoded.startswith("data:"):
        return "it is a `data:` URL; send only what follows the comma"
    if encoded.startswith(("b'", 'b"')):
        return "it is the `repr` of bytes; call `.decode()` on them, and not `str()`"
    if "\n" in encoded:
        return "it has line breaks"
    return f"it starts with {encoded[:20]!r}, and has {len(encoded)} characters"


@rule(
    "too-many-images",
    Level.REJECTED,
    needs="image",
    help="drop old images from the history",
    evidence="B: the errors page; wording unknown",
    link=_VISION,
    example=lambda bad: body(user(*[IMAGE] * (100 + bad)), model="claude-haiku-4-5"),
)
def too_many_images(exchange: Exchange) -> Iterator[Violation]:
    """A request has more than 600 images, or more than 100 on a model with a 200,000-token window."""
    limit = 100 if exchange.params.model.context_window == 200_000 else 600
    if exchange.prefix.images > limit and not exchange.params.context_edits:
        yield Violation(f"messages: too many images: {exchange.prefix.images} > {limit}", "messages")


@media_rule(
    "base64-invalid",
    Level.REJECTED,
    help="send `base64.b64encode(data).decode()` of the whole file, with no `data:` prefix and no line breaks",
    evidence=LOGS_AND_REPORTS,
    link="https://github.com/felixarntz/ai-services/pull/19",
    example=lambda bad: body(user(_block("image", "image/png", pick(bad, "data:image/png;base64,", "") + PNG))),
)
def base64_invalid(exchange: Exchange) -> Iterator[Violation]:
    """The `data` of an image or a PDF is empty, or is not plain base64. A placeholder such as `<image>`, `$IMAGE`
    or `...` gets advice, though the API refuses it too.
    """
    for placed in _fresh(exchange, "image", "document"):
        attachment = placed.attachment
        if attachment.encoded == "":
            yield _in_source(placed, "", f"{'image' if attachment.type == 'image' else 'PDF'} cannot be empty")
        elif attachment.encoded is not None and attachment.contents is None:
            level = Level.ADVICE if _PLACEHOLDER_TEXT.fullmatch(attachment.encoded) else None
            yield _in_source(placed, "", "invalid base64 data", _why_not_base64(attachment.encoded), level=level)


@media_rule(
    "source-url-unsupported",
    Level.REJECTED,
    help="give a public `https` URL, or send the bytes in a `base64` source",
    evidence=LOGS_AND_REPORTS,
    link=f"{_VISION}#url-based-image-example",
    example=lambda bad: body(
        user(attached("image", type="url", url=f"data:image/png;base64,{PNG}") if bad else _png(1, 1))
    ),
)
def source_url_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """A `url` source has a `data:` or `http:` URL, or the path of a file. Bedrock and Vertex take no URL at all."""
    for placed in _fresh(exchange, "image", "document"):
        source = placed.attachment.source
        if source.get("type") != "url":
            continue
        if exchange.envelope.is_cloud:
            remedy = "send the bytes in a `base64` source"
            yield Violation("URL sources are not supported", f"{placed.path}.source", help=remedy)
        elif not as_text(source.get("url")).lower().startswith("https:"):
            yield Violation("Only HTTPS URLs are supported.", f"{placed.path}.source.url")


@rule(
    "source-not-counted",
    Level.REJECTED,
    needs="counting",
    when_counting=True,
    unless_accepted=True,
    help="send the bytes in a `base64` source when you count tokens",
    evidence="B: the page on counting tokens; wording unknown",
    link=f"{DOCS}/build-with-claude/token-counting",
    example=lambda bad: counting(
        body(user(pick(bad, attached("image", type="url", url="https://example.com/a.png"), IMAGE)))
    ),
)
def source_not_counted(exchange: Exchange) -> Iterator[Violation]:
    """A request to `count_tokens` has an image or a document with a `url` or `file` source."""
    # A message that passed in an ordinary request is not fresh, and is refused here all the same.
    for placed in attachments(exchange.prefix):
        if (kind := type_of(placed.attachment.source)) in ("url", "file"):
            problem = f"`{kind}` sources are not supported in the count_tokens endpoint"
            yield Violation(f"{placed.wire_path}: {problem}", f"{placed.path}.source")


@media_rule(
    "file-id-invalid",
    Level.REJECTED,
    help="upload the file, and send the `id` that the Files API gives for it",
    evidence=LOGS_AND_REPORTS,
    link=f"{DOCS}/build-with-claude/files",
    example=lambda bad: body(user(attached("image", type="file", file_id="chart.png") if bad else IMAGE)),
)
def file_id_invalid(exchange: Exchange) -> Iterator[Violation]:
    """The `file_id` of an image or a document does not start with `file_`, as with a file's name or another vendor's
    id. A placeholder such as `<id>` gets advice.
    """
    for placed in _fresh(exchange, "image", "document"):
        file_id = placed.attachment.source.get("file_id")
        if isinstance(file_id, str) and not file_id.startswith("file_") and file_id not in exchange.issued.files:
            level = Level.ADVICE if _PLACEHOLDER_TEXT.fullmatch(file_id) else None
            notes = [f"it is {file_id[:80]!r}"]
            yield Violation("Invalid file source id", f"{placed.path}.source.file_id", notes, level=level)


@media_rule(
    "image-type-mismatch",
    Level.REJECTED,
    help="take `media_type` from the bytes, and not from a file name or a constant",
    evidence=LOGS_AND_REPORTS,
    link="https://github.com/home-assistant/core/issues/167208",
    example=lambda bad: body(user(_block("image", pick(bad, "image/jpeg", "image/png"), PNG))),
)
def image_type_mismatch(exchange: Exchange) -> Iterator[Violation]:
    """An image's `media_type` names one format, and its bytes are in another."""
    for placed, contents in _decoded(exchange, "image"):
        declared = placed.attachment.source.get("media_type")
        if contents.media_type not in (None, declared):
            problem = (
                f"The image was specified using the {declared} media type, "
                f"but the image appears to be a {contents.media_type} image"
            )
            yield _in_source(placed, "", problem)._replace(path=f"{placed.path}.source.media_type")


@media_rule(
    "image-unreadable",
    Level.REJECTED,
    help="convert the file to JPEG, PNG, GIF or WebP, and encode it once",
    evidence=LOGS_AND_REPORTS,
    link=f"{_VISION}#supported-formats",
    example=lambda bad: body(
        user(_block("image", "image/png", b'<svg xmlns="http://www.w3.org/2000/svg"/>' if bad else PNG))
    ),
)
def image_unreadable(exchange: Exchange) -> Iterator[Violation]:
    """An image's bytes are not JPEG, PNG, GIF or WebP. What looks like a test's placeholder gets advice, though the
    API refuses it too: fewer than 32 bytes, or the signature of a format with no size after it.
    """
    for placed, contents in _decoded(exchange, "image"):
        if contents.dimensions is None:
            is_placeholder = contents.media_type is not None or contents.length < _PLACEHOLDER_BYTES
            note = f"its {contents.length} bytes start with {contents.start[:16]!r}"
            level = Level.ADVICE if is_placeholder else None
            yield Violation("Could not process image", f"{placed.path}.source.data", [note], level=level)


@media_rule(
    "image-too-large",
    Level.REJECTED,
    help="scale the image down or compress it; base64 adds a third to the size of the file",
    evidence="B: the vision page; wording C",
    link=f"{_VISION}#request-limits",
    example=lambda bad: body(user(_png(1, 1, padding=pick(bad, 8 * _MEGABYTE, 0)))),
)
def image_too_large(exchange: Exchange) -> Iterator[Violation]:
    """An image is longer than 10 MB in base64, or than 5 MB on Bedrock."""
    envelope = exchange.envelope
    is_on_bedrock = envelope.platform in (Platform.BEDROCK, Platform.MANTLE) or "bedrock" in envelope.cloud_version
    limit = _MOST_IMAGE_MEGABYTES_ON_BEDROCK if is_on_bedrock else _MOST_IMAGE_MEGABYTES
    for placed in _fresh(exchange, "image"):
        if (size := len(placed.attachment.encoded or "")) > limit * _MEGABYTE:
            yield _in_source(placed, "", f"image exceeds {limit} MB maximum: {size} bytes > {limit * _MEGABYTE} bytes")


@media_rule(
    "image-dimensions",
    Level.REJECTED,
    help="scale images to 3,000 pixels a side, which is within both limits",
    evidence="B: the vision page; wording C",
    link=f"{_VISION}#request-limits",
    example=lambda bad: body(user(_png(pick(bad, 8001, 8000), 32))),
)
def image_dimensions(exchange: Exchange) -> Iterator[Violation]:
    """A side of an image is longer than 8,000 pixels, or than 3,000 in a request with more than 20 images. The
    images of earlier turns and of tool results count too.
    """
    are_many = exchange.prefix.images > _MANY_IMAGES and not is_shortened_by_api(exchange)
    limit, case = (_MOST_PIXELS_AMONG_MANY, " for many-image requests") if are_many else (_MOST_PIXELS, "")
    for placed in attachments(exchange.prefix, 0 if are_many else exchange.fresh_start):
        contents = placed.attachment.contents
        if contents and contents.dimensions and max(contents.dimensions) > limit:
            problem = f"At least one of the image dimensions exceed max allowed size{case}: {limit} pixels"
            note = "it is {}x{} pixels".format(*contents.dimensions)
            yield _in_source(placed, ".data", problem, note)


@media_rule(
    "image-needs-resizing",
    Level.REJECTED,
    when_counting=True,
    help="scale the image to the size in the message before you send it",
    evidence="B: the page on coordinates; wording unknown for toolsets",
    link=f"{DOCS}/build-with-claude/vision-coordinates",
    example=lambda bad: body(
        user(_png(pick(bad, 1569, 1568), 28) | {"transformations": {"oversized_image": "error"}}),
        model="claude-haiku-4-5",
    ),
)
def image_needs_resizing(exchange: Exchange) -> Iterator[Violation]:
    """An image is larger than the model sees, and the API may not scale it down: it has `oversized_image: "error"`,
    which holds for each model in `fallbacks` too, or is a screenshot for the computer or browser toolset.
    """
    if (is_high := exchange.params.model.high_resolution) is None:
        return
    are_all_high = all(params.model.high_resolution is not False for _, params in with_fallbacks(exchange))
    for placed, contents in _decoded(exchange, "image"):
        is_marked = as_dict(placed.attachment.data.get("transformations")).get("oversized_image") == "error"
        resolution = HIGH_RESOLUTION if (are_all_high if is_marked else is_high) else STANDARD_RESOLUTION
        is_screenshot = placed.attachment.holder.get("toolset_name") in ("computer", "browser")
        if (is_marked or is_screenshot) and contents.dimensions and not resolution.fits(*contents.dimensions):
            size, scaled = ("{}x{}".format(*s) for s in (contents.dimensions, resolution.scaled(*contents.dimensions)))
            alternative = """ or set the image's oversized_image setting to "downsize\"""" if is_marked else ""
            yield Violation(
                f"{placed.wire_path}: image dimensions {size} exceed the maximum image size of a model named on this "
                f"request and would be downsized to {scaled}; scale the image to at most {scaled}{alternative}",
                placed.path,
            )


@media_rule(
    "document-empty",
    Level.REJECTED,
    help="leave out a document that has no content",
    evidence="C: quoted errors",
    link=f"{DOCS}/build-with-claude/citations#custom-content-documents",
    example=lambda bad: body(
        user(attached("document", type="content", content=pick(bad, [], [text("At six.")])), "When?")
    ),
)
def document_empty(exchange: Exchange) -> Iterator[Violation]:
    """A document with a `content` source has no blocks and no text."""
    for placed in _fresh(exchange, "document"):
        if placed.attachment.source.get("content") in ("", []):
            message = f"{placed.wire_path}.document.source.content: document content cannot be empty"
            yield Violation(message, f"{placed.path}.source.content")


@media_rule(
    "pdf-invalid",
    Level.REJECTED,
    help="send a whole PDF with no password; send plain text in a `text` source, and convert other formats",
    evidence="B: the PDF page; wording C",
    link=_PDF_SUPPORT,
    example=lambda bad: body(user(_block("document", "application/pdf", b"A note.") if bad else _pdf(1))),
)
def pdf_invalid(exchange: Exchange) -> Iterator[Violation]:
    """A base64 document is not a PDF, or needs a password. One that starts as a PDF and cannot be read gets advice,
    since it may be a test's placeholder, and the API may mend more than we do.
    """
    not_valid = "The PDF specified was not valid."
    for placed, contents in _decoded(exchange, "document"):
        if contents.media_type is None:
            yield _in_source(placed, ".data", not_valid, f"it starts with {contents.start[:16]!r}, and not `%PDF-`")
        elif contents.needs_password:
            yield _in_source(placed, ".data", "The PDF specified is password protected.")
        elif not contents.pages:
            yield _in_source(placed, ".data", not_valid, "no page of it could be read", level=Level.ADVICE)


@media_rule(
    "pdf-too-many-pages",
    Level.REJECTED,
    help="split the document over several conversations, or send only the pages that matter",
    evidence="B: the PDF page; wording C",
    link=_PDF_SUPPORT,
    example=lambda bad: body(user(_pdf(pick(bad, 101, 1))), model="claude-haiku-4-5"),
)
def pdf_too_many_pages(exchange: Exchange) -> Iterator[Violation]:
    """The PDFs of a request have more than 600 pages together, or more than 100 on a model whose window is under a
    million tokens.
    """
    # Without a new document, the count is one that has passed.
    if next(_fresh(exchange, "document"), None) is None:
        return
    window = exchange.params.model.context_window or _LARGE_WINDOW
    limit = _MOST_PAGES if window >= _LARGE_WINDOW else _MOST_PAGES_IN_SMALL_WINDOW
    counted = attachments(exchange.prefix, exchange.prefix.merged_start if is_shortened_by_api(exchange) else 0)
    pages = sum(contents.pages or 0 for placed in counted if (contents := placed.attachment.contents))
    if pages > limit:
        yield Violation(f"A maximum of {limit} PDF pages may be provided.", "messages", [f"the request has {pages}"])
