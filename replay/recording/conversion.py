"""Any recording as a cassette or as a file of vcrpy, with its comments and without its secrets."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..cassette.documents import MAX_FILE_DEPTH, Document
from ..cassette.editing import comments_in
from ..cassette.files import FOR_EDITORS, Recording, checked_text, recording_in, traffic_of
from ..cassette.format import STALE_KEY
from ..cassette.leaks import known_secrets, leaks_in
from ..cassette.scrubbing import scrub
from ..cassette.yaml_writer import to_yaml
from ..errors import FileError
from ..secrets.scanner import Scanner
from .journal import is_journal
from .vcrpy_files import vcrpy_data, vcrpy_json


def unconverted(recording: Recording) -> int:
    """How many of a recording's requests to the API no cassette can hold."""
    return max(0, len(recording.found) + len(recording.others) - len(recording.as_cassette().turns))


def extra_keys(recording: Recording) -> list[str]:
    """The keys that a person or a plugin has added to another tool's file, for which a cassette has no place."""
    if not recording.is_vcrpy:
        return []
    keys = [key for entry in recording.data["interactions"] for key in entry if key not in ("request", "response")]
    known = ("interactions", "version", "recorded_at", STALE_KEY)
    return sorted({key for key in [*recording.data, *keys] if key not in known})


def _comments_by_turn(recording: Recording) -> dict[int, list[str]]:
    """The comments in or just above each turn, by its number. Those of the whole file come under 0."""
    document = recording.document
    comments: dict[int, list[str]] = defaultdict(list)
    if recording.run or is_journal(document.source) or not (found := comments_in(document)):
        return {}
    lines = document.source.splitlines()
    starts = [document.line_of(place[:-1]) for place in recording.places_of_turns()]
    for line, comment in found:
        about = next((n for n in range(line, len(lines) + 1) if lines[n - 1].strip()[:1] not in b"#"), line)
        comments[bisect_right(starts, about)] += [] if comment.startswith(FOR_EDITORS) else [comment]
    return comments


class Conversion:
    """The `text` for `dest`, with words for what was `left_out` of it and for the secrets that were `removed`."""

    def __init__(
        self,
        source: Recording,
        dest: Path,
        patterns: Sequence[str],
        *,
        to_vcrpy: bool = False,
        stream: bool | None = None,
    ) -> None:
        self._dest, self._patterns = dest, patterns
        leaks = list(leaks_in(source, patterns))
        # A key from a header may come again in a body, where nothing marks it.
        self._secrets = list(known_secrets(source, leaks))
        cassette, self.removed = scrub(source.as_cassette(), patterns, self._secrets)
        outside_turns = (leak for leak in leaks if leak.where.startswith(("the `", "`", "the URL")))
        self.removed += dict.fromkeys(f"scrubbed {leak.kind} from {leak.where}" for leak in outside_turns)
        self.cassette, self.turns = cassette, len(cassette.turns)
        is_json = Document(dest, b"").is_json
        if to_vcrpy:
            data = vcrpy_data(cassette, source, stream=stream)
            self.turns = len(data["interactions"])
            self.text = vcrpy_json(data) if is_json else to_yaml(data, shared_from_depth=MAX_FILE_DEPTH)
        else:
            self.text = checked_text(cassette, dest)
        if not self.turns:
            raise FileError(source.document.file, "it holds no response to convert")
        if not is_json:
            self._add_comments(_comments_by_turn(source), "interactions" if to_vcrpy else "turns")
        why = "that did not lead to the failure" if source.run else "with no answer to replay"
        left_out = {
            "request{} to other APIs": source.for_other_services,
            f"request{{}} {why}": unconverted(source) + len(cassette.turns) - self.turns,
            "fault{}, which vcrpy cannot play": sum(len(turn.faults) for turn in cassette.turns) * to_vcrpy,
        }
        self.left_out = [f"{count:,} {what.format('s' * (count > 1))}" for what, count in left_out.items() if count]
        self.left_out += [f"the key `{key}`" for key in extra_keys(source)]

    def _add_comments(self, comments: dict[int, list[str]], key: str) -> None:
        scanner = Scanner(self._patterns)
        scanner.learn(self._secrets)
        document, lines = Document(self._dest, self.text.encode()), self.text.split("\n")
        for number in sorted(comments, reverse=True):
            masked = [scanner.mask(comment) for comment in comments[number]]
            self.removed += [f"scrubbed a secret from a comment of turn {number or 1}"] * (masked != comments[number])
            line = document.line_of([key, min(number, self.turns) - 1]) - 1 if number else lines[0].startswith("#")
            lines[line:line] = masked
        self.text = "\n".join(lines)

    def holds(self, old: Recording) -> bool:
        """Whether the text has all the traffic of `old`, and so may replace it."""
        if old.document.source == self.text.encode():
            return True
        cassette, _ = scrub(old.as_cassette(), self._patterns, known_secrets(old, leaks_in(old, self._patterns)))
        new = recording_in(Document(self._dest, self.text.encode())).as_cassette()
        return not (unconverted(old) or extra_keys(old)) and traffic_of(cassette) <= traffic_of(new)
