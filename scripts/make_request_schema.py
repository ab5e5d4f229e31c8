"""Writes the request schema from the types of the installed `anthropic`. Run it after each release of the SDK."""

import json
from collections import Counter
from typing import Any

from replay.shapes.known import SAVED_FILE
from replay.shapes.schema import Schema, Shape
from replay.shapes.sdk_types import installed_schema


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
    heading = json.dumps(schema._replace(bodies=bodies)._asdict(), indent=1).removesuffix("\n}")
    shapes = ",\n".join(f' "{name}": {text}' for text, name in names.items())
    return f'{heading},\n "shapes": {{\n{shapes}\n}}}}\n'


if __name__ == "__main__":
    schema = installed_schema()
    SAVED_FILE.write_text(to_text(schema), "utf-8")
    print(f"wrote {SAVED_FILE} from anthropic {schema.sdk_version}")
