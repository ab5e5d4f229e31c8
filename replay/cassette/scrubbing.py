"""A cassette without its secrets."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..protocol.traffic import Answer, Envelope
from ..protocol.values import as_dict, as_list
from ..secrets.patterns import distinct, without
from ..secrets.scanner import Hit, Scanner, Steps, Zone
from ..secrets.shapes import SCRUBBED, Certainty, Secret
from ..words import counted, printable
from .batches import BATCHES
from .conditions import Condition
from .model import Cassette, Fault, Turn
from .other import OtherExchange

# What a condition's pattern has in place of a secret.
ANY_TEXT = "(?s:.*)"


def other_hits(other: OtherExchange, scanner: Scanner, place: Steps = ()) -> Iterator[Hit]:
    """The secrets in an exchange with another endpoint. Only a batch has known keys, and ids that must stay."""
    zone = Zone.PROTOCOL if other.resource.startswith(BATCHES) else Zone.DATA
    for key, side in ("request", other.request), ("response", other.response):
        yield from scanner.hits(side, (*place, key), zone)
        yield from scanner.hits_across_events(side.get("events", []), (*place, key, "events"))


def _turn_hits(turn: Turn, scanner: Scanner) -> Iterator[Hit]:
    """The places are those of a cassette file."""
    if turn.other:
        yield from other_hits(turn.other, scanner)
    yield from scanner.hits(turn.fields, ("request",))
    yield from scanner.hits(turn.results, ("results",))
    yield from scanner.hits(turn.messages, ("request", "messages"))
    for number, fault in enumerate(turn.faults):
        yield from scanner.hits(fault.input, ("faults", number, "input"), Zone.DATA, served=True)
        yield from scanner.hits(fault.response, ("faults", number, "response"), served=True)
        yield from scanner.hits(fault.stream, ("faults", number, "stream"), served=True)
    if (answer := turn.answer) is not None:
        yield from scanner.hits(answer.body, ("response",), served=bool(answer.message))
        yield from scanner.hits(answer.stream.get("end"), ("stream", "end"))
        yield from scanner.hits(answer.stream, ("stream",), served=True)
        yield from scanner.hits_across_events(kept_events(answer.stream), ("stream", "events"))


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
        self._header_scanner = self.scanner.with_patterns(())
        # The latest copy of each turn.
        self.copies: dict[Turn | None, Turn] = {}
        # The places from which each kind of secret was removed, in order.
        self._places: dict[str, dict[str, None]] = defaultdict(dict)

    def _hits(self, turns: Iterable[Turn]) -> list[tuple[Turn, Hit]]:
        self.scanner.search_again()
        return [(turn, hit) for turn in turns for hit in _turn_hits(turn, self.scanner)]

    def learn_from(self, turn: Turn) -> set[str]:
        """Learns the secrets in `turn`, and gives the spellings of those that were new."""
        return self.scanner.learn_from(hit for _, hit in self._hits([turn]))

    def scrub(self, turns: Sequence[Turn]) -> list[Turn]:
        hits = self._hits(turns)
        if self.scanner.learn_from(hit for _, hit in hits):
            hits = self._hits(turns)
        for turn, hit in hits:
            steps = hit.place[:-1] if hit.in_key else hit.place
            self._note(hit.secrets, f"turn {turn.number}, {self.scanner.mask('.'.join(map(str, steps)))}")
        copier = _Copier(hit for _, hit in hits)
        for turn in turns:
            self.copies[turn] = self._turn(turn, copier)
        return [self.copies[turn] for turn in turns]

    def _turn(self, turn: Turn, copier: _Copier) -> Turn:
        place = f"turn {turn.number}"

        def copy(value: Any) -> Any:
            return self._text(value, place) if isinstance(value, str) else copier.copy(value)

        def answer(received: Answer) -> Answer:
            headers = {name: self._header_text(value) for name, value in received.headers.items()}
            return Answer(copy(received.body), received.status, headers, copy(received.stream))

        def other(kept: OtherExchange) -> OtherExchange:
            sides = {"request": copy(kept.request), "response": copy(kept.response)}
            return replace(kept, path=copy(kept.path), envelope=self._envelope(kept.envelope), **sides)

        def fault(planned: Fault) -> Fault:
            parts = ("input", "response", "stream", "message")
            return replace(planned, **{part: copy(getattr(planned, part)) for part in parts})

        return replace(
            turn,
            answer=turn.answer and answer(turn.answer),
            other=turn.other and other(turn.other),
            envelope=self._envelope(turn.envelope),
            parent=self.copies.get(turn.parent),
            when=turn.when and self._condition(turn.when, place),
            fields=copy(turn.fields),
            messages=copy(turn.messages),
            results=copy(turn.results),
            # The model's code runs at replay, so a name alone is no reason to alter it.
            code=turn.code and self._text(turn.code, place, Certainty.PRIVATE),
            faults=list(map(fault, turn.faults)),
            open_calls=[copy(call) for call in turn.open_calls],
        )

    def _condition(self, when: Condition, place: str) -> Condition:
        """`when`, with a pattern that takes any text where it asked for a secret."""
        parts: dict[str, Any] = {}
        for key, wanted in ("system", when.system), ("text", when.text):
            text = wanted.pattern if isinstance(wanted, re.Pattern) else wanted or ""
            if (clean := self._text(text, place, Certainty.PRIVATE)) != text:
                pattern, flags = (clean, wanted.flags) if isinstance(wanted, re.Pattern) else (re.escape(clean), 0)
                parts[key] = re.compile(pattern.replace(SCRUBBED, ANY_TEXT), flags)
        return replace(when, **parts)

    def header(self, cassette: Cassette) -> Cassette:
        """A scrubbed copy of `cassette` without its turns."""
        description = self._text(cassette.description, "the description")
        drill, envelope = self.scanner.mask_value(cassette.drill), self._envelope(cassette.envelope)
        return replace(cassette, description=description, drill=drill, envelope=envelope, turns=[])

    def removed(self) -> list[str]:
        """A line for each kind of secret that was removed so far, with its first place and never its value."""
        lines = []
        for kind, (first, *others) in self._places.items():
            more = f", and {counted(len(others), 'more place')}" if others else ""
            lines.append(printable(f"scrubbed {kind} from {first}{more}"))
        return lines

    def _note(self, secrets: Iterable[Secret], place: str) -> None:
        for secret in distinct(secrets):
            self._places[secret.kind][place] = None

    def _text(self, text: str, place: str, least: Certainty = Certainty.NAMED) -> str:
        secrets = [secret for secret in self.scanner.secrets_in(text) if secret.certainty >= least]
        self._note(secrets, place)
        return without(secrets, text)

    def _header_text(self, text: str) -> str:
        secrets = self._header_scanner.secrets_in(text)
        self._note(secrets, "a header")
        return without(secrets, text)

    def _envelope(self, sent: Envelope) -> Envelope:
        mask = self._header_text
        return sent._replace(
            version=sent.version and mask(sent.version), betas=sent.betas and tuple(map(mask, sent.betas))
        )


def scrub(cassette: Cassette, patterns: Sequence[str], known_secrets: Iterable[str] = ()) -> tuple[Cassette, list[str]]:
    """A copy with `<scrubbed>` for each secret, and lines that say what was removed.

    `known_secrets` are values such as the key that the client sent.
    """
    scrubber = Scrubber(patterns)
    scrubber.scanner.learn(known_secrets)
    turns = scrubber.scrub(cassette.turns)
    return replace(scrubber.header(cassette), turns=turns), scrubber.removed()


def scrubbed(cassette: Cassette, patterns: Sequence[str], known_secrets: Iterable[str] = ()) -> Cassette:
    """The copy that `scrub` makes, for a cassette that was never a file of the user's."""
    return scrub(cassette, patterns, known_secrets)[0]
