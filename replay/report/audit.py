"""Judges files: cassettes, other tools' recordings and bare requests, named or found in folders."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..cassette.consistency import inconsistencies
from ..cassette.documents import Place
from ..cassette.files import Recording, read_if_recording, read_recording
from ..errors import FileError
from ..fake.settings import Settings
from ..protocol.traffic import ABSENT
from ..rules.finding import Finding
from ..rules.judge import Judge
from ..rules.registry import Rule, Violation
from ..rules.replaying import cassette_inconsistent

_NEVER_SEARCHED = {"node_modules", "__pycache__", "site-packages"}


@dataclass
class Audit:
    """The outcome of `check`, or of one run."""

    files: list[str] = field(default_factory=list)
    requests: int = 0
    findings: list[Finding] = field(default_factory=list)
    errors: list[FileError] = field(default_factory=list)
    skipped_files: int = 0
    skipped_requests: int = 0
    # Findings that a baseline file lists, and that are therefore left out.
    known: int = 0

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.failing]


class _FileJudge:
    """Gives each finding its line."""

    def __init__(self, recording: Recording, name: str, settings: Settings) -> None:
        self.recording = recording
        self.judge = Judge(settings.policy(), file=name)
        self.requests = 0
        self.request_places: dict[int | None, Place] = {}
        self.own_places: dict[int, tuple[Place, int | None]] = {}

    def report_at(self, rule: Rule, message: str, place: Place, request: int | None = None) -> None:
        """For a finding about the file, and not about a request in it."""
        if self.judge.report(rule, Violation(message, ".".join(map(str, place)))):
            self.own_places[len(self.judge.findings) - 1] = place, request

    def judge_traffic(self, *, fill_in: bool) -> None:
        for interaction in self.recording.interactions(fill_in=fill_in):
            exchange = self.judge.observe(interaction)
            self.request_places[exchange.number] = interaction.place
            self.requests += interaction.body is not ABSENT
        # Without its requests, a file cannot show whether a pause was sent back.
        if self.requests == len(self.request_places):
            self.judge.finish()

    def _line(self, finding: Finding) -> int:
        place = self.request_places.get(finding.request, ())
        steps: list[str | int] = [int(step) if step.isdecimal() else step for step in finding.path.split(".")]
        cassette = self.recording.cassette
        if steps[0] == "response":
            place = place[:-1]
        elif cassette is not None and finding.request and steps[0] == "messages" and len(steps) > 1:
            # A turn spells out only the end of its history.
            written = len(cassette.turns[finding.request - 1].messages or ())
            steps[1] = int(steps[1]) - self.judge.transcript.exchanges[finding.request - 1].prefix.length + written
        document = self.recording.document
        candidates = ([*place, *steps], [*place, "parsed_body", *steps], [*place, "body"], [*place, "postData", "text"])
        return document.line_of(max(candidates, key=document.known_depth))

    def findings(self) -> Iterator[Finding]:
        for index, finding in enumerate(self.judge.findings):
            if index in self.own_places:
                place, request = self.own_places[index]
                yield replace(finding, line=self.recording.document.line_of(place), request=request)
            else:
                yield replace(finding, line=self._line(finding))


def judge_recording(recording: Recording, name: str, settings: Settings) -> Judge:
    """For showing a file's conversations: placeholders stand where a script does not say what was sent."""
    judged = _FileJudge(recording, name, settings)
    judged.judge_traffic(fill_in=True)
    return judged.judge


def _audit_file(audit: Audit, recording: Recording, name: str, settings: Settings) -> None:
    judged = _FileJudge(recording, name, settings)
    if recording.cassette is not None:
        for turn, problem, place in inconsistencies(recording.cassette):
            judged.report_at(cassette_inconsistent, problem, place, turn.number)
    judged.judge_traffic(fill_in=False)
    audit.findings += judged.findings()
    audit.requests += judged.requests
    audit.skipped_requests += recording.other_traffic
    if judged.request_places:
        audit.files.append(name)
    else:
        audit.skipped_files += 1


def _walk(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if name not in _NEVER_SEARCHED and not name.startswith("."))
        paths = (Path(parent, name) for name in sorted(files))
        yield from (str(path) for path in paths if path.is_file())


def files_under(paths: Iterable[str]) -> dict[str, bool]:
    """Each file once, and whether it was named, as opposed to found in a folder."""
    files: dict[str, bool] = {}
    for path in paths:
        if os.path.isdir(path):  # noqa: PTH112 - `Path.is_dir` raises for a name that is too long
            files = dict.fromkeys(_walk(path), False) | files
        else:
            files[str(Path(path))] = True
    return dict(sorted(files.items()))


def audit_files(files: Iterable[tuple[str, bool]], settings: Settings) -> Audit:
    audit = Audit()
    for name, named in files:
        try:
            recording = read_recording(name) if named else read_if_recording(Path(name))
        except FileError as error:
            audit.errors.append(error)
            continue
        if recording is None:
            audit.skipped_files += 1
        else:
            _audit_file(audit, recording, name, settings)
    return audit
