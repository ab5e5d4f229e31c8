"""Users' text on its way to the page. Secrets are masked before anything is cut, so no half of one shows."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from ..protocol.values import MAX_DEPTH
from ..secrets.scanner import Scanner
from ..words import visible_lines

_HEAD_CHARACTERS = 600
_HEAD_LINES = 8
# Less than this is not worth a click.
_SHORTEST_REST = 120
_LONGEST_LABEL = 120
_ONE_LINE_JSON = 100
_OPAQUE_KEYS = ("signature", "encrypted_content", "encrypted_index", "encrypted_stdout")
_LONGEST_OPAQUE = 80


class Passage(NamedTuple):
    head: str
    # Folded away until the reader asks for it.
    rest: str = ""
    is_code: bool = False


class Redactor:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner

    def text(self, text: str) -> str:
        return visible_lines(self._scanner.mask(text))

    def label(self, value: object) -> str:
        """One short line, for a value that ought to be a string."""
        text = " ".join(self.text(value if isinstance(value, str) else self._json(value)).split())
        return text if len(text) <= _LONGEST_LABEL else f"{text[:_LONGEST_LABEL]}…"

    def passage(self, text: str, *, is_code: bool = False) -> Passage:
        text = self.text(text)
        head = "\n".join(text[:_HEAD_CHARACTERS].split("\n")[:_HEAD_LINES])
        if len(text) - len(head) < _SHORTEST_REST:
            return Passage(text, "", is_code)
        return Passage(head, text[len(head) :].removeprefix("\n"), is_code)

    def json(self, value: object) -> Passage:
        return self.passage(self._json(value), is_code=True)

    def _json(self, value: object) -> str:
        shown = self._scanner.mask_value(self._shown(value, MAX_DEPTH))
        line = json.dumps(shown, ensure_ascii=False)
        return line if len(line) <= _ONE_LINE_JSON else json.dumps(shown, ensure_ascii=False, indent=2)

    def _shown(self, value: Any, depth: int) -> Any:
        """Without the long values that mean nothing to a reader."""
        if depth == 0:
            return "…"
        if isinstance(value, list):
            return [self._shown(item, depth - 1) for item in value]
        if not isinstance(value, dict):
            return value
        is_binary = value.get("type") in ("base64", "redacted_thinking")
        opaque = (*_OPAQUE_KEYS, "data") if is_binary else _OPAQUE_KEYS
        shown = {}
        for key, item in value.items():
            if key in opaque and isinstance(item, str) and len(item) > _LONGEST_OPAQUE:
                shown[key] = f"({len(item):,} characters)"
            else:
                shown[key] = self._shown(item, depth - 1)
        return shown
