"""The one mask for all that is said about some traffic: in findings, pages, files and the terminal."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

from ..protocol.exchange import Exchange
from ..protocol.history import Prefix
from ..protocol.params import Params
from ..secrets.scanner import Scanner

# A file of bare requests never gets its answers. One that comes later is read when the client sends it back.
_MOST_AWAITED = 16


class TrafficMask:
    """Hides what scrubbing would: a secret that only its place gives away is hidden wherever it is quoted.

    It reads the exchanges only when there is something to mask, and each of them once.
    """

    def __init__(self, scanner: Scanner, exchanges: Sequence[Exchange]) -> None:
        self._scanner, self._exchanges = scanner, exchanges
        self._exchanges_read = 0
        self._params_read: set[Params] = set()
        self._prefixes_read: set[Prefix] = set()
        self._awaited: deque[Exchange] = deque(maxlen=_MOST_AWAITED)

    def __call__(self, text: str) -> str:
        self.catch_up()
        return self._scanner.mask(text)

    def value(self, value: Any) -> Any:
        """A masked copy of data that is to be written as JSON, whose numbers and punctuation must stay."""
        self.catch_up()
        return self._scanner.mask_value(value)

    def catch_up(self) -> None:
        if values := list(self._unread()):
            hits = self._scanner.hits(values)
            self._scanner.learn([hit.text[secret.start : secret.end] for hit in hits for secret in hit.secrets])

    def _unread(self) -> Iterator[object]:
        new = self._exchanges[self._exchanges_read :]
        self._exchanges_read += len(new)
        for exchange in new:
            # An object that comes twice would make the scanner give up its quick glance.
            if exchange.params not in self._params_read:
                self._params_read.add(exchange.params)
                yield exchange.params.data
            prefixes = list(takewhile(lambda prefix: prefix not in self._prefixes_read, exchange.prefix.backwards()))
            self._prefixes_read.update(prefixes)
            yield from (prefix.message.data for prefix in prefixes)
        awaited, self._awaited = [*self._awaited, *new], deque(maxlen=_MOST_AWAITED)
        for exchange in awaited:
            if exchange.answer is None:
                self._awaited.append(exchange)
            else:
                yield exchange.answer.body
