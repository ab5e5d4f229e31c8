"""One attempt to record one cassette: whether its traffic is fit to keep, the file after it, and what it changed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from ..cassette.batches import entry_turns
from ..cassette.build import exchanges_of
from ..cassette.files import checked_text, write_atomically
from ..cassette.model import RECORDED, Cassette, Turn
from ..errors import ReplayError
from ..fake.core import Fake
from ..protocol.changes import Change
from ..protocol.differ import value_changes
from ..protocol.exchange import Exchange
from ..protocol.history import Prefix
from ..protocol.traffic import Answer
from ..protocol.values import compact
from ..responders.upstream import Recorder
from ..rules.rulebook import Rulebook
from ..settings import Settings
from ..words import counted
from . import saving
from .journal import Journal, left_over_journals
from .revision import MEASURED, USERS_OWN, Conversations, conversations, issued_keys, old_keys, part_of, revised

_MOST_SHOWN = 8
_OF_THE_MOMENT = {*MEASURED, "container", "file_id", "stream"}
# Errors that say something about the request, and not about the moment or the account.
_LASTING_ERRORS = (400, 404, 413)


def _lasting(value: Any) -> Any:
    if isinstance(value, list):
        return [_lasting(item) for item in value]
    if not isinstance(value, dict):
        return value
    anew = issued_keys(value) | _OF_THE_MOMENT
    return {key: item if key in USERS_OWN else _lasting(item) for key, item in value.items() if key not in anew}


def _conversations(cassette: Cassette) -> Conversations:
    """A cassette's conversations, without the errors that a client would retry, which come and go."""
    lasting = {
        key: [turn for turn in turns if turn.answer and (turn.answer.status == 200 or 400 <= turn.answer.status < 429)]
        for key, turns in conversations([*cassette.turns, *entry_turns(cassette)]).items()
    }
    return {key: turns for key, turns in lasting.items() if turns}


def _paired(old: Cassette, new: Cassette) -> Iterator[tuple[list[Turn], list[Turn]]]:
    before, after = _conversations(old), _conversations(new)
    pairs = old_keys(before, after)
    yield from ((before.pop(pairs[key]) if key in pairs else [], turns) for key, turns in after.items())
    yield from ((turns, []) for turns in before.values())


def _outcome(turn: Turn) -> str:
    assert turn.answer is not None
    return turn.answer.stop_reason or f"status {turn.answer.status}"


def _turn_changes(old: Turn, new: Turn) -> Iterator[Change]:
    assert old.answer is not None and new.answer is not None
    if old.fields is not None:
        yield from value_changes(_lasting(old.fields), _lasting(new.fields), "request")
        yield from value_changes(_lasting(old.messages), _lasting(new.messages), "request.messages")
    if _outcome(old) != _outcome(new):
        yield Change("response.stop_reason", _outcome(old), _outcome(new))
    elif old.answer.status == 200:
        # A script leaves the model open.
        keys = old.answer.body.keys() & {"model", "content", "input_tokens"}
        before, after = ({k: v for k, v in turn.items() if k in keys} for turn in (old.answer.body, new.answer.body))
        yield from value_changes(_lasting(before), _lasting(after), "response")


def _changes(old: Cassette, new: Cassette) -> Iterator[list[str]]:
    if faulty := [str(turn.number) for turn in old.turns if turn.faults]:
        yield [f"the scripted faults of turn {', '.join(faulty)} are gone"]
    said = set()
    for conversation in _paired(old, new):
        for before, after in zip_longest(*conversation):
            if after is None:
                yield [f"the old turn {before.number} ({_outcome(before)}) is gone"]
            elif before is None:
                yield [f"turn {after.number} ({_outcome(after)}) is new"]
            else:
                for difference in _turn_changes(before, after):
                    # A changed system prompt or tool is in every turn.
                    if (key := (difference.path, *difference.excerpts())) not in said:
                        said.add(key)
                        yield [f"turn {after.number}, {difference.path}", f"  - {key[1]}", f"  + {key[2]}"]


def changes(old: Cassette, new: Cassette) -> list[str]:
    """Lines for a terminal on what `new` changes. Both cassettes must have been scrubbed."""
    found = list(_changes(old, new))
    lines = [line for change in found[:_MOST_SHOWN] for line in change]
    if len(found) > _MOST_SHOWN:
        lines.append(f"and {len(found) - _MOST_SHOWN} more")
    scope = " in the Messages requests and answers" if old.others or new.others else ""
    return lines or [f"nothing changed{scope} but ids, times and usage"]


def has_responses(cassette: Cassette) -> bool:
    """Whether a cassette holds a success. Other endpoints count only where there is nothing else, as with a batch."""
    if cassette.last_of_messages is None:
        return any(other.status == 200 for other in cassette.others)
    return any(turn.answer is not None and turn.answer.status == 200 for turn in cassette.turns)


def emptiness(new: Cassette, old: Cassette | None) -> str | None:
    """Why a recording holds too little to be adopted, if it does."""
    last = turn.answer if (turn := new.last_of_messages) else None
    # A run that stopped after its upload must not cost the answers that followed it.
    if has_responses(new) and (last or not (old and old.last_of_messages)):
        return None
    if last is None:
        return "no Messages request was answered"
    # A test of a refusal is fair. But an empty account is a 400 too, and must not cost a good cassette.
    if last.status in _LASTING_ERRORS and last.error_message and not (old and has_responses(old)):
        return None
    what = f"status {last.status} {last.error_message[:200]}".strip() if last.status else "a closed connection"
    return f"the upstream gave only errors, the last being {what}"


def _was_cut_off(answer: Answer | None) -> bool:
    """Whether a request lacks a whole answer by chance, and not for anything in the request."""
    return answer is None or answer.was_interrupted or answer.may_be_retried or not answer.status


def _cut_off_requests(exchanges: Iterable[Exchange]) -> list[Exchange]:
    """The requests that were cut off as the last attempt at their messages, with whatever model, streamed or not."""
    attempts: dict[tuple[str, Prefix], list[Exchange]] = defaultdict(list)
    for exchange in exchanges:
        attempts[exchange.endpoint, exchange.prefix].append(exchange)
    return [same[-1] for same in attempts.values() if _was_cut_off(same[-1].answer)]


def incompleteness(new: Sequence[Exchange], old: Cassette | None) -> str | None:
    """Why a recording is worse than the cassette that it would replace, if it is. A test may want a dead stream."""
    if old is None or not (cut_off := _cut_off_requests(new)):
        return None
    answered = (each for each in old.interactions(fill_in=True) if each.answer is not None)
    if len(_cut_off_requests(exchanges_of(answered))) >= len(cut_off):
        return None
    number, answer = cut_off[0].number, cut_off[0].answer
    if answer is not None and answer.was_interrupted:
        return f"the stream of request {number} died halfway, and no retry got a whole answer"
    what = f"status {answer.status}" if answer is not None and answer.status else "no answer"
    return f"request {number} got {what}, and no retry got a whole answer"


def _cut_off_entries(cassette: Cassette) -> tuple[int, int]:
    """How many prompts of its batches have no lasting result, and how many prompts there are."""
    last_answers = {compact(turn.messages): turn.answer for turn in entry_turns(cassette)}
    return sum(map(_was_cut_off, last_answers.values())), len(last_answers)


def lost_batch_results(new: Cassette, old: Cassette | None) -> str | None:
    """Why a recording's batches are worse than the old ones, if they are. An entry can fail under a status of 200."""
    (cut_off, total), (cut_off_before, total_before) = _cut_off_entries(new), _cut_off_entries(old or Cassette())
    if cut_off <= cut_off_before or cut_off_before == total_before:
        return None
    return f"{cut_off} of {total} batch entries got a passing error or no result, and no retry got an answer"


class Settlement(NamedTuple):
    """What became of a cassette that was recorded or accepted into."""

    adopted: bool
    # A headline and its details. They quote users' text.
    lines: list[str]


class RecordingAttempt:
    """A recording into `file`. With `is_shared`, its other conversations stay, since other tests may play them."""

    def __init__(
        self,
        file: Path,
        name: str,
        settings: Settings,
        *,
        refreshes_vcrpy: bool = False,
        is_shared: bool = False,
        force: bool = False,
    ) -> None:
        self._read_old = partial(saving.replaceable, or_vcrpy=refreshes_vcrpy, force=force)
        self._is_shared, self._patterns = is_shared, settings.scrub
        old = self._read_old(file)
        self.old = None if old is None else old.as_cassette()
        # The keys of the conversations that it has put into the file.
        self.adopted: list[str] = []
        saving.require_writable(file)
        # A test may change the working directory.
        self._file = file.absolute()
        self.recorder = Recorder(name, settings.upstream)
        self.fake = Fake(self.recorder, Rulebook(settings))
        # Lines for the user about earlier attempts that were killed.
        self.left_over = [
            f"a recording of {name} did not finish; what it had got is in {self._shown(journal)}"
            for journal in left_over_journals(self._file)
        ]
        self._journal = Journal(self._file, self.fake.judge)
        self.recorder.on_traffic = self._journal.note
        self._began_to_settle = False

    @cached_property
    def _new(self) -> Cassette:
        self.fake.finish(cut_short=True)
        # What a script says of itself is not true of a recording.
        description = self.old.description if self.old and self.old.origin == RECORDED else ""
        return replace(self.recorder.recording(), description=description)

    @cached_property
    def _replaced(self) -> Cassette | None:
        """The part of the old cassette that the recording is to replace."""
        if self.old is None or not self._is_shared:
            return self.old
        part = part_of(self.old, conversations(self._new.turns))
        return part if part.turns else None

    def obstacle(self) -> str | None:
        """Why the traffic is no cassette, however well the client behaved. Ends the run."""
        old, new = self._replaced, self._new
        unfitness = emptiness(new, old) or incompleteness(self.fake.exchanges, old)
        return "; ".join(self.recorder.problems) or unfitness or lost_batch_results(new, old)

    def settle(self, failure: str | None) -> Settlement:
        """Adopt the recording or keep it aside. `failure` says how the test or command went wrong, if it did.

        If this is interrupted, a second call only says where the traffic is.
        """
        if self._began_to_settle:
            return Settlement(False, [f"the saving of {self.recorder.name} was interrupted", *self._in_journal()])
        self._began_to_settle = True
        obstacle = self.obstacle()
        reason = obstacle if self.recorder.problems else failure or obstacle
        if reason is None:
            try:
                outcome = Settlement(True, self._adopted_lines())
                self._adopt()
                self._journal.discard()
                return outcome
            except ReplayError as error:
                reason = str(error)
        state = "is unchanged" if self._file.exists() else "was not written"
        return Settlement(False, [f"{self.recorder.name} {state}: {reason}", *self._keep_aside()])

    def _adopt(self) -> None:
        # The file may have come into being since the start.
        old = self._read_old(self._file)
        if old is None or not (self._is_shared or saving.is_worth_editing(old)):
            write_atomically(self._file, checked_text(self._new, self._file))
            self.adopted = list(conversations(self._new.turns))
            return
        before = old.as_cassette()
        revision = revised(before, self._new, conversations(before.turns) if self._is_shared else ())
        saving.write_revision(old, revision, self._patterns)
        after = conversations(revision.cassette.turns)
        self.adopted = [key for key, turns in after.items() if turns[0] in revision.recorded_again]

    def _adopted_lines(self) -> list[str]:
        lines, old = [f"recorded {self.recorder.name}: {counted(len(self._new.turns), 'turn')}"], self._replaced
        if old is not None:
            lines[0] += f", in place of {len(old.turns)}{'' if old.origin == RECORDED else ' scripted'}"
            lines += changes(self.recorder.without_secrets(old), self._new)
        lines += self._journal.removed()
        if others := sorted(set(self.recorder.unrecorded)):
            lines.append(f"passed on but not recorded: {', '.join(others[:5])}{', …' * (len(others) > 5)}")
        return lines

    def _keep_aside(self) -> list[str]:
        if not has_responses(self._new):
            return self._in_journal()
        try:
            aside = saving.keep_aside(self._new, self._file)
        except ReplayError as error:
            return self._in_journal() or [f"the traffic could not be kept: {error}"]
        self._journal.discard()
        return [self._kept(len(self._new.turns), aside)]

    def _in_journal(self) -> list[str]:
        journal = self._journal
        return [self._kept(journal.turns_written, journal.file)] if journal.file.exists() else []

    def _kept(self, turns: int, file: Path) -> str:
        return f"the traffic ({counted(turns, 'turn')}) is kept in {self._shown(file)}"

    def _shown(self, beside: Path) -> Path:
        return Path(self.recorder.name).with_name(beside.name)
