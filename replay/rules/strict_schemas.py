"""Schemas of strict tools and of the output format"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from ..protocol.exchange import Exchange
from ..protocol.models import alias_of
from ..protocol.validation import broken_references, nonstandard_keywords, reference_cycle, subschemas, types_of
from ..protocol.values import Json, as_dict, as_list, as_text
from .examples import body, closed_object, formatted_as, pick, tool
from .finding import Level
from .registry import DOCS, Phase, Violation, rule
from .tools import input_schemas

_LIMITATIONS = f"{DOCS}/build-with-claude/structured-outputs#json-schema-limitations"

_MOST_STRICT_TOOLS, _MOST_OPTIONAL, _MOST_UNIONS = 20, 24, 16
_RECORDED_TOO_COMPLEX = "claude-sonnet-4-6"

_NUMBER_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_UNSUPPORTED_KEYWORDS = {
    "integer": _NUMBER_BOUNDS,
    "number": _NUMBER_BOUNDS,
    "array": {"maxItems", "uniqueItems", "prefixItems", "contains", "minContains", "maxContains"},
    "object": {
        *("minProperties", "maxProperties", "patternProperties", "propertyNames", "unevaluatedProperties"),
        *("dependentRequired", "dependentSchemas", "if"),
    },
}
_UNSUPPORTED_BESIDE_ANY_OF = {"$defs", "additionalProperties", "discriminator", "properties", "required", "type"}
_STRING_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")
_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_GIVING_A_TYPE = ("type", "enum", "const", "$ref", "anyOf", "allOf", "oneOf", "not")
_ANNOTATIONS = {"title", "description", "default"}

# Escapes and character classes are matched whole, so that nothing inside one is taken for a feature.
_PATTERN_PIECE = re.compile(
    r"(?P<backreference>\\[1-9]|\\k<|\(\?P=)|(?P<word_boundary>\\[bB])|(?P<lookaround>\(\?<?[=!])"
    r"|\\.|\[(?:\\.|[^\]\\])*\]?"
)

# What the API can compile changes over time, so a recording of its acceptance overrules each of these rules.
_strict_rule = partial(rule, phase=Phase.PARAMS, unless_accepted=True)


class _Strict(NamedTuple):
    """A schema that the API compiles into a grammar."""

    schema: Json
    path: str
    # The place as the API's errors name it.
    wire_path: str
    # A tool that is deferred, replaced or withdrawn does not count towards the limits.
    is_loaded: bool = True

    def violation(
        self, problem: str, where: str = "#", level: Level | None = None, help: str | None = None
    ) -> Violation:
        notes = [f"it is at `{where}` in the schema"] if where != "#" else []
        return Violation(f"{self.wire_path}: {problem}", self.path, notes, level=level, help=help)


def _strict_schemas(exchange: Exchange) -> Iterator[_Strict]:
    available = {path for path, _ in exchange.tools.available}
    for path, declared, schema in input_schemas(exchange):
        if declared.get("strict") is True:
            is_loaded = path in available and not declared.get("defer_loading")
            yield _Strict(schema, f"{path}.input_schema", f"{path}.custom", is_loaded)
    path, value = exchange.params.output_format_path, exchange.params.output_format
    if value.get("type") == "json_schema" and isinstance(value.get("schema"), dict):
        yield _Strict(value["schema"], f"{path}.schema", f"{path}.schema")


class _Counts(NamedTuple):
    optional: int
    unions: int


def _counts(part: Json) -> _Counts:
    """How many of an object's properties are optional, and how many are unions."""
    properties = as_dict(part.get("properties"))
    optional = sum(name not in as_list(part.get("required")) for name in properties)
    return _Counts(
        optional, sum("anyOf" in p or isinstance(p.get("type"), list) for p in map(as_dict, properties.values()))
    )


def _structure_problems(strict: _Strict) -> Iterator[Violation]:
    if cycle := reference_cycle(strict.schema):
        yield strict.violation(
            f"Invalid schema: Circular reference detected in schema definitions: {cycle}. "
            "Self-referencing or mutually-referencing definitions are not supported.",
            help="write the nesting out to a fixed depth, or use a flat list whose items name their parent",
        )
    for where, part in subschemas(strict.schema).items():
        if any(isinstance(child, bool) for child in as_dict(part.get("properties")).values()):
            yield strict.violation(
                "For 'object' type, property 'properties' is not supported", where, help="give each property a type"
            )
        if "object" in types_of(part) and part.get("additionalProperties") is not False:
            problem = "For 'object' type, 'additionalProperties' must be explicitly set to false"
            yield strict.violation(problem, where, help='add `"additionalProperties": false` to every object')


@_strict_rule(
    "strict-limits",
    Level.REJECTED,
    help="simplify the schemas, or take `strict` off the tools that need it least",
    evidence="A: recorded 400s; `additionalProperties` B",
    link=f"{DOCS}/build-with-claude/structured-outputs#schema-complexity-limits",
    example=lambda bad: body(tools=[tool(strict=True, input_schema=closed_object() | {"additionalProperties": bad})]),
)
def strict_limits(exchange: Exchange) -> Iterator[Violation]:
    """The schema of a strict tool or of the output format leaves an object open, is recursive, or has a boolean
    for a property. Or together they go past a limit: 20 tools, 24 optional parameters or 16 unions.
    """
    schemas = list(_strict_schemas(exchange))
    for strict in schemas:
        yield from _structure_problems(strict)
    loaded = [strict for strict in schemas if strict.is_loaded]
    counts = [_counts(part) for strict in loaded for part in subschemas(strict.schema).values()]
    tools = sum(strict.path.endswith("input_schema") for strict in loaded)
    optional, unions = sum(count.optional for count in counts), sum(count.unions for count in counts)
    path = "tools" if tools else exchange.params.output_format_path
    if tools > _MOST_STRICT_TOOLS:
        yield Violation(
            f"Too many strict tools ({tools}). The maximum number of strict tools supported is "
            f"{_MOST_STRICT_TOOLS}. Try reducing the number of tools marked as strict.",
            path,
        )
    if optional > _MOST_OPTIONAL:
        yield Violation(
            f"Schemas contains too many optional parameters ({optional}), which would make grammar compilation "
            f"inefficient. Reduce the number of optional parameters in your tool schemas (limit: {_MOST_OPTIONAL}).",
            path,
        )
    if unions > _MOST_UNIONS:
        yield Violation(
            f"Schemas contains too many parameters with union types ({unions} parameters with type arrays or "
            "anyOf). This causes exponential compilation cost. Reduce the number of nullable or union-typed "
            f"parameters (limit: {_MOST_UNIONS} parameters with unions).",
            path,
        )


def _optional_strings(count: int) -> Json:
    return closed_object(**{f"p{number}": {"type": "string"} for number in range(count)}) | {"required": []}


@_strict_rule(
    "strict-too-complex",
    Level.REJECTED,
    help="make parameters required, or spread them over several tools",
    evidence="A: recorded 400s",
    link=f"{DOCS}/build-with-claude/structured-outputs#additional-internal-limits",
    example=lambda bad: body(
        model=_RECORDED_TOO_COMPLEX, tools=[tool(strict=True, input_schema=_optional_strings(pick(bad, 24, 2)))]
    ),
)
def strict_too_complex(exchange: Exchange) -> Iterator[Violation]:
    """One object of a strict schema has 24 optional parameters or 16 unions. That is within the stated limits, but
    past an internal one. It was recorded on Sonnet 4.6, and other models get advice.
    """
    level = None if alias_of(exchange.params.model_id) == _RECORDED_TOO_COMPLEX else Level.ADVICE
    for strict in _strict_schemas(exchange):
        counts = map(_counts, subschemas(strict.schema).values())
        if strict.is_loaded and any(c.optional >= _MOST_OPTIONAL or c.unions >= _MOST_UNIONS for c in counts):
            message = (
                "Schema is too complex for compilation. Try reducing the number of tools or simplifying tool schemas."
            )
            yield Violation(message, strict.path, level=level)


def _not_supported(kind: str, keywords: set[str]) -> str:
    names = ", ".join(sorted(keywords))
    subject = f"properties {names} are" if len(keywords) > 1 else f"property '{names}' is"
    return f"For '{kind}' type, {subject} not supported"


def _constraint_problems(part: Json) -> Iterator[str]:
    types = types_of(part)
    for kind in types:
        if keywords := part.keys() & _UNSUPPORTED_KEYWORDS.get(kind, set()):
            yield _not_supported(kind, keywords)
    if "array" in types and part.get("minItems", 0) not in (0, 1):
        yield "For 'array' type, 'minItems' values other than 0 or 1 are not supported"
    if "string" in types and "format" in part and part["format"] not in _STRING_FORMATS:
        yield f"For 'string' type, format '{part['format']}' is not supported"


@_strict_rule(
    "strict-constraint-unsupported",
    Level.REJECTED,
    help="state the constraint in the `description` and check it yourself; the SDK's `transform_schema` moves it there",
    evidence="B: the structured outputs page; wording C",
    link=_LIMITATIONS,
    example=lambda bad: body(**formatted_as(age={"type": "integer", **pick(bad, {"minimum": 0}, {})})),
)
def strict_constraint_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """The schema of a strict tool or of the output format bounds a number, an array or an object, or has a string
    format outside the ten that are supported. `minLength` and `maxLength` get advice: the documentation lists them
    as unsupported, but the API is reported to accept them.
    """
    for strict in _strict_schemas(exchange):
        for where, part in subschemas(strict.schema).items():
            yield from (strict.violation(problem, where) for problem in _constraint_problems(part))
            if "string" in types_of(part) and (lengths := part.keys() & {"minLength", "maxLength"}):
                yield strict.violation(_not_supported("string", lengths), where, Level.ADVICE)


def _construct_problems(part: Json, where: str) -> Iterator[tuple[str, str]]:
    """The constructs of a subschema that the API cannot compile, each with its remedy."""
    if part.keys() <= _ANNOTATIONS:
        problem = "Empty schema ({}) that accepts any JSON value is not supported. Please specify a concrete type."
        yield problem, "give the value a `type`; a field of type `Any` has none"
    # A branch of an `allOf` may lean on the type of another.
    elif part.keys().isdisjoint(_GIVING_A_TYPE) and "/allOf/" not in where:
        yield "Invalid schema: Schema type is missing", "give the value a `type`"
    for kind in (kind for kind in types_of(part) if kind not in _TYPES):
        yield f"Invalid schema: Unknown type '{kind}'", f"use one of {', '.join(_TYPES)}"
    if "oneOf" in part:
        yield "Schema type 'oneOf' is not supported", "write the union with `anyOf`"
    if "not" in part:
        yield "Schema keyword 'not' is not supported", "say what is allowed, and not what is excluded"
    if "anyOf" in part and (siblings := ", ".join(sorted(part.keys() & _UNSUPPORTED_BESIDE_ANY_OF))):
        yield f"For 'anyOf', '{siblings}' is not supported", "move these keywords away from the `anyOf`"
    if any("$ref" in as_dict(branch) for branch in as_list(part.get("allOf"))):
        yield "Invalid schema: 'allOf' with '$ref' is not supported", "use the `$ref` alone, or write it out"
    if isinstance(part.get("items"), list):
        problem = "Invalid schema: Array types must be specified with a single object schema for 'items'."
        yield problem, "write the tuple as an object"
    values = as_list(part.get("enum"))
    if any(isinstance(value, dict | list) for value in values):
        yield "Invalid schema: Enum values must be strings, numbers, booleans or null", "give each choice a name"
    elif values and len(types_of(part)) > 1:
        problem = f"Invalid schema: Enum value {values[0]!r} does not match declared type '{part['type']}'"
        yield problem, "write an `anyOf` with one branch for each type"


@_strict_rule(
    "strict-construct-unsupported",
    Level.REJECTED,
    help="give each value a type, write unions and nullable enums as a bare `anyOf`, and refer only to entries of "
    "`$defs`",
    evidence="B: the structured outputs page; C: bug reports",
    link=_LIMITATIONS,
    example=lambda bad: body(
        **formatted_as(age={pick(bad, "oneOf", "anyOf"): [{"type": "integer"}, {"type": "null"}]})
    ),
)
def strict_construct_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """The schema of a strict tool or of the output format has something that cannot be compiled: a value with no
    type or an unknown one, `oneOf`, `not`, `anyOf` beside `type` or `$defs`, `allOf` with `$ref`, a tuple, an
    `enum` of objects or with a list of types, or a `$ref` that is external or leads nowhere.
    """
    for strict in _strict_schemas(exchange):
        for where, part in subschemas(strict.schema).items():
            for problem, remedy in _construct_problems(part, where):
                yield strict.violation(problem, where, help=remedy)
        for where, target in broken_references(strict.schema):
            problem = "Reference to non-existent definition" if target.startswith("#") else "External $ref"
            yield strict.violation(
                f"Invalid schema: {problem}: {target}", where, help="define it in the root's `$defs`"
            )


@_strict_rule(
    "strict-pattern-unsupported",
    Level.REJECTED,
    help="write the pattern with anchors, classes, groups and quantifiers alone, and check the rest yourself",
    evidence="B: the structured outputs and tool troubleshooting pages",
    link=_LIMITATIONS,
    example=lambda bad: body(**formatted_as(code={"type": "string", "pattern": pick(bad, r"^(?!0)\d+$", r"^\d+$")})),
)
def strict_pattern_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """A `pattern` in the schema of a strict tool or of the output format has a backreference, a lookaround or a
    word boundary.
    """
    for strict in _strict_schemas(exchange):
        for where, part in subschemas(strict.schema).items():
            pieces = _PATTERN_PIECE.finditer(as_text(part.get("pattern")))
            if feature := next((piece.lastgroup for piece in pieces if piece.lastgroup), None):
                problem = f"Unsupported regex feature in pattern field: {feature.replace('_', ' ')}"
                yield strict.violation(problem, where)


@_strict_rule(
    "strict-keyword-nonstandard",
    Level.REJECTED,
    help='remove the keyword; for `nullable`, add `"null"` to `type`',
    evidence="B: the page on what is new in Opus 5.6; wording unknown",
    link=f"{DOCS}/models/opus-5-6/whats-new-opus-5-6#schema-keywords",
    example=lambda bad: body(
        model="claude-opus-5-6",
        **formatted_as(age={"type": "integer", "nullable": True} if bad else {"type": ["integer", "null"]}),
    ),
)
def strict_keyword_nonstandard(exchange: Exchange) -> Iterator[Violation]:
    """The schema of a strict tool or of the output format has `nullable`, on a model that refuses most keywords
    from outside JSON Schema. Other such keywords get advice, since the documentation does not say which pass.
    """
    for strict in _strict_schemas(exchange) if exchange.params.model.refuses_nonstandard_keywords else ():
        for where, part in subschemas(strict.schema).items():
            for keyword in nonstandard_keywords(part):
                level = None if keyword == "nullable" else Level.ADVICE
                yield strict.violation(f"Schema keyword '{keyword}' is not supported", where, level)
