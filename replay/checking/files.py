"""Judges the recordings that are named or found in folders. A baseline lists the findings that are known."""

from __future__ import annotations

import gc
import json
import os
import re
import signal
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import getitem
from pathlib import Path

from ..cassette.consistency import inconsistencies
from ..cassette.documents import Document, Place
from ..cassette.files import Recording, read_if_recording, read_recording, write_atomically
from ..cassette.leaks import Leak, known_secrets, leaks_in
from ..cassette.other import OtherExchange
from ..errors import FileError
from ..protocol.traffic import ABSENT
from ..protocol.values import as_dict
from ..rules.batches import batch_invalid, entry_violation
from ..rules.finding import Finding, remarks_of, with_details
from ..rules.judge import Judge
from ..rules.registry import Rule, Violation
from ..rules.replaying import cassette_inconsistent, replies_stale, secret_in_recording
from ..rules.rulebook import Rulebook
from ..secrets.scanner import Scanner
from ..settings import Settings
from ..words import counted

_NEVER_SEARCHED = {"node_modules", "__pycache__", "site-packages"}
_FILES_WORTH_A_PROCESS = 150
_MOST_PROCESSES = 8
_KEYS = ("file", "rule", "path")


@dataclass
class CheckResult:
    """The outcome of `check`, or of one run."""

    files: list[str] = field(default_factory=list)
    requests: int = 0
    findings: list[Finding] = field(default_factory=list)
    errors: list[FileError] = field(default_factory=list)
    skipped_files: int = 0
    skipped_requests: int = 0
    # Findings that a baseline file lists, and that are therefore left out.
    known: int = 0
    # Files that hold answers, of which none is a success.
    errors_only: int = 0

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.failing]


def _dotted(place: Place) -> str:
    return ".".join(map(str, place))


class _FileJudge:
    """Judges one file, and gives each finding its line."""

    def __init__(self, recording: Recording, name: str, settings: Settings, leaks: Sequence[Leak]) -> None:
        self.recording = recording
        self.judge = Judge(Rulebook(settings), file=name)
        self.judge.scanner.learn(known_secrets(recording, leaks))
        self.requests = 0
        self.request_places: dict[int | None, Place] = {}
        # The line and the request of each finding that is about the file, by its index.
        self.own_places: dict[int, tuple[int, int | None]] = {}

    def report_at(self, rule: Rule, violation: Violation, line: int, request: int | None = None) -> None:
        """Reports a finding that is about the file, and not about a request in it."""
        if self.judge.report(rule, violation):
            self.own_places[len(self.judge.findings) - 1] = line, request

    def report_inconsistencies(self) -> None:
        for turn, problem, place in inconsistencies(self.recording.cassette) if self.recording.cassette else ():
            line = self.recording.document.line_of(place)
            self.report_at(cassette_inconsistent, Violation(problem, _dotted(place)), line, turn.number)

    def report_stale_replies(self) -> None:
        if places := self.recording.stale_places():
            message = f"{counted(len(places), 'response')} recorded for an earlier request"
            self.report_at(replies_stale, Violation(message), self.recording.document.line_of(places[0]))

    def report_batch_ids(self) -> None:
        """Judges the ids in a file of bare batch entries."""
        found, data = self.recording.found, self.recording.data
        if not found or not all(interaction.envelope.is_batch for interaction in found):
            return
        places = [interaction.place[:-1] for interaction in found]
        if violation := entry_violation([reduce(getitem, place, data) for place in places]):
            index = int(violation.path.split(".")[1])
            line = self.recording.document.line_of([*places[index], "custom_id"])
            self.report_at(batch_invalid, violation, line, index + 1)

    def report_leaks(self, leaks: list[Leak]) -> None:
        """Reports each secret once, although a key is in every request's headers."""
        by_value: dict[str, list[Leak]] = defaultdict(list)
        for leak in leaks:
            by_value[leak.value].append(leak)
        for first, *others in by_value.values():
            repeats = len({leak.place for leak in others} - {first.place})
            notes = [f"it comes again in {counted(repeats, 'more place')}"] if repeats else []
            # A line may break, and a chunk may end, anywhere in a secret.
            line = self.recording.document.line_of_text(first.place, *(first.value[:n] for n in (24, 12, 6)))
            violation = Violation(f"{first.where} holds {first.kind}", _dotted(first.place), notes)
            self.report_at(secret_in_recording, violation, line, first.request)

    def judge_traffic(self, *, fill_in: bool) -> None:
        for interaction in self.recording.traffic(fill_in=fill_in):
            if isinstance(interaction, OtherExchange):
                self.judge.transcript.add_file(interaction.result)
                continue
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
        turn = cassette.turns[int(place[1])] if cassette is not None and place else None
        if steps[0] == "response":
            place = place[:-1]
        elif turn and not turn.other and finding.request and re.match(r"messages\.\d", finding.path):
            # A turn spells out only the end of its history.
            written = len(turn.messages or ())
            steps[1] = int(steps[1]) - self.judge.transcript.exchanges[finding.request - 1].prefix.length + written
        document = self.recording.document
        candidates = ([*place, *steps], [*place, "parsed_body", *steps], [*place, "body"], [*place, "postData", "text"])
        return document.line_of(max(candidates, key=document.known_depth))

    def findings(self) -> Iterator[Finding]:
        for index, finding in enumerate(self.judge.findings):
            if index in self.own_places:
                line, request = self.own_places[index]
                yield replace(finding, line=line, request=request)
            else:
                yield replace(finding, line=self._line(finding))


def judge_recording(recording: Recording, name: str, settings: Settings) -> Judge:
    """A file's conversations, judged for showing. Placeholders stand where a script does not say what was sent."""
    judged = _FileJudge(recording, name, settings, list(leaks_in(recording, settings.scrub)))
    judged.judge_traffic(fill_in=True)
    return judged.judge


def _check_file(file: tuple[str, bool], settings: Settings) -> CheckResult:
    name, named = file
    try:
        recording = read_recording(name) if named else read_if_recording(Path(name))
    except FileError as error:
        return CheckResult(errors=[FileError(error.file, Scanner(settings.scrub).mask(error.problem), error.line)])
    if recording is None:
        return CheckResult(skipped_files=1)
    return check_recording(recording, name, settings)


def check_recording(recording: Recording, name: str, settings: Settings) -> CheckResult:
    leaks = list(leaks_in(recording, settings.scrub))
    judged = _FileJudge(recording, name, settings, leaks)
    judged.report_leaks(leaks)
    judged.report_inconsistencies()
    judged.report_stale_replies()
    judged.report_batch_ids()
    judged.judge_traffic(fill_in=False)
    has_traffic = bool(judged.request_places or recording.others or (recording.cassette and recording.cassette.others))
    statuses = {exchange.answer.status for exchange in judged.judge.transcript.exchanges if exchange.answer}
    return CheckResult(
        files=[name] if has_traffic else [],
        requests=judged.requests,
        # A diff shows one block, and a secret that is split over blocks matches nothing there.
        findings=[with_details(each, remarks_of(each), None) if leaks else each for each in judged.findings()],
        skipped_files=0 if has_traffic else 1,
        skipped_requests=recording.other_traffic,
        errors_only=int(bool(statuses) and 200 not in statuses),
    )


def _is_broken_link(path: Path) -> bool:
    """Whether the path is a link to nothing. An editor's lock is one too, but is hidden, and does not count."""
    return not os.path.exists(path) and not path.name.startswith(".")  # noqa: PTH110 - it never raises


def _walk(folder: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise FileError(error.filename, error.strerror or str(error))

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if name not in _NEVER_SEARCHED and not name.startswith("."))
        paths = (Path(parent, name) for name in sorted(files))
        yield from (str(path) for path in paths if path.is_file() or _is_broken_link(path))


def files_under(paths: Iterable[str]) -> dict[str, bool]:
    """The files at these paths, each once and with whether it was named, as opposed to found in a folder."""
    files: dict[str, bool] = {}
    for path in paths:
        if os.path.isdir(path):  # noqa: PTH112 - `Path.is_dir` raises for a name that is too long
            files = dict.fromkeys(_walk(path), False) | files
        else:
            files[str(Path(path))] = True
    return dict(sorted(files.items()))


def recordings_at(path: str) -> Iterator[tuple[str, Recording]]:
    """The recording that `path` names, or those in the folder that it names, each after its name."""
    for name, named in files_under([path]).items():
        if recording := read_recording(name) if named else read_if_recording(Path(name)):
            yield name, recording


def _start_worker() -> None:
    # Ctrl-C is for the parent to report.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Collecting would go through all that was imported again and again, and copy its pages.
    gc.freeze()
    gc.set_threshold(20_000)


def check_each(files: Sequence[tuple[str, bool]], settings: Settings) -> Iterator[CheckResult]:
    """One result for each file, in order. Many files are shared among processes."""
    result = partial(_check_file, settings=settings)
    workers = min(os.cpu_count() or 1, len(files) // _FILES_WORTH_A_PROCESS, _MOST_PROCESSES)
    if workers < 2:
        yield from map(result, files)
        return
    from concurrent.futures import ProcessPoolExecutor

    pool = ProcessPoolExecutor(workers, initializer=_start_worker)
    try:
        yield from pool.map(result, files, chunksize=16)
    finally:
        pool.shutdown(cancel_futures=True)


def combined(results: Iterable[CheckResult]) -> CheckResult:
    total = CheckResult()
    for result in results:
        total.files += result.files
        total.requests += result.requests
        total.findings += result.findings
        total.errors += result.errors
        total.errors_only += result.errors_only
        total.skipped_files += result.skipped_files
        total.skipped_requests += result.skipped_requests
    return total


def _key(finding: Finding, baseline: Path) -> tuple[str, ...]:
    """A finding's entry, with its file relative to the baseline. No line, number or id: recording changes those."""
    file = Path(os.path.relpath(finding.file or "", baseline.absolute().parent)).as_posix()
    return file, finding.rule, finding.path


def read_entries(baseline: Path) -> Counter[tuple[str, ...]]:
    document = Document.open(baseline)
    entries = as_dict(document.parse()).get("known_findings")
    if not isinstance(entries, list):
        raise document.error("it is not a baseline; write one with `--update-baseline` and a new name")
    for index, entry in enumerate(entries):
        if not all(isinstance(as_dict(entry).get(key), str) for key in _KEYS):
            raise document.error("each entry needs `file`, `rule` and `path`, as text", ["known_findings", index])
    return Counter((entry["file"].replace("\\", "/"), entry["rule"], entry["path"]) for entry in entries)


def require_no_other_file(baseline: Path) -> None:
    """Raises for a file that is no baseline. One with a merge conflict or another slip is still a baseline."""
    if baseline.is_file() and baseline.stat().st_size and b"known_findings" not in Document.open(baseline).source:
        raise FileError(baseline, "it is not a baseline, so it is not replaced; choose another name, or add --force")


def write_baseline(result: CheckResult, baseline: Path) -> None:
    write_entries((_key(finding, baseline) for finding in result.failures), baseline)


def write_entries(keys: Iterable[tuple[str, ...]], baseline: Path) -> None:
    entries = [dict(zip(_KEYS, key, strict=True)) for key in sorted(keys)]
    write_atomically(baseline, json.dumps({"known_findings": entries}, indent=2) + "\n")


def drop_known(result: CheckResult, baseline: Path) -> None:
    known = read_entries(baseline)
    new = []
    for finding in result.findings:
        if known[key := _key(finding, baseline)] > 0:
            known[key] -= 1
        else:
            new.append(finding)
    result.known, result.findings = len(result.findings) - len(new), new
