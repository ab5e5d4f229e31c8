"""Every helper of the SDK that sends Messages requests is a correct client, and so leaves no failing finding."""

from types import SimpleNamespace

import anthropic
import loops
import pydantic
import pytest
from support import body, needs_threads, user

import replay
from replay import call, thinking

pytestmark = needs_threads

streamed_or_not = pytest.mark.parametrize("stream", [False, True])
threaded_or_not = pytest.mark.parametrize("thread", [False, True])
REQUEST = body("Go.")
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
SUMMARY = {"type": "compaction", "content": "The site was looked up."}
PAUSING = {
    "betas": ["compact-2026-01-12"],
    "context_management": {"edits": [{"type": "compact_20260112", "pause_after_compaction": True}]},
}
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAAC0lEQVR4nGNgAAIAAAUAAXpeqz8AAAAASUVORK5CYII="


class Verdict(pydantic.BaseModel):
    pour: bool
    days: int = pydantic.Field(ge=0)


def lookup(site: str = "") -> str:
    """Look a site up."""
    return "fine"


def forecast() -> str:
    """Give the forecast."""
    return "dry"


@pytest.fixture
def api():
    with replay.MessagesAPI() as api:
        yield api


def send(client, stream, **fields):
    if not stream:
        return client.beta.messages.create(**REQUEST | fields)
    with client.beta.messages.stream(**REQUEST | fields) as events:
        return events.get_final_message()


def runner(client, *, thread=True, tools=(), **fields):
    fields |= {} if thread else {"thread": False}
    return client.beta.messages.tool_runner(**REQUEST, tools=[anthropic.beta_tool(lookup), *tools], **fields)


def texts(message):
    return [block.text for block in message.content if block.type == "text"]


def statuses(api):
    return [request.status for request in api.requests]


def resuming(client, max_resumes=5):
    return client.with_middleware(anthropic.BetaAutoResumeMiddleware(max_resumes=max_resumes))


def falling_back(client, *models):
    return client.with_middleware(anthropic.BetaRefusalFallbackMiddleware([{"model": model} for model in models]))


@streamed_or_not
@pytest.mark.parametrize("reason", ["max_tokens", "server_timeout"])
def test_auto_resume_finishes_a_turn_that_stops_early(api, reason, stream):
    api.reply(thinking(), "One, ", stop_reason=reason).reply("two, ", stop_reason=reason).reply("three.")
    message = send(resuming(api.client), stream)
    assert (texts(message), message.stop_reason) == (["One, ", "two, ", "three."], "end_turn")


@streamed_or_not
def test_auto_resume_finishes_a_paused_turn(api, stream):
    api.pause("One.").pause("Two.").reply("Three.")
    assert texts(send(resuming(api.client), stream, tools=[SEARCH])) == ["One.", "Two.", "Three."]


@streamed_or_not
def test_auto_resume_leaves_out_a_call_that_was_cut_off(api, stream):
    api.fault(replay.max_tokens_mid_call()).reply(call("lookup", site="Oslo harbour")).reply("Done.")
    assert texts(runner(resuming(api.client), thread=False, stream=stream).until_done()) == ["Done."]
    assert [result.text for result in api.requests[-1].tool_results] == ["fine"]


@threaded_or_not
@pytest.mark.parametrize(
    "parts",
    [[[]], [[thinking()]], [["Looking.", call("lookup")]], [[thinking(), "One"], ["two"], ["three"]]],
    ids=["nothing", "thinking", "a call", "three parts"],
)
def test_auto_resume_whatever_came_before_the_limit(api, parts, thread):
    api.reply(call("lookup"))
    for blocks in parts:
        api.reply(*blocks, stop_reason="max_tokens")
    api.reply(thinking(), call("lookup")).reply("Done.")
    assert texts(runner(resuming(api.client), thread=thread).until_done()) == ["Done."]
    assert statuses(api) == [200] * (3 + len(parts))


def test_with_resumption_a_call_that_was_cut_off_is_incomplete_content(api):
    api.fault(replay.max_tokens_mid_call("lookup", {"site": "Oslo"}))
    message = send(resuming(api.client, 0), False, tools=[anthropic.beta_tool(lookup).to_dict()])
    assert message.content == []
    assert [(block.type, block.partial_json) for block in message.incomplete_content] == [
        ("incomplete_tool_use", '{"site": "Oslo"')
    ]


@streamed_or_not
@threaded_or_not
def test_auto_resume_inside_a_tool_runner(api, thread, stream):
    api.reply(call("lookup")).reply("Half", stop_reason="max_tokens").reply(call("lookup")).pause().reply("Done.")
    final = runner(resuming(api.client), tools=[SEARCH], thread=thread, stream=stream).until_done()
    assert (texts(final), statuses(api)) == (["Done."], [200] * 5)


@pytest.mark.parametrize("cassette", ["web-search-pauses-twice", "programmatic-with-pause"])
@threaded_or_not
def test_auto_resume_on_a_bundled_cassette(cassette, thread):
    with replay.MessagesAPI(cassette) as api:
        handlers = [
            anthropic.beta_tool(
                lambda **_: "fine",
                name=tool["name"],
                description="A tool",
                input_schema=tool["input_schema"],
                allowed_callers=tool["allowed_callers"],
            )
            for tool in loops.tools()[2:]
        ]
        final = runner(resuming(api.client), tools=[*loops.tools()[:2], *handlers], thread=thread).until_done()
    assert final.stop_reason == "end_turn"


async def test_async_middleware(api):
    api.reply("One, ", stop_reason="max_tokens").reply("two.").reply(stop_reason="refusal").reply("Three.")
    assert texts(await resuming(api.async_client).beta.messages.create(**REQUEST)) == ["One, ", "two."]
    client = falling_back(api.async_client, "claude-opus-4-8")
    assert texts(await client.beta.messages.create(**body("Again."))) == ["Three."]


@streamed_or_not
@pytest.mark.parametrize("partial", [[], ["I began "]])
def test_refusal_fallback_goes_down_its_chain(api, partial, stream):
    api.reply(*partial, stop_reason="refusal").reply(stop_reason="refusal").reply("Here it is.")
    message = send(falling_back(api.client, "claude-opus-5", "claude-opus-4-8"), stream)
    assert (texts(message)[-1], message.stop_reason) == ("Here it is.", "end_turn")
    assert [request.body["model"] for request in api.requests] == [REQUEST["model"], "claude-opus-5", "claude-opus-4-8"]
    assert api.requests[1].body["fallback_credit_token"]["token"]


@streamed_or_not
@pytest.mark.parametrize("refusal", ["fault", "fault after a call", "empty reply", "partial reply"])
def test_refusal_fallback_inside_a_tool_runner(api, refusal, stream):
    api.reply(call("lookup"))
    if refusal.startswith("fault"):
        api.fault(replay.refusal("lookup" if "call" in refusal else None))
    else:
        api.reply(*["I began"] * ("partial" in refusal), stop_reason="refusal")
    api.reply(call("lookup")).reply("Done.")
    with anthropic.BetaFallbackState():
        final = runner(falling_back(api.client, "claude-opus-4-8"), thread=False, stream=stream).until_done()
    assert (texts(final), final.model, statuses(api)) == (["Done."], "claude-opus-4-8", [200] * 4)


@streamed_or_not
@threaded_or_not
@pytest.mark.parametrize("blocks", [[], [SUMMARY]])
def test_a_runner_goes_on_after_a_stop_on_compaction(api, blocks, thread, stream):
    api.reply(call("lookup")).reply(*blocks, stop_reason="compaction").reply(call("lookup"))
    api.reply(*blocks, stop_reason="compaction").reply("Done.")
    final = runner(api.client, thread=thread, stream=stream, max_iterations=8, **PAUSING).until_done()
    assert (texts(final), statuses(api)) == (["Done."], [200] * 5)


@pytest.mark.parametrize("kept", ["all", "nothing", "the last round"])
def test_a_loop_goes_on_after_a_stop_on_compaction(api, kept):
    api.reply(thinking(), "Hello.").reply(SUMMARY, stop_reason="compaction").reply("Done.")
    history = [*REQUEST["messages"], send(api.client, False, **PAUSING).to_param(), user("More.")]
    summary = send(api.client, False, messages=history, **PAUSING).to_param()
    messages = {"all": [*history, summary], "nothing": [summary], "the last round": [summary, *history]}[kept]
    assert texts(send(api.client, False, messages=messages, **PAUSING)) == ["Done."]


@streamed_or_not
@threaded_or_not
@pytest.mark.parametrize("before_the_answer", [True, False])
def test_a_runner_compacts_on_demand(api, before_the_answer, thread, stream):
    api.reply(thinking(), call("lookup"))
    if before_the_answer:
        api.reply(SUMMARY, stop_reason="compaction").reply("Done.")
    else:
        api.reply("Done.").reply(SUMMARY, stop_reason="compaction")
    loop = runner(api.client, thread=thread, stream=stream, betas=["compact-2026-09-04"], max_iterations=8)
    for number, _ in enumerate(loop):
        if number == (0 if before_the_answer else 1):
            loop.compact_before_next_turn()
    # A thread cannot be compacted, so the runner is refused once and goes on without one.
    assert sorted(statuses(api)) == [200] * 3 + [400] * thread
    if before_the_answer:
        assert api.requests[-1].messages[0]["content"][0]["signature"]


@threaded_or_not
def test_a_runner_adds_and_removes_tools(api, thread):
    api.reply(call("lookup")).reply(call("forecast")).reply("Done.")
    options = {} if thread else {"thread": False}
    loop = api.client.beta.messages.tool_runner(
        **REQUEST | {"model": "claude-opus-5"},
        tools=[anthropic.beta_tool(lookup)],
        betas=["inline-tools-2026-09-15"],
        **options,
    )
    next(loop)
    loop.add_tools(anthropic.beta_tool(forecast))
    next(loop)
    loop.remove_tools("lookup")
    assert texts(loop.until_done()) == ["Done."]
    assert "dry" in str(api.requests[-1].messages)


@threaded_or_not
def test_a_runner_whose_history_and_settings_are_changed(api, thread):
    api.reply(call("lookup")).reply(call("lookup")).reply("Done.")
    loop = runner(api.client, thread=thread)
    loop.append_messages(next(loop), loop.generate_tool_call_response(), user("Be brief."))
    next(loop)
    loop.set_messages_params(lambda params: params | {"max_tokens": 500})
    assert texts(loop.until_done()) == ["Done."]
    assert api.requests[-1].body["max_tokens"] == 500


def test_a_runner_runs_tools_eagerly(api):
    api.reply("Looking.", call("lookup"), call("lookup", site="b")).reply("Done.")
    assert texts(runner(api.client, stream=True, run_tools_eagerly=True).until_done()) == ["Done."]
    assert len(api.requests[-1].tool_results) == 2


@pytest.mark.parametrize("beta", [False, True])
def test_parse_stream_and_count(api, beta):
    messages = api.client.beta.messages if beta else api.client.messages
    api.reply('{"pour": true, "days": 2}').reply(thinking("Hm"), '{"pour": false, "days": 0}')
    assert messages.parse(**REQUEST, output_format=Verdict).parsed_output == Verdict(pour=True, days=2)
    with messages.stream(**body("And now?"), output_format=Verdict) as events:
        assert "".join(events.text_stream) == '{"pour": false, "days": 0}'
        assert events.get_final_message().parsed_output == Verdict(pour=False, days=0)
    prompt = {"model": REQUEST["model"], "messages": REQUEST["messages"]}
    formatted = {"output_config": {"format": {"type": "json_schema", "schema": anthropic.transform_schema(Verdict)}}}
    counts = [messages.count_tokens(**prompt, **more).input_tokens for more in ({}, formatted)]
    assert counts[0] < counts[1]


def test_a_runner_with_strict_tools_and_an_output_format(api):
    api.reply(call("forecast")).reply('{"pour": true, "days": 1}')
    final = runner(api.client, tools=[anthropic.beta_tool(forecast, strict=True)], output_format=Verdict).until_done()
    assert final.parsed_output == Verdict(pour=True, days=1)


def test_raw_and_streaming_responses(api):
    api.reply("One.").reply("Two.")
    assert texts(api.client.messages.with_raw_response.create(**REQUEST).parse()) == ["One."]
    with api.client.messages.with_streaming_response.create(**body("Again.")) as response:
        assert texts(response.parse()) == ["Two."]


def test_a_thread_sends_streams_parses_forks_and_runs_tools(api):
    api.reply("One.").reply("Two.").reply("Forked.").reply(call("lookup")).reply("Done.")
    api.reply('{"pour": true, "days": 1}')
    thread = api.client.beta.messages.thread(
        model=REQUEST["model"], max_tokens=1024, tools=[anthropic.beta_tool(lookup)]
    )
    assert texts(thread.send(user("First."))) == ["One."]
    with thread.stream(user("Second.")) as events:
        assert events.get_final_text() == "Two."
    assert texts(thread.fork().send(user("Aside."))) == ["Forked."]
    thread.append(user("Third."))
    assert texts(thread.tool_runner().until_done()) == ["Done."]
    parsing = api.client.beta.messages.thread(model=REQUEST["model"], max_tokens=1024, output_format=Verdict)
    assert parsing.parse(user("Can we pour?")).parsed_output.pour


@streamed_or_not
def test_the_memory_tool(api, tmp_path, stream):
    from anthropic.tools import BetaLocalFilesystemMemoryTool

    note = {"path": "/memories/site.md"}
    api.reply(call("memory", command="create", file_text="Dry.", **note)).reply(call("memory", command="view", **note))
    api.reply(call("memory", command="view", path="/memories/absent.md")).reply("Done.")
    runner(api.client, tools=[BetaLocalFilesystemMemoryTool(str(tmp_path))], stream=stream).until_done()
    assert "Dry." in api.requests[2].tool_results[-1].text
    assert api.requests[3].tool_results[-1].is_error


@streamed_or_not
def test_a_computer_toolset(api, stream):
    from anthropic.tools import BetaAbstractComputerToolset20260801, BetaScreenshotResult

    class Desktop(BetaAbstractComputerToolset20260801):
        def screenshot(self, context, input):
            return BetaScreenshotResult(data=PNG, media_type="image/png")

    api.reply({"name": "screenshot", "toolset_name": "computer"}).reply("Done.")
    runner(api.client, tools=[Desktop()], stream=stream).until_done()
    assert api.requests[-1].messages[-1]["content"][0]["content"][0]["type"] == "image"


def test_a_browser_toolset(api):
    from anthropic.tools import BetaAbstractBrowserToolset20260801, BetaBrowserState, BetaScreenshotResult

    class Browser(BetaAbstractBrowserToolset20260801):
        def screenshot(self, context, input):
            return BetaScreenshotResult(data=PNG, media_type="image/png")

        def _browser_state(self, context):
            return BetaBrowserState(
                tabs=[{"tab_id": "1", "title": "Site", "url": "https://example.com/", "active": True}]
            )

    api.reply({"name": "screenshot", "toolset_name": "browser"}).reply("Done.")
    runner(api.client, tools=[Browser()]).until_done()
    assert api.requests[-1].messages[-1]["content"][0]["content"][0]["type"] == "image"


async def test_the_agent_toolset(api, tmp_path):
    from anthropic.lib.tools.agent_toolset import AgentToolContext, beta_agent_toolset_20260401

    (tmp_path / "site.txt").write_text("Dry.")
    api.reply(call("read", file_path="site.txt")).reply("Done.")
    tools = [tool for tool in beta_agent_toolset_20260401(AgentToolContext(workdir=tmp_path)) if tool.name != "bash"]
    await api.async_client.beta.messages.tool_runner(**REQUEST, tools=tools).until_done()
    assert "Dry." in api.requests[-1].tool_results[0].text


@pytest.mark.slow
async def test_the_mcp_helpers(api):
    types = pytest.importorskip("mcp.types")
    from anthropic.lib.tools.mcp import async_mcp_tool, mcp_message, mcp_resource_to_content

    words, image = {"type": "text", "text": "Dry."}, {"type": "image", "data": PNG, "mimeType": "image/png"}
    outcomes = [{"content": [words, image]}, {"content": [words], "isError": True}, {"content": []}]

    async def call_tool(**_):
        return types.CallToolResult.model_validate(outcomes.pop(0))

    api.reply(*[call("weather")] * 3).reply("Done.")
    declared = types.Tool.model_validate({"name": "weather", "inputSchema": {"type": "object"}})
    resource = types.ReadResourceResult.model_validate({"contents": [{"uri": "file:///site.txt", "text": "Wet."}]})
    prompt = mcp_message(types.PromptMessage.model_validate({"role": "user", "content": words}))
    await api.async_client.beta.messages.tool_runner(
        **body(prompt, user(mcp_resource_to_content(resource))),
        tools=[async_mcp_tool(declared, SimpleNamespace(call_tool=call_tool))],
    ).until_done()
    assert sorted(result.is_error for result in api.requests[-1].tool_results) == [False, False, True]
