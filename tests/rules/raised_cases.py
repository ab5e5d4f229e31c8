"""Cases for the rules that no single request can trip. Each takes `bad` and a folder, and gives the rules found."""

import json
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import anthropic
import pytest
from support import HEADERS, body, cli, echo, post, tool, tool_result, user
from upstreams import as_json, upstream

import replay
from replay import call

RAISED = {}
CODE_TOOL = {"type": "code_execution_20260120", "name": "code_execution"}
TOOLS = [tool("a"), tool("b")]


def case(function):
    RAISED[function.__name__.replace("_", "-")] = function
    return function


def played(play, *arguments, **options):
    with suppress(replay.FindingsError), replay.MessagesAPI(*arguments, **options) as api:
        play(api)
    return [finding.rule for finding in api.findings]


def with_two_calls(run_tools):
    """`run_tools` gives the fields of each call's result."""

    def play(api):
        api.reply(call("a").returns("one"), call("b").returns("two")).reply("Done")
        first = post(api.url, body("Hi", tools=TOOLS)).json()
        results = zip(first["content"], run_tools(api.tools), strict=True)
        reply = user(*(tool_result(block["id"], **fields) for block, fields in results))
        post(api.url, body("Hi", echo(first), reply, tools=TOOLS))

    return played(play)


def run_both(tools, workers):
    with ThreadPoolExecutor(workers) as pool:
        return [{"content": text} for text in pool.map(lambda name: tools.handler(name)(), "ab")]


def written(folder, turn):
    file = folder / "case.json"
    file.write_text(json.dumps({"version": 1, "origin": "scripted", "turns": [turn]}))
    return file


def checked(file):
    return [finding["rule"] for finding in json.loads(cli("check", file, "--format", "json").stdout)["findings"]]


def drill_findings(folder, lines, *options):
    program = f"""
import http.client, json, os, time
connection = http.client.HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))
def send(**fields):
    request = json.dumps({body(tools=TOOLS)} | fields)
    connection.request("POST", "/v1/messages", request, {{"x-api-key": "k", "anthropic-version": "2023-06-01"}})
    return connection.getresponse().read()
{lines}
"""
    findings = folder / "findings.json"
    cli("drill", "--tool", "a", "--findings", findings, *options, "--", sys.executable, "-I", "-c", program)
    return [finding["rule"] for finding in json.loads(findings.read_text())["findings"]]


def drilled(folder, ending, *options):
    lines = f"for _ in range(2):\n    if json.loads(send())['stop_reason'] == 'tool_use': {ending}"
    return drill_findings(folder, lines, "--scenario", "one-call", "--ignore", "turns-unplayed", *options)


@case
def request_drift(bad, folder):
    file = written(folder, {"request": body("Hello"), "response": "Hi"})
    return played(lambda api: post(api.url, body("Goodbye" if bad else "Hello")), file)


@case
def expected_finding_missing(bad, _):
    return played(lambda api: post(api.reply("Hi").url, body()), expect=["text-empty"] if bad else [])


@case
def tool_error_unreported(bad, _):
    def run_tools(tools):
        with suppress(replay.ToolFailure):
            tools.fail("a").handler("a")()
        return [{"content": "a is unavailable", "is_error": not bad}, {"content": tools.handler("b")()}]

    return [rule for rule in with_two_calls(run_tools) if rule != "error-not-flagged"]


@case
def tool_results_swapped(bad, _):
    return with_two_calls(lambda tools: run_both(tools, 1)[:: -1 if bad else 1])


@case
def tools_not_concurrent(bad, _):
    return with_two_calls(lambda tools: run_both(tools.expect_concurrent(timeout=0.01 if bad else 60), 1 if bad else 2))


@case
def tools_not_in_sequence(bad, _):
    both_running = threading.Barrier(2 if bad else 1)

    def run_tools(tools):
        handlers = tools.expect_sequential(hold=0).wrap(dict.fromkeys("ab", lambda: both_running.wait(60)))
        with ThreadPoolExecutor(2 if bad else 1) as pool:
            return [{"content": "fine"} for _ in pool.map(lambda name: handlers[name](), "ab")]

    return with_two_calls(run_tools)


def ran(source, folder):
    pytest.importorskip("pydantic_monty")
    file = folder / "code.json"
    file.write_text(json.dumps({"version": 1, "origin": "scripted", "turns": [{"code": source}, {"response": "Done"}]}))
    return played(lambda api: post(api.url, body(tools=[CODE_TOOL])), file, run_code=True)


@case
def ptc_script_failed(bad, folder):
    return ran(f"print(1 / {int(not bad)})", folder)


@case
def ptc_script_not_run(bad, folder):
    return ran("import pandas" if bad else "import math", folder)


@case
def loop_crashed(bad, folder):
    return drilled(folder, f"raise SystemExit({int(bad)})")


@case
def loop_timed_out(bad, folder):
    return drilled(folder, "time.sleep(600)", "--timeout", 3) if bad else drilled(folder, "break")


@case
def answer_missing(bad, folder):
    printed = "'Done'" if bad else "'This is it'"
    options = ["--scenario", "thinking-answer", "--expect-answer", "--answer", "This is it"]
    return drill_findings(folder, f"send(); print({printed})", *options)


@case
def stream_error_ignored(bad, folder):
    lines = f"if b'event: error' in send(stream=True) and {not bad}: raise SystemExit(1)"
    return drill_findings(folder, lines, "--scenario", "stream-error")


# A loop with places for the faults of the cases below.
LOOP = """
def turn(messages, output="Found", after_round=lambda messages: messages, rounds=50):
    for _ in range(rounds):
        if "content" not in (response := json.loads(send(messages=messages))):
            return on_error(messages)
        messages = [*messages, {"role": "assistant", "content": response["content"]}]
        if response["stop_reason"] != "tool_use":
            return messages
        result = {"type": "tool_result", "tool_use_id": response["content"][-1]["id"], "content": output}
        messages = after_round([*messages, {"role": "user", "content": [result]}])
def asking(text):
    return [{"role": "user", "content": text}]
on_error = turn
"""


def conduct(folder, lines, scenario="one-call"):
    return drill_findings(folder, LOOP + lines, "--scenario", scenario)


@case
def tool_output_lost(bad, folder):
    return conduct(folder, f"turn(asking('Go'), {'[object Promise]' if bad else 'Found'!r})")


@case
def history_lost(bad, folder):
    return conduct(folder, f"turn(turn(asking('Where is it?'))[:{0 if bad else None}] + asking('And then?'))")


@case
def summary_lost(bad, folder):
    summary = "json.loads(send(messages=messages + asking('Summarize this.')))['content'][0]['text']"
    return conduct(
        folder, f"turn(asking('Where is it?'), after_round=lambda messages: asking('-' + {summary} * {not bad}))"
    )


@case
def error_not_retried(bad, folder):
    return conduct(folder, f"if {bad}: on_error = exit\nturn(asking('Go'))", "overloaded")


@case
def fault_ignored(bad, folder):
    lines = f"on_error = lambda _: {bad} or print('It failed')\nturn(asking('Go'))"
    return drill_findings(folder, LOOP + lines, "--scenario", "overloaded", "--ignore", "error-not-retried")


def explored(folder, lines, *options):
    return drill_findings(folder, LOOP + lines, "--explore", 1, "--ignore", "cache-not-used", *options)


@case
def loop_unbounded(bad, folder):
    return explored(folder, f"turn(asking('Go'), rounds={999 if bad else 50})")


@case
def interrupt_ignored(bad, folder):
    lines = f"import signal\nif {bad}: signal.signal(signal.SIGINT, lambda *_: None)\nturn(asking('Go'))"
    return explored(folder, lines, "--max-requests", 6)


@case
def cassette_inconsistent(bad, folder):
    return checked(written(folder, {"response": {"content": ["Hi"], "stop_reason": "tool_use" if bad else "end_turn"}}))


@case
def secret_in_recording(bad, folder):
    return checked(written(folder, {"response": "sk-ant-api03-" + "aB3xY7qZ" * 12 if bad else "No key here"}))


def sent_twice(fault, between, second):
    def play(api):
        post(api.fault(fault).reply("Hi").url, body())
        api.clock.advance(between)
        post(api.url, second)

    return played(play)


@case
def retry_after_ignored(bad, _):
    return sent_twice(replay.rate_limited(retry_after=30), 0 if bad else 30, body())


@case
def refused_request_repeated(bad, _):
    return sent_twice(replay.error(400), 0, body("Hello" if bad else "Hello again"))


@case
def reply_impossible(bad, folder):
    file = written(folder, {"request": body(tools=TOOLS), "response": [{"name": "a"}]})
    return played(lambda api: post(api.url, body(tools=TOOLS[bad:])), file, ignore="request-drift")


@case
def request_escaped(bad, folder):
    with upstream(as_json({})) as host:
        headers = HEADERS if bad else {}
        test = f"import urllib.request as u\ndef test(): u.urlopen(u.Request({host.url!r}, None, {headers}))"
        (folder / "test_it.py").write_text(test)
        command = [sys.executable, "-m", "pytest", "-p", "messages_replay.pytest_plugin", "--messages-offline"]
        environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        output = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True).stdout
    assert len(host.seen) == (not bad)
    return re.findall(r"^harmful\[(.*?)\]", output, re.MULTILINE)


def batched(**entry):
    batch = {"requests": [{"custom_id": "one", "params": body()} | entry]}
    return played(lambda api: post(api.url, batch, "/v1/messages/batches"))


@case
def batch_invalid(bad, folder):
    return batched(custom_id="no spaces" if bad else "no-spaces")


@case
def batch_param_unsupported(bad, folder):
    return batched(params=body(stream=bad))


def using_upload(name, mime_type, *, deleted=False):
    def play(api):
        with suppress(anthropic.APIStatusError):
            file = api.client.files.upload(file=(name, b"Hello", mime_type))
            if deleted:
                api.client.files.delete(file.id)
            document = {"type": "document", "source": {"type": "file", "file_id": file.id}}
            api.reply("Read").client.messages.create(**body(user(document, "Read it")))

    return played(play)


@case
def file_not_found(bad, folder):
    return using_upload("a.txt", "text/plain", deleted=bad)


@case
def file_type_mismatch(bad, folder):
    return using_upload("a.csv", "text/csv" if bad else "text/plain")


@case
def file_upload_invalid(bad, folder):
    return using_upload("why?.txt" if bad else "why.txt", "text/plain")


@case
def replies_stale(bad, folder):
    file = written(folder, {"response": "Hi"})
    file.write_text(json.dumps(json.loads(file.read_text()) | {"recorded_for_earlier_request": [1] * bad}))
    return checked(file)


@case
def cassette_unused(bad, folder):
    (folder := folder / str(bad)).mkdir()
    (folder / "test_it.py").write_text("import pytest\n@pytest.mark.messages_cassette\ndef test_a(): pass")
    (folder / "cassettes/test_it").mkdir(parents=True, exist_ok=True)
    for name in "ab" if bad else "a":
        (folder / f"cassettes/test_it/test_{name}.yaml").write_text("version: 1\norigin: scripted\nturns: []\n")
    command = [sys.executable, "-m", "pytest", "-p", "messages_replay.pytest_plugin"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    output = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True).stdout
    return re.findall(r"advice\[(.*?)\]", output)
