"""The SDK's own ways to run a loop, against every bundled conversation."""

import anthropic
import loops
import pytest
from support import needs_threads

import replay

CASSETTES = {
    "parallel-site-check": 2,
    "parallel-site-check-one-fails": 2,
    "web-search-pauses-twice": 3,
    "programmatic-with-pause": 4,
    "thinking-with-tools": 3,
    "utilisation-programmatic": 3,
    "utilisation-classic": 42,
}
REQUEST = {"model": "claude-sonnet-5", "max_tokens": 1024, "messages": [{"role": "user", "content": "Go."}]}

pytestmark = pytest.mark.parametrize("cassette", CASSETTES)


def runner_tools(decorator, is_async):
    def sync_handler(**_):
        return "fine"

    async def async_handler(**_):
        return "fine"

    schema = {"type": "object", "properties": {}}
    names = loops.SITE_TOOLS + loops.HOURS_TOOLS
    handler = async_handler if is_async else sync_handler
    options = {"input_schema": schema, "allowed_callers": ["direct", loops.CODE_EXECUTION]}
    return [
        *loops.tools()[:2],
        *(decorator(handler, name=name, description=name, **options) for name in names),
    ]


@pytest.mark.parametrize("stream", [False, True])
def test_sync_loop(cassette, stream):
    if stream and not loops.can_stream(cassette):
        pytest.skip("this SDK cannot stream this cassette")
    with replay.MessagesAPI(cassette) as api:
        responses = loops.run(api.client, stream=stream)
    assert len(responses) == CASSETTES[cassette]


async def test_async_loop(cassette):
    with replay.MessagesAPI(cassette) as api:
        messages, container = list(REQUEST["messages"]), None
        while True:
            request = REQUEST | {"messages": messages, "tools": loops.tools(), "extra_body": {"container": container}}
            response = await api.async_client.messages.create(**request)
            if response.stop_reason == "end_turn":
                break
            container = (response.to_dict().get("container") or {}).get("id")
            assert container or "programmatic" not in cassette
            messages.append({"role": "assistant", "content": response.content})
            if calls := [block for block in response.content if block.type == "tool_use"]:
                results = [{"type": "tool_result", "tool_use_id": call.id, "content": "fine"} for call in calls]
                messages.append({"role": "user", "content": results})
    assert len(api.requests) == CASSETTES[cassette]


@needs_threads
@pytest.mark.parametrize("options", [{}, {"thread": False}, {"stream": True}])
def test_tool_runner(cassette, options):
    with replay.MessagesAPI(cassette) as api:
        tools = runner_tools(anthropic.beta_tool, is_async=False)
        final = api.client.beta.messages.tool_runner(**REQUEST, tools=tools, **options).until_done()
    assert final.stop_reason == "end_turn"
    assert [request.status for request in api.requests] == [200] * CASSETTES[cassette]
    assert api.requests[-1].messages[0]["content"] == "Go."
    assert not any(result.is_error for request in api.requests for result in request.tool_results)


@needs_threads
async def test_async_tool_runner(cassette):
    with replay.MessagesAPI(cassette) as api:
        tools = runner_tools(anthropic.beta_async_tool, is_async=True)
        final = await api.async_client.beta.messages.tool_runner(**REQUEST, tools=tools).until_done()
    assert final.stop_reason == "end_turn"
