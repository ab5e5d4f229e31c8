"""The credentials that a recording holds, in whatever traffic."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ..protocol.assemble import parse_events
from ..protocol.clouds import ids_in
from ..protocol.traffic import ABSENT, Answer, Interaction, Unreadable
from ..protocol.values import Json, from_json, with_texts
from ..secrets.known import credentials_in
from ..secrets.names import meaning_of, named_secrets
from ..secrets.patterns import distinct
from ..secrets.scanner import Hit, Scanner, Steps, Zone
from ..secrets.shapes import SCRUBBED, Certainty, Secret, is_placeholder, keys_in
from .documents import Place
from .files import Recording
from .foreign import HttpRecord, Side
from .model import Cassette
from .other import OtherExchange
from .scrubbing import ANY_TEXT, kept_events, other_hits

# HAR and go-vcr repeat parts of the URL and the headers under these keys, where filters often miss them.
_COPIES = ("cookies", "queryString", "form", "redirectURL")
_TURN_CONTENT = ("request", "response", "code", "extra", "error", "results", "faults", "stream")
_HEADER_KEYS = ("api_version", "betas")


@dataclass
class Leak:
    kind: str
    # Such as "the `authorization` header".
    where: str
    place: Steps
    value: str = field(repr=False)
    request: int | None = None


def _leaks(secrets: Iterable[Secret], text: str, where: str, place: Place) -> Iterator[Leak]:
    for secret in distinct(secret for secret in secrets if secret.certainty is Certainty.CREDENTIAL):
        yield Leak(secret.kind, where, tuple(place), text[secret.start : secret.end])


def _in_text(text: str, scanner: Scanner, where: str, place: Place) -> Iterator[Leak]:
    return _leaks(scanner.secrets_in(text), text, where, place)


def _from_hits(hits: Iterable[Hit], where: str) -> Iterator[Leak]:
    for hit in hits:
        text, secrets = hit.whole or (hit.text, hit.secrets)
        yield from _leaks(secrets, text, where, hit.place)


def _in_headers(side: Side, scanner: Scanner) -> Iterator[Leak]:
    # One search of them all is much cheaper than one of each.
    is_telling = scanner.has_patterns or bool(scanner.secrets_in("\n".join(side.headers.values())))
    for name, value in side.headers.items():
        if (meaning := meaning_of(name)) or is_telling:
            secrets = [*scanner.secrets_in(value), *named_secrets(meaning, value)]
            yield from _leaks(secrets, value, f"the `{name}` header", (*side.place, "headers", name))
    for key in _COPIES:
        if side.raw.get(key):
            yield from _from_hits(scanner.hits({key: side.raw[key]}, tuple(side.place), Zone.DATA), f"`{key}`")


def _in_answer(answer: Answer, scanner: Scanner, place: Steps) -> Iterator[Hit]:
    yield from scanner.hits(answer.body if isinstance(answer.body, dict) else [answer.body], place)
    if answer.stream:
        yield from scanner.hits(answer.stream, place)
        yield from scanner.hits_across_events(kept_events(answer.stream), (*place, "events"))


def _in_any_body(body: Any, scanner: Scanner, place: Steps) -> Iterator[Hit]:
    """The secrets in a body whose protocol we don't know."""
    if isinstance(body, bytes):
        with suppress(ValueError):
            body = from_json(body)
    if isinstance(body, bytes):
        text = body.decode(errors="replace")
        if "\ndata:" in text:
            yield from scanner.hits_across_events(list(parse_events(text.encode())), place)
        body = text
    yield from scanner.hits(body if isinstance(body, dict) else [body], place, Zone.DATA)


def _body_place(side: Side) -> Steps:
    keys = (key for key in ("parsed_body", "body", "content", "postData") if side.raw.get(key) is not None)
    return (*side.place, next(keys, "body"))


def _in_record(record: HttpRecord, interaction: Interaction | None, scanner: Scanner) -> Iterator[Leak]:
    request, response = record.request, record.response
    url_place = (*request.place, "uri" if "uri" in request.raw else "url")
    yield from _in_text(record.url, scanner, "the URL", url_place)
    yield from _in_headers(request, scanner)
    if interaction is None or isinstance(interaction.body, Unreadable):
        yield from _from_hits(_in_any_body(request.body, scanner, _body_place(request)), "the request")
    else:
        yield from _from_hits(scanner.hits(interaction.body, _body_place(request)), "the request")
    yield from _in_headers(response, scanner)
    answer = interaction.answer if interaction else None
    if answer is not None:
        yield from _from_hits(_in_answer(answer, scanner, _body_place(response)), "the response")
    # What a broken stream ends on is in no message.
    if answer is None or answer.was_interrupted or answer.status != record.status:
        yield from _from_hits(_in_any_body(response.body, scanner, _body_place(response)), "the response")


def _numbered(leaks: Iterable[Leak], request: int | None) -> Iterator[Leak]:
    for leak in leaks:
        leak.request = request
        yield leak


def _picked(fields: Json, keys: tuple[str, ...]) -> Json:
    return {key: fields[key] for key in keys if key in fields}


def _in_turn(turn: Json, other: OtherExchange | None, scanner: Scanner, place: Steps) -> Iterator[Hit]:
    """The secrets in a turn as the file has it, so that each has its line."""
    yield from scanner.hits(_picked(turn, _HEADER_KEYS), place, Zone.WORDS)
    if other:
        yield from other_hits(other, scanner, place)
        return
    wanted = _picked(turn.get("when", {}), ("system", "text"))
    yield from scanner.hits(with_texts(wanted, lambda text: text.replace(ANY_TEXT, SCRUBBED)), (*place, "when"))
    yield from scanner.hits(_picked(turn, _TURN_CONTENT), place)
    yield from scanner.hits_across_events(kept_events(turn.get("stream")), (*place, "stream", "events"))


def _in_cassette(recording: Recording, cassette: Cassette, scanner: Scanner) -> Iterator[Leak]:
    yield from _in_text(cassette.description, scanner, "the description", ["description"])
    yield from _in_text(cassette.drill.get("answer", ""), scanner, "the drill's answer", ["drill", "answer"])
    yield from _from_hits(scanner.hits(_picked(recording.data, _HEADER_KEYS), (), Zone.WORDS), "a header")
    for written, turn in zip(recording.data["turns"], cassette.turns, strict=True):
        where, place = f"turn {turn.number}", ("turns", turn.number - 1)
        if turn.other:
            yield from _in_text(turn.other.path, scanner, where, (*place, "http"))
        yield from _numbered(_from_hits(_in_turn(written, turn.other, scanner, place), where), turn.number)
    # People write cassettes, and paste things into comments.
    for comment in re.findall(r"(?m)^ *#.*| # .*", recording.document.source.decode(errors="replace")):
        yield from _leaks(keys_in(comment), comment, "a comment", ())


def leaks_in(recording: Recording, patterns: Sequence[str] = ()) -> Iterator[Leak]:
    """The credentials in a recording. One that comes again is given again, unless the file shares its object."""
    scanner = Scanner(patterns)
    if recording.cassette is not None:
        yield from _in_cassette(recording, recording.cassette, scanner)
        return
    numbers = {interaction.place: number for number, interaction in enumerate(recording.found, 1)}
    for record in recording.records:
        number = numbers.get(tuple(record.request.place))
        yield from _numbered(_in_record(record, recording.found[number - 1] if number else None, scanner), number)
    for number, bare in enumerate(() if recording.records else recording.found, 1):
        if bare.body is not ABSENT:
            yield from _numbered(_from_hits(scanner.hits(bare.body, bare.place), "the request"), number)
        if bare.answer is not None:
            yield from _numbered(_from_hits(_in_answer(bare.answer, scanner, bare.place), "the response"), number)


def known_secrets(recording: Recording, leaks: Iterable[Leak]) -> Iterator[str]:
    """What to mask wherever it comes again: the leaks, and any key in a header, however little it looks like one."""
    yield from (leak.value for leak in leaks)
    for record in recording.records:
        headers = [*record.request.headers.items(), *record.response.headers.items()]
        for value in (*credentials_in(headers), *ids_in(record.url)):
            # A word that a recorder left in place of the key may well be in a prompt too.
            if any(map(str.isdigit, value)) or not is_placeholder(value):
                yield value
