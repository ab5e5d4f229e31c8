"""What the rules about tools need to know of a JSON Schema."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from graphlib import CycleError, TopologicalSorter

from ..protocol.values import Json, as_dict, as_list, as_text

_MAPS = ("properties", "patternProperties")
_LISTS = ("anyOf", "allOf", "oneOf", "prefixItems")
_SINGLES = ("items", "additionalProperties", "not")


@cache
def _metaschema() -> Callable[[Json], bool]:
    import jsonschema_rs

    # The library bundles this document, and the schema under test is only data, so nothing is fetched.
    return jsonschema_rs.Draft202012Validator({"$ref": "https://json-schema.org/draft/2020-12/schema"}).is_valid


def is_valid_schema(schema: Json) -> bool:
    return _metaschema()(schema)


def _inline(schema: Json) -> Iterator[Json]:
    yield schema
    children = [child for key in _MAPS for child in as_dict(schema.get(key)).values()]
    children += [child for key in _LISTS for child in as_list(schema.get(key))]
    for child in [*children, *(schema.get(key) for key in _SINGLES)]:
        if isinstance(child, dict):
            yield from _inline(child)


def _reachable(root: Json) -> dict[str, list[Json]]:
    """The subschemas under the root and under each local `$ref` that it leads to."""
    definitions = {"#": root} | {
        f"#/{key}/{name}": as_dict(schema)
        for key in ("$defs", "definitions")
        for name, schema in as_dict(root.get(key)).items()
    }
    found: dict[str, list[Json]] = {}
    pending = ["#"]
    while pending:
        if (ref := pending.pop()) in definitions and ref not in found:
            found[ref] = list(_inline(definitions[ref]))
            pending += [as_text(schema.get("$ref")) for schema in found[ref]]
    return found


def subschemas(root: Json) -> list[Json]:
    return [schema for schemas in _reachable(root).values() for schema in schemas]


def reference_cycle(root: Json) -> str | None:
    """A cycle in the API's notation, such as `Node -> Node`."""
    graph = {ref: [as_text(s.get("$ref")) for s in schemas] for ref, schemas in _reachable(root).items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return " -> ".join(ref.rpartition("/")[2] for ref in error.args[1])
    return None
