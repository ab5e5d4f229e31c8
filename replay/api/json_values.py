"""What a test passes in, as the JSON that the SDK would make of it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import orjson

from ..errors import ReplayError
from ..protocol.traffic import parse_body
from ..protocol.values import to_json


def _plain(value: Any) -> Any:
    """The SDK's own objects, as the SDK would send them."""
    if hasattr(value, "model_dump"):
        return value.model_dump(
            mode="json", by_alias=True, exclude_unset=True, exclude=getattr(value, "__api_exclude__", None)
        )
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError


def as_json(value: object) -> Any:
    try:
        return parse_body(to_json(value, default=_plain, option=orjson.OPT_NON_STR_KEYS))
    except orjson.JSONEncodeError as error:
        raise ReplayError(f"this cannot be sent as JSON: {error}") from None
