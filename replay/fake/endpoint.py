"""What an endpoint beside the Messages API is given to answer a request."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from ..protocol.http import HttpRequest
from ..protocol.traffic import Answer
from ..settings import Settings

State = TypeVar("State")


class States:
    """What one fake's endpoints remember: an object of each class, made when it is first asked for."""

    def __init__(self) -> None:
        self._objects: dict[type, Any] = {}

    def __getitem__(self, kind: type[State]) -> State:
        if kind not in self._objects:
            self._objects[kind] = kind()
        return cast(State, self._objects[kind])


@dataclass(frozen=True)
class Call:
    http: HttpRequest
    now: float
    settings: Settings
    states: States


# It runs under the fake's lock. `None` means that nothing is served there after all.
Endpoint = Callable[[Call], Answer | None]
