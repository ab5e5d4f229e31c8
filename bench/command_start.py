"""The time of a whole short command, against that of a Python which does nothing."""

import subprocess
import sys
import sysconfig
import time
from functools import partial
from pathlib import Path

from measuring import Result, interleaved, timing_table

_COMMAND = Path(sysconfig.get_path("scripts"), "messages-replay")
_BARE = "`python -c pass`"
_ARGUMENTS = ("--version", "--help", "check parallel-site-check", "cost parallel-site-check")


def _seconds(folder: Path, *command: str | Path) -> float:
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def measure(folder: Path) -> Result:
    trials = {_BARE: partial(_seconds, folder, sys.executable, "-c", "pass")}
    trials |= {f"`messages-replay {each}`": partial(_seconds, folder, _COMMAND, *each.split()) for each in _ARGUMENTS}
    trials["`import anthropic`, which no command needs"] = partial(
        _seconds, folder, sys.executable, "-c", "import anthropic"
    )
    return Result("Short commands", *timing_table(interleaved(trials, rounds=7), _BARE), [])
