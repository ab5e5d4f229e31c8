"""The ids and absolute paths that a run has in the place of recorded ones, so that replayed replies can use them.

Readings of the clock in a tool's result are new at every run too. They are no drift, but replies do not follow them.
"""

from __future__ import annotations

import re
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from ..protocol.blocks import CALL_TYPES, type_of
from ..protocol.changes import Change
from ..protocol.differ import value_changes
from ..protocol.times import seconds_of
from ..protocol.traffic import Answer
from ..protocol.values import Json, as_dict, with_texts

# In JSON text a path may follow an escaped line break, and has its backslashes doubled.
_PATH_START = r"(?:(?<![\w/.~:<>)\]}*-])|(?<=\\[nt])|(?<=file://))"
_STEP = r"[\w.@+~-]*[\w@+~-]"
_PATH = rf"{_PATH_START}(?:(?:/{_STEP})+|[A-Za-z]:(?:(?:\\{{1,2}}|/){_STEP})+)"
_QUOTED_PATH = r"""(?<=["'`])(?:/|[A-Za-z]:\\)[\w.@+~ /\\-]*[\w@+~-](?=["'`])"""
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_TOKEN = re.compile(rf"(?P<path>{_QUOTED_PATH}|{_PATH})|(?:\\[nt])?(?P<word>{_UUID}|(?:(?!{_UUID})[\w-])+)")
_ID = re.compile(
    rf"""{_UUID}
    | (?<![a-z0-9]) (?=[0-9]*[a-f]) (?=[a-f]*[0-9]) [0-9a-f]{{7,}} (?![a-z0-9])  # a hash
    | (?=[a-z0-9]{{8}}) (?:[a-z]+[0-9]+[a-z]+[0-9]|[0-9]+[a-z]+[0-9]+[a-z])      # letters and digits by turns
    | ^[a-z]+ [-_] (?!(?:19|20)[0-9][0-9]s?$) (?=[a-z]*[0-9]) [a-z0-9]{{4,}}$    # a prefix, and no year after it
    """,
    re.VERBOSE | re.IGNORECASE,
)
_VALUE_START = re.compile(rf"{_PATH_START}(?P<path>/|[A-Za-z]:(?=[/\\]))|(?:(?<![^\W_])|(?<=\\[nt]))\w")
_PATH_GOES_ON, _ID_GOES_ON = re.compile(r"\.?[\w@+~-]"), re.compile(r"[^\W_]")
_NO_ID = re.compile(r"^claude-|^\d{4}-?\d\d-?\d\dT")
_ID_KEY = re.compile(r"(?:^|_)(?:id|ID)$|[a-z]Id$")
_KIND_OF_ID = re.compile(r"[A-Za-z]*[g-zG-Z][A-Za-z]*[-_]|")
_LAST_STEP = re.compile(r"[/\\]+[^/\\]+$")
_LONGEST_ID = 128
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?P<zone>Z|[+-]\d\d:?\d\d)?")
# Long enough for a slow test, and shorter than the step between two time zones.
_SECONDS_FROM_NOW = 600
# The keys whose values are the API's own names, or are encoded.
_NOT_VALUES = ("model", "type", "name", "data", "signature", "thinking", "encrypted_content", "encrypted_index")


class _Token(NamedTuple):
    text: str
    is_path: bool
    # The word before it, which says what it is.
    label: str

    @property
    def is_id(self) -> bool:
        if len(self.text) > _LONGEST_ID or _NO_ID.search(self.text):
            return False
        is_mixed = re.search("[0-9]", self.text) and re.search("[A-Za-z]", self.text)
        return bool(_ID.search(self.text) or (is_mixed and _ID_KEY.search(self.label)))


def _tokens(text: str, label: str) -> Iterator[_Token]:
    for match in _TOKEN.finditer(text):
        token = _Token(match["path"] or match["word"], bool(match["path"]), label)
        yield token
        label = token.text if token.text.replace("_", "").isalpha() else label


def _stands_for(today: _Token, recorded: _Token) -> bool:
    if today.is_path or recorded.is_path:
        # One step alone may be a command such as `/help`.
        return today.is_path and recorded.is_path and len(re.findall(r"[/\\]", today.text + recorded.text)) > 2
    if not (today.is_id or recorded.is_id):
        return False
    was, now = _KIND_OF_ID.findall(recorded.text[:_LONGEST_ID])[0], _KIND_OF_ID.findall(today.text[:_LONGEST_ID])[0]
    # A random id is sometimes all digits or all letters.
    is_alike = len(today.text) == len(recorded.text)
    return (was == now or not (was and now)) and (is_alike or (today.is_id and recorded.is_id))


def _pairs(changes: Iterable[Change]) -> Iterator[tuple[_Token, _Token]]:
    """The recorded values that are gone, each with the new one in its place. One that only moved is not gone."""
    texts = [
        (list(_tokens(change.old, key)), list(_tokens(change.new, key)))
        for change in changes
        if isinstance(change.old, str)
        and isinstance(change.new, str)
        and (key := change.path.rpartition(".")[2]) not in _NOT_VALUES
    ]
    in_old, in_new = ({token.text for sides in texts for token in sides[side]} for side in (0, 1))
    for old, new in texts:
        gone = [token for token in old if token.text not in in_new]
        came = [token for token in new if token.text not in in_old]
        by_label: dict[str, deque[_Token]] = defaultdict(deque)
        for token in came:
            by_label[token.label].append(token)
        for token in gone:
            if by_label[token.label] and _stands_for(today := by_label[token.label].popleft(), token):
                yield token, today
        # The words around a value may have changed too. It is still known if it is the only one of its kind.
        for is_path in (True, False):
            was, now = (_only_value(side, is_path=is_path) for side in (gone, came))
            if was and now and _stands_for(now, was):
                yield was, now


def _only_value(tokens: list[_Token], *, is_path: bool) -> _Token | None:
    values = {token.text: token for token in tokens if token.is_path == is_path and (is_path or token.is_id)}
    return next(iter(values.values())) if len(values) == 1 else None


def _with_folders(recorded: str, today: str) -> Iterator[tuple[str, str]]:
    """Two paths, and each pair of folders that they lie in alike, since a reply may name another file there."""
    recorded, today = recorded.replace("\\\\", "\\"), today.replace("\\\\", "\\")
    while len(recorded) > 2 and len(today) > 2:
        yield recorded, today
        yield recorded.replace("\\", "\\\\"), today.replace("\\", "\\\\")
        was, now = _LAST_STEP.search(recorded), _LAST_STEP.search(today)
        if not (was and now) or was[0].lstrip("/\\") != now[0].lstrip("/\\"):
            return
        recorded, today = recorded[: was.start()], today[: now.start()]


def _replaced(text: str, values: dict[str, str]) -> str:
    """Replaces whole values only: `/tmp/a` is a part of `/tmp/a/b`, and not of `/tmp/ab` or `/var/tmp/a`."""
    lengths, pieces, done = sorted(set(map(len, values)), reverse=True), [], 0
    for start in _VALUE_START.finditer(text):
        first, goes_on = start.start(), _PATH_GOES_ON if start["path"] else _ID_GOES_ON
        for value in (text[first : first + length] for length in lengths if first >= done):
            if value in values and not goes_on.match(text, first + len(value)):
                pieces += [text[done:first], values[value]]
                done = first + len(value)
    return "".join(pieces) + text[done:]


def _is_now(moment: re.Match[str]) -> bool:
    """Whether a moment was just read from the clock. One without a zone may be in UTC or in local time."""
    try:
        seconds = seconds_of(moment[0])
    except (ValueError, OverflowError):
        return False
    offset = None if moment["zone"] else datetime.now().astimezone().utcoffset()
    shifts = (0, offset.total_seconds() if offset else 0)
    return any(abs(seconds - shift - time.time()) < _SECONDS_FROM_NOW for shift in shifts)


def differs_only_by_the_clock(old: str, new: str) -> bool:
    """Whether two texts are the same, except that `new` has the present time where `old` has a moment."""
    recorded = _MOMENT.finditer(old)

    def put_back(moment: re.Match[str]) -> str:
        was = next(recorded, moment)
        return was[0] if bool(was["zone"]) == bool(moment["zone"]) and _is_now(moment) else moment[0]

    return not any(value_changes(old, _MOMENT.sub(put_back, new)))


class TodaysValues(NamedTuple):
    """What one conversation has shown so far."""

    # Today's value by the recorded one.
    today: dict[str, str]
    # The way back. A recorded value stands for itself, as it may begin with one of today's.
    recorded: dict[str, str]

    def learning_from(self, changes: Iterable[Change]) -> TodaysValues:
        """Today's values, with those that the changes show. One that contradicts an earlier one stays a change."""
        today, recorded = dict(self.today), dict(self.recorded)
        for old, new in _pairs(changes):
            for was, now in _with_folders(old.text, new.text) if old.is_path else [(old.text, new.text)]:
                if was not in recorded and now not in recorded:
                    today[was] = now
                    recorded |= {was: was, now: was}
        return TodaysValues(today, recorded) if len(today) > len(self.today) else self

    def as_recorded(self, part: Any) -> Any:
        """A part of a request, with the recorded values put back."""
        return with_texts(part, lambda text: _replaced(text, self.recorded)) if self.today else part

    def in_answer(self, answer: Answer) -> Answer:
        """The answer with today's values in its text and its calls. Signed and encrypted blocks must stay as issued."""
        if not (self.today and answer.content):
            return answer

        def followed(value: Any) -> Any:
            return with_texts(value, lambda text: _replaced(text, self.today))

        def block_with_values(block: Json) -> Json:
            key = "text" if type_of(block) == "text" else "input" if type_of(block) in CALL_TYPES else None
            return block | {key: followed(block[key])} if key in block and key else block

        stream = answer.stream
        if cut_inputs := as_dict(stream.get("partial_json")):
            stream = stream | {"partial_json": followed(cut_inputs)}
        body = answer.message | {"content": list(map(block_with_values, answer.content))}
        return replace(answer, body=body, stream=stream)


NO_VALUES = TodaysValues({}, {})
