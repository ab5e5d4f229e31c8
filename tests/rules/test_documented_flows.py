"""Conversations of several requests that the API's documentation describes, through the real SDK."""

import anthropic
import pytest
from support import assistant, tool, tool_result, user

import replay
from replay import thinking

MODEL = "claude-fable-5-2"
CONTROLS = "thinking-binding-controls-2026-08-01"
BETAS = [CONTROLS, "compact-2026-09-04", "inline-tools-2026-09-15", "mid-conversation-output-config-2026-07-01"]
CALL = {"name": "lookup", "input": {"b": 1, "a": 2}}
LOW_EFFORT = {"role": "system", "content": [], "output_config": {"effort": "low"}}
BOUND = "bound to a different conversation"


def behaving(behavior):
    return {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": behavior}}


class Chat:
    def __init__(self, api):
        self.api, self.messages = api, []

    def send(self, messages, **fields):
        fields = {"model": MODEL, "max_tokens": 1024, "betas": BETAS, "tools": [tool()]} | fields
        return self.api.client.beta.messages.create(messages=messages, **fields)

    def say(self, *added, reply=("Yes.",), **fields):
        """Adds messages to the history, and then a response that starts with thinking."""
        self.api.reply(thinking(), *reply)
        self.messages += [user(each) if isinstance(each, str) else each for each in added]
        response = self.send(self.messages, **fields)
        self.messages.append(assistant(*(block.model_dump() for block in response.content)))
        return response

    def compact(self, count):
        """Replaces the first messages by the API's summary of them."""
        summary = {"type": "compaction", "content": f"A talk of {count}.", "signature": f"c2ln{len(self.api.requests)}"}
        self.api.reply(summary, stop_reason="compaction")
        response = self.send(self.messages[:count], compaction={"type": "summarize"})
        self.messages[:count] = [assistant(*(block.to_dict() for block in response.content))]

    def forget_thinking(self, *indexes):
        for index in indexes:
            self.messages[index] = assistant(*(b for b in self.messages[index]["content"] if b["type"] != "thinking"))

    def is_refused(self, **fields):
        self.api.expect("thinking-prefix-changed")
        with pytest.raises(anthropic.BadRequestError, match=BOUND) as refusal:
            self.send([*self.messages, user("More")], **fields)
        return refusal.value.message


@pytest.fixture
def chat():
    with replay.MessagesAPI() as api:
        yield Chat(api)


def test_appended_instructions_tools_and_effort_keep_the_thinking(chat):
    added = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool("tides")}}
    call = chat.say("One", {"role": "system", "content": [added]}, reply=[{"name": "tides"}]).content[-1]
    chat.say(LOW_EFFORT, user(tool_result(call.id)), {"role": "system", "content": "Be brief."})
    assert chat.say("Two", LOW_EFFORT).input_transformations == []


def test_a_stored_history_may_come_back_with_its_keys_sorted(chat):
    response = chat.say("One", reply=[CALL, thinking(), CALL])
    chat.say(user(*(tool_result(block.id) for block in response.content[1::2])))
    for block in chat.messages[1]["content"][1::2]:
        block["input"] = dict(sorted(block["input"].items()))
    assert chat.say("Two").input_transformations == []


def test_a_switch_to_another_model_and_back(chat):
    chat.say("One")
    assert [each.reason for each in chat.say("Two", model="claude-opus-5").input_transformations] == [
        "model_binding_mismatch"
    ]
    assert chat.say("Three").input_transformations == []


def test_leaving_out_thinking_that_the_model_never_read_makes_no_gap(chat):
    for model in ("claude-opus-5-5", MODEL, "claude-opus-5-5"):
        chat.say("Next", model=model, thinking=behaving("error"))
    chat.forget_thinking(3)
    assert chat.say("Next", model="claude-opus-5-5", thinking=behaving("error")).input_transformations == []


def test_the_turn_of_another_model_does_not_hide_a_change(chat):
    chat.say("One")
    chat.say("Two", model="claude-opus-5")
    assert "messages.1.content.0" in chat.is_refused(system="Be brief.")


def test_thinking_is_checked_by_each_model_that_reads_it(chat):
    chat.say("One", model="claude-opus-5-5")
    assert f"requires the `{CONTROLS}`" in chat.is_refused(system="Be brief.", betas=[])


def test_dropping_blocks_holds_for_one_request(chat):
    chat.say("One")
    chat.say("Two", system="Be brief.", thinking=behaving("drop_block"))
    assert "messages.1.content.0" in chat.is_refused(system="Be brief.")
    chat.forget_thinking(1)
    assert chat.say("Three", system="Be brief.").input_transformations == []


@pytest.mark.parametrize("fields", [{"system": "Be brief."}, {"tools": [tool(), tool("tides")]}])
def test_the_thinking_of_an_open_call_may_go_when_its_prefix_changes(chat, fields):
    call = chat.say("One", reply=[CALL]).content[-1]
    chat.forget_thinking(1)
    chat.say(user(tool_result(call.id)), **fields)
    assert chat.api.findings == []


def test_the_thinking_of_an_open_call_must_stay_otherwise(chat):
    chat.api.expect("thinking-dropped")
    call = chat.say("One", reply=[CALL]).content[-1]
    chat.forget_thinking(1)
    chat.say(user(tool_result(call.id)))


def test_kept_turns_stay_valid_through_two_summaries(chat):
    chat.say("One")
    chat.say("Two")
    chat.compact(3)
    chat.say("Three")
    chat.say("Four")
    chat.compact(3)
    assert chat.say("Five").input_transformations == []


def test_an_edit_after_a_summary_is_a_change(chat):
    chat.say("One")
    chat.compact(2)
    chat.say("Two")
    chat.messages[1] = user("Three")
    assert "messages.2.content.0" in chat.is_refused()


def test_system_messages_may_stand_around_a_summary(chat):
    chat.say("One")
    chat.compact(1)
    chat.forget_thinking(1)
    chat.messages[:1] = [LOW_EFFORT, chat.messages[0], {"role": "system", "content": "Be brief."}]
    assert chat.say("Two").stop_reason == "end_turn"


@pytest.mark.parametrize("stream", [False, True])
def test_the_fallback_middleware_retries_and_stays_with_its_model(stream):
    with replay.MessagesAPI().reply(thinking(), "Well, ", stop_reason="refusal").reply("yes.").reply("No.") as api:
        middleware = [anthropic.BetaRefusalFallbackMiddleware([{"model": "claude-opus-4-8"}])]
        client = anthropic.Anthropic(base_url=api.url, api_key="dummy", middleware=middleware)
        messages = []
        with anthropic.BetaFallbackState():
            for question in ("One", "Two"):
                messages.append(user(question))
                fields = {"model": MODEL, "max_tokens": 1024, "messages": messages}
                if stream:
                    with client.beta.messages.stream(**fields) as events:
                        response = events.get_final_message()
                else:
                    response = client.beta.messages.create(**fields)
                messages.append({"role": "assistant", "content": response.content})
    assert [request.status for request in api.requests] == [200] * 3
    assert response.model == "claude-opus-4-8" and api.findings == []


def test_a_thread_goes_on_after_a_refusal_an_expiry_and_a_fork():
    with replay.MessagesAPI() as api:
        thread = api.client.beta.messages.thread(model=MODEL, max_tokens=1024, system="Be brief.")
        for stop_reason in ("end_turn", "refusal", "end_turn"):
            api.reply(thinking(), "Yes.", stop_reason=stop_reason)
            thread.send(user("Next"))
        api.clock.advance(301)
        for each in (thread, thread.fork()):
            api.reply(thinking(), "Yes.")
            each.send(user("Next"))
    assert [request.status for request in api.requests] == [200, 200, 200, 404, 200, 200]


def test_nothing_to_summarise_has_the_apis_code(chat):
    chat.api.expect("compaction-conflict")
    with pytest.raises(anthropic.BadRequestError) as refusal:
        chat.send([], compaction={"type": "summarize"})
    assert refusal.value.body["error"]["details"] == {"error_code": "compaction_nothing_to_summarize"}
