"""Puts each exchange of a recording on disk as it ends, since a process that is killed cannot save anything.

The journal is a cassette with one line for each turn, and it is whole at every moment. So nothing has to repair it
after a kill: every command reads it as it is.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..cassette.build import CassetteBuilder
from ..cassette.files import unadopted_beside, unadopted_name, write_atomically
from ..cassette.format import cassette_data, turn_data
from ..cassette.model import Turn
from ..cassette.other import OtherExchange
from ..cassette.scrubbing import Scrubber, kept_events
from ..cassette.yaml_writer import to_yaml, to_yaml_line
from ..errors import FileError
from ..protocol.exchange import Exchange
from ..rules.judge import Judge
from ..secrets.known import SHORTEST
from ..secrets.scanner import Zone, searched_text

_FIRST_LINE = "# The journal of a recording that has not finished. It is a cassette, with one turn on each line.\n"
# A sample is taken at every fourth character, and is short enough that any secret covers one whole.
_STEP = 4
_SAMPLE = SHORTEST - _STEP + 1


def _samples(text: str, start: int = 0) -> set[str]:
    return {text[n : n + _SAMPLE] for n in range(start, len(text) - _SAMPLE + 1, _STEP)}


class WrittenTexts:
    """Finds which of many texts hold a secret, in a time that does not grow with them when none does."""

    def __init__(self) -> None:
        self._texts: dict[int, str] = {}
        self._samples: set[str] = set()

    def put(self, index: int, text: str) -> None:
        self._texts[index] = text
        self._samples |= _samples(text)

    def _may_hold(self, secret: str) -> bool:
        return any(_samples(secret, start) <= self._samples for start in range(_STEP))

    def holding(self, secrets: Iterable[str]) -> list[int]:
        """The indexes of the texts that hold any of `secrets`, in order."""
        likely = filter(self._may_hold, secrets)
        return sorted({index for secret in likely for index, text in self._texts.items() if secret in text})


def is_journal(source: bytes) -> bool:
    return source.startswith(_FIRST_LINE.rstrip().encode())


def left_over_journals(cassette: Path) -> Iterator[Path]:
    for file in unadopted_beside(cassette):
        with suppress(OSError), file.open("rb") as opened:
            if is_journal(opened.readline()):
                yield file


class Journal:
    def __init__(self, cassette: Path, judge: Judge) -> None:
        self.file = unadopted_name(cassette, os.urandom(4).hex())
        self.turns_written = 0
        self._judge = judge
        self._builder = CassetteBuilder(cassette.stem)
        self._cassette = self._builder.cassette
        self._scrubber = Scrubber(judge.rulebook.settings.scrub)
        self._credentials: set[str] = set()
        self._lines: list[str] = []
        self._texts = WrittenTexts()
        # Errors alone cost nothing, and are not worth a file.
        self._has_response = False
        # Whether the file holds all the lines, and nothing else.
        self._is_current = False

    def note(self, exchange: Exchange | OtherExchange | None) -> None:
        """Takes in a request that has come or has been answered. `exchange` is `None` if only its headers matter."""
        if len(self._judge.credentials) > len(self._credentials):
            new = self._judge.credentials - self._credentials
            self._credentials |= new
            self._scrub_again(self._scrubber.scanner.learn(new))
        if isinstance(exchange, Exchange) and exchange.answer is None:
            request = Turn(fields=exchange.params.data, messages=exchange.prefix.messages(exchange.fresh_start))
            self._scrub_again(self._scrubber.learn_from(request))
        elif exchange is not None:
            self._add(exchange)
        if self._has_response and not self._is_current:
            # The next exchange tries again, and the final save reports the error.
            with suppress(FileError):
                write_atomically(self.file, self._header() + "".join(self._lines))
                self._is_current, self.turns_written = True, len(self._lines)

    def removed(self) -> list[str]:
        """Lines that say which secrets were kept out of the recording."""
        return self._scrubber.removed()

    def discard(self) -> None:
        with suppress(OSError):
            self.file.unlink()

    def _add(self, exchange: Exchange | OtherExchange) -> None:
        if not self._cassette.turns:
            self._cassette.recorded_at = exchange.time
        if (turn := self._builder.add(exchange)) is None:
            return
        self._scrub_again(self._scrubber.learn_from(turn))
        self._lines.append(self._line(turn))
        self._has_response |= (outcome := turn.answer or turn.other) is not None and outcome.status == 200
        if self._is_current:
            self._is_current = False
            with suppress(OSError):
                self._append(self._lines[-1].encode())
                self._is_current, self.turns_written = True, len(self._lines)

    def _append(self, line: bytes) -> None:
        """Adds a line as a comment, and then makes it a turn with one byte, since a kill can cut a write short."""
        with self.file.open("r+b") as opened:
            start = opened.seek(0, os.SEEK_END)
            opened.write(b"#" + line[1:])
            opened.flush()
            opened.seek(start)
            opened.write(line[:1])
            opened.flush()
            os.fsync(opened.fileno())

    def _scrub_again(self, new_secrets: Iterable[str]) -> None:
        """Scrubs the lines that were written before anything showed that a value in them is a secret."""
        for index in self._texts.holding(new_secrets):
            line = self._line(self._cassette.turns[index])
            self._is_current &= line == self._lines[index]
            self._lines[index] = line

    def _line(self, turn: Turn) -> str:
        [copy] = self._scrubber.scrub([turn])
        before = self._scrubber.copies[self._cassette.turns[turn.number - 2]] if turn.number > 1 else None
        data = turn_data(copy, before, self._scrubber.header(self._cassette))
        # In `data`, a binary body is base64.
        sides = copy.other and [copy.other.path, copy.other.request, copy.other.response]
        events = copy.other.response.get("events", []) if copy.other else kept_events(data.get("stream"))
        self._texts.put(turn.number - 1, searched_text(sides or data, events, Zone.DATA if sides else Zone.PROTOCOL))
        return f"- {to_yaml_line(data)}\n"

    def _header(self) -> str:
        header = self._scrubber.header(self._cassette)
        data = cassette_data(replace(header, recorded_at=header.recorded_at and header.recorded_at // 1))
        del data["turns"]
        return f"{_FIRST_LINE}{to_yaml(data, shared_from_depth=2)}turns:\n"
