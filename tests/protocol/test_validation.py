"""jsonschema is the one validator, and the screen before it lets through nothing that it would refuse."""

import subprocess
import sys
from copy import deepcopy
from random import Random

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from referencing import Registry, Resource

from replay.cassette import schema as cassette_schema
from replay.cassette.files import bundled_cassettes
from replay.protocol.validation import Validator, input_problem, referenced, where_invalid

SCALARS = [None, True, False, 0, 1, -1, 1.0, 2.5, "", "a", "text", "string"]
VALUES = st.recursive(
    st.sampled_from(SCALARS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)
TYPES = st.sampled_from(["string", "integer", "number", "boolean", "null", "array", "object"])
FLAT = {
    "type": TYPES | st.lists(TYPES, min_size=1, max_size=2, unique=True),
    "enum": st.lists(VALUES, max_size=3),
    "const": VALUES,
    "required": st.lists(st.sampled_from("ab"), unique=True),
    "pattern": st.just("^a"),
    "uniqueItems": st.booleans(),
    **dict.fromkeys(("minimum", "maximum", "minLength", "minItems", "maxItems"), st.integers(0, 2)),
}


def with_keywords(keywords):
    pairs = st.sampled_from(sorted(keywords)).flatmap(lambda key: st.tuples(st.just(key), keywords[key]))
    return st.lists(pairs, max_size=3).map(dict)


def holding(inner):
    nested = dict.fromkeys(("items", "additionalProperties", "if", "then", "else", "not"), inner)
    nested |= dict.fromkeys(("anyOf", "allOf"), st.lists(inner, min_size=1, max_size=2))
    return with_keywords(FLAT | nested | {"properties": st.dictionaries(st.sampled_from("ab"), inner)})


SCHEMAS = st.recursive(st.booleans() | with_keywords(FLAT), holding, max_leaves=4)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(SCHEMAS, st.lists(VALUES, max_size=3))
def test_the_verdict_is_that_of_jsonschema(schema, values):
    # As a condition, a wrong "no" of the screen would show too.
    for whole in ({"allOf": [schema]}, {"if": schema, "then": False}):
        for value in SCALARS + values:
            assert (not Validator(whole).errors(value)) == Draft202012Validator(whole).is_valid(value)


@pytest.mark.parametrize("key", [*FLAT, "items", "properties", "anyOf", "$defs", "title", "examples", "$ref"])
def test_a_schema_is_invalid_only_if_the_metaschema_says_so(key):
    metaschema = Draft202012Validator(Draft202012Validator.META_SCHEMA)
    for value in [*SCALARS, [], ["a", "a"], ["null"], [{}], [1], {}, {"a": 1}, {"a": {}}]:
        assert (where_invalid({key: value}) is None) == metaschema.is_valid({key: value}), value


def places_in(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        yield from places_in(item) if isinstance(item, dict | list) else ()


def test_a_damaged_cassette_never_passes_the_screen():
    documents = cassette_schema.schemas()
    registry = Registry().with_resources((each["$id"], Resource.from_contents(each)) for each in documents.values())
    thorough, pick = Draft202012Validator(documents["cassette"], registry=registry), Random(1)
    whole, refused = yaml.safe_load(bundled_cassettes()["parallel-site-check"].read_text()), 0
    for _ in range(100):
        holder, key = pick.choice(list(places_in(damaged := deepcopy(whole))))
        holder[key] = pick.choice([*SCALARS, [], {}])
        if not thorough.is_valid(damaged):
            refused += 1
            assert cassette_schema.problem_with(damaged)
    assert refused > 20


LETTERS = {"type": "string", "pattern": r"^\p{L}+$"}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (LETTERS, "Zoë"),
        ({"pattern": "^[[:alpha:]]+$"}, "Zoe"),
        ({"pattern": r"^(?<year>\d+)$"}, "2026"),
        ({"not": LETTERS}, "42"),
        ({"oneOf": [LETTERS, {"pattern": r"^\d+$"}]}, "42"),
        ({"if": LETTERS, "then": {"minLength": 9}}, "42"),
        ({"patternProperties": {r"^\p{L}+$": {}}, "additionalProperties": False}, {"Zoë": 1}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_pattern_that_python_cannot_read_refuses_nothing(schema, value):
    assert where_invalid(schema) is None
    assert input_problem(value, schema) is None


def test_a_pattern_that_python_cannot_read_hides_no_other_fault():
    schema = {"properties": {"name": LETTERS, "code": {"pattern": "^a"}}, "required": ["age"]}
    assert "'age' is a required" in input_problem({"name": "Zoë"}, schema)
    assert "does not match" in input_problem({"name": "Zoë", "age": 1, "code": "b"}, schema)


@pytest.mark.parametrize(
    ("reference", "found"),
    [("#/$defs/a~1b%20c~0", 1), ("#/anyOf/0", 2), ("#/anyOf/1", None), ("other.json#/anyOf/0", None), ("#/a/b", None)],
)
def test_references(reference, found):
    assert referenced({"$defs": {"a/b c~": 1}, "anyOf": [2]}, reference) == found


def test_a_sound_run_never_imports_jsonschema():
    program = """
import json, sys, urllib.request, replay
from replay.cassette.files import bundled_cassettes
from replay.cassette.files import load_cassette
turn = [load_cassette(name) for name in bundled_cassettes()] and load_cassette("parallel-site-check").turns[0]
with replay.MessagesAPI("parallel-site-check", ignore="turns-unplayed") as api:
    body = json.dumps(turn.fields | {"messages": turn.messages}).encode()
    headers = {"x-api-key": "dummy", "anthropic-version": "2023-06-01", "content-type": "application/json"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.open(urllib.request.Request(api.url + "/v1/messages", body, headers)).close()
print("jsonschema" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"
