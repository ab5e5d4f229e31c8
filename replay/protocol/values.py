"""JSON values from a client, which may have any shape at all."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jiter
import orjson

Json = dict[str, Any]

MAX_BODY_BYTES = 128 * 1024 * 1024
MAX_DEPTH = 128
_CONTAINERS = (dict, list)


class TooDeep(ValueError):
    """A value nests deeper than its limit, which for a request is `MAX_DEPTH`."""


def as_dict(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: object) -> int:
    """An integer, or 0 for any other value. It is capped, since counts are summed and priced as floats."""
    if type(value) is not int:
        return 0
    return value if value.bit_length() <= 64 else 2**64 if value > 0 else -(2**64)


def without_nulls(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def with_texts(value: Any, rewritten: Callable[[str], str]) -> Any:
    """A copy of a JSON value with each string rewritten. Keys stay as they are."""
    if isinstance(value, dict):
        return {key: with_texts(item, rewritten) for key, item in value.items()}
    if isinstance(value, list):
        return [with_texts(item, rewritten) for item in value]
    return rewritten(value) if isinstance(value, str) else value


def _with_integers_as_text(value: object) -> object:
    if isinstance(value, dict):
        return {key: _with_integers_as_text(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [_with_integers_as_text(child) for child in value]
    return orjson.Fragment(f"{value:d}") if isinstance(value, int) and value.bit_length() > 63 else value


def to_json(value: object, **options: Any) -> bytes:
    """A value as JSON, with integers of any size exact. Takes orjson's options, and raises its `JSONEncodeError`."""
    try:
        return orjson.dumps(value, **options)
    except orjson.JSONEncodeError as error:
        if "64-bit" not in str(error):
            raise
    if default := options.get("default"):
        options["default"] = lambda unknown: _with_integers_as_text(default(unknown))
    try:
        return orjson.dumps(_with_integers_as_text(value), **options)
    except (RecursionError, ValueError) as error:
        raise orjson.JSONEncodeError(str(error)) from None


def from_json(text: bytes | str) -> Any:
    """The value of JSON, with integers of up to 4,300 digits exact. Raises `ValueError`, which may be `TooDeep`."""
    encoded = text.encode(errors="surrogatepass") if isinstance(text, str) else bytes(text)
    try:
        return jiter.from_json(encoded, allow_inf_nan=False, cache_mode="keys")
    except ValueError as error:
        raise TooDeep(str(error)) if "recursion limit" in str(error) else error from None


def compact(value: object) -> str:
    return to_json(value).decode()


def require_shallow(value: object, most: int = MAX_DEPTH) -> None:
    """Raises `TooDeep` for a value that nests too far. All later code recurses, so depth is bounded at the door."""
    level: list[Any] = [value]
    for _ in range(most):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else as_list(parent))
            if isinstance(child, _CONTAINERS)
        ]
        if not level:
            return
    raise TooDeep
