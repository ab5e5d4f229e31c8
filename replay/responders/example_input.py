"""Tool input that fits a schema: candidates are proposed from its keywords, and jsonschema picks among them.

Tools really run on it, so even awkward input holds no path, no shell syntax and no large number.
"""

from __future__ import annotations

import base64
import math
import re
import string
import sys
from collections.abc import Callable, Iterator
from fractions import Fraction
from importlib import import_module
from itertools import islice
from typing import Any, Literal

from ..protocol.validation import Validator, referenced, types_of
from ..protocol.values import Json, as_count, as_dict, as_list, as_text

# The standard library's own parser, which has no public name.
_parser = import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")

_ALPHABET = string.ascii_lowercase + string.digits[1:] + "0" + string.ascii_uppercase + "_- " + string.punctuation
_CATEGORIES = {"DIGIT": r"\d", "NOT_DIGIT": r"\D", "WORD": r"\w", "NOT_WORD": r"\W", "SPACE": r"\s", "NOT_SPACE": r"\S"}
_LONGEST = 10_000

# Tools really run on these, so every address is one that is reserved for documentation.
_FORMATS: dict[str, Callable[[int], str]] = {
    "date": lambda n: f"2026-01-{n % 28 + 1:02}",
    "date-time": lambda n: f"2026-01-{n % 28 + 1:02}T12:00:00Z",
    "time": lambda n: f"12:{n % 60:02}:00Z",
    "duration": lambda n: f"PT{n + 1}M",
    "email": lambda n: f"user{n + 1}@example.com",
    "hostname": lambda n: f"host{n + 1}.example.com",
    "uri": lambda n: f"https://example.com/{n + 1}",
    "ipv4": lambda n: f"192.0.2.{n % 254 + 1}",
    "ipv6": lambda n: f"2001:db8::{n + 1:x}",
    "uuid": lambda n: f"00000000-0000-4000-8000-{n + 1:012}",
    "json-pointer": lambda n: f"/example/{n}",
    "byte": lambda n: base64.b64encode(f"example {n + 1}".encode()).decode(),
}
_FORMAT_ALIASES = {"url": "uri", "iri": "uri", "uri-reference": "uri", "uuid4": "uuid", "idn-email": "email"}
_TYPE_HINTS = {
    "object": ("properties", "required"),
    "array": ("items", "prefixItems", "minItems", "contains"),
    "number": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_TIGHTER = dict.fromkeys(("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"), max)
_TIGHTER |= dict.fromkeys(("maximum", "exclusiveMaximum", "maxLength", "maxItems"), min)
# Schemas come from the client, so neither their branches nor their sizes may cost much.
_MOST_STEPS = 5_000
_LARGEST = 10_000
NOTHING: Any = object()

Style = Literal["empty", "awkward", "large"]

AWKWARD_TEXT = 'Zoë said "naïve", 東京 🏗️ {not: json}\n\ndata: C:\\new\tline'
_VALUES: dict[Style, dict[object, list[Any]]] = {
    "empty": {"string": [""], "integer": [0], "number": [0], "boolean": [False], "array": [[]]},
    "awkward": {"string": [AWKWARD_TEXT, "東京"], "integer": [-1], "number": [-0.5, 0.5]},
    "large": {"string": ["example " * 60, "example " * 8]},
}
_LARGE_ARRAY = 8


def _set_source(items: list[tuple[Any, Any]]) -> tuple[str, str]:
    """A parsed character set as a pattern again, and the characters that it names."""
    source = named = ""
    for kind, value in items:
        if kind.name == "NEGATE":
            source += "^"
        elif kind.name == "CATEGORY":
            source += _CATEGORIES[value.name.removeprefix("CATEGORY_")]
        else:
            ends = [chr(code) for code in (value if kind.name == "RANGE" else [value])]
            source += "-".join(map(re.escape, ends))
            named += ends[0]
    return f"[{source}]", named


class _Writer:
    def __init__(self, variant: int, repeats: int) -> None:
        self.variant, self.repeats = variant, repeats
        self.groups: dict[int, str] = {}

    def text(self, nodes: Any) -> str:
        return "".join(self.part(kind.name, value) for kind, value in nodes)

    def one_of(self, source: str, named: str = "") -> str:
        fitting = re.findall(source, _ALPHABET) or re.findall(source, named) or [""]
        return str(fitting[self.variant % len(fitting)])

    def part(self, kind: str, value: Any) -> str:
        match kind:
            case "LITERAL":
                return chr(value)
            case "NOT_LITERAL":
                return self.one_of(f"[^{re.escape(chr(value))}]")
            case "ANY":
                return self.one_of(".")
            case "IN":
                return self.one_of(*_set_source(value))
            case "BRANCH":
                return self.text(value[1][self.variant % len(value[1])])
            case "SUBPATTERN":
                self.groups[value[0]] = self.text(value[-1])
                return self.groups[value[0]]
            case "GROUPREF":
                return self.groups.get(value, "")
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                least, most, nodes = value
                once = self.text(nodes)
                return once * int(min(max(least, min(self.repeats, most)), _LONGEST // (len(once) or 1)))
        # Anchors and lookarounds take up no text.
        return ""


def text_for(pattern: str, variant: int = 0, repeats: int = 1) -> str | None:
    """A string that the pattern matches but for its lookarounds. Open quantifiers are taken `repeats` times."""
    try:
        return _Writer(variant, repeats).text(_parser.parse(pattern))
    except (re.error, OverflowError, RecursionError):
        return None


class _TooHard(Exception):
    pass


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _both(first: Json, second: Json) -> Json:
    """Near enough to the intersection of two schemas to propose candidates from."""
    merged = first | second
    for key in first.keys() & second.keys():
        left, right = first[key], second[key]
        if key in ("required", "allOf"):
            merged[key] = as_list(left) + as_list(right)
        elif key == "properties":
            left, right = as_dict(left), as_dict(right)
            merged[key] = left | right | {name: {"allOf": [left[name], right[name]]} for name in left if name in right}
        elif key in ("anyOf", "oneOf"):
            merged[key] = [{"allOf": [one, {key: right}]} for one in as_list(left)]
        elif key in _TIGHTER and _is_number(left) and _is_number(right):
            merged[key] = _TIGHTER[key](left, right)
    return merged


def _types(schema: Json) -> list[Any]:
    """The types that a schema allows. Null comes last, since it shows a tool the least."""
    given = as_list(schema.get("type")) or [schema.get("type")]
    if given == [None]:
        return [kind for kind, keys in _TYPE_HINTS.items() if schema.keys() & keys] or ["string", "integer"]
    return sorted(given, key=lambda kind: kind == "null")


def _strings(schema: Json, variant: int) -> Iterator[str]:
    shortest, longest = min(as_count(schema.get("minLength")), _LARGEST), as_count(schema.get("maxLength")) or None
    name = as_text(schema.get("format"))
    if formatted := _FORMATS.get(_FORMAT_ALIASES.get(name, name)):
        yield formatted(variant)
    word = f"example-{variant + 1}" if variant else "example"
    yield word.ljust(shortest, "x")[-(longest or 0) :] if variant else word.ljust(shortest, "x")[:longest]
    if pattern := as_text(schema.get("pattern")):
        for repeats in dict.fromkeys((max(3, shortest), *range(max(0, shortest - 8), shortest + 3), *range(9))):
            if (text := text_for(pattern, variant, repeats)) is not None:
                yield from (text, text.ljust(shortest, "x"))
        # The usual lookaheads ask for one character of each kind.
        yield f"Example-{variant + 1}!".ljust(shortest, "x")
    yield ""


def _numbers(schema: Json, variant: int, *, whole: bool) -> Iterator[float]:
    def given(*keys: str) -> list[Fraction]:
        return [Fraction(str(schema[key])) for key in keys if _is_number(schema.get(key))]

    low = max(given("minimum", "exclusiveMinimum"), default=None)
    high = min(given("maximum", "exclusiveMaximum"), default=None)
    step = next(filter(None, given("multipleOf")), Fraction(1))
    step = Fraction(step.numerator) if whole else step
    counts = [variant + 1]
    if low is not None:
        first = math.floor(low / step) + 1 if "exclusiveMinimum" in schema else math.ceil(low / step)
        counts = [max(first, 1) + variant, first + variant, first, first + 1]
    if high is not None:
        last = math.ceil(high / step) - 1 if "exclusiveMaximum" in schema else math.floor(high / step)
        counts += [last - variant, last]
    values = [count * step for count in (*counts, variant + 2, 0)]
    if low is not None and high is not None:
        values.append(low + (high - low) / (variant + 2))
    return (int(value) if value.denominator == 1 else float(value) for value in values)


class Builder:
    def __init__(self, root: Json) -> None:
        self.root = root
        self.steps = 0

    def fits(self, value: object, schema: Any) -> bool:
        return not Validator(schema, root=self.root).errors(value)

    def value(self, schema: Any, variant: int, refs: tuple[str, ...]) -> Any:
        """A value that fits, or `NOTHING`. One that needs any of the `refs` being expanded would have no end."""
        return next((each for each in self.candidates(schema, variant, refs) if self.fits(each, schema)), NOTHING)

    def candidates(self, schema: Any, variant: int, refs: tuple[str, ...]) -> Iterator[Any]:
        self.steps += 1
        if self.steps > _MOST_STEPS:
            raise _TooHard
        schema = dict(as_dict(schema))
        if ref := as_text(schema.pop("$ref", None)):
            if ref not in refs and (target := referenced(self.root, ref)) is not None:
                yield from self.candidates(_both(as_dict(target), schema), variant, (*refs, ref))
        elif parts := as_list(schema.pop("allOf", None)):
            first = as_dict(parts[0])
            yield from self.candidates(_both(schema | {"allOf": parts[1:]}, first), variant, refs)
        else:
            yield from self.listed(schema, variant)
            yield from self.made_up(schema, variant, refs)

    def listed(self, schema: Json, variant: int) -> list[Any]:
        """The author's own values, which a tool is likeliest to accept."""
        if "const" in schema:
            return [schema["const"]]
        values = [schema.get("default"), *as_list(schema.get("examples")), *as_list(schema.get("enum"))]
        values = [each for index, each in enumerate(values) if each is not None and values.index(each) == index]
        start = variant % (len(values) or 1)
        return values[start:] + values[:start] + [None] * (None in as_list(schema.get("enum")))

    def made_up(self, schema: Json, variant: int, refs: tuple[str, ...]) -> Iterator[Any]:
        if branches := as_list(schema.pop("anyOf", None)) or as_list(schema.pop("oneOf", None)):
            for branch in sorted(map(as_dict, branches), key=lambda branch: branch.get("type") == "null"):
                yield from self.candidates(_both(schema, branch), variant, refs)
        elif "if" in schema:
            condition, then, otherwise = (as_dict(schema.pop(key, None)) for key in ("if", "then", "else"))
            for branch in (otherwise, _both(condition, then)):
                yield from self.candidates(_both(schema, branch), variant, refs)
        else:
            for kind in _types(schema):
                # Further variants get past a `not`, or a value that two branches of a `oneOf` share.
                for attempt in range(variant, variant + 2):
                    yield from self.of_type(kind, schema, attempt, refs)

    def of_type(self, kind: object, schema: Json, variant: int, refs: tuple[str, ...]) -> Iterator[Any]:
        match kind:
            case "object":
                yield from self.objects(schema, variant, refs)
            case "array":
                yield from self.arrays(schema, variant, refs)
            case "integer" | "number":
                yield from _numbers(schema, variant, whole=kind == "integer")
            case "boolean":
                yield variant % 2 == 1
            case "null":
                yield None
            case _:
                yield from _strings(schema, variant)

    def objects(self, schema: Json, variant: int, refs: tuple[str, ...]) -> Iterator[Json]:
        properties = as_dict(schema.get("properties"))
        required = [name for name in as_list(schema.get("required")) if isinstance(name, str)]
        for name in required:
            needed = as_list(as_dict(schema.get("dependentRequired")).get(name))
            required += [other for other in needed if isinstance(other, str) and other not in required]
        least = min(as_count(schema.get("minProperties")), _LARGEST)
        names = dict.fromkeys([*required, *properties, *(f"key{number + 1}" for number in range(least))])
        fewest = max(len(set(required)), least)
        # Optional properties stay out, unless nothing else could tell two variants apart.
        for count in (1, 0) if variant and not fewest else (fewest,):
            built = {
                name: self.value(properties.get(name, schema.get("additionalProperties", {})), variant, refs)
                for name in islice(names, count)
            }
            if all(value is not NOTHING for value in built.values()):
                yield built

    def arrays(self, schema: Json, variant: int, refs: tuple[str, ...]) -> Iterator[list[Any]]:
        # Before draft 2020-12, a list under `items` described a tuple.
        leading = as_list(schema.get("prefixItems")) or as_list(schema.get("items"))
        rest = as_dict(schema.get("items"))
        if "contains" in schema:
            leading = [*leading, *[{"allOf": [rest, schema["contains"]]}] * (as_count(schema.get("minContains")) or 1)]
        count = min(max(as_count(schema.get("minItems")), len(leading), 1), _LARGEST)
        items = [self.value(leading[i] if i < len(leading) else rest, variant + i, refs) for i in range(count)]
        if all(item is not NOTHING for item in items):
            yield items
        yield []


def example_input(schema: Json, variant: int = 0, builder: Callable[[Json], Builder] = Builder) -> Json:
    """An input that fits the schema, the same in every run. Another `variant` differs where the schema leaves room.

    Where nothing that fits is found this is `{}`, so a caller that must be sure checks it with `input_problem`.
    """
    try:
        build = builder(schema).value
        found = (build({"type": "object"} | schema, each, ()) for each in dict.fromkeys((variant, 0)))
        return next((value for value in found if isinstance(value, dict)), {})
    except (_TooHard, RecursionError, AttributeError, TypeError, ValueError, OverflowError):
        # The last four are how `referencing` and arithmetic meet a malformed schema.
        return {}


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
    """An input that fits the schema and that a loop may not expect. It is `{}` where `example_input` would be."""
    return example_input(schema, builder=lambda root: _AwkwardBuilder(root, style))
