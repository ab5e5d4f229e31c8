"""Request shape, limits and beta headers"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from math import inf
from typing import NamedTuple

from ..protocol.exchange import Exchange
from ..protocol.models import alias_of
from ..protocol.values import as_dict, as_list, as_text
from ..shapes.known import FEATURES, UNLISTED_BETAS, Feature, name_of, saved_schema, widest_schema
from ..shapes.schema import Cause, Part, Schema
from .examples import Example, answered, body, pick, sent, text, tool, tool_result, tool_use, user
from .finding import Level
from .registry import (
    CACHING_PAGE,
    DOCS,
    HANDLING_CALLS_PAGE,
    LOGS,
    LOGS_AND_REPORTS,
    REFERENCE_PAGE,
    Phase,
    Violation,
    rule,
)
from .request_facts import is_bare_cloud_body
from .shape_faults import EXTRA, faults_of, fresh_walk, nearest, unknown_tag, was_issued

_TYPES = "A: the SDK's request types; wording C"
_MOST_STOP_CHARACTERS = 2500
_GEOS = ["global", "us"]
_EMAIL = re.compile(r"[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){0,8}\.[A-Za-z]{2,24}")
_BETAS_PAGE = f"{DOCS}/api/beta-headers"
_FEATURES_OF = {
    kind: [feature for feature in FEATURES if kind in feature.kinds] for feature in FEATURES for kind in feature.kinds
}
_UNLISTED = [beta for betas in UNLISTED_BETAS.values() for beta in betas]


def _departure_rule(
    name: str,
    explanation: str,
    *,
    help: str,
    example: Example,
    level: Level = Level.REJECTED,
    evidence: str = _TYPES,
    link: str = REFERENCE_PAGE,
) -> None:
    """Register the rule for the departures from the SDK's shapes that `shape_faults` gives this name."""

    def check(exchange: Exchange) -> Iterable[Violation]:
        return faults_of(name, exchange)

    check.__doc__ = explanation
    rule(name, level, Phase.SHAPE, needs="departure", help=help, evidence=evidence, link=link, example=example)(check)


_departure_rule(
    "role-unknown",
    "A message has a role that the API does not have, such as another vendor's `tool` or `developer`.",
    help="send results as `tool_result` blocks in a `user` message, and instructions in `system`",
    example=lambda bad: body({"role": pick(bad, "tool", "user"), "content": "Hi"}),
)
_departure_rule(
    "type-unknown",
    "A `type` comes from another vendor's API, belongs elsewhere in a request, or is not among the few that a "
    "`source` or `tool_choice` takes. Any other unfamiliar block or tool is `type-unfamiliar`.",
    help="translate it to the Messages API's own form",
    example=lambda bad: body(tools=[tool()], tool_choice={"type": pick(bad, "required", "any")}),
)
_departure_rule(
    "type-unfamiliar",
    "A block, a tool, a context edit or `thinking` has a `type` that the SDK does not know. The API refuses those "
    "that it does not know either, but it learns new ones often.",
    level=Level.ADVICE,
    help="check the spelling and the date; if the type is new, upgrade `anthropic`",
    example=lambda bad: body(tools=[{"type": pick(bad, "bash_20250142", "bash_20250124"), "name": "bash"}]),
)
_departure_rule(
    "field-required",
    "A required key is absent, at any depth.",
    help="add the missing key",
    example=lambda bad: body(tools=[tool()], tool_choice={"type": "tool"} | pick(bad, {}, {"name": "lookup"})),
)
_departure_rule(
    "field-type",
    'A value has the wrong JSON type. The API does not coerce, so `"16"` and `16.0` are not integers. Null for an '
    "optional key gets advice, unless the API is known to refuse it there.",
    help="send the type that the field takes; leave a key out where it has no value",
    evidence=f"{_TYPES}; A: recorded 400s",
    example=lambda bad: body(max_tokens=pick(bad, 16.0, 16)),
)
_departure_rule(
    "field-value",
    "A string is outside a closed list, such as an image's `media_type` or a built-in tool's `name`. A value that "
    "the installed SDK knows always passes.",
    help="send one of the listed values; if the value is new, upgrade `anthropic`",
    example=lambda bad: body(service_tier=pick(bad, "priority", "auto")),
)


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
    return [*faults_of("extra-field", exchange), *_lacking_their_beta(exchange, are_keys=True)]


_departure_rule(
    "field-unknown",
    "A key that the SDK does not know. The API refuses every key that it does not know either, but it learns new "
    "ones often.",
    level=Level.ADVICE,
    help="check the spelling and the place; if the key is new, upgrade `anthropic`",
    evidence=LOGS,
    example=lambda bad: body(**{pick(bad, "stop_sequence", "stop_sequences"): ["END"]}),
)
_departure_rule(
    "tool-use-input-not-object",
    "A call's `input` is a string, null, list or number.",
    help="parse streamed input with a JSON parser before sending it back, and send `{}` for no arguments",
    evidence=LOGS_AND_REPORTS,
    link="https://github.com/anthropics/claude-code/issues/6695",
    example=lambda bad: answered(tool_result(), calls=[tool_use(input=pick(bad, "{}", {}))]),
)
_departure_rule(
    "tool-result-content-type",
    "A result's `content` is a dict, number or boolean. The SDK sends it as it is.",
    help="turn the tool's return value into text, with `json.dumps` or `str`",
    evidence=LOGS,
    link=HANDLING_CALLS_PAGE,
    example=lambda bad: answered(tool_result(content=pick(bad, {"n": 1}, '{"n": 1}'))),
)
_departure_rule(
    "tool-result-content-item",
    "A result's `content` is a list of something other than content blocks, such as rows of data.",
    help='send the list as one JSON string, or wrap each item as `{"type": "text", "text": ...}`',
    evidence=LOGS,
    link=HANDLING_CALLS_PAGE,
    example=lambda bad: answered(tool_result(content=[pick(bad, {"n": 1}, text('{"n": 1}'))])),
)
_departure_rule(
    "cache-control-invalid",
    "`cache_control` is not an object, or has another `type` or `ttl`.",
    help='use `{"type": "ephemeral"}`, with an optional `ttl` of `5m` or `1h`',
    link=CACHING_PAGE,
    example=lambda bad: body(cache_control=pick(bad, {"type": "persistent"}, None)),
)


class _Range(NamedTuple):
    """Bounds a number, or the length of a string or a list. The SDK's types hold no bounds."""

    key: str
    least: float = -inf
    most: float = inf
    # The API's words, where they are not the usual ones.
    problem: str | None = None


_DOWNLOAD = [_Range("download_id", 1, 4096), *(_Range(key, most=4096) for key in ("url", "path", "error"))]
_CITED_DOCUMENT = [_Range("document_index", 0), _Range("document_title", 1, 500)]
_SKILL = [_Range("skill_id", 1, 64), _Range("version", 1, 64)]
_POSITIVE = "Input should be greater than 0"
_USES = _Range("max_uses", 1, problem=_POSITIVE)
# By `Part.kind`, less any date. The bounds come from the API's reference, each feature's page, the SDK's
# docstrings and logs of live calls.
_RANGES = {
    "request": [
        _Range("model", 1),
        _Range("max_tokens", 0, problem="must be greater than or equal to 0"),
        _Range("temperature", 0, 1, "range: 0..1"),
        _Range("top_p", -1, 1, "range: 0..1"),
        _Range("top_k", -1, 100_000_000, "range: -1..100,000,000"),
        _Range("server_timeout_minutes", 15, 60),
        _Range("mcp_servers", most=20),
    ],
    "metadata:": [_Range("user_id", most=512)],
    "diagnostics:": [_Range("previous_message_id", most=256)],
    "compaction:summarize": [_Range("instructions", most=16_384)],
    "container:": [_Range("skills", most=20)],
    "skills:anthropic": _SKILL,
    "skills:custom": _SKILL,
    "task_budget:tokens": [_Range("total", 20_000), _Range("remaining", 0)],
    "content:tool_use": [_Range("name", 1, 200)],
    "content:document": [_Range("title", 1, 500), _Range("context", 1)],
    "content:tool_reference": [_Range("tool_name", 1, 256)],
    "citations:char_location": [*_CITED_DOCUMENT, _Range("start_char_index", 0)],
    "citations:content_block_location": [*_CITED_DOCUMENT, _Range("start_block_index", 0)],
    "citations:search_result_location": [_Range("search_result_index", 0), _Range("start_block_index", 0)],
    "citations:page_location": [*_CITED_DOCUMENT, _Range("start_page_number", 1)],
    "citations:web_search_result_location": [_Range("title", 1, 512), _Range("url", 1)],
    "content:compaction": [_Range("content", 1)],
    "keep:thinking_turns": [_Range("value", 1)],
    "keep:tool_uses": [_Range("value", 0)],
    "clear_at_least:input_tokens": [_Range("value", 0)],
    "trigger:input_tokens": [_Range("value", 1)],
    "trigger:tool_uses": [_Range("value", 1)],
    "tools:advisor": [_Range("max_tokens", 1024), _USES],
    "tools:web_search": [_USES],
    "tools:web_fetch": [_USES, _Range("max_content_tokens", 1, problem=_POSITIVE)],
    "tools:computer": [_Range("display_width_px", 1), _Range("display_height_px", 1), _Range("display_number", 0)],
    "tools:text_editor": [_Range("max_characters", 1)],
    "user_location:approximate": [
        _Range("country", 2, 2),
        *(_Range(key, 1, 255) for key in ("city", "region", "timezone")),
    ],
    "content:browser_state": [_Range("tabs", most=100), _Range("state_changes", most=200)],
    "tabs:": [_Range("tab_id", 1, 4096), _Range("title", most=4096), _Range("url", most=4096)],
    "state_changes:download_started": _DOWNLOAD,
    "state_changes:download_completed": [*_DOWNLOAD, _Range("size_bytes", 0)],
    "state_changes:download_failed": _DOWNLOAD,
}


def _ranges_of(part: Part) -> Sequence[_Range]:
    if part.kind == "trigger:input_tokens" and part.holder and part.holder.kind == "edits:compact_20260112":
        return [_Range("value", 50_000)]
    if part.kind == "request" and isinstance(part.data.get("fallbacks"), list):
        return [*_RANGES["request"], _Range("fallbacks", most=3)]
    # A tool that a message defines has the bounds of one in `tools`.
    return _RANGES.get(part.kind.partition("_20")[0].replace("definition:", "tools:"), ())


def _out_of_range(value: object, bounds: _Range) -> str | None:
    size = len(value) if isinstance(value, str | list) else value
    if not isinstance(size, int | float) or bounds.least <= size <= bounds.most:
        return None
    is_low = size < bounds.least
    bound = bounds.least if is_low else bounds.most
    if not isinstance(value, str | list):
        return bounds.problem or f"Input should be {'greater' if is_low else 'less'} than or equal to {bound}"
    subject, unit = ("String", "character") if isinstance(value, str) else ("List", "item")
    return f"{subject} should have at {'least' if is_low else 'most'} {bound} {unit}{'s' * (bound != 1)}"


@rule(
    "field-range",
    Level.REJECTED,
    Phase.SHAPE,
    help="send a value within the limit, or leave the key out",
    evidence=f"A: a recorded 400; B: the API's reference and each feature's page; {LOGS}",
    link=REFERENCE_PAGE,
    example=lambda bad: body(model="claude-haiku-4-5", temperature=pick(bad, 1.1, 1)),
    unless_accepted=True,
)
def field_range(exchange: Exchange) -> Iterator[Violation]:
    """A number is outside its range, or a string or list is too short or too long. Examples are a `temperature`
    above 1, a task budget below 20,000 tokens and a compaction trigger below 50,000.
    """
    walk = fresh_walk(exchange)
    mistyped = {(found.part, found.steps) for found in walk.departures if found.cause is Cause.WRONG_TYPE}
    for part in walk.parts:
        for bounds in _ranges_of(part):
            problem = _out_of_range(part.data.get(bounds.key), bounds)
            if problem and (part, (bounds.key,)) not in mistyped and not was_issued(part, (bounds.key,), exchange):
                yield Violation(f"{part.path_to(bounds.key, on_wire=True)}: {problem}", part.path_to(bounds.key))


@rule(
    "stop-sequence-invalid",
    Level.REJECTED,
    Phase.PARAMS,
    help="give each stop sequence a visible character, and keep the list short",
    evidence=LOGS_AND_REPORTS,
    link="https://github.com/BerriAI/litellm/issues/3286",
    example=lambda bad: body(stop_sequences=[pick(bad, "\n", "\nEND")]),
    unless_accepted=True,
)
def stop_sequence_invalid(exchange: Exchange) -> Iterator[Violation]:
    """A stop sequence is empty or all whitespace, or the sequences have more than 2,500 characters together."""
    sequences = as_list(exchange.params.data.get("stop_sequences"))
    for index, sequence in enumerate(sequences):
        if not sequence.strip():
            demand = "contain non-whitespace" if sequence else "be non-empty"
            yield Violation(f"stop_sequences: each stop sequence must {demand}", f"stop_sequences.{index}")
    if sum(map(len, sequences)) > _MOST_STOP_CHARACTERS:
        yield Violation(f"stop_sequences: total length: 0..{_MOST_STOP_CHARACTERS:,}", "stop_sequences")


@rule(
    "user-id-is-email",
    Level.REJECTED,
    Phase.PARAMS,
    help="send a UUID or a hash of the address",
    evidence=LOGS_AND_REPORTS,
    link=REFERENCE_PAGE,
    example=lambda bad: body(metadata={"user_id": pick(bad, "user@example.com", "user-1")}),
    unless_accepted=True,
)
def user_id_is_email(exchange: Exchange) -> Iterator[Violation]:
    """`metadata.user_id` is an email address."""
    if _EMAIL.fullmatch(as_text(as_dict(exchange.params.data.get("metadata")).get("user_id"))):
        problem = "user_id appears to contain an email address. Please send a uuid or hash value instead."
        yield Violation(f"metadata.user_id: {problem}", "metadata.user_id")


@rule(
    "inference-geo-unknown",
    Level.REJECTED,
    Phase.PARAMS,
    help="send `global` or `us`, or leave the key out",
    evidence="B: the page on data residency; wording C",
    link=f"{DOCS}/manage-claude/data-residency",
    example=lambda bad: body(inference_geo=pick(bad, "eu", "global")),
    unless_accepted=True,
)
def inference_geo_unknown(exchange: Exchange) -> Iterator[Violation]:
    """`inference_geo` names a region that the API does not offer."""
    if exchange.params.data.get("inference_geo") not in (None, *_GEOS):
        yield Violation(f"inference_geo: must be one of {_GEOS}", "inference_geo")


def _known_betas(schema: Schema | None) -> list[str]:
    return (schema or saved_schema()).betas + _UNLISTED


def _is_known(beta: str) -> bool:
    return beta in _known_betas(saved_schema()) or beta in _known_betas(widest_schema())


def _were_headers_accepted(exchange: Exchange) -> bool:
    """Whether the API took the request with these headers. In a replay, only the body is the recorded one."""
    return exchange.was_accepted and not exchange.issued.complete


def _may_replace(beta: str, feature: Feature) -> bool:
    """Whether a beta may unlock the feature too: one that we do not know, and no earlier one of the same name."""
    is_earlier = any(name_of(beta) == name_of(known) and beta < known for known in feature.betas)
    return beta not in _known_betas(saved_schema()) and not is_earlier


def _uses(part: Part, feature: Feature, exchange: Exchange) -> bool:
    if feature.models and alias_of(exchange.params.model_id) not in feature.models:
        return False
    if feature.key is None:
        return True
    value = part.data.get(feature.key)
    return feature.value in (value, type(value)) if feature.value else value is not None


def _was_issued_without(part: Part, exchange: Exchange) -> bool:
    """Whether a script gave the block to a request with the same betas, so that sending it back is no fault."""
    source = exchange.echoed
    return source is not None and source.envelope.betas == exchange.envelope.betas and part.data in source.content


def _has_left_beta(part: Part, feature: Feature) -> bool:
    """Whether the user's newer SDK has the feature in its stable types."""
    word = feature.value if isinstance(feature.value, str) else feature.key or part.tag
    schema = widest_schema()
    return schema is not None and word in saved_schema().beta_words and word not in schema.beta_words


def _missing_beta(part: Part, feature: Feature) -> Violation:
    if feature.key is None:
        assert part.holder is not None
        wire_path, problem = part.holder.path_to(*part.steps, on_wire=True), unknown_tag(part.tag)
        name, path = part.tag, part.path_to("type")
    else:
        wire_path, problem = part.path_to(feature.key, on_wire=True), feature.problem or EXTRA
        name, path = feature.key, part.path_to(feature.key)
    beta = feature.betas[0]
    help = f'send the header `anthropic-beta: {beta}`; with the SDK, pass `betas=["{beta}"]` to `client.beta.messages`'
    return Violation(f"{wire_path}: {problem}", path, [f"`{name}` needs the beta `{beta}` here"], help=help)


def _lacking_their_beta(exchange: Exchange, *, are_keys: bool) -> Iterator[Violation]:
    """The keys, or else the objects and values, that are sent without their beta. A bare body has no headers to judge.

    Keys are apart because the API calls them extra inputs, which makes them `extra-field`'s.
    """
    betas = exchange.envelope.betas
    if betas is None or is_bare_cloud_body(exchange):
        return
    for part in fresh_walk(exchange).parts:
        for feature in _FEATURES_OF.get(part.kind, ()):
            is_key = feature.key is not None and feature.value is None
            if is_key != are_keys or not _uses(part, feature, exchange) or not set(betas).isdisjoint(feature.betas):
                continue
            if _were_headers_accepted(exchange) or _was_issued_without(part, exchange) or _has_left_beta(part, feature):
                continue
            violation = _missing_beta(part, feature)
            if newer := next((beta for beta in betas if _may_replace(beta, feature)), None):
                violation = violation.as_advice(f"`{newer}` is not known here, and may serve as well")
            yield violation


@rule(
    "beta-header-missing",
    Level.REJECTED,
    Phase.SHAPE,
    help="name the feature's beta in the `anthropic-beta` header",
    evidence="B: each feature's page; A: the SDK's beta types; wording C",
    link=_BETAS_PAGE,
    example=lambda bad: sent(
        body(tools=[{"type": "computer_20251124", "name": "computer", "display_width_px": 8, "display_height_px": 8}]),
        *pick(bad, [], ["computer-use-2025-11-24"]),
    ),
)
def beta_header_missing(exchange: Exchange) -> Iterator[Violation]:
    """A beta tool, block or value is sent without its header. A beta key without its header is `extra-field`.
    A bare body is not judged, since it has no headers.
    """
    return _lacking_their_beta(exchange, are_keys=False)


@rule(
    "beta-unknown",
    Level.ADVICE,
    Phase.PARAMS,
    help="check the name and its date; the API answers 400 to a beta that it does not know",
    evidence="B: the page on beta headers",
    link=_BETAS_PAGE,
    example=lambda bad: sent(body(), pick(bad, "interleaved-thinking-2025-04-14", "interleaved-thinking-2025-05-14")),
)
def beta_unknown(exchange: Exchange) -> Iterator[Violation]:
    """`anthropic-beta` names a beta that neither the SDK nor the documentation lists. It may be new or private."""
    for beta in exchange.envelope.betas or ():
        if not (_were_headers_accepted(exchange) or _is_known(beta)):
            yield Violation(f"`{beta}` is not a known beta{nearest(beta, _known_betas(widest_schema()))}")
