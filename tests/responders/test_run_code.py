import json
import os
import re
import shutil
import socket

import pytest
from recordings import cassette, write
from support import RECORDINGS, ROOT, body, cli, echo, needs_recordings, post, results_for, tool

import replay
from replay import call
from replay.cassette.files import load_cassette
from replay.responders.code import sandbox, script_run

CODE = "code_execution_20260120"
TOOLS = [{"type": CODE, "name": "code_execution"}, tool("rows", allowed_callers=[CODE]), tool("direct")]
PAGES = """
page, total = 1, 0
while page:
    reply = json.loads(await rows({"page": page}))
    page, total = reply["next"], total + reply["count"]
print(total)
"""


@pytest.fixture
def monty():
    pytest.importorskip("pydantic_monty")


def converse(api, handle=lambda input: "fine", *, messages=None, stream=False, tools=TOOLS, **fields):
    """A correct loop through the SDK. It gives every response."""
    messages, responses = [] if messages is None else messages, []
    messages.append({"role": "user", "content": "Count the rows"})
    while True:
        request = body(*messages, tools=tools, **fields)
        if stream:
            with api.client.messages.stream(**request) as events:
                response = events.get_final_message()
        else:
            response = api.client.messages.create(**request)
        responses.append(response := response.to_dict())
        messages.append(echo(response))
        if response["stop_reason"] not in ("tool_use", "pause_turn"):
            return responses
        if response.get("container"):
            fields["container"] = response["container"]["id"]
        if results := [{"tool_use_id": c["id"], "content": handle(c["input"])} for c in calls_of(response)]:
            messages.append({"role": "user", "content": [{"type": "tool_result", **result} for result in results]})


def calls_of(response):
    return [block for block in response["content"] if block["type"] == "tool_use"]


def types_of(response):
    return [block["type"] for block in response["content"]]


def outputs(*responses):
    return [b["content"] for r in responses for b in r["content"] if b["type"] == "code_execution_tool_result"]


def pages(last, key="count"):
    return lambda input: json.dumps({key: 10, "next": input["page"] + 1 if input["page"] < last else None})


def said(api):
    return [(finding.rule, finding.level.value) for finding in api.findings if finding.rule.startswith("ptc-")]


@pytest.mark.parametrize("stream", [False, True])
def test_a_loop_gives_rounds_and_the_reply_follows_the_output(stream):
    with replay.MessagesAPI() as api:
        first, second, last = converse(api.run_code(PAGES).reply("There are 20."), pages(2), stream=stream)
    script, made = first["content"]
    assert script["input"] == {"code": PAGES} and made["caller"] == {"type": CODE, "tool_id": script["id"]}
    assert types_of(second) == ["tool_use"] and second["content"][0]["input"] == {"page": 2}
    assert second["container"]["id"] == first["container"]["id"] and second["container"]["expires_at"]
    assert (second["usage"]["input_tokens"], second["usage"]["output_tokens"]) == (0, 0)
    assert types_of(last) == ["code_execution_tool_result", "text"] and last["stop_reason"] == "end_turn"
    assert outputs(last)[0]["stdout"] == "20\n" and not said(api)
    assert len({response["id"] for response in (first, second, last)}) == 3


async def test_a_gather_is_one_response_for_an_async_client(messages_api):
    messages_api.run_code("print(await asyncio.gather(rows({'day': 1}), rows({'day': 2})))").reply("Both")
    first = (await messages_api.async_client.messages.create(**body("Hi", tools=TOOLS))).to_dict()
    results = results_for(first)
    results["content"][1]["content"] = [{"type": "text", "text": "tw"}, {"type": "text", "text": "o"}]
    results["content"].reverse()
    request = body("Hi", echo(first), results, tools=TOOLS, container=first["container"]["id"])
    last = (await messages_api.async_client.messages.create(**request)).to_dict()
    assert [made["input"] for made in calls_of(first)] == [{"day": 1}, {"day": 2}]
    assert outputs(last)[0]["stdout"] == "['fine', 'two']\n"


def test_scripts_that_call_nothing_share_a_response_with_the_reply(messages_api):
    messages_api.run_code("x = 6").run_code("print(x * 7); await direct({})").reply(call("direct")).reply("Done")
    first, _ = converse(messages_api)
    assert types_of(first) == ["server_tool_use", "code_execution_tool_result"] * 2 + ["tool_use"]
    failed = outputs(first)[1]
    assert (failed["stdout"], failed["return_code"]) == ("42\n", 1)
    assert failed["stderr"].startswith("Traceback") and "NameError: name 'direct'" in failed["stderr"]
    assert said(messages_api) == [("ptc-script-failed", "advice")]


def test_a_computed_reply_can_follow_a_script(messages_api):
    messages_api.run_code("print(await rows({}))").reply_with(lambda request: request.tool_results[0].text)
    *_, last = converse(messages_api)
    assert types_of(last) == ["code_execution_tool_result", "text"]
    assert (outputs(last)[0]["stdout"], last["content"][1]["text"]) == ("fine\n", "fine")


@pytest.mark.parametrize("sends_id", [True, False])
def test_variables_last_as_long_as_the_container(messages_api, sends_id):
    messages_api.run_code("x = 6").reply("Stored").run_code("print(x)").reply("Read")
    [first] = converse(messages_api, messages=(messages := []))
    [second] = converse(messages_api, messages=messages, **{"container": first["container"]["id"]} if sends_id else {})
    assert (second["container"]["id"] == first["container"]["id"]) is sends_id
    assert outputs(second)[0]["stdout"] == "6\n" if sends_id else "NameError" in outputs(second)[0]["stderr"]


@pytest.mark.parametrize("seconds", [200, 271])
def test_a_late_result_is_a_timeout(messages_api, seconds):
    def slow_tool(_):
        messages_api.clock.advance(seconds)
        return "a"

    messages_api.run_code("print(await rows({}))").reply("Done")
    *_, last = converse(messages_api.ignore("ptc-result-late"), slow_tool)
    timeout = "TimeoutError: Calling tool ['rows'] timed out (no response after 270s)."
    [output] = outputs(last)
    assert (output["stdout"], output["stderr"]) == (("", timeout) if seconds > 270 else ("a\n", ""))
    assert output["return_code"] == 0 and not said(messages_api)


def test_a_request_that_is_sent_again_gets_the_same_answer(messages_api):
    messages_api.run_code("n = 1").reply("One")

    def twice(request):
        first, second = (post(messages_api.url, request).json() for _ in range(2))
        assert first["content"] == second["content"]
        return second

    one = twice(body("Hi", tools=TOOLS))
    messages_api.run_code("await rows({}); n += 1; await rows({}); print(n)").reply("Two")
    fields = {"tools": TOOLS, "container": one["container"]["id"]}
    messages = ["Hi", echo(one), "More"]
    while calls_of(response := twice(body(*messages, **fields))):
        messages += [echo(response), results_for(response)]
    assert outputs(response)[0]["stdout"] == "2\n"


def test_a_refused_request_leaves_the_script_waiting(messages_api):
    messages_api.expect("container-missing").run_code("print(await rows({}))").reply("Done")
    first = post(messages_api.url, body("Hi", tools=TOOLS)).json()
    request = body("Hi", echo(first), results_for(first), tools=TOOLS)
    assert post(messages_api.url, request).status_code == 400
    last = post(messages_api.url, request | {"container": first["container"]["id"]}).json()
    assert outputs(last)[0]["stdout"] == "fine\n"


@pytest.mark.parametrize("source", ["print('fine')", "print(await rows({}))"])
@pytest.mark.parametrize("fault", [replay.overloaded(), replay.unknown_tool()], ids=lambda fault: fault.type)
def test_a_fault_between_a_script_and_its_reply_loses_no_output(messages_api, source, fault):
    responses = converse(messages_api.run_code(source).fault(fault).reply("Done"))
    assert [output["stdout"] for output in outputs(*responses)] == ["fine\n"]
    assert responses[-1]["content"][-1]["text"] == "Done"
    assert len(messages_api.requests) == 2 + ("rows" in source)


def test_a_scripts_rounds_do_not_count_against_the_default_cap(messages_api, monkeypatch):
    monkeypatch.setattr("replay.responders.cassette.SPARE_REQUESTS", 1)
    assert outputs(*converse(messages_api.run_code(PAGES).reply("Done"), pages(6)))[0]["stdout"] == "60\n"


def test_no_process_outlives_the_run():
    with replay.MessagesAPI(max_requests=1, expect="request-cap") as api:
        api.run_code("import os; await rows({'pid': os.getpid()})").reply("Done")
        first, _ = (post(api.url, body("Hi", tools=TOOLS)).json() for _ in range(2))
        os.kill(pid := calls_of(first)[0]["input"]["pid"], 0)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_a_script_needs_a_reply_after_it(messages_api):
    with pytest.raises(replay.ReplayError, match="no reply follows turn 1"), replay.MessagesAPI() as api:
        post(api.run_code("print(1)").url, body(tools=TOOLS))
    with pytest.raises(replay.ReplayError, match="takes Python source"):
        messages_api.run_code(print)


def test_a_script_that_never_stops_calling_is_stopped(messages_api, monkeypatch):
    monkeypatch.setattr(script_run, "MAX_ROUNDS", 3)
    responses = converse(messages_api.expect("ptc-script-failed").run_code(PAGES).reply("Sorry"), pages(99))
    assert len(responses) == 4 and "still calls tools after 3 rounds" in outputs(*responses)[0]["stderr"]


def test_the_longest_idle_container_is_reclaimed(messages_api, monkeypatch):
    monkeypatch.setattr(script_run, "MAX_IDLE", 1)
    ids = [converse(messages_api.run_code(f"x = {n}").reply("ok"))[0]["container"]["id"] for n in range(3)]
    kept, lost = (converse(messages_api.run_code("print(x)").reply("ok"), container=id)[0] for id in (ids[2], ids[0]))
    assert outputs(kept)[0]["stdout"] == "2\n" and "NameError" in outputs(lost)[0]["stderr"]


def test_saved_code_is_data_and_runs_only_when_asked(tmp_path, monty):
    file, marker = tmp_path / "saved.yaml", tmp_path / "marker"
    replay.MessagesAPI().run_code(f"print(await rows({{}}))\nopen({str(marker)!r}, 'w')").reply("Done").save(file)
    assert cli("check", file).exit_code == 0
    with pytest.raises(replay.ReplayError, match="run-code = true"), replay.MessagesAPI(file) as api:
        post(api.url, body(tools=TOOLS))
    with replay.MessagesAPI(file, run_code=True, expect="ptc-script-failed") as api:
        assert outputs(*converse(api))[0]["stdout"] == "fine\n"
    assert not marker.exists()


def test_a_missing_sandbox_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(sandbox, "find_spec", lambda name: None)
    with pytest.raises(replay.ReplayError, match=re.escape("pip install 'messages-replay[sandbox]'")):
        replay.MessagesAPI(run_code=True)


@pytest.mark.parametrize("kind", ["file", "socket", "endless"])
def test_sandboxed_code_is_stopped_with_a_finding(tmp_path, monkeypatch, monty, kind):
    private = write(tmp_path / "private.txt", "private")
    monkeypatch.setattr(sandbox, "MAX_SECONDS", 0.2 if kind == "endless" else 5)
    with socket.create_server(("127.0.0.1", 0)) as server:
        source, why = {
            "file": (f"print(open({str(private)!r}).read())", "opens the file `.*private.txt`"),
            "socket": (f"import socket; socket.create_connection({server.getsockname()})", "imports .* the network"),
            "endless": ("while True: pass", "runs for more than 0.2 seconds"),
        }[kind]
        file = write(tmp_path / "code.yaml", cassette({"code": source}, {"response": "Done"}))
        finding = rf"ptc-script-failed\]: the script of turn 1 {why}, and was stopped"
        with pytest.raises(replay.FindingsError, match=finding), replay.MessagesAPI(file, run_code=True) as api:
            [output] = outputs(*converse(api))
    assert (output["stdout"], output["return_code"]) == ("", 1)


@pytest.fixture
def tape(tmp_path, monty):
    """A cassette of a script's run over two pages. `source` then takes the script's place in it."""

    def make(source=PAGES, origin="scripted"):
        script = replay.server_call("code_execution", code=source)
        output = {"type": "code_execution_result", "stdout": "from the tape", "stderr": "", "return_code": 0}
        with replay.MessagesAPI() as api:
            api.reply(script, call("rows", page=1, from_code=True)).reply(call("rows", page=2, from_code=True))
            api.reply({"type": "code_execution_tool_result", "content": output | {"content": []}}, "Done")
            converse(api, pages(2))
        turns = [{"request": request.body, "response": request.response} for request in api.requests]
        for turn in turns[1:]:
            turn["keep"] = 0
        file = write(tmp_path / "tape.json", json.dumps({"version": 1, "origin": origin, "turns": turns}))
        return replay.MessagesAPI(file, run_code=True, ignore="request-drift")

    return make


@pytest.mark.parametrize("last", [1, 2, 4])
def test_a_cassettes_script_follows_the_clients_results(tape, last):
    with tape() as api:
        responses = converse(api, pages(last))
    assert [made["input"]["page"] for r in responses for made in calls_of(r)] == list(range(1, last + 1))
    assert [output["stdout"] for output in outputs(*responses)] == [f"{last * 10}\n"]
    assert responses[-1]["content"][-1]["text"] == "Done" and not said(api)


def test_a_changed_output_crashes_the_models_script(tape):
    finding = r"ptc-script-failed\]: the script of turn 1 failed: KeyError: 'count'"
    with pytest.raises(replay.FindingsError, match=finding), tape(origin="recorded") as api:
        responses = converse(api, pages(2, key="rows"))
    assert outputs(*responses)[0]["return_code"] == 1 and said(api) == [("ptc-script-failed", "harmful")]


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("import pandas" + PAGES, "the sandbox has no module `pandas`"),
        (PAGES + "import pandas", "the sandbox has no module `pandas`"),
        ("open('rows.csv', 'w')" + PAGES, "it opens the file `/rows.csv`, and was stopped"),
        (PAGES + "1 / 0", "it fails on the very results that were recorded"),
    ],
)
def test_a_recorded_script_that_cannot_run_falls_back_to_the_tape(tape, source, why):
    with tape(source, "recorded") as api:
        responses = converse(api, pages(2))
    assert len(responses) == 3 and outputs(*responses)[0]["stdout"] == "from the tape"
    assert said(api) == [("ptc-script-not-run", "advice")] and why in api.findings[0].message


def test_the_tape_takes_over_after_rounds_of_the_scripts_own(tape):
    with tape(PAGES + "import pandas") as api:
        responses = converse(api, pages(3))
    assert len(responses) == 4 and [output["stdout"] for output in outputs(*responses)] == ["from the tape"]


@pytest.mark.parametrize("name", ["programmatic-with-pause", "utilisation-programmatic"])
def test_the_bundled_scripts_make_their_calls_and_print_their_output(name, monty):
    turns = load_cassette(name).turns
    results = iter(result for turn in turns for result in turn.results or ())
    with replay.MessagesAPI(name, run_code=True, ignore="request-drift") as api:
        responses = converse(api, lambda _: next(results), tools=turns[0].fields["tools"])
    assert list(map(calls_of, responses)) == [calls_of(turn.answer.message) for turn in turns]
    assert outputs(*responses)[-1]["stdout"].split() == outputs(turns[-1].answer.message)[-1]["stdout"].split()
    assert not said(api)


@needs_recordings
@pytest.mark.parametrize(
    ("pattern", "scripts"), [("*uses_20260209_web_tools*", 4), ("*code_execution__test_receive_history*", 1)]
)
def test_recorded_scripts_print_what_was_recorded(monty, pattern, scripts):
    [file] = RECORDINGS.glob(f"*/{pattern}")
    recorded = next(load_cassette(file).interactions())
    with replay.MessagesAPI(file, run_code=True, ignore="turns-unplayed") as api:
        response = post(api.url, recorded.body).json()
    ran, stored = outputs(response), outputs(recorded.answer.message)
    assert len(ran) == scripts and not said(api)
    for output, expected in zip(ran, stored, strict=True):
        # The oldest version of the tool trimmed its output.
        assert (output["stdout"].rstrip(), output["return_code"]) == (
            expected["stdout"].rstrip(),
            expected["return_code"],
        )
        assert "abort_reason" not in output


@needs_recordings
@pytest.mark.parametrize("cheats", [False, True])
def test_the_recorded_dice_game_is_played_again(monty, cheats):
    [file] = RECORDINGS.glob("vercel__ai/*programmatic*")
    [stored] = outputs(load_cassette(file).turns[-1].answer.message)
    rolls = iter("616161" if cheats else re.findall(r"rolls: (\d)", stored["stdout"]))
    with replay.MessagesAPI(file, run_code=True) as api:
        responses = converse(api, lambda _: next(rolls), tools=[TOOLS[0], tool("rollDie", allowed_callers=[CODE])])
    [output] = outputs(*responses)
    assert "Player 1 wins the game! (3-0)" in output["stdout"] if cheats else output == stored
    assert len(responses) == (7 if cheats else 15) and not said(api)


@needs_recordings
def test_a_script_that_searched_the_web_comes_from_the_tape(monty):
    [file] = RECORDINGS.glob("*/*dynamic_filtering_succeeds*")
    recorded = next(load_cassette(file).interactions())
    with replay.MessagesAPI(file, run_code=True) as api:
        assert post(api.url, recorded.body).json()["content"] == recorded.answer.content
    assert said(api) == [("ptc-script-not-run", "advice")]


def test_the_example_passes_and_cost_compares_its_two_ways(pytester, capfd):
    shutil.copytree(ROOT / "examples", pytester.path / "examples")
    pytester.inline_run("examples/test_overdue_invoices.py", "-s", "-p", "no:asyncio").assertoutcome(passed=2)
    assert re.search(r"input tokens .* times less", capfd.readouterr().out)


def test_a_retry_is_not_delayed_again():
    with replay.MessagesAPI() as api:
        api.run_code("print(await rows({}))").fault(replay.delay(3000)).reply("Done")
        assert converse(api)[-1]["content"][-1]["text"] == "Done"
    assert len(api.requests) == 3


def test_input_that_cannot_be_sent_is_the_scripts_error():
    with replay.MessagesAPI() as api:
        responses = converse(api.run_code("await rows({'q': chr(0xD800)})").reply("Done"))
    assert "UnicodeEncodeError" in responses[0]["content"][1]["content"]["stderr"]
