"""The files beside a cassette that hold the traffic of recordings that failed or did not finish."""

from __future__ import annotations

import glob
from pathlib import Path

UNADOPTED = ".unadopted-"


def _beginning(cassette: Path) -> str:
    return f"{cassette.stem[:200]}{UNADOPTED}"


def unadopted_name(cassette: Path, tag: str, suffix: str = ".yaml") -> Path:
    return cassette.with_name(f"{_beginning(cassette)}{tag}{suffix}")


def unadopted_beside(cassette: Path) -> list[Path]:
    names = glob.glob(f"{glob.escape(_beginning(cassette))}*", root_dir=cassette.parent)  # noqa: PTH207 - never raises
    return [cassette.parent / name for name in sorted(names)]


def unadopted_hint(cassette: Path) -> str:
    """A suffix for the error about a missing cassette, so that nobody pays again for what is there."""
    names = ", ".join(file.name for file in unadopted_beside(cassette)[:3])
    return f"; an earlier attempt left its traffic beside it, in {names}" if names else ""
