"""What the plugin costs a test suite: at start-up when unused, and for each test that uses the fixture."""

import json
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from measuring import Result, Target, duration, interleaved, medians, timing_table

_HERE = Path(__file__).parent
_MOST_START_UP = 0.03
# The peers' plugins are in this environment too, and would pad the baseline.
_PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cassetter", "-p", "no:llmock"]


def _project(folder: Path) -> Path:
    folder.mkdir()
    (folder / "pyproject.toml").write_text("[tool.pytest.ini_options]\n")
    return folder


def _pytest_seconds(project: Path, *options: str) -> float:
    start = time.perf_counter()
    done = subprocess.run([*_PYTEST, *options], cwd=project, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"pytest failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - start


def start_up(folder: Path) -> Result:
    project = _project(folder / "start-up")
    (project / "test_one.py").write_text("def test_one():\n    assert 1 + 1 == 2\n")
    without, unused = "`-p no:messages_replay`", "plugin installed and unused"
    trials = {
        without: partial(_pytest_seconds, project, "-p", "no:messages_replay"),
        unused: partial(_pytest_seconds, project),
    }
    interleaved(trials, rounds=2)
    samples = interleaved(trials, rounds=41)
    median = medians(samples)
    more = median[unused] / median[without] - 1
    target = Target(
        f"pytest start-up, {unused}", f"at most {_MOST_START_UP:.0%} more", f"{more:+.1%}", more <= _MOST_START_UP
    )
    return Result("pytest with one trivial test", *timing_table(samples, without), [target])


def fixture(folder: Path) -> Result:
    project = _project(folder / "fixture")
    shutil.copytree(_HERE / "fixture_suite", project, dirs_exist_ok=True)
    _pytest_seconds(project, "-o", f"pythonpath='{_HERE.as_posix()}'", "suite.py")
    # The first test of each kind pays for the imports.
    tests = {name: seconds[1:] for name, seconds in json.loads((project / "seconds.json").read_text()).items()}
    empty = medians(tests)["test_empty"]
    floor, alone = "5 small SDK calls at the floor", "the fixture"
    labels = {
        "test_five_calls": floor,
        "test_fixture": alone,
        "test_cassette": "the fixture, a two-turn cassette and `client`",
        "test_five_calls_to_a_script": "the fixture, and 5 small calls to scripted replies",
    }
    samples = {label: [seconds - empty for seconds in tests[name]] for name, label in labels.items()}
    median = medians(samples)
    target = Target(
        "Fixture set-up and teardown, after the first test",
        f"no more than {floor}",
        f"{median[alone] / median[floor]:.2f}x those calls",
        median[alone] <= median[floor],
    )
    note = f"An empty test takes {duration(empty)}, which is subtracted from each."
    return Result("Cost for each test", *timing_table(samples, floor), [target], [note])
