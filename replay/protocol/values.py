"""JSON values from a client, which may have any shape at all."""

from __future__ import annotations

from typing import Any

import orjson

Json = dict[str, Any]

MAX_BODY_BYTES = 32 * 1024 * 1024
MAX_DEPTH = 128
_CONTAINERS = (dict, list)


class TooDeep(ValueError):
    """A value nests deeper than `MAX_DEPTH`."""


def as_dict(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: object) -> int:
    return value if type(value) is int else 0


def without_nulls(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def to_json(value: object, **options: Any) -> bytes:
    """Takes orjson's options, and raises its `JSONEncodeError`."""
    return orjson.dumps(value, **options)


def from_json(text: bytes | str) -> Any:
    """Raises orjson's `JSONDecodeError`."""
    return orjson.loads(text)


def compact(value: object) -> str:
    return to_json(value).decode()


def require_shallow(value: object) -> None:
    """Everything downstream recurses, so depth is bounded once, at the door."""
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else as_list(parent))
            if isinstance(child, _CONTAINERS)
        ]
        if not level:
            return
    raise TooDeep
