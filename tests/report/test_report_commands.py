import json
import shutil
import signal
import subprocess
import sys

import pytest
from report_pages import read_page, select, texts, words
from support import ROOT, body, cli, cli_process, post, tool_result, user

pytestmark = pytest.mark.usefixtures("in_tmp_path")
LOOP = [sys.executable, ROOT / "tests" / "loops.py"]
RESPONSE = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": "claude-sonnet-5",
    "content": [{"type": "text", "text": "Hello there."}],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 1234, "output_tokens": 56},
}


def report_of(folder, source, *flags):
    result = cli("report", source, "-o", "out/page.html", *flags)
    assert result.exit_code == 0, result.output
    return read_page(folder / "out" / "page.html")


def har(folder, *responses, url="http://127.0.0.1/v1/messages"):
    request = {"method": "POST", "url": url, "headers": [], "postData": {"text": json.dumps(body())}}
    entries = [
        {"request": request, "response": {"status": status, "headers": [], "content": {"text": json.dumps(answer)}}}
        for status, answer in responses
    ]
    (folder / "traffic.har").write_text(json.dumps({"log": {"entries": entries}}))
    return "traffic.har"


@pytest.mark.parametrize("cassette", sorted(path.stem for path in (ROOT / "cassettes").glob("*.yaml")))
def test_a_bundled_cassette_is_scripted_estimated_and_clean(cassette, tmp_path):
    page = report_of(tmp_path, cassette)
    assert texts(page, "status") == ["clean scripted cassette"]
    assert "Input tokens≈" in texts(page, "totals")[0]
    assert "no result" not in texts(page, "tag")


def test_the_same_input_gives_the_same_bytes(tmp_path):
    for name in ("a.html", "b.html"):
        assert cli_process("report", "programmatic-with-pause", "-o", name).returncode == 0
    assert (tmp_path / "a.html").read_bytes() == (tmp_path / "b.html").read_bytes()


@pytest.mark.slow
def test_usage_in_a_recording_is_not_an_estimate_until_it_is_replayed(tmp_path):
    source = har(tmp_path, (200, RESPONSE))
    page = report_of(tmp_path, source)
    assert "another tool's recording" in texts(page, "tag")
    assert "Input tokens1,234" in texts(page, "totals")[0]
    assert cli("run", source, "--report", "run.html", "--", *LOOP).exit_code == 0
    assert "Input tokens≈" in texts(read_page(tmp_path / "run.html"), "totals")[0]


def test_only_the_split_of_recorded_input_is_charted_as_an_estimate(tmp_path):
    page = report_of(tmp_path, har(tmp_path, (200, RESPONSE), (200, RESPONSE | {"id": "msg_2"})))
    assert texts(select(page, "charts")[0], "hint") == ["as recorded", "estimated"]


def test_errors_in_a_recording_are_shown_whatever_their_shape(tmp_path):
    page = report_of(tmp_path, har(tmp_path, (502, {"gateway": "down"}), (500, {"error": {"code": 7}})))
    assert texts(page, "tag", "bad") == ["status 502", "500"]
    assert [texts(entry, "passage") for entry in select(page, "error")] == [['{"gateway": "down"}'], ['{"code": 7}']]


def test_a_request_body_shows_its_finding_and_takes_rule_flags(tmp_path):
    (tmp_path / "request.json").write_text(json.dumps(body(user(tool_result()))))
    page = report_of(tmp_path, "request.json")
    assert texts(page, "status") == ["failing findings request body"]
    assert texts(select(page, "result")[0], "rule") == ["tool-result-orphan"]
    assert not select(report_of(tmp_path, "request.json", "--ignore", "tool-result-orphan"), "finding")


def test_a_cassettes_faults_and_the_projects_settings_apply(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.messages-replay]\nscrub = ['P-\\d+']\n")
    turn = {"faults": [{"type": "overloaded"}], "response": ["Project P-104 is late."]}
    (tmp_path / "own.json").write_text(json.dumps({"version": 1, "origin": "scripted", "turns": [turn]}))
    page = report_of(tmp_path, "own.json")
    assert "Project <scrubbed> is late." in texts(page, "passage")
    assert "on replay, first: overloaded" in texts(page, "tag")


@pytest.mark.parametrize("output", ["own.yaml", "./own.yaml", "link.html"])
@pytest.mark.parametrize("command", ["report own.yaml -o {}", "run own.yaml --report {} -- true"])
def test_the_input_is_never_overwritten(command, output, tmp_path):
    source = ROOT / "cassettes" / "parallel-site-check.yaml"
    shutil.copy(source, "own.yaml")
    (tmp_path / "link.html").symlink_to("own.yaml")
    result = cli(*command.format(output).split())
    assert (result.exit_code, "would overwrite its own input" in result.output) == (2, True)
    assert (tmp_path / "own.yaml").read_bytes() == source.read_bytes()


def test_serve_refuses_to_overwrite_its_cassette_before_it_listens():
    shutil.copy(ROOT / "cassettes" / "parallel-site-check.yaml", "own.yaml")
    result = cli_process("serve", "own.yaml", "--report", "own.yaml")
    assert (result.returncode, result.stdout) == (2, "")
    assert "would overwrite" in result.stderr


def test_bad_input_is_a_clear_error(tmp_path):
    other = har(tmp_path, (200, {}), url="http://127.0.0.1/other")
    for source, output, problem in [
        ("missing.yaml", "page.html", "no such file or bundled cassette"),
        (other, "page.html", "no traffic of the Messages API"),
        ("parallel-site-check", f"{other}/page.html", "cannot be written"),
    ]:
        result = cli("report", source, "-o", output)
        assert (result.exit_code, problem in result.output) == (2, True), result.output
    assert not (tmp_path / "page.html").exists()


@pytest.mark.slow
def test_run_writes_its_report_when_the_command_fails(tmp_path):
    assert cli("run", "parallel-site-check", "--report", "page.html", "--", *LOOP, "wrong-id").exit_code == 1
    page = read_page(tmp_path / "page.html")
    assert texts(page, "status") == ["failed scripted cassette"]
    assert texts(page, "facts") == ["2 requests, 1 failing finding, the command exited with 1"]
    assert "tool-result-orphan" in texts(page, "rule")


def test_serve_writes_its_report_when_it_is_stopped(tmp_path):
    (tmp_path / "own.yaml").write_text("version: 1\norigin: scripted\nturns:\n- response: [Good morning.]\n")
    command = [sys.executable, "-m", "replay", "serve", "own.yaml", "--report", "page.html"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            post(server.stdout.readline().strip(), body("Anyone there?"))
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0
    page = read_page(tmp_path / "page.html")
    assert texts(page, "verdict") == ["passed"]
    assert "Anyone there?" in words(page)


def test_serve_starts_without_the_template_engine():
    code = "import sys, replay.cli.serve_command; print({'jinja2', 'messages_replay.report.page'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
