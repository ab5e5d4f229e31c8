"""Holds a document against the cassette schema, and words a fault for the person who wrote it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from ..errors import did_you_mean
from ..protocol.validation import Validator
from ..protocol.values import MAX_DEPTH, Json, TooDeep, as_dict, as_list, as_text, from_json, require_shallow, to_json
from .documents import Document, Place

if TYPE_CHECKING:
    from jsonschema import ValidationError

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the cassettes and schemas inside the package; a checkout keeps them at its top.
BUNDLED = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent
SCHEMAS = BUNDLED / "schemas"

VERSION = 1
_MOST_LISTED = 5
_TYPO = 0.8
_ALWAYS_THERE = {"model", "max_tokens", "messages", "role", "content", "stop_reason", "usage", "type"}
_BLOCK_KEYS = frozenset(
    {"type", "id", "name", "input", "text", "thinking", "signature", "caller", "from_code", "citations", "toolset_name"}
)
_STOP_REASONS = ("end_turn", "tool_use", "pause_turn", "max_tokens", "stop_sequence", "refusal")
_OTHER_VENDORS_WORDS = {
    **dict.fromkeys(("tool_call", "tool_calls", "function", "function_call"), "tool_use"),
    "stop": "end_turn",
    "length": "max_tokens",
}

# An object of a turn that may hold keys we don't know, with the keys that we do.
_OpenObject = tuple[Json, frozenset[str], Place]


@cache
def schemas() -> dict[str, Json]:
    """By name, each with an absolute id, so that references resolve here and nothing is fetched."""
    names = ("cassette", "request", "response")
    loaded = {name: from_json((SCHEMAS / f"{name}.schema.json").read_bytes()) for name in names}
    return {name: schema | {"$id": f"file:///schemas/{schema['$id']}"} for name, schema in loaded.items()}


@cache
def _validator() -> Validator:
    return Validator(schemas()["cassette"], {f"{name}.schema.json": schema for name, schema in schemas().items()})


def _explain(error: ValidationError) -> tuple[str, Place]:
    place, instance, wanted = list(error.absolute_path), error.instance, error.validator_value
    name = f"`{'.'.join(map(str, place))}`" if place else "the cassette"
    if error.validator == "additionalProperties":
        known = as_dict(error.schema)["properties"]
        key = next(key for key in as_dict(instance) if key not in known)
        return f"unknown key `{key}`{did_you_mean(key, known) or f'; {name} takes ' + ', '.join(known)}", [
            *place,
            key,
        ]
    if error.validator in ("required", "anyOf"):
        keys = [
            k for option in as_list(wanted) for k in (option["required"] if error.validator == "anyOf" else [option])
        ]
        missing = [key for key in keys if key not in as_dict(instance)]
        for key in as_dict(instance):
            if key not in keys and (hint := did_you_mean(key, missing, 0.7)):
                return f"unknown key `{key}`{hint}", [*place, key]
        needed = (" or " if error.validator == "anyOf" else " and ").join(f"`{key}`" for key in missing)
        # Text with a colon, and JSON, read as mappings.
        hint = "; put text in quotes, and blocks in a list" if {"content", "text"} & set(missing) else ""
        return f"{name} needs {needed}{hint}", place
    if error.validator in ("enum", "const"):
        choices = [str(choice) for choice in (as_list(wanted) or [wanted])]
        hint = did_you_mean(instance.lower(), choices) if isinstance(instance, str) else ""
        hint = ", with no quotes" if isinstance(instance, str) and instance in choices else hint
        if hint and len(choices) > _MOST_LISTED:
            return f"{name} cannot be `{instance}`{hint}", place
        return f"{name} must be {' or '.join(f'`{choice}`' for choice in choices)}{hint}", place
    if error.validator == "type":
        types = as_list(wanted) or [wanted]
        quote = "; put it in quotes" if "string" in types and isinstance(instance, int | float) else ""
        quote = "; it is empty, so give it a value or remove it" if instance is None else quote
        return f"{name} must be of type {' or '.join(map(str, types))}{quote}", place
    if wording := as_dict(error.schema).get("$comment"):
        return f"{name} {wording}", place
    return f"{name}: {error.message[:200]}", place


@cache
def _known_keys(schema: str, definition: str) -> frozenset[str]:
    return frozenset(schemas()[schema]["$defs"][definition]["properties"])


def _response_objects(turn: Json) -> Iterator[_OpenObject]:
    response = turn.get("response")
    yield as_dict(response), _known_keys("response", "fields"), ["response"]
    place = ["response", "content"] if isinstance(response, dict) else ["response"]
    for index, block in enumerate(as_list(as_dict(response).get("content", response))):
        yield as_dict(block), _BLOCK_KEYS, [*place, index]


def _open_objects(turn: Json) -> Iterator[_OpenObject]:
    request = as_dict(turn.get("request"))
    yield request, _known_keys("request", "fields"), ["request"]
    for key, kind in (("messages", "message"), ("tools", "tool")):
        for index, item in enumerate(as_list(request.get(key))):
            yield as_dict(item), _known_keys("request", kind), ["request", key, index]
    yield from _response_objects(turn)


def _messages_turns(data: Json) -> Iterator[tuple[int, Json]]:
    return ((number, turn) for number, turn in enumerate(data["turns"]) if "http" not in turn)


def _typos(data: Json) -> Iterator[tuple[str, Place]]:
    """Unknown keys pass, as the API keeps adding them; but not one that is nearly a known key that is absent."""
    for number, turn in _messages_turns(data):
        # A mistyped key may be the very reason for a recorded error.
        for fields, known, place in _open_objects(turn) if "error" not in turn else ():
            if known.issuperset(fields):
                continue
            # What the API sent or accepted is no typo, unless a key that is always there has gone.
            absent = (known & _ALWAYS_THERE if data["origin"] == "recorded" else known).difference(fields)
            for key in fields:
                if key not in known and (hint := did_you_mean(key, absent, _TYPO)):
                    yield f"unknown key `{key}`{hint}", ["turns", number, *place, key]


def _slips(data: Json) -> Iterator[tuple[str, Place]]:
    """In a response that someone wrote: a word from another API, or a key that a shorthand block cannot mean."""
    for number, turn in _messages_turns(data) if data["origin"] == "scripted" else ():
        for fields, known, place in _response_objects(turn):
            for key, words in (("type", ("tool_use",)), ("stop_reason", _STOP_REASONS)):
                word = as_text(fields.get(key))
                if word not in (*words, "", "text", "message") and (
                    hint := did_you_mean(_OTHER_VENDORS_WORDS.get(word, word), words, 0.85)
                ):
                    yield f"the API has no `{key}` called `{word}`{hint}", ["turns", number, *place, key]
            for key in fields if known is _BLOCK_KEYS and "type" not in fields else ():
                if key not in known:
                    yield f"unknown key `{key}`; a call has `name` and `input`", ["turns", number, *place, key]


def _too_deep(data: Json) -> Iterator[tuple[str, Place]]:
    """A file may nest a little deeper than the messages and fields in it."""
    for number, turn in enumerate(data["turns"]):
        request = dict(turn.get("request", {}))
        messages = as_list(request.pop("messages", None))
        try:
            for value in (request, turn.get("response"), turn.get("results"), *messages):
                require_shallow(value)
        except TooDeep:
            yield f"a message or a field nests more than {MAX_DEPTH} levels deep", ["turns", number]


def problem_with(data: Any) -> tuple[str, Place] | None:
    version = as_dict(data).get("version")
    if type(version) is int and version > VERSION:
        return (
            f"this is a version {version} cassette; upgrade messages-replay, which reads version {VERSION}",
            ["version"],
        )
    try:
        to_json(data)
    except orjson.JSONEncodeError as error:
        return f"it holds a value that JSON cannot: {error}", []
    if errors := _validator().errors(data):
        # A mistyped key is the cause, and the missing key only its consequence.
        return _explain(min(errors, key=lambda error: error.validator != "additionalProperties"))
    return next(chain(_too_deep(data), _typos(data), _slips(data)), None)


def validate(data: Any, document: Document) -> None:
    if problem := problem_with(data):
        raise document.error(*problem)
