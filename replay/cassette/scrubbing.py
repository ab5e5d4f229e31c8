"""A cassette without its secrets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..protocol.traffic import Answer, Envelope
from ..protocol.values import as_dict, as_list
from ..secrets.patterns import Secret, without
from ..secrets.scanner import Hit, Scanner, Steps, Zone
from .batches import BATCHES
from .model import Cassette, Turn
from .other import OtherExchange


def other_hits(other: OtherExchange, scanner: Scanner, place: Steps = ()) -> Iterator[Hit]:
    """A batch holds Messages traffic, whose ids and signatures must stay. What other keys mean, we don't know."""
    zone = Zone.PROTOCOL if other.resource.startswith(BATCHES) else Zone.DATA
    for key, side in ("request", other.request), ("response", other.response):
        yield from scanner.hits(side, (*place, key), zone)
        yield from scanner.hits_across_events(side.get("events", []), (*place, key, "events"))


def _turn_hits(turn: Turn, scanner: Scanner) -> Iterator[Hit]:
    if turn.other:
        yield from other_hits(turn.other, scanner)
    yield from scanner.hits([turn.fields, turn.messages, turn.results])
    yield from scanner.hits([fault.input for fault in turn.faults], zone=Zone.DATA, served=True)
    if (answer := turn.answer) is not None:
        yield from scanner.hits(answer.body, served=bool(answer.message))
        yield from scanner.hits(answer.stream.get("end"))
        yield from scanner.hits(answer.stream, served=True)
        yield from scanner.hits_across_events(kept_events(answer.stream))


def kept_events(stream_notes: object) -> list[Any]:
    """The events of a stream that its message does not hold."""
    return [as_dict(note).get("event") for note in as_list(as_dict(stream_notes).get("events"))]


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


class Scrubber:
    """Takes a cassette's turns all at once or a few at a time. What it learns from one applies to all that follow."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.scanner = Scanner(patterns)
        # The kept headers hold the protocol's words and numbers, which a user's pattern does not mean.
        self._mask_header = self.scanner.with_patterns(()).mask
        # The latest copy of each turn.
        self.copies: dict[Turn | None, Turn] = {}

    def _hits(self, turns: Iterable[Turn]) -> list[Hit]:
        self.scanner.search_again()
        return [hit for turn in turns for hit in _turn_hits(turn, self.scanner)]

    def learn_from(self, turn: Turn) -> set[str]:
        """Gives the spellings of the secrets that were new."""
        return self.scanner.learn_from(self._hits([turn]))

    def scrub(self, turns: Sequence[Turn]) -> list[Turn]:
        hits = self._hits(turns)
        copier = _Copier(self._hits(turns) if self.scanner.learn_from(hits) else hits)

        def copy(value: Any) -> Any:
            return self.scanner.mask(value) if isinstance(value, str) else copier.copy(value)

        def answer(received: Answer) -> Answer:
            headers = {name: self._mask_header(value) for name, value in received.headers.items()}
            return Answer(copy(received.body), received.status, headers, copy(received.stream))

        def other(kept: OtherExchange) -> OtherExchange:
            sides = {"request": copy(kept.request), "response": copy(kept.response)}
            return replace(kept, path=copy(kept.path), envelope=self._envelope(kept.envelope), **sides)

        for turn in turns:
            self.copies[turn] = replace(
                turn,
                answer=turn.answer and answer(turn.answer),
                other=turn.other and other(turn.other),
                envelope=self._envelope(turn.envelope),
                parent=self.copies.get(turn.parent),
                fields=copy(turn.fields),
                messages=copy(turn.messages),
                results=copy(turn.results),
                faults=[replace(fault, input=copy(fault.input)) for fault in turn.faults],
                open_calls=[copy(call) for call in turn.open_calls],
            )
        return [self.copies[turn] for turn in turns]

    def header(self, cassette: Cassette) -> Cassette:
        """All but the turns."""
        description, drill = self.scanner.mask(cassette.description), self.scanner.mask_value(cassette.drill)
        envelope = self._envelope(cassette.envelope)
        return replace(cassette, description=description, drill=drill, envelope=envelope, turns=[])

    def _envelope(self, sent: Envelope) -> Envelope:
        mask = self._mask_header
        return sent._replace(
            version=sent.version and mask(sent.version), betas=sent.betas and tuple(map(mask, sent.betas))
        )


def scrubbed(cassette: Cassette, patterns: Sequence[str], known_secrets: Iterable[str] = ()) -> Cassette:
    """A copy with `<scrubbed>` for each secret. `known_secrets` are values such as the key that the client sent."""
    scrubber = Scrubber(patterns)
    scrubber.scanner.learn(known_secrets)
    turns = scrubber.scrub(cassette.turns)
    return replace(scrubber.header(cassette), turns=turns)
