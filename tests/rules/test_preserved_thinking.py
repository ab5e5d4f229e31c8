"""What counts as a change before a thinking block, and what becomes of a request with one."""

import pytest
from rule_cases import FOUND, SEARCH, SEARCHING
from support import assistant, body, post, tool, tool_result, tool_use, user

import replay
from replay import thinking

BETAS = "thinking-binding-controls-2026-08-01,inline-tools-2026-09-15"
RULE = "thinking-prefix-changed"
HIDDEN = tool("hidden", defer_loading=True)
OFFER = {"role": "system", "content": [{"type": "tool_addition", "tool": {"type": "tool_reference", "name": "hidden"}}]}


def picture(url):
    return user({"type": "image", "source": {"type": "url", "url": url}})


def verdicts(first, second, *, model="claude-fable-5-2", reply=None, change=list):
    """The rules and levels that trip when the response to `first` comes back in `second`."""
    rules = [RULE, "thinking-modified"]
    with replay.MessagesAPI() as api:
        api.reply(*reply or [thinking(), "Six."])
        response = post(api.url, first | {"model": model}, anthropic_beta=BETAS).json()
        messages = [*second["messages"], assistant(*change(response["content"])), user("More")]
        post(api.reply("ok").url, second | {"model": model, "messages": messages}, anthropic_beta=BETAS)
        found = [(finding.rule, finding.level) for finding in api.findings if finding.rule in rules]
        if api.requests[-1].status != 200:
            api.expect(found[0][0])
            post(api.url, body("Another question"))
    return found


def behaving(behavior):
    return {"thinking": {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": behavior}}}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (body(picture("https://example.com/a?sig=1")), body(picture("https://example.com/a?sig=2"))),
        (body(tools=[tool()]), body(tools=[dict(reversed(tool().items())), HIDDEN])),
        (body(tools=[HIDDEN, tool()]), body(tools=[tool()])),
        (body(tools=[tool("a"), tool("b")]), body(tools=[tool("b"), tool("a")])),
        (body(tools=[tool()]), body(tools=[tool(cache_control={"type": "ephemeral"})], tool_choice={"type": "none"})),
    ],
    ids=["signed-url", "key-order-and-new-deferred-tool", "deferred-tool-dropped", "tool-order", "marker-and-choice"],
)
def test_what_is_no_change(first, second):
    assert verdicts(first, second) == []


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (body(tools=[tool()]), body(tools=[tool(), SEARCH])),
        (body(tools=[tool(), HIDDEN]), body(tools=[tool(), tool("hidden")])),
        (body("Hi", OFFER, tools=[tool(), HIDDEN]), body("Hi", OFFER, tools=[tool(), HIDDEN | {"description": "New"}])),
        (body("Hi"), body("Hello")),
    ],
    ids=["web-tool", "no-longer-deferred", "offered-tool-reworded", "message"],
)
def test_what_is_a_change(first, second):
    assert verdicts(first, second) == [(RULE, "rejected")]


def test_text_before_a_block_in_its_own_message_counts():
    def reworded(content):
        return [{"type": "text", "text": "Other words."}, *content[1:]]

    assert verdicts(body(), body(), reply=["Let me see.", thinking(), "Six."], change=reworded) == [(RULE, "rejected")]


@pytest.mark.parametrize(
    ("model", "behavior", "level"),
    [
        ("claude-fable-5-2", None, "rejected"),
        ("claude-fable-5-2", "error", "rejected"),
        ("claude-fable-5-2", "drop_block", None),
        ("claude-opus-5-5", None, "advice"),
        ("claude-opus-5-5", "error", "rejected"),
        ("claude-opus-5", "error", None),
    ],
)
def test_the_model_and_the_setting_decide(model, behavior, level):
    first, second = (body(system=words, **behaving(behavior)) for words in ("One.", "Two."))
    assert verdicts(first, second, model=model) == ([(RULE, level)] if level else [])


@pytest.mark.parametrize(("left_out", "level"), [(0, None), (1, "rejected"), (2, "advice")])
def test_a_finished_turn_may_lose_thinking_at_either_end(left_out, level):
    def change(content):
        thoughts = [block for block in content if block["type"] == "thinking"]
        return [block for block in content if block is not thoughts[left_out]]

    reply = [thinking("a"), SEARCHING, FOUND, thinking("b"), "Almost.", thinking("c"), "Six."]
    request = body(tools=[SEARCH])
    assert verdicts(request, request, reply=reply, change=change) == ([("thinking-modified", level)] if level else [])


def test_a_turn_that_was_cut_off_after_a_result_goes_back_unchanged():
    history = ["Hi", assistant(tool_use()), user(tool_result())]
    with replay.MessagesAPI() as api:
        api.reply(thinking(), stop_reason="max_tokens").reply("ok")
        cut_off = post(api.url, body(*history, model="claude-opus-5-5")).json()
        again = body(*history, assistant(*cut_off["content"]), "Go on", model="claude-opus-5-5")
        assert post(api.url, again).status_code == 200


@pytest.mark.parametrize(
    ("fields", "kind", "reason"),
    [
        (behaving("drop_block"), "thinking_dropped", "prefix_binding_mismatch"),
        ({}, "thinking_mismatch_allowed", "prefix_binding_mismatch"),
        ({"model": "claude-opus-5"}, "thinking_dropped", "model_binding_mismatch"),
    ],
)
def test_each_block_that_failed_a_check_is_listed(fields, kind, reason):
    with replay.MessagesAPI() as api:
        api.reply(thinking(), "Six.").reply("ok")
        first = post(api.url, body("Hi", model="claude-opus-5-5", system="One."), anthropic_beta=BETAS).json()
        again = body("Hi", assistant(*first["content"]), "More", model="claude-opus-5-5", system="Two.")
        listed = post(api.url, again | fields, anthropic_beta=BETAS).json()["input_transformations"]
    assert listed == [{"type": kind, "path": "messages.1.content.0", "reason": reason}]
