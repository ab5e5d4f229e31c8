"""When a scripted server call finishes within its reply, and when it stays open."""

import json

import pytest
from support import body, post

import replay
from replay import call, server_call

SEARCH, FETCH = server_call(query="rain"), server_call("web_fetch", url="https://example.com/rain")
USE, FOUND, FETCHED = "server_tool_use", "web_search_tool_result", "web_fetch_tool_result"
TOOLS = [{"type": "web_search_20250305", "name": "web_search"}, {"type": "web_fetch_20250910", "name": "web_fetch"}]


def outline(message):
    return [block["type"] for block in message["content"]], message["stop_reason"]


@pytest.mark.parametrize("computed", [False, True])
@pytest.mark.parametrize(
    ("blocks", "given", "types", "reason"),
    [
        ([SEARCH, "Rain."], None, [USE, FOUND, "text"], "end_turn"),
        ([SEARCH, FETCH, "Rain."], None, [USE, USE, FOUND, FETCHED, "text"], "end_turn"),
        ([SEARCH, FETCH, {"type": FETCHED}, "Rain."], None, [USE, USE, FETCHED, FOUND, "text"], "end_turn"),
        ([SEARCH, "Rain.", {"type": FOUND}], None, [USE, "text", FOUND], "end_turn"),
        ([SEARCH, "Rain.", FETCH], None, [USE, FOUND, "text", USE], "pause_turn"),
        ([SEARCH, "Ra"], "max_tokens", [USE, FOUND, "text"], "max_tokens"),
        ([SEARCH], "end_turn", [USE, FOUND], "end_turn"),
        ([SEARCH, "Rain."], "pause_turn", [USE, "text"], "pause_turn"),
        ([SEARCH], None, [USE], "pause_turn"),
        (["Looking.", SEARCH], None, ["text", USE], "pause_turn"),
        ([SEARCH, "And:", call("lookup")], None, [USE, "text", "tool_use"], "tool_use"),
    ],
)
def test_a_server_call_finishes_if_the_model_writes_on(blocks, given, types, reason, computed):
    with replay.MessagesAPI(ignore="pause-turn-abandoned") as api:
        if computed:
            api.reply_with(lambda _: {"content": blocks, "stop_reason": given})
        else:
            api.reply(*blocks, stop_reason=given)
        tools = [*TOOLS, {"name": "lookup", "input_schema": {"type": "object"}}]
        assert outline(api.client.messages.create(**body(tools=tools)).to_dict()) == (types, reason)


def test_a_finished_call_is_saved_finished(tmp_path):
    with replay.MessagesAPI() as api:
        api.reply(FETCH, "Rain.").save(tmp_path / "fetch.yaml")
        scripted = post(api.url, body(tools=TOOLS)).json()
    with replay.MessagesAPI(tmp_path / "fetch.yaml") as api:
        assert post(api.url, body(tools=TOOLS)).json() == scripted
    assert scripted["content"][1]["content"]["url"] == FETCH["input"]["url"]


def test_a_cassette_finishes_a_call_that_text_follows(tmp_path):
    turns = [{"response": {"content": [FETCH, "Rain."]}}]
    (tmp_path / "open.json").write_text(json.dumps({"version": 1, "origin": "scripted", "turns": turns}))
    with replay.MessagesAPI(tmp_path / "open.json") as api:
        reply = post(api.url, body(tools=TOOLS)).json()
    assert outline(reply) == ([USE, FETCHED, "text"], "end_turn")
    assert reply["content"][1]["content"]["url"] == FETCH["input"]["url"]
