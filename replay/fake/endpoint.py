"""What an endpoint beside Messages is given to answer a request: the fake, and the cassette's own exchanges with it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, cast
from urllib.parse import parse_qsl

import orjson

from ..cassette.model import Cassette, Turn
from ..cassette.other import OtherExchange, body_of, headers_of, query_of, resource_of, side_of
from ..protocol.exchange import Exchange
from ..protocol.http import HttpRequest
from ..protocol.traffic import Answer, Interaction
from ..protocol.values import MAX_BODY_BYTES, Json, as_dict, as_list, compact, to_json
from ..rules.registry import Rule, Violation
from .responder import Host, Incoming, Match, Relay, Responder, own_error

State = TypeVar("State")

_LARGEST_PAGE = 1000
TOO_LARGE = own_error(f"the fake takes no body of more than {MAX_BODY_BYTES // 1024**2} MB", 413)


def recorded_answer(other: OtherExchange) -> Answer:
    return Answer(body_of(other.response), other.status, headers_of(other.response))


def _gist(side: Json) -> int:
    """A hash of a request's body, without what is new in each run: a form's boundary, and a batch's entry ids."""
    if "json" in side:
        entries = [as_dict(entry).get("params") for entry in as_list(as_dict(side["json"]).get("requests"))]
        return hash(to_json(entries or side["json"], option=orjson.OPT_SORT_KEYS))
    body = body_of(side)
    return hash(body.replace(body.partition(b"\r\n")[0], b"") if body.startswith(b"--") else body)


class RecordedExchanges:
    def __init__(self, cassette: Cassette | None) -> None:
        self._cassette = cassette or Cassette()
        self._indexed = 0
        self._unplayed: dict[tuple[str, str], list[OtherExchange]] = defaultdict(list)
        # The latest answer to each GET, by its path and query.
        self._fetched: dict[str, dict[str, OtherExchange]] = defaultdict(dict)
        self._gists: dict[int, int] = {}

    def unplayed(self, method: str, url: str) -> list[OtherExchange]:
        # A cassette grows while it is played.
        for other in filter(None, (turn.other for turn in self._cassette.turns[self._indexed :])):
            self._unplayed[other.method, other.resource].append(other)
        self._indexed = len(self._cassette.turns)
        return self._unplayed.get((method, resource_of(url)), [])

    def holds(self, request: HttpRequest) -> bool:
        is_fetched = request.method == "GET" and bool(self._fetched.get(resource_of(request.target)))
        return is_fetched or bool(self.unplayed(request.method, request.target))

    def is_used_after(self, other: OtherExchange) -> bool:
        """Whether the exchange deleted a file that the API then still accepted, as it may for a short while."""
        if other.result.get("type") != "file_deleted":
            return False
        later = (each for each in self._cassette.interactions() if each.place > other.place and not each.is_scripted)
        id = compact(other.result.get("id"))
        return any(each.answer and each.answer.message and id in compact(as_dict(each.body)) for each in later)

    def play(self, request: HttpRequest) -> OtherExchange | None:
        """The next exchange with this very body or query, or else the next. A client may poll more than it did."""
        resource, query = resource_of(request.target), query_of(request.target)
        if request.method == "DELETE":
            for deleted in [path for path in self._fetched if f"{path}/".startswith(f"{resource}/")]:
                del self._fetched[deleted]
        waiting = self.unplayed(request.method, request.target)
        index = next((index for index, other in enumerate(waiting) if query_of(other.path) == query), None)
        if request.body and len(waiting) > 1:
            index = next(self._with_body_of(request, waiting), index)
        again = self._fetched[resource].get(str(query)) if request.method == "GET" else None
        if index is None and (again or not waiting):
            return again
        other = waiting.pop(index or 0)
        if request.method == "GET":
            self._fetched[resource][str(query)] = other
        return other

    def _with_body_of(self, request: HttpRequest, waiting: list[OtherExchange]) -> Iterator[int]:
        """The places of the exchanges with this body. Uploads and batches that are sent at once come in any order."""
        sent = _gist(side_of(request.target, request.headers, request.decompressed))
        for index, other in enumerate(waiting):
            if id(other) not in self._gists:
                self._gists[id(other)] = _gist(other.request)
            if self._gists[id(other)] == sent and query_of(other.path) == query_of(request.target):
                yield index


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
