"""Beta headers"""

from __future__ import annotations

from collections.abc import Iterator

from ..protocol.exchange import Exchange
from ..protocol.models import alias_of
from ..shapes.betas import FEATURES, UNLISTED_BETAS, Feature, name_of
from ..shapes.known import saved_schema, widest_schema
from ..shapes.schema import Part, Schema
from .examples import body, pick, sent
from .finding import Level
from .registry import DOCS, Phase, Violation, rule
from .request_facts import is_bare_cloud_body, was_accepted
from .shape_faults import EXTRA, fresh_walk, nearest, unknown_tag

_PAGE = f"{DOCS}/api/beta-headers"
_FEATURES_OF = {
    kind: [feature for feature in FEATURES if kind in feature.kinds] for feature in FEATURES for kind in feature.kinds
}
_UNLISTED = [beta for betas in UNLISTED_BETAS.values() for beta in betas]


def _known_betas(schema: Schema | None) -> list[str]:
    return (schema or saved_schema()).betas + _UNLISTED


def _is_known(beta: str) -> bool:
    return beta in _known_betas(saved_schema()) or beta in _known_betas(widest_schema())


def _were_headers_accepted(exchange: Exchange) -> bool:
    """Whether the API took the request with these headers. In a replay, only the body is the recorded one."""
    return was_accepted(exchange) and not exchange.issued.complete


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


def _violation(part: Part, feature: Feature) -> Violation:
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


def lacking_their_beta(exchange: Exchange, *, are_keys: bool) -> Iterator[Violation]:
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
            violation = _violation(part, feature)
            if newer := next((beta for beta in betas if _may_replace(beta, feature)), None):
                violation = violation.as_advice(f"`{newer}` is not known here, and may serve as well")
            yield violation


@rule(
    "beta-header-missing",
    Level.REJECTED,
    Phase.SHAPE,
    help="name the feature's beta in the `anthropic-beta` header",
    evidence="B: each feature's page; A: the SDK's beta types; wording C",
    link=_PAGE,
    example=lambda bad: sent(
        body(tools=[{"type": "computer_20251124", "name": "computer", "display_width_px": 8, "display_height_px": 8}]),
        *pick(bad, [], ["computer-use-2025-11-24"]),
    ),
)
def beta_header_missing(exchange: Exchange) -> Iterator[Violation]:
    """A beta tool, block or value is sent without its header. A beta key without its header is `extra-field`.
    A bare body is not judged, since it has no headers.
    """
    return lacking_their_beta(exchange, are_keys=False)


@rule(
    "beta-unknown",
    Level.ADVICE,
    Phase.PARAMS,
    help="check the name and its date; the API answers 400 to a beta that it does not know",
    evidence="B: the page on beta headers",
    link=_PAGE,
    example=lambda bad: sent(body(), pick(bad, "interleaved-thinking-2025-04-14", "interleaved-thinking-2025-05-14")),
)
def beta_unknown(exchange: Exchange) -> Iterator[Violation]:
    """`anthropic-beta` names a beta that neither the SDK nor the documentation lists. It may be new or private."""
    for beta in exchange.envelope.betas or ():
        if not (_were_headers_accepted(exchange) or _is_known(beta)):
            yield Violation(f"`{beta}` is not a known beta{nearest(beta, _known_betas(widest_schema()))}")
