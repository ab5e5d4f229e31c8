"""Changes for people: one row for each distinct change, and a change in full with its changed words marked."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import pairwise
from os.path import commonprefix
from textwrap import indent
from typing import NamedTuple

from ..protocol.changes import Change, Kind
from ..rules.finding import Finding
from ..rules.replaying import accepting, request_drift
from ..words import counted, printable, printable_lines

_TOKEN = re.compile(r"\s*(?:[\u3040-\u9fff]|\w+(?:[.-]\w+)*|\S)\s*")
# One cause loses another number of turns in each request.
_TURNS = re.compile(r"[\d,]+ turns?$")
# Aligning takes up to the square of this. A longer stretch is marked as a whole.
_MOST_TOKENS_ALIGNED = 5000
_MOST_QUOTES = 3
_LONGEST_QUOTE = 60
_MOST_HARMLESS_ROWS = 20


class Piece(NamedTuple):
    """A stretch of a value in both requests."""

    recorded: str
    sent: str

    @property
    def is_changed(self) -> bool:
        return self.recorded.split() != self.sent.split()


def pieces_of(change: Change) -> list[Piece]:
    """Both sides of a finding's change, whole, cut where their words part and meet again."""
    old, new = _TOKEN.findall(change.old), _TOKEN.findall(change.new)
    was, now = [token.strip() for token in old], [token.strip() for token in new]
    start = len(commonprefix([was, now]))  # noqa: RUF071 - not paths
    shared_end = len(commonprefix([was[start:][::-1], now[start:][::-1]]))  # noqa: RUF071
    was, now = was[start : len(was) - shared_end], now[start : len(now) - shared_end]
    is_aligned = change.kind in (Kind.REPLACED, Kind.REORDERED) and max(len(was), len(now)) <= _MOST_TOKENS_ALIGNED
    ends = [(i, j) for _, _, i, _, j in SequenceMatcher(None, was, now).get_opcodes()] if is_aligned else []
    cuts = [(0, 0), *((start + i, start + j) for i, j in [(0, 0), *ends, (len(was), len(now))]), (len(old), len(new))]
    pieces = (Piece("".join(old[i:k]), "".join(new[j:m])) for (i, j), (k, m) in pairwise(cuts))
    return [piece for piece in pieces if any(piece)]


def _quoted(text: str) -> str:
    words = " ".join(text.split())
    return f'"{words[:_LONGEST_QUOTE]}{"…" * (len(words) > _LONGEST_QUOTE)}"'


def _changed_words(change: Change) -> str:
    """The longest edits of a value that was replaced, in their order."""
    if change.kind is not Kind.REPLACED or change.is_data:
        return ""
    edits = [piece for piece in pieces_of(change) if piece.is_changed]
    longest = sorted(edits, key=lambda piece: -len(piece.recorded + piece.sent))[:_MOST_QUOTES]
    quotes = [
        f"{_quoted(old)} -> {_quoted(new)}" if old and new else f"-{_quoted(old)}" if old else f"+{_quoted(new)}"
        for old, new in sorted(longest, key=edits.index)
    ]
    quotes += [f"and {len(edits) - len(longest)} more"] * (len(edits) > len(longest))
    return f" ({', '.join(quotes)})" if quotes else ""


def _marked(text: str, opening: str, closing: str) -> str:
    return re.sub(r"\S(?:.*\S)?", lambda words: f"{opening}{words[0]}{closing}", text, flags=re.DOTALL)


def _in_full(change: Change) -> str:
    """The marks are those of `git diff --word-diff`."""
    pieces = pieces_of(change)
    sides = {
        "recorded:": (_marked(each.recorded, "[-", "-]") if each.is_changed else each.recorded for each in pieces),
        "sent:    ": (_marked(each.sent, "{+", "+}") if each.is_changed else each.sent for each in pieces),
    }
    # A line of the user's never starts in the first column, where CI would take it for a command.
    return "\n".join(
        f"{label} " + printable_lines("".join(parts).strip()).replace("\n", "\n        | ")
        for label, parts in sides.items()
    )


class Sighting(NamedTuple):
    """A change in one request, as plain values that can travel between processes."""

    is_loss: bool
    row: str
    # The field to accept.
    field: str
    # The test or the request that showed it.
    witness: str
    # Empty unless it was asked for.
    in_full: str


def sightings(findings: Iterable[Finding], test: str | None = None, *, in_full: bool) -> Iterator[Sighting]:
    for finding in findings:
        if finding.rule == request_drift.name and (change := finding.change):
            place = printable(f"request {finding.request}, {finding.path}")
            yield Sighting(
                change.is_loss,
                printable(_TURNS.sub("earlier turns", change.summary) + _changed_words(change)),
                printable(change.path.partition(".")[0]),
                printable(test or f"request {finding.request}"),
                f"{place}\n{indent(_in_full(change), '  ')}" if in_full else "",
            )


def change_rows(seen: Iterable[Sighting], witness: str) -> list[str]:
    """One row for each distinct change, losses first, and then how to accept them. `witness` is what a row counts."""
    groups: dict[tuple[bool, str], list[Sighting]] = defaultdict(list)
    for sighting in sorted(seen):
        groups[sighting.is_loss, sighting.row].append(sighting)
    if not groups:
        return []
    witnesses = {key: sorted({each.witness for each in group}) for key, group in groups.items()}
    keys = sorted(groups, key=lambda key: (not key[0], -len(witnesses[key])))
    in_full = any(group[0].in_full for group in groups.values())
    shown = keys if in_full else keys[: sum(is_loss for is_loss, _ in keys) + _MOST_HARMLESS_ROWS]
    lines = []
    for key in shown:
        (is_loss, row), (first, *others) = key, witnesses[key]
        count = f"{counted(len(witnesses[key]), witness)}, {'such as ' * bool(others)}{first}"
        lines.append(f"{'loss:  ' if is_loss else 'change:'} {row}: {count if others or witness == 'test' else first}")
        lines += _details(groups[key], witness) if in_full else []
    lines += [f"and {counted(len(keys) - len(shown), 'more change')}, none of them a loss"] * (len(keys) > len(shown))
    fields = ",".join(sorted({each.field for group in groups.values() for each in group}))
    lines.append(f"help: undo what was not meant; then, for the rest, {accepting(fields)}")
    return lines + ["help: `-v` shows every change in full"] * (not in_full)


def _details(group: list[Sighting], witness: str) -> Iterator[str]:
    """The distinct texts of a row's changes, each with the tests that showed it."""
    by_text = defaultdict(list)
    for sighting in group:
        by_text[sighting.in_full].append(sighting.witness)
    for text, witnesses in by_text.items():
        yield from (f"  in {test}" for test in dict.fromkeys(witnesses) if witness == "test")
        yield indent(text, "  ")
