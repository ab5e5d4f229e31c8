"""Tool input that fits its schema and that a loop may not expect.

Tools really run on it, so it holds no path, no shell syntax and no large number.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

from ..protocol.validation import types_of
from ..protocol.values import Json, as_dict, as_list
from .example_input import NOTHING, Builder, example_input

Style = Literal["empty", "awkward", "large"]

AWKWARD_TEXT = 'Zoë said "naïve", 東京 🏗️ {not: json}\n\ndata: C:\\new\tline'
_VALUES: dict[Style, dict[object, list[Any]]] = {
    "empty": {"string": [""], "integer": [0], "number": [0], "boolean": [False], "array": [[]]},
    "awkward": {"string": [AWKWARD_TEXT, "東京"], "integer": [-1], "number": [-0.5, 0.5]},
    "large": {"string": ["example " * 60, "example " * 8]},
}
_LARGE_ARRAY = 8


class _AwkwardBuilder(Builder):
    def __init__(self, root: Json, style: Style) -> None:
        super().__init__(root)
        self.style = style

    def listed(self, schema: Json, variant: int) -> list[Any]:
        choices = [schema, *map(as_dict, as_list(schema.get("anyOf")))]
        if self.style == "empty" and any("null" in types_of(each) for each in choices):
            return [None]
        # A default may be what keeps a switch such as `dry_run` safe.
        is_fixed = "const" in schema or "enum" in schema or isinstance(schema.get("default"), bool)
        return super().listed(schema, variant) if is_fixed or "pattern" in schema else []

    def of_type(self, kind: object, schema: Json, variant: int, refs: tuple[str, ...]) -> Iterator[Any]:
        # jsonschema does not check a format, and would let any of these pass for one.
        if "format" not in schema:
            yield from _VALUES[self.style].get(kind, [])
        if kind == "object" and self.style != "empty":
            values = {name: self.value(each, variant, refs) for name, each in as_dict(schema.get("properties")).items()}
            yield {name: value for name, value in values.items() if value is not NOTHING}
        if kind == "array" and self.style == "large":
            plain = Builder(self.root)
            yield from plain.arrays(schema | {"minItems": _LARGE_ARRAY}, variant, refs)
        yield from super().of_type(kind, schema, 0 if self.style == "empty" else variant, refs)


def awkward_input(schema: Json, style: Style) -> Json:
    """As with `example_input`, a caller that must be sure checks it with `input_problem`."""
    return example_input(schema, builder=lambda root: _AwkwardBuilder(root, style))
