"""What a secret looks like. Findings quote requests, so every layer needs to know."""

from __future__ import annotations

import re

# What a recorder leaves in place of a secret. It equals whatever stands there in a live request.
SCRUBBED = "<scrubbed>"

# Each shape has a prefix that its issuer chose, so ordinary text does not match.
SHAPES = {
    "an Anthropic key": r"sk-ant-[A-Za-z0-9_-]{16,}",
}
_ANY_SHAPE = re.compile("|".join(SHAPES.values()))


def mask(text: str) -> str:
    return _ANY_SHAPE.sub(SCRUBBED, text)
