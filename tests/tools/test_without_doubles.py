"""A result that was never awaited fails a test that uses no doubles."""

import json
from pathlib import Path

import pytest
from support import assistant, body, cli, tool, tool_result, tool_use, user

import replay
from replay import call

COROUTINE = "<coroutine object lookup at 0x7f3a2c1d>"


def loop(api, output, **more):
    request = body(user("Look it up"), tools=[tool()])
    response = api.client.messages.create(**request)
    result = tool_result(response.content[0].id, output() if callable(output) else output) | more
    request["messages"] += [{"role": "assistant", "content": response.content}, user(result)]
    api.client.messages.create(**request)


def scripted(output, first=None, **more):
    with replay.MessagesAPI() as api:
        api.reply(first or call("lookup")).reply("Done")
        loop(api, output, **more)
    return [f"{each.level}[{each.rule}]" for each in api.findings]


@pytest.mark.parametrize(
    "output", [COROUTINE, json.dumps({"result": COROUTINE}), "[object Promise]", "[object Object]", "<Future pending>"]
)
def test_a_stand_in_fails_a_script(output):
    with pytest.raises(replay.FindingsError, match=r"tool-output-lost\]: the result of `lookup` holds"):
        scripted(output)


def test_text_that_a_tool_may_print_passes():
    assert scripted("<map object at 0x7f3a2c1d>") == []
    assert scripted(f"The log says {COROUTINE}. " * 9) == []
    assert scripted(f"TypeError: {COROUTINE} is not JSON", is_error=True) == []


def test_a_stand_in_that_the_script_expects_is_advice():
    assert scripted(COROUTINE, call("lookup").returns(COROUTINE)) == ["advice[tool-output-lost]"]


def test_a_wrapped_tool_may_print_a_stand_in():
    with replay.MessagesAPI() as api:
        api.reply(call("lookup")).reply("Done")
        loop(api, api.tools.wrap({"lookup": lambda: COROUTINE})["lookup"])
    assert api.findings == []


@pytest.mark.usefixtures("in_tmp_path")
def test_an_incident_is_red_until_the_tool_is_awaited():
    round_ = [assistant(tool_use("toolu_a")), user(tool_result("toolu_a", COROUTINE))]
    logged = body(user("Look it up"), *round_, assistant("I got nothing."), user("Why?"), tools=[tool()])
    Path("logged.json").write_text(json.dumps(logged))
    assert cli("convert", "logged.json", "incident.yaml").exit_code == 0

    def play(output):
        with replay.MessagesAPI("incident.yaml", ignore="turns-unplayed") as api:
            loop(api, output)

    with pytest.raises(replay.FindingsError, match="tool-output-lost"):
        play(COROUTINE)
    play("Found")
