"""The summary of unused cassettes lists nothing that a test uses, however the run is narrowed."""

import pytest
from nested import run_here

CASSETTE = "version: 1\norigin: scripted\nturns: []\n"
APP = """
import pytest, replay
marked = pytest.mark.messages_cassette

@marked
def test_runs(): pass
@marked
def test_fails(): assert False
@marked
@pytest.mark.skip
def test_skipped(): pass
@marked("shared")
def test_named(): pass
class TestGroup:
    @marked
    def test_method(self): pass

@pytest.fixture
def marks_late(request):
    request.applymarker(marked)
def test_marked_late(marks_late, messages_api): pass
def test_no_marker_any_more(): pass
def test_opens_its_own():
    replay.MessagesAPI("tests/cassettes/by-hand.yaml")
"""
USED = ["shared", "by-hand", "test_other/test_runs", "test_app/TestGroup.test_method"]
USED += [f"test_app/test_{name}" for name in ("runs", "fails", "skipped", "marked_late")]
IN_APP = {"test_app/test_renamed.yaml", "test_app/test_no_marker_any_more.yaml"}
IN_APP |= {"test_app/test_runs.unadopted-0a1b2c3d.yaml (kept from a failed recording)"}
IN_OTHER = {"test_other/test_renamed.yaml"}
IN_FOLDER = {"forgotten.yaml", "test_deleted/test_runs.yaml"}
EVERY = IN_APP | IN_OTHER | IN_FOLDER


@pytest.fixture
def suite(pytester):
    pytester.makeini("[pytest]")
    other = "import pytest\n@pytest.mark.messages_cassette\ndef test_runs(): pass"
    pytester.makepyfile(**{"tests/test_app": APP, "tests/test_other": other})
    for name in [*(f"{name}.yaml" for name in USED), *EVERY]:
        file = pytester.path / "tests/cassettes" / name.split()[0]
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(CASSETTE)
    (pytester.path / "tests/cassettes/test_app/test_on_vcrpy.yaml").write_text("interactions: []\nversion: 1\n")
    return pytester


def listed(suite, *arguments):
    before = set(suite.path.rglob("*.yaml"))
    result = run_here(suite, *arguments)
    assert set(suite.path.rglob("*.yaml")) == before
    assert result.ret in (0, 1, 2, 5)
    section = result.stdout.str().partition("messages-replay unused cassettes")[2].partition("\n=")[0]
    return {line.removeprefix("tests/cassettes/") for line in section.splitlines()[1:] if not line.startswith("!")}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], EVERY),
        (["-k", "runs"], EVERY),
        (["-x", "tests"], EVERY),
        pytest.param(["-p", "xdist", "-n", "2"], EVERY, marks=pytest.mark.slow),
        (["tests/test_other.py"], IN_OTHER),
        (["tests/test_app.py::test_runs"], set()),
        (["tests/test_app.py::TestGroup::test_method"], IN_APP),
        (["--ignore=tests/test_app.py"], IN_OTHER | IN_FOLDER),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_narrowed_runs(arguments, expected, suite):
    assert listed(suite, *arguments) == expected


def test_last_failed(suite):
    listed(suite)
    assert listed(suite, "--lf") == IN_APP


@pytest.mark.parametrize("source", ["import nowhere", "import pytest\npytest.importorskip('nowhere')"])
def test_a_module_that_was_not_collected_keeps_its_cassettes_and_the_shared_ones(source, suite):
    suite.makepyfile(**{"tests/test_app": source})
    assert listed(suite) == IN_OTHER


def test_a_bad_marker_leaves_usage_unknown(suite):
    suite.makepyfile(**{"tests/test_bad": "import pytest\n@pytest.mark.messages_cassette(nmae='x')\ndef test(): pass"})
    assert listed(suite) == set()


def test_a_folder_outside_may_serve_other_tests(suite):
    suite.makepyprojecttoml('[tool.messages-replay]\ncassette-dir = "../elsewhere"')
    (suite.path / "tests/cassettes").rename(suite.path / "elsewhere")
    assert {line.rpartition("elsewhere/")[2] for line in listed(suite)} == IN_APP | IN_OTHER


def test_a_long_list_is_cut(suite):
    for number in range(30):
        (suite.path / f"tests/cassettes/old{number}.yaml").write_text(CASSETTE)
    assert "and 16 more, which -v lists" in listed(suite)
