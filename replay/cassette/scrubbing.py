"""A cassette without its secrets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..protocol.traffic import Answer, Envelope
from ..protocol.values import as_dict, as_list
from ..secrets.patterns import Secret, without
from ..secrets.scanner import Hit, Scanner, Zone
from .model import Cassette, Turn


def _hits(cassette: Cassette, scanner: Scanner) -> Iterator[Hit]:
    for turn in cassette.turns:
        yield from scanner.hits([turn.fields, turn.messages, turn.results])
        yield from scanner.hits([fault.input for fault in turn.faults], zone=Zone.DATA, served=True)
        if (answer := turn.answer) is not None:
            yield from scanner.hits(answer.body, served=bool(answer.message))
            yield from scanner.hits(answer.stream.get("end"))
            yield from scanner.hits(answer.stream, served=True)
            events = [as_dict(note).get("event") for note in as_list(answer.stream.get("events"))]
            yield from scanner.hits_across_events(events)


class _Copier:
    """Copies each object once, so what was shared stays shared."""

    def __init__(self, hits: Iterable[Hit]) -> None:
        self._secrets: dict[tuple[int, object, bool], list[Secret]] = defaultdict(list)
        self._copies: dict[int, Any] = {}
        for hit in hits:
            self._secrets[id(hit.holder), hit.place[-1], hit.in_key] += hit.secrets

    def copy(self, value: Any) -> Any:
        if not isinstance(value, dict | list):
            return value
        if id(value) not in self._copies:
            is_list = isinstance(value, list)
            self._copies[id(value)] = (
                [self._item(value, n) for n in range(len(value))] if is_list else self._dict(value)
            )
        return self._copies[id(value)]

    def _item(self, holder: Any, key: str | int) -> Any:
        secrets = self._secrets.get((id(holder), key, False))
        return without(secrets, holder[key]) if secrets else self.copy(holder[key])

    def _dict(self, holder: Any) -> dict[str, Any]:
        copy: dict[str, Any] = {}
        for key in holder:
            name = without(secrets, key) if (secrets := self._secrets.get((id(holder), key, True))) else key
            copy[f"{name} {len(copy)}" if name in copy else name] = self._item(holder, key)
        return copy


def scrubbed(cassette: Cassette, patterns: Sequence[str], known_secrets: Iterable[str] = ()) -> Cassette:
    """A copy with `<scrubbed>` for each secret. `known_secrets` are values such as the key that the client sent."""
    scanner = Scanner(patterns, known_secrets)
    hits = list(_hits(cassette, scanner))
    if scanner.learn_from(hits):
        scanner.search_again()
        hits = list(_hits(cassette, scanner))
    copier = _Copier(hits)
    # The kept headers hold the protocol's words and numbers, which a user's pattern does not mean.
    mask = scanner.with_patterns(()).mask

    def envelope(sent: Envelope) -> Envelope:
        return sent._replace(
            version=sent.version and mask(sent.version), betas=sent.betas and tuple(map(mask, sent.betas))
        )

    def copy(value: Any) -> Any:
        return scanner.mask(value) if isinstance(value, str) else copier.copy(value)

    def answer(received: Answer) -> Answer:
        headers = {name: mask(value) for name, value in received.headers.items()}
        return Answer(copy(received.body), received.status, headers, copy(received.stream))

    turns: dict[Turn | None, Turn] = {}
    for turn in cassette.turns:
        turns[turn] = replace(
            turn,
            answer=turn.answer and answer(turn.answer),
            envelope=envelope(turn.envelope),
            parent=turns.get(turn.parent),
            fields=copy(turn.fields),
            messages=copy(turn.messages),
            results=copy(turn.results),
            faults=[replace(fault, input=copy(fault.input)) for fault in turn.faults],
            open_calls=[copy(call) for call in turn.open_calls],
        )
    return replace(
        cassette,
        description=copy(cassette.description),
        envelope=envelope(cassette.envelope),
        turns=list(turns.values()),
    )
