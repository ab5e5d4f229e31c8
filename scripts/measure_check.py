"""Time `check` on a folder of recordings against merely loading its files, and count its verdicts.

Usage: python scripts/measure_check.py FOLDER [ROUNDS]

Both run as fresh processes, in turns, and the best time of each counts. With an `index.json` in the folder, the
files that it marks `likely_edited` are left out of the verdicts.
"""

from __future__ import annotations

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from replay.cassette.files import read_recording
from replay.checking.files import files_under

BYTECODE = tempfile.TemporaryDirectory()
LOAD = """
import gzip, json, sys, yaml
yaml.CSafeLoader.add_multi_constructor("", lambda loader, tag, node: str(node.start_mark))
for name in sys.stdin.read().splitlines():
    source = open(name, "rb").read()
    source = gzip.decompress(source) if name.endswith(".gz") else source
    json.loads(source) if name.endswith((".json", ".har")) else yaml.load(source, yaml.CSafeLoader)
"""


def timed(*arguments: str, stdin: str = "") -> tuple[float, float, str]:
    """Seconds on the clock, seconds of CPU in all processes, and the output."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ANTHROPIC_")}
    # As after an installation, neither side compiles its modules again.
    environment |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": BYTECODE.name}
    start, before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run([sys.executable, *arguments], input=stdin, capture_output=True, text=True, env=environment)
    if done.stderr:
        sys.exit(done.stderr)
    return time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, done.stdout


def print_verdicts(report: dict, files: list[str], edited: set[str]) -> None:
    levels = defaultdict(set)
    for finding in report["findings"]:
        levels[finding["file"], finding["request"]].add(finding["level"])
    verdicts: dict[str, Counter[str]] = defaultdict(Counter)
    for file in sorted(set(files) - edited):
        for number, interaction in enumerate(read_recording(file).found, 1):
            if interaction.answer and isinstance(interaction.body, dict):
                worst = next((level for level in ("rejected", "harmful") if level in levels[file, number]), "passed")
                verdicts[str(interaction.answer.status)][worst] += 1
    for status, counts in sorted(verdicts.items()):
        print(f"answered {status}: {counts.total()} requests: {dict(counts.most_common())}")
    print("secrets:", sum(finding["rule"] == "secret-in-recording" for finding in report["findings"]))


def main(folder: str, rounds: str = "5") -> None:
    index_file = Path(folder, "index.json")
    index = json.loads(index_file.read_text()) if index_file.exists() else {}
    suffixes = (".yaml", ".yml", ".json", ".har", ".gz")
    loadable = [name for name in files_under([folder]) if name.endswith(suffixes) and Path(name) != index_file]
    loads, checks = [], []
    for _ in range(int(rounds)):
        loads.append(timed("-c", LOAD, stdin="\n".join(loadable)))
        checks.append(timed("-m", "replay", "check", folder, "--format", "json"))
    report = json.loads(checks[0][2])
    print(f"checked {report['checked']}, skipped {report['skipped']}")
    for column, name in enumerate(("clock", "CPU")):
        load, check = (min(run[column] for run in runs) for runs in (loads, checks))
        print(f"{name}: load {load:.2f} s, check {check:.2f} s, ratio {check / load:.2f}")
    edited = {str(Path(folder, name)) for name, entry in index.items() if "likely_edited" in entry["features"]}
    print_verdicts(report, [str(Path(folder, name)) for name in index] or loadable, edited)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else sys.exit(__doc__)
