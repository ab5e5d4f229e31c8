"""The images, documents and search results of a history, and what their bytes say."""

from __future__ import annotations

import base64
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from io import BytesIO
from math import ceil
from typing import NamedTuple
from weakref import WeakKeyDictionary

from .blocks import blocks_of, type_of
from .history import Message, Prefix
from .values import Json, as_dict

_KINDS = ("image", "document", "search_result")
_IMAGE_SIGNATURES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}
# Readers look this far for the header of a PDF.
_START_BYTES = 1024
_PATCH_PIXELS = 28


class Resolution(NamedTuple):
    """The largest image that a model sees without scaling it down."""

    edge: int
    tokens: int

    def fits(self, width: int, height: int) -> bool:
        columns, rows = ceil(width / _PATCH_PIXELS), ceil(height / _PATCH_PIXELS)
        return max(columns, rows) * _PATCH_PIXELS <= self.edge and columns * rows <= self.tokens

    def scaled(self, width: int, height: int) -> tuple[int, int]:
        """The largest size of the same proportions that fits."""
        longest = max(width, height)
        sizes = (
            (max(round(width * edge / longest), 1), max(round(height * edge / longest), 1))
            for edge in range(min(longest, self.edge), 0, -1)
        )
        return next(size for size in sizes if self.fits(*size))


STANDARD_RESOLUTION = Resolution(1568, 1568)
HIGH_RESOLUTION = Resolution(2576, 4784)


class Contents(NamedTuple):
    """What a base64 source holds. `None` is what could not be read."""

    length: int
    start: bytes
    media_type: str | None = None
    dimensions: tuple[int, int] | None = None
    pages: int | None = None
    needs_password: bool = False


def _read_image(data: bytes) -> Contents:
    import imagesize

    start = data[:_START_BYTES]
    media_type = next((name for signature, name in _IMAGE_SIGNATURES.items() if data.startswith(signature)), None)
    if data.startswith(b"RIFF") and data.startswith(b"WEBP", 8):
        media_type = "image/webp"
    width, height = imagesize.get(BytesIO(data)) if media_type else (0, 0)
    return Contents(len(data), start, media_type, (width, height) if min(width, height) > 0 else None)


@contextmanager
def _pypdf_silenced() -> Iterator[None]:
    """Mutes pypdf, whose remarks on an untidy file would land among ours, or in the logs that a test asserts on."""
    logger = logging.getLogger("pypdf")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def _read_pdf(data: bytes) -> Contents:
    contents = Contents(len(data), data[:_START_BYTES])
    if b"%PDF-" not in contents.start:
        return contents
    contents = contents._replace(media_type="application/pdf")
    from pypdf import PdfReader

    try:
        with _pypdf_silenced():
            reader = PdfReader(BytesIO(data))
            if reader.is_encrypted and not reader.decrypt(""):
                return contents._replace(needs_password=True)
            return contents._replace(pages=len(reader.pages))
    except Exception:  # pypdf raises errors of many kinds for a damaged file.
        return contents


class Attachment:
    """An image, a document or a search result in a message."""

    def __init__(self, data: Json, steps: str, wire_steps: str, index: int, holder: Json) -> None:
        self.data = data
        self.type = type_of(data)
        self.source = as_dict(data.get("source"))
        self.is_cited = as_dict(data.get("citations")).get("enabled") is True
        # The block of the message that it is, or is inside, and the way from there.
        self.index = index
        self.holder = holder
        self.steps = steps
        self.wire_steps = wire_steps

    @property
    def encoded(self) -> str | None:
        data = self.source.get("data")
        return data if self.source.get("type") == "base64" and isinstance(data, str) else None

    @cached_property
    def contents(self) -> Contents | None:
        """What the source's bytes hold, or `None` unless it is valid base64."""
        if self.encoded is None:
            return None
        try:
            data = base64.b64decode(self.encoded, validate=True)
        except ValueError:
            return None
        return _read_image(data) if self.type == "image" else _read_pdf(data)


class Placed(NamedTuple):
    attachment: Attachment
    # The history up to the message that holds it.
    prefix: Prefix

    @property
    def path(self) -> str:
        return f"messages.{self.prefix.length - 1}.content.{self.attachment.index}{self.attachment.steps}"

    @property
    def wire_path(self) -> str:
        """The API's own errors count merged turns, and name the type of each block on the way."""
        earlier = sum(len(part.message.blocks) for part in self.prefix.tail(self.prefix.merged_start)[:-1])
        position = earlier + self.attachment.index
        return f"messages.{self.prefix.merged_index}.content.{position}{self.attachment.wire_steps}"


def _nested(block: Json, steps: str = "", wire_steps: str = "") -> Iterator[tuple[Json, str, str]]:
    kind = type_of(block)
    if kind in _KINDS:
        yield block, steps, wire_steps
    if kind in ("tool_result", "document"):
        key, holder = ("content", block) if kind == "tool_result" else ("source.content", as_dict(block.get("source")))
        for index, inner in enumerate(blocks_of(holder.get("content"))):
            yield from _nested(inner, f"{steps}.{key}.{index}", f"{wire_steps}.{kind}.{key}.{index}")


# A loop sends its images again with every request, and each is decoded once.
_found: WeakKeyDictionary[Message, list[Attachment]] = WeakKeyDictionary()


def attachments(prefix: Prefix, start: int = 0) -> Iterator[Placed]:
    """The images, documents and search results in the messages from index `start` on, in order."""
    for part in prefix.tail(start):
        message = part.message
        if "media" not in message.features:
            continue
        if message not in _found:
            blocks = enumerate(message.blocks)
            _found[message] = [Attachment(*found, n, block) for n, block in blocks for found in _nested(block)]
        yield from (Placed(attachment, part) for attachment in _found[message])
