"""Integers beyond 64 bits stay exact, wherever they go."""

import json

import orjson
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from recordings import entry, sse, vcrpy, write
from support import body, cli, echo, results_for, tool, tool_use
from upstreams import answering, message, recording, upstream

import replay
from replay.protocol.values import from_json, to_json

NUMBERS = [2**63, 2**64, 2**64 + 1, -(2**63) - 1, 10**400 + 1]
INPUT = {"numbers": NUMBERS}
SCHEMA = {"type": "object", "properties": {"numbers": {"items": {"type": "integer", "maximum": 10**401}}}}
TOOLS = [tool(input_schema=SCHEMA)]
CALL = message(tool_use(input=INPUT), stop_reason="tool_use")


@given(st.integers(-(2**70), 2**70) | st.sampled_from(NUMBERS), st.integers(0, 8))
def test_a_number_at_any_offset(number, padding):
    value = ["x" * padding, {"n": number}, True, 0.1]
    assert repr(from_json(to_json(value))) == repr(from_json(json.dumps(value))) == repr(value)


@pytest.mark.parametrize("rest", ["NaN]", "Infinity]", '"\\ud800"]', "1", "9" * 5000 + "]"], ids=lambda rest: rest[:8])
def test_a_large_number_excuses_no_bad_json(rest):
    with pytest.raises(ValueError):
        from_json(f"[{2**64}, {rest}")


def test_a_large_number_excuses_no_bad_value():
    circle = [2**64]
    circle.append(circle)
    for value in (circle, [2**64, object()]):
        with pytest.raises(orjson.JSONEncodeError):
            to_json(value)


def converse(client, stream):
    def ask(*messages):
        if not stream:
            return client.messages.create(**body(*messages, tools=TOOLS)).to_dict()
        with client.messages.stream(**body(*messages, tools=TOOLS)) as events:
            return events.get_final_message().to_dict()

    call = ask("Count")
    ask("Count", echo(call), results_for(call))
    return call["content"][0]["input"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_script_and_the_request_that_echoes_it(stream):
    with replay.MessagesAPI() as api:
        api.reply(replay.call("lookup", **INPUT)).reply("Done")
        assert converse(api.client, stream) == INPUT
    assert api.requests[1].body["messages"][1]["content"][0]["input"] == INPUT
    assert api.findings == []


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", ["new.yaml", "new.json"])
def test_recording_and_replaying(stream, name, tmp_path):
    replies = (lambda request: answering(request, CALL), lambda request: answering(request, message("Ok", id="msg_2")))
    with upstream(*replies) as server, recording(tmp_path / name, server.url) as take:
        assert converse(take.client, stream) == INPUT
    with replay.MessagesAPI(tmp_path / name) as api:
        assert converse(api.client, not stream) == INPUT
    assert api.findings == []


def test_check_convert_and_report(tmp_path, in_tmp_path):
    write(tmp_path / "source.yaml", vcrpy(entry(body(tools=TOOLS), sse(CALL))))
    for command in (
        ["convert", "source.yaml", "ours.yaml"],
        ["convert", "ours.yaml", "theirs.json", "--to", "vcrpy"],
        ["convert", "theirs.json", "again.yaml"],
        ["check", "."],
        ["report", "again.yaml", "-o", "page.html"],
    ):
        assert cli(*command).exit_code == 0, command
    [turn] = yaml.safe_load((tmp_path / "again.yaml").read_text())["turns"]
    assert turn["response"]["content"][0]["input"] == INPUT
    assert all(str(number) in (tmp_path / "page.html").read_text() for number in NUMBERS)


@pytest.mark.parametrize("command", [["check"], ["cost"], ["report", "-o", "page.html"]], ids=lambda words: words[0])
def test_a_count_too_large_for_a_float(command, tmp_path, in_tmp_path):
    response = message("Hi", usage={"input_tokens": 10**400, "output_tokens": 10**400})
    assert cli(*command, write(tmp_path / "r.yaml", vcrpy(entry(response=response)))).exit_code == 0
