"""Bedrock's Converse"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..protocol.blocks import KEPT, blocks_of
from ..protocol.dialects.converse_shapes import value_at
from ..protocol.exchange import Exchange
from ..protocol.models import has_dense_tokenizer
from ..protocol.values import Json, as_dict, as_list, as_text
from .converse_wording import EMPTY, FROM_THE_MODEL, NO_OBJECT, broken_constraint, written_place
from .finding import Level
from .registry import Violation, rule

_REFERENCE = "https://docs.aws.amazon.com/bedrock/latest/APIReference"
_REPORTS = "C: bug reports"
_BAD_NAME = (
    "The document file name can only contain alphanumeric characters, whitespace characters, hyphens, parentheses, "
    "and square brackets. The name can't contain more than one consecutive whitespace character. Check that the file "
    "name conforms to these restrictions and retry your request."
)
# AWS's documentation leaves out the underscore, which is reported to pass.
_NOT_IN_NAME = re.compile(r"[^\w\s()\[\]-]|\s\s", re.ASCII)
_MOST_DOCUMENTS, _MOST_IMAGES, _MOST_DOCUMENT_BYTES = 5, 20, 4_718_592


class Constraint(NamedTuple):
    """What the service model asks of a string or a list, under the service model's names."""

    min: int = 0
    max: int | None = None
    pattern: str = ""
    enum: tuple[str, ...] = ()

    def demand_on(self, value: object) -> str:
        """What the value must do and does not, in Bedrock's words, or ""."""
        if not isinstance(value, str | list):
            return ""
        if len(value) < self.min:
            return f"have length greater than or equal to {self.min}"
        if self.max is not None and len(value) > self.max:
            return f"have length less than or equal to {self.max}"
        if self.pattern and not re.fullmatch(self.pattern, str(value)):
            return f"satisfy regular expression pattern: {self.pattern}"
        return f"satisfy enum value set: [{', '.join(self.enum)}]" if self.enum and value not in self.enum else ""


_NAME = Constraint(1, 64, "[a-zA-Z0-9_-]+")
_ID = Constraint(1, 64, "[a-zA-Z0-9_.:-]+")
# By the keys at the end of a path, with `*` for an item of a list or a map. Rules of other families have the rest.
CONSTRAINTS = {
    "toolSpec.name": _NAME,
    "toolUse.name": _NAME,
    "toolUse.toolUseId": _ID,
    "toolSpec.description": Constraint(1),
    "toolConfig.tools": Constraint(1),
    "stopSequences.*": Constraint(1),
    "cachePoint.type": Constraint(enum=("default",)),
    "document.name": Constraint(1, 200),
    "document.format": Constraint(enum=("pdf", "csv", "doc", "docx", "xls", "xlsx", "html", "txt", "md")),
    "guardrailConfig.guardrailVersion": Constraint(pattern="(|([1-9][0-9]{0,7})|(DRAFT))"),
    "guardrailConfig.trace": Constraint(enum=("enabled", "disabled", "enabled_full")),
    "requestMetadata.*": Constraint(0, 256, r"[a-zA-Z0-9\s:_@$#=/+,-.]{0,256}"),
    "performanceConfig.latency": Constraint(enum=("standard", "optimized")),
    "serviceTier.type": Constraint(enum=("priority", "default", "flex", "reserved")),
}
# AWS adds to these lists from time to time, so a value that we do not know may be right.
_GROWING = ("performanceConfig.latency", "serviceTier.type")
# Below these keys the service model takes any JSON.
_FREE = ("input", "json", "additionalModelRequestFields", "promptVariables")


def _messages(exchange: Exchange, start: int) -> Iterator[tuple[str, list[Json]]]:
    """The path and the blocks of each message from `start` on, as they were written."""
    for index, message in enumerate(as_list(exchange.written.get("messages"))[start:], start):
        yield f"messages.{index}", [*map(as_dict, as_list(as_dict(message).get("content")))]


def _blocks(exchange: Exchange, start: int) -> Iterator[tuple[str, Json]]:
    """The written blocks from the message `start` on, also in results, each after its path in the API's form."""
    for path, blocks in _messages(exchange, start):
        for index, block in enumerate(block for block in blocks if "cachePoint" not in block):
            yield f"{path}.content.{index}", block
            for inner, part in enumerate(as_list(value_at(block, "toolResult.content"))):
                yield f"{path}.content.{index}.content.{inner}", as_dict(part)


def _values(value: Any, path: str, ending: str) -> Iterator[tuple[str, str, Any]]:
    """A written value and all those in it, each after its path and the ending that `CONSTRAINTS` would have for it."""
    yield path, ending, value
    holder = ending.rpartition(".")[2]
    for key, item in value.items() if isinstance(value, dict) else enumerate(as_list(value)):
        step = "*" if isinstance(value, list) or holder == "requestMetadata" else key
        yield from () if step in _FREE else _values(item, f"{path}.{key}", f"{holder}.{step}")


def _broken_constraints(exchange: Exchange) -> Iterator[Violation]:
    start, written = exchange.fresh_start, exchange.written
    parts = {key: value for key, value in written.items() if key not in ("messages", *_FREE)}
    parts |= {f"messages.{index}": message for index, message in enumerate(written["messages"][start:], start)}
    for path, ending, value in (found for key, part in parts.items() for found in _values(part, key, key)):
        if ending in CONSTRAINTS and (demand := CONSTRAINTS[ending].demand_on(value)):
            level = Level.ADVICE if ending in _GROWING else None
            yield Violation(broken_constraint(path, demand), f"{KEPT}.{path}", level=level, help=f"it must {demand}")


@rule(
    "converse-tool-config-missing",
    Level.REJECTED,
    needs="converse",
    help="send `toolConfig` with every request whose history has calls, or turn the calls and results into text",
    evidence=_REPORTS,
    link="https://github.com/vxcontrol/pentagi/issues/160",
    unless_accepted=True,
)
def converse_tool_config_missing(exchange: Exchange) -> Iterator[Violation]:
    """The history has calls or results, and the request has no `toolConfig`. A request for a summary or a last
    answer often leaves it out, which the Claude API allows."""
    if not exchange.written.get("toolConfig") and any(each.message.call_ids for each in exchange.prefix.backwards()):
        message = "The toolConfig field must be defined when using toolUse and toolResult content blocks."
        yield Violation(message, "tools")


@rule(
    "converse-value-invalid",
    Level.REJECTED,
    needs="converse",
    help="wrap a list or another value in an object, or send it as `text`",
    evidence="A: botocore's service model; `json` and the wording C",
    link=f"{_REFERENCE}/API_runtime_Converse.html",
    unless_accepted=True,
)
def converse_value_invalid(exchange: Exchange) -> Iterator[Violation]:
    """A value breaks Converse's service model: a result's `json` is no object, a message's `content` is no list, a
    name or an id is too long or has other characters, or a `cachePoint`, a document's `format` or the like is none
    that Converse has. boto3 checks few of these before it sends. An unknown tier or latency gets advice."""
    yield from _broken_constraints(exchange)
    for index, pointer in enumerate(as_list(exchange.written.get("additionalModelResponseFieldPaths"))):
        if not as_text(pointer).startswith("/"):
            path = f"additionalModelResponseFieldPaths.{index}"
            yield Violation(f"{path}: a JSON Pointer is expected", f"{KEPT}.{path}", help="begin it with `/`")
    for prefix in exchange.conversation.fresh_messages:
        if isinstance(prefix.message.data["content"], str):
            path = f"messages.{prefix.length - 1}.content"
            yield Violation(f"{path}: a list of blocks is expected", path, help='send `[{"text": ...}]`')
    for path, block in _blocks(exchange, exchange.fresh_start):
        if not isinstance(block.get("json", {}), dict):
            yield Violation(NO_OBJECT.format(written_place(path, exchange)), path)


@rule(
    "converse-cache-point-first",
    Level.REJECTED,
    needs="converse",
    help="put each `cachePoint` after the block that ends the cached part, in the same message",
    evidence="C: bug reports with live calls",
    link="https://github.com/vercel/ai/issues/19851",
    unless_accepted=True,
)
def converse_cache_point_first(exchange: Exchange) -> Iterator[Violation]:
    """A message begins with a `cachePoint`, which happens when the blocks before it are filtered out."""
    for path, blocks in _messages(exchange, exchange.fresh_start):
        if blocks and "cachePoint" in blocks[0]:
            message = "There is nothing available to cache. Please remove the invalid cache point and try again."
            yield Violation(message, f"{path}.content")


@rule(
    "converse-content-empty",
    Level.REJECTED,
    needs="converse",
    help="leave out a message that has no content, and say in words that a tool returned nothing",
    evidence=_REPORTS,
    link="https://github.com/NousResearch/hermes-agent/issues/55092",
    unless_accepted=True,
)
def converse_content_empty(exchange: Exchange) -> Iterator[Violation]:
    """A message has no blocks, as when an empty response is appended, or a result holds an empty text block."""
    conversation = exchange.conversation
    # A user turn that is empty as a whole is `user-content-empty`.
    for turn in (turn for turn in conversation.fresh_merged if turn.role == "assistant" or turn.blocks):
        for path in (f"messages.{prefix.length - 1}" for prefix in turn.prefixes if not prefix.message.blocks):
            yield Violation(EMPTY.format(path), path)
    for result in conversation.fresh_results:
        for index, part in enumerate(blocks_of(result.data.get("content"))):
            if part.get("text") == "":
                message = f"{FROM_THE_MODEL}messages: text content blocks must be non-empty"
                yield Violation(message, f"{result.path}.content.{index}")


@rule(
    "converse-document-invalid",
    Level.REJECTED,
    needs="converse",
    help="give each document a name of its own, without an extension, and send some text with it",
    evidence="B: AWS's reference; the wording, repeated names and the count C",
    link=f"{_REFERENCE}/API_runtime_DocumentBlock.html",
    unless_accepted=True,
)
def converse_document_invalid(exchange: Exchange) -> Iterator[Violation]:
    """A document's name has a character such as `.`, or is the name of another document of the request. Or a message
    has a document and no text, or the request has more than five documents outside its results."""
    if not any("document" in block for _, block in _blocks(exchange, exchange.fresh_start)):
        return
    names: set[str] = set()
    for path, block in _blocks(exchange, 0):
        if name := as_text(value_at(block, "document.name")):
            if _NOT_IN_NAME.search(name):
                yield Violation(_BAD_NAME, f"{path}.title")
            if name in names:
                message = "Messages can't contain duplicate document names. Rename the document and retry your request."
                yield Violation(message, f"{path}.title")
            names.add(name)
    if sum("document" in block for _, blocks in _messages(exchange, 0) for block in blocks) > _MOST_DOCUMENTS:
        message = f"You can't include more than {_MOST_DOCUMENTS} documents in a request."
        yield Violation(message, "messages", help="drop earlier documents from the history, or send them as `text`")
    for path, blocks in _messages(exchange, exchange.fresh_start):
        kinds = {kind for block in blocks for kind in block}
        if "document" in kinds and kinds.isdisjoint(("text", "guardContent")):
            message = "A text block must be included when using documents. Add a text block and retry your request."
            yield Violation(message, path)


@rule(
    "converse-media-unsupported",
    Level.REJECTED,
    needs="converse",
    help="send images as `bytes`, and a video as some of its frames",
    evidence="A: recorded 400s",
    unless_accepted=True,
)
def converse_media_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """A request has a video, or an image in S3. The refusals were recorded with Sonnet 4.5, so they are only advice
    from 4.7 on, and where an ARN hides the model."""
    name = exchange.params.model.name
    level = None if name and not has_dense_tokenizer(name) else Level.ADVICE
    for path, block in _blocks(exchange, exchange.fresh_start):
        if "video" in block:
            problem = "video content block that you provided. Update the content block"
        elif value_at(block, "image.source.s3Location"):
            problem = "s3Uri field. Remove s3Uri"
        else:
            continue
        yield Violation(f"This model doesn't support the {problem} and try again.", path, level=level)


@rule(
    "converse-media-over-limit",
    Level.ADVICE,
    needs="converse",
    help="send fewer images or a smaller document, unless AWS has raised the limit for your model",
    evidence="B: AWS's reference; the limits vary with the model",
    link=f"{_REFERENCE}/API_runtime_Message.html",
)
def converse_media_over_limit(exchange: Exchange) -> Iterator[Violation]:
    """A request has more than 20 images, or a document of more than 4.5 MB."""
    if exchange.was_accepted:
        return
    if exchange.prefix.images > _MOST_IMAGES:
        yield Violation(f"AWS documents a limit of {_MOST_IMAGES} images for Converse", "messages")
    for path, block in _blocks(exchange, exchange.fresh_start):
        # Base64 takes four characters for three bytes.
        if len(as_text(value_at(block, "document.source.bytes"))) * 3 / 4 > _MOST_DOCUMENT_BYTES:
            yield Violation("AWS documents a limit of 4.5 MB for a document in Converse", path)
