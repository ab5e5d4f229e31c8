"""The fake that `run` and `serve` start from their flags."""

from __future__ import annotations

from typing import Any

from ..cassette.files import load_cassette
from ..fake.core import Fake
from .options import settings_from, take_budget


def fake_from(cassette: str, expect: tuple[str, ...], **options: Any) -> Fake:
    budget = take_budget(options)
    fake = Fake(load_cassette(cassette), settings_from(**options), expect, name=cassette)
    fake.budget = budget
    return fake
