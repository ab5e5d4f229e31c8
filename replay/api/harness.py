"""How a pytest run reaches the fakes that its tests open themselves."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..fake.core import Fake


class Harness:
    """Whatever runs the code that uses `MessagesAPI` or `check`. This one is a plain program, and adds nothing."""

    def flags(self, file: Path | None) -> Mapping[str, Any]:
        """The options that come between the project's settings and the caller's own. `file` is to be played."""
        return {}

    def opened(self, fake: Fake, file: Path) -> None:
        """A `MessagesAPI` has begun to play `file`."""


# The last one counts, since one pytest run may start another.
harnesses = [Harness()]
