"""Transcripts, spans and logged requests: what is read from them, and what is not held against them."""

import json
from pathlib import Path

import pytest
from support import assistant, body, cli, text, tool, tool_result, tool_use, user
from traces import USAGE, Rows, any_value, otlp, span, write_lines

import replay
from replay.cassette.files import load_cassette, read_recording

pytestmark = pytest.mark.usefixtures("in_tmp_path")

A, B = tool_use("toolu_a", input={"order": 1}), tool_use("toolu_b", input={"order": 2})
DONE_A, DONE_B = tool_result("toolu_a", "one"), tool_result("toolu_b", "two")
ASK, CALLS, RESULTS = user("Look both up"), assistant("Looking.", A, B), user(DONE_A, DONE_B)
MISSING = "messages.2: `tool_use` ids were found without `tool_result` blocks immediately after: toolu_b"


def histories(name):
    return [interaction.body["messages"] for interaction in read_recording(name).found]


def findings(name):
    return json.loads(cli("check", name, "--format", "json").stdout)["findings"]


def rules(name):
    return [finding["rule"] for finding in findings(name)]


def words(name):
    return [turn.content[-1].get("text") or turn.content[-1]["name"] for turn in load_cassette(name).turns]


def cost(*arguments):
    return json.loads(cli("cost", *arguments, "--format", "json").stdout)


def parallel_run():
    run = Rows()
    run.user("Look both up")
    run.add("attachment", attachment={"type": "date"})
    _, first, second = run.assistant("msg_1", "Looking.", A, B)
    run.user([DONE_A], after=first)
    run.user([DONE_B], after=second)
    run.assistant("msg_2", "Both are paid.")
    return run


def test_a_reply_is_joined_from_its_rows_and_gets_results_from_side_branches():
    write_lines("run.jsonl", parallel_run().rows)
    assert histories("run.jsonl") == [[ASK], [ASK, CALLS, RESULTS]]
    assert [each.answer.stop_reason for each in read_recording("run.jsonl").found] == ["tool_use", "end_turn"]
    assert [request["recorded"] for request in cost("run.jsonl")["requests"]] == [USAGE, USAGE]
    assert rules("run.jsonl") == []


def test_a_result_may_come_before_its_reply_has_ended():
    run = Rows()
    run.user("Look both up")
    run.assistant("msg_1", "Looking.", A)
    run.user([DONE_A])
    run.assistant("msg_1", B)
    run.user([DONE_B])
    run.assistant("msg_2", "Both are paid.")
    assert histories(write_lines("run.jsonl", run.rows))[-1] == [ASK, CALLS, RESULTS]


def test_the_messages_that_the_sdk_yields_follow_each_other():
    rows = [
        {"type": row["type"], "message": row["message"], "session_id": "run"}
        for row in parallel_run().rows
        if "message" in row
    ]
    assert histories(write_lines("run.jsonl", rows))[-1] == [ASK, CALLS, RESULTS]


def test_newer_transcripts_give_the_system_prompt_the_tools_and_the_parameters():
    run = Rows()
    run.user("Hi")
    run.request([tool()])
    run.assistant("msg_1", "Hello.", requestRef="r")
    [request] = read_recording(write_lines("run.jsonl", run.rows)).found
    assert request.body == body(user("Hi"), max_tokens=4000, system=[text("You run a shop.")], tools=[tool()])
    assert request.envelope.betas == ("claude-code-20250219",)


@pytest.mark.parametrize("file", ["logs/run.jsonl", "logs/agent-a1.jsonl", "logs/run/subagents/agent-a1.jsonl"])
def test_sub_agents_are_read_once_wherever_they_are_kept(file):
    run, agent = Rows(), Rows("agent", second=2, isSidechain=True)
    run.user("Audit the shop")
    run.assistant("msg_1", tool_use(name="Agent"))
    agent.user("Count the till")
    agent.assistant("msg_2", "It is right.")
    run.second = 9
    run.user([tool_result()], toolUseResult={"agentId": "a1"})
    run.assistant("msg_3", "All is well.")
    write_lines(file, agent.rows)
    write_lines("logs/run.jsonl", run.rows[:2] + agent.rows * (file == "logs/run.jsonl") + run.rows[2:])
    assert words("logs/run.jsonl") == ["Agent", "It is right.", "All is well."]
    assert [turn.parent and turn.parent.number for turn in load_cassette("logs/run.jsonl").turns] == [None, None, 1]
    assert "checked 3 requests" in cli("check", "logs").output
    assert cost("logs")["usd"] == pytest.approx(cost("logs/run.jsonl")["usd"])


def test_a_branch_that_was_taken_back_is_paid_for_and_not_played():
    run = Rows()
    run.user("Hi")
    [greeting] = run.assistant("msg_1", "Hello.")
    run.user("Close the shop")
    run.assistant("msg_2", "Closed.")
    run.user("Open the shop", after=greeting)
    run.assistant("msg_3", "Opened.")
    write_lines("run.jsonl", run.rows)
    assert histories("run.jsonl")[-1] == [user("Hi"), assistant("Hello."), user("Open the shop")]
    assert len(cost("run.jsonl")["requests"]) == 3
    assert words("run.jsonl") == ["Hello.", "Opened."]


def test_a_compaction_starts_a_new_history_and_its_summary_is_played():
    run = parallel_run()
    run.add("system", after=None, subtype="compact_boundary", logicalParentUuid=run.last)
    run.user("So far: two orders.", isCompactSummary=True)
    run.assistant("msg_3", "Anything else?")
    write_lines("run.jsonl", run.rows)
    assert histories("run.jsonl")[2:] == [[user("So far: two orders.")]]
    assert words("run.jsonl") == ["lookup", "Both are paid.", "So far: two orders.", "Anything else?"]
    writer = Rows("writer", isSidechain=True)
    writer.assistant("msg_4", "So far: two orders.")
    write_lines("run/subagents/agent-acompact-1.jsonl", writer.rows)
    assert len(cost("run.jsonl")["requests"]) == 4 and len(words("run.jsonl")) == 4


def test_an_error_that_the_run_got_past_is_no_reply_and_no_failure():
    run = Rows()
    run.user("Hi")
    run.assistant("msg_1", "Hello.")
    run.user("Open the shop")
    run.error('API Error: 529 {"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}')
    run.user("Go on")
    run.assistant("msg_2", "Opened.")
    _, error, last = read_recording(write_lines("run.jsonl", run.rows)).found
    assert (error.answer.status, error.answer.error_message) == (529, "Overloaded")
    assert last.body["messages"] == [user("Hi"), assistant("Hello."), user("Open the shop", "Go on")]
    assert words("run.jsonl") == ["Hello.", "Opened."]


@pytest.mark.parametrize(("is_refused", "found"), [(True, ["tool-result-missing"]), (False, [])])
def test_a_gap_in_a_trace_is_a_finding_only_if_the_api_refused_the_request(is_refused, found):
    run = Rows()
    run.user("Look both up")
    run.assistant("msg_1", A, B)
    run.user([DONE_A])
    run.error(f"API Error: 400 {MISSING}") if is_refused else run.assistant("msg_2", "Done.")
    assert rules(write_lines("run.jsonl", run.rows)) == found


def test_half_a_surrogate_pair_does_not_make_a_transcript_unreadable():
    run = Rows()
    run.user("Cut short \ud83d")
    run.assistant("msg_1", "Hello.")
    assert histories(write_lines("run.jsonl", run.rows)) == [[user("Cut short ?")]]


@pytest.mark.parametrize("form", ["current", "details", "indexed", "events"])
@pytest.mark.parametrize("as_lines", [False, True])
def test_each_form_of_span_gives_the_same_requests(form, as_lines):
    system = {"role": "system", "content": "Be brief."}
    spans = [
        span(2, [system, ASK, CALLS, RESULTS], assistant("Paid."), form=form),
        span(1, [system, ASK], CALLS, form=form),
    ]
    write_lines("spans.jsonl", map(otlp, spans) if as_lines else [otlp(*spans)])
    first, second = read_recording("spans.jsonl").found
    assert second.body == {"model": "claude-sonnet-5", "system": [text("Be brief.")], "messages": [ASK, CALLS, RESULTS]}
    assert first.answer.content == CALLS["content"]
    assert first.answer.message["usage"] == {"input_tokens": 1003, "cache_read_input_tokens": 9000, "output_tokens": 50}
    assert rules("spans.jsonl") == []


def test_messages_may_be_log_records_that_refer_to_their_span():
    record = {"spanId": "span1", "eventName": "gen_ai.user.message", "body": any_value({"content": "Hi"})}
    logs = {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}
    assert histories(write_lines("spans.jsonl", [logs, otlp(span(1, [], form="none"))])) == [[user("Hi")]]


def test_spans_as_the_console_exporter_prints_them():
    def printed(number, messages, status):
        attributes = {pair["key"]: next(iter(pair["value"].values())) for pair in span(0, messages)["attributes"]}
        start = {"name": "chat", "context": {"trace_id": "0x1", "span_id": f"0x{number}"}, "status": status}
        return json.dumps(start | {"attributes": attributes}, indent=4) + "\n"

    first = printed(1, [ASK], {"status_code": "OK"})
    refused = {"status_code": "ERROR", "description": f"400 {MISSING}"}
    Path("out.txt").write_text(first + printed(2, [ASK, CALLS, user(DONE_A)], refused))
    [finding] = findings(".")
    assert (finding["rule"], finding["line"]) == ("tool-result-missing", first.count("\n") + 1)


def test_only_the_innermost_span_of_a_request_to_claude_counts():
    others = [
        span(1, [ASK], CALLS),
        span(3, [ASK], CALLS, attributes={"gen_ai.operation.name": "invoke_agent"}),
        span(4, [ASK], CALLS, attributes={"gen_ai.provider.name": "openai", "gen_ai.request.model": "gpt-5"}),
    ]
    inner = span(2, [user("Inner")], CALLS, traceId="trace1", parentSpanId="span1")
    assert histories(write_lines("spans.json", [otlp(*others, inner)])) == [[user("Inner")]]


def test_a_call_that_a_span_left_out_of_a_reply_is_taken_from_the_next_request():
    spans = span(1, [ASK], assistant("Looking.", B)), span(2, [ASK, CALLS, RESULTS], assistant("Paid."))
    assert load_cassette(write_lines("spans.json", [otlp(*spans)])).turns[0].content == CALLS["content"]


def test_of_many_runs_the_one_that_failed_is_played():
    def run(trace, *arguments, **fields):
        return span(*arguments, traceId=trace, parentSpanId="root", **fields)

    chat = [user("Hi"), assistant("Hello.")]
    spans = [run("a", 1, chat[:1], chat[1]), run("b", 2, [user("Mine")], assistant("Private."))]
    spans += [run("c", 3, [*chat, ASK], CALLS), run("c", 4, [*chat, ASK, CALLS, user(DONE_A)], error=f"400 {MISSING}")]
    assert words(write_lines("spans.json", [otlp(*spans)]))[:-1] == ["Hello.", "lookup"]


def test_what_spans_leave_out_does_not_hide_why_a_request_was_refused():
    """There is no `max_tokens`, no signature, no `is_error`, and only the name of a server tool."""
    reply = assistant({"type": "thinking", "thinking": "Hm."}, A, B)
    tools = {"gen_ai.tool.definitions": json.dumps([tool(), {"name": "web_search"}])}
    history = [ASK, reply, user(tool_result("toolu_a", "Error: no such order"))]
    spans = span(1, [ASK], reply, attributes=tools), span(2, history, error=f"400 {MISSING}", attributes=tools)
    assert rules(write_lines("spans.json", [otlp(*spans)])) == ["tool-result-missing"]
    history[-1]["content"].append(DONE_B)
    assert rules(write_lines("spans.json", [otlp(spans[0], span(2, history, error="400 Odd", attributes=tools))])) == []


def test_spans_without_messages_have_a_cost_and_make_no_cassette():
    write_lines("spans.json", [otlp(span(1, [ASK], CALLS, form="none"))])
    assert rules("spans.json") == []
    assert cost("spans.json")["input_tokens"] == 10_003
    result = cli("convert", "spans.json", "out.yaml")
    assert result.exit_code == 2 and "CAPTURE_MESSAGE_CONTENT" in result.output


def test_the_history_of_a_logged_request_is_priced_reply_by_reply():
    write_lines("request.json", [body(ASK, CALLS, RESULTS, assistant("Paid."), user("Thanks"), tools=[tool()])])
    assert [request["estimated"] for request in cost("request.json")["requests"]] == [True, True]
    assert "checked 1 request " in cli("check", "request.json").output


def test_a_resumed_run_is_counted_once_in_a_folder_and_each_file_gets_its_section():
    run = parallel_run()
    write_lines("logs/first.jsonl", run.rows)
    run.user("More")
    run.assistant("msg_3", "No more.")
    write_lines("logs/resumed.jsonl", run.rows)
    write_lines("logs/other.jsonl", [{"level": "info"}, {"level": "debug"}])
    assert cost("logs")["usd"] == pytest.approx(cost("logs/resumed.jsonl")["usd"])
    assert "leaves out 2 requests" in cli("cost", "logs").output
    assert cli("report", "logs", "-o", "page.html").exit_code == 0
    page = Path("page.html").read_text()
    assert "first.jsonl" in page and "No more." in page and "other.jsonl" not in page


def test_cost_gives_no_advice_on_what_a_trace_does_not_hold():
    output = cli("cost", write_lines("run.jsonl", parallel_run().rows)).output
    assert "what the trace does not hold 9" in output and "cache_control" not in output


@pytest.mark.parametrize(("called", "is_said"), [("mcp__shop__refund", True), ("Bash", False)])
def test_cost_says_when_idle_built_in_tools_are_most_of_the_input(called, is_said):
    run = Rows()
    run.user("Hi")
    run.request([tool("Bash", description="Runs it. " * 3000), tool("Read"), tool("mcp__shop__ship")])
    run.assistant("msg_1", tool_use(name=called))
    note = cost(write_lines("run.jsonl", run.rows))["idle_tools"]
    assert ("of the input: Bash, Read." in note) if is_said else note is None


def test_a_converted_trace_is_scrubbed_says_its_source_and_never_replaces_a_trace():
    key = "sk-ant-api03-" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7" * 3 + "xYz012345678AA"
    run = Rows()
    run.user(f"Use {key}")
    run.error(f"API Error: 400 No use for {key}") if run.assistant("msg_1", A) else None
    source = Path(write_lines("run.jsonl", run.rows))
    assert "secret-in-recording" in rules("run.jsonl")
    result = cli("convert", source, "out.yaml")
    assert key[20:] not in result.output + Path("out.yaml").read_text()
    assert "Claude Code, run.jsonl" in load_cassette("out.yaml").description
    assert rules("out.yaml") == []
    before = source.read_text()
    assert cli("convert", source, source).exit_code == 2 and source.read_text() == before


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "go/test.httprr",
            "httprr trace v1\n90 40\nPOST /v1/messages HTTP/1.1\r\nHost: example.com\r\nAccept: */*\r\n",
        ),
        ("wiremock/stub.json", '{"request": {"method": "POST", "url": "/v1/messages"}, "response": {"status": 200}}'),
        ("nock/calls.json", '[{"scope": "https://example.com:443", "method": "POST", "body": {}, "status": 200}]'),
    ],
)
def test_a_file_of_another_kind_gets_the_list_of_kinds(name, content):
    Path(name).parent.mkdir()
    Path(name).write_text(content)
    commands = [("check", name), ("convert", name, "out.yaml"), ("cost", name), ("report", name, "-o", "page.html")]
    for result in (cli(*command) for command in [*commands, ("check", Path(name).parent)]):
        assert result.exit_code == 2 and "not valid" not in result.output
        assert all(kind in result.output for kind in ("vcrpy", "transcript", "OpenTelemetry", "request body"))


def test_a_logged_request_to_converse_is_judged_and_played():
    call = {"toolUse": {"toolUseId": "tooluse_a", "name": "lookup", "input": {"order": 1}}}
    turns = [("user", {"text": "Look it up"}), ("assistant", call), ("user", {"text": "Well?"})]
    request = {
        "modelId": "us.anthropic.claude-sonnet-5",
        "toolConfig": {"tools": [{"toolSpec": {"name": "lookup", "inputSchema": {"json": {"type": "object"}}}}]},
        "messages": [{"role": role, "content": [block]} for role, block in turns],
    }
    assert rules(write_lines("request.json", [request])) == ["tool-result-missing"]
    assert load_cassette("request.json").turns[0].content[0]["input"] == {"order": 1}


def test_the_agent_sdks_additions_neither_mislead_matching_nor_count_as_drift():
    run, agent = Rows(), Rows("agent", second=5, isSidechain=True)
    run.user("Refund order 7")
    run.assistant("msg_1", "Refunded.")
    agent.user("Audit the folder and the date")
    agent.assistant("msg_2", "Audited.")
    reminder = "<system-reminder>Audit the folder and the date</system-reminder>"
    context = {"role": "system", "content": "The folder and the date"}
    api = replay.MessagesAPI(write_lines("run.jsonl", run.rows + agent.rows), match="exact")
    with api:
        for prompt, answer in ("Refund order 7", "Refunded."), ("Audit the folder and the date", "Audited."):
            request = body(user(reminder, prompt), context, system="Be brief.", tools=[tool()])
            assert api.client.messages.create(**request).content[0].text == answer
    assert "request-drift" not in [finding.rule for finding in api.findings]


@pytest.mark.parametrize(
    ("error", "faults"),
    [
        ("Error code: 429 - {'error': {'message': 'Slow down'}}", [("error", 429, 3)]),
        ("{'type': 'error', 'error': {'type': 'overloaded_error'}}", [("error", 529, 3)]),
        ("401 No such key", [("error", 401, 1)]),
        ("Connection error.", [("dropped_connection", None, 3)]),
        ("400 The timeout of `lookup` is invalid", []),
        ("Prompt is too long", []),
    ],
)
def test_only_an_error_that_does_not_blame_the_request_is_played(error, faults):
    spans = span(1, [ASK], CALLS), span(2, [ASK, CALLS, RESULTS], error=error)
    _, ending = load_cassette(write_lines("spans.json", [otlp(*spans)])).turns
    assert [(fault.type, fault.status, fault.times) for fault in ending.faults] == faults


def test_a_slow_reply_waits_for_the_requests_that_overtook_it():
    slow, quick = Rows("slow", agentId="a1"), Rows("quick", second=1, agentId="a2")
    slow.user("Count the stock")
    slow.second = 20
    slow.assistant("msg_1", "Counted.")
    quick.user("Count the till")
    quick.assistant("msg_2", "It is right.")
    turns = load_cassette(write_lines("run.jsonl", quick.rows + slow.rows)).turns
    assert [(turn.content[0]["text"], turn.overlaps) for turn in turns] == [("Counted.", 1), ("It is right.", 0)]


@pytest.mark.parametrize("code", [2, "2", "STATUS_CODE_ERROR"])
def test_a_span_has_failed_however_its_status_is_spelt(code):
    failed = span(1, [ASK], status={"code": code, "message": "529 Overloaded"})
    assert read_recording(write_lines("spans.json", [otlp(failed)])).found[0].answer.status == 529
