"""Which of many texts hold a secret, in a time that does not grow with them when none does."""

from __future__ import annotations

from collections.abc import Iterable

from ..secrets.known import SHORTEST

# A sample is taken at every fourth character, and is short enough that any secret covers one whole.
_STEP = 4
_SAMPLE = SHORTEST - _STEP + 1


def _samples(text: str, start: int = 0) -> set[str]:
    return {text[n : n + _SAMPLE] for n in range(start, len(text) - _SAMPLE + 1, _STEP)}


class WrittenTexts:
    def __init__(self) -> None:
        self._texts: dict[int, str] = {}
        self._samples: set[str] = set()

    def put(self, index: int, text: str) -> None:
        self._texts[index] = text
        self._samples |= _samples(text)

    def _may_hold(self, secret: str) -> bool:
        return any(_samples(secret, start) <= self._samples for start in range(_STEP))

    def holding(self, secrets: Iterable[str]) -> list[int]:
        """The indexes, in order."""
        likely = filter(self._may_hold, secrets)
        return sorted({index for secret in likely for index, text in self._texts.items() if secret in text})
