"""Bedrock, Vertex and Foundry"""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..protocol.blocks import type_of
from ..protocol.clouds import Platform
from ..protocol.exchange import Exchange
from ..protocol.media import attachments
from ..protocol.models import NEW_VERSION, has_dense_tokenizer, model_for
from ..protocol.tools import is_web_tool
from ..protocol.traffic import MESSAGES
from ..protocol.values import as_dict
from ..shapes.known import MISSING_BETAS, name_of
from .finding import Level
from .models import INVALID_ON_BEDROCK, may_be_served
from .registry import DOCS, Phase, Violation, rule

_BEDROCK_PAGE = f"{DOCS}/build-with-claude/claude-on-amazon-bedrock-legacy"

_VERSIONS = {Platform.BEDROCK: "bedrock-2023-05-31", Platform.VERTEX: "vertex-2023-10-16"}
_IN_THE_URL = {Platform.BEDROCK: ("model", "stream"), Platform.VERTEX: ("model",)}
_DATED_VERSION = re.compile(r"(?:bedrock-)?\d{4}-\d\d-\d\d")
# Bedrock serves these only through an inference profile.
_NEED_PROFILE = re.compile(r"anthropic\.claude-(?:(?:opus|sonnet)-4-(?:[156]\b|20250514)|haiku-4-5-2|3-7-)")

_AWS = (Platform.BEDROCK, Platform.MANTLE)
_AWS_AND_VERTEX = (*_AWS, Platform.VERTEX)
_ALL = (*_AWS_AND_VERTEX, Platform.FOUNDRY)
# The platforms that lack a kind of tool, by how its `type` begins.
_LACK_TOOL = {
    "web_search_": _AWS,
    "web_fetch_": _AWS_AND_VERTEX,
    "code_execution_": _AWS_AND_VERTEX,
    "advisor_": _ALL,
}
# Where the refusal of a URL is known, `source-url-unsupported` gives it.
_LACK_SOURCE = {"file": _AWS_AND_VERTEX, "url": (Platform.MANTLE,)}
_LACK_FIELD = {"mcp_servers": _AWS_AND_VERTEX, "fallbacks": _ALL, "inference_geo": _AWS_AND_VERTEX}


def _is_old_bedrock(exchange: Exchange) -> bool:
    """Whether the request is for a model before 4.7 on Bedrock, which serves those in another way."""
    name = model_for(exchange.params.model_id).name
    is_old = bool(name) and not has_dense_tokenizer(name) and "mythos" not in name
    return exchange.envelope.platform is Platform.BEDROCK and is_old


@rule(
    "cloud-body-invalid",
    Level.REJECTED,
    Phase.ENVELOPE,
    help="put `anthropic_version` in the body, and leave the model to the URL; on Bedrock, leave out `stream` too",
    evidence="A: what the SDK's cloud clients send; the refusals and their wording C",
    link=_BEDROCK_PAGE,
    unless_accepted=True,
)
def cloud_body_invalid(exchange: Exchange) -> Iterator[Violation]:
    """A body for Bedrock or Vertex is written as for the Claude API: it lacks `anthropic_version`, or has what the
    platform takes from the URL. Or a request to count tokens on Bedrock holds no request."""
    envelope = exchange.envelope
    if exchange.unreadable and exchange.unreadable.cause == "wrapping":
        help = "send the body for `invoke_model` as `input.invokeModel.body`; Converse is another API"
        yield Violation("messages-replay (not the API): `input.invokeModel.body` is missing or not base64", help=help)
    if envelope.platform not in _VERSIONS or exchange.unreadable or exchange.endpoint != MESSAGES:
        return
    help = f'add `"anthropic_version": "{_VERSIONS[envelope.platform]}"` to the body'
    if "anthropic_version" not in envelope.cloud_keys:
        yield Violation("anthropic_version: Field required", "anthropic_version", help=help)
    elif envelope.platform is Platform.BEDROCK and not _DATED_VERSION.fullmatch(envelope.cloud_version):
        yield Violation(f"Invalid API version: {envelope.cloud_version[:100]}", "anthropic_version", help=help)
    for key in _IN_THE_URL[envelope.platform]:
        if key in envelope.cloud_keys:
            help = f"leave `{key}` out of the body, as {envelope.platform.value} takes it from the URL"
            yield Violation(f"{key}: Extra inputs are not permitted", key, help=help)


@rule(
    "bedrock-automatic-caching",
    Level.REJECTED,
    Phase.PARAMS,
    help="put `cache_control` on the last block that is to be cached",
    evidence="B: the prompt caching page; wording unknown",
    link=f"{DOCS}/build-with-claude/prompt-caching",
    unless_accepted=True,
)
def bedrock_automatic_caching(exchange: Exchange) -> Iterator[Violation]:
    """A request to Bedrock has a top-level `cache_control`, for a model up to 4.6."""
    if exchange.params.data.get("cache_control") and _is_old_bedrock(exchange):
        yield Violation("cache_control: Extra inputs are not permitted", "cache_control")


@rule(
    "cloud-model-id",
    Level.REJECTED,
    Phase.PARAMS,
    help="use the id from the platform's own list of models",
    evidence="B: each platform's page; Bedrock's refusal and its wording C",
    link=_BEDROCK_PAGE,
)
def cloud_model_id(exchange: Exchange) -> Iterator[Violation]:
    """An id of the Claude API is sent to Bedrock. It is only advice where a recording shows an answer or the request
    is passed on, since a gateway may translate the id. So is any other id that is not in its platform's form, and one
    that Bedrock serves only through an inference profile.
    """
    platform, model_id = exchange.envelope.platform, exchange.params.model_id
    if platform not in _AWS_AND_VERTEX or exchange.was_accepted:
        return
    help = None
    if platform in _AWS and model_id.startswith("claude-"):
        problem = f"`{model_id}` is not an id of Bedrock, where each has `anthropic.` in it"
        if platform is Platform.BEDROCK and not may_be_served(exchange):
            yield Violation(INVALID_ON_BEDROCK, "model", [problem])
            return
    elif platform is Platform.BEDROCK and _NEED_PROFILE.match(model_id):
        problem = f"Bedrock serves `{model_id}` only through an inference profile"
        help = f"name a profile, such as `us.{model_id}`"
    elif platform is Platform.VERTEX and re.search(r"anthropic\.|-\d{8}$", model_id):
        problem = f"`{model_id}` is not an id of Vertex, which has no prefix and `@` before a date"
    else:
        return
    yield Violation(problem, "model", level=Level.ADVICE, help=help)


def _lacking_in_params(exchange: Exchange) -> Iterator[tuple[str, str]]:
    """The name and the path of each tool or field that the request's platform lacks."""
    params, platform, tools = exchange.params, exchange.envelope.platform, exchange.tools
    for path, tool in tools.definitions:
        if any(type_of(tool).startswith(prefix) and platform in lacking for prefix, lacking in _LACK_TOOL.items()):
            yield f"the tool `{type_of(tool)}`", f"{path}.type"
    for key, lacking in _LACK_FIELD.items():
        if params.data.get(key) and platform in lacking:
            yield f"`{key}`", key
    if platform in _AWS and params.data.get("speed") == "fast":
        yield "fast mode", "speed"
    if platform in _AWS_AND_VERTEX:
        if from_code := [path for path, tool in tools.callable_from_code if not is_web_tool(tool)]:
            yield "programmatic tool calling", f"{from_code[0]}.allowed_callers"
        if as_dict(params.data.get("container")).get("skills"):
            yield "skills", "container.skills"


def _lacking(exchange: Exchange) -> Iterator[tuple[str, str]]:
    if exchange.fresh_params:
        yield from _lacking_in_params(exchange)
        if exchange.envelope.version == NEW_VERSION and _is_old_bedrock(exchange):
            yield f"API version {NEW_VERSION} for models before 4.7", "anthropic_version"
    for placed in attachments(exchange.prefix, exchange.fresh_start):
        kind = type_of(placed.attachment.source)
        if exchange.envelope.platform in _LACK_SOURCE.get(kind, ()):
            yield f"`{kind}` sources", f"{placed.path}.source"


def _missing_betas(exchange: Exchange) -> Iterator[Violation]:
    platform = exchange.envelope.platform
    missing = {name for entry in MISSING_BETAS if platform in entry.platforms for name in entry.names}
    notes = ['Bedrock answers such a beta with a 400, "invalid beta flag"'] if platform in _AWS else []
    for beta in exchange.envelope.betas or ():
        if name_of(beta) in missing:
            message = f"{platform.value} is reported not to offer the beta `{beta}`"
            yield Violation(message, "", notes, help="leave the beta out on this platform")


@rule(
    "cloud-feature-unsupported",
    Level.ADVICE,
    help="check the platform's list of features; to have such requests refused, set this rule's level to `rejected`",
    evidence="B: each platform's page; betas C; what a platform answers is mostly unknown",
    link=f"{DOCS}/build-with-claude/overview",
)
def cloud_feature_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """The request uses a tool, a field or a beta that its platform is said to lack. It is only advice, since the
    platforms gain features on their own schedule."""
    platform = exchange.envelope.platform
    if platform is not Platform.API and not exchange.was_accepted:
        for feature, path in _lacking(exchange):
            yield Violation(f"{platform.value} does not offer {feature}", path)
        yield from _missing_betas(exchange) if exchange.fresh_params else ()
