"""A user's additions to the catalogue: the `models` setting."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import date
from types import MappingProxyType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from ..errors import ReplayError, did_you_mean
from .clouds import without_ids
from .models import MODELS, Catalogue, Model, model_for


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


def _model(model_id: str, entry: object, models: Catalogue) -> Model:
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
            model = _model(without_ids(model_id), entry, models)
        except ReplayError as error:
            raise ReplayError(f"model `{model_id}`: {error}") from None
        models[model.name] = model
    return MappingProxyType(models)
