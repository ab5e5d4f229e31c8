"""Replayed replies use the ids and paths that today's requests hold in the place of recorded ones."""

import json
from contextlib import suppress

import pytest
from support import assistant, body, text, tool, tool_result, tool_use, user
from upstreams import message

import replay
from replay.protocol.changes import Change
from replay.protocol.traffic import Answer
from replay.responders.todays_values import NO_VALUES

OLD, NEW = "3f2a9c1e-7b4d-4e0a-9c55-0d1e2f3a4b5c", "a81b7c33-90de-4f12-8a6b-5c4d3e2f1a0b"
THOUGHT = {"type": "thinking", "thinking": f"I will close {OLD}.", "signature": "c2lnbmVk"}
FIELDS = {"tools": [tool("open"), tool("write")]}


@pytest.fixture
def cassette(tmp_path):
    opening = body("Open a ticket", system="You work in /home/ann/shop.", **FIELDS)
    write = tool_use("b", name="write", input={"ticket": OLD, "files": ["/home/ann/shop/notes/a.txt"], "n": 7})
    turns = [
        {"request": opening, "response": message(tool_use("a", name="open"), stop_reason="tool_use")},
        {
            "request": {"messages": [user(tool_result("a", json.dumps({"id": OLD})))]},
            "response": message(THOUGHT, write, stop_reason="tool_use", id="msg_2"),
        },
        {
            "request": {"messages": [user(tool_result("b", f"Wrote {OLD}"))]},
            "response": message(f"Ticket {OLD} is in /home/ann/shop.", id="msg_3"),
        },
    ]
    (file := tmp_path / "c.json").write_text(json.dumps({"version": 1, "origin": "recorded", "turns": turns}))
    return file


def run(api, *, stream=False, confirmed=None):
    messages, replies = [user("Open a ticket")], []
    while not replies or replies[-1].stop_reason == "tool_use":
        request = body(*messages, system="You work in /tmp/run_1/shop.", **FIELDS)
        if stream:
            with api.client.messages.stream(**request) as events:
                replies.append(events.get_final_message())
        else:
            replies.append(api.client.messages.create(**request))
        if (call := replies[-1].content[-1]).type == "tool_use":
            output = (
                json.dumps({"id": NEW}) if call.name == "open" else f"Wrote {confirmed or call.input.get('ticket')}"
            )
            echo = [block.model_dump(exclude_none=True) for block in replies[-1].content]
            messages += [assistant(*echo), user(tool_result(call.id, output))]
    return replies


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("options", [{"match": "exact"}, {"ignore": "request-drift"}, {"ignore_drift": "system"}])
def test_replies_follow_and_nothing_is_drift(cassette, stream, options):
    with replay.MessagesAPI(cassette, **options) as api:
        _, second, third = run(api, stream=stream)
    assert second.content[1].input == {"ticket": NEW, "files": ["/tmp/run_1/shop/notes/a.txt"], "n": 7}
    assert third.content[0].text == f"Ticket {NEW} is in /tmp/run_1/shop."
    assert second.content[0].thinking == THOUGHT["thinking"]
    assert api.findings == []


@pytest.mark.parametrize("fault", [replay.overloaded(), replay.invalid_input()])
def test_replies_follow_after_a_fault(cassette, fault):
    with replay.MessagesAPI(cassette, match="loose") as api:
        assert run(api.fault(fault, turn=2))[-1].content[0].text == f"Ticket {NEW} is in /tmp/run_1/shop."


def test_a_third_value_in_the_same_place_is_drift(cassette):
    with suppress(replay.FindingsError), replay.MessagesAPI(cassette) as api:
        assert NEW in run(api, confirmed=NEW.replace("a81", "777"))[-1].content[0].text
    assert [(finding.rule, finding.request) for finding in api.findings] == [("request-drift", 3)]


def followed(recorded, sent, reply, path="messages.0.content"):
    values = NO_VALUES.learning_from([Change(path, recorded, sent)])
    return values.in_answer(Answer({"content": [text(reply)]})).content[0]["text"]


@pytest.mark.parametrize(
    ("recorded", "sent", "reply", "expected"),
    [
        ("Made ORD-1042.", "Made ORD-7731.", "ORD-1042, not ORD-10425", "ORD-7731, not ORD-10425"),
        ("commit 9fceb02", "commit 1234567", "Revert 9fceb02", "Revert 1234567"),
        ("cus_Q8xT2mLp", "cus_ZkWbnRtc", "(cus_Q8xT2mLp)", "(cus_ZkWbnRtc)"),
        ('{"job_id": "j7"}', '{"job_id": "j9"}', "j7", "j9"),
        (f"report-{OLD}.pdf", f"report-{NEW}.pdf", f"https://x.example/{OLD}", f"https://x.example/{NEW}"),
        (
            f'{{"a": "{OLD}", "b": "ab12cd34"}}',
            f'{{"b": "99ee77ff", "a": "{NEW}"}}',
            f"ab12cd34 {OLD}",
            f"99ee77ff {NEW}",
        ),
        (f"Your ticket is {OLD}", f"Opened: {NEW}", OLD, NEW),
        ("See /tmp/a/x.txt", "See /tmp/b/x.txt", "/tmp/a/y.txt /tmp/ab /v/tmp/a", "/tmp/b/y.txt /tmp/ab /v/tmp/a"),
        ("cwd: /app", "cwd: /app/run/1", "cd /app && ls /app/src", "cd /app/run/1 && ls /app/run/1/src"),
        ('"/Users/Ann Lee/x"', '"/tmp/t/x"', "/Users/Ann Lee/x/y", "/tmp/t/x/y"),
        (r'{"dir": "C:\\old\\x"}', r'{"dir": "D:\\new\\x"}', r"C:\old\x\a.txt", r"D:\new\x\a.txt"),
        (r'"Files:\n/tmp/a/x"', r'"Files:\n/tmp/b/x"', "file:///tmp/a/x", "file:///tmp/b/x"),
    ],
)
def test_what_is_followed(recorded, sent, reply, expected):
    assert followed(recorded, sent, reply) == expected


@pytest.mark.parametrize(
    ("recorded", "sent"),
    [
        ("Weather in Lisbon", "Weather in Madrid"),
        ('{"id": 10421042, "total": 99.5}', '{"id": 77317731, "total": 12.5}'),
        ("at 2026-01-01T10:00:00Z", "at 2026-02-03T11:30:00Z"),
        ("since mid-2024 in utf-8 with sha256", "since mid-2025 in utf-16 with sha512"),
        ("1920x1080 at 1024px", "1280x720 at 2048px"),
        ("I am claude-haiku-4-5-20251001", "I am claude-opus-4-5-20251101"),
        ("Type /help", "Type /quit"),
        ("src/a/x.py and/or </old>", "src/b/x.py either/or </new>"),
        ("https://a.example/docs/one", "https://a.example/docs/two"),
        ("cus_123456", "ord_654321"),
        (f"first {OLD} second {NEW}", f"first {NEW} second {OLD}"),
    ],
)
def test_what_is_never_followed(recorded, sent):
    assert followed(recorded, sent, recorded) == recorded


def test_the_apis_own_names_are_no_ids():
    assert followed("bash_20241022", "bash_20250124", "bash_20241022", "tools.0.type") == "bash_20241022"
