"""The request schema as plain data: how two are merged, and how one is saved.

A shape maps each JSON type that a place takes to what it asks of such a value. `True` asks nothing.

    "string":  the closed list of values
    "array":   the shape of each item
    "map":     the shape of each value, for an object whose keys are free
    "object":  the variants by tag, each `{"required": [KEY], "keys": {KEY: shape}}`; "" is the one without a tag
"""

from __future__ import annotations

import json
from collections import Counter
from typing import Any, NamedTuple

Shape = dict[str, Any]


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


def to_text(schema: Schema) -> str:
    """The schema as it is saved: each distinct shape once, named after its first key, a line to a variant."""
    names: dict[str, str] = {}
    uses: Counter[str] = Counter()

    def name_of(shape: Shape, place: str) -> str:
        if all(asked is True for asked in shape.values()):
            return "|".join(sorted(shape))
        text = "{" + ", ".join(f'"{kind}": {written(kind, shape[kind], place)}' for kind in sorted(shape)) + "}"
        if text not in names:
            uses[place] += 1
            names[text] = f"#{place}{uses[place]}"
        return names[text]

    def written(kind: str, asked: Any, place: str) -> str:
        if asked is True or kind == "string":
            return json.dumps(asked)
        if kind != "object":
            return json.dumps(name_of(asked, place))
        lines = []
        for tag, variant in asked.items():
            keys = {key + "!" * (key in variant["required"]): name_of(s, key) for key, s in variant["keys"].items()}
            lines.append(f'\n  "{tag}": {json.dumps(keys)}')
        return "{" + ",".join(lines) + "}"

    bodies = {endpoint: name_of(shape, endpoint) for endpoint, shape in schema.bodies.items()}
    heading = json.dumps(schema._replace(bodies=bodies)._asdict(), indent=1).removesuffix("\n}")  # type: ignore[arg-type]
    shapes = ",\n".join(f' "{name}": {text}' for text, name in names.items())
    return f'{heading},\n "shapes": {{\n{shapes}\n}}}}\n'


def from_text(text: str) -> Schema:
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
