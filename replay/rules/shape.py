"""Request shape"""

from __future__ import annotations

from collections.abc import Iterable

from ..protocol.exchange import Exchange
from .betas import lacking_their_beta
from .evidence import CACHING_PAGE, HANDLING_CALLS_PAGE, LOGS, LOGS_AND_REPORTS, REFERENCE_PAGE
from .examples import answered, body, pick, text, tool, tool_result, tool_use, user
from .finding import Level
from .registry import Phase, Violation, rule
from .shape_faults import faults_of

_TYPES = "A: the SDK's request types; wording C"


@rule(
    "role-unknown",
    Level.REJECTED,
    Phase.SHAPE,
    needs="departure",
    help="send results as `tool_result` blocks in a `user` message, and instructions in `system`",
    evidence=_TYPES,
    link=REFERENCE_PAGE,
    example=lambda bad: body({"role": pick(bad, "tool", "user"), "content": "Hi"}),
)
def role_unknown(exchange: Exchange) -> Iterable[Violation]:
    """A message has a role that the API does not have, such as another vendor's `tool` or `developer`."""
    return faults_of("role-unknown", exchange)


@rule(
    "type-unknown",
    Level.REJECTED,
    Phase.SHAPE,
    needs="departure",
    help="translate it to the Messages API's own form",
    evidence=_TYPES,
    link=REFERENCE_PAGE,
    example=lambda bad: body(tools=[tool()], tool_choice={"type": pick(bad, "required", "any")}),
)
def type_unknown(exchange: Exchange) -> Iterable[Violation]:
    """A `type` comes from another vendor's API, belongs elsewhere in a request, or is not among the few that a
    `source` or `tool_choice` takes. Any other unfamiliar block or tool is `type-unfamiliar`.
    """
    return faults_of("type-unknown", exchange)


@rule(
    "type-unfamiliar",
    Level.ADVICE,
    Phase.SHAPE,
    needs="departure",
    help="check the spelling and the date; if the type is new, upgrade `anthropic`",
    evidence=_TYPES,
    link=REFERENCE_PAGE,
    example=lambda bad: body(tools=[{"type": pick(bad, "bash_20250142", "bash_20250124"), "name": "bash"}]),
)
def type_unfamiliar(exchange: Exchange) -> Iterable[Violation]:
    """A block, a tool, a context edit or `thinking` has a `type` that the SDK does not know. The API refuses
    those that it does not know either, but it learns new ones often.
    """
    return faults_of("type-unfamiliar", exchange)


@rule(
    "field-required",
    Level.REJECTED,
    Phase.SHAPE,
    needs="departure",
    help="add the missing key",
    evidence=_TYPES,
    link=REFERENCE_PAGE,
    example=lambda bad: body(tools=[tool()], tool_choice={"type": "tool"} | pick(bad, {}, {"name": "lookup"})),
)
def field_required(exchange: Exchange) -> Iterable[Violation]:
    """A required key is absent, at any depth."""
    return faults_of("field-required", exchange)


@rule(
    "field-type",
    Level.REJECTED,
    Phase.SHAPE,
    needs="departure",
    help="send the type that the field takes; leave a key out where it has no value",
    evidence=f"{_TYPES}; A: recorded 400s",
    link=REFERENCE_PAGE,
    example=lambda bad: body(max_tokens=pick(bad, 16.0, 16)),
)
def field_type(exchange: Exchange) -> Iterable[Violation]:
    """A value has the wrong JSON type. The API does not coerce, so `"16"` and `16.0` are not integers. Null for
    an optional key gets advice, unless the API is known to refuse it there.
    """
    return faults_of("field-type", exchange)


@rule(
    "field-value",
    Level.REJECTED,
    Phase.SHAPE,
    needs="departure",
    help="send one of the listed values; if the value is new, upgrade `anthropic`",
    evidence=_TYPES,
    link=REFERENCE_PAGE,
    example=lambda bad: body(service_tier=pick(bad, "priority", "auto")),
)
def field_value(exchange: Exchange) -> Iterable[Violation]:
    """A string is outside a closed list, such as an image's `media_type` or a built-in tool's `name`. A value
    that the installed SDK knows always passes.
    """
    return faults_of("field-value", exchange)


@rule(
    "extra-field",
    Level.REJECTED,
    Phase.SHAPE,
    help="remove the key, or move it to where it belongs",
    evidence=LOGS,
    link=REFERENCE_PAGE,
    example=lambda bad: body(user("Hi") | pick(bad, {"id": "msg_1"}, {})),
)
def extra_field(exchange: Exchange) -> Iterable[Violation]:
    """A key is a known mistake, belongs to another `type` of the same object, or lacks its beta header. Any
    other unfamiliar key is `field-unknown`.
    """
    return [*faults_of("extra-field", exchange), *lacking_their_beta(exchange, are_keys=True)]


@rule(
    "field-unknown",
    Level.ADVICE,
    Phase.SHAPE,
    needs="departure",
    help="check the spelling and the place; if the key is new, upgrade `anthropic`",
    evidence=LOGS,
    link=REFERENCE_PAGE,
    example=lambda bad: body(**{pick(bad, "stop_sequence", "stop_sequences"): ["END"]}),
)
def field_unknown(exchange: Exchange) -> Iterable[Violation]:
    """A key that the SDK does not know. The API refuses every key that it does not know either, but it learns
    new ones often.
    """
    return faults_of("field-unknown", exchange)


@rule(
    "tool-use-input-not-object",
    Level.REJECTED,
    Phase.SHAPE,
    needs="departure",
    help="parse streamed input with a JSON parser before sending it back, and send `{}` for no arguments",
    evidence=LOGS_AND_REPORTS,
    link="https://github.com/anthropics/claude-code/issues/6695",
    example=lambda bad: answered(tool_result(), calls=[tool_use(input=pick(bad, "{}", {}))]),
)
def tool_use_input_not_object(exchange: Exchange) -> Iterable[Violation]:
    """A call's `input` is a string, null, list or number."""
    return faults_of("tool-use-input-not-object", exchange)


@rule(
    "tool-result-content-type",
    Level.REJECTED,
    Phase.SHAPE,
    needs="departure",
    help="turn the tool's return value into text, with `json.dumps` or `str`",
    evidence=LOGS,
    link=HANDLING_CALLS_PAGE,
    example=lambda bad: answered(tool_result(content=pick(bad, {"n": 1}, '{"n": 1}'))),
)
def tool_result_content_type(exchange: Exchange) -> Iterable[Violation]:
    """A result's `content` is a dict, number or boolean. The SDK sends it as it is."""
    return faults_of("tool-result-content-type", exchange)


@rule(
    "tool-result-content-item",
    Level.REJECTED,
    Phase.SHAPE,
    needs="departure",
    help='send the list as one JSON string, or wrap each item as `{"type": "text", "text": ...}`',
    evidence=LOGS,
    link=HANDLING_CALLS_PAGE,
    example=lambda bad: answered(tool_result(content=[pick(bad, {"n": 1}, text('{"n": 1}'))])),
)
def tool_result_content_item(exchange: Exchange) -> Iterable[Violation]:
    """A result's `content` is a list of something other than content blocks, such as rows of data."""
    return faults_of("tool-result-content-item", exchange)


@rule(
    "cache-control-invalid",
    Level.REJECTED,
    Phase.SHAPE,
    needs="departure",
    help='use `{"type": "ephemeral"}`, with an optional `ttl` of `5m` or `1h`',
    evidence=_TYPES,
    link=CACHING_PAGE,
    example=lambda bad: body(cache_control=pick(bad, {"type": "persistent"}, None)),
)
def cache_control_invalid(exchange: Exchange) -> Iterable[Violation]:
    """`cache_control` is not an object, or has another `type` or `ttl`."""
    return faults_of("cache-control-invalid", exchange)
