"""The cassettes and schemas that ship with the package."""

from __future__ import annotations

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
# A wheel carries them inside the package; a checkout keeps them at its top.
_DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent

SCHEMAS = _DATA / "schemas"


def bundled_cassettes() -> dict[str, Path]:
    return {file.stem: file for file in sorted((_DATA / "cassettes").glob("*.yaml"))}
