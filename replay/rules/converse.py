"""Bedrock's Converse"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Any

from ..protocol.blocks import THINKING_TYPES, blocks_of, type_of
from ..protocol.conversation import MergedMessage
from ..protocol.dialects.converse_shapes import value_at
from ..protocol.exchange import Exchange
from ..protocol.models import has_dense_tokenizer
from ..protocol.values import Json, as_dict, as_list, as_text
from .finding import Level
from .registry import Phase, Rule, Violation, rule

_REFERENCE = "https://docs.aws.amazon.com/bedrock/latest/APIReference"
_REPORTS = "C: bug reports"
# Bedrock puts this before each refusal that is the model's, and not its own.
_FROM_THE_MODEL = "The model returned the following errors: "
_NO_OBJECT = "The format of the value at {} is invalid. Provide a json object for the field and try again."
_BLANK = "The text field in the ContentBlock object at {} is blank. Add text to the text field, and try again."
_EMPTY = (
    "The content field in the Message object at {} is empty. "
    "Add a ContentBlock object to the content field and try again."
)
_BAD_NAME = (
    "The document file name can only contain alphanumeric characters, whitespace characters, hyphens, parentheses, "
    "and square brackets. The name can't contain more than one consecutive whitespace character. Check that the file "
    "name conforms to these restrictions and retry your request."
)
# AWS's documentation leaves out the underscore, which is reported to pass.
_NOT_IN_NAME = re.compile(r"[^\w\s()\[\]-]|\s\s", re.ASCII)
_LONGEST_NAME = 64
# The words of a remedy, as Converse spells them.
_TERMS = {
    "`tool_result`": "`toolResult`",
    "`tool_use` block": "`toolUse` block",
    "`tool_use_id`": "`toolUseId`",
    "`is_error: true`": '`status: "error"`',
    "`is_error`": "`status`",
    "`tools`": "`toolConfig.tools`",
    "`tool_choice`": "`toolChoice`",
    "`input_schema`": "`inputSchema.json`",
    "`cache_control`": "`cachePoint`",
    "`stop_reason`": "`stopReason`",
    "on `refusal`": "on `content_filtered`",
    "`top_p`": "`topP`",
    # `max_tokens` is a stop reason too.
    **{f"{word} `max_tokens`": f"{word} `maxTokens`" for word in ("higher", "lower", "below")},
    "`response.content`": "`output.message`",
    "`partial_json`": "`toolUse.input`",
    "`signature_delta` event": "`reasoningContent` delta",
}
_TERM = re.compile("|".join(map(re.escape, _TERMS)))


def _constraint(place: str, demand: str) -> str:
    """A refusal by the service model, which counts from 1."""
    place = re.sub(r"\d+", lambda index: f"{int(index[0]) + 1}.member", place)
    return f"1 validation error detected: Value at '{place}' failed to satisfy constraint: Member must {demand}"


def _place(path: str, exchange: Exchange) -> str:
    return exchange.dialect.finding_path(path, exchange.written)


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
    """A result's `json` is no object, a message's `content` is no list, or a tool's name or a call's id has more
    than 64 characters. boto3 checks only the second before it sends."""
    names: list[tuple[str, Any]] = [(f"{call.path}.id", call.id) for call in exchange.conversation.fresh_calls]
    for index, tool in enumerate(exchange.params.tools if exchange.fresh_params else ()):
        names.append((f"tools.{index}.name", tool.get("name")))
    for path, name in names:
        if len(as_text(name)) > _LONGEST_NAME:
            message = _constraint(_place(path, exchange), f"have length less than or equal to {_LONGEST_NAME}")
            yield Violation(message, path, help="shorten it")
    for prefix in exchange.conversation.fresh_messages:
        if isinstance(prefix.message.data["content"], str):
            path = f"messages.{prefix.length - 1}.content"
            yield Violation(f"{path}: a list of blocks is expected", path, help='send `[{"text": ...}]`')
    for path, block in _blocks(exchange, exchange.fresh_start):
        if not isinstance(block.get("json", {}), dict):
            yield Violation(_NO_OBJECT.format(_place(path, exchange)), path)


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
            yield Violation(_EMPTY.format(path), path)
    for result in conversation.fresh_results:
        for index, part in enumerate(blocks_of(result.data.get("content"))):
            if part.get("text") == "":
                message = f"{_FROM_THE_MODEL}messages: text content blocks must be non-empty"
                yield Violation(message, f"{result.path}.content.{index}")


@rule(
    "converse-document-invalid",
    Level.REJECTED,
    needs="converse",
    help="give each document a name of its own, without an extension, and send some text with it",
    evidence="B: AWS's reference; the wording and repeated names C",
    link=f"{_REFERENCE}/API_runtime_DocumentBlock.html",
    unless_accepted=True,
)
def converse_document_invalid(exchange: Exchange) -> Iterator[Violation]:
    """A document's name has a character such as `.`, or is the name of another document of the request. Or a message
    has a document and no text."""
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


def _turn_at(path: str, exchange: Exchange) -> MergedMessage:
    return next(turn for turn in exchange.conversation.backwards() if turn.start <= int(path.split(".")[1]))


def _unpaired(path: str, exchange: Exchange) -> str | None:
    """Converse's words for unpaired calls. It counts the next message's results, and then compares their ids."""
    turn = _turn_at(path, exchange)
    if turn.role != "user":
        return None
    calls = turn.previous.calls if turn.previous else []
    if len(turn.results) > len(calls):
        place = f"messages.{turn.results[-1].message_index}.content"
        return f"The number of toolResult blocks at {place} exceeds the number of toolUse blocks of previous turn."
    answered = {result.id for result in takewhile(lambda result: result.message_index == turn.start, turn.results)}
    ids = ", ".join(call.id for call in calls if call.id not in answered)
    return ids and f"Expected toolResult blocks at {turn.path}.content for the following Ids: {ids}"


def _repeated(path: str, exchange: Exchange) -> str:
    block = next(b for b in _turn_at(path, exchange).blocks if b.path == path)
    kind = "toolUse" if block.type == "tool_use" else "toolResult"
    return f"The {kind} blocks at messages.{block.message_index}.content contain duplicate Ids: {block.id}"


def _blank(path: str, exchange: Exchange) -> str | None:
    block = path if ".content." in path else f"{path}.content.0"
    return _BLANK.format(_place(block, exchange).removesuffix(".text")) if path.startswith("messages") else None


def _cache_after_reasoning(path: str, exchange: Exchange) -> str | None:
    marked = (m for m in exchange.markers if m.prefix and path.startswith(f"{m.path}."))
    if any(m.prefix and type_of(m.prefix.message.blocks[m.block]) in THINKING_TYPES for m in marked):
        return (
            "Cache point cannot be inserted after reasoning block. Please remove the invalid cache point and try again."
        )
    return None


def _defined_twice(path: str, exchange: Exchange) -> str:
    name = exchange.params.tools[int(path.split(".")[1])]["name"]
    return f"The tool {name} is already defined at {_place(path, exchange).partition('.toolSpec')[0]}."


# What Converse checks itself, before the model does, by the rule that it breaks. Each gives Bedrock's words for the
# violation at a path, or nothing where that is the model's to refuse.
_OWN_WORDS: dict[str, Callable[[str, Exchange], str | None]] = {
    **dict.fromkeys(("tool-result-missing", "tool-result-orphan", "tool-results-split"), _unpaired),
    **dict.fromkeys(("tool-result-duplicate", "tool-use-id-duplicate"), _repeated),
    **dict.fromkeys(("text-empty", "text-whitespace"), _blank),
    "user-content-empty": lambda path, _: _EMPTY.format(path),
    "tool-use-input-not-object": lambda path, exchange: _NO_OBJECT.format(_place(path, exchange)),
    "is-error-not-boolean": lambda path, exchange: _constraint(
        _place(path, exchange), "satisfy enum value set: [success, error]"
    ),
    "tool-name-duplicate": _defined_twice,
    "cache-on-ineligible-block": _cache_after_reasoning,
}
_HELP = {
    "is-error-not-boolean": "send `success` or `error` as the `status`, or leave the key out",
    "cache-not-used": 'add `{"cachePoint": {"type": "default"}}` after the last tool, system block or content block',
    "beta-header-missing": "name the feature's beta in `additionalModelRequestFields.anthropic_beta`",
    "image-type-mismatch": "take `format` from the bytes, and not from a file name or a constant",
}


def as_converse_has_it(broken: Rule, violation: Violation, exchange: Exchange) -> Violation:
    """A violation of a rule about the API, in Converse's words and with the level that it has there."""
    if broken.family in (__name__, f"{__package__}.rulebook"):
        return violation
    help = _HELP.get(broken.name) or _TERM.sub(lambda term: _TERMS[term[0]], violation.help or broken.help)
    if broken.name in _OWN_WORDS and (words := _OWN_WORDS[broken.name](violation.path, exchange)):
        level = violation.level or (broken.level if exchange.was_accepted else Level.REJECTED)
        return violation._replace(message=words, level=level, help=help)
    if (violation.level or broken.level) is not Level.REJECTED:
        return violation._replace(message=_TERM.sub(lambda term: _TERMS[term[0]], violation.message), help=help)
    is_the_models = broken.phase is not Phase.ENVELOPE and broken.name != "cloud-model-id"
    return violation._replace(message=_FROM_THE_MODEL * is_the_models + violation.message, help=help)
