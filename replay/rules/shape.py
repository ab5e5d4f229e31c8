"""Request shape"""

from __future__ import annotations

from collections.abc import Iterator

from ..protocol.blocks import type_of
from ..protocol.exchange import Exchange
from ..protocol.traffic import COUNT_TOKENS
from ..protocol.values import as_dict
from .finding import Level
from .parts import Part, fresh_parts
from .registry import Phase, Violation, rule
from .shapes import BETA_KEYS, NOT_FOR_COUNTING, REQUIRED_BY_VARIANT, SHAPES, Shape

_LOGS = "C: logs of live calls"
_WRONG_SHAPE = "Input does not match the expected shape."


def _shaped_parts(exchange: Exchange) -> Iterator[tuple[Part, Shape]]:
    return ((p, SHAPES[p.kind]) for p in fresh_parts(exchange) if p.kind in SHAPES and isinstance(p.data, dict))


def _unknown_tag(kind: str) -> str:
    return f"Input tag '{kind}' found using 'type' does not match any of the expected tags"


def violation_at(part: Part, key: str, problem: str, *notes: str) -> Violation:
    path, wire_path = part.at(key)
    return Violation(f"{wire_path}: {problem}", path, notes)


@rule(
    "role-unknown",
    Level.REJECTED,
    Phase.SHAPE,
    help="send results as `tool_result` blocks in a `user` message, and instructions in `system`",
    evidence=_LOGS,
)
def role_unknown(exchange: Exchange) -> Iterator[Violation]:
    """A message has a role from another vendor's API, such as `tool` or `developer`."""
    for prefix in exchange.conversation.fresh_messages:
        if (role := prefix.message.role) in ("tool", "developer", "function", "human", "model", "ai"):
            message = f'messages: Unexpected role "{role}". Allowed roles are "user" or "assistant".'
            yield Violation(message, f"messages.{prefix.length - 1}.role")


_OTHER_VENDORS_TYPES = {
    "server tool": {"function": "send `name`, `description` and `input_schema` at the top of the tool"},
    "tool_choice": {"required": "the API calls this `any`", "function": "the API calls this `tool`"},
    "image_url block": {"image_url": "send an `image` block with a `source`"},
}


@rule(
    "type-unknown",
    Level.REJECTED,
    Phase.SHAPE,
    help="translate it to the Messages API's own form",
    evidence="C: bug reports",
)
def type_unknown(exchange: Exchange) -> Iterator[Violation]:
    """A tool, `tool_choice` or block has a `type` from another vendor's API. Other unfamiliar types pass."""
    for part in fresh_parts(exchange):
        if (
            part.kind in _OTHER_VENDORS_TYPES
            and (kind := type_of(as_dict(part.data))) in _OTHER_VENDORS_TYPES[part.kind]
        ):
            message = f"{part.wire_path.removesuffix(f'.{kind}')}: {_unknown_tag(kind)}"
            yield Violation(message, f"{part.path}.type", [_OTHER_VENDORS_TYPES[part.kind][kind]])


@rule("field-required", Level.REJECTED, Phase.SHAPE, help="add the missing key", evidence=_LOGS)
def field_required(exchange: Exchange) -> Iterator[Violation]:
    """A required key is absent."""
    for part, shape in _shaped_parts(exchange):
        by_variant = REQUIRED_BY_VARIANT.get((part.kind, type_of(part.data)))
        for key in (*shape.required, by_variant) if by_variant else shape.required:
            if key in part.data:
                continue
            counting = key == "max_tokens" and exchange.endpoint == COUNT_TOKENS
            # A system message may carry settings alone.
            if not counting and not (key == "content" and part.data.get("role") == "system"):
                yield violation_at(part, key, "Field required")


@rule(
    "field-type",
    Level.REJECTED,
    Phase.SHAPE,
    help="send the type that the field takes; leave a key out where it has no value",
    evidence=f"{_LOGS}; A: recorded 400s",
)
def field_type(exchange: Exchange) -> Iterator[Violation]:
    """A value has the wrong JSON type. The API does not coerce, so `"16"` and `16.0` are not integers."""
    for part in fresh_parts(exchange):
        if not isinstance(part.data, dict):
            problem = _WRONG_SHAPE if part.kind == "message" else "Input should be an object"
            yield Violation(f"{part.wire_path}: {problem}", part.path)
    for part, shape in _shaped_parts(exchange):
        for key, expected in shape.types.items():
            if key in part.data and type(part.data[key]) not in expected.types:
                problem = f"Input should be {expected.description}" if expected.description else _WRONG_SHAPE
                yield violation_at(part, key, problem)
        if part.kind == "block" and "type" in part.data:
            yield violation_at(part, "type", "Input should be a valid string")


@rule(
    "extra-field",
    Level.REJECTED,
    Phase.SHAPE,
    help="remove the key, or move it to where it belongs",
    evidence=_LOGS,
)
def extra_field(exchange: Exchange) -> Iterator[Violation]:
    """A key that is a known mistake. The API refuses every key that it does not know, but it learns new ones
    often, so an unfamiliar key passes here.
    """
    problem = "Extra inputs are not permitted"
    for part, shape in _shaped_parts(exchange):
        for key in part.data:
            if key in shape.mistakes:
                yield violation_at(part, key, problem, shape.mistakes[key])
    for key in exchange.sent_keys:
        if key in NOT_FOR_COUNTING and exchange.endpoint == COUNT_TOKENS:
            yield Violation(f"{key}: {problem}", key, ["`count_tokens` does not take it"])
        elif key in BETA_KEYS and exchange.envelope.betas == () and (exchange.thread or exchange.params.data.get(key)):
            yield Violation(f"{key}: {problem}", key, ["it is a beta field, and there is no `anthropic-beta` header"])


@rule(
    "field-range",
    Level.REJECTED,
    Phase.SHAPE,
    help="send a value from 0 to 1, or leave the key out",
    evidence="A: a recorded 400",
)
def field_range(exchange: Exchange) -> Iterator[Violation]:
    """`temperature` is outside its range."""
    temperature = exchange.params.data.get("temperature")
    if isinstance(temperature, int | float) and not 0 <= temperature <= 1:
        yield Violation("temperature: range: 0..1", "temperature")


@rule(
    "tool-use-input-not-object",
    Level.REJECTED,
    Phase.SHAPE,
    help="parse streamed input with a JSON parser before sending it back, and send `{}` for no arguments",
    evidence="C: logs of live calls and bug reports",
)
def tool_use_input_not_object(exchange: Exchange) -> Iterator[Violation]:
    """A call's `input` is a string, null, list or number."""
    for part in fresh_parts(exchange):
        if part.kind == "tool_use block" and not isinstance(part.data.get("input", {}), dict):
            yield violation_at(part, "input", "Input should be an object")


_JSON_NAMES = {dict: "an object", bool: "a boolean", int: "a number", float: "a number"}


@rule(
    "tool-result-content-type",
    Level.REJECTED,
    Phase.SHAPE,
    help="turn the tool's return value into text, with `json.dumps` or `str`",
    evidence=_LOGS,
)
def tool_result_content_type(exchange: Exchange) -> Iterator[Violation]:
    """A result's `content` is a dict, number or boolean. The SDK sends it as it is."""
    for part in fresh_parts(exchange):
        if part.kind == "tool_result block" and (found := _JSON_NAMES.get(type(part.data.get("content")))):
            problem = f"Found {found}, but `tool_result` content must either be a string or a list of content blocks."
            yield violation_at(part, "content", problem)


_RESULT_ITEMS = ("browser_state", "document", "image", "search_result", "text", "tool_reference")
# Any other type may be newer than this package.
_NEVER_RESULT_ITEMS = (
    *("json", "object", "string", "input_text", "output_text", "resource", "resource_link"),
    *("tool_use", "tool_result", "thinking"),
)


@rule(
    "tool-result-content-item",
    Level.REJECTED,
    Phase.SHAPE,
    help='send the list as one JSON string, or wrap each item as `{"type": "text", "text": ...}`',
    evidence=_LOGS,
)
def tool_result_content_item(exchange: Exchange) -> Iterator[Violation]:
    """A result's `content` is a list of something other than content blocks, such as rows of data."""
    for part in fresh_parts(exchange):
        content = part.data.get("content") if part.kind == "tool_result block" else None
        for index, item in enumerate(content if isinstance(content, list) else ()):
            if not isinstance(item, dict):
                yield violation_at(part, f"content.{index}", "Input should be an object")
            elif not type_of(item):
                yield violation_at(part, f"content.{index}.type", "Field required")
            elif item["type"] in _NEVER_RESULT_ITEMS:
                tags = ", ".join(f"'{tag}'" for tag in _RESULT_ITEMS)
                problem = f"{_unknown_tag(item['type'])}: {tags}"
                yield violation_at(part, f"content.{index}", problem)


@rule(
    "cache-control-invalid",
    Level.REJECTED,
    Phase.SHAPE,
    help='use `{"type": "ephemeral"}`, with an optional `ttl` of `5m` or `1h`',
    evidence=_LOGS,
)
def cache_control_invalid(exchange: Exchange) -> Iterator[Violation]:
    """`cache_control` is not an object, or has another `type` or `ttl`."""
    for part in fresh_parts(exchange):
        marker = as_dict(part.data).get("cache_control")
        if marker is None:
            continue
        if not isinstance(marker, dict):
            yield violation_at(part, "cache_control", "Input should be an object")
        elif "type" not in marker:
            yield violation_at(part, "cache_control.type", "Field required")
        elif marker["type"] != "ephemeral":
            yield violation_at(part, "cache_control.type", "Input should be 'ephemeral'")
        elif marker.get("ttl") not in (None, "5m", "1h"):
            path, wire_path = part.at("cache_control")
            yield Violation(f"{wire_path}.ephemeral.ttl: Input should be '5m' or '1h'", f"{path}.ttl")
