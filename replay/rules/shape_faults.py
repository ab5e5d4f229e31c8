"""Where a request departs from the SDK's shapes, which rule that breaks, if any, and the API's words for it."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

from ..errors import did_you_mean
from ..protocol.blocks import KEPT, THINKING_TYPES, type_of
from ..protocol.dialects.bedrock import is_on_bedrock
from ..protocol.exchange import Exchange
from ..protocol.traffic import COUNT_TOKENS, MESSAGES
from ..protocol.values import Json
from ..shapes.known import saved_schema, widest_schema
from ..shapes.schema import Cause, Departure, Part, Schema, Shape, Walk, has_many_variants, tag_key
from .finding import Level
from .registry import Violation
from .request_facts import earlier_in_conversation, is_bare_cloud_body

EXTRA = "Extra inputs are not permitted"

# Where the API often learns a new `type`: blocks, tools, and what the model writes or thinks with.
_OPEN_PLACES = ("content", "tools", "definition", "citations", "caller", "edits", "thinking")
_DESCRIPTIONS = {
    "string": "a valid string",
    "number": "a valid number",
    "integer": "a valid integer",
    "boolean": "a valid boolean",
    "object": "an object",
    "map": "an object",
}
_FOUND = {dict: "an object", bool: "a boolean"}
_LONGEST_COMPARED = 80
_MOST_FAULTS = 200


def walk_of(exchange: Exchange, schema: Schema) -> Walk:
    walk, shape = Walk(), schema.bodies[exchange.endpoint]
    if exchange.fresh_params:
        held_apart: Json = {"messages": [], "thread": exchange.thread or None}
        walk.body(
            {key: held_apart[key] for key in held_apart if key in exchange.sent_keys} | exchange.params.data, shape
        )
    request = Part({}, None, (), shape["object"], "")
    message_shape = shape["object"][""]["keys"]["messages"]["array"]
    for prefix in exchange.conversation.fresh_messages:
        walk.value(prefix.message.data, message_shape, request, ("messages", prefix.length - 1))
    return walk


# Each shape rule asks about the request that is being judged.
@lru_cache(maxsize=1)
def fresh_walk(exchange: Exchange) -> Walk:
    return walk_of(exchange, saved_schema())


def was_issued(part: Part, steps: tuple[Any, ...], exchange: Exchange) -> bool:
    """Whether the place is in a block that comes back as it was issued, whose faults are not the client's."""
    while part.holder is not None and part.kind != "messages:assistant":
        part, steps = part.holder, part.steps
    if part.holder is None or steps[0] != "content" or len(steps) == 1:
        return False
    return any(part.data["content"][steps[1]] in source.content for source in earlier_in_conversation(exchange))


# The tables below hold mistakes that the API is known to refuse, each with its usual cause. The SDK's types cannot
# tell them from news.
def _caused_by(cause: str, words: str) -> dict[str, str]:
    return dict.fromkeys(words.split(), cause)


_OTHER_API = "this key belongs to another vendor's API"
_FROM_A_STREAM = "left over from assembling a stream"

# By the kind of the object, or by the key that it stands under.
_MISTAKEN_KEYS = {
    "request": {"disable_parallel_tool_use": "it belongs inside `tool_choice`"}
    | _caused_by("this is an option of the SDK, not a field of the body", "betas extra_headers extra_body")
    | _caused_by(
        _OTHER_API,
        "max_completion_tokens response_format stop n functions function_call frequency_penalty"
        " presence_penalty parallel_tool_calls logit_bias stream_options reasoning_effort",
    ),
    "messages": _caused_by(
        "the whole response was appended; send only its `role` and `content`",
        "id model stop_reason stop_sequence stop_details usage container",
    )
    | _caused_by(_OTHER_API, "tool_calls tool_call_id function_call name")
    | {"cache_control": "it belongs on a content block"},
    "content:text": _caused_by(
        "`model_dump()` of a streamed block adds it; append `response.content` itself", "parsed_output parsed"
    )
    | _caused_by("an MCP server or a framework adds it; keep only `type` and `text`", "annotations id"),
    "content:tool_use": _caused_by(_FROM_A_STREAM, "partial_json index") | {"arguments": _OTHER_API},
    "content:tool_result": _caused_by(_OTHER_API, "tool_call_id name")
    | _caused_by("the key is `is_error`", "isError error"),
    "tools:custom": _caused_by("the key is `input_schema`", "parameters inputSchema"),
}

_NOT_A_BLOCK = _caused_by(
    "turn it into a `text` block", "json object string input_text output_text resource resource_link"
)
_IMAGE_URL = {"image_url": "send an `image` block with a `source`"}
# By the key that the object stands under; `result` is the content of a `tool_result`.
_MISTAKEN_TAGS = {
    "tools": {"function": "send `name`, `description` and `input_schema` at the top of the tool"},
    "tool_choice": {"required": "the API calls this `any`", "function": "the API calls this `tool`"},
    "content": _IMAGE_URL,
    "result": _IMAGE_URL | _NOT_A_BLOCK,
}

# For a key that is usually missing or null for one reason.
_HELP = {
    ("content:thinking", "signature"): "a stream sends the signature in a `signature_delta` event of its own; "
    "keep it with the block, and store it with the history",
}

# For any fault in a message that has one of these keys, since its other keys are then OpenAI's too.
_OPENAI_KEYS = ("tool_calls", "tool_call_id", "function_call")
_OPENAI_HELP = (
    "this history is in OpenAI's format: turn each of `tool_calls` into a `tool_use` block of the assistant's "
    "`content`, and each `tool` message into a `tool_result` block of the next `user` message"
)

# The API takes null for some optional keys whose type has none, so only those seen to be refused are.
_NEVER_NULL = {
    "request": (
        *("tools", "tool_choice", "system", "thinking", "output_config", "service_tier", "stream"),
        *("temperature", "top_p", "top_k"),
    ),
    "messages:system": ("content",),
    "tools:custom": ("description",),
    "content:tool_use": ("caller",),
    "content:server_tool_use": ("caller",),
}
_NOT_FOR_COUNTING = (
    *("max_tokens", "stream", "metadata", "service_tier", "stop_sequences", "inference_geo", "thread"),
    *("temperature", "top_p", "top_k"),
)


def nearest(word: str, known: Iterable[str]) -> str:
    return did_you_mean(word[:_LONGEST_COMPARED], known, cutoff=0.5)


def unknown_tag(tag: str) -> str:
    return f"Input tag '{tag}' found using 'type' does not match any of the expected tags"


def one_of(values: Iterable[str]) -> str:
    *others, last = (f"'{value}'" for value in values if value)
    return f"Input should be {', '.join(others)} or {last}" if others else f"Input should be {last}"


def _expected(shape: Shape) -> str:
    if "array" in shape:
        return "Input should be a valid array"
    if isinstance(shape.get("string"), list) and "object" not in shape:
        return one_of(shape["string"])
    kinds = [kind for kind in _DESCRIPTIONS if kind in shape and not (kind == "integer" and "number" in shape)]
    return f"Input should be {' or '.join(_DESCRIPTIONS[kind] for kind in kinds)}"


@cache
def _block_types() -> set[str]:
    message = saved_schema().bodies[MESSAGES]["object"][""]["keys"]["messages"]["array"]["object"]["user"]
    blocks = message["keys"]["content"]["array"]["object"]
    return {*blocks, *blocks["tool_result"]["keys"]["content"]["array"]["object"]}


@cache
def _homes_of_settings() -> dict[str, str]:
    """The paths of the settings that are easily put one level too high or into the wrong object, by their keys."""
    request = saved_schema().bodies[MESSAGES]["object"][""]["keys"]
    return {
        key: f"{holder}.{key}"
        for holder in ("output_config", "thinking", "metadata")
        for variant in request[holder]["object"].values()
        for key in variant["keys"]
    }


def _may_be_from_converse(exchange: Exchange) -> bool:
    """Whether the request may be Converse's. A cassette has the API's form, in which only the model's id shows it."""
    is_stored = exchange.envelope.has_key is None and not exchange.envelope.is_cloud
    return bool(exchange.written) or (is_stored and is_on_bedrock(exchange.params.model_id))


def _is_legal(departure: Departure, exchange: Exchange) -> bool:
    """Whether the API takes more here than the SDK's types do, or a rule of another family speaks."""
    cause, part, (key, *_), value, _ = departure
    if KEPT in (key, value) and cause in (Cause.EXTRA_KEY, Cause.UNKNOWN_TAG):
        return _may_be_from_converse(exchange)
    if part.kind == "request":
        may_lack = {"model": is_bare_cloud_body(exchange), "max_tokens": _may_be_from_converse(exchange)}
        return cause is Cause.MISSING_KEY and may_lack.get(key, False)
    if part.kind == "content:tool_result":
        return key == "is_error" or (departure.steps == ("content",) and value is None)
    # Recorded responses have this key, though the SDK's types do not.
    if part.tag.endswith("code_execution_result"):
        return departure.steps == ("abort_reason",)
    if part.tag in THINKING_TYPES:
        return departure.steps == ("cache_control",)
    if cause is Cause.EXTRA_KEY and "_toolset_" in part.tag:
        return (key, value) in (("allowed_callers", ["direct"]), ("strict", False))
    # A version of code execution that is newer than the schema may call tools too.
    if key == "allowed_callers" and cause is Cause.WRONG_VALUE:
        return any(type_of(tool) == value for _, tool in exchange.tools.definitions)
    return False


def _is_in_marker(departure: Departure) -> bool:
    return departure.steps[0] == "cache_control" or departure.part.kind == "cache_control:ephemeral"


class _Fault:
    """A departure, with a method for each cause that gives the name of the broken rule and the violation."""

    def __init__(self, departure: Departure, exchange: Exchange) -> None:
        self.cause, self.part, self.steps, self.value, self.shape = departure
        self.exchange = exchange
        self.key = self.steps[0]
        self.in_result = self.part.kind == "content:tool_result" and self.key == "content"
        self.in_marker = _is_in_marker(departure)

    def _refusal(self, rule: str, problem: str, *notes: str, beyond: tuple[str, ...] = ()) -> tuple[str, Violation]:
        if self.in_marker and self.cause is not Cause.EXTRA_KEY:
            rule = "cache-control-invalid"
        elif self.in_result:
            rule = "tool-result-content-item" if self.steps[1:] else "tool-result-content-type"
        steps = (*self.steps, *beyond)
        message = f"{self.part.path_to(*steps, on_wire=True)}: {problem}"
        is_openai = self.part.kind.startswith("messages:") and any(key in self.part.data for key in _OPENAI_KEYS)
        help = _OPENAI_HELP if is_openai else _HELP.get((self.part.kind, self.key))
        return rule, Violation(message, self.part.path_to(*steps), notes, help=help)

    def _advice(self, rule: str, message: str, *beyond: str) -> tuple[str, Violation]:
        return rule, Violation(message, self.part.path_to(*self.steps, *beyond), level=Level.ADVICE)

    def missing_key(self) -> tuple[str, Violation]:
        return self._refusal("field-required", "Field required")

    def wrong_value(self) -> tuple[str, Violation]:
        note = f"it is `{self.value}`{nearest(self.value, self.shape['string'])}"
        return self._refusal("field-value", _expected(self.shape), note)

    def wrong_type(self) -> tuple[str, Violation]:
        is_optional = self.key not in self.part.variants[self.part.tag]["required"]
        is_never_null = self.key in _NEVER_NULL.get(self.part.kind, ()) and not self.exchange.was_accepted
        may_be_null = is_optional and not is_never_null
        if self.value is None and self.steps == (self.key,) and may_be_null:
            return self._advice("field-type", f"`{self.key}` is null, which the SDK's types do not allow")
        if self.part.kind == "content:tool_use" and self.key == "input":
            return self._refusal("tool-use-input-not-object", _expected(self.shape))
        if self.in_result and not self.steps[1:]:
            found = _FOUND.get(type(self.value), "a number")
            problem = f"Found {found}, but `tool_result` content must either be a string or a list of content blocks."
        elif self.key == "input_schema" or (self.key == "messages" and len(self.steps) == 2):
            problem = "Input does not match the expected shape."
        else:
            problem = _expected(self.shape)
        return self._refusal("field-type", problem)

    def extra_key(self) -> tuple[str, Violation]:
        part, key, keys = self.part, self.key, self.part.variants[self.part.tag]["keys"]
        place = part.kind.partition(":")[0]
        cause = _MISTAKEN_KEYS.get(part.kind, {}).get(key) or _MISTAKEN_KEYS.get(place, {}).get(key)
        owners = [tag for tag, variant in part.variants.items() if tag and key in variant["keys"]]
        if part.kind == "request" and self.exchange.endpoint == COUNT_TOKENS and key in _NOT_FOR_COUNTING:
            cause = "`count_tokens` does not take it"
        elif part.kind == "fallbacks:" or (part.holder is not None and part.holder.kind == "configs:"):
            cause = f"the API takes only {', '.join(f'`{known}`' for known in keys)} here"
        elif owners and not cause:
            cause = f"`{part.tag}` does not take this key, though `{owners[0]}` does"
        if cause:
            return self._refusal("extra-field", EXTRA, cause)
        home = _homes_of_settings().get(key) if place in ("request", "thinking", "output_config") else None
        hint = f"; did you mean `{home}`?" if home else nearest(key, keys)
        return self._advice("field-unknown", f"`{key}` is not a known key here{hint}")

    def unknown_tag(self) -> tuple[str, Violation]:
        tag, variants = self.value, self.shape["object"]
        if tag_key(self.key) == "role":
            message = f'messages: Unexpected role "{tag}". Allowed roles are "user" or "assistant".'
            return "role-unknown", Violation(message, self.part.path_to(*self.steps, "role"))
        hint = nearest(tag, variants)
        mistake = _MISTAKEN_TAGS.get("result" if self.in_result else self.key, {}).get(tag)
        notes = [mistake or f"it is `{tag}`{hint}"]
        is_misplaced_block = self.key in ("content", "system") and tag in _block_types()
        if self.key in _OPEN_PLACES and not (mistake or is_misplaced_block):
            return self._advice("type-unfamiliar", f"`{tag}` is not a known `type` here{hint}", "type")
        if not has_many_variants(variants):
            return self._refusal("field-value", one_of(variants), *notes, beyond=("type",))
        tags = ", ".join(f"'{known}'" for known in sorted(variants) if known)
        rule, violation = self._refusal("type-unknown", f"{unknown_tag(tag)}: {tags}", *notes)
        return rule, violation if self.in_result else violation._replace(path=f"{violation.path}.type")


_MEANINGS = {
    Cause.MISSING_KEY: _Fault.missing_key,
    Cause.EXTRA_KEY: _Fault.extra_key,
    Cause.WRONG_TYPE: _Fault.wrong_type,
    Cause.WRONG_VALUE: _Fault.wrong_value,
    Cause.UNKNOWN_TAG: _Fault.unknown_tag,
}
# What the API can come to accept without breaking anyone.
_MAY_BE_NEW = (Cause.EXTRA_KEY, Cause.WRONG_VALUE, Cause.UNKNOWN_TAG)


def _is_excused(departure: Departure, exchange: Exchange) -> bool:
    # A replay takes a request for the recorded one whatever its markers hold.
    is_news = departure.cause in _MAY_BE_NEW and exchange.was_accepted and not _is_in_marker(departure)
    return is_news or _is_legal(departure, exchange) or was_issued(departure.part, departure.steps, exchange)


def _distinct(walk: Walk, exchange: Exchange) -> list[Departure]:
    """The first departure of each sort, since a client that adds a key of its own adds it to every block."""
    firsts: dict[tuple[object, ...], Departure] = {}
    for departure in walk.departures:
        cause, part, steps, value, _ = departure
        named = value if cause in (Cause.WRONG_VALUE, Cause.UNKNOWN_TAG) else type(value)
        sort = (cause, part.kind, named, *(step if isinstance(step, str) else 0 for step in steps))
        if sort not in firsts and not _is_excused(departure, exchange):
            firsts[sort] = departure
            if len(firsts) == _MOST_FAULTS:
                break
    return list(firsts.values())


@lru_cache(maxsize=1)
def _faults_by_rule(exchange: Exchange) -> dict[str, list[Violation]]:
    faults: dict[str, list[Violation]] = {}
    departures = _distinct(fresh_walk(exchange), exchange)
    schema = widest_schema() if departures else saved_schema()
    if schema is not None and schema is not saved_schema():
        departures = _distinct(walk_of(exchange, schema), exchange)
    for departure in departures:
        rule, violation = _MEANINGS[departure.cause](_Fault(departure, exchange))
        if schema is None and departure.cause in _MAY_BE_NEW:
            violation = violation.as_advice("the installed SDK is newer than messages-replay can read, and may know it")
        faults.setdefault(rule, []).append(violation)
    return faults


def faults_of(rule: str, exchange: Exchange) -> Iterable[Violation]:
    return _faults_by_rule(exchange).get(rule, ())
