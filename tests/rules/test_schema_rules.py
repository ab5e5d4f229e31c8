from typing import Annotated, Literal

import anthropic
import pydantic
import pytest
from recordings import entry, vcrpy, write
from support import cli
from upstreams import as_json, upstream

import replay
from replay.rules.examples import body, tool

STRING = {"type": "string"}


def closed(required=True, **properties):
    names = list(properties) if required else []
    return {"type": "object", "properties": properties, "required": names, "additionalProperties": False}


def as_format(schema, **fields):
    return body(output_config={"format": {"type": "json_schema", "schema": schema}}, **fields)


def as_tool(schema, **fields):
    return body(tools=[tool(strict=True, input_schema=schema)], **fields)


def found(request):
    return [(finding.rule, finding.level) for finding in replay.check(request)]


REFUSED = [
    ({"type": "integer", "minimum": 1, "maximum": 9}, "For 'integer' type, properties maximum, minimum are not"),
    ({"type": ["number", "null"], "multipleOf": 2}, "For 'number' type, property 'multipleOf' is not"),
    ({"anyOf": [{"type": "number", "exclusiveMinimum": 0}]}, "property 'exclusiveMinimum' is not"),
    ({"type": "array", "items": STRING, "minItems": 2}, "'minItems' values other than 0 or 1"),
    ({"type": "array", "items": STRING, "uniqueItems": True}, "property 'uniqueItems' is not"),
    ({"type": "array", "prefixItems": [STRING]}, "property 'prefixItems' is not"),
    (closed() | {"propertyNames": STRING}, "property 'propertyNames' is not"),
    ({"type": "object", "additionalProperties": STRING}, "'additionalProperties' must be explicitly"),
    (STRING | {"format": "color"}, "format 'color' is not supported"),
    ({}, "Empty schema"),
    ({"type": "array", "items": {"title": "Any"}}, "Empty schema"),
    ({"oneOf": [STRING]}, "'oneOf' is not supported"),
    (STRING | {"not": {"const": "a"}}, "'not' is not supported"),
    (STRING | {"anyOf": [STRING]}, "For 'anyOf', 'type' is not"),
    ({"allOf": [{"$ref": "#/$defs/Name"}]}, "'allOf' with '$ref'"),
    ({"enum": [[1], [2]]}, "Enum values must be"),
    ({"type": ["string", "null"], "enum": ["a", None]}, "value 'a' does not match declared type '['string', 'null']'"),
    ({"$ref": "https://example.com/a.json"}, "External $ref"),
    ({"$ref": "#/$defs/Other"}, "non-existent definition: #/$defs/Other"),
    ({"$ref": "#"}, "Circular reference"),
    (STRING | {"pattern": r"(a)\1"}, "pattern field: backreference"),
    (STRING | {"pattern": r"[a]\bword"}, "pattern field: word boundary"),
    (STRING | {"pattern": r"(?<!a)b"}, "pattern field: lookaround"),
]
ACCEPTED = [
    {"type": "array", "items": STRING, "minItems": 1},
    STRING | {"format": "date", "default": "2026-01-01"},
    STRING | {"pattern": r"^(?:a|b)[\b(?=]\\1\\b\(?=\d{1,3}$"},
    closed(minimum=STRING, oneOf=STRING, pattern=STRING),
    {"const": {"minimum": 1}},
    {"anyOf": [STRING | {"enum": ["a"]}, {"type": "null"}], "description": "Which", "default": None},
    {"$ref": "#/$defs/Name"},
    {"$ref": "#/$defs/a~1b%20c"},
    STRING | {"nullable": True},
]
DEFINITIONS = {"$defs": {"Name": STRING, "a/b c": STRING}}


@pytest.mark.parametrize("place", [as_format, as_tool])
@pytest.mark.parametrize(("value", "words"), REFUSED, ids=[words for _, words in REFUSED])
def test_refused(place, value, words):
    [finding] = replay.check(place(closed(value=value) | DEFINITIONS))
    assert finding.level == "rejected" and words in finding.message


@pytest.mark.parametrize("place", [as_format, as_tool])
@pytest.mark.parametrize("value", ACCEPTED, ids=str)
def test_accepted(place, value):
    assert found(place(closed(value=value) | DEFINITIONS)) == []


def test_a_tool_that_is_not_strict_may_have_them_all():
    schema = closed(**{f"p{number}": value for number, (value, _) in enumerate(REFUSED)})
    assert found(body(tools=[tool(input_schema=schema)])) == []


def test_a_note_says_where_in_the_schema():
    [finding] = replay.check(as_format(closed(rows={"type": "array", "items": [STRING]})))
    assert (finding.path, finding.notes) == (
        "output_config.format.schema",
        ("it is at `#/properties/rows` in the schema",),
    )


def test_the_help_names_the_place_that_is_not_json_schema():
    [finding] = replay.check(body(tools=[tool(input_schema=closed(city=STRING | {"required": True}))]))
    assert "`#/properties/city/required`" in finding.help


def test_an_input_example_for_a_schema_that_only_refers_to_itself():
    schema = closed(a={"$ref": "#/$defs/A"}) | {"$defs": {"A": {"$ref": "#/$defs/A"}}}
    assert found(body(tools=[tool(input_schema=schema, input_examples=[{"a": 1}])])) == []


def test_string_lengths_get_advice():
    assert found(as_tool(closed(a=STRING | {"minLength": 1}))) == [("strict-constraint-unsupported", "advice")]


def test_other_nonstandard_keywords_get_advice_where_most_are_refused():
    schema = closed(a=STRING | {"x-order": 1, "examples": ["a"]}) | {"definitions": {}}
    assert found(as_tool(schema, model="claude-opus-5-6")) == [("strict-keyword-nonstandard", "advice")]


@pytest.mark.parametrize(("tools", "words"), [(20, "optional parameters (25)"), (21, "Too many strict tools (21)")])
def test_the_limits_count_the_format_and_the_tools_together(tools, words):
    declared = [tool(f"t{n}", strict=True, input_schema=closed(False, a=STRING)) for n in range(tools)]
    [finding] = replay.check(as_format(closed(False, **dict.fromkeys("abcde", STRING)), tools=declared))
    assert words in finding.message
    assert found(as_format(closed(False, **dict.fromkeys("abcd", STRING)), tools=declared[:20])) == []


def test_sixteen_unions_in_one_object_get_advice_on_a_model_where_no_refusal_was_recorded():
    schema = closed(**{f"p{number}": {"type": ["string", "null"]} for number in range(16)})
    assert found(as_tool(schema)) == [("strict-too-complex", "advice")]
    assert found(as_tool(schema, model="claude-sonnet-4-6")) == [("strict-too-complex", "rejected")]


@pytest.mark.parametrize("key", ["a b", "$filter", "größe", "a" * 65, "", "a\n"])
def test_property_keys_count_only_at_the_top(key):
    schema = closed(**{key: STRING})
    assert found(body(tools=[tool(input_schema=schema)])) == [("property-key-pattern", "rejected")]
    assert found(body(tools=[tool(input_schema=closed(**{"in.ner-1": schema}))])) == []


def test_checking_an_input_example_fetches_nothing():
    with upstream(as_json(STRING)) as server:
        schema = closed(a={"$ref": f"{server.url}/a.json"})
        assert found(body(tools=[tool(input_schema=schema, input_examples=[{"a": 1}])])) == []
    assert server.seen == []


def test_what_the_sdk_makes_of_a_model_is_accepted_and_the_raw_schema_is_not():
    class Stop(pydantic.BaseModel):
        name: Annotated[str, pydantic.Field(min_length=2)]
        kind: Literal["bus", "tram"] | None = None

    class Target(pydantic.BaseModel):
        number: Annotated[int, pydantic.Field(ge=1)]
        stops: Annotated[list[Stop], pydantic.Field(min_length=2, max_length=9)]

    assert found(as_format(anthropic.transform_schema(Target))) == []
    assert found(as_format(Target.model_json_schema())) == [("strict-limits", "rejected")]


def test_a_recording_of_the_api_accepting_a_schema_stays_green(tmp_path):
    file = write(tmp_path / "old.yaml", vcrpy(entry(as_format(closed(a={"oneOf": [STRING]})))))
    assert cli("check", file).exit_code == 0
    assert cli("check", "--level", "strict-construct-unsupported=rejected", file).exit_code == 1
