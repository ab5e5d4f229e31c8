"""What a test passes in, as the JSON that the SDK would make of it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import orjson

from ..errors import ReplayError
from ..protocol.traffic import parse_body
from ..protocol.values import to_json
from ..transport.sdk import as_sent


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return as_sent(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError


def as_json(value: object) -> Any:
    try:
        return parse_body(to_json(value, default=_plain, option=orjson.OPT_NON_STR_KEYS))
    except orjson.JSONEncodeError as error:
        raise ReplayError(f"this cannot be sent as JSON: {error}") from None
