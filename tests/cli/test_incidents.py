"""From a trace of a bug, through the test that `convert` prints, to a red run and then a green one."""

import pytest
from nested import run_here
from support import assistant, body, cli, tool, tool_result, tool_use, user
from traces import Rows, otlp, span, write_lines

AGENT = """
import anthropic

def lookup(order):
    if BUG == "raises" and order == 2:
        raise KeyError(order)
    return f"Order {order} is paid."

def result_of(call):
    try:
        return {"type": "tool_result", "tool_use_id": call.id, "content": lookup(**call.input)}
    except KeyError:
        return {"type": "tool_result", "tool_use_id": call.id, "content": "No such order.", "is_error": True}

def run_agent():
    client = anthropic.Anthropic(max_retries=2 if BUG == "gives up" else 5)
    tools = [{"name": "lookup", "input_schema": {"type": "object"}}]
    messages = [{"role": "user", "content": "Look both up"}]
    system = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}] if HIDDEN else []
    while True:
        sent = messages[-3:] if BUG == "trims" else messages
        reply = client.messages.create(
            model="claude-sonnet-5", max_tokens=1024, tools=tools, messages=sent, system=system
        )
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            return
        if BUG == "crashes":
            [calls] = calls
        results = [result_of(call) for call in (calls[:1] if BUG == "first only" else calls)]
        if BUG == "text first":
            results.insert(0, {"type": "text", "text": "Here."})
        if BUG != "no echo":
            messages.append({"role": "assistant", "content": reply.content})
        messages.append({"role": "user", "content": results})
"""
ASK = user("Look both up")
A, B = tool_use("toolu_a", input={"order": 1}), tool_use("toolu_b", input={"order": 2})
PAID_A, PAID_B = tool_result("toolu_a", "Order 1 is paid."), tool_result("toolu_b", "Order 2 is paid.")
CALLS = assistant({"type": "thinking", "thinking": "Both at once."}, A, B)


def transcript(bug):
    run = Rows()
    run.user("Look both up")
    run.assistant("msg_1", A, B)
    run.user([PAID_A])
    if bug == "raises":
        run.user([tool_result("toolu_b", "No such order.", is_error=True)])
        run.assistant("msg_2", "I could not find the second order.")
    else:
        run.error("API Error: 400 due to tool use concurrency issues.")
    return write_lines("trace.jsonl", run.rows)


def spans(bug):
    failures = {
        "first only": [span(2, [ASK, CALLS, user(PAID_A)], error="Error code: 400 - {'error': {'message': 'No.'}}")],
        "no echo": [span(2, [ASK, user(PAID_A, PAID_B)], error="400 No.")],
        "gives up": [span(2, [ASK, CALLS, user(PAID_A, PAID_B)], error="529 Overloaded")],
        "crashes": [],
    }
    return write_lines("trace.json", [otlp(span(1, [ASK], CALLS), *failures[bug])])


def request(bug):
    if bug == "trims":
        return write_lines("trace.json", [body(user(PAID_A), assistant(B), user(PAID_B), tools=[tool()])])
    results = user(PAID_A) if bug == "first only" else user("Here.", PAID_A, PAID_B)
    return write_lines("trace.json", [body(ASK, assistant(A, B), results, tools=[tool()])])


@pytest.mark.parametrize(
    ("trace", "bug", "failure"),
    [
        (transcript, "first only", "tool-result-missing"),
        (transcript, "raises", "assert 'lookup' not in"),
        (spans, "first only", "tool-result-missing"),
        (spans, "no echo", "tool-result-orphan"),
        (spans, "gives up", "Overloaded"),
        (spans, "crashes", "too many values"),
        (request, "first only", "tool-result-missing"),
        (request, "trims", "tool-result-orphan"),
        (request, "text first", "tool-result-not-first"),
    ],
)
def test_the_printed_test_is_red_before_the_fix_and_green_after(pytester, trace, bug, failure):
    converted = cli("convert", trace(bug), "cassettes/incident 7.yaml")
    assert converted.exit_code == 0 and "will really run the calls in it: lookup" in converted.stderr

    def run(bug, *flags):
        source = f"BUG, HIDDEN = {bug!r}, {trace is not request}\n{AGENT}\n{converted.stdout}"
        return run_here(pytester, pytester.makepyfile(**{f"test_{bug is None}": source}), *flags)

    red = run(bug)
    red.assert_outcomes(failed=1)
    assert failure in red.stdout.str()
    green = run(None)
    green.assert_outcomes(passed=1)
    # Only a mended tool, or a made-up call, answers otherwise than in the trace. The system prompt is unknown.
    assert ("is_error" in green.stdout.str()) == (bug == "raises")
    assert ("differ from their cassettes" in green.stdout.str()) == (bug in ("raises", "trims"))
