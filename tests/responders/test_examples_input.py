import json
import re
import socket
from datetime import date, datetime, time, timedelta
from enum import Enum
from ipaddress import IPv4Address, IPv6Address
from typing import Annotated, Literal
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import AwareDatetime, BaseModel, Field, HttpUrl, TypeAdapter
from support import RECORDINGS, needs_recordings

from replay.cassette.files import read_if_recording
from replay.protocol.validation import input_problem
from replay.protocol.values import as_dict, as_list
from replay.responders.example_input import example_input, text_for


def holding(schema, **top):
    return {"type": "object", "properties": {"value": schema}, "required": ["value"], **top}


def value_for(schema, variant=0):
    return example_input(holding(schema), variant)["value"]


STRING, INTEGER = {"type": "string"}, {"type": "integer"}
SATISFIABLE = [
    {},
    True,
    {"const": None},
    {"enum": [None]},
    {"type": "null"},
    {"type": "boolean"},
    {"type": "integer", "enum": ["a", 2]},
    {"type": "string", "default": 5},
    {"type": "string", "minLength": 30},
    {"type": "string", "maxLength": 2},
    {"type": "string", "maxLength": 0},
    {"type": "string", "pattern": r"^[a-z]+$", "minLength": 12, "maxLength": 12},
    {"type": "string", "pattern": r"^P-\d+$", "minLength": 8, "maxLength": 8},
    {"type": "string", "pattern": r"^(?=.*[A-Z])(?=.*\d).{8,}$"},
    {"type": "string", "not": {"const": "example"}},
    {"type": "integer", "minimum": 100},
    {"type": "integer", "maximum": -5},
    {"type": "integer", "exclusiveMinimum": 3, "exclusiveMaximum": 5},
    {"type": "integer", "minimum": 10, "maximum": 20, "multipleOf": 7},
    {"type": "integer", "multipleOf": 1.5},
    {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.1},
    {"type": "number", "minimum": 0.3, "multipleOf": 0.25},
    {"minimum": 9},
    {"type": "array"},
    {"type": "array", "maxItems": 0},
    {"type": "array", "items": False},
    {"type": "array", "items": INTEGER, "minItems": 4, "uniqueItems": True},
    {"type": "array", "items": {"enum": ["a", "b", "c"]}, "minItems": 3, "uniqueItems": True},
    {"type": "array", "prefixItems": [STRING, INTEGER], "minItems": 2, "items": False},
    {"type": "array", "items": INTEGER, "contains": {"minimum": 50}, "minContains": 2},
    {"type": "object", "minProperties": 2, "additionalProperties": INTEGER},
    {"type": "object", "additionalProperties": False},
    {"required": ["a"], "dependentRequired": {"a": ["b"]}},
    {"properties": {"a": STRING, "b": STRING}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
    {"oneOf": [INTEGER, {"type": "number", "maximum": 1}]},
    {"anyOf": [{"type": "integer", "minimum": 2, "maximum": 1}, STRING]},
    {"allOf": [{"type": "integer", "minimum": 40}, {"minimum": 2, "multipleOf": 3}]},
    {"allOf": [holding(INTEGER), holding({"minimum": 7}), {"required": ["other"]}]},
    {"allOf": [{"anyOf": [STRING, INTEGER]}, {"anyOf": [{"const": 9}, {"type": "null"}]}]},
    {"allOf": [{"allOf": [INTEGER, {"minimum": 5}]}, {"multipleOf": 4}]},
    holding({"const": "box"}) | {"if": holding({"const": "box"}), "then": {"required": ["size"]}},
]


@pytest.mark.parametrize("schema", SATISFIABLE, ids=json.dumps)
def test_every_variant_fits(schema):
    for variant in range(5):
        Draft202012Validator(holding(schema)).validate(example_input(holding(schema), variant))


def test_the_authors_values_come_first():
    schema = {"type": "string", "default": "P-1", "examples": ["P-2", "P-1"]}
    assert [value_for(schema, variant) for variant in range(3)] == ["P-1", "P-2", "P-1"]


@pytest.mark.parametrize(
    "schema", [{"type": ["null", "string"]}, {"anyOf": [{"type": "null"}, STRING], "default": None}]
)
def test_null_is_the_last_resort(schema):
    assert value_for(schema) == "example"


def test_optional_properties_stay_out():
    schema = {"type": "object", "properties": {"path": STRING, "force": {"type": "boolean"}}, "required": ["path"]}
    assert [list(example_input(schema, variant)) for variant in range(2)] == [["path"], ["path"]]


@pytest.mark.parametrize(
    "schema",
    [
        holding(STRING),
        holding({"type": "string", "maxLength": 3}),
        holding({"type": "integer", "minimum": 5, "maximum": 7}),
        holding({"type": "string", "pattern": r"^[A-Z]{2}-\d{3}$"}),
        holding({"type": "array", "items": {"type": "string", "format": "uuid"}}),
        {"type": "object", "properties": {"optional": STRING}},
    ],
)
def test_variants_differ(schema):
    assert len({json.dumps(example_input(schema, variant)) for variant in range(3)}) == 3


FORMATS = {
    "date": date,
    "time": time,
    "date-time": AwareDatetime,
    "duration": timedelta,
    "email": Annotated[str, Field(pattern=r"^[\w.+-]+@[a-z0-9.-]+$")],
    "hostname": Annotated[str, Field(pattern=r"^[a-z0-9-]+(\.[a-z0-9-]+)*$")],
    "ipv4": IPv4Address,
    "ipv6": IPv6Address,
    "uuid": UUID,
}


@pytest.mark.parametrize("name", FORMATS)
def test_formats(name):
    read = TypeAdapter(FORMATS[name]).validate_python
    with pytest.raises(ValueError):
        read("not one!")
    for variant in (0, 1, 300):
        read(value_for({"type": "string", "format": name}, variant))


class Trade(Enum):
    MASON = "mason"
    JOINER = "joiner"


class Crew(BaseModel):
    trade: Trade
    size: int = Field(ge=2, le=12)
    relief: "Crew | None"
    subcontractors: "list[Crew]"


class Pour(BaseModel):
    kind: Literal["pour"]
    volume: float = Field(gt=0, lt=1)


class Strip(BaseModel):
    kind: Literal["strip"]


class Booking(BaseModel):
    id: UUID
    project: str = Field(pattern=r"^P-\d{3}$")
    day: date
    start: datetime
    drawing: HttpUrl
    crews: list[Crew] = Field(min_length=2)
    work: Pour | Strip = Field(discriminator="kind")
    position: tuple[float, float]
    rates: dict[str, int]


@pytest.mark.parametrize("variant", range(4))
def test_pydantic_accepts_input_for_its_own_recursive_schema(variant):
    booking = Booking.model_validate(example_input(Booking.model_json_schema(), variant))
    assert booking.crews[0] != booking.crews[1]


@pytest.mark.parametrize(
    "pattern",
    [
        r"\d{4}-\d\d",
        r"(a|b)c\1",
        r"[^a-z]\w\s\S\W\D",
        r"[^x].",
        r"[ж-я]+",
        r"(?:ab){2,}c*?",
        r"#[0-9a-f]{6}",
        r"\bv\d+\.\d",
    ],
)
def test_text_for_a_pattern(pattern):
    assert all(re.fullmatch(pattern, text_for(pattern, variant)) for variant in range(4))


@pytest.mark.parametrize(
    "schema",
    [
        holding(False),
        holding({"type": "integer", "minimum": 2, "maximum": 1}),
        holding({"type": "string", "minLength": 10**12}),
        holding({"type": "string", "pattern": "^((a{9999}){9999}){9999}$"}),
        holding({"type": "array", "minItems": 10**12}),
        holding({"$ref": "#"}),
    ],
)
def test_what_cannot_be_built_is_seen_not_to_fit(schema):
    assert input_problem(example_input(schema), schema) == "'value' is a required property"


def test_a_pattern_of_another_dialect_still_gives_a_string():
    assert value_for({"type": "string", "pattern": r"^\p{L}+$"}) == "example"


def test_a_reference_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        assert example_input(holding({"$ref": f"http://127.0.0.1:{listener.getsockname()[1]}/schema"})) == {}
        with pytest.raises(BlockingIOError):
            listener.accept()


_KEYWORDS = st.sampled_from(
    sorted({key for schema in SATISFIABLE for key in as_dict(schema)} | {"$ref", "$id", "value"})
)
_LEAVES = st.none() | st.booleans() | st.integers(-3, 3) | st.sampled_from(["object", "array", "value", "#", "(", 0.5])
_JUNK = st.recursive(_LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYWORDS, inner, max_size=4))


@given(st.dictionaries(_KEYWORDS, _JUNK, max_size=5))
def test_any_schema_gives_a_json_object(schema):
    for each in (schema, holding(schema)):
        assert json.dumps(example_input(each, 1)).startswith("{")


@needs_recordings
def test_every_schema_of_the_real_recordings():
    recordings = filter(None, map(read_if_recording, sorted(RECORDINGS.glob("*/*.*"))))
    bodies = (as_dict(each.body) for recording in recordings for each in recording.interactions())
    tools = (as_dict(tool) for body in bodies for tool in as_list(body.get("tools")))
    declared = (as_dict(tool.get("input_schema")) for tool in tools)
    schemas = {json.dumps(schema): schema for schema in declared if schema.get("type") == "object"}
    assert len(schemas) > 100
    unfit = [s for s in schemas.values() for variant in range(3) if input_problem(example_input(s, variant), s)]
    assert unfit == []
