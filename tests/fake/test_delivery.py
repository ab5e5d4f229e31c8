"""Streams under the test's control, through the real SDK, in process and over a socket."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import pytest
from support import HEADERS, body, tool

import replay
from replay import call

STORY = "Once upon a time, in Tromsø, there lived a 🐳 who talked for a very long time."
TOOLS = [tool()]


@pytest.fixture
def api():
    with replay.MessagesAPI() as api:
        yield api


@pytest.fixture(params=["in process", "socket"])
def clients(request, api):
    if request.param == "in process":
        return api.client.with_options(max_retries=0), api.async_client
    options = {"base_url": api.url, "api_key": "dummy", "max_retries": 0}
    return anthropic.Anthropic(**options), anthropic.AsyncAnthropic(**options)


def test_a_stop_button(api, clients):
    hold = api.hold("text")
    api.reply(STORY, call("lookup")).reply("Never asked for")
    with clients[0].messages.stream(**body(tools=TOOLS)) as stream:
        assert STORY.startswith(next(stream.text_stream))
        assert hold.reached and not hold.hung_up
    hold.hung_up.wait()


async def test_a_cancelled_task_hangs_up(api, clients):
    async def read():
        async with clients[1].messages.stream(**body()) as stream:
            await stream.get_final_message()

    hold = api.hold("end")
    api.reply(STORY)
    task = asyncio.create_task(read())
    await hold.reached
    task.cancel()
    await hold.hung_up
    assert api.requests[0].status == 200


@pytest.mark.parametrize(
    ("at", "last"),
    [("start", "message_start"), ("thinking", "thinking"), ("text", "text"), ("input", "input_json")],
)
def test_a_stream_stops_at_its_point_and_goes_on_when_released(api, clients, at, last):
    hold = api.hold(at)
    api.reply(replay.thinking("Hm"), STORY, call("lookup", city="Tromsø"))
    with clients[0].messages.stream(**body(tools=TOOLS)) as stream, ThreadPoolExecutor() as pool:
        next(event for event in stream if event.type == last and getattr(event, "partial_json", True))
        rest = pool.submit(stream.get_final_message)
        with pytest.raises(AssertionError, match="did not hang up"):
            hold.hung_up.wait(0.02)
        assert hold.reached and not rest.done()
        hold.release()
        assert rest.result().content[2].input == {"city": "Tromsø"}
    assert not hold.hung_up


async def test_a_response_that_does_not_stream_is_held_whole(api, clients):
    hold = api.hold()
    task = asyncio.create_task(api.reply(STORY) and clients[1].messages.create(**body()))
    await hold.reached
    assert not task.done()
    hold.release()
    assert (await task).content[0].text == STORY


def test_what_follows_a_cancellation_is_judged():
    with pytest.raises(replay.FindingsError, match="tool-result-missing"), replay.MessagesAPI() as api:
        api.hold("end")
        with api.reply(call("lookup")).client.messages.stream(**body(tools=TOOLS)) as stream:
            block = next(event.content_block for event in stream if event.type == "content_block_stop")
        api.client.messages.create(**body("Hello", {"role": "assistant", "content": [block]}, "Stop", tools=TOOLS))


@pytest.mark.parametrize("stream", [True, False])
def test_an_idle_timeout(api, clients, stream):
    api.fault(replay.stalled_stream()).reply(STORY)
    with pytest.raises((httpx2.ReadTimeout, anthropic.APITimeoutError)):
        list(clients[0].messages.create(**body(stream=stream), timeout=0.1))
    assert clients[0].messages.create(**body()).content[0].text == STORY


def test_a_pace_that_is_slower_than_the_timeout_is_that_timeout(api, clients):
    api.fault(replay.paced_stream(0.001)).reply(STORY).fault(replay.paced_stream(30)).reply(STORY)
    with clients[0].messages.stream(**body()) as stream:
        assert stream.get_final_text() == STORY
    with pytest.raises((httpx2.ReadTimeout, anthropic.APITimeoutError)):
        list(clients[0].messages.create(**body("Again", stream=True), timeout=0.1))


def test_bytes_are_split_inside_events_and_characters(api, clients):
    api.fault(replay.split_stream()).reply(STORY).fault(replay.split_stream()).reply(STORY)
    with clients[0].messages.stream(**body()) as stream:
        assert stream.get_final_text() == STORY
    with clients[0].messages.with_streaming_response.create(**body("Again", stream=True)) as response:
        chunks = list(response.iter_bytes())
    assert max(map(len, chunks)) == 7 and any(chunk.endswith("🐳".encode()[:1]) for chunk in chunks)


@pytest.mark.parametrize("stream", [True, False])
def test_a_reset_is_a_read_error(api, clients, stream):
    api.fault(replay.connection_reset()).reply(STORY)
    with pytest.raises((httpx2.ReadError, anthropic.APIConnectionError)) as raised:
        list(clients[0].messages.create(**body(stream=stream)))
    assert "reset" in f"{raised.value} {raised.value.__cause__}"


def test_a_reset_is_a_real_one(api):
    api.fault(replay.connection_reset()).reply(STORY)
    request = httpx2.Request("POST", api.url, json=body(stream=True), headers=HEADERS)
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    with socket.create_connection((request.url.host, request.url.port)) as raw, pytest.raises(ConnectionResetError):
        raw.sendall(f"POST /v1/messages HTTP/1.1\r\n{head}\r\n".encode() + request.content)
        while raw.recv(4096):
            pass


def test_an_unknown_point_is_named(api):
    with pytest.raises(replay.ReplayError, match="did you mean `input`"):
        api.hold("inputs")


def test_a_script_goes_on_after_a_stop_and_a_new_message(api):
    api.hold("text")
    api.reply(STORY, call("lookup")).reply("Fine")
    with api.client.messages.stream(**body(tools=TOOLS)) as stream:
        partial = {"role": "assistant", "content": next(stream.text_stream).strip()}
    assert api.client.messages.create(**body("Hello", partial, "Never mind", tools=TOOLS)).content[0].text == "Fine"
