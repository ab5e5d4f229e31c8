"""The request schema as plain data: how two are merged, how one is read, and how a request is held against it.

A shape maps each JSON type that a place takes to what it asks of such a value. `True` asks nothing.

    "string":  the closed list of values
    "array":   the shape of each item
    "map":     the shape of each value, for an object whose keys are free
    "object":  the variants by tag, each `{"required": [KEY], "keys": {KEY: shape}}`; "" is the one without a tag
"""

from __future__ import annotations

import json
from enum import Enum, auto
from typing import Any, NamedTuple

Shape = dict[str, Any]
_JSON_TYPES = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
    list: "array",
    dict: "object",
}


class Schema(NamedTuple):
    sdk_version: str
    # The body of each endpoint.
    bodies: dict[str, Shape]
    betas: list[str]
    # Keys and values that the SDK has in its beta types alone.
    beta_words: list[str]


def tag_key(place: str) -> str:
    """The key that tells apart the variants of an object that stands under the key `place`."""
    return "role" if place == "messages" else "type"


def merged(first: Shape, second: Shape) -> Shape:
    """The shape that takes whatever either takes."""
    shape = first | second
    for kind in first.keys() & second.keys():
        a, b = first[kind], second[kind]
        if a is True or b is True:
            shape[kind] = True
        elif kind == "string":
            shape[kind] = list(dict.fromkeys(a + b))
        elif kind == "object":
            shape[kind] = a | b | {tag: _merged_variant(a[tag], b[tag]) for tag in a if tag in b}
        else:
            shape[kind] = merged(a, b)
    return shape


def _merged_variant(first: Shape, second: Shape) -> Shape:
    a, b = first["keys"], second["keys"]
    return {
        "required": [key for key in first["required"] if key in second["required"]],
        "keys": a | b | {key: merged(a[key], b[key]) for key in a if key in b},
    }


def from_text(text: str) -> Schema:
    """The schema that `scripts/make_request_schema.py` saved as `text`."""
    saved = json.loads(text)
    shapes: dict[str, Shape] = {}

    def named(name: str) -> Shape:
        return shapes.get(name) or shapes.setdefault(name, dict.fromkeys(name.split("|"), True))

    def variant(keys: dict[str, str]) -> Shape:
        required = [key[:-1] for key in keys if key.endswith("!")]
        return {"required": required, "keys": {key.rstrip("!"): named(name) for key, name in keys.items()}}

    # A shape comes after those that it names.
    for name, shape in saved.pop("shapes").items():
        for kind, asked in shape.items():
            if isinstance(asked, dict):
                shape[kind] = {tag: variant(keys) for tag, keys in asked.items()}
            elif isinstance(asked, str):
                shape[kind] = named(asked)
        shapes[name] = shape
    return Schema(**saved | {"bodies": {endpoint: shapes[name] for endpoint, name in saved["bodies"].items()}})


class Part:
    """An object in a request. `steps` lead to it from the object that holds it."""

    __slots__ = ("data", "holder", "kind", "steps", "tag", "variants")

    def __init__(self, data: Any, holder: Part | None, steps: tuple[Any, ...], variants: Shape, tag: str) -> None:
        self.data = data
        self.holder = holder
        self.steps = steps
        self.variants = variants
        self.tag = tag
        # The key that it stands under, and its tag: `content:text`, `tools:custom`, `messages:user`, `metadata:`.
        self.kind = f"{steps[0]}:{tag}" if steps else "request"

    def path_to(self, *steps: object, on_wire: bool = False) -> str:
        """The path of a place in this object. `on_wire` names each variant as the API does: `tools.0.custom.name`."""
        is_message = self.steps[:1] == ("messages",)
        is_named = on_wire and (has_many_variants(self.variants) or self.tag == "ephemeral") and not is_message
        own = (*self.steps, *([self.tag] if is_named else []), *steps)
        return self.holder.path_to(*own, on_wire=on_wire) if self.holder else ".".join(map(str, own))


def has_many_variants(variants: Shape) -> bool:
    first, *others = variants.values()
    return any(other != first for other in others)


class Cause(Enum):
    MISSING_KEY = auto()
    EXTRA_KEY = auto()
    WRONG_TYPE = auto()
    # A string outside a closed list.
    WRONG_VALUE = auto()
    # The value is the object's tag, and no variant has it.
    UNKNOWN_TAG = auto()


class Departure(NamedTuple):
    cause: Cause
    part: Part
    # From `part` to the value.
    steps: tuple[Any, ...]
    value: Any = None
    # What the place takes.
    shape: Shape = {}  # noqa: RUF012 - never changed


class Walk:
    """Goes through a request beside its shape, and lists its objects and where it departs from the shape."""

    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.departures: list[Departure] = []

    def body(self, data: dict[str, Any], shape: Shape) -> None:
        self._keys(Part(data, None, (), shape["object"], ""))

    def value(self, value: Any, shape: Shape, holder: Part, steps: tuple[Any, ...]) -> None:
        kind = _JSON_TYPES.get(type(value), "")
        asked = shape.get(kind)
        if asked is True:
            return
        if kind == "object" and "map" in shape:
            for key, item in value.items():
                self.value(item, shape["map"], holder, (*steps, key))
        elif asked is None:
            self.departures.append(Departure(Cause.WRONG_TYPE, holder, steps, value, shape))
        elif kind == "object":
            self._object(value, shape, holder, steps)
        elif kind == "array":
            for index, item in enumerate(value):
                self.value(item, asked, holder, (*steps, index))
        elif value not in asked:
            self.departures.append(Departure(Cause.WRONG_VALUE, holder, steps, value, shape))

    def _object(self, data: dict[str, Any], shape: Shape, holder: Part, steps: tuple[Any, ...]) -> None:
        variants, key = shape["object"], tag_key(steps[0])
        tag = data.get(key)
        if "" in variants and (tag is None or len(variants) == 1):
            # A variant that may leave out its tag is listed under that tag first.
            self._keys(Part(data, holder, steps, variants, next(t for t in variants if variants[t] == variants[""])))
        elif key not in data:
            self.departures.append(Departure(Cause.MISSING_KEY, holder, (*steps, key)))
        elif not isinstance(tag, str):
            self.departures.append(Departure(Cause.WRONG_TYPE, holder, (*steps, key), tag, {"string": True}))
        elif tag and tag in variants:
            self._keys(Part(data, holder, steps, variants, tag))
        else:
            self.departures.append(Departure(Cause.UNKNOWN_TAG, holder, steps, tag, shape))

    def _keys(self, part: Part) -> None:
        self.parts.append(part)
        data, variant = part.data, part.variants[part.tag]
        for key in variant["required"]:
            if key not in data:
                self.departures.append(Departure(Cause.MISSING_KEY, part, (key,)))
        keys = variant["keys"]
        for key, value in data.items():
            shape = keys.get(key)
            if shape is None:
                if not part.tag or key != tag_key(part.steps[0]):
                    self.departures.append(Departure(Cause.EXTRA_KEY, part, (key,), value))
            # Most values are plain strings, which need no closer look.
            elif type(value) is not str or shape.get("string") is not True:
                self.value(value, shape, part, (key,))
