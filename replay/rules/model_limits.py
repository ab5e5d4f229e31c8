"""Limits of models and API versions"""

from __future__ import annotations

from collections.abc import Iterator

from ..protocol.exchange import Exchange
from ..protocol.models import NEW_VERSION
from ..protocol.values import as_dict
from .finding import Level
from .registry import Phase, Violation, rule

_LEAST_THINKING_BUDGET = 1024
# Only an estimate this far past the window is sure to be past it.
_ESTIMATE_MARGIN = 2


def _is_default_sampling(key: str, value: float) -> bool:
    return (key == "temperature" and value == 1) or (key == "top_p" and value >= 0.99)


@rule(
    "sampling-param",
    Level.REJECTED,
    Phase.PARAMS,
    help="leave out `temperature`, `top_p` and `top_k`",
    evidence="B: the migration guide for 2026-10-21; wording C",
)
def sampling_param(exchange: Exchange) -> Iterator[Violation]:
    """API version 2026-10-21 takes no sampling parameter. On 2023-06-01, models from 4.7 on take only the
    default value.
    """
    for key in ("temperature", "top_p", "top_k"):
        if (value := exchange.params.data.get(key)) is None:
            continue
        if exchange.envelope.version == NEW_VERSION:
            yield Violation(f"`{key}` is not supported in API version {NEW_VERSION}.", key)
        elif not exchange.params.model.sampling and not _is_default_sampling(key, value):
            yield Violation(f"`{key}` is deprecated for this model.", key)


@rule(
    "version-2026-content",
    Level.REJECTED,
    help="put documents in user messages, and drop `citations` from user text",
    evidence="B: the versioning page; wording unknown",
)
def version_2026_content(exchange: Exchange) -> Iterator[Violation]:
    """On API version 2026-10-21, a `document` stands in an assistant message or user text has citations."""
    for block in exchange.conversation.fresh_blocks if exchange.envelope.version == NEW_VERSION else ():
        if block.role == "assistant" and block.type == "document":
            yield Violation(f"{block.wire_path}: `document` blocks cannot be in `assistant` messages", block.path)
        elif block.role == "user" and block.type == "text" and block.data.get("citations"):
            yield Violation(f"{block.wire_path}: text in `user` messages cannot have `citations`", block.path)


@rule(
    "max-tokens-too-high",
    Level.REJECTED,
    Phase.PARAMS,
    help="lower `max_tokens`",
    evidence="B: the thinking page; wording C",
)
def max_tokens_too_high(exchange: Exchange) -> Iterator[Violation]:
    """`max_tokens` is above the model's limit."""
    params = exchange.params
    asked, limit = params.data["max_tokens"], params.model.max_output_tokens
    raised_by_beta = any(beta.startswith("output-") for beta in exchange.envelope.betas or ())
    if limit is not None and asked > limit and not raised_by_beta:
        yield Violation(
            f"max_tokens: {asked} > {limit}, which is the maximum allowed number of output tokens "
            f"for {params.model_id}",
            "max_tokens",
        )


@rule(
    "prompt-too-long",
    Level.REJECTED,
    help="trim the history or shorten large tool results",
    evidence="A: a recorded 400",
)
def prompt_too_long(exchange: Exchange) -> Iterator[Violation]:
    """The input exceeds the context window. Tokens are estimated, so this trips only at twice the window."""
    window = exchange.params.model.context_window
    shortened_by_api = exchange.params.data.get("context_management") or "compaction" in exchange.prefix.features
    if window and exchange.estimated_tokens > window * _ESTIMATE_MARGIN and not shortened_by_api:
        message = f"prompt is too long: {exchange.estimated_tokens} tokens > {window} maximum"
        yield Violation(message, "messages", ["the number of tokens is an estimate"])


@rule(
    "too-many-images",
    Level.REJECTED,
    needs="image",
    help="drop old images from the history",
    evidence="B: the errors page; wording unknown",
)
def too_many_images(exchange: Exchange) -> Iterator[Violation]:
    """A request has more than 600 images, or more than 100 on a model with a 200,000-token window."""
    limit = 100 if exchange.params.model.context_window == 200_000 else 600
    if exchange.prefix.images > limit and not exchange.params.data.get("context_management"):
        yield Violation(f"messages: too many images: {exchange.prefix.images} > {limit}", "messages")


@rule(
    "tool-choice-forced-unsupported",
    Level.REJECTED,
    Phase.PARAMS,
    help="use `auto`, and ask for the tool in the prompt",
    evidence="B: the errors page",
)
def tool_choice_forced_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """`tool_choice` is `any` or `tool` on a model that cannot be forced."""
    if exchange.params.forces_tool and not exchange.params.model.forced_tools:
        yield Violation('tool_choice: type "tool" and "any" are not supported for this model.', "tool_choice")


@rule(
    "thinking-type-unsupported",
    Level.REJECTED,
    Phase.PARAMS,
    help="use `adaptive` on 4.6 and later models, and `enabled` with a budget on earlier ones",
    evidence="B: the errors page",
)
def thinking_type_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """The model does not have this `thinking.type`."""
    kind = exchange.params.thinking.get("type")
    if kind == "adaptive" and kind in exchange.params.model.refused_thinking:
        yield Violation("adaptive thinking is not supported on this model", "thinking.type")
    elif kind in exchange.params.model.refused_thinking:
        yield Violation(f'"thinking.type.{kind}" is not supported for this model.', "thinking.type")


@rule(
    "thinking-budget",
    Level.REJECTED,
    Phase.PARAMS,
    help="choose a budget of at least 1024 that is below `max_tokens`",
    evidence="A: the SDK's thinking type; wording C",
)
def thinking_budget(exchange: Exchange) -> Iterator[Violation]:
    """`budget_tokens` is below 1,024, or not below `max_tokens`."""
    params = exchange.params
    if params.thinking.get("type") != "enabled":
        return
    budget = params.thinking["budget_tokens"] or 0
    # Interleaved thinking spends one budget over a whole tool turn.
    interleaved = any(beta.startswith("interleaved-thinking") for beta in exchange.envelope.betas or ())
    if budget < _LEAST_THINKING_BUDGET:
        problem = f"Input should be greater than or equal to {_LEAST_THINKING_BUDGET}"
        yield Violation(f"thinking.enabled.budget_tokens: {problem}", "thinking.budget_tokens")
    elif 0 < params.data["max_tokens"] <= budget and not interleaved:
        yield Violation("`max_tokens` must be greater than `thinking.budget_tokens`.", "thinking.budget_tokens")


@rule(
    "effort-unsupported",
    Level.REJECTED,
    Phase.PARAMS,
    help="choose one of the levels that the model has",
    evidence="A: a recorded 400",
)
def effort_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """The model does not have this effort level."""
    effort = as_dict(exchange.params.data.get("output_config")).get("effort")
    levels = exchange.params.model.effort_levels
    if effort is not None and levels is not None and effort not in levels:
        message = f"This model does not support effort level '{effort}'. Supported levels: {', '.join(levels)}."
        yield Violation(message, "output_config.effort")
