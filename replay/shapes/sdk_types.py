"""Reads the request schema from the types of the installed `anthropic`. Importing this module takes seconds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cache, reduce
from os import PathLike
from types import NoneType, UnionType
from typing import IO, Annotated, Any, Union

import anthropic
from anthropic import types as stable
from anthropic.types import beta
from typing_extensions import Literal, NotRequired, Required, get_args, get_origin, get_type_hints, is_typeddict  # noqa: UP035

from .schema import Schema, Shape, merged, tag_key

_JSON_TYPES = {str: ["string"], int: ["integer"], float: ["integer", "number"], bool: ["boolean"], NoneType: ["null"]}
_ANYTHING = dict.fromkeys(("string", "integer", "number", "boolean", "null", "array", "object"), True)
_SEQUENCES = ("Iterable", "Sequence", "SequenceNotStr", "list")
# The SDK's parameter types hold these too.
_SENT_AS_HEADERS = ("betas", "user_profile_id", "workspace_id")


def _union(shapes: Iterable[Shape]) -> Shape:
    return reduce(merged, shapes, {})


def _shape(annotation: Any, place: str) -> Shape:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Required, NotRequired, Annotated):
        return _shape(arguments[0], place)
    if origin in (Union, UnionType):
        return _union(_shape(argument, place) for argument in arguments)
    if origin is Literal:
        return _union(
            {"string": [value]} if isinstance(value, str) else _shape(type(value), place) for value in arguments
        )
    if is_typeddict(annotation):
        return _object(annotation, place)
    if isinstance(origin, type) and issubclass(origin, Mapping):
        values = _shape(arguments[1], place)
        return {"object": True} if values == _ANYTHING else {"map": values}
    if getattr(origin, "__name__", None) in _SEQUENCES:
        return {"array": _shape(arguments[0], place)}
    if annotation in _JSON_TYPES:
        return dict.fromkeys(_JSON_TYPES[annotation], True)
    # The SDK turns these into one of the other members of their union before it sends them.
    is_converted = isinstance(base := origin or annotation, type) and issubclass(
        base, (IO, PathLike, anthropic.BaseModel)
    )
    return {} if is_converted else _ANYTHING


@cache
def _object(typed_dict: Any, place: str) -> Shape:
    hints = get_type_hints(typed_dict, include_extras=True)
    keys = {key: _shape(hint, key) for key, hint in hints.items() if place or key not in _SENT_AS_HEADERS}
    required = {key for key in keys if getattr(hints[key], "__origin__", None) is Required}
    tags = keys.get(tag_key(place), {}).get("string")
    if isinstance(tags, list):
        del keys[tag_key(place)]
        tags = tags if tag_key(place) in required else [*tags, ""]
    else:
        tags = [""]
    variant = {"required": [key for key in keys if key in required], "keys": keys}
    return {"object": dict.fromkeys(tags, variant)}


def _words(shape: Shape) -> Iterator[str]:
    for kind, asked in shape.items():
        if asked is True:
            continue
        if kind == "string":
            yield from asked
        elif kind == "object":
            for tag, variant in asked.items():
                yield from (tag, *variant["keys"])
                yield from (word for inner in variant["keys"].values() for word in _words(inner))
        else:
            yield from _words(asked)


def installed_schema() -> Schema:
    plain, with_betas = (
        {"messages": _shape(types.MessageCreateParams, ""), "count_tokens": _shape(types.MessageCountTokensParams, "")}
        for types in (stable, beta)
    )
    return Schema(
        anthropic.__version__,
        {endpoint: merged(with_betas[endpoint], plain[endpoint]) for endpoint in plain},
        sorted(name for member in get_args(stable.AnthropicBetaParam) for name in get_args(member)),
        sorted({*_words(with_betas["messages"])} - {*_words(plain["messages"])}),
    )
