"""A replayed call gets today's secret where the recorded one was scrubbed."""

import json

import pytest
from support import assistant, body, tool, tool_result, tool_use, user
from upstreams import message

import replay

GONE = "<scrubbed>"
TOKEN, OTHER = "Zx81kQ.pL0aTTb72mmQ", "Qm44rTw9Vb27hhKe1s"
LOGIN = tool_use("a", name="login")
TOOLS = [tool("login"), tool("fetch")]


def play(tmp_path, recorded, today, arguments, *, stream=False, system=("Hello", "Hello")):
    """The input of the call that follows a login, and the fake. The loop goes on to the end."""
    fetch = tool_use("b", name="fetch", input=arguments)
    turns = [
        {"request": body("Go", tools=TOOLS, system=system[0]), "response": message(LOGIN, stop_reason="tool_use")},
        {
            "request": {"messages": [user(tool_result("a", recorded))]},
            "response": message(fetch, stop_reason="tool_use", id="msg_2"),
        },
        {"request": {"messages": [user(tool_result("b", "Rain"))]}, "response": message("Done", id="msg_3")},
    ]
    (file := tmp_path / "c.json").write_text(json.dumps({"version": 1, "origin": "recorded", "turns": turns}))
    with replay.MessagesAPI(file, match="exact") as api:

        def send(*messages):
            request = body("Go", *messages, tools=TOOLS, system=system[1])
            if not stream:
                return api.client.messages.create(**request)
            with api.client.messages.stream(**request) as events:
                return events.get_final_message()

        send()
        history = [assistant(LOGIN), user(tool_result("a", today))]
        given = send(*history).content[0].input
        send(*history, assistant(fetch | {"input": given}), user(tool_result("b", "Rain")))
    return given, api


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("result", "arguments"),
    [
        ('{"api_key": "OTHER", "session": {"accessToken": "TOKEN"}}', {"token": "TOKEN", "n": 1}),
        ("{'api_key': 'OTHER', 'token': 'TOKEN'}", {"headers": [{"Authorization": "Bearer TOKEN"}]}),
        ("Your password is OTHER, and your token is TOKEN.", {"command": "get --token TOKEN --password OTHER"}),
        ('{"link": "https://a.test/f?id=7&signature=TOKEN&v=2"}', {"url": "https://a.test/f?id=7&signature=TOKEN&v=2"}),
    ],
)
def test_a_call_gets_the_secret_that_the_model_passed_on(tmp_path, result, arguments, stream):
    def spelt(text, token, other):
        return text.replace("TOKEN", token).replace("OTHER", other)

    recorded_input, wanted = (json.loads(spelt(json.dumps(arguments), *s)) for s in [(GONE, GONE), (TOKEN, OTHER)])
    given, api = play(tmp_path, spelt(result, GONE, GONE), spelt(result, TOKEN, OTHER), recorded_input, stream=stream)
    assert (given, api.findings) == (wanted, [])


def test_a_secret_of_the_system_prompt_is_used_unless_it_was_renewed(tmp_path):
    system = f"Use the token {GONE}", f"Use the token {OTHER}"
    assert play(tmp_path, "Welcome", "Welcome", {"token": GONE}, system=system)[0] == {"token": OTHER}
    assert play(tmp_path, f"token={GONE}", f"token={TOKEN}", {"token": GONE}, system=system)[0] == {"token": TOKEN}


@pytest.mark.parametrize("result", ['{"api_key": "%s"}', '[{"password": "%s"}, {"password": "%s"}]'])
def test_no_secret_is_guessed(tmp_path, result):
    count = result.count("%s")
    given, _ = play(tmp_path, result % ((GONE,) * count), result % (TOKEN, OTHER)[:count], {"password": GONE})
    assert given == {"password": GONE}


def test_a_saved_run_holds_no_such_secret(tmp_path):
    given, api = play(tmp_path, json.dumps({"token": GONE}), json.dumps({"token": TOKEN}), {"token": GONE})
    api.save(tmp_path / "played.yaml", as_played=True)
    assert given == {"token": TOKEN} and TOKEN not in (tmp_path / "played.yaml").read_text()
