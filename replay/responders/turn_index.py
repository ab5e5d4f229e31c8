"""Unplayed turns that compete for the same requests, kept so that the closest is found without comparing them all."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from itertools import islice
from operator import attrgetter

from ..cassette.model import Turn
from ..protocol.exchange import Exchange
from ..protocol.history import Prefix
from ..protocol.params import Params
from .recorded_requests import RecordedRequests

# So few turns are simply all compared.
_FEW = 16
# Of turns whose prompts fit equally well, so many are compared in full; fewer if their other fields are equal too.
_MOST_TIED = 64
_MOST_ALIKE = 4
_RECORDED_ORDER = attrgetter("number")

# A dict stands for an ordered set.
_Turns = dict[Turn, None]


def similarity(shared: int, size: int, other_size: int) -> float:
    """Of two sets of words, from 0 to just under 1."""
    return shared / (size + other_size - shared + 1)


def _parts(params: Params, history: Prefix) -> list[Hashable]:
    """What tells apart requests that have one prompt."""
    return [("system", params.system_end[0]), ("tools", params.tools_end[0]), ("history", history.digest)]


class _WordIndex:
    """Finds the turns whose prompts share the largest part of their words with another prompt."""

    def __init__(self) -> None:
        self._words: dict[Turn, frozenset[str]] = {}
        self._uses: Counter[str] = Counter()
        # By word, and then by the number of words in the prompt.
        self._turns: dict[str, dict[int, _Turns]] = defaultdict(lambda: defaultdict(dict))

    def add(self, turn: Turn, prompt: Iterable[str]) -> None:
        words = self._words[turn] = frozenset(prompt)
        self._uses.update(words)
        for word in words:
            self._turns[word][len(words)][turn] = None

    def discard(self, turn: Turn) -> None:
        for word in (words := self._words.pop(turn, frozenset())):
            self._uses[word] -= 1
            del self._turns[word][len(words)][turn]

    def most_similar(self, prompt: Iterable[str]) -> list[Turn]:
        """Rare words come first. A turn that has none of them can share only the rest, which soon is too little."""
        sent = frozenset(prompt)
        rarest_first = sorted(filter(self._uses.get, sent), key=self._uses.__getitem__)
        scores: dict[Turn, float] = {}
        best = 0.0
        for searched, word in enumerate(rarest_first):
            for size, turns in self._turns[word].items():
                possible, tied = similarity(min(size, len(rarest_first) - searched), size, len(sent)), 0
                for turn in turns:
                    if possible < best or tied == _MOST_TIED:
                        break
                    if turn not in scores:
                        scores[turn] = similarity(len(sent & self._words[turn]), size, len(sent))
                        best = max(best, scores[turn])
                    tied += scores[turn] == possible
        return [turn for turn, score in scores.items() if score == best]


class TurnIndex:
    def __init__(self, requests: RecordedRequests) -> None:
        self._requests = requests
        self._turns: _Turns = {}
        # Most turns are the only one that can follow theirs, so each index is brought up to date only when it is read.
        self._not_by_prompt: _Turns = {}
        self._not_by_words: _Turns = {}
        self._by_prompt: dict[tuple[str, ...] | None, _Turns] = defaultdict(dict)
        self._by_part: dict[Hashable, _Turns] = defaultdict(dict)
        self._groups: dict[Turn, list[_Turns]] = defaultdict(list)

    @cached_property
    def _by_words(self) -> _WordIndex:
        return _WordIndex()

    def __iter__(self) -> Iterator[Turn]:
        return iter(self._turns)

    def __len__(self) -> int:
        return len(self._turns)

    def add(self, turn: Turn) -> None:
        self._turns[turn] = self._not_by_prompt[turn] = self._not_by_words[turn] = None

    def discard(self, turn: Turn) -> None:
        if turn not in self._not_by_words:
            self._by_words.discard(turn)
        for group in (self._turns, self._not_by_prompt, self._not_by_words, *self._groups.pop(turn, ())):
            group.pop(turn, None)

    def for_any_prompt(self) -> list[Turn]:
        """The first turns that do not say what they answer."""
        return [*islice(self._prompt_group(None), _MOST_TIED)]

    def with_prompt_of(self, exchange: Exchange) -> list[Turn]:
        """The turns that have the request's prompt. Of very many, those that are most likely to fit."""
        group = self._prompt_group(self._requests.words_of(exchange.prefix))
        likely = [turn for turn in self._with_rarest_part(exchange) if turn in group] if len(group) > _MOST_TIED else []
        return [*likely, *islice(group, _MOST_TIED)]

    def near(self, exchange: Exchange) -> list[Turn]:
        """A few turns, of which one is the closest to the request."""
        if len(self._turns) <= _FEW:
            return sorted(self._turns, key=_RECORDED_ORDER)
        if fitting := self.with_prompt_of(exchange) + self.for_any_prompt():
            return fitting
        self._index_words()
        tied = self._by_words.most_similar(self._requests.words_of(exchange.prefix)) or islice(self, _MOST_TIED)
        by_fields: dict[Params | None, list[Turn]] = defaultdict(list)
        for turn in sorted(tied, key=_RECORDED_ORDER)[:_MOST_TIED]:
            by_fields[self._requests.params(turn)].append(turn)
        few = [turn for alike in by_fields.values() for turn in alike[:_MOST_ALIKE]]
        return sorted({*few, *self._with_rarest_part(exchange)}, key=_RECORDED_ORDER)

    def _prompt_group(self, prompt: tuple[str, ...] | None) -> _Turns:
        for turn in self._not_by_prompt:
            self._put(turn, self._by_prompt[self._requests.words(turn)])
        self._not_by_prompt.clear()
        return self._by_prompt.get(prompt, {})

    def _with_rarest_part(self, exchange: Exchange) -> list[Turn]:
        self._index_words()
        groups = filter(None, map(self._by_part.get, _parts(exchange.params, exchange.prefix)))
        return [*islice(min(groups, key=len, default=()), _MOST_ALIKE)]

    def _index_words(self) -> None:
        for turn in self._not_by_words:
            params, history = self._requests.params(turn), self._requests.history(turn)
            self._by_words.add(turn, self._requests.words(turn) or ())
            for part in _parts(params, history) if params and history else ():
                self._put(turn, self._by_part[part])
        self._not_by_words.clear()

    def _put(self, turn: Turn, group: _Turns) -> None:
        group[turn] = None
        self._groups[turn].append(group)
