"""A list of known findings, so that a large repository can fail on new ones only."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from ..cassette.documents import Document
from ..cassette.files import write_atomically
from ..errors import FileError
from ..protocol.values import as_dict
from ..rules.finding import Finding
from .files import CheckResult

_KEYS = ("file", "rule", "path")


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
