"""A finding about a request through Converse, in Bedrock's words and with the level that it has there."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import takewhile

from ..protocol.blocks import THINKING_TYPES, type_of
from ..protocol.clouds import is_deployment
from ..protocol.conversation import MergedMessage
from ..protocol.dialects.converse import own_stop_reason
from ..protocol.exchange import Exchange
from .finding import Level
from .registry import Phase, Rule, Violation

# Bedrock puts this before each refusal that is the model's, and not its own.
FROM_THE_MODEL = "The model returned the following errors: "
NO_OBJECT = "The format of the value at {} is invalid. Provide a json object for the field and try again."
_BLANK = "The text field in the ContentBlock object at {} is blank. Add text to the text field, and try again."
EMPTY = (
    "The content field in the Message object at {} is empty. "
    "Add a ContentBlock object to the content field and try again."
)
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
_BETA_HEADER = re.compile(r"send the header `anthropic-beta: ([^`]+)`.*")


def broken_constraint(place: str, demand: str) -> str:
    """A refusal by the service model, which counts from 1."""
    place = re.sub(r"\d+", lambda index: f"{int(index[0]) + 1}.member", place)
    return f"1 validation error detected: Value at '{place}' failed to satisfy constraint: Member must {demand}"


def written_place(path: str, exchange: Exchange) -> str:
    return exchange.dialect.finding_path(path, exchange.written)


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
    return _BLANK.format(written_place(block, exchange).removesuffix(".text")) if path.startswith("messages") else None


def _cache_after_reasoning(path: str, exchange: Exchange) -> str | None:
    marked = (m for m in exchange.markers if m.prefix and path.startswith(f"{m.path}."))
    if any(m.prefix and type_of(m.prefix.message.blocks[m.block]) in THINKING_TYPES for m in marked):
        return (
            "Cache point cannot be inserted after reasoning block. Please remove the invalid cache point and try again."
        )
    return None


def _defined_twice(path: str, exchange: Exchange) -> str:
    name = exchange.params.tools[int(path.split(".")[1])]["name"]
    return f"The tool {name} is already defined at {written_place(path, exchange).partition('.toolSpec')[0]}."


# What Converse checks itself, before the model does, by the rule that it breaks. Each gives Bedrock's words for the
# violation at a path, or nothing where that is the model's to refuse.
_OWN_WORDS: dict[str, Callable[[str, Exchange], str | None]] = {
    **dict.fromkeys(("tool-result-missing", "tool-result-orphan", "tool-results-split"), _unpaired),
    **dict.fromkeys(("tool-result-duplicate", "tool-use-id-duplicate"), _repeated),
    **dict.fromkeys(("text-empty", "text-whitespace"), _blank),
    "user-content-empty": lambda path, _: EMPTY.format(path),
    "tool-use-input-not-object": lambda path, exchange: NO_OBJECT.format(written_place(path, exchange)),
    "is-error-not-boolean": lambda path, exchange: broken_constraint(
        written_place(path, exchange), "satisfy enum value set: [success, error]"
    ),
    "tool-name-duplicate": _defined_twice,
    "cache-on-ineligible-block": _cache_after_reasoning,
}
_HELP = {
    "is-error-not-boolean": "send `success` or `error` as the `status`, or leave the key out",
    "cache-not-used": 'add `{"cachePoint": {"type": "default"}}` after the last tool, system block or content block',
    "cache-control-invalid": 'send `{"cachePoint": {"type": "default"}}`, with an optional `ttl` of `5m` or `1h`',
    "tool-name-pattern": "use 1 to 64 letters, digits, `_` and `-`",
    "image-type-mismatch": "take `format` from the bytes, and not from a file name or a constant",
}


def _in_own_terms(text: str) -> str:
    text = _BETA_HEADER.sub(r"name `\1` in `additionalModelRequestFields.anthropic_beta`", text)
    return _TERM.sub(lambda term: _TERMS[term[0]], text)


def _worded(broken: Rule, violation: Violation, exchange: Exchange) -> Violation:
    help = _HELP.get(broken.name) or _in_own_terms(violation.help or broken.help)
    if broken.name in _OWN_WORDS and (words := _OWN_WORDS[broken.name](violation.path, exchange)):
        level = violation.level or (broken.level if exchange.was_accepted else Level.REJECTED)
        return violation._replace(message=words, level=level, help=help)
    if (violation.level or broken.level) is Level.REJECTED:
        is_the_models = broken.phase not in (Phase.ENVELOPE, Phase.RAISED) and broken.name != "cloud-model-id"
        return violation._replace(message=FROM_THE_MODEL * is_the_models + violation.message, help=help)
    # What is passed on to the model keeps the API's names.
    is_passed_on = written_place(violation.path, exchange).startswith("additionalModelRequestFields")
    message = violation.message if is_passed_on else _in_own_terms(violation.message)
    return violation._replace(message=message, help=help)


def as_converse_has_it(broken: Rule, violation: Violation, exchange: Exchange) -> Violation:
    """A violation of a rule about the API, in Converse's words and with the level that it has there."""
    if broken.family in (f"{__package__}.converse", f"{__package__}.rulebook"):
        return violation
    source = exchange.echoed.answer if exchange.echoed else None
    if broken.name == "discarded-turn-executed" and source and own_stop_reason(source) == "guardrail_intervened":
        violation = violation._replace(message=violation.message.replace("`refusal`", "`guardrail_intervened`"))
        violation = violation.as_advice("that is fine if the guardrail only masked some text")
    violation = _worded(broken, violation, exchange)
    is_model_hidden = is_deployment(exchange.params.model_id, exchange.envelope.platform)
    if is_model_hidden and exchange.was_accepted and (violation.level or broken.level) is Level.REJECTED:
        return violation.as_advice("it was answered, so the model behind the ARN may be another vendor's")
    return violation
