"""The catalogue of models, a user's additions to it, and the API's versions.

A model that is not in the catalogue skips the rules that depend on one.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import date
from functools import lru_cache
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

from ..errors import ReplayError, did_you_mean
from .clouds import without_ids
from .model_facts import ADDED_UP, FACTS

AS_OF = "2026-12-30"

OLD_VERSION = "2023-06-01"
NEW_VERSION = "2026-10-21"
API_VERSIONS = (NEW_VERSION, OLD_VERSION)


class Model(NamedTuple):
    """What is known of a model. The defaults claim no restriction, which is what an unknown model gets."""

    # Empty for an unknown model.
    name: str = ""
    snapshot: str | None = None
    released_on: str | None = None
    # As the sources state it. No clock changes it, so that no test turns red because a date has passed.
    lifecycle: Literal["active", "deprecated", "retired"] = "active"
    deprecated_on: str | None = None
    retires_on: str | None = None
    replacement: str | None = None
    context_window: int | None = None
    max_output_tokens: int | None = None
    # In a batch, with the beta for long output.
    max_batch_output_tokens: int | None = None
    min_cached_tokens: int | None = None
    prefill: bool = True
    sampling: bool = True
    # Without `sampling`, a model may still take 1 for the default of `top_p`, which is 0.99.
    top_p_of_one: bool = True
    temperature_with_top_p: bool = True
    system_role: bool = True
    thinks_by_default: bool | None = None
    refused_thinking: tuple[str, ...] = ()
    # With the beta for interleaved thinking, one budget is spent over a whole tool turn.
    interleaved_budget: bool = True
    # The model can check that nothing before a thinking block has changed.
    preserves_thinking: bool = False
    # That check is made unless the request turns it off.
    binds_thinking_to_prefix: bool = False
    # The other models with that check whose thinking this one is known to read, and so to check.
    reads_thinking_of: tuple[str, ...] = ()
    effort_levels: tuple[str, ...] | None = None
    default_effort: str | None = None
    # A `system` message may change the effort.
    effort_per_message: bool = True
    top_effort_needs_thinking: bool = False
    effort_change_needs_thinking: bool = False
    # What becomes of a request for `speed: "fast"`.
    fast_mode: Literal["fast", "standard", "refused"] = "fast"
    inference_geo: bool = True
    task_budgets: bool = True
    # The models that `fallbacks` may name.
    fallback_targets: tuple[str, ...] | None = None
    compaction: bool = True
    structured_outputs: bool = True
    # In the schema of a strict tool or an output format.
    refuses_nonstandard_keywords: bool = False
    high_resolution: bool | None = None
    forced_tools: bool = True
    programmatic_calls: bool = True
    tool_changes: bool = True
    refused_tools: tuple[str, ...] = ()
    # The `refused_tools` that Bedrock takes all the same.
    tools_on_bedrock: tuple[str, ...] = ()
    refused_advisors: tuple[str, ...] = ()
    # The fields, `fast_mode`, `task_budgets` or `system_role`, on which sources disagree, so that they give advice.
    disputed: tuple[str, ...] = ()

    @property
    def dated_id(self) -> str:
        return f"{self.name}-{self.snapshot}" if self.snapshot else self.name


Catalogue = Mapping[str, Model]


def _from_facts() -> Catalogue:
    models: dict[str, Model] = {}
    for fact in FACTS:
        for name in fact.models:
            model = models.get(name) or Model(name)
            added = {key: getattr(model, key) + fact.values.get(key, ()) for key in ADDED_UP}
            models[name] = model._replace(**fact.values | added)
    return MappingProxyType(models)


MODELS = _from_facts()

# Clouds and gateways wrap an id: `us.anthropic.claude-haiku-4-5-20251001-v1:0`, `claude-3-5-sonnet-v2@20241022`.
_WRAPPED_ID = re.compile(
    r"(claude-[a-z0-9.-]{1,40}?)(?:-v\d+(?=@))?(?:[-@]\d{8}|-latest|@default|@latest)?(?:-v\d+)?(?::\d+)?(?::\d+k)?$"
)
_UNWRAPPED_ID = re.compile(r"claude-(?!v\d|.*-v\d)[a-z0-9.-]+")
_OTHER_NAMES = {
    "claude-opus-4-0": "claude-opus-4",
    "claude-4-opus": "claude-opus-4",
    "claude-sonnet-4-0": "claude-sonnet-4",
    "claude-4-sonnet": "claude-sonnet-4",
    "claude-v2": "claude-2.1",
    "claude-instant": "claude-instant-1.2",
}
_GENERATION = re.compile(r"claude-[a-z]+-(\d{1,2})(?:-(\d{1,2}))?$")


@lru_cache(maxsize=256)
def alias_of(model_id: str) -> str:
    match = _WRAPPED_ID.search(model_id)
    return _OTHER_NAMES.get(match[1], match[1]) if match else model_id


def is_first_party(model_id: str) -> bool:
    """Whether the id is written as the Claude API and Foundry take it, and not for Bedrock, Vertex or a gateway."""
    return _UNWRAPPED_ID.fullmatch(model_id) is not None


def model_for(model_id: str, models: Catalogue = MODELS) -> Model:
    return models.get(model_id) or models.get(alias_of(model_id), Model())


def dated_id(model_id: str, models: Catalogue = MODELS) -> str:
    """The id that a response names: the API answers an alias with its dated id."""
    return models[model_id].dated_id if model_id in models else model_id


def has_dense_tokenizer(model_id: str) -> bool:
    """Whether the model is from 4.7 on, and so counts more tokens for the same text."""
    match = _GENERATION.match(alias_of(model_id))
    return match is not None and (int(match[1]), int(match[2] or 0)) >= (4, 7)


def _value_of(field: str, kind: Any, value: object) -> object:
    """`value` as the field of `Model` holds it."""
    kinds = (kind, *get_args(kind))
    if get_origin(kind) is Literal:
        fits, expected = value in get_args(kind), f"one of {', '.join(get_args(kind))}"
    elif tuple[str, ...] in kinds:
        value = tuple(value) if isinstance(value, list) else value
        fits, expected = isinstance(value, tuple) and all(isinstance(v, str) for v in value), "a list of strings"
    elif bool in kinds:
        fits, expected = isinstance(value, bool), "true or false"
    elif int in kinds:
        fits, expected = type(value) is int and value > 0, "a whole number above 0"
    elif field.endswith("_on"):
        try:
            return date.fromisoformat(str(value)).isoformat()
        except ValueError:
            fits, expected = False, "a date such as 2027-01-22"
    else:
        fits, expected = isinstance(value, str), "a string"
    if not fits:
        raise ReplayError(f"`{field.replace('_', '-')}` must be {expected}, not {value!r}")
    return value


def _own_model(model_id: str, entry: object, models: Catalogue) -> Model:
    if not isinstance(entry, Mapping):
        raise ReplayError("must be a table, such as { context-window = 200000 }")
    values = {str(key).replace("-", "_"): value for key, value in entry.items()}
    known = model_for(model_id, models)
    # An alias and its dated id are one model. Any other id, such as a cloud's, gets an entry of its own.
    is_known = model_id in (known.name, known.dated_id)
    identity = {"name": known.name, "snapshot": known.snapshot} if is_known else {"name": model_id, "snapshot": None}
    if "like" in values and not (known := model_for(like := str(values.pop("like")), models)).name:
        raise ReplayError(f"`like` names the unknown model `{like}`{did_you_mean(like, models)}")
    kinds = get_type_hints(Model)
    del kinds["name"]
    for field in sorted(values.keys() - kinds.keys()):
        if isinstance(values[field], Mapping):
            raise ReplayError("an id with a dot needs quotes around it, or TOML reads the dot as a new table")
        key, keys = field.replace("_", "-"), ["like", *(name.replace("_", "-") for name in kinds)]
        raise ReplayError(f"unknown key `{key}`{did_you_mean(key, keys) or '; the keys are ' + ', '.join(keys)}")
    fields: dict[str, Any] = identity | {field: _value_of(field, kinds[field], v) for field, v in values.items()}
    return known._replace(**fields)


def catalogue_with(own: Mapping[str, object]) -> Catalogue:
    """The catalogue with the user's models added or overridden."""
    if not own:
        return MODELS
    models = dict(MODELS)
    for model_id, entry in own.items():
        try:
            model = _own_model(without_ids(model_id), entry, models)
        except ReplayError as error:
            raise ReplayError(f"model `{model_id}`: {error}") from None
        models[model.name] = model
    return MappingProxyType(models)
