"""`messages-replay record`: what it writes, what it refuses to, and what it says."""

import json
import signal
import subprocess
import sys
import threading

import pytest
from support import HEADERS, ROOT, body, cli, cli_process, echo, post, results_for, tool, tool_use
from upstreams import as_error, as_json, as_stream, closed_url, events, message, parrot, recording, upstream

import replay
from replay.cassette import files as cassette_files
from replay.cassette.files import bundled_cassettes, load_cassette
from replay.protocol.events import encode
from replay.protocol.http import BrokenStream, HttpReply, HttpRequest
from replay.recording import saving

pytestmark = pytest.mark.usefixtures("in_tmp_path")

# Sends the requests that it is given, whatever comes back, and then runs its last argument.
CLIENT = """
import http.client, json, os, sys, time
for request in json.loads(sys.argv[2]):
    connection = http.client.HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))
    connection.request("POST", "/v1/messages", json.dumps(request), json.loads(sys.argv[1]))
    try:
        connection.getresponse().read()
    except (OSError, http.client.HTTPException):
        pass
exec(sys.argv[3])
"""


def program(*requests, then="", headers=HEADERS):
    return [sys.executable, "-S", "-c", CLIENT, json.dumps(headers), json.dumps(requests), then]


def record(url, *requests, file="site.yaml", flags=(), **options):
    return cli("record", file, "--upstream", url, *flags, "--", *program(*requests, **options))


@pytest.fixture
def url():
    with upstream(parrot) as server:
        yield server.url


@pytest.fixture
def old(url, in_tmp_path):
    assert record(url, body("Old")).exit_code == 0
    return (in_tmp_path / "site.yaml").read_bytes()


def files(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.slow
def test_record_then_run(monkeypatch, in_tmp_path):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "a-dummy-key")
    agent = ["--", sys.executable, ROOT / "examples/agent.py"]
    with replay.MessagesAPI("parallel-site-check") as api:
        result = cli("record", "deep/site.yaml", "--upstream", api.url, "--findings", "found.json", *agent)
    assert result.exit_code == 0
    assert "recorded deep/site.yaml: 2 turns" in result.stderr
    assert json.loads((in_tmp_path / "found.json").read_text())["checked"] == {"files": 1, "requests": 2}
    assert cli("run", "deep/site.yaml", "--level", "request-drift=harmful", *agent).exit_code == 0
    assert cli("check", "deep").exit_code == 0


def test_the_flag_beats_the_setting(url, in_tmp_path):
    (in_tmp_path / "pyproject.toml").write_text(f'[tool.messages-replay]\nupstream = "{closed_url()}"')
    assert record(url, body()).exit_code == 0
    result = cli("record", "site.yaml", "--", *program(body()))
    assert result.exit_code == 1
    assert "site.yaml is unchanged: cannot reach the upstream http://127.0.0.1" in result.stderr


def test_a_json_name_gets_json(url, in_tmp_path):
    assert record(url, body(), file="site.json").exit_code == 0
    assert json.loads((in_tmp_path / "site.json").read_text())["origin"] == "recorded"


@pytest.mark.parametrize(
    ("request_", "then", "reason"),
    [(body("New"), "sys.exit(3)", "the command failed"), (body("New", max_tokens="many"), "", "the loop broke a rule")],
)
def test_a_failure_keeps_the_old_cassette_and_the_traffic(request_, then, reason, url, old, in_tmp_path):
    result = record(url, request_, then=then)
    [aside] = in_tmp_path.glob("site.unadopted-*")
    assert result.exit_code == 1
    assert f"site.yaml is unchanged: {reason}\n  the traffic (1 turn) is kept in {aside.name}" in result.stderr
    assert (in_tmp_path / "site.yaml").read_bytes() == old
    assert b"You said: New" in aside.read_bytes()


def test_a_second_failure_keeps_the_first_ones_traffic(url, in_tmp_path):
    for prompt in ("One", "Two"):
        record(url, body(prompt), then="sys.exit(1)")
    assert "an earlier attempt left its traffic beside it, in site.unadopted-" in cli("check", "site.yaml").stderr
    prompts = {load_cassette(file).turns[0].messages[0]["content"] for file in in_tmp_path.iterdir()}
    assert prompts == {"One", "Two"}


@pytest.mark.parametrize(
    ("reply", "requests", "reason"),
    [
        (parrot, [], "no Messages request was answered"),
        (as_error(400, "Your credit balance is too low"), [body()], "status 400 Your credit balance is too low"),
        (as_error(529), [body()], "status 529"),
        (HttpReply(0, {}), [body()], "a closed connection"),
    ],
)
def test_errors_alone_replace_nothing(reply, requests, reason, old, in_tmp_path):
    with upstream(reply) as server:
        result = record(server.url, *requests)
    assert result.exit_code == 1
    assert reason in result.stderr
    assert files(in_tmp_path) == {"site.yaml": old}


def test_a_refusal_can_be_a_new_cassette():
    with upstream(as_error(400, "prompt is too long")) as server:
        assert record(server.url, body()).exit_code == 0
    with replay.MessagesAPI("site.yaml") as api:
        assert post(api.url, body()).json()["error"]["message"] == "prompt is too long"


def test_a_recording_that_does_not_read_back_is_not_adopted(url, old, in_tmp_path, monkeypatch):
    for module, name in (cassette_files, "cassette_text"), (saving, "edited_text"):
        write = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, write=write, **k: write(*a, **k).replace("New", "Now"))
    result = record(url, body("New"))
    assert "does not read back" in result.stderr
    assert (in_tmp_path / "site.yaml").read_bytes() == old
    assert load_cassette(next(in_tmp_path.glob("*.json"))).turns[0].messages[0]["content"] == "New"


def test_traffic_that_cannot_be_kept_is_said_to_be_lost(url):
    block_the_folder = "import shutil; shutil.rmtree('gone'); open('gone', 'w')"
    result = record(url, body(), file="gone/site.yaml", then=block_the_folder)
    assert result.exit_code == 1
    assert "the traffic could not be kept" in result.stderr


@pytest.mark.parametrize(
    ("file", "content", "reason"),
    [
        ("parallel-site-check", None, "it names a bundled cassette"),
        (bundled_cassettes()["parallel-site-check"], None, "it is a bundled cassette"),
        (".", None, "it is not a file"),
        ("x" * 300, None, "cannot be written"),
        (ROOT / "LICENSE" / "site.yaml", None, "is not a folder"),
        ("agent.py", "print('mine')", "it is not a cassette"),
        ("compose.yaml", "version: 3\nservices: {}", "it is not a cassette"),
        ("vcr.yaml", "interactions: []\nversion: 1", "it is another tool's file"),
    ],
)
def test_what_is_never_recorded_over(file, content, reason, in_tmp_path):
    if content:
        (in_tmp_path / file).write_text(content)
    before = files(in_tmp_path)
    # With errors alone, a broken guard could still write nothing.
    with upstream(as_error(529)) as server:
        result = record(server.url, body(), file=file)
    assert result.exit_code == 2
    assert reason in result.stderr
    assert not server.seen
    assert files(in_tmp_path) == before


def test_a_file_that_appears_meanwhile_is_not_recorded_over(url, in_tmp_path):
    assert record(url, body(), then="open('site.yaml', 'w').write('mine')").exit_code == 1
    assert (in_tmp_path / "site.yaml").read_text() == "mine"


@pytest.mark.parametrize("content", ["", "version: 1\norigin: recorded\n<<<<<<< HEAD\nturns: ["])
def test_an_empty_or_damaged_cassette_is_recorded_over(content, url, in_tmp_path):
    (in_tmp_path / "site.yaml").write_text(content)
    assert record(url, body()).exit_code == 0


def test_bad_usage(url):
    result = record(url, body(), flags=["--scrub", "hunter2("])
    assert (result.exit_code, "hunter2" in result.stderr) == (2, False)
    assert "pattern 1 of `--scrub`" in result.stderr
    assert cli("record", "site.yaml", "--upstream", url, "--", "./no-such-program").exit_code == 2


def test_recording_again_says_what_changed(url, old):
    assert "nothing changed but ids" in record(url, body("Old")).stderr
    assert record(url, body("New\x1b[2J", system="Be brief."), body("More")).stderr.splitlines()[1:] == [
        "messages-replay: recorded site.yaml: 2 turns, in place of 1",
        "  turn 1, request.system",
        "    - (absent)",
        '    + "Be brief."',
        "  turn 1, request.messages.0.content",
        '    - "Old"',
        '    + "New\\u001b[2J"',
        "  turn 1, response.content.0.text",
        '    - "You said: Old"',
        '    + "You said: New\\u001b[2J"',
        "  turn 2 (end_turn) is new",
    ]
    assert "the old turn 1 (end_turn) is gone" in record(url, body("More")).stderr
    assert record(url, *map(body, "abcdefghij")).stderr.endswith("and 3 more\n")


def test_new_ids_retries_and_another_order_are_no_change(in_tmp_path):
    def take_with(suffix, order, *errors):
        call = message(tool_use(f"toolu_{suffix}", input={"id": order[0]}), id=f"msg_{suffix}", stop_reason="tool_use")
        replies = [*errors, parrot, parrot, as_json(call), as_json(message("Done", id=f"msg_{suffix}2"))]
        with upstream(*replies) as server, recording(in_tmp_path / "site.yaml", server.url) as take:
            for prompt in [*order[: len(errors)], *order]:
                post(take.url, body(prompt))
            post(take.url, body("Go", tools=[tool()]))
            post(take.url, body("Go", echo(call), results_for(call), tools=[tool()]))
        return take.outcome.lines[1:]

    take_with("first", "ab")
    assert take_with("second", "ba", as_error(529)) == ["turn 4, response.content.0.input.id", '  - "a"', '  + "b"']


def test_a_script_is_replaced_aloud(url, in_tmp_path):
    (in_tmp_path / "site.yaml").write_text(
        "version: 1\norigin: scripted\ndescription: By hand\nturns:\n- {faults: [overloaded], response: [{name: f}]}"
    )
    said = record(url, body()).stderr
    assert "in place of 1 scripted\n  the scripted faults of turn 1 are gone\n  turn 1, response.stop_reason" in said
    assert "By hand" not in (in_tmp_path / "site.yaml").read_text()


def test_a_description_outlives_its_recording(url, old, in_tmp_path):
    (in_tmp_path / "site.yaml").write_bytes(old + b"description: The usual day\n")
    record(url, body())
    assert load_cassette("site.yaml").description == "The usual day"


@pytest.mark.parametrize("then", ["", "sys.exit(1)"])
def test_planted_secrets_reach_no_file_and_no_output(then, old, in_tmp_path):
    names = ["x-api-key", "authorization", "cookie", "x-gateway-token", "x-anything", "user-agent"]
    names += ["set-cookie", "anthropic-organization-id", "request-id", "mcp", "user", "own"]
    secret = {name: f"planted{number}value{number}xyz" for number, name in enumerate(names)}
    secret |= {name: f"sk-ant-api03-{name}{'Ab1' * 20}" for name in ("result", "stream", "input", "beta", "retry")}
    headers = HEADERS | {name: secret[name] for name in names[:6]}
    headers |= {"authorization": f"Bearer {secret['authorization']}", "cookie": f"a=b; id={secret['cookie']}"}
    headers |= {"anthropic-beta": f"mcp-client-2025-04-04,{secret['beta']}"}
    reply_headers = {name: secret[name] for name in names[6:9]} | {"set-cookie": f"id={secret['set-cookie']}; Path=/"}

    call = message(f"Use {secret['stream']}", tool_use(input={"key": secret["input"]}), stop_reason="tool_use")
    repeated = " ".join(secret[name] for name in [*names[:4], "set-cookie", "result", "own"])
    fields = {
        "tools": [tool()],
        "metadata": {"user_id": secret["user"]},
        "mcp_servers": [
            {"type": "url", "url": "https://example.com", "name": "m", "authorization_token": secret["mcp"]}
        ],
    }
    second = body("Hello", echo(call), results_for(call, repeated), **fields)
    whole = b"".join(events(call))
    assert secret["stream"].encode() not in whole
    replies = [
        as_stream((whole[n : n + 9] for n in range(0, len(whole), 9)), **reply_headers),
        as_error(429, f"Too much for {secret['anthropic-organization-id']}", retry_after=secret["retry"]),
        as_json(message("Done"), **reply_headers),
    ]
    with upstream(*replies) as server:
        flags = ["--scrub", "planted11\\w+", "--findings", "found.json"]
        requests = [body(stream=True, **fields), second, second]
        result = record(server.url, *requests, flags=flags, headers=headers, then=then)
    assert result.exit_code == bool(then)
    assert server.seen[0].headers["authorization"] == headers["authorization"]
    assert secret["mcp"].encode() in server.seen[0].body
    written = result.output.encode() + b"".join(files(in_tmp_path).values())
    assert b"Done" in written
    assert [name for name, value in secret.items() if value.encode() in written] == []


def test_findings_quote_no_secret(url, in_tmp_path):
    call = message(tool_use(), stop_reason="tool_use")
    orphan = body("Hi", echo(call), results_for(message(tool_use("planted-key-1_ACME-7"))))
    flags = ["--scrub", "ACME-\\d", "--findings", "found.json"]
    result = record(url, orphan, flags=flags, headers=HEADERS | {"x-api-key": "planted-key-1"})
    for said in (result.stderr, (in_tmp_path / "found.json").read_text()):
        assert "<scrubbed>_<scrubbed>" in said
        assert "planted" not in said


def test_a_key_that_cannot_be_sent_is_not_shown(url, in_tmp_path):
    with recording(in_tmp_path / "site.yaml", url) as take:
        request = HttpRequest("POST", "/v1/messages", {"x-api-key": "planted-key-1\n"}, b"{}")
        reply = take.fake.handle(request)
    assert reply.status == 502
    assert "planted" not in f"{reply.body} {take.outcome}"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_signal_in_mid_stream(name, old, in_tmp_path):
    streaming, release = threading.Event(), threading.Event()

    def stalled():
        yield encode([{"type": "message_start", "message": message()}])
        streaming.set()
        release.wait(60)

    with upstream(parrot, as_stream(stalled())) as server:
        command = [sys.executable, "-m", "replay", "record", "site.yaml", "--upstream", server.url, "--"]
        with subprocess.Popen(
            [*command, *program(body("Paid"), body(stream=True))],
            stderr=subprocess.PIPE,
            text=True,
            # A background job starts with SIGINT ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            assert streaming.wait(60)
            process.send_signal(getattr(signal, name))
            said = process.communicate(timeout=60)[1]
        release.set()
    assert (in_tmp_path / "site.yaml").read_bytes() == old
    if name != "SIGKILL":
        assert process.returncode == 1
        assert "site.yaml is unchanged: the run was interrupted" in said
        assert "Traceback" not in said
        assert "You said: Paid" in next(in_tmp_path.glob("site.unadopted-*")).read_text()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_kill_keeps_what_was_paid_for_without_its_secrets(url, old, in_tmp_path):
    client = program(body("Paid", system="ACME-7"), then="os.kill(os.getppid(), 9)")
    killed = cli_process("record", "site.yaml", "--upstream", url, "--scrub", "ACME-\\d", "--", *client)
    assert killed.returncode == -signal.SIGKILL
    assert (in_tmp_path / "site.yaml").read_bytes() == old
    [aside] = in_tmp_path.glob("site.unadopted-*")
    [turn] = load_cassette(aside).turns
    assert (turn.fields["system"], turn.content[0]["text"]) == ("<scrubbed>", "You said: Paid")

    assert cli("run", aside, "--", *program(body("Paid", system="ACME-8"))).exit_code == 0
    said = record(url, body("Again")).stderr
    assert f"a recording of site.yaml did not finish; what it had got is in {aside.name}" in said
    assert load_cassette(aside).turns[0].content == turn.content


@pytest.mark.parametrize("status", [0, 3])
@pytest.mark.parametrize("count", [1, 2])
def test_a_recording_leaves_one_file(status, count, url, in_tmp_path):
    result = record(url, *map(body, "ab"[:count]), then=f"sys.exit({status})")
    [name] = files(in_tmp_path)
    assert (name == "site.yaml") is (status == 0)
    assert name in result.stderr
    assert len(load_cassette(name).turns) == count
    assert "did not finish" not in record(url, body()).stderr


@pytest.mark.parametrize("then", ["", "sys.exit(1)"])
def test_an_interrupted_save_says_where_the_traffic_is(then, url, old, in_tmp_path, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(saving, "cassette_data", interrupted)
    monkeypatch.setattr(saving, "checked_text", interrupted)
    result = record(url, body("Paid"), then=then)
    [aside] = in_tmp_path.glob("site.unadopted-*")
    assert result.exit_code == 1
    assert f"the saving of site.yaml was interrupted\n  the traffic (1 turn) is kept in {aside.name}" in result.stderr
    assert load_cassette(aside).turns[0].content[0]["text"] == "You said: Paid"
    assert (in_tmp_path / "site.yaml").read_bytes() == old


def dying(how):
    def chunks():
        yield from events(message("Half of it"))[:3]
        if how == "error":
            yield encode([{"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}])
        if how == "reset":
            raise BrokenStream("reset")

    return {"dropped": HttpReply(0, {}), "529": as_error(529)}.get(how) or (lambda _: as_stream(chunks()))


@pytest.mark.parametrize(
    ("how", "reason"),
    [
        *((how, "the stream of request 2 died halfway") for how in ("error", "reset", "closed")),
        ("dropped", "request 2 got no answer"),
        ("529", "request 2 got status 529"),
    ],
)
def test_a_recording_that_was_cut_off_replaces_no_whole_one(how, reason, old, in_tmp_path):
    with upstream(parrot, dying(how)) as server:
        result = record(server.url, body("First"), body("Second", stream=True))
    assert result.exit_code == 1
    assert f"site.yaml is unchanged: {reason}" in result.stderr
    assert (in_tmp_path / "site.yaml").read_bytes() == old
    assert len(load_cassette(next(in_tmp_path.glob("site.unadopted-*"))).turns) == 2


def test_a_dead_stream_that_was_retried_is_adopted(old):
    with upstream(dying("error"), parrot) as server:
        assert record(server.url, body("New", stream=True), body("New")).exit_code == 0
    assert [turn.answer.was_interrupted for turn in load_cassette("site.yaml").turns] == [True, False]


def test_a_cassette_of_a_dead_stream_can_be_recorded_and_refreshed():
    with upstream(dying("error")) as server:
        assert [record(server.url, body(prompt, stream=True)).exit_code for prompt in "ab"] == [0, 0]


# Records once for each line that saving runs in the modules that write, in a child that is killed on that line.
KILLER = """
import itertools, json, os, pathlib, signal, sys
from replay.settings import Settings
from replay.protocol.http import HttpRequest
from replay.recording.attempt import RecordingAttempt

file = pathlib.Path("site.yaml")
old = file.read_bytes()
take = RecordingAttempt(file, file.name, Settings(upstream=sys.argv[1]))
take.fake.handle(HttpRequest("POST", "/v1/messages", json.loads(sys.argv[2]), sys.argv[3].encode()))
take.obstacle()
for fatal in itertools.count():
    file.write_bytes(old)
    if not os.fork():
        lines = itertools.count()

        def trace(frame, event, _):
            if frame.f_code.co_filename.endswith(("attempt.py", "saving.py", "files.py")):
                if event == "line" and next(lines) == fatal:
                    os.kill(os.getpid(), signal.SIGKILL)
                return trace

        sys.settrace(trace)
        take.settle(None)
        os._exit(0)
    was_killed = os.wait()[1] != 0
    print(file.read_bytes().hex(), flush=True)
    if not was_killed:
        break
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_kill_on_any_line_of_saving_leaves_the_old_cassette_or_the_new(url, old):
    command = [sys.executable, "-c", KILLER, url, json.dumps(HEADERS), json.dumps(body("New"))]
    states = list(map(bytes.fromhex, subprocess.check_output(command, text=True, timeout=120).split()))
    assert set(states) == {old, states[-1]}
    assert load_cassette("site.yaml").turns[0].messages[0]["content"] == "New"
    assert states.count(old) > 20
