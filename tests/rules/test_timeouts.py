"""Loops that give up or try again, after a timeout or a rate limit."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import anthropic
import freezegun
import pytest
from support import body, post, tool

import replay
from replay import call

LATE = {"delay": replay.delay(600), "paced": replay.paced_stream(600), "stalled": replay.stalled_stream()}


def client_for(api, transport, kind, **options):
    if transport == "socket":
        return kind(base_url=api.url, api_key="dummy", max_retries=0, **options)
    client = api.client if kind is anthropic.Anthropic else api.async_client
    return client.with_options(max_retries=0, **options)


def by_the_sdk(api, transport, request, is_late):
    with client_for(api, transport, anthropic.Anthropic, timeout=0.2 if is_late else 60).messages.stream(
        **request
    ) as s:
        return s.get_final_message()


async def final_message(client, request):
    async with client, client.messages.stream(**request) as stream:
        return await stream.get_final_message()


def by_the_async_sdk(api, transport, request, is_late):
    client = client_for(api, transport, anthropic.AsyncAnthropic, timeout=0.2 if is_late else 60)
    return asyncio.run(final_message(client, request))


def by_the_loop(api, transport, request, is_late):
    async def cancelling():
        sent = len(api.requests)
        client = client_for(api, transport, anthropic.AsyncAnthropic, timeout=None)
        task = asyncio.ensure_future(final_message(client, request))
        while len(api.requests) == sent:
            await asyncio.sleep(0.005)
        return await asyncio.wait_for(task, 0.05 if is_late else 60)

    return asyncio.run(cancelling())


def everywhere(test):
    test = pytest.mark.parametrize("timing_out", [by_the_sdk, by_the_async_sdk, by_the_loop])(test)
    return pytest.mark.parametrize("transport", ["in process", "socket"])(pytest.mark.parametrize("late", LATE)(test))


TIMEOUTS = anthropic.APITimeoutError, asyncio.TimeoutError


@everywhere
def test_a_loop_may_give_up_at_a_timeout(timing_out, transport, late):
    with replay.MessagesAPI() as api, pytest.raises(TIMEOUTS):
        api.fault(LATE[late]).reply(call("lookup")).reply("Done")
        timing_out(api, transport, body(tools=[tool()]), True)
    assert api.findings == []


@everywhere
def test_a_retry_by_hand_gets_the_reply_that_it_missed(timing_out, transport, late):
    with replay.MessagesAPI() as api:
        api.fault(LATE[late]).reply("First").reply("Second")
        with pytest.raises(TIMEOUTS):
            timing_out(api, transport, body(), True)
        assert [timing_out(api, transport, body(), False).content[0].text for _ in "ab"] == ["First", "Second"]
    assert api.findings == []


@pytest.mark.parametrize("transport", ["in process", "socket"])
def test_a_late_answer_that_came_in_time_excuses_nothing(transport):
    with pytest.raises(replay.FindingsError, match="turns-unplayed"), replay.MessagesAPI() as api:
        api.fault(replay.delay(0.01)).reply(call("lookup")).reply("Done")
        by_the_sdk(api, transport, body(tools=[tool()]), False)


def test_a_retry_while_a_thread_still_waits_gets_the_reply_that_it_missed():
    with replay.MessagesAPI() as api, ThreadPoolExecutor() as pool:
        api.fault(replay.paced_stream(600)).reply("First").reply("Second")
        waiting = pool.submit(api.client.with_options(timeout=None).messages.create, **body(stream=True)).result()
        api.clock.advance(5)
        assert [api.client.messages.create(**body(q)).content[0].text for q in ("Hello", "Two")] == ["First", "Second"]
        waiting.close()


@pytest.mark.parametrize("transport", ["in process", "socket"])
async def test_a_second_worker_with_the_same_prompt_is_no_retry(transport):
    with replay.MessagesAPI() as api:
        api.fault(replay.delay(600)).reply("Slow").reply("Quick")
        async with client_for(api, transport, anthropic.AsyncAnthropic, timeout=None) as client:
            slow = asyncio.ensure_future(client.messages.create(**body()))
            while not api.requests:
                await asyncio.sleep(0.005)
            assert (await client.messages.create(**body())).content[0].text == "Quick"
            slow.cancel()


def test_another_model_gets_the_call_that_timed_out():
    with replay.MessagesAPI(expect="turns-unplayed") as api:
        api.fault(replay.delay(600)).reply(call("lookup")).reply("Done")
        with pytest.raises(anthropic.APITimeoutError):
            by_the_sdk(api, "in process", body(tools=[tool()]), True)
        assert api.client.messages.create(**body(tools=[tool()], model="claude-haiku-4-5")).stop_reason == "tool_use"


@pytest.mark.parametrize("transport", ["in process", "socket"])
@pytest.mark.parametrize("obeys", [True, False])
def test_a_loop_around_the_sdk_is_held_to_the_wait_that_it_was_shown(transport, obeys):
    with suppress(replay.FindingsError), replay.MessagesAPI() as api:
        api.fault(replay.rate_limited(retry_after=30)).reply("Hi")
        client = client_for(api, transport, anthropic.Anthropic)
        with freezegun.freeze_time():
            with pytest.raises(anthropic.RateLimitError) as raised:
                client.messages.create(**body())
            headers = raised.value.response.headers
            wait = float(headers.get("retry-after-ms", 0)) / 1000 or float(headers["retry-after"])
            api.clock.advance(wait if obeys else wait / 2)
            client.messages.create(**body())
    assert wait == (1 if transport == "socket" else 30)
    assert [finding.rule for finding in api.findings] == ([] if obeys else ["retry-after-ignored"])


@pytest.mark.parametrize("send", [lambda api: post(api.url, body()), lambda api: by_the_sdk(api, "", body(), False)])
def test_a_hot_retry_fails_although_the_request_succeeds_again(send):
    with pytest.raises(replay.FindingsError, match="retry-after-ignored"), replay.MessagesAPI() as api:
        api.fault(replay.rate_limited(retry_after=30)).reply("One").reply("Two")
        for wait in 0, 0, 60:
            api.clock.advance(wait)
            with suppress(anthropic.RateLimitError):
                send(api)


async def test_workers_that_were_not_told_to_wait_need_not():
    with replay.MessagesAPI() as api:
        api.fault(replay.rate_limited(retry_after=30)).reply("One").reply("Two")
        client = api.async_client.with_options(max_retries=0)
        await asyncio.gather(*(client.messages.create(**body()) for _ in range(3)), return_exceptions=True)
    assert api.findings == []
