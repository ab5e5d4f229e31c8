"""The schema that ships with the package, and the wider one of a user whose SDK is newer."""

from __future__ import annotations

import re
import sys
from functools import cache
from pathlib import Path

from .schema import Schema, Shape, from_text, merged

SAVED_FILE = Path(__file__).with_name("request_schema.json")

_NUMBER = {"integer": True, "number": True}
# The API takes these from other clients and older SDKs.
_GONE_FROM_THE_SDK: dict[str, dict[str, Shape]] = {
    "messages": {
        "temperature": _NUMBER,
        "top_p": _NUMBER,
        "top_k": {"integer": True},
        "output_format": {"object": True, "null": True},
    },
    "count_tokens": {"output_format": {"object": True, "null": True}},
}


@cache
def saved_schema() -> Schema:
    schema = from_text(SAVED_FILE.read_text("utf-8"))
    for endpoint, keys in _GONE_FROM_THE_SDK.items():
        schema.bodies[endpoint]["object"][""]["keys"] |= keys
    return schema


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def _installed_version() -> str:
    if version := getattr(sys.modules.get("anthropic"), "__version__", None):
        return str(version)
    from importlib import metadata

    return next((found.version for found in metadata.distributions(name="anthropic")), "")


@cache
def widest_schema() -> Schema | None:
    """The saved schema widened by a newer SDK's types, or `None` if those cannot be read.

    A newer SDK is imported for it, so ask only of a request that the saved schema faults.
    """
    saved = saved_schema()
    if _release(_installed_version()) <= _release(saved.sdk_version):
        return saved
    try:
        from .sdk_types import installed_schema

        newer = installed_schema()
    except Exception:  # A later SDK may lay out its types in any way.
        return None
    bodies = {endpoint: merged(shape, newer.bodies[endpoint]) for endpoint, shape in saved.bodies.items()}
    return newer._replace(bodies=bodies, betas=saved.betas + newer.betas)
