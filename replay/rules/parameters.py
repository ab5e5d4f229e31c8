"""Parameters that conflict, with each other or with the model"""

from __future__ import annotations

from collections.abc import Iterator

from ..protocol.exchange import Exchange
from ..protocol.models import NEW_VERSION, Model
from ..protocol.traffic import Envelope
from ..protocol.usage import recorded_usage
from ..protocol.values import as_dict
from .examples import assistant, body, pick, sent, tool, with_budget
from .finding import Level
from .registry import DOCS, ERRORS_PAGE, THINKING_PAGE, Phase, Violation, rule
from .request_facts import prefill, recorded_for_model, with_fallbacks

_LEAST_THINKING_BUDGET = 1024
_LEAST_TOP_P_WITH_THINKING = 0.95
_DEFAULT_TOP_P = 0.99
_BATCH_OUTPUT, _RETIRED_OUTPUT = "output-300k-2026-03-24", "output-128k-2025-02-19"
# Some frameworks send this for "no limit", and the API takes it so.
_UNSET_TOP_K = -1
_THINKING_ON = ("enabled", "adaptive")
_THINKING_OFF = ("disabled", "between_tools")
_TURN_OFF_BETWEEN_TOOLS = (
    'To turn thinking off on this model, send "thinking": {"type": "between_tools"} instead of {"type": "disabled"}.'
)


def _is_default_sampling(key: str, value: float, model: Model) -> bool:
    if key == "top_p":
        return value == _DEFAULT_TOP_P or (value > _DEFAULT_TOP_P and model.top_p_of_one)
    return (key, value) in (("temperature", 1), ("top_k", _UNSET_TOP_K))


def _output_limit(model: Model, envelope: Envelope) -> int | None:
    """The most that `max_tokens` may be, or `None` if that is unknown, as it is with a new beta for long output."""
    betas = envelope.betas
    if any(beta.startswith("output-") and beta not in (_BATCH_OUTPUT, _RETIRED_OUTPUT) for beta in betas or ()):
        return None
    is_raised = envelope.is_batch and (betas is None or _BATCH_OUTPUT in betas)
    return (is_raised and model.max_batch_output_tokens) or model.max_output_tokens


@rule(
    "max-tokens-too-high",
    Level.REJECTED,
    Phase.PARAMS,
    help="lower `max_tokens`",
    evidence="B: the thinking page; wording C",
    link=f"{DOCS}/about-claude/models/overview",
    example=lambda bad: body(model="claude-haiku-4-5-20251001", max_tokens=pick(bad, 64_001, 64)),
)
def max_tokens_too_high(exchange: Exchange) -> Iterator[Violation]:
    """`max_tokens` is above the model's limit. The beta for 300,000 tokens raises that only in a batch, and only on
    some models.
    """
    for place, params in with_fallbacks(exchange):
        asked, limit = params.data.get("max_tokens"), _output_limit(params.model, exchange.envelope)
        if asked and limit and asked > limit:
            yield Violation(
                f"{place}max_tokens: {asked} > {limit}, which is the maximum allowed number of output tokens "
                f"for {params.model_id}",
                f"{place}max_tokens",
            )


@rule(
    "sampling-param",
    Level.REJECTED,
    Phase.PARAMS,
    help="leave out `temperature`, `top_p` and `top_k`",
    evidence="B: the migration guide for 2026-10-21; wording C",
    link=f"{DOCS}/about-claude/model-deprecations",
    example=lambda bad: body(temperature=pick(bad, 0.2, 1)),
)
def sampling_param(exchange: Exchange) -> Iterator[Violation]:
    """API version 2026-10-21 takes no sampling parameter. On 2023-06-01, models from 4.7 on take only the
    default value. A `top_p` of 1 passes for that, except on Haiku 5.5.
    """
    for key in ("temperature", "top_p", "top_k"):
        if (value := exchange.params.data.get(key)) is None:
            continue
        if exchange.envelope.version == NEW_VERSION:
            yield Violation(f"`{key}` is not supported in API version {NEW_VERSION}.", key)
        elif not exchange.params.model.sampling and not _is_default_sampling(key, value, exchange.params.model):
            yield Violation(f"`{key}` is deprecated for this model.", key)


@rule(
    "temperature-with-top-p",
    Level.REJECTED,
    Phase.PARAMS,
    help="send one of `temperature` and `top_p`; a framework may add the other as a default",
    evidence="B: the migration guide; wording C",
    link=f"{DOCS}/about-claude/models/migration-guide",
    example=lambda bad: body(model="claude-haiku-4-5", temperature=0.5, **pick(bad, {"top_p": 0.9}, {})),
)
def temperature_with_top_p(exchange: Exchange) -> Iterator[Violation]:
    """Both `temperature` and `top_p` are set, on Haiku 5.5 or a model from Opus 4.1 to 4.6."""
    data = exchange.params.data
    if not exchange.params.model.temperature_with_top_p and None not in (data.get("temperature"), data.get("top_p")):
        message = "`temperature` and `top_p` cannot both be specified for this model. Please use only one."
        yield Violation(message, "top_p")


@rule(
    "tool-choice-forced-unsupported",
    Level.REJECTED,
    Phase.PARAMS,
    when_counting=True,
    help="use `auto`, and ask for the tool in the prompt",
    evidence="B: the errors page",
    link=ERRORS_PAGE,
    example=lambda bad: body(model="claude-sonnet-5-5", tools=[tool()], tool_choice={"type": pick(bad, "any", "auto")}),
)
def tool_choice_forced_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """`tool_choice` is `any` or `tool` on a model that cannot be forced."""
    if exchange.params.forces_tool and not exchange.params.model.forced_tools:
        yield Violation('tool_choice: type "tool" and "any" are not supported for this model.', "tool_choice")


@rule(
    "thinking-type-unsupported",
    Level.REJECTED,
    Phase.PARAMS,
    help="choose a `thinking.type` that the model takes, or leave `thinking` out",
    evidence="B: the errors page",
    link=ERRORS_PAGE,
    example=lambda bad: body(model=pick(bad, "claude-haiku-4-5", "claude-sonnet-4-6"), thinking={"type": "adaptive"}),
)
def thinking_type_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """The model does not have this `thinking.type`."""
    for place, params in with_fallbacks(exchange):
        if (kind := params.thinking.get("type")) not in params.model.refused_thinking:
            continue
        taken = [other for other in (*_THINKING_ON, *_THINKING_OFF) if other not in params.model.refused_thinking]
        if kind == "adaptive":
            message = "adaptive thinking is not supported on this model"
        elif kind == "disabled" and "between_tools" in taken:
            message = _TURN_OFF_BETWEEN_TOOLS
        else:
            message = f'"thinking.type.{kind}" is not supported for this model.'
        yield Violation(message, f"{place}thinking.type", [f"`{params.model_id}` takes: {', '.join(taken)}"])


@rule(
    "thinking-budget",
    Level.REJECTED,
    Phase.PARAMS,
    help="choose a budget of at least 1024 that is below `max_tokens`",
    evidence="A: the SDK's thinking type; wording C",
    link=f"{DOCS}/build-with-claude/extended-thinking",
    example=lambda bad: with_budget(max_tokens=1025 - bad),
)
def thinking_budget(exchange: Exchange) -> Iterator[Violation]:
    """`budget_tokens` is below 1,024, or not below `max_tokens`. With the beta for interleaved thinking it may
    be above `max_tokens`, so a request whose headers are unknown only gets advice if its model has that beta.
    """
    params, betas = exchange.params, exchange.envelope.betas
    if params.thinking.get("type") != "enabled":
        return
    budget, path = params.thinking["budget_tokens"] or 0, "thinking.budget_tokens"
    message = "`max_tokens` must be greater than `thinking.budget_tokens`."
    is_interleaved = any(beta.startswith("interleaved-thinking") for beta in betas or ())
    if budget < _LEAST_THINKING_BUDGET:
        problem = f"Input should be greater than or equal to {_LEAST_THINKING_BUDGET}"
        yield Violation(f"thinking.enabled.budget_tokens: {problem}", path)
    elif not 0 < params.data.get("max_tokens", 0) <= budget or is_interleaved:
        return
    elif betas is not None or not params.model.interleaved_budget:
        yield Violation(message, path)
    elif not (exchange.recorded and exchange.recorded.answer.message):
        notes = ["this is legal with the beta `interleaved-thinking-2025-05-14`, and the headers are unknown"]
        yield Violation(message, path, notes, level=Level.ADVICE)


@rule(
    "thinking-with-sampling",
    Level.REJECTED,
    Phase.PARAMS,
    help="leave out `temperature`, `top_p` and `top_k` while thinking is on",
    evidence="B: the thinking page; wording C",
    link=THINKING_PAGE,
    example=lambda bad: with_budget(temperature=pick(bad, 0.5, 1)),
)
def thinking_with_sampling(exchange: Exchange) -> Iterator[Violation]:
    """Thinking is on, and `temperature` is not 1, `top_k` is set, or `top_p` is below 0.95."""
    params = exchange.params
    if not params.model.name or params.thinking.get("type") not in _THINKING_ON:
        return
    when = "when thinking is enabled or in adaptive mode."
    if params.data.get("temperature") not in (None, 1):
        yield Violation(f"`temperature` may only be set to 1 {when}", "temperature")
    if params.data.get("top_k") not in (None, _UNSET_TOP_K):
        yield Violation(f"`top_k` must be unset {when}", "top_k")
    if (top_p := params.data.get("top_p")) is not None and top_p < _LEAST_TOP_P_WITH_THINKING:
        yield Violation(f"`top_p` must be greater than or equal to 0.95 or unset {when}", "top_p")


@rule(
    "thinking-with-prefill",
    Level.HARMFUL,
    needs="assistant_last",
    help="end with a user message, or turn thinking off",
    evidence="B against C: the thinking page forbids it, and a log of live calls shows a 200 without thinking",
    link=THINKING_PAGE,
    example=lambda bad: with_budget("Name a river", *[assistant("The")] * bad),
)
def thinking_with_prefill(exchange: Exchange) -> Iterator[Violation]:
    """The last message is assistant text while thinking is on. The API answers, but silently turns thinking off.
    A paused turn is exempt.
    """
    if exchange.params.thinking.get("type") in _THINKING_ON and (turn := prefill(exchange)):
        yield Violation("the response cannot be prefilled while thinking is on, so the model does not think", turn.path)


@rule(
    "effort-unsupported",
    Level.REJECTED,
    Phase.PARAMS,
    help="choose one of the levels that the model has, or leave `effort` out",
    evidence="A: a recorded 400",
    link=f"{DOCS}/build-with-claude/effort",
    example=lambda bad: body(model="claude-sonnet-4-6", output_config={"effort": pick(bad, "xhigh", "high")}),
)
def effort_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """The model does not have this effort level, or has none."""
    for place, params in with_fallbacks(exchange):
        effort, levels = params.output_config.get("effort"), params.model.effort_levels
        if effort is not None and levels is not None and effort not in levels:
            what = (
                f"effort level '{effort}'. Supported levels: {', '.join(levels)}" if levels else "the effort parameter"
            )
            yield Violation(f"This model does not support {what}.", f"{place}output_config.effort")


@rule(
    "effort-without-thinking",
    Level.REJECTED,
    Phase.PARAMS,
    help="lower the effort to `high`, or use adaptive thinking",
    evidence="B: the errors page",
    link=ERRORS_PAGE,
    example=lambda bad: body(
        model="claude-haiku-5-5", thinking={"type": "disabled"}, output_config={"effort": pick(bad, "xhigh", "high")}
    ),
)
def effort_without_thinking(exchange: Exchange) -> Iterator[Violation]:
    """Thinking is off at effort `xhigh` or `max`, on Opus 5, Sonnet 5.5 or Haiku 5.5."""
    for place, params in with_fallbacks(exchange):
        effort, is_off = params.output_config.get("effort"), params.thinking.get("type") in _THINKING_OFF
        if is_off and effort in ("xhigh", "max") and params.model.top_effort_needs_thinking:
            yield Violation(
                f"output_config.effort '{effort}' is not supported when thinking is disabled on this model. "
                "Use effort 'high' or below, or enable thinking.",
                f"{place}output_config.effort",
            )


@rule(
    "effort-changed-without-thinking",
    Level.REJECTED,
    needs="system_role",
    help="keep one effort for the whole conversation, or use adaptive thinking",
    evidence="B: the errors page",
    link=ERRORS_PAGE,
    example=lambda bad: sent(
        body(
            "Hi",
            assistant("Hello"),
            {"role": "system", "content": [], "output_config": {"effort": "low"}},
            "Go on",
            model="claude-sonnet-5-5",
            thinking={"type": pick(bad, "between_tools", "adaptive")},
        ),
        "mid-conversation-output-config-2026-07-01",
    ),
)
def effort_changed_without_thinking(exchange: Exchange) -> Iterator[Violation]:
    """A `system` message changes the effort while thinking is off, on Sonnet 5.5 or Haiku 5.5."""
    params = exchange.params
    if not params.model.effort_change_needs_thinking or params.thinking.get("type") not in _THINKING_OFF:
        return
    before = params.output_config.get("effort") or params.model.default_effort
    for index, message in enumerate(exchange.prefix.messages()):
        effort = as_dict(message.get("output_config")).get("effort")
        if effort and before and effort != before:
            yield Violation(
                f"messages.{index}: output_config.effort '{effort}' differs from the '{before}' in effect before it; "
                f"effort cannot change when thinking is disabled on this model. Use effort '{before}', or enable "
                "thinking.",
                f"messages.{index}.output_config.effort",
            )
        before = effort or before


@rule(
    "param-unsupported",
    Level.REJECTED,
    Phase.PARAMS,
    help="leave the parameter out for this model, or use a model that has it",
    evidence="B: the page of each parameter; wording C",
    link=f"{DOCS}/build-with-claude/overview",
    example=lambda bad: body(model=pick(bad, "claude-haiku-4-5", "claude-sonnet-5"), inference_geo="global"),
)
def param_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """The model does not have fast mode, `inference_geo`, task budgets or structured outputs. It is advice where
    sources disagree: on fast mode for Opus 4.8 and the 5.6 models, and on task budgets for Sonnet 5.
    """
    for place, params in with_fallbacks(exchange):
        model, lacks = params.model, f"'{params.model_id}' does not support"
        if params.data.get("speed") == "fast" and model.fast_mode == "refused":
            # Fast mode was taken away from some models, and their recordings stay valid.
            recorded = recorded_for_model(exchange, params.model_id)
            level = Level.ADVICE if recorded and recorded_usage(recorded.answer).get("speed") == "fast" else None
            violation = Violation(f"{lacks} the `speed` parameter.", f"{place}speed", level=level)
            yield from unless_disputed(violation, "fast_mode", model, exchange)
        if params.data.get("inference_geo") is not None and not model.inference_geo:
            yield Violation(f"{lacks} inference_geo.", "inference_geo")
        if params.output_config.get("task_budget") is not None and not model.task_budgets:
            message = "This model does not support user-configurable task budgets."
            violation = Violation(message, f"{place}output_config.task_budget")
            yield from unless_disputed(violation, "task_budgets", model, exchange)
        if params.output_config.get("format") is not None and not model.structured_outputs:
            yield Violation(f"{lacks} output format.", f"{place}output_config.format")
    if not exchange.params.model.structured_outputs:
        for path, _ in (found for found in exchange.tools.definitions if found.tool.get("strict")):
            yield Violation(f"'{exchange.params.model_id}' does not support strict tools.", f"{path}.strict")


def unless_disputed(violation: Violation, field: str, model: Model, exchange: Exchange) -> Iterator[Violation]:
    """The violation as it is or, where sources disagree, as advice, which a recorded answer makes needless."""
    if field not in model.disputed:
        yield violation
    elif not exchange.was_accepted:
        yield violation.as_advice("sources disagree on this, or it varies by platform")
