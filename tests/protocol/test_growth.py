"""The benchmark's growth cases, with function calls counted in place of time."""

import runpy
import sys

import pytest
from support import ROOT

CASES = runpy.run_path(ROOT / "bench" / "growth_cases.py")
SMALL = 20


def calls_in(run):
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += event == "call"

    sys.setprofile(note)
    try:
        run()
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize(
    "case",
    [
        "reworded_prompts",
        "unrelated_prompts",
        "chats_at_once",
        "when_scripts",
        "thread_turns",
        "parallel_calls",
        "batch_entries",
        "checked_turns",
        "cost_of_parallel_calls",
        pytest.param("recorded_secrets", marks=pytest.mark.slow),
    ],
)
def test_five_times_the_size_makes_about_five_times_the_calls(case, tmp_path):
    small, large = (CASES[case](tmp_path, size) for size in (SMALL, SMALL * 5))
    # The first run of each also reads its cassette.
    small(), large()
    assert calls_in(large) < 6.5 * calls_in(small)
