"""What a test has found must reach the summary by way of its report alone, as it has to under xdist."""

import pytest
from recordings import cassette, write
from support import body

# Hands on each report as a worker would send it.
CONFTEST = """
import execnet, pytest

@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_logreport(report):
    notes = vars(report).get("messages_notes", {})
    sent = execnet.loads(execnet.dumps(notes))
    notes.update(sent)
    print(*(f"carried:{name}" for name in sent))
    return (yield)
"""
TEST = """
@pytest.mark.messages_cassette("hello")
def test_it(): ask(system="Be kind.")
"""


@pytest.mark.parametrize(
    ("flag", "note", "line"),
    [
        ("-v", "_sightings", "change: *system*: 1 test, test_app.py::test_it"),
        ("--messages-coverage", "_facts", "*= messages-replay coverage =*"),
        ("--messages-accept=system", "proposals", "accepted system in cassettes/hello.yaml: 1 turn"),
        ("--messages-report=page.html", "fragment", "messages-replay report: *page.html"),
    ],
)
def test_a_note_holds_only_what_can_cross_to_another_process(flag, note, line, run_beside_host, pytester):
    write(pytester.path / "cassettes/hello.yaml", cassette({"request": body(system="Be brief."), "response": "Hi"}))
    result = run_beside_host(TEST, flag, "-s", conftest=CONFTEST)
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines([f"*carried:{note}*", line])
