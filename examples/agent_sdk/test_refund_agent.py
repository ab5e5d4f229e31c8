"""An agent on the Claude Agent SDK, tested by script, by cassette and by drill. It needs `claude-agent-sdk`."""

import pytest

pytest.importorskip("claude_agent_sdk")

import refund_agent
from refund_agent import REFUND, handle

from replay import call, error

REQUEST = "Order 7 arrived broken."


@pytest.fixture(autouse=True)
def refunded():
    refund_agent.refunded.clear()
    return refund_agent.refunded


def test_a_small_refund_is_paid(messages_api, refunded):
    messages_api.reply(call(REFUND, amount=40)).reply("It is on its way.")

    assert handle(REQUEST) == "It is on its way."
    assert refunded == [40]
    assert messages_api.requests[0].text == REQUEST


def test_the_hook_denies_a_large_refund(messages_api, refunded):
    messages_api.reply(call(REFUND, amount=250)).reply("That is too much.")

    handle(REQUEST)

    [result] = messages_api.requests[-1].tool_results
    assert result.is_error and "100 euros at most" in result.text
    assert refunded == []


def test_the_auditor_reports_back(messages_api):
    task = {"description": "Audit", "prompt": "Check order 7.", "subagent_type": "auditor"}
    messages_api.reply(call("Agent", task, run_in_background=False)).reply("No refund.")
    messages_api.when(system="You audit orders").reply("It is a fraud.")

    handle(REQUEST)

    assert "It is a fraud." in messages_api.requests[-1].tool_results[0].text


def test_a_refusal_by_the_api_reaches_the_caller(messages_api):
    messages_api.fault(error(400, "This request is refused.")).reply("This is never sent.")

    with pytest.raises(Exception, match="This request is refused"):
        handle(REQUEST)


@pytest.mark.messages_cassette("refund.yaml")
def test_the_whole_case(messages_api, refunded):
    assert handle(REQUEST) == "I have refunded 100 euros."
    assert refunded == [100]


def test_the_drill(messages_drill, refunded):
    with messages_drill(REFUND, inputs={REFUND: [{"amount": 40}, {"amount": 250}]}):
        handle(REQUEST)

    assert set(refunded) <= {40}
