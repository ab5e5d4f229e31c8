"""The kinds of file that hold the API's traffic, each with its reader."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from ..errors import FileError
from ..protocol.traffic import ABSENT, Interaction
from ..protocol.values import as_dict, as_list
from .agent_transcripts import read_transcript
from .batches import with_batch_entries
from .build import cassette_from_interactions
from .documents import Document
from .foreign import (
    ORIGIN_HEADER,
    HttpRecord,
    bare_requests,
    bare_responses,
    http_records,
    interaction_of,
    other_exchange_of,
)
from .format import STALE_KEY, cassette_data, read_cassette
from .model import RECORDED, SCRIPTED, Cassette
from .other import OtherExchange, in_order
from .schema import problem_with
from .spans import read_spans
from .traces import Trace, incident, run_up_to

_MOST_LOGGED_MESSAGES = 5000


@dataclass
class Recording:
    """Whatever a file holds of the API's traffic: one of our cassettes, another tool's, or bare requests."""

    document: Document
    data: Any = None
    cassette: Cassette | None = None
    # All the entries of another tool's recording, whatever service they went to.
    records: list[HttpRecord] = field(default_factory=list)
    # The Messages requests among them, and the exchanges with the API's other endpoints.
    found: list[Interaction] = field(default_factory=list)
    others: list[OtherExchange] = field(default_factory=list)
    # Makes a trace's `run`. `check` has no use for that, and it grows with the square of a history's length.
    make_run: Callable[[], list[Interaction]] = list
    kind: str = ""

    @cached_property
    def run(self) -> list[Interaction]:
        """The requests that a test of a trace has to play, with those that the file only implies."""
        return self.make_run()

    def traffic(self, *, fill_in: bool = False) -> Iterable[Interaction | OtherExchange]:
        """The file's exchanges in order. The entries of a batch follow the exchange that made it."""
        cassette = self.cassette
        if fill_in and any(interaction.body is ABSENT for interaction in self.found):
            cassette = self.as_cassette()
        if cassette is not None:
            items, others = cassette.traffic(fill_in=fill_in), cassette.others
        else:
            items, others = iter(in_order(enumerate(self.found, 1), self.others)), self.others
        stale = set(self.stale_places())
        marked = (
            replace(it, is_stale=True) if isinstance(it, Interaction) and it.place in stale else it for it in items
        )
        return with_batch_entries(marked, others)

    def interactions(self, *, fill_in: bool = False) -> Iterable[Interaction]:
        return (item for item in self.traffic(fill_in=fill_in) if isinstance(item, Interaction))

    @property
    def other_traffic(self) -> int:
        return max(0, len(self.records) - len(self.found))

    @property
    def for_other_services(self) -> int:
        """How many of its entries no cassette holds."""
        return self.other_traffic - len(self.others)

    @property
    def is_vcrpy(self) -> bool:
        """Whether it is a plain file of vcrpy. go-vcr has `interactions` too, with a `url` where vcrpy has a `uri`."""
        has_uris = all("uri" in record.request.raw for record in self.records)
        return "interactions" in as_dict(self.data) and has_uris and self.document.file.suffix.lower() != ".gz"

    def places_of_turns(self) -> list[tuple[str | int, ...]]:
        """Where the request of each turn of `as_cassette` stands in the file."""
        if self.cassette is not None:
            return [("turns", index, "request") for index in range(len(self.cassette.turns))]
        places = {id(interaction.answer): interaction.place for interaction in self.found}
        others = (other.place for other in self.others)
        turns = cassette_from_interactions(self.found, "", self.others).turns
        return [next(others) if turn.other else places[id(turn.answer)] for turn in turns]

    def stale_places(self) -> list[tuple[str | int, ...]]:
        """Where the requests stand that were accepted after their responses were recorded."""
        key = "interactions" if self.cassette is None else "turns"
        numbers = as_list(as_dict(self.data).get(STALE_KEY))
        return [(key, number - 1, "request") for number in numbers if type(number) is int]

    def as_cassette(self) -> Cassette:
        if self.cassette is not None:
            return self.cassette
        if self.run:
            return self._as_incident()
        cassette = cassette_from_interactions(self.found, self.document.file.stem, self.others)
        if not cassette.turns:
            raise FileError(self.document.file, "it holds no response of the Messages API")
        if stale := self.stale_places():
            for turn, place in zip(cassette.turns, self.places_of_turns(), strict=True):
                turn.is_stale = place in stale
        if any(record.response.headers.get(ORIGIN_HEADER) == SCRIPTED for record in self.records):
            return read_cassette(cassette_data(replace(cassette, origin=SCRIPTED)), self.document)
        return cassette

    def _as_incident(self) -> Cassette:
        file = self.document.file
        if not any(each.body is not ABSENT or (each.answer and each.answer.content) for each in self.run):
            setting = "`OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT`"
            raise FileError(file, f"it holds no whole message; let the instrumentation keep them, as with {setting}")
        data = cassette_data(incident(self.run, file.stem, f"{self.kind}, {file.name}"))
        if problem := problem_with(data):
            raise FileError(file, f"its replies do not make a cassette: {problem[0]}")
        return read_cassette(data, self.document)


def _is_cassette(data: Any, *, named: bool) -> bool:
    fields = as_dict(data)
    has_replies = any(as_dict(turn).keys() & {"response", "error", "faults"} for turn in as_list(fields.get("turns")))
    if fields.get("origin") in (RECORDED, SCRIPTED) or (has_replies and "version" in fields):
        return True
    return named and bool(fields.keys() & {"turns", "origin"})


def _cassette(document: Document, data: Any, named: bool) -> Recording | None:
    return Recording(document, data, read_cassette(data, document)) if _is_cassette(data, named=named) else None


def _http_recording(document: Document, data: Any, named: bool) -> Recording | None:
    if (records := http_records(data, document)) is None:
        return None
    recording = Recording(document, data, records=records)
    for record in records:
        if interaction := interaction_of(record, document):
            recording.found.append(interaction)
        elif other := other_exchange_of(record, len(recording.found)):
            recording.others.append(other)
    return recording


def _trace(read: Callable[..., Trace | None], document: Document, data: Any, named: bool) -> Recording | None:
    trace = read(data, document, named=named)
    return trace and Recording(document, data, found=trace.found, make_run=lambda: trace.run)


def _streams(document: Document, data: Any, named: bool) -> Recording | None:
    found = bare_responses(data, document)
    return Recording(document, data, found=found) if found else None


def _requests(document: Document, data: Any, named: bool) -> Recording | None:
    found = bare_requests(data, document, named=named)
    if not found:
        return None
    is_one_run = len(found) == 1 and not found[0].envelope.is_batch
    return Recording(document, data, found=found, make_run=partial(_run_in, document, found[0]) if is_one_run else list)


def _run_in(document: Document, logged: Interaction) -> list[Interaction]:
    if len(as_list(as_dict(logged.body).get("messages"))) > _MOST_LOGGED_MESSAGES:
        raise document.error(f"a run is not rebuilt from a request of more than {_MOST_LOGGED_MESSAGES:,} messages")
    return run_up_to(logged)


class Reader(NamedTuple):
    kind: str
    # Gives `None` for a file of another kind. A file that the user `named` gets the benefit of the doubt.
    read: Callable[[Document, Any, bool], Recording | None]


READERS = (
    Reader("a recording of vcrpy, VCR, go-vcr or HAR", _http_recording),
    Reader("a cassette", _cassette),
    Reader("a transcript of the Claude Agent SDK or Claude Code", partial(_trace, read_transcript)),
    Reader("OpenTelemetry GenAI spans", partial(_trace, read_spans)),
    Reader("stream events", _streams),
    Reader("a request body", _requests),
)
KINDS = "messages-replay reads " + "; ".join(reader.kind for reader in READERS[:-1]) + f"; and {READERS[-1].kind}"


def recognise(document: Document, data: Any, *, named: bool) -> Recording | None:
    for reader in READERS:
        if recording := reader.read(document, data, named):
            recording.kind = reader.kind
            return recording
    return None
