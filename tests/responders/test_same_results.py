"""A tool's result that differs only because it was made now is no drift."""

import json
import time
from datetime import datetime, timedelta, timezone

import pytest
from support import assistant, body, tool, tool_result, tool_use, user
from upstreams import message

import replay

THEN = "2026-01-05T09:30:00.123456"
CALL = tool_use("a", name="open")


def changes_for(tmp_path, recorded, output_of):
    """What is reported when the loop sends `output_of(api)` where the cassette has `recorded`."""
    opening = body("Open a ticket", tools=[tool("open")])
    turns = [
        {"request": opening, "response": message(CALL, stop_reason="tool_use")},
        {"request": {"messages": [user(tool_result("a", recorded))]}, "response": message("Done", id="msg_2")},
    ]
    (file := tmp_path / "c.json").write_text(json.dumps({"version": 1, "origin": "recorded", "turns": turns}))
    with replay.MessagesAPI(file, match="loose") as api:
        api.client.messages.create(**opening)
        history = [*opening["messages"], assistant(CALL), user(tool_result("a", output_of(api)))]
        api.client.messages.create(**opening | {"messages": history})
    return [finding.rule for finding in api.findings]


@pytest.fixture
def far_from_utc(monkeypatch):
    monkeypatch.setenv("TZ", "XXX-9")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("recorded", "now"),
    [
        (THEN, lambda: datetime.now().isoformat()),
        (THEN, lambda: datetime.now(timezone.utc).replace(tzinfo=None).isoformat()),
        ("2026-01-05 09:30", lambda: f"{datetime.now():%Y-%m-%d %H:%M}"),
        ("2026-01-05T09:30:00Z", lambda: f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%SZ}"),
        ("2026-01-05T09:30:00+01:00", lambda: datetime.now().astimezone().isoformat()),
    ],
)
def test_a_reading_of_the_clock_is_no_drift(tmp_path, far_from_utc, recorded, now):
    old = {"id": "TCK-10a42", "due": THEN, "at": recorded, "api_key": "<scrubbed>"}
    new = old | {"id": "TCK-77b31", "at": now(), "api_key": "made-up"}
    assert changes_for(tmp_path, json.dumps(old), lambda _: json.dumps(new)) == []


@pytest.mark.parametrize(
    "fields",
    [
        lambda now: {"at": (now + timedelta(hours=1)).isoformat()},
        lambda now: {"at": now.astimezone().isoformat()},
        lambda now: {"at": now.isoformat(), "state": "closed"},
        lambda now: {"at": now.isoformat(), "seen": now.isoformat()},
        lambda _: {"at": "2026-13-45T09:30:00"},
    ],
    ids=["another time", "a zone", "another value too", "one more", "no time"],
)
def test_any_other_difference_is_drift(tmp_path, fields):
    old = {"at": THEN, "state": "open"}
    new = old | fields(datetime.now())
    assert changes_for(tmp_path, json.dumps(old), lambda _: json.dumps(new)) == ["request-drift"]


def test_a_real_tool_whose_result_is_serialised_twice_is_drift(tmp_path):
    assert changes_for(tmp_path, '{"n": 1}', lambda _: json.dumps('{"n": 1}')) == ["request-drift"]


@pytest.mark.parametrize("recorded", ['{"n": 1}', '"ok"', [{"type": "text", "text": '{"n": 1}'}]])
def test_a_loop_may_serialise_what_a_double_returns(tmp_path, recorded):
    assert changes_for(tmp_path, recorded, lambda api: json.dumps(api.tools.handlers["open"]())) == []


def test_a_loop_that_drops_a_key_of_what_a_double_returns_has_drifted(tmp_path):
    def first_key(api):
        return json.dumps({"n": json.loads(api.tools.handlers["open"]())["n"]})

    assert changes_for(tmp_path, '{"n": 1, "total": 2}', first_key) == ["request-drift"]
