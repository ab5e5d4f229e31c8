import pytest
from nested import run_here
from report_pages import read_page, select, texts

import replay

SUITE = """
import os
import pytest

def ask(api, prompt):
    api.reply("Fine.").client.messages.create(
        model="claude-sonnet-5", max_tokens=9, messages=[{"role": "user", "content": prompt}]
    )

@pytest.fixture
def breaks_at_teardown():
    yield
    raise OSError

def test_passes(messages_api, tmp_path):
    os.chdir(tmp_path)
    ask(messages_api, "How is P-104?")

def test_breaks_a_rule(messages_api):
    ask(messages_api, [{"type": "tool_result", "tool_use_id": "toolu_1"}])

def test_fails_by_itself(messages_api):
    ask(messages_api, "Hello")
    raise ValueError("P-104 is late")

@pytest.mark.xfail
def test_known_bug(messages_api):
    ask(messages_api, [{"type": "tool_result", "tool_use_id": "toolu_1"}])

@pytest.mark.messages_cassette
def test_has_no_cassette():
    pass

def test_teardown(messages_api, breaks_at_teardown):
    ask(messages_api, "Hello")

def test_unrelated():
    assert False
"""


@pytest.fixture
def project(pytester):
    pytester.makepyprojecttoml("[tool.pytest.ini_options]\n[tool.messages-replay]\nscrub = ['P-\\d+']\n")
    pytester.makepyfile(test_suite=SUITE)
    return pytester


@pytest.mark.parametrize(
    "flags", [(), pytest.param(("-p", "xdist", "-n", "2"), marks=pytest.mark.slow)], ids=["alone", "xdist"]
)
def test_one_page_for_the_whole_run(project, flags):
    result = run_here(project, "--messages-report", "out/page.html", *flags)
    result.assert_outcomes(passed=2, failed=3, xfailed=1, errors=2)
    result.stdout.fnmatch_lines(["messages-replay report: *page.html"])
    page = read_page(project.path / "out" / "page.html")
    runs = {texts(run, "title")[0].removeprefix("test_suite.py::test_"): run for run in select(page, "run")}
    assert [(name, texts(run, "verdict")[0]) for name, run in runs.items()] == [
        ("breaks_a_rule", "failed"),
        ("fails_by_itself", "failed"),
        ("has_no_cassette", "error"),
        ("teardown", "error at teardown"),
        ("unrelated", "failed"),
        ("known_bug", "xfailed"),
        ("passes", "passed"),
    ]
    assert texts(page, "status") == ["failed"]
    assert f" {texts(page, 'facts')[0]} in " in result.outlines[-1]
    assert texts(runs["breaks_a_rule"], "rule") == ["tool-result-orphan"]
    assert texts(runs["fails_by_itself"], "detail") == [
        'ValueError: <scrubbed> is late --> test_suite.py:23 raise ValueError("<scrubbed> is late")'
    ]
    assert texts(runs["teardown"], "detail") == ["OSError --> test_suite.py:12 raise OSError"]
    assert texts(runs["known_bug"], "level") == ["expected"]
    assert "there is no cassette" in texts(runs["has_no_cassette"], "detail")[0]
    assert "How is <scrubbed>?" in texts(runs["passes"], "passage")


def test_a_run_that_never_uses_the_fake_says_so(project):
    run_here(project, "--messages-report=page.html", "-k", "unrelated").assert_outcomes(failed=1)
    page = read_page(project.path / "page.html")
    assert (texts(page, "status"), texts(page, "detail")[0]) == (["failed"], "Nothing ran against the fake.")


def test_collecting_leaves_an_earlier_page_alone(project):
    (project.path / "page.html").write_text("earlier")
    assert run_here(project, "--messages-report=page.html", "--collect-only").ret == 0
    assert (project.path / "page.html").read_text() == "earlier"


def test_a_test_file_is_never_taken_for_the_page(project):
    result = run_here(project, "--messages-report", "test_suite.py")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*needs the name of an HTML file*"])


def test_a_page_that_cannot_be_written_fails_the_run(pytester):
    pytester.makepyfile(test_one="def test_one(): pass")
    result = run_here(pytester, "--messages-report=test_one.py/page.html")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stdout.fnmatch_lines(["messages-replay: error: *cannot be written*"])


def test_without_the_option_the_page_is_not_imported(pytester):
    pytester.makepyfile(
        "import sys\ndef test_one(messages_api): assert 'messages_replay.report.page' not in sys.modules"
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_a_test_that_is_being_recorded_shows_the_upstreams_counts(pytester):
    pytester.makepyfile(
        """
        import pytest

        @pytest.mark.messages_cassette
        def test_one(messages_api):
            messages = [{"role": "user", "content": "Hello"}]
            messages_api.client.messages.create(model="claude-sonnet-5", max_tokens=9, messages=messages)
        """
    )
    with replay.MessagesAPI().reply("Hi.", usage={"input_tokens": 4321, "output_tokens": 7}) as upstream:
        flags = "--messages-record=missing", f"--messages-upstream={upstream.url}", "--messages-report=page.html"
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("ANTHROPIC_API_KEY", "dummy")
            run_here(pytester, *flags).assert_outcomes(passed=1)
    page = read_page(pytester.path / "page.html")
    assert "recorded in this run" in texts(page, "tag")
    assert "Input tokens4,321" in texts(page, "totals")[0]
