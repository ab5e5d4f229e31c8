"""What a cassette would scrub stands in no output, though nothing in its shape says that it is a secret."""

import json
import sys

import pytest
from support import HEADERS, body, cli, echo, results_for, tool, tool_use

pytestmark = pytest.mark.usefixtures("in_tmp_path")

SECRET = "plainplanted7"
REORDERING = "\u202e\x1b[2J"
QUOTED = f"{SECRET}{REORDERING}"
CALL = {"content": [tool_use()]}
CASSETTE = {
    "version": 1,
    "origin": "scripted",
    "turns": [
        {"request": body("Hello", tools=[tool()]), "response": CALL, "results": ["fine"]},
        {"response": "Done"},
    ],
}
# The headers, the fields and the tool result that give the secret away.
WAYS = {
    "the client's key": ({"x-api-key": SECRET}, {}, "fine"),
    "a user id": ({}, {"metadata": {"user_id": SECRET}}, "fine"),
    "a later tool result": ({}, {}, json.dumps({"password": SECRET})),
}
each_way = pytest.mark.parametrize("way", WAYS)

CLIENT = """
import http.client, json, os, sys
headers, *requests = json.load(open("traffic.txt"))
for request in requests:
    connection = http.client.HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))
    connection.request("POST", "/v1/messages", json.dumps(request), headers)
    connection.getresponse().read()
    connection.close()
"""
PROGRAM = ["--", sys.executable, "-S", "-c", CLIENT]


@pytest.fixture
def traffic(way, in_tmp_path):
    """The first request drifts, and the last is refused. Both findings quote the secret."""
    headers, fields, result = WAYS[way]
    fields = {"tools": [tool()], **fields}
    prompt = f"Hello {QUOTED}"
    requests = [
        body(prompt, **fields),
        body(prompt, echo(CALL), results_for(CALL, result), **fields),
        body(prompt, **fields, tool_choice={"type": "tool", "name": QUOTED}),
    ]
    (in_tmp_path / "traffic.txt").write_text(json.dumps([HEADERS | headers, *requests]))
    (in_tmp_path / "site.json").write_text(json.dumps(CASSETTE))
    return HEADERS | headers, requests


def assert_hidden(*outputs):
    for output in outputs:
        assert "scrubbed" in output
        assert [text for text in (SECRET, "\u202e", "\x1b") if text in output] == []


@each_way
def test_run(traffic, in_tmp_path):
    result = cli("run", "site.json", "--findings", "found.json", "--report", "page.html", *PROGRAM)
    assert result.exit_code == 1
    assert_hidden(result.output, *((in_tmp_path / name).read_text() for name in ("found.json", "page.html")))


@each_way
def test_check_report_and_convert(traffic, in_tmp_path):
    headers, requests = traffic
    answer = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "stop_reason": "tool_use", **CALL}
    entries = [
        {
            "request": {
                "method": "POST",
                "uri": "https://api.anthropic.com/v1/messages",
                "headers": headers,
                "body": json.dumps(request),
            },
            "response": {"status": {"code": status}, "headers": {}, "body": {"string": json.dumps(answer)}},
        }
        for request, status in zip(requests, (200, 500, 400), strict=True)
    ]
    (in_tmp_path / "vcr.json").write_text(json.dumps({"interactions": entries}))
    assert_hidden(*(cli("check", "vcr.json", "--format", name).output for name in ("text", "json", "github", "junit")))
    cli("report", "vcr.json", "-o", "page.html")
    # A cassette keeps the names of tools, which replay needs.
    (in_tmp_path / "vcr.json").write_text(json.dumps({"interactions": entries[:2]}))
    cli("convert", "vcr.json", "ours.yaml")
    assert_hidden((in_tmp_path / "page.html").read_text(), (in_tmp_path / "ours.yaml").read_text())


@each_way
def test_pytest(traffic, pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (pytester.path / "traffic.txt").write_text(json.dumps([traffic[0], *traffic[1]]))
    (pytester.mkdir("cassettes") / "site.yaml").write_text(json.dumps(CASSETTE))
    pytester.makepyfile(f"import pytest\n@pytest.mark.messages_cassette('site')\ndef test_it():\n    exec({CLIENT!r})")
    result = pytester.runpytest_inprocess("-p", "messages_replay", "--junitxml=j.xml", "--messages-report=page.html")
    result.assert_outcomes(failed=1)
    assert_hidden(result.stdout.str(), *((pytester.path / name).read_text() for name in ("j.xml", "page.html")))
