"""What is on disk while a recording runs, and so after a kill."""

import json
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support import HEADERS, body, echo, post, results_for, text, tool, tool_use, user
from upstreams import answering, as_error, as_json, as_stream, events, message, parrot, recording, upstream

from replay.cassette.documents import Document
from replay.cassette.files import load_cassette
from replay.cassette.format import cassette_data
from replay.cassette.yaml_writer import to_yaml_line
from replay.protocol.events import encode
from replay.protocol.http import HttpReply
from replay.recording import journal as journal_module
from replay.recording.journal import WrittenTexts

LATE = "q7Lx92mPz41Kd8"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "site.yaml"


def journal_of(file):
    [journal] = file.parent.glob("site.unadopted-*")
    return journal


def on_disk(file):
    return b"".join(other.read_bytes() for other in file.parent.iterdir())


def turns_of(file):
    return [{k: v for k, v in turn.items() if k != "at"} for turn in cassette_data(load_cassette(file))["turns"]]


def calling(request):
    """Calls a tool for ever."""
    number = len(json.loads(request.body)["messages"]) // 2
    call = tool_use(f"toolu_{number}", input={"n": 2**70 + number, "note": "naïve 🏗"})
    return answering(request, message(f"Answer {number}.", call, id=f"msg_{number}", stop_reason="tool_use"))


def loop(url, results):
    """Yields after each answer."""
    messages = ["Go"]
    for result in results:
        answer = post(url, body(*messages, tools=[tool()])).json()
        messages += [echo(answer), results_for(answer, result)]
        yield


def test_each_answer_is_on_disk_before_the_client_has_it(file):
    with upstream(calling) as server, recording(file, server.url) as take:
        for count, _ in enumerate(loop(take.url, "abc"), 1):
            assert len(load_cassette(journal_of(file)).turns) == count
        with take.client.messages.stream(**body("Another")) as stream:
            next(event for event in stream if event.type == "message_stop")
            journalled = turns_of(journal_of(file))
        take.fake.finish(cut_short=True)
    assert journalled == turns_of(file)
    assert [other.name for other in file.parent.iterdir()] == ["site.yaml"]


def test_a_secret_in_each_result_only_ever_appends(file):
    secrets = [f"a{n}b{n}c{n}Zq81Lx72" for n in range(6)]
    with upstream(calling) as server, recording(file, server.url) as take:
        states = [
            (journal_of(file).stat().st_ino, journal_of(file).read_bytes())
            for _ in loop(take.url, (json.dumps({"api_key": secret}) for secret in secrets))
        ]
    inode, last = states[-1]
    assert all(state[0] == inode and last.startswith(state[1]) for state in states)
    assert len({len(line) for line in last.splitlines()[-5:]}) == 1
    assert last.count(b"<scrubbed>") == 5


def test_errors_wait_for_the_first_response(file):
    with upstream(as_error(529), parrot) as server, recording(file, server.url) as take:
        post(take.url, body())
        assert not list(file.parent.iterdir())
        post(take.url, body())
        assert [turn.answer.status for turn in load_cassette(journal_of(file)).turns] == [529, 200]


def in_unknown_deltas(request):
    deltas = [
        {"type": "content_block_delta", "index": 0, "delta": {"type": "novel_delta", "piece": piece}}
        for piece in (LATE[:7], LATE[7:])
    ]
    chunks = events(message("Fine"))
    return as_stream([*chunks[:2], encode(deltas), *chunks[2:]])


FIRST_SEEN = {
    "prompt": (body(f"Try {LATE} today"), as_json(message("Fine"))),
    "system": (body(system=f"x{LATE}"), as_json(message("Fine"))),
    "answer": (body(), as_json(message(f"Try {LATE}"))),
    "key": (body(tools=[tool()]), as_json(message(tool_use(input={LATE: 1})))),
    "two blocks": (body(user(text(LATE[:7]), text(LATE[7:]))), as_json(message("Fine"))),
    "two deltas": (body(stream=True), in_unknown_deltas),
}
GIVEN_AWAY = {
    "header": lambda url: post(url, body("Next"), x_api_key=LATE),
    "another endpoint": lambda url: post(url, {}, "/v1/elsewhere", x_api_key=LATE),
    "name": lambda url: post(url, body(f'{{"password": "{LATE}"}}')),
}


@pytest.mark.parametrize(
    ("where", "how"), [*((where, "name") for where in FIRST_SEEN), ("prompt", "header"), ("prompt", "another endpoint")]
)
def test_a_secret_that_is_learnt_late_leaves_the_disk_before_the_request_goes_on(where, how, file):
    request, reply = FIRST_SEEN[where]
    states = []

    def looking(_):
        states.append(on_disk(file))
        return as_json(message("Fine", id="msg_2"))

    with upstream(reply, looking) as server, recording(file, server.url) as take:
        post(take.url, request)
        assert LATE[7:].encode() in on_disk(file)
        GIVEN_AWAY[how](take.url)
        states.append(on_disk(file))
        assert load_cassette(journal_of(file)).turns[0].answer.message
    for state in [*states, on_disk(file)]:
        assert b"<scrubbed>" in state and LATE[7:].encode() not in state


def test_a_secret_that_a_later_answer_gives_away(file):
    replies = as_json(message("Fine")), as_json(message("Fine", id="msg_2"), set_cookie=f"id={LATE}")
    with upstream(*replies) as server, recording(file, server.url) as take:
        post(take.url, body(LATE)), post(take.url, body("Next"))
        assert [turn.messages[0]["content"] for turn in load_cassette(journal_of(file)).turns] == ["<scrubbed>", "Next"]


def test_other_endpoints_are_journalled_and_scrubbed_late_even_in_a_binary_body(file):
    models, download = as_json({"data": []}), HttpReply(200, {}, b"\0\xff" + LATE.encode())
    with upstream(models, download, parrot) as server, recording(file, server.url) as take:
        take.client.get("/v1/models", cast_to=object)
        take.client.beta.files.download("file_1").read()
        assert [other.resource for other in load_cassette(journal_of(file)).others] == [
            "/v1/models",
            "/v1/files/file_1/content",
        ]
        GIVEN_AWAY["header"](take.url)
        assert load_cassette(journal_of(file)).others[1].response["binary"] == "\0\xff<scrubbed>"
        journalled = turns_of(journal_of(file))
    assert journalled == turns_of(file)


def test_another_endpoints_long_value_is_scrubbed_late_whatever_its_name(file):
    with upstream(as_json({"signature": "word " * 100 + LATE}), parrot) as server, recording(file, server.url) as take:
        take.client.get("/v1/skills", cast_to=object)
        assert LATE in journal_of(file).read_text()
        GIVEN_AWAY["header"](take.url)
        assert LATE not in journal_of(file).read_text()


def test_a_write_that_is_cut_anywhere_leaves_a_cassette(file):
    with upstream(parrot) as server, recording(file, server.url) as take:
        post(take.url, body("One"))
        before = journal_of(file).read_bytes()
        post(take.url, body("Two\n\u2028\x85é"))
        uncommitted = b"#" + journal_of(file).read_bytes()[len(before) + 1 :]
    for length in range(len(uncommitted) + 1):
        assert len(Document(file, before + uncommitted[:length]).parse()["turns"]) == 1


def test_a_journal_that_was_deleted_or_could_not_be_written_comes_back(file, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    with upstream(parrot) as server, recording(file, server.url) as take:
        post(take.url, body("1"))
        journal_of(file).unlink()
        post(take.url, body("2"))
        assert len(load_cassette(journal_of(file)).turns) == 2
        with monkeypatch.context() as patch:
            patch.setattr(journal_module.os, "fsync", full_disk)
            assert post(take.url, body("3")).status_code == 200
        post(take.url, body("4"))
        assert [turn.messages[0]["content"] for turn in load_cassette(journal_of(file)).turns] == list("1234")


TEXTS = st.text() | st.sampled_from(["<<", "08", "\x7f\x85\ufeff", "k" * 1030, "\\ud83d", "# - "])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**80), 2**80) | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=80)
@given(VALUES)
def test_a_line_reads_back_as_its_value(value):
    line = f"- {to_yaml_line(value)}"
    assert line.isascii() and line.isprintable()
    assert Document(Path("a.yaml"), line.encode()).parse() == yaml.safe_load(line) == [value]


def test_written_texts_find_every_secret_at_every_offset():
    chance, texts = random.Random(1), WrittenTexts()
    written = ["".join(chance.choices("abcdef", k=30)) for _ in range(20)]
    for index, words in enumerate(written):
        texts.put(index, words)
    for secret in [words[start : start + 8] for words in written for start in range(23)] + ["abcdefgh"]:
        assert texts.holding([secret]) == [index for index, words in enumerate(written) if secret in words]


REQUESTS = 8
# A tool loop that prints each answer's number once it has all of it. Every other answer is streamed.
AGENT = f"""
import http.client, json, os
messages = [{{"role": "user", "content": "Go"}}]
for number in range({REQUESTS}):
    request = {body(tools=[tool()])!r} | {{"messages": messages, "stream": number % 2 == 1}}
    connection = http.client.HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))
    connection.request("POST", "/v1/messages", json.dumps(request), {HEADERS!r})
    answer = connection.getresponse().read()
    assert b"Answer" in answer and (b"message_stop" in answer or not request["stream"])
    print(number, flush=True)
    call = {{"type": "tool_use", "id": f"toolu_{{number}}", "name": "lookup", "input": {{}}}}
    rows = json.dumps({{"api_key": f"planted{{number}}x1y2z3", "rows": list(range(3000))}})
    messages += [
        {{"role": "assistant", "content": [{{"type": "text", "text": f"Answer {{number}}."}}, call]}},
        {{"role": "user", "content": [{{"type": "tool_result", "tool_use_id": call["id"], "content": rows}}]}},
    ]
"""
OLD = b"version: 1\norigin: scripted\nturns: [{response: Old}]\n"


def killed_recording(folder, requests_before, signals):
    """Gives the numbers of the answers that the client got. `signals` are pairs of a pause and a signal."""
    reached = threading.Event()

    def answer(request):
        number = len(json.loads(request.body)["messages"]) // 2
        if number + 1 == requests_before:
            reached.set()
        is_last = number + 1 == REQUESTS
        content = [f"Answer {number}.", *([] if is_last else [tool_use(f"toolu_{number}")])]
        return answering(
            request, message(*content, id=f"msg_{number}", stop_reason="end_turn" if is_last else "tool_use")
        )

    with upstream(answer) as server:
        command = [sys.executable, "-m", "replay", "record", "site.yaml", "--upstream", server.url]
        with subprocess.Popen(
            [*command, "--", sys.executable, "-S", "-c", AGENT],
            cwd=folder,
            stdout=subprocess.PIPE,
            # A background job starts with these ignored.
            preexec_fn=lambda: [signal.signal(name, signal.SIG_DFL) for name in (signal.SIGINT, signal.SIGHUP)],
        ) as process:
            assert reached.wait(120)
            for pause, name in signals:
                time.sleep(pause)
                process.send_signal(name)
            return list(map(int, process.communicate(timeout=120)[0].split()))


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 200))])
def test_a_kill_at_a_random_moment_loses_no_answer_and_no_old_cassette(seed, file):
    chance = random.Random(seed)
    # A third of the signals come after the last request, while the cassette is being saved.
    requests_before = min(REQUESTS, chance.randint(1, REQUESTS + 3))
    longest_pause = 0.4 if requests_before == REQUESTS else 0.02
    first = chance.choices([signal.SIGINT, signal.SIGTERM, signal.SIGHUP], k=chance.randint(0, 2))
    names = first if first and chance.random() < 0.5 else [*first[:1], signal.SIGKILL]
    file.write_bytes(OLD)
    answered = killed_recording(file.parent, requests_before, [(chance.uniform(0, longest_pause), n) for n in names])

    kept = {other: load_cassette(other).turns for other in file.parent.glob("*.yaml")}
    assert file.read_bytes() == OLD or len(kept[file]) == REQUESTS
    assert len(answered) >= requests_before - 1
    wanted = [f"Answer {number}." for number in answered]
    assert any([turn.content[0]["text"] for turn in turns[: len(wanted)]] == wanted for turns in kept.values())
    assert b"planted" not in on_disk(file)
