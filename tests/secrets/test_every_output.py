"""What a cassette would scrub stands in no output, though nothing in its shape says that it is a secret."""

import json
import sys

import pytest
from cloud_clients import PROJECT, request_for, sdk_client
from control.control_client import serving
from nested import run_here
from support import HEADERS, body, cli, echo, post, results_for, tool, tool_use
from upstreams import as_error, upstream

import replay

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


@pytest.fixture
def entries(traffic):
    headers, requests = traffic
    answer = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "stop_reason": "tool_use", **CALL}
    return [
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


@each_way
def test_check_report_and_convert(entries, in_tmp_path):
    (in_tmp_path / "vcr.json").write_text(json.dumps({"interactions": entries}))
    assert_hidden(*(cli("check", "vcr.json", "--format", name).output for name in ("text", "json", "github", "junit")))
    cli("report", "vcr.json", "-o", "page.html")
    # A cassette keeps the names of tools, which replay needs.
    (in_tmp_path / "vcr.json").write_text(json.dumps({"interactions": entries[:2]}))
    cli("convert", "vcr.json", "ours.yaml")
    assert_hidden((in_tmp_path / "page.html").read_text(), (in_tmp_path / "ours.yaml").read_text())


@each_way
def test_pytest(traffic, pytester):
    (pytester.path / "traffic.txt").write_text(json.dumps([traffic[0], *traffic[1]]))
    (pytester.mkdir("cassettes") / "site.yaml").write_text(json.dumps(CASSETTE))
    pytester.makepyfile(f"import pytest\n@pytest.mark.messages_cassette('site')\ndef test_it():\n    exec({CLIENT!r})")
    result = run_here(pytester, "--junitxml=j.xml", "--messages-report=page.html")
    result.assert_outcomes(failed=1)
    assert_hidden(result.stdout.str(), *((pytester.path / name).read_text() for name in ("j.xml", "page.html")))


@each_way
def test_migrate_and_cost(entries, in_tmp_path):
    (in_tmp_path / "vcr.json").write_text(json.dumps({"interactions": entries[:2]}))
    said = [cli("cost", "vcr.json", "--format", name).output for name in ("text", "json")]
    said += cli("migrate", "vcr.json", "--write").output
    assert_hidden("".join(said) + (in_tmp_path / "vcr.json").read_text())


@each_way
def test_the_control_routes(traffic, in_tmp_path):
    headers, requests = traffic
    with serving(in_tmp_path) as server:
        fake = server.create(cassette="site.json")
        for request in requests:
            post(fake["url"], request, **headers)
        assert_hidden(json.dumps(server.show(fake)["findings"]), json.dumps(server.end(fake)))


# It prints the secret, has it in a tool's description, and leaves a call unanswered.
LEAKY_AGENT = f"""
import http.client, json, os, sys
print({QUOTED!r}, flush=True)
messages = [{{"role": "user", "content": "Go"}}]
for _ in range(int(sys.argv[1])):
    request = {body(tools=[tool(description=QUOTED)])!r} | {{"messages": messages}}
    connection = http.client.HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))
    connection.request("POST", "/v1/messages", json.dumps(request), {HEADERS!r})
    content = json.load(connection.getresponse())["content"]
    if calls := [block for block in content if block["type"] == "tool_use"]:
        sys.exit(f"cannot run {{calls}}")
"""
WITH_INPUT = ["--tool", "lookup", "--input", f"lookup={json.dumps({'q': SECRET})}"]


@pytest.mark.parametrize(
    ("requests", "flags"),
    [
        (0, WITH_INPUT),
        (1, []),
        (1, [*WITH_INPUT, "--scenario", "one-call", "--report", "out/page.html", "--findings", "out/found.json"]),
        (1, [*WITH_INPUT, "--explore", "1", "--seed", "1", "--save", "out"]),
    ],
    ids=["no request", "tools", "scenario", "exploring"],
)
def test_drill_hides_what_a_pattern_matches(requests, flags, in_tmp_path):
    (in_tmp_path / "pyproject.toml").write_text("[tool.messages-replay]\nscrub = ['plainplanted\\d']")
    result = cli("drill", *flags, "--", sys.executable, "-S", "-c", LEAKY_AGENT, requests)
    assert_hidden(result.output + "".join(file.read_text() for file in in_tmp_path.glob("out/*")))


def test_an_error_hides_what_a_pattern_matches(in_tmp_path):
    (in_tmp_path / "pyproject.toml").write_text("[tool.messages-replay]\nscrub = ['plainplanted\\d']")
    (in_tmp_path / "site.json").write_text(json.dumps(CASSETTE | {QUOTED: 1}))
    assert_hidden(cli("run", "site.json", "--", "true").output, cli("cost", "site.json").output)


def test_verify(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", SECRET)
    with upstream(as_error(400, f"No: {QUOTED}")) as server:
        command = ["verify", "tool-name-duplicate", "--upstream", server.url, "--yes", "--format"]
        assert_hidden(cli(*command, "text").output, cli(*command, "json").output)


def test_traffic_that_a_test_saves(in_tmp_path):
    with replay.MessagesAPI() as api:
        assert post(api.reply("Hi").url, body(f"Is {SECRET} right?"), **{"x-api-key": SECRET}).status_code == 200
        api.save("played.yaml", as_played=True)
    assert "Is <scrubbed> right?" in (in_tmp_path / "played.yaml").read_text()


def test_the_project_in_a_clouds_path_stays_out_of_findings():
    with replay.MessagesAPI("parallel-site-check", ignore="turns-unplayed") as api:
        sdk_client("vertex", api.url).messages.create(**request_for("vertex", f"Sites of {PROJECT}?"))
    notes = str([finding.notes for finding in api.findings])
    assert "Sites of <scrubbed>?" in notes and PROJECT not in notes
