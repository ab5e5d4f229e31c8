"""JSON Schemas: their parts and references, and whether a value fits one.

jsonschema alone finds and words a fault, and nothing is ever fetched. It takes 50 ms to import, and over 1 ms for each
tool or cassette. So a screen first lets through the values that plainly fit a plain schema, as nearly all do. The
screen refuses nothing.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any, NoReturn
from urllib.parse import unquote

from .values import Json, as_dict, as_list, as_text, from_json, to_json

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


if TYPE_CHECKING:
    from jsonschema import ValidationError

_Test = Callable[[Any], bool]

_TYPES = {str: "string", bool: "boolean", int: "integer", list: "array", dict: "object", type(None): "null"}
# These ask nothing of a value, or only by way of another keyword.
_SILENT = {"title", "description", "default", "examples", "format", "$comment", "$schema", "$defs", "then", "else"}
# Under these, a pattern that is taken to match can make a value fail.
_INVERTING = {"not", "oneOf", "then", "else", "contains", "maxContains", "unevaluatedProperties"}
_METASCHEMA = {"$ref": "https://json-schema.org/draft/2020-12/schema"}


class _Unclear(Exception):
    """The schema or the value has something that only jsonschema can judge."""


def _unclear(_: object) -> NoReturn:
    raise _Unclear


@lru_cache(maxsize=256)
def _expression(pattern: str) -> re.Pattern[str] | None:
    r"""A compiled pattern, or `None` if Python cannot read it, as `\p{L}`, or would misread it, as `[[:alpha:]]`."""
    try:
        return None if "[[" in pattern or "[:" in pattern else re.compile(pattern)
    except (re.error, OverflowError):
        return None


def _keyword_test(key: str, wanted: Any, schema: Json, part: Callable[[Any], _Test]) -> _Test:
    """The screen for one keyword of a schema. `part` gives that for a subschema."""
    match key:
        case "type":
            names = {wanted} if isinstance(wanted, str) else set(wanted)
            fitting = {kind for kind, name in _TYPES.items() if name in names} | (
                {int, float} if "number" in names else set()
            )
            return lambda value: type(value) in fitting or (type(value) not in _TYPES and _unclear(value))
        case "enum" | "const":
            # Python takes `True` for 1, at any depth.
            choices = wanted if key == "enum" else [wanted]
            plain = {(type(each), each) for each in choices if type(each) in (str, int, bool)}
            return lambda value: value in choices and ((type(value), value) in plain or _unclear(value))
        case "required":
            return lambda value: not isinstance(value, dict) or all(map(value.__contains__, wanted))
        case "properties":
            tests = {name: part(each) for name, each in wanted.items()}
            return lambda value: (
                not isinstance(value, dict) or all(tests[name](value[name]) for name in value.keys() & tests)
            )
        case "additionalProperties":
            known, test = set(schema.get("properties", ())), part(wanted)
            return lambda value: not isinstance(value, dict) or all(test(value[name]) for name in value.keys() - known)
        case "items":
            test = part(wanted)
            return lambda value: not isinstance(value, list) or all(map(test, value))
        case "uniqueItems":
            return lambda value: not isinstance(value, list) or len(set(value)) == len(value) or _unclear(value)
        case "minItems" | "minLength":
            return lambda value: not isinstance(value, list if key == "minItems" else str) or len(value) >= wanted
        case "minimum" | "maximum":
            return lambda value: (
                type(value) not in (int, float) or (value >= wanted if key == "minimum" else value <= wanted)
            )
        case "pattern":
            expression = _expression(wanted) or _unclear(wanted)
            return lambda value: not isinstance(value, str) or expression.search(value) is not None
        case "anyOf" | "allOf":
            members, holds = list(map(part, wanted)), any if key == "anyOf" else all
            return lambda value: holds(member(value) for member in members)
        case "if":
            condition, then, otherwise = (part(schema.get(each, True)) for each in ("if", "then", "else"))
            return lambda value: (then if condition(value) else otherwise)(value)
    raise _Unclear


class Validator:
    def __init__(self, schema: Any, documents: Mapping[str, Json] | None = None, root: Json | None = None) -> None:
        """`documents` are the others that a `$ref` may name, and `root` is the one that `schema` is a part of."""
        self._schema, self._documents, self._root = schema, documents or {}, root or schema
        self._screen = self._test(schema, self._root)

    def _test(self, schema: Any, root: Json) -> _Test:
        """The screen for one schema. A `$ref` is followed when a value first gets there, since it may be a circle."""
        if isinstance(schema, bool):
            return lambda _: schema
        try:
            keys = [
                key for key in schema if key not in _SILENT and key != "$ref" and (key != "$id" or schema is not root)
            ]
            tests = [_keyword_test(key, schema[key], schema, lambda part: self._test(part, root)) for key in keys]
            if "$ref" in schema:
                name, _, pointer = schema["$ref"].partition("#")
                document = self._documents[name] if name else root
                target = cache(lambda: self._test(referenced(document, f"#{pointer}"), document))
                tests.append(lambda value: target()(value))
        except (_Unclear, AttributeError, LookupError, TypeError):
            return _unclear
        return tests[0] if len(tests) == 1 else lambda value: all(test(value) for test in tests)

    def plainly_fits(self, value: Any) -> bool:
        try:
            return self._screen(value)
        except (_Unclear, TypeError, RecursionError):
            return False

    def errors(self, value: Any) -> list[ValidationError]:
        """Every way in which the value is sure to break the schema. A broken `$ref` or schema rules nothing out."""
        if self.plainly_fits(value):
            return []
        from referencing import Registry
        from referencing.jsonschema import DRAFT202012

        # A registry of our own keeps a `$ref` from being fetched.
        resources = [(each["$id"], DRAFT202012.create_resource(each)) for each in self._documents.values()]
        try:
            validator = _validator_class()(self._root, registry=Registry().with_resources(resources))
            errors = list(validator.descend(value, self._schema))
        except Exception:  # A malformed schema fails in any way at all.
            # Only our own schemas come with documents, and a fault in those must show.
            if self._documents:
                raise
            return []
        has_doubts = errors and any(_expression(pattern) is None for pattern in _patterns(self._root))
        return [error for error in errors if not (has_doubts and _INVERTING.intersection(error.schema_path))]


def _patterns(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict) and isinstance(schema.get("pattern"), str):
        yield schema["pattern"]
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _patterns(part)


@cache
def _validator_class() -> Any:
    from jsonschema import Draft202012Validator, validators

    def readable_pattern(validator: Any, pattern: str, value: Any, schema: Json) -> Any:
        if _expression(pattern):
            yield from Draft202012Validator.VALIDATORS["pattern"](validator, pattern, value, schema)

    return validators.extend(Draft202012Validator, {"pattern": readable_pattern})  # type: ignore[no-untyped-call]


_ITSELF: Json = {"$ref": "#"}
_NAMES: Json = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}
_TYPE_NAME: Json = {"enum": [*_TYPES.values(), "number"]}
# The part of draft 2020-12 that tools' schemas mostly keep to. What fits this fits the metaschema.
_PLAIN_KEYWORDS: Json = {
    **{key: {"type": "string"} for key in ("title", "description", "format", "pattern", "$schema", "$ref")},
    "items": _ITSELF,
    "additionalProperties": _ITSELF,
    **{key: {"type": "object", "additionalProperties": _ITSELF} for key in ("properties", "$defs")},
    **{key: {"type": "array", "items": _ITSELF, "minItems": 1} for key in ("anyOf", "allOf", "oneOf")},
    **{key: {"type": "number"} for key in ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")},
    **{key: {"type": "integer", "minimum": 0} for key in ("minLength", "maxLength", "minItems", "maxItems")},
    **{key: {"type": "array"} for key in ("enum", "examples")},
    "default": True,
    "const": True,
    "required": _NAMES,
    "type": {"anyOf": [_TYPE_NAME, _NAMES | {"items": _TYPE_NAME, "minItems": 1}]},
}
_PLAIN_SCHEMA = Validator({"type": ["object", "boolean"], "properties": _PLAIN_KEYWORDS, "additionalProperties": False})


# Each test of a suite declares the same few tools, and each reply of a loop is held against them.
@lru_cache(maxsize=1024)
def _checked(encoded_schema: bytes) -> Validator | str:
    """A validator for the schema, or the first place at which it is not JSON Schema."""
    schema = from_json(encoded_schema)
    if not _PLAIN_SCHEMA.plainly_fits(schema) and (errors := Validator(_METASCHEMA).errors(schema)):
        return "/".join(["#", *map(str, errors[0].absolute_path)])
    return Validator(schema)


def where_invalid(schema: Json) -> str | None:
    """The first place at which `schema` is not JSON Schema, such as `#/properties/city/type`."""
    checked = _checked(to_json(schema))
    return checked if isinstance(checked, str) else None


def input_problem(value: object, schema: Json) -> str | None:
    """Why the value does not fit the schema. `None` if it does, and also if the schema is invalid."""
    checked = _checked(to_json(schema))
    if isinstance(checked, str) or not (errors := checked.errors(value)):
        return None
    from jsonschema.exceptions import best_match

    return str(best_match(errors).message)[:200]


def nonstandard_keywords(schema: Json) -> list[str]:
    """The keys of `schema` that draft 2020-12 does not define."""
    standard, closed = Validator(_METASCHEMA), Validator(_METASCHEMA | {"unevaluatedProperties": False})
    rare = ({key: value} for key, value in schema.items() if key not in _PLAIN_KEYWORDS)
    return [key for each in rare if closed.errors(each) and not standard.errors(each) for key in each]
