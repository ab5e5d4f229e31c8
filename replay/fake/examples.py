"""Tool input that fits a schema."""

from __future__ import annotations

from typing import Any

from ..protocol.values import Json, as_dict, as_list

_BY_TYPE: dict[str, Any] = {
    "string": "example",
    "integer": 1,
    "number": 1,
    "boolean": True,
    "array": [],
    "object": {},
}


def example_input(schema: Json) -> Json:
    properties = as_dict(schema.get("properties"))
    return {
        name: _BY_TYPE.get(str(as_dict(properties.get(name)).get("type"))) for name in as_list(schema.get("required"))
    }
