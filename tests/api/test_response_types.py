"""What the fake makes up is valid for the SDK's response types, with no coercion and no field that they lack."""

import json
import typing
from functools import cache

import loops
import pydantic
import pytest
from anthropic import types
from anthropic.types import beta
from support import body, echo, needs_threads, post, results_for, tool

import replay
from replay import call, server_call, thinking
from replay.protocol.assemble import assemble, parse_events

pytestmark = needs_threads

streamed_or_not = pytest.mark.parametrize("stream", [False, True])
CONTAINER_TOOLS = ("code_execution", "bash_code_execution", "text_editor_code_execution")


def choices(model, field):
    (literal, *_) = [
        each for each in walk(model.model_fields[field].annotation) if typing.get_origin(each) is typing.Literal
    ]
    return typing.get_args(literal)


def walk(annotation):
    yield annotation
    for argument in typing.get_args(annotation):
        yield from walk(argument)


SERVER_TOOLS = choices(beta.BetaServerToolUseBlock, "name")
STABLE_TOOLS = choices(types.ServerToolUseBlock, "name")
STABLE_REASONS = choices(types.Message, "stop_reason")


@cache
def adapter(kind):
    return pydantic.TypeAdapter(kind)


def unknown_fields(value):
    if isinstance(value, list):
        return [name for item in value for name in unknown_fields(item)]
    if not isinstance(value, pydantic.BaseModel):
        return []
    return [*value.model_extra, *unknown_fields(list(vars(value).values()))]


def validate(value, *kinds):
    for kind in kinds:
        assert unknown_fields(adapter(kind).validate_json(json.dumps(value), strict=True)) == []


def checked(response, stable=True):
    """The body of a response, or the message of its stream."""
    if response.status_code != 200:
        validate(response.json(), types.ErrorResponse, types.BetaErrorResponse)
        return response.json()
    if "event-stream" not in response.headers["content-type"]:
        validate(response.json(), beta.BetaMessage, *[types.Message] * stable)
        return response.json()
    events = [event for event in parse_events(response.content) if event["type"] != "ping"]
    for event in events:
        if event["type"] == "error":
            validate(event, types.ErrorResponse)
        else:
            validate(event, beta.BetaRawMessageStreamEvent, *[types.RawMessageStreamEvent] * stable)
    return assemble(events).message


@pytest.fixture
def api():
    """These tests are about responses, so their requests leave out the tools, and their loops do not go on."""
    with replay.MessagesAPI(ignore=["server-tool-undeclared", "pause-turn-abandoned", "turns-unplayed"]) as api:
        yield api


def test_the_check_can_fail():
    sample = {"type": "text", "text": "Fine."}
    validate(sample, types.TextBlock)
    with pytest.raises(pydantic.ValidationError):
        validate(sample | {"text": 5}, types.TextBlock)
    with pytest.raises(AssertionError):
        validate(sample | {"colour": "red"}, types.TextBlock)


SERVER_CALLS = [
    *(server_call(name) for name in SERVER_TOOLS),
    *(server_call("text_editor_code_execution", command=command) for command in ("create", "str_replace")),
    {"type": "mcp_tool_use", "name": "echo"},
]


@streamed_or_not
@pytest.mark.parametrize("block", SERVER_CALLS, ids=lambda block: block["name"])
def test_every_server_tool_pauses_and_is_answered(api, block, stream):
    stable = block["name"] in STABLE_TOOLS
    betas = {"anthropic_beta": "advisor-tool-2026-03-01,mcp-client-2025-11-20"}
    api.reply(block).reply("Done.")
    paused = checked(post(api.url, body(stream=stream), **betas), stable)
    fields = {"container": paused["container"]["id"]} if block["name"] in CONTAINER_TOOLS else {}
    ended = checked(post(api.url, body("Hello", echo(paused), stream=stream, **fields), **betas), stable)
    assert (paused["stop_reason"], ended["stop_reason"]) == ("pause_turn", "end_turn")
    assert ended["content"][0]["tool_use_id"] == paused["content"][0]["id"]
    assert ended.get("container", {}).get("id") == fields.get("container")


@streamed_or_not
@pytest.mark.parametrize("reason", choices(beta.BetaMessage, "stop_reason"))
@pytest.mark.parametrize("resumption", [False, True])
def test_every_stop_reason(api, reason, resumption, stream):
    blocks = {"tool_use": [call("lookup")], "compaction": []}.get(
        reason, [thinking("Hm"), {"type": "redacted_thinking"}, "So"]
    )
    api.reply(*blocks, stop_reason=reason)
    fields = {"resumption": {"type": "enabled"}} if resumption else {}
    request = body(stream=stream, tools=[tool()], stop_sequences=["END"], **fields)
    response = post(api.url, request, anthropic_beta="resumption-2026-10-08")
    message = checked(response, stable=reason in STABLE_REASONS and not resumption)
    assert (message["stop_details"] is not None) == (resumption or reason == "refusal")
    assert message["stop_sequence"] == ("END" if reason == "stop_sequence" else None)


@streamed_or_not
@pytest.mark.parametrize(
    "fault",
    [
        replay.rate_limited,
        replay.overloaded,
        replay.server_error,
        replay.stream_error,
        replay.max_tokens_mid_call,
        replay.unknown_tool,
        replay.invalid_input,
        replay.refusal,
    ],
)
def test_every_fault_that_answers(api, fault, stream):
    api.fault(fault()).reply(call("lookup", site="Oslo"))
    checked(post(api.url, body(stream=stream, tools=[tool()])))


def test_refusals_and_our_own_errors():
    with replay.MessagesAPI(expect=["api-key-missing", "body-not-json", "no-matching-turn"]) as api:
        responses = [post(api.url, body(), x_api_key=None), post(api.url, b"{"), post(api.url, body())]
        responses.append(post(api.url, body(), path="/v1/nothing"))
    assert [checked(response)["type"] for response in responses] == ["error"] * 4


@streamed_or_not
@pytest.mark.parametrize("name", ["programmatic-with-pause", "thinking-with-tools", "web-search-pauses-twice"])
def test_bundled_cassettes(name, stream):
    with replay.MessagesAPI(name) as api:
        messages, fields = ["Go."], {"tools": loops.tools(), "stream": stream}
        while (response := checked(post(api.url, body(*messages, **fields))))["stop_reason"] != "end_turn":
            messages += [echo(response), *[results_for(response)] * (response["stop_reason"] == "tool_use")]
            fields["container"] = response.get("container", {}).get("id")


@streamed_or_not
def test_a_compaction_is_billed_apart_from_the_answer(api, stream):
    api.reply({"type": "compaction", "content": "Sites."}, "Done.")
    request = body("site " * 3000, stream=stream, context_management={"edits": [{"type": "compact_20260112"}]})
    message = checked(post(api.url, request, anthropic_beta="compact-2026-01-12"), stable=False)
    summarising, answering = message["usage"]["iterations"]
    assert message["usage"]["input_tokens"] == answering["input_tokens"] < 100 < 3000 < summarising["input_tokens"]
    assert message["context_management"] == {"applied_edits": []}


@pytest.mark.parametrize("own_usage", [{}, {"usage": {"input_tokens": 5, "output_tokens": 1}}])
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, ("global", None)),
        ({"model": "claude-haiku-4-5"}, ("not_available", None)),
        ({"inference_geo": "us"}, ("us", None)),
        ({"model": "claude-opus-5", "speed": "fast"}, ("global", "fast")),
        ({"model": "claude-opus-4-6", "speed": "fast"}, ("global", "standard")),
    ],
)
def test_usage_says_how_the_request_was_served(api, fields, expected, own_usage):
    api.reply("Fine.", **own_usage)
    usage = checked(post(api.url, body(**fields), anthropic_beta="fast-mode-2026-02-01"))["usage"]
    assert (usage["service_tier"], usage["inference_geo"], usage.get("speed")) == ("standard", *expected)
