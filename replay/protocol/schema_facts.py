"""What rules and comparisons need to know of a JSON Schema."""

from __future__ import annotations

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote

from .values import Json, as_dict, as_list, as_text

_MAPS = ("properties", "patternProperties")
_LISTS = ("anyOf", "allOf", "oneOf", "prefixItems")
_SINGLES = ("items", "additionalProperties", "not")
_DEFINITIONS = ("$defs", "definitions")


def types_of(schema: Json) -> list[str]:
    declared = schema.get("type")
    return [kind for kind in as_list(declared) or [declared] if isinstance(kind, str)]


def _inline(schema: Any, where: str) -> Iterator[tuple[str, Json]]:
    if not isinstance(schema, dict):
        return
    yield where, schema
    for key, value in schema.items():
        if key in _SINGLES:
            yield from _inline(value, f"{where}/{key}")
        elif key in _MAPS or key in _LISTS:
            for step, child in as_dict(value).items() if key in _MAPS else enumerate(as_list(value)):
                yield from _inline(child, f"{where}/{key}/{step}")


def referenced(root: Json, reference: str) -> Any:
    """The part of `root` that a `$ref` such as `#/$defs/Place` points to, or `None`."""
    document, *steps = unquote(reference).split("/")
    part: Any = root if document == "#" else None
    for step in steps:
        members = {str(index): item for index, item in enumerate(part)} if isinstance(part, list) else as_dict(part)
        part = members.get(step.replace("~1", "/").replace("~0", "~"))
    return part


def _target(schema: Json) -> str:
    return as_text(schema.get("$ref"))


def _reachable(root: Json) -> dict[str, dict[str, Json]]:
    """The subschemas under the root and under each local `$ref` that it leads to."""
    found: dict[str, dict[str, Json]] = {}
    pending = ["#"]
    while pending:
        if (ref := pending.pop()) not in found and (target := referenced(root, ref)) is not None:
            found[ref] = dict(_inline(target, unquote(ref)))
            pending += [_target(schema) for schema in found[ref].values() if "$ref" in schema]
    return found


def subschemas(root: Json) -> dict[str, Json]:
    """The parts of a schema that are in use, by their place, such as `#/properties/city`."""
    return {where: schema for schemas in _reachable(root).values() for where, schema in schemas.items()}


def broken_references(root: Json) -> list[tuple[str, str]]:
    """The place and the target of each `$ref` to another document, or to a definition that the root lacks."""
    elsewhere = ("http://", "https://", *(f"#/{key}/" for key in _DEFINITIONS))
    targets = ((where, _target(schema)) for where, schema in subschemas(root).items())
    return [
        (where, target)
        for where, target in targets
        if referenced(root, target) is None and (target.startswith(elsewhere) or ".json" in target)
    ]


def reference_cycle(root: Json) -> str | None:
    """A cycle in the API's notation, such as `Node -> Node`."""
    graph = {ref: list(map(_target, schemas.values())) for ref, schemas in _reachable(root).items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return " -> ".join(unquote(ref).rpartition("/")[2] for ref in error.args[1])
    return None
