"""Plays a cassette's exchanges with endpoints other than Messages: by method and path, in order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import orjson

from ..cassette.model import Cassette
from ..cassette.other import OtherExchange, body_of, headers_of, query_of, resource_of, side_of
from ..protocol.http import HttpRequest
from ..protocol.traffic import Answer
from ..protocol.values import Json, as_dict, as_list, compact, to_json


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
