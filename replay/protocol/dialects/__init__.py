"""The wire formats in which Messages is served. A new one is a subclass of `Dialect` and an entry in `DIALECTS`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ..clouds import path_of
from ..http import HttpReply, HttpRequest
from ..traffic import MESSAGES, Answer, Envelope, Interaction, Target
from ..values import as_dict, from_json
from .api import Dialect, ReplyContext
from .bedrock import Bedrock
from .converse import Converse
from .vertex import Vertex

API = Dialect()
# The first that knows a path or a body takes it, so the API, which takes any path, comes last.
DIALECTS = {dialect.name: dialect for dialect in (Converse(), Bedrock(), Vertex(), API)}


def dialect_at(url: str) -> Dialect:
    path = path_of(url)
    return next(dialect for dialect in DIALECTS.values() if dialect.paths.search(path))


def target_of(url: str) -> Target | None:
    """Where a POST to this URL or path goes, if to the Messages API."""
    return dialect_at(url).target(path_of(url))


def dialect_of(target: Target, body: Any) -> Dialect:
    """The dialect of a request. Bedrock counts tokens at one path for two dialects."""
    if target.endpoint == MESSAGES:
        return DIALECTS[target.dialect]
    return next((each for each in DIALECTS.values() if each.takes_over(target, body)), DIALECTS[target.dialect])


def dialect_that_gave(answers: Iterable[Answer | None]) -> Dialect:
    """The dialect from which any of these stored answers was translated, or else the API's."""
    return next((each for answer in filter(None, answers) for each in DIALECTS.values() if each.gave(answer)), API)


def logged_interaction(body: Any, envelope: Envelope) -> Interaction:
    """A request of which only the body is known, in whichever dialect that is."""
    logged = (dialect.logged_request(as_dict(body)) for dialect in DIALECTS.values())
    target, body = next(filter(None, logged), (Target(MESSAGES), body))
    return Interaction(body, target, envelope)


def unwrapped(target: Target, body: Any) -> Any:
    return DIALECTS[target.dialect].unwrapped(target, body)


def reply_to(request: HttpRequest, answer: Answer) -> HttpReply:
    """An answer that no fake gave, in the form that the request's client can read."""
    return dialect_at(request.target).encode(answer, ReplyContext())


def parse_answer(status: int, headers: Mapping[str, str], body: bytes) -> Answer:
    """A response in any dialect, in the API's form. Raises `ValueError` for a body that is no stream and no JSON."""
    for dialect in DIALECTS.values() if status == 200 else ():
        if answer := dialect.read_stream(body):
            return answer
    value = from_json(body)
    translations = (dialect.read_value(status, headers, value) for dialect in DIALECTS.values())
    return next(filter(None, translations), Answer(value, status))
