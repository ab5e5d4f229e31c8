"""What an endpoint beside the Messages API is given to answer a request."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, cast
from urllib.parse import parse_qsl

from ..cassette.model import Turn
from ..cassette.other import OtherExchange
from ..protocol.exchange import Exchange
from ..protocol.http import HttpRequest
from ..protocol.traffic import Answer, Interaction
from ..protocol.values import MAX_BODY_BYTES, Json
from ..rules.registry import Rule, Violation
from .responder import Host, Incoming, Match, Relay, Responder, own_error

State = TypeVar("State")

_LARGEST_PAGE = 1000
TOO_LARGE = own_error(f"the fake takes no body of more than {MAX_BODY_BYTES // 1024**2} MB", 413)


class States:
    """What one fake's endpoints remember: an object of each class, made when it is first asked for."""

    def __init__(self) -> None:
        self._objects: dict[type, Any] = {}

    def __getitem__(self, kind: type[State]) -> State:
        if kind not in self._objects:
            self._objects[kind] = kind()
        return cast(State, self._objects[kind])


class EndpointHost(Host, Protocol):
    """The fake, as an endpoint sees it."""

    responder: Responder
    states: States

    def review(self, request: HttpRequest, interaction: Interaction, turn: Turn | None = None) -> Incoming: ...

    def match(self, exchange: Exchange, turn: Turn | None = None) -> Match | None: ...

    def answer(self, incoming: Incoming) -> Answer | Relay: ...


@dataclass(frozen=True)
class EndpointRequest:
    http: HttpRequest
    now: float
    fake: EndpointHost
    # What the cassette has for this request.
    recorded: OtherExchange | None = None

    @property
    def query(self) -> list[tuple[str, str]]:
        return parse_qsl(self.http.target.partition("?")[2])

    def refuse(self, rule: Rule, violation: Violation) -> Answer:
        self.fake.judge.report(rule, violation._replace(notes=[f"in {self.http.method} {self.http.target[:200]}"]))
        return Answer.error(rule.status, self.fake.judge.mask(violation.message))


# An endpoint runs under the fake's lock. `None` leaves the request to the cassette.
Endpoint = Callable[[EndpointRequest], Answer | None]


def page_of(items: Sequence[Json], query: dict[str, str], is_listed: Callable[[str], bool]) -> Answer:
    """One page of a list, by `limit` and by `after_id` or `before_id`, which may name an item that is not listed."""
    limit = query.get("limit", "20")
    if not re.fullmatch("[0-9]{1,4}", limit) or not 1 <= int(limit) <= _LARGEST_PAGE:
        return Answer.error(400, f"limit: Input should be an integer from 1 to {_LARGEST_PAGE}")
    places = {item["id"]: place for place, item in enumerate(items)}
    before = places.get(query.get("before_id"))
    listed = [item for item in items[places.get(query.get("after_id"), -1) + 1 : before] if is_listed(item["id"])]
    data = listed[: int(limit)] if before is None else listed[-int(limit) :]
    ends = {"first_id": data[0]["id"] if data else None, "last_id": data[-1]["id"] if data else None}
    return Answer({"data": data, "has_more": len(listed) > len(data), **ends})
