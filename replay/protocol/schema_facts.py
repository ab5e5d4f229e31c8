"""What rules and comparisons need to know of a JSON Schema."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any, NoReturn
from urllib.parse import unquote

from .values import Json, as_dict, as_list, as_text, from_json, to_json

if TYPE_CHECKING:
    from jsonschema_rs import Draft202012Validator

_MAPS = ("properties", "patternProperties")
_LISTS = ("anyOf", "allOf", "oneOf", "prefixItems")
_SINGLES = ("items", "additionalProperties", "not")
_DEFINITIONS = ("$defs", "definitions")


@cache
def _metaschema(*, closed: bool = False) -> Draft202012Validator:
    from jsonschema_rs import Draft202012Validator

    # The library bundles this document, and the schema under test is only data, so nothing is fetched.
    document: Json = {"$ref": "https://json-schema.org/draft/2020-12/schema"}
    return Draft202012Validator(document | {"unevaluatedProperties": False} if closed else document)


def where_invalid(schema: Json) -> str | None:
    """The first place at which it is not JSON Schema, such as `#/properties/city/type`."""
    places = ("/".join(["#", *map(str, error.instance_path)]) for error in _metaschema().iter_errors(schema))
    return next(places, None)


def _fetch_nothing(uri: str) -> NoReturn:
    raise LookupError(uri)


# Each reply of a loop is held against the same few schemas.
@lru_cache(maxsize=256)
def _validator(encoded_schema: bytes) -> Draft202012Validator | None:
    import jsonschema_rs

    try:
        return jsonschema_rs.Draft202012Validator(from_json(encoded_schema), retriever=_fetch_nothing)
    except (ValueError, jsonschema_rs.ReferencingError):
        return None


def why_value_is_refused(schema: Json, value: Any) -> str | None:
    """`None` if the value fits, and also if the schema is invalid or refers to another document."""
    validator = _validator(to_json(schema))
    if validator is None or validator.is_valid(value):
        return None
    return next((error.message for error in validator.iter_errors(value)), None)


def nonstandard_keywords(schema: Json) -> list[str]:
    """Those that draft 2020-12 does not define."""
    fits, is_standard = _metaschema().is_valid, _metaschema(closed=True).is_valid
    return [key for key, value in schema.items() if fits({key: value}) and not is_standard({key: value})]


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
    """The part of `root` that a `$ref` points to, or `None`. Nothing is fetched."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    try:
        return Registry().resolver_with_root(DRAFT202012.create_resource(root)).lookup(reference).contents
    except (Unresolvable, AttributeError, TypeError, ValueError):
        return None


def _target(schema: Json) -> str:
    """Where `$ref` points, without the escapes of a URI and of a JSON pointer."""
    return unquote(as_text(schema.get("$ref"))).replace("~1", "/").replace("~0", "~")


def _definitions(root: Json) -> Json:
    named = {f"#/{key}/{name}": schema for key in _DEFINITIONS for name, schema in as_dict(root.get(key)).items()}
    return {"#": root, **named}


def _reachable(root: Json) -> dict[str, dict[str, Json]]:
    """The subschemas under the root and under each local `$ref` that it leads to."""
    definitions = _definitions(root)
    found: dict[str, dict[str, Json]] = {}
    pending = ["#"]
    while pending:
        if (ref := pending.pop()) in definitions and ref not in found:
            found[ref] = dict(_inline(definitions[ref], ref))
            pending += [_target(schema) for schema in found[ref].values() if "$ref" in schema]
    return found


def subschemas(root: Json) -> dict[str, Json]:
    """By place, such as `#/properties/city`."""
    return {where: schema for schemas in _reachable(root).values() for where, schema in schemas.items()}


def broken_references(root: Json) -> list[tuple[str, str]]:
    """The place and the target of each `$ref` to another document, or to a definition that the root lacks."""
    definitions = _definitions(root)
    elsewhere = ("http://", "https://", *(f"#/{key}/" for key in _DEFINITIONS))
    targets = ((where, _target(schema)) for where, schema in subschemas(root).items())
    return [
        (where, target)
        for where, target in targets
        if target not in definitions and (target.startswith(elsewhere) or ".json" in target)
    ]


def reference_cycle(root: Json) -> str | None:
    """A cycle in the API's notation, such as `Node -> Node`."""
    graph = {ref: list(map(_target, schemas.values())) for ref, schemas in _reachable(root).items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return " -> ".join(ref.rpartition("/")[2] for ref in error.args[1])
    return None
